"""What a fit found out about the sensors and the clock, in the user's names and units."""

from typing import Literal

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import listing
from elsewise.core.record import Record


class Clock(Record):
    """Maps times to a signal that runs from -0.5 to 0.5 in the fitted rows."""

    centre: float
    span: float
    # The time between rows. Without a time column, each episode's rows are counted.
    interval: float
    timed: bool

    @classmethod
    def of(cls, episodes: Episodes) -> "Clock":
        timed = episodes.times is not None and bool(episodes.layout.interval)
        times = episodes.times if timed and episodes.times is not None else episodes.steps
        interval = (episodes.layout.interval if timed else None) or 1.0
        centre, span = (times.max() + times.min()) / 2, max(np.ptp(times), interval)
        return cls(centre=centre, span=span, interval=interval, timed=timed)

    @property
    def tick(self) -> float:
        return self.interval / self.span

    def read(self, episodes: Episodes) -> Float[np.ndarray, " row"]:
        if self.timed and episodes.times is not None:
            return (episodes.times - self.centre) / self.span
        return episodes.steps * self.tick - 0.5


class BadStretch(Record):
    """Readings of one variable, in a row, that were left out."""

    episode: str
    variable: str
    kind: Literal["spike", "dropout", "stuck"]
    first: int
    last: int
    readings: int
    # Of the first, where there is a time column.
    time: str | None = None


class Cycle(Record):
    # In rows.
    period: float
    states: tuple[str, ...]


class Drive(Record):
    """A slow mode or a drift: a quantity behind one state that was not logged."""

    state: str
    # In rows; None if it never fades.
    time_constant: float | None
    inputs: tuple[str, ...]


class SensorSummary(Record):
    clock: Clock
    # Each state's sensor noise, as a standard deviation.
    noise: tuple[float, ...]
    held: tuple[str, ...]
    # Each run is measured from the levels at which it began.
    from_rest: bool
    trends: tuple[str, ...]
    cycles: tuple[Cycle, ...]
    slow_modes: tuple[Drive, ...]

    def of_the_clock(self, layout: Layout) -> list[str]:
        """Say what the clock causes."""
        said = [
            f"a cycle of {layout.lasting(own.period)} drives {listing(own.states)}"
            for own in self.cycles
        ]
        return said + [f"a trend drives {listing(self.trends)}"] * bool(self.trends)

    def findings(self, layout: Layout) -> list[str]:
        """Say what else lies between the readings and the states."""
        said = [
            "Each run begins at rest, and is measured from its own first levels."
        ] * self.from_rest
        if self.held:
            said.append(
                f"Held between readings, so only the first of each counts: {listing(self.held)}."
            )
        for own in self.slow_modes:
            what = f"A slow answer to {listing(own.inputs)}" if own.inputs else "An unlogged drift"
            fades = own.time_constant and own.time_constant < self.clock.span / self.clock.interval
            lasts = (
                f", with a time constant of {layout.lasting(own.time_constant or 0)}"
                if fades
                else ""
            )
            said.append(f"{what} moves {own.state}{lasts}.")
        return said


def describe_stretches(stretches: list[BadStretch]) -> str:
    longest = sorted(stretches, key=lambda own: -own.readings)
    return listing((f"{_where(own)} ({own.kind})" for own in longest), most=3)


def _where(own: BadStretch) -> str:
    steps = f"step {own.first}" if own.first == own.last else f"steps {own.first} to {own.last}"
    return f"{own.variable} at {steps} of episode {own.episode}"
