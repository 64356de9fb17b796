"""Readings that cannot be trusted, as far as their own column and row show it."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from elsewise.core.episodes import held_over
from elsewise.graph.evidence import winsorise
from elsewise.statespace.repeats import Runs, Suspects, blips, is_held, on_time, repeat_share

Values = Float[np.ndarray, "row variable"]
Faults = Int[np.ndarray, "row variable"]

MOST_LEVELS = 6
_SPIKE, _SUDDEN, _FAR = 5.0, 3.0, 6.0
# More than this share of a column is how it behaves, not a fault.
_MOST_SPIKES, _MOST_DROPOUTS = 0.05, 0.25
_ALIKE = 0.6
_COARSE, _LONGEST_STAY = 0.25, 30
_SAMPLE_ROWS = 200_000


class Fault(IntEnum):
    NONE = 0
    # A copy of the last sample, which is no reading, but no fault either.
    HELD = 1
    SPIKE = 2
    DROPOUT = 3
    STUCK = 4


@dataclass(frozen=True, eq=False)
class Habits:
    """How each column behaves while it is sound, in the user's units."""

    discrete: Bool[np.ndarray, " variable"]
    held: Bool[np.ndarray, " variable"]
    # It really stands still now and then; and it really jumps to such a value.
    rests: Bool[np.ndarray, " variable"]
    switches: Bool[np.ndarray, " variable"]
    repeats: Float[np.ndarray, " variable"]
    # The usual size of a change, of a reading's distance from its neighbours' mean, and of values.
    step: Float[np.ndarray, " variable"]
    roughness: Float[np.ndarray, " variable"]
    spread: Float[np.ndarray, " variable"]
    centre: Float[np.ndarray, " variable"]
    # The white noise that hides a slow change as well as the rounding of readings does.
    rounding: Float[np.ndarray, " variable"]
    # The state whose changes a state's own follow closely, or -1.
    twin: Int[np.ndarray, " variable"]
    # The extremes at which it rests, or infinity.
    stops: Float[np.ndarray, "2 variable"]

    @classmethod
    def of(cls, values: Values, age: np.ndarray, n_states: int) -> "Habits":
        values, age, count = values[:_SAMPLE_ROWS], age[:_SAMPLE_ROWS], values.shape[1]
        stops = np.full((2, count), [[-np.inf], [np.inf]])
        own = cls(
            *(
                *np.zeros((4, count), bool),
                *np.ones((5, count)),
                np.zeros(count),
                _twins(values, age, n_states),
                stops,
            )
        )
        own.discrete[:] = [_is_discrete(series) for series in values.T]
        values = np.where(_blank_rows(values, age, own.discrete)[:, None], np.nan, values)
        latest, rows = held_over(values), np.arange(len(values))
        for column, series in enumerate(values.T):
            runs = Runs.of(series, age)
            if own.discrete[column] or len(runs.steps) < 10:
                own.rests[column] = own.switches[column] = True
                own.roughness[column] = np.inf
                continue
            if column < n_states and is_held(runs, latest, column):
                own.held[column] = True
                runs = Runs.of(np.where(np.isin(rows, blips(runs)), np.nan, series), age)
                runs = Runs(runs.rows[runs.first], runs.values[runs.first], runs.opens[runs.first])
            own._measure(column, runs)
            own._find_rests(
                column, runs, latest[:, own.discrete | (np.arange(count) >= n_states)], n_states
            )
        return own

    def _measure(self, column: int, runs: Runs) -> None:
        low, self.centre[column], high = np.quantile(runs.values[runs.first], [0.05, 0.5, 0.95])
        self.repeats[column], self.step[column] = (
            repeat_share(runs),
            np.quantile(runs.steps, 0.9) / 1.645,
        )
        self.spread[column] = max((high - low) / 3.29, runs.quantum)
        if self.repeats[column] > _COARSE and np.quantile(runs.steps, 0.8) < 2.5 * runs.quantum:
            # A rounding error lasts for as long as the reading stays.
            stays = np.median(runs.lengths.repeat(runs.lengths))
            self.rounding[column] = runs.quantum * (min(stays, _LONGEST_STAY) / 12) ** 0.5
        bends = np.abs(np.diff(runs.changes)) / 2
        bends = bends[bends > 0]
        self.roughness[column] = max(
            np.quantile(bends, 0.8) / 1.28 if len(bends) else np.inf, runs.quantum / 2
        )

    def _find_rests(self, column: int, runs: Runs, settings: Values, n_states: int) -> None:
        suspects = self.suspects(column, runs)
        self.rests[column] = suspects.resting or (column >= n_states and self.repeats[column] > 0.1)
        jumps = suspects.faulty(self.repeats[column], self.rests[column]) & suspects.jumped
        first, lengths = (own[suspects.runs][jumps] for own in (runs.first, runs.lengths))
        often = len(first) > 2 and lengths.sum() > _MOST_DROPOUTS * len(runs.rows)
        ends = runs.rows[np.r_[first, first + lengths].clip(max=len(runs.rows) - 1)]
        self.switches[column] = (
            often
            or _commanded(ends, settings)
            or (column >= n_states and self.repeats[column] > 0.1)
        )
        # Many short stays at one extreme are no chance either.
        sound = np.ones_like(suspects.runs)
        sound[suspects.runs] = (
            ~suspects.faulty(self.repeats[column], self.rests[column]) | self.switches[column]
        )
        for side, end in enumerate([runs.values.min(), runs.values.max()]):
            there = np.sum(runs.lengths[sound & (runs.values[runs.first] == end)] - 1)
            beside = np.abs(runs.values - end)
            if there > max(10, 3 * np.sum(beside == beside[beside > 0].min())):
                self.stops[side, column] = end

    def suspects(self, column: int, runs: Runs) -> Suspects:
        return Suspects.of(runs, self.repeats[column], self.step[column], self.spread[column])

    def faults(self, values: Values, age: np.ndarray, n_states: int) -> Faults:
        """Mark the faults. A spike is only suspected, until a model has had its say."""
        found = np.zeros(values.shape, np.int8)
        zero = values == 0
        found[zero & _blank_rows(values, age, self.discrete)[:, None]] = Fault.DROPOUT
        for column in np.flatnonzero(np.isfinite(self.roughness)).tolist():
            marks = found[:, column]
            runs = Runs.of(np.where(marks > 0, np.nan, values[:, column]), age)
            if not len(runs.rows):
                continue
            if self.held[column]:
                marks[blips(runs)] = Fault.SPIKE
                runs = Runs.of(np.where(marks > 0, np.nan, values[:, column]), age)
                marks[runs.cells(runs.lengths > 0, but_first=on_time(runs))] = Fault.HELD
            else:
                suspects, kinds = self.suspects(column, runs), np.zeros(len(runs.first), int)
                faulty = suspects.faulty(self.repeats[column], self.rests[column])
                kind = np.where(suspects.jumped, Fault.DROPOUT, Fault.STUCK)
                kinds[suspects.runs] = kind * (faulty & ~self.switches[column])
                marks[runs.cells(kinds == Fault.DROPOUT)] = Fault.DROPOUT
                marks[runs.cells(kinds == Fault.STUCK, but_first=True)] = Fault.STUCK
            runs = Runs.of(np.where(marks > 0, np.nan, values[:, column]), age)
            spikes = self._spikes(column, runs, column >= n_states)
            if (twin := self.twin[column]) >= 0:
                # What a neighbour shows too has happened.
                around = values[(spikes[:, None] + [-2, 0, 2]).clip(0, len(values) - 1), twin]
                spikes = spikes[~(np.abs(around @ [-0.5, 1, -0.5]) > _SPIKE * self.roughness[twin])]
            marks[spikes] = Fault.SPIKE
        # Where one sensor dropped out and all else reads zero too, the whole row did.
        lost = (found == Fault.DROPOUT).any(axis=1) & (zero | np.isnan(values)).all(axis=1)
        found[zero & lost[:, None]] = Fault.DROPOUT
        return found

    def _spikes(self, column: int, runs: Runs, control: bool) -> Int[np.ndarray, " spike"]:
        """Hampel's rule. A median follows a step, so none is taken for a spike."""
        if len(runs.rows) < 5:
            return runs.rows[:0]
        stretch, place = np.cumsum(runs.opens), np.arange(len(runs.rows))
        windows = sliding_window_view(runs.values, 5)[(place - 2).clip(0, len(place) - 5)]
        inside = (place >= 2) & (place < len(place) - 2)
        inside &= stretch[(place - 2).clip(0)] == stretch[(place + 2).clip(max=len(place) - 1)]
        far = np.abs(runs.values - self.centre[column]) > _FAR * self.spread[column]
        away = np.abs(runs.values - np.median(windows, axis=1))
        # Where large excursions are common, as floods are in a river, a spike must be larger still.
        off = away > max(
            _SPIKE * self.roughness[column], _SUDDEN * np.quantile(away, 0.97) * (len(away) > 100)
        )
        # The crest of a quick swing is far from its neighbours too, but they are as quick.
        if len(places := np.flatnonzero(off)):
            around = (places[:, None] + np.arange(-5, 7)).clip(0, len(place) - 1)
            pace = np.median(np.abs(np.diff(runs.values[around])), axis=1)
            off[places] = away[places] > _SUDDEN * pace
        spikes = off & (far if control else inside | far)
        return runs.rows[spikes & (spikes.sum() <= max(2, _MOST_SPIKES * len(spikes)))]


