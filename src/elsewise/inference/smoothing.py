"""The estimator of states behind noisy sensors: a smoother, and on a log cut short, a filter."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.estimator import Bounds, Estimator, Gaussian, Paths, Posterior, Rows
from elsewise.statespace.faults import Faults
from elsewise.statespace.sensors import Estimates, Raw, Sensors

_DRAWS = 16
# The rows in which a stuck sensor or a dropout can be told.
_CONTEXT, _MOST_ROWS = 400, 5000
_CELLS, _LEAST_MEMORY = 100_000, 32


@dataclass(frozen=True, eq=False)
class Smoother:
    sensors: Sensors
    # For dynamics that were fitted to the readings: only bad and empty ones are replaced.
    trusting: bool = False

    def infer(self, series: Series, bounds: Bounds) -> "StatePosterior":
        return StatePosterior(self, series, bounds)


class StatePosterior(Posterior):
    """Nothing is smoothed before it is asked for, and then only the rows that are needed."""

    def __init__(self, smoother: Smoother, series: Series, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.sensors, self.trusting, self.series = smoother.sensors, smoother.trusting, series
        self.n_variables = series.values.shape[1]

    @cached_property
    def raw(self) -> Raw:
        assert self.series.episodes is not None
        return self.sensors.read(self.series.episodes)

    @cached_property
    def whole(self) -> Estimates:
        return self.sensors.estimate(self._with_parameters(self.raw, np.arange(len(self.episode))))

    def _with_parameters(self, raw: Raw, rows: Rows, until: Rows | None = None) -> Raw:
        """Add those that the `rows`' episodes show, or else their rows `until` these."""
        return raw

    @cached_property
    def faults(self) -> Faults:
        return self.sensors.checked(self.raw) if self.trusting else self.whole.faults

    @property
    def sensor_noise(self) -> Float[np.ndarray, " state"] | None:
        return None if self.trusting or not self.sensors.noise.any() else self.sensors.noise

    def readings(self, series: Series) -> Series:
        if not self.faults.any():
            return series
        assert series.episodes is not None
        return Series.of(series.episodes.without(self.faults > 0), series.scaling)

    def states(self, series: Series) -> Series:
        if self.trusting:
            return self.readings(series)
        return replace(
            series, values=self.whole.signals[:, : self.n_variables], run_lengths=self.raw.age + 1
        )

    def process_noise(self, rows: Rows, found: np.ndarray) -> Float[np.ndarray, "row state"]:
        if self.trusting:
            return found
        measured = np.isin(np.arange(found.shape[1]), self.sensors.model.states)
        return np.where(measured, self.whole.jolts[rows], found)

    def smoothed(self, last: Rows, runs: int) -> Paths:
        while True:
            yield torch.zeros(len(last), runs, 0, dtype=torch.float64)

    def predicted(self, last: Rows, runs: int) -> Paths:
        model, rng = self.sensors.model, np.random.default_rng(0)
        sizes = model.process[len(model.states) :][: 0 if self.trusting else None] ** 0.5
        while True:
            noise = rng.standard_normal((runs, len(sizes))) * sizes * (np.arange(runs) > 0)[:, None]
            yield torch.as_tensor(noise).expand(len(last), -1, -1)

    def history(self, last: Rows, given: Tensor, checked: bool = False) -> Tensor:
        if self.trusting and checked:
            return given[:, None]
        return self._around(last, given, 0, checked)

    def replayed(
        self, last: Rows, history: Tensor, future: Tensor, checked: bool = False
    ) -> tuple[Tensor, Tensor]:
        if self.trusting and checked:
            return history[:, None], future[:, None]
        rows = self._around(last, torch.cat([history, future], dim=1), future.shape[1], checked)
        return rows[:, :, : history.shape[1]], rows[:, :, history.shape[1] :, : self.n_variables]

    def _around(self, last: Rows, given: Tensor, later: int, checked: bool) -> Tensor:
        """Estimate the `given` rows, which end `later` rows after `last`."""
        sensors, raw, length = self.sensors, self.raw, given.shape[1]
        places = last[:, None] + np.arange(later - length, later) + 1
        # A fit's many windows share a budget, which can only make their bands wider.
        afforded = max(_LEAST_MEMORY, _CELLS // (len(last) * len(sensors.model.latent) + 1))
        margin = min(sensors.memory, afforded) if checked else sensors.memory + _CONTEXT
        margin += sensors.model.reach
        first = np.array([self._first(row, length - later, margin) for row in last.tolist()])
        stop = np.minimum(
            last + 1 + later + margin * (later > 0), self.spans[self.episode[last], 1]
        )
        rows = np.concatenate([np.arange(*ends) for ends in zip(first, stop, strict=True)])
        opens = np.cumsum(stop - first) - (stop - first)
        places = places.clip(first[:, None], stop[:, None] - 1) + (opens - first)[:, None]
        starts = np.isin(np.arange(len(rows)), opens)
        if later:
            # In the light of all rows, windows that overlap are one.
            rows, merged = np.unique(rows, return_inverse=True)
            places, starts = merged[places], np.zeros(len(rows), bool)
        wanted, back = np.unique(places, return_inverse=True)
        faults = self.faults[rows] if checked else None
        until = None if later else last.repeat(stop - first)
        windows = self._with_parameters(raw.take(rows, starts), rows, until)
        if self.trusting and np.isfinite(windows.values[wanted]).all():
            suspected = sensors.habits.faults(windows.values, windows.age, sensors.scaling.n_states)
            if not suspected[wanted].any():
                return given[:, None]
        found = sensors.estimate(
            windows, np.isin(np.arange(len(rows)), wanted), 0 if self.trusting else _DRAWS, faults
        )
        signals, back = found.signals, back.reshape(places.shape)
        if self.trusting:
            sound = np.isfinite(windows.values[wanted]) & (found.faults == 0)
            return torch.where(
                torch.as_tensor(sound[back]),
                given,
                torch.as_tensor(signals[back][..., : self.n_variables]),
            )[:, None]
        draws = np.repeat(signals[:, :, None], 1 + 2 * _DRAWS * found.scatter.any(), axis=2)
        if draws.shape[2] > 1:
            draws[:, sensors.model.latent, 1:] += np.concatenate(
                [found.scatter, -found.scatter], axis=2
            )
        return torch.as_tensor(draws[back].transpose(0, 3, 1, 2))

    def _first(self, last: int, length: int, margin: int) -> int:
        """Return where the filter starts: well before each state's latest reading."""
        oldest = last - min(int(self.raw.age[last]), _MOST_ROWS + length)
        seen = np.isfinite(self.raw.values[oldest : last + 1, : self.sensors.scaling.n_states])[
            ::-1
        ]
        return max(oldest, last + 1 - max(length, int(seen.argmax(axis=0).max())) - margin)


@dataclass(frozen=True, eq=False, kw_only=True)
class SmootherWithCauses(Smoother):
    """Another estimator reads the hidden causes off the sound readings."""

    causes: Estimator

    def infer(self, series: Series, bounds: Bounds) -> "CausePosterior":
        return CausePosterior(self, series, bounds)


class CausePosterior(StatePosterior):
    def __init__(self, smoother: SmootherWithCauses, series: Series, bounds: Bounds) -> None:
        super().__init__(smoother, series, bounds)
        # A planner's rows are no recordings, and are not checked.
        sound = series if series.episodes is None else self.readings(series)
        self.causes = smoother.causes.infer(sound, bounds)

    @property
    def parameters(self) -> Gaussian:
        return self.causes.parameters

    @property
    def context(self) -> Gaussian:
        return self.causes.context

    @property
    def filtered_context(self) -> Gaussian:
        return self.causes.filtered_context

    def smoothed(self, last: Rows, runs: int) -> Paths:
        return self.causes.smoothed(last, runs)

    def predicted(self, last: Rows, runs: int) -> Paths:
        return self.causes.predicted(last, runs)


def with_causes(states: Estimator, causes: Estimator) -> Estimator:
    if not isinstance(states, Smoother):
        return causes
    return SmootherWithCauses(states.sensors, states.trusting, causes=causes)
