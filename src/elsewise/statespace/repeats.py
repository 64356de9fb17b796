"""Readings that repeat exactly: held values, a stuck sensor, a dropout, or a real rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.graph.evidence import log_tail

# Log odds of a fault before its ends are looked at: of a value that nothing else favours, of a
# column's extreme or a coarse sensor's reading, and in a column that often comes to rest.
_ANY_VALUE, _NATURAL, _RESTING = 3.0, -4.0, -9.0
_RARE_REPEATS, _LEAST_REPEATS = 0.1, 0.02
_LEAST_RUNS, _SHORT_HOLD, _LONG_HOLD = 10, 12, 100
# In usual steps between samples.
_BLIP = 1.5


@dataclass(frozen=True, eq=False)
class Runs:
    """One column's readings, in runs of equal ones. Gaps do not end a run."""

    rows: Int[np.ndarray, " reading"]
    values: Float[np.ndarray, " reading"]
    # Whether a reading is the first of its stretch.
    opens: Bool[np.ndarray, " reading"]

    @classmethod
    def of(cls, series: Float[np.ndarray, " row"], age: Int[np.ndarray, " row"]) -> "Runs":
        rows = np.flatnonzero(np.isfinite(series))
        return cls(rows, series[rows], np.diff(rows - age[rows], prepend=-1) != 0)

    @cached_property
    def changes(self) -> Float[np.ndarray, " reading"]:
        """From the reading before, or NaN."""
        return np.where(self.opens, np.nan, np.diff(self.values, prepend=0))

    @cached_property
    def first(self) -> Int[np.ndarray, " run"]:
        return np.flatnonzero(self.changes != 0)

    @cached_property
    def lengths(self) -> Int[np.ndarray, " run"]:
        return np.diff(self.first, append=len(self.rows))

    @cached_property
    def steps(self) -> Float[np.ndarray, " step"]:
        """The sizes of the changes that are any."""
        return np.abs(self.changes[np.abs(self.changes) > 0])

    @cached_property
    def quantum(self) -> float:
        levels = np.unique(self.values)
        return float(np.quantile(np.diff(levels), 0.1)) if len(levels) > 1 else 0.0

    def cells(
        self, runs: Bool[np.ndarray, " run"], but_first: np.ndarray | bool = False
    ) -> np.ndarray:
        """Return the rows of some runs."""
        chosen = np.repeat(runs, self.lengths)
        chosen[self.first] &= ~np.asarray(but_first)
        return self.rows[chosen]

    def change_at(self, readings: np.ndarray) -> np.ndarray:
        return np.append(self.changes, np.nan)[
            np.where(readings < 0, -1, readings.clip(max=len(self.rows)))
        ]


def is_held(runs: Runs, table: Float[np.ndarray, "row variable"], column: int) -> bool:
    """Say whether a state was sampled now and then, and not truly constant in between.

    `table` has every variable's latest reading.
    """
    if len(runs.steps) < _LEAST_RUNS or np.mean(runs.lengths > 1) < 0.85:
        return False
    fresh = runs.first[~runs.opens[runs.first]]
    apart = np.diff(runs.rows[runs.first])[~runs.opens[runs.first][1:]]
    period = np.quantile(apart, 0.3, method="nearest")
    beats = apart / period
    regular = (
        np.mean(np.abs(beats - np.round(beats).clip(1)) <= max(0.12, 1 / period * (period > 4)))
        > 0.8
    )
    if not regular and np.median(runs.steps) < 1.5 * runs.quantum:
        return False
    new, old = runs.values[fresh], runs.values[fresh - 1]
    alike = np.corrcoef(new, old)[0, 1] > 0.3 if new.std() and old.std() else False
    on_change = np.quantile(runs.steps, 0.02) > 0.5 * np.median(runs.steps)
    if (regular and period <= (_LONG_HOLD if alike else _SHORT_HOLD)) or (alike and on_change):
        return True
    # Nothing foretells where a setpoint will be put. A sample, the other variables do.
    own = np.column_stack([np.ones(len(old)), old])
    others = np.delete(table[runs.rows[fresh] - 1], column, axis=1)
    left = [x - own @ np.linalg.lstsq(own, x, rcond=None)[0] for x in (new, others)]
    shares = (left[0] @ left[1]) ** 2 / (left[0] @ left[0] * np.sum(left[1] ** 2, axis=0) + 1e-300)
    evidence = -(len(old) - 3) * np.log1p(-min(shares.max(initial=0), 1 - 1e-9))
    return bool(log_tail(evidence, 1) < np.log(1e-4 / max(len(shares), 1)))


