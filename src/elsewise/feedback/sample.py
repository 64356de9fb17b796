"""The rows in which controllers are looked for, and how each column moves in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.episodes import Episodes, ages_of
from elsewise.statespace.log import ages_within

_MOST_ROWS, _STRETCH = 20_000, 2500
# An output that stands still for this many rows between its limits is set by hand.
SPELL = 8
_RESTING, _SPIKE, _GONE, _ALIKE = 5, 6.0, 2 / 3, 0.999


@dataclass(frozen=True, eq=False)
class Sample:
    """Standardised readings. An empty cell holds the reading before it."""

    values: Float[np.ndarray, "variable row"]
    seen: Bool[np.ndarray, "variable row"]
    age: Int[np.ndarray, " row"]
    centre: Float[np.ndarray, " variable"]
    scale: Float[np.ndarray, " variable"]

    @classmethod
    def of(cls, episodes: Episodes) -> "Sample":
        rows = np.arange(len(episodes.values))
        rows = rows[rows // _STRETCH % -(-len(rows) // _MOST_ROWS) == 0]
        values = episodes.variables[rows].T
        seen = np.isfinite(values)
        latest = np.maximum.accumulate(seen * np.arange(len(rows)), axis=1)
        latest = np.maximum(latest, seen.argmax(axis=1)[:, None])
        values = np.nan_to_num(np.take_along_axis(values, latest, axis=1))
        centre, varies = values.mean(axis=1), np.ptp(values, axis=1) > 0
        scale = np.where(varies, values.std(axis=1), 1)
        values = (values - centre[:, None]) / scale[:, None] * varies[:, None]
        return cls(values, seen, ages_within(episodes.ages, rows, None), centre, scale)

    def back(self, lag: int) -> Int[np.ndarray, " row"]:
        return np.arange(len(self.age)) - np.minimum(lag, self.age)

    def restore(self, variable: int, value: float) -> float:
        return float(value * self.scale[variable] + self.centre[variable])

    @cached_property
    def changes(self) -> Float[np.ndarray, "variable row"]:
        return self.values - self.values[:, self.back(1)]

    @cached_property
    def limits(self) -> Float[np.ndarray, "variable 2"]:
        """The extremes at which a column rests, or infinity."""
        ends = np.stack([self.values.min(axis=1), self.values.max(axis=1)], axis=1)
        there = np.sum((self.values[:, None] == ends[..., None]) & self.seen[:, None], axis=2)
        # An operator's highest setting is reached once, and a limit again and again.
        visits = np.sum((self.values[:, None] == ends[..., None]) & (self.changes != 0)[:, None], 2)
        return np.where((there >= _RESTING) & (visits > 1), ends, [-np.inf, np.inf])

    @cached_property
    def _spikes(self) -> Bool[np.ndarray, "variable row"]:
        """The controller may not have seen them, and a few would outweigh all other rows."""
        there, back = self.changes, -np.roll(self.changes, -1, axis=1)
        usual = np.quantile(abs(there), 0.9, axis=1, keepdims=True)
        # An empty cell after a spike holds it.
        back = np.where(np.roll(self.seen, -1, axis=1), back, there)
        # A controller's kick at a new setpoint fades, where a spike is gone at once.
        least = np.maximum(_SPIKE * usual, _GONE * np.maximum(abs(there), abs(back)))
        return (there * back > 0) & (np.minimum(abs(there), abs(back)) > least)

    def saturated(self, variable: int) -> Bool[np.ndarray, " row"]:
        return np.isin(self.values[variable], self.limits[variable])

    def by_hand(self, variable: int) -> Bool[np.ndarray, " row"]:
        return still(self.changes[variable]) & ~self.saturated(variable)

    def complete(self, variables: Sequence[int] | slice, rows: int) -> Bool[np.ndarray, " row"]:
        """Mark the rows that end so many in which all these variables were soundly read."""
        whole = np.asarray((self.seen & ~self._spikes)[variables].all(axis=0))
        return np.all([whole[self.back(lag)] for lag in range(rows)], axis=0) & (
            self.age >= rows - 1
        )

    def free(self, variable: int) -> Bool[np.ndarray, " row"]:
        """Mark the rows in which a controller could have set the column as it wished."""
        return self.seen[variable] & ~self.saturated(variable) & ~self.by_hand(variable)

    def alike(self, one: int, other: int) -> bool:
        return bool(abs(np.corrcoef(self.changes[[one, other]])[0, 1]) > _ALIKE)

    def smooth(self, variable: int) -> bool:
        """Say whether the column changes much as it did in the row before."""
        changes = self.changes[variable]
        return bool(np.std(changes - changes[self.back(1)]) < 0.5 * changes.std())

    def stepped(self, variable: int) -> bool:
        """Say whether the column is mostly held, and moves in jumps, as settings do."""
        changes = self.changes[variable][~self.saturated(variable)]
        moves = np.abs(changes[changes != 0])
        return len(moves) <= 0.4 * len(changes) and (not len(moves) or np.median(moves) > 0.2)


def still(changes: Float[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
    """Mark the long runs of one value."""
    moved = changes != 0
    since, until = ages_of(moved), ages_of(np.append(moved[1:], True)[::-1])[::-1]
    return since + until + 1 >= SPELL
