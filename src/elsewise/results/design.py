"""The results that a control design starts from: a response, and a plan."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from elsewise.core.episodes import Layout
from elsewise.results.results import PICTURES, TABLES, Answer, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Response(Result):
    """A step response or a frequency response. Each trait is None where there is none to give.

    Attributes:
        input: What was stepped.
        output: What answered.
        gain: The lasting change for a unit step.
        gain_band: Its 90% band.
        dead_time: The rows before the output starts to move.
        time_constant: The rows from then to 63% of the gain.
        ramp: What an output that never settles gains in each row.
    """

    input: str = ""
    output: str = ""
    gain: float | None = None
    gain_band: tuple[float, float] | None = None
    dead_time: float | None = None
    time_constant: float | None = None
    ramp: float | None = None
    _layout: Layout = field(kw_only=True)

    suffixes = (*TABLES, *PICTURES)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.summary}"

    @property
    def summary(self) -> str:
        """The gain, the dead time and the time constant, in words."""
        units = {own.name: own.unit for own in self._layout.columns}
        unit = f" {units[self.output]}" * bool(units[self.output])
        unit += f" per {units[self.input]}" * bool(units[self.input])
        gain = "not settled by these logs"
        if self.gain is not None and self.gain_band:
            gain = (
                f"{self.gain:.4g}{unit} (90%: {self.gain_band[0]:.4g} to {self.gain_band[1]:.4g})"
            )
        elif self.ramp is not None:
            gain = f"none: it ramps by {self.ramp:.4g}{unit} in each row"
        elif not self.table["mean"].has_nulls():
            gain = "none: it never comes to rest"
        times = (
            "none" if rows is None else self._layout.lasting(rows)
            for rows in (self.dead_time, self.time_constant)
        )
        return f"gain           {gain}\ndead time      {next(times)}\ntime constant  {next(times)}"

    def _figure(self) -> "Figure":
        from elsewise.figures.responses import draw_response

        return draw_response(self.table, self.input, self.output, self._layout)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Answer):
    """A plan, and what it leads to.

    Attributes:
        reached: It meets every goal and keeps every limit. If not, a warning gives the nearest.
    """

    reached: bool = False
