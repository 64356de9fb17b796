"""Recordings as a state-space model sees them: standardised readings, any of them missing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.episodes import ages_of


@dataclass(frozen=True, eq=False)
class Log:
    readings: Float[np.ndarray, "row variable"]
    clock: Float[np.ndarray, " row"]
    # The rows since an episode's start or a pause.
    age: Int[np.ndarray, " row"]
    # Where a state rests at a stop, and so does not follow its equation.
    stopped: Bool[np.ndarray, "row variable"]
    # Variables that take only a few values. Between two readings, they have one of those.
    discrete: Bool[np.ndarray, " variable"]

    def __len__(self) -> int:
        return len(self.age)

    def take(self, rows: Int[np.ndarray, " row"], starts: np.ndarray | None = None) -> "Log":
        """Keep some rows. A new stretch begins wherever they skip, and at the `starts`."""
        age = ages_within(self.age, rows, starts)
        return Log(self.readings[rows], self.clock[rows], age, self.stopped[rows], self.discrete)

    def without(self, cells: Bool[np.ndarray, "row variable"]) -> "Log":
        return replace(self, readings=np.where(cells, np.nan, self.readings))

    def back(self, lag: int) -> Int[np.ndarray, " row"]:
        """Return the row that lies `lag` before each, or else the first of its stretch."""
        return np.arange(len(self)) - np.minimum(lag, self.age)

    @cached_property
    def seen(self) -> Bool[np.ndarray, "row variable"]:
        return np.isfinite(self.readings)

    @property
    def overlapping(self) -> bool:
        """Whether several stretches cover the same times."""
        return bool(np.diff(self.clock)[self.age[1:] > 0].sum() > 1.5 * np.ptp(self.clock))

    @cached_property
    def left(self) -> Int[np.ndarray, " row"]:
        """The rows that follow each in its stretch."""
        return ages_of(np.append(self.age[1:] == 0, True)[::-1])[::-1]

    @cached_property
    def latest(self) -> Float[np.ndarray, "row variable"]:
        """The last reading so far. It tells nothing of later rows."""
        before = self._nearest(self.seen, self.age)
        return np.where(before < 0, 0, np.take_along_axis(self.readings, before, axis=0))

    @cached_property
    def filled(self) -> tuple[Float[np.ndarray, "row variable"], Float[np.ndarray, "row variable"]]:
        """Each cell's value as its own column suggests it, and the variance of that."""
        values, doubt = self.readings.copy(), np.zeros(self.readings.shape)
        for column in np.flatnonzero(~self.seen.all(axis=0)).tolist():
            gaps = np.flatnonzero(~self.seen[:, column])
            values[gaps, column], doubt[gaps, column] = self._bridged(column, gaps)
        return values, doubt

    @staticmethod
    def _nearest(seen: np.ndarray, age: np.ndarray) -> np.ndarray:
        """Return the latest row of the stretch with a reading, or -1."""
        row = np.arange(len(age))[:, None]
        latest = np.maximum.accumulate(np.where(seen, row, -1))
        return np.where(latest >= row - age[:, None], latest, -1)

    def _bridged(self, column: int, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Condition a first-order autoregression on the readings at both ends of each gap."""
        series, seen = self.readings[:, column], self.seen[:, column, None]
        before = self._nearest(seen, self.age)[:, 0]
        after = self._nearest(seen[::-1], self.left[::-1])[::-1, 0]
        ends = np.stack([before, np.where(after < 0, -1, len(self) - 1 - after)])[:, gaps]
        known = np.flatnonzero(seen[1:, 0] & (before[:-1] >= 0) & (self.age[1:] > 0)) + 1
        changes, apart = series[known] - series[before[known - 1]], known - before[known - 1]
        if len(known) < 2:
            return np.where(ends.max(axis=0) < 0, 0, series[ends.max(axis=0)]), np.ones(len(gaps))
        mean, variance = np.nanmean(series), max(np.nanvar(series), 1e-12)
        alike = np.clip(1 - np.mean(changes**2) / (2 * variance), 1e-6, 1 - 1e-9)
        one, two = np.where(ends < 0, 0, alike ** (np.abs(ends - gaps) / apart.mean()))
        weights = np.stack([one * (1 - two**2), two * (1 - one**2)]) / (1 - (one * two) ** 2)
        sides = np.where(ends < 0, mean, series[ends])
        value = mean + np.sum(weights * (sides - mean), axis=0)
        doubt = variance * (1 - weights[0] * one - weights[1] * two)
        # What is logged only when it changes holds until then.
        sparse = apart.mean() > 5 and apart.std() > 0.3 * apart.mean()
        if changes.all() and (sparse or self.discrete[column]):
            return np.where(ends[0] < 0, sides[1], sides[0]), doubt * (ends[0] < 0)
        # A signal that keeps its value for a while did so across a gap with equal ends, and
        # otherwise changed in one step.
        if (steady := np.mean(changes == 0) > 0.3) or self.discrete[column]:
            sides = np.where(ends < 0, sides[::-1], sides)
            share = np.where(
                ends.min(axis=0) < 0, 0, (gaps - ends[0]) / np.diff(ends, axis=0).clip(1)[0]
            )
            if steady:
                long = (np.diff(ends, axis=0)[0] * np.mean(changes != 0) > apart.mean()) | (
                    ends.min(axis=0) < 0
                )
                doubt = share * (1 - share) * (sides[1] - sides[0]) ** 2 + doubt * long
            value = sides[0] + (share.round() if self.discrete[column] else share) * (
                sides[1] - sides[0]
            )
        return value, doubt.clip(0)


def ages_within(
    age: np.ndarray, rows: Int[np.ndarray, " row"], starts: np.ndarray | None
) -> np.ndarray:
    """Return the ages of some rows, if a stretch begins wherever they skip and at the `starts`."""
    fresh = (np.diff(rows, prepend=-2) != 1) | (age[rows] == 0)
    return ages_of(fresh if starts is None else fresh | starts)
