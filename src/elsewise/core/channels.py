"""The unit-free inputs that tests and mechanisms see in place of the user's columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.episodes import Episodes
from elsewise.core.record import Record


class VariableScale(Record):
    """How one variable is standardised, and the range that it was recorded in."""

    centre: float
    scale: float
    low: float
    high: float
    # Angles are scaled to radians; their change per step has this typical size.
    turn_rate: float | None = None
    categories: int = 0
    # The few values of an on/off or stepped state that has a likelihood of its own.
    levels: tuple[float, ...] = ()

    @property
    def constant(self) -> bool:
        return self.low == self.high

    @property
    def on_off(self) -> bool:
        """Whether it was only ever 0 or 1: nothing else between them has as large a variance."""
        full = abs(self.scale**2 - self.centre * (1 - self.centre)) < 1e-9
        return (self.low, self.high) == (0, 1) and full

    @property
    def width(self) -> int:
        """The number of channels that the variable gives."""
        if self.constant:
            return 0
        return 3 if self.turn_rate is not None else max(1, self.categories - 1)


class Scaling(Record):
    """Maps variables to channels.

    A number gives one standardised channel. An angle gives its sine, its cosine and its last
    change, so whole turns make no difference. A text control gives indicators, a constant nothing.
    """

    variables: tuple[VariableScale, ...]
    n_states: int

    @classmethod
    def of(cls, episodes: Episodes) -> "Scaling":
        """Measure the scales of recordings."""
        scales = []
        for series, column in zip(episodes.variables.T, episodes.layout.columns, strict=False):
            low, high = float(np.nanmin(series)), float(np.nanmax(series))
            centre, scale, turn_rate = low, 1.0, None
            if column.wraps is not None and low < high:
                centre, scale = 0.0, (column.wraps[1] - column.wraps[0]) / (2 * np.pi)
                turns = np.diff(series)[~episodes.starts[1:]]
                turns = turns[np.isfinite(turns)]
                turn_rate = float(np.sqrt(np.sum(turns**2) / max(len(turns), 1)) / scale) or 1.0
            elif low < high and not column.categories:
                centre, scale = float(np.nanmean(series)), float(np.nanstd(series))
            scales.append(
                VariableScale(
                    centre=0.0 if column.categories else centre,
                    scale=scale,
                    low=low,
                    high=high,
                    turn_rate=turn_rate,
                    categories=len(column.categories),
                )
            )
        return cls(variables=tuple(scales), n_states=len(episodes.layout.states))

    @property
    def centre(self) -> Float[np.ndarray, " variable"]:
        return np.array([variable.centre for variable in self.variables])

    @property
    def scale(self) -> Float[np.ndarray, " variable"]:
        return np.array([variable.scale for variable in self.variables])

    @property
    def owner(self) -> Int[np.ndarray, " channel"]:
        """The variable behind each channel."""
        return np.repeat(np.arange(len(self.variables)), [v.width for v in self.variables])

    @property
    def carried(self) -> Bool[np.ndarray, " state"]:
        """States whose mechanism gives a change, not a level: angles and constants."""
        states = self.variables[: self.n_states]
        return np.array([v.constant or v.turn_rate is not None for v in states])

    @property
    def switches(self) -> list[int]:
        """The states that take only a few levels."""
        return [k for k, own in enumerate(self.variables) if own.levels]

    @cached_property
    def plain(self) -> bool:
        """Whether every variable is its own single channel."""
        return all(v.width == 1 and not v.categories for v in self.variables)

    def standardise(self, values: Float[np.ndarray, "... variable"]) -> np.ndarray:
        return np.divide(centred := values - self.centre, self.scale, out=centred)

    def restore(self, values: Float[np.ndarray, "... column"], first: int = 0) -> np.ndarray:
        """Undo `standardise` for the variables from `first` on, as many as are given."""
        columns = slice(first, first + values.shape[-1])
        return values * self.scale[columns] + self.centre[columns]

    def channels(self, row: Any, previous: Any, xp: Any = np) -> Any:
        """Turn standardised rows (..., variable) into (..., channel), in NumPy or torch (`xp`)."""
        if self.plain:
            return row
        parts = [row[..., :0]]
        for index, variable in enumerate(self.variables):
            value = row[..., index : index + 1]
            if variable.constant:
                continue
            if variable.turn_rate is not None:
                change = (value - previous[..., index : index + 1]) / variable.turn_rate
                parts += [2**0.5 * xp.sin(value), 2**0.5 * xp.cos(value), change]
            elif variable.categories:
                codes = range(1, variable.categories)
                parts += [(1 - abs(value - code)).clip(0, 1) for code in codes]
            else:
                parts.append(value)
        return xp.concatenate(parts, -1)


@dataclass(frozen=True, eq=False)
class Series:
    """Recordings ready for regression: standardised rows, and their channels."""

    scaling: Scaling
    values: Float[np.ndarray, "row variable"]
    # As in `Episodes`: the complete rows in a row that end at each row.
    run_lengths: Int[np.ndarray, " row"]
    # What they were made from, if they are recordings.
    episodes: Episodes | None = None

    @classmethod
    def of(cls, episodes: Episodes, scaling: Scaling) -> "Series":
        return cls(scaling, scaling.standardise(episodes.variables), episodes.run_lengths, episodes)

    @cached_property
    def channels(self) -> Float[np.ndarray, "row channel"]:
        if self.scaling.plain:
            return self.values
        previous = np.roll(self.values, 1, axis=0)
        # An angle's change is unknown on a run's first row, and counts as none.
        previous = np.where(self.run_lengths[:, None] >= 2, previous, self.values)
        return self.scaling.channels(self.values, previous)

    def rows_after(self, history: int) -> Int[np.ndarray, " sample"]:
        """Return the complete rows that have `history` complete rows before them."""
        turning = any(v.turn_rate is not None for v in self.scaling.variables)
        return np.flatnonzero(self.run_lengths > history + turning)

    def responses(self, rows: Int[np.ndarray, " sample"]) -> Float[np.ndarray, "sample state"]:
        """Return what each state's mechanism must give on `rows`."""
        states = self.values[:, : self.scaling.n_states]
        if not self.scaling.carried.any():
            return states[rows]
        return states[rows] - self.scaling.carried * states[rows - 1]
