"""The evidence, row by row, that each mechanism in one episode has changed, and when."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import maximum_filter1d
from scipy.sparse.csgraph import shortest_path

from elsewise.core.graph import controllers_of
from elsewise.core.norm import Norm
from elsewise.core.system import System
from elsewise.diagnosis.interlocks import interlock_deviates
from elsewise.diagnosis.residuals import Cells, Readings
from elsewise.diagnosis.windows import (
    WIDTHS,
    Statistic,
    deviates,
    slow_onset,
    still_deviates,
    stillness,
)

# A normal run passes the threshold about this often, given this many tests in each cell.
_FALSE_ALARMS, _TESTS = 0.01, 3
# Of what never varied, any change is this many deviations.
NEVER, _STANDING = 1e5, 1.5
# A control is unusual this share of its range outside that range.
_SLACK = 0.25
# Outside the recorded range a mechanism is untested. For each standard deviation that a parent or
# a further ancestor has lately been beyond it, its residual may grow by this share.
_BY_PARENT, _BY_ANCESTOR, _LATELY = 1.0, 0.5, 32
_AFTER_ALARM, _MATTERS = 24, 0.02


def linked(system: System) -> Bool[np.ndarray, "cause effect"]:
    """Return every way in which the model lets one variable move another."""
    names, n = system.layout.variables, system.scaling.n_states
    links, graph = np.zeros((len(names), len(names)), bool), system.graph
    links[:, :n] = (graph.used | graph.selected)[: len(names)]
    links[:n, :n] |= graph.correlated
    for law in controllers_of(system.controls):
        links[np.isin(names, [own.name for own in law.inputs]), names.index(law.output)] = True
    return links & ~np.eye(len(names), dtype=bool)


def ancestry(system: System) -> Bool[np.ndarray, "ancestor variable"]:
    distances = shortest_path(linked(system), unweighted=True)
    return (distances > 0) & np.isfinite(distances)


@dataclass(frozen=True, eq=False)
class Evidence:
    readings: Readings
    norm: Norm
    # The first row in question.
    start: int
    ancestry: Bool[np.ndarray, "ancestor variable"]

    @cached_property
    def threshold(self) -> float:
        tests = _TESTS * self.readings.values[self.start :].size
        return float(np.sqrt(2 * np.log(tests / _FALSE_ALARMS)))

    @cached_property
    def raw(self) -> Cells:
        return self.readings.residuals()

    @cached_property
    def excess(self) -> Cells:
        """How far each reading lies outside the recorded range."""
        scaling, values = self.readings.system.scaling, self.readings.values
        ends = scaling.standardise(np.array([(own.low, own.high) for own in scaling.variables]).T)
        turning = [own.turn_rate is not None for own in scaling.variables]
        return np.where(turning, 0, np.nan_to_num(abs(values - values.clip(*ends))))

    @property
    def relative_change(self) -> Cells:
        """How far each reading is from its usual value, as a share of the larger of the two."""
        usual = np.array([own.centre for own in self.readings.system.scaling.variables])
        values = self.readings.episodes.variables
        return np.nan_to_num(abs(values - usual) / (np.maximum(abs(values), abs(usual)) + 1e-300))

    @cached_property
    def doubt(self) -> Cells:
        """How much larger than usual each residual may be without any fault of its own."""
        system, ages = self.readings.system, self.readings.episodes.ages
        doubt = self.norm.young[ages.clip(max=len(self.norm.young) - 1)].copy()
        earlier = np.pad(self.excess[:-1], ((1, 0), (0, 0)))
        lately = maximum_filter1d(earlier, 2 * _LATELY + 1, axis=0, mode="constant", origin=_LATELY)
        weights = np.maximum(_BY_PARENT * linked(system), _BY_ANCESTOR * self.ancestry)
        # A controller that is driven further than ever may meet a limit that no log showed.
        controls = np.arange(system.scaling.n_states, len(weights))
        weights[controls, controls] = _BY_PARENT
        strayed = np.flatnonzero(lately.any(axis=0))
        for variable, own in enumerate(weights[strayed].T):
            doubt[:, variable] *= 1 + (lately[:, strayed] * own).max(axis=1, initial=0)
        # Nor can a mechanism be judged before a cause that matters to it has been read at all.
        unread = np.isfinite(self.readings.values).cumsum(axis=0) == 0
        graph = system.graph.with_causes(len(weights))
        blind = unread @ (graph.used & graph.across & (graph.strength > _MATTERS))
        doubt[:, : blind.shape[1]][blind] = np.inf
        return doubt

    def deviates_of(self, residuals: Cells, columns: np.ndarray | slice = slice(None)) -> Cells:
        """No window reaches back before the rows in question."""
        centre, start = self.norm.centre[Statistic.SHIFT, 0, columns], self.start
        tamed = (centre + (residuals - centre) / self.doubt[:, columns])[start:]
        ages = np.minimum(self.readings.episodes.ages[start:], np.arange(len(tamed)))
        return np.pad(deviates(self.norm, tamed, ages, columns), ((start, 0), (0, 0)))

    @cached_property
    def still(self) -> Cells:
        """A control is held by whoever sets it, so only states can stand still for too long."""
        scaling, values = self.readings.system.scaling, self.readings.values
        found = still_deviates(self.norm, values, self.readings.episodes.ages)
        moving = [
            k < scaling.n_states and not own.constant for k, own in enumerate(scaling.variables)
        ]
        return found * moving * (np.arange(len(found)) >= self.start)[:, None]

    @cached_property
    def interlocks(self) -> Cells:
        return interlock_deviates(self.norm.together, self.readings, self.threshold)

    @cached_property
    def deviates(self) -> Cells:
        scaling = self.readings.system.scaling
        constant = np.array([own.constant for own in scaling.variables])
        found = np.maximum(self.deviates_of(self.raw), self.still)
        ranges = np.array([(own.high - own.low) / own.scale for own in scaling.variables])
        outside = self.excess / (_SLACK * ranges + 1e-9)
        lawless = np.isnan(self.raw).all(axis=0) & (np.arange(len(ranges)) >= scaling.n_states)
        found = np.where(lawless, self.threshold * outside, found.clip(max=NEVER / 10))
        # A constant that has another value from the first row on may only have been set otherwise.
        standing = self.readings.filled[:, : len(ranges)] == self.readings.filled[0, : len(ranges)]
        changed = np.where(standing, _STANDING * self.threshold, NEVER) * (outside > 1)
        found = np.where(constant, changed, np.maximum(found, self.interlocks))
        return found * (np.arange(len(found)) >= self.start)[:, None]

    def alarm(self, variable: int) -> int:
        return int(np.argmax(self.deviates[:, variable] > self.threshold))

    def stuck(self, variable: int) -> bool:
        """Whether a reading stood still for too long, from before its mechanism's alarm."""
        rows = np.flatnonzero(self.still[:, variable] > self.threshold)
        return bool(len(rows)) and self._froze(variable, rows[0]) <= self.alarm(variable)

    def _froze(self, variable: int, row: int) -> int:
        values, ages = self.readings.values[:, [variable]], self.readings.episodes.ages
        return max(row + 1 - int(stillness(values, ages)[row, 0]), self.start)

    def whitened(self, residuals: Cells) -> Cells:
        centre, spread = (own[Statistic.SHIFT, 0] for own in (self.norm.centre, self.norm.spread))
        return np.nan_to_num((residuals - centre) / spread)

    def slow_onset(self, variable: int) -> int | None:
        alarm, residuals = self.alarm(variable) - self.start, self.raw[self.start :, variable]
        found = slow_onset(self.norm, residuals, variable, alarm, self.threshold)
        return None if found is None else self.start + min(found, alarm)

    def onset(self, variable: int) -> int:
        """Return the likeliest row, up to the alarm, from which the residuals are otherwise."""
        alarm, scale = self.alarm(variable), self.readings.system.scaling.variables[variable]
        if self.stuck(variable) and not (scale.levels or scale.on_off):
            return self._froze(variable, int(np.argmax(self.still[:, variable] > self.threshold)))
        if (
            scale.constant
            or self.interlocks[alarm, variable]
            or np.isnan(self.raw[:, variable]).all()
        ):
            return alarm
        if (slow := self.slow_onset(variable)) is not None:
            return slow
        first = max(self.start, alarm - 2 * int(WIDTHS[-1]))
        own = (self.whitened(self.raw) / self.doubt)[first : alarm + _AFTER_ALARM, variable]
        # Beside a huge fault, any earlier noise would look alike.
        own = own.clip(-2 * self.threshold, 2 * self.threshold)[::-1]
        counts = np.arange(1, len(own) + 1)
        mean, square = own.cumsum() / counts, (own**2).cumsum() / counts
        variance = (square - mean**2).clip(1)
        gains = counts * (square - (square - mean**2) / variance - np.log(variance))
        return first + int(gains[::-1][: alarm - first + 1].argmax())

    def scores(self, deviates: Cells) -> Float[np.ndarray, " variable"]:
        """Return the largest deviates, less for each row that a fault has already had to spread."""
        loudest = deviates.max(axis=1)
        clear = np.clip(0.1 * loudest.max(), self.threshold, 2 * self.threshold)
        spreading = np.cumsum(loudest > clear) - (loudest > clear)
        alarms = self.deviates > self.threshold
        counted = alarms | ~alarms.any(axis=0)
        return (deviates * counted / (1 + spreading[:, None])).max(axis=0)
