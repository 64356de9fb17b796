"""Where the readings are the states, the likelihood is that of regressions, and far cheaper."""

from functools import cached_property

import numpy as np

from elsewise.statespace.log import Log
from elsewise.statespace.model import StateSpace
from elsewise.statespace.smoother import Evaluated, Signals, Smoothing

# A row that reads a gap gets this variance, and one with a jolt of this many deviations more.
_IGNORED, _JOLT = 1e8, 4.0
_MOST_IGNORED = 0.1


class Exact(Smoothing):
    """Gives the deviance and the scores, but no covariances of the states."""

    @classmethod
    def of(cls, model: StateSpace, log: Log) -> "Exact | None":
        """Return None if the model has anything unseen, or the log many gaps."""
        gaps = np.cumsum(~log.seen.all(axis=1))
        ignored = gaps > np.pad(gaps, (model.reach + 1, 0))[: len(log)]
        if model.noisy.any() or model.owners or ignored.mean() > _MOST_IGNORED:
            return None
        shocks = np.outer(ignored, np.full(len(model.states), _IGNORED))
        first = cls(model, Signals.guessed(log), shocks)
        jolts = ((first.noise / _JOLT) ** 2 - 1).clip(0) * first.variance
        return cls(model, first.around, shocks + jolts) if jolts.any() else first

    def _solve(self) -> None:
        self.mean, predicted = self._guess_and_prediction()
        self.noise = self.whiten((self.mean - predicted) * self.on)
        self.misread = np.zeros_like(self.noise)
        self.deviance = float(np.sum(self.noise**2 + np.log(self.variance)))

    @cached_property
    def _covariances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        none = np.broadcast_to(0.0, (len(self.log), self.size, self.size))
        return np.broadcast_to(self.model.sensor, self.noise.shape), none, none

    def score(self, own: Evaluated) -> float:
        return float(self.force[self.model.place[own.effect]] @ own.value)