def blips(runs: Runs) -> Int[np.ndarray, " blip"]:
    """Return the rows in which a held column leaves its samples for one reading, and comes back."""
    if len(runs.steps) < _LEAST_RUNS or np.median(runs.lengths) < 3:
        return runs.rows[:0]
    lone = runs.first[runs.lengths == 1]
    there, back = runs.change_at(lone), runs.change_at(lone + 1)
    far = np.minimum(np.abs(there), np.abs(back)) > np.median(runs.steps) * _BLIP
    return runs.rows[lone[(there * back < 0) & (far | (there == -back))]]


def on_time(runs: Runs) -> Bool[np.ndarray, " run"]:
    """Say which samples of a held column are known to be from the row where they first show."""
    rows = runs.rows[runs.first]
    sure = (rows - runs.rows[runs.first - 1] == 1) & ~runs.opens[runs.first]
    if sure.sum() < 3:
        return sure | runs.opens[runs.first]
    period = np.bincount(np.diff(rows[sure])).argmax()
    nearest = rows[sure][np.searchsorted(rows[sure], rows).clip(max=sure.sum() - 1)]
    return sure | ((rows - nearest) % period == 0)


def repeat_share(runs: Runs) -> float:
    """Return how often a reading is repeated, with each long run counting once."""
    return float(
        np.clip(np.mean(runs.lengths > 1) if len(runs.first) else 1, _LEAST_REPEATS, 0.999)
    )


@dataclass(frozen=True)
class Suspects:
    """The runs that are too long for chance, or read exactly zero."""

    runs: Bool[np.ndarray, " run"]
    # The log odds that its ends give each of a fault, and whether it was entered by a jump.
    odds: Float[np.ndarray, " suspect"]
    jumped: Bool[np.ndarray, " suspect"]
    extreme: Bool[np.ndarray, " suspect"]
    zero: Bool[np.ndarray, " suspect"]

    @classmethod
    def of(cls, runs: Runs, repeats: float, step: float, spread: float) -> "Suspects":
        """`step` and `spread` are the usual sizes of a change, and of the values."""
        zero = runs.values[runs.first] == 0
        chosen = (runs.lengths - 1) * np.log(repeats) < np.log(0.01 / max(len(runs.rows), 1000))
        chosen |= zero
        first, length = runs.first[chosen], runs.lengths[chosen]
        entry, leaving = runs.change_at(first), runs.change_at(first + length)

        def smooth(jump: np.ndarray, beside: np.ndarray) -> np.ndarray:
            """A real step is followed by a response of its own size."""
            size = np.fmax(step, np.abs(runs.change_at(beside))) ** 2
            return -0.5 * np.log(size) - 2.5 * np.log1p(jump**2 / size / 4)

        def anywhere(jump: np.ndarray, size: np.ndarray) -> np.ndarray:
            return -0.5 * (np.log(size) + jump**2 / size)

        away = np.fmax(np.fmax(entry**2, leaving**2), 2 * spread**2)
        came = np.nan_to_num(anywhere(entry, away) - smooth(entry, first - 1))
        jumped = (came > 1) | (zero[chosen] & (came > -1))
        # While a sensor is stuck, the state moves as far as it does in any time that long.
        moved = np.minimum(step**2 * length**1.5, 2 * spread**2).clip(step**2)
        left = anywhere(leaving, np.fmax(moved + np.nan_to_num(entry**2) * jumped, leaving**2))
        odds = (
            np.logaddexp(came, 0)
            - np.log(2)
            + np.nan_to_num(left - smooth(leaving, first + length + 1))
        )
        odds -= 4 * (
            (np.abs(entry) < 0.03 * step) & (np.abs(runs.change_at(first - 1)) < 0.1 * step)
        )
        value = runs.values[first]
        extreme = (value == runs.values.min()) | (value == runs.values.max())
        return cls(chosen, odds, jumped, extreme, zero[chosen])

    @property
    def resting(self) -> bool:
        """Whether the column as a whole comes to rest, as a stop or dry friction makes it."""
        return (
            len(self.odds) >= 4 and np.median(self.odds) < 0 and np.sum(self.odds.clip(-3, 1)) < -6
        )

    def faulty(self, repeats: float, rests: bool) -> Bool[np.ndarray, " suspect"]:
        natural = self.extreme | self.zero | (repeats > _RARE_REPEATS)
        return self.odds + (_RESTING if rests else np.where(natural, _NATURAL, _ANY_VALUE)) > 0
