"""The estimator of hidden causes that move an autoregression's weights: a Kalman smoother."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import torch
from jaxtyping import Float

from elsewise.core.channels import Series
from elsewise.core.estimator import Bounds, Gaussian, Paths, Posterior, Rows
from elsewise.dynamics.autoregression import Autoregression
from elsewise.feedback.autoregression import ENDS, features
from elsewise.statespace.factors import Quadratics

# The context is taken as steady for this many rows.
STRIDE, _CHUNK = 8, 4000


@dataclass(frozen=True, eq=False)
class WeightEstimator:
    dynamics: Autoregression
    precision: Float[np.ndarray, "state state"]
    # The share of each cause that is kept from row to row. Parameters come first, and keep all.
    keep: Float[np.ndarray, " cause"]

    def infer(self, series: Series, bounds: Bounds) -> "WeightPosterior":
        return WeightPosterior(self, series, bounds)


class WeightPosterior(Posterior):
    """Beliefs are of strides, which count through all episodes."""

    def __init__(self, estimator: WeightEstimator, series: Series, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.estimator, self.series, self.keep = estimator, series, estimator.keep
        self.fixed = int(np.sum(self.keep == 1))
        self.counts = -(-np.diff(bounds) // STRIDE)
        self.first = self.counts.cumsum() - self.counts
        age = np.arange(len(self.episode)) - bounds[self.episode]
        self.stride = self.first[self.episode] + age // STRIDE

    @cached_property
    def _shown(self) -> Quadratics:
        dynamics, size = self.estimator.dynamics, len(self.keep)
        assert dynamics.loadings is not None
        weights, loadings = dynamics.weights[0].numpy(), dynamics.loadings.numpy()
        blocks = len(weights) // len(dynamics.scaling.owner)
        score, information = (np.zeros((self.counts.sum(), *[size] * k)) for k in (1, 2))
        rows = self.series.rows_after(ENDS[blocks - 2])
        for own in np.split(rows, range(_CHUNK, len(rows), _CHUNK)) if len(rows) else ():
            table = features(self.series, own, blocks)
            along = (table @ loadings).swapaxes(0, 1)
            weighed, left = along @ self.estimator.precision, self.series.responses(own)
            left = left - table @ weights
            np.add.at(score, self.stride[own], (weighed @ left[..., None])[..., 0])
            np.add.at(information, self.stride[own], weighed @ along.mT)
        return Quadratics(score, information)

    def _swept(self, first: np.ndarray, way: int) -> Quadratics:
        """Return what the strides on one side say of each, with the prior."""
        shown, keep, unit = self._shown, self.keep**STRIDE, np.eye(len(self.keep))
        score, information = np.zeros_like(shown.score), unit + 0 * shown.information
        for step in range(self.counts.max() - 1):
            now = first[self.counts > step + 1] + way * step
            covariance = np.linalg.inv(information[now] + shown.information[now])
            mean = covariance @ (score[now] + shown.score[now])[..., None]
            following = np.linalg.inv(covariance * np.outer(keep, keep) + unit * (1 - keep**2))
            score[now + way] = (following @ (keep[:, None] * mean))[..., 0]
            information[now + way] = following
        return Quadratics(score, information)

    @cached_property
    def _earlier(self) -> Quadratics:
        return self._swept(self.first, 1)

    @cached_property
    def _online(self) -> Gaussian:
        return _belief(*self._earlier)

    @cached_property
    def _whole(self) -> Gaussian:
        later = self._swept(self.first + self.counts - 1, -1)
        score, information = (
            a + b + c for a, b, c in zip(self._earlier, self._shown, later, strict=True)
        )
        # Both sides have counted the prior.
        return _belief(score, information - np.eye(len(self.keep)))

    @property
    def parameters(self) -> Gaussian:
        return Gaussian(*(own[self.first, : self.fixed] for own in self._whole))

    @property
    def context(self) -> Gaussian:
        return Gaussian(*(own[self.stride, self.fixed :] for own in self._whole))

    @property
    def filtered_context(self) -> Gaussian:
        return Gaussian(*(own[self.stride, self.fixed :] for own in self._online))

    def smoothed(self, last: Rows, runs: int) -> Paths:
        ends = self.spans[self.episode[last], 1] - 1
        for step in count():
            yield self._whole.opposed(self.stride[np.minimum(last + step, ends)], runs)

    def predicted(self, last: Rows, runs: int) -> Paths:
        causes, rng = self._online.opposed(self.stride[last], runs), np.random.default_rng(0)
        while True:
            yield causes
            noise = rng.standard_normal(causes.shape[1:]) * (np.arange(runs) > 0)[:, None]
            fresh = torch.as_tensor(noise * (1 - self.keep**2) ** 0.5)
            causes = causes * torch.as_tensor(self.keep) + fresh


def _belief(score: np.ndarray, information: np.ndarray) -> Gaussian:
    covariance = np.linalg.inv(information)
    mean, root = (covariance @ score[..., None])[..., 0], np.linalg.cholesky(covariance)
    return Gaussian(torch.as_tensor(mean), torch.as_tensor(root))