def _twins(values: Values, age: np.ndarray, n_states: int) -> Int[np.ndarray, " variable"]:
    changes = np.nan_to_num(np.diff(values[:, :n_states], axis=0)[age[1:] > 0]).T
    twins = np.full(values.shape[1], -1)
    if changes.shape[1] > 50:
        tamed = winsorise(changes)
        tamed /= np.linalg.norm(tamed, axis=1, keepdims=True) + 1e-300
        alike = np.abs(tamed @ tamed.T) * (1 - np.eye(n_states))
        twins[:n_states] = np.where(alike.max(axis=1) > _ALIKE, alike.argmax(axis=1), -1)
    return twins


def _is_discrete(series: Float[np.ndarray, " row"]) -> bool:
    known = series[np.isfinite(series)]
    few = len(np.unique(known[:200])) <= MOST_LEVELS
    return few and len(np.unique(known)) <= min(MOST_LEVELS, max(2, len(known) / 5))


def _blank_rows(values: Values, age: np.ndarray, discrete: np.ndarray) -> Bool[np.ndarray, " row"]:
    """Find the rows in which several measured quantities at once jump to exactly zero."""
    measured = values[:, ~discrete]
    zero = measured == 0
    # A control or two may have been logged from elsewhere.
    blank = (zero.sum(axis=1) >= 2) & (zero.sum(axis=1) >= 0.7 * np.isfinite(measured).sum(axis=1))
    if not blank.any() or blank.mean() > _MOST_DROPOUTS:
        return blank & False
    # Empty cells do not end a dropout, nor hide the jump into it.
    blank |= (zero | np.isnan(measured)).all(axis=1)
    first = np.flatnonzero(blank & ((age == 0) | ~np.roll(blank, 1)))
    run = np.searchsorted(first, np.arange(len(blank)), side="right") - 1
    # Signals that are often zero by themselves, as flows and speeds are, may well be so together.
    rare = zero[~blank].sum(axis=0) < 0.01 * np.sum(~blank)
    usual, sizes = (
        np.nan_to_num(np.fmax.reduce(np.abs(measured))) * 1e-3,
        np.abs(held_over(measured)),
    )
    jumps = (sizes[first - 1] > usual) | (sizes[first - 2] > 10 * usual)
    lost = np.logical_or.reduceat(zero & blank[:, None], first)
    return blank & ((age[first] > 0) & (np.sum(jumps & lost & rare, axis=1) >= 2))[run]


def _commanded(rows: np.ndarray, settings: Values) -> bool:
    """Say whether jumps come just as one of the `settings` changes, which it seldom does."""
    if not len(rows):
        return False
    changed = np.diff(settings, axis=0, prepend=settings[:1]) != 0
    near = changed[(rows[:, None] - np.arange(4)).clip(0)].any(axis=1).mean(axis=0)
    return bool(((near > 0.7) & (changed.mean(axis=0) < 0.05)).any())
