"""The estimator of a state-space model with hidden causes among its terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import torch

from elsewise.core.channels import Series
from elsewise.core.estimator import Bounds, Gaussian, Paths, Rows, for_runs
from elsewise.inference.smoothing import Smoother, StatePosterior
from elsewise.statespace.coefficients import HiddenTerms, along, infer_parameters
from elsewise.statespace.online import filtered
from elsewise.statespace.sensors import Raw
from elsewise.statespace.smoother import Signals, Smoothing
from elsewise.statespace.terms import Regressor

# Parameters are read from an episode's first rows, up to this many.
_MOST_ROWS, _DRAWS = 20_000, 32


@dataclass(frozen=True, eq=False)
class CoefficientEstimator(Smoother):
    def infer(self, series: Series, bounds: Bounds) -> "CoefficientPosterior":
        return CoefficientPosterior(self, series, bounds)


class CoefficientPosterior(StatePosterior):
    def __init__(self, smoother: Smoother, series: Series, bounds: Bounds) -> None:
        super().__init__(smoother, series, bounds)
        assert self.sensors.hidden is not None
        self.terms: HiddenTerms = self.sensors.hidden
        model, drives = self.sensors.model, self.terms.drives.tolist()
        self.keep = np.array([model.weights[Regressor.line(k, k, 1)] for k in drives])
        self.places = [model.place[drive] for drive in drives]
        # The parameters' mean and root, by the last row that they were read from.
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def raw(self) -> Raw:
        if self.series.episodes is not None:
            return super().raw
        # A planner's rows, which have no clock.
        values, bounds = self.series.values, np.r_[0, self.spans[:, 1]]
        under = self.sensors.baseline.under(values, clock := np.zeros(len(values)), bounds)
        return Raw(self.sensors.scaling.restore(values), clock, self.series.run_lengths - 1, under)

    @cached_property
    def parameters(self) -> Gaussian:
        return self._until(self.spans[:, 1] - 1)

    def _until(self, last: Rows) -> Gaussian:
        if not (size := len(self.terms.loadings)):
            return Gaussian(
                *(torch.zeros(len(last), *[0] * k, dtype=torch.float64) for k in (1, 2))
            )
        last = np.minimum(last, self.spans[self.episode[last], 0] + _MOST_ROWS)
        new = np.setdiff1d(last, [*self._known])
        lengths = new + 1 - self.spans[self.episode[new], 0]
        ends = [own.stop for own in self.sensors.chunks(lengths.sum(), size)]
        for part in np.split(new, np.searchsorted(lengths.cumsum(), ends, "right")):
            self._read(part.tolist())
        means, roots = zip(*(self._known[row] for row in last.tolist()), strict=True)
        return Gaussian(torch.tensor(np.array(means)), torch.tensor(np.array(roots)))

    def _read(self, last: Sequence[int]) -> None:
        if not last:
            return
        stretches = [np.arange(self.spans[self.episode[row], 0], row + 1) for row in last]
        numbers = np.arange(len(last)).repeat([*map(len, stretches)])
        log = self.sensors.sound(self.raw.take(np.concatenate(stretches)))
        mean, covariance = infer_parameters(self.sensors.model, self.terms.loadings, log, numbers)
        self._known |= zip(
            last, zip(mean, np.linalg.cholesky(covariance), strict=True), strict=True
        )

    def _with_parameters(self, raw: Raw, rows: Rows, until: Rows | None = None) -> Raw:
        until = self.spans[self.episode[rows], 1] - 1 if until is None else until
        last, back = np.unique(until, return_inverse=True)
        return raw._replace(parameters=self._until(last).mean.numpy()[back])

    @cached_property
    def context(self) -> Gaussian:
        if not self.places:
            return super().context
        rows = np.arange(len(self.episode))
        whole = self._with_parameters(self.raw, rows)
        scatter = self.sensors.estimate(whole, None, _DRAWS, self.faults).scatter[:, self.places]
        later = np.minimum(rows + 1, self.spans[self.episode, 1] - 1)
        mean = self.whole.signals[later][:, self.terms.drives]
        return self._standardised(mean, np.mean(scatter[later] ** 2, axis=2))

    @cached_property
    def filtered_context(self) -> Gaussian:
        """It is linearised about the average episode, and the latest readings."""
        model, parts = self.sensors.model, []
        for first, stop in self.spans.tolist():
            log = self.sensors.sound(self.raw.take(np.arange(first, stop)))
            smoothing = Smoothing(model, Signals(log, np.vstack([log.latest.T, log.clock])))
            parts.append(filtered(smoothing, along(smoothing, self.terms.loadings)))
        mean, variance = (np.concatenate(own)[:, self.places] for own in zip(*parts, strict=True))
        variance = self.keep**2 * variance + model.process[self.places]
        return self._standardised(self.keep * mean, variance)

    def _standardised(self, mean: np.ndarray, variance: np.ndarray) -> Gaussian:
        root = torch.as_tensor(variance**0.5 / self.terms.scale).diag_embed()
        return Gaussian(torch.as_tensor((mean - self.terms.centre) / self.terms.scale), root)

    def smoothed(self, last: Rows, runs: int) -> Paths:
        ends = self.spans[self.episode[last], 1] - 1
        parameters = self._until(ends).opposed(slice(None), runs)
        for step in count():
            context = self.context.mean[np.minimum(last + step, ends), None]
            yield torch.cat([parameters, context.expand(-1, runs, -1)], dim=2)

    def predicted(self, last: Rows, runs: int) -> Paths:
        """The drives' own noise follows the causes."""
        parameters, terms = self._until(last).opposed(slice(None), runs), self.terms
        drives, own = parameters[..., :0], terms.drives - self.sensors.model.drives.start
        if self.places:
            # These are the draws that the runs start from.
            latest = self.history(last, torch.zeros(len(last), 1, 0))[:, :, -1, terms.drives]
            drives = for_runs(latest, runs).view(len(last), runs, -1)
        for noise in super().predicted(last, runs):
            drives = torch.as_tensor(self.keep) * drives + noise[..., own]
            context = (drives - torch.as_tensor(terms.centre)) / torch.as_tensor(terms.scale)
            yield torch.cat([parameters, context, noise], dim=2)
