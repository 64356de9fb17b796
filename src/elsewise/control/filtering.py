"""An extended Kalman filter of a plant, of its hidden causes, and of what the model lacks."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy import sparse

from elsewise.core.system import System
from elsewise.dynamics.equations import Equations
from elsewise.inference.smoothing import Smoother
from elsewise.queries.plant import Plant

# In standard deviations. Slopes are taken widely, so that a dead band does not hide a lever.
_NUDGE, _LEAST_NOISE = 0.05, 1e-3
# Each equation has an offset that walks by these shares of its process and its sensor noise, and
# may begin this many such steps away.
_OF_PROCESS, _OF_SENSOR, _FIRST_OFFSET = 0.05, 0.003, 10


class HiddenPrior(NamedTuple):
    """Each of a step's hidden values keeps a share of itself, and has a steady variance."""

    keep: Float[np.ndarray, " cause"]
    variance: Float[np.ndarray, " cause"]

    @classmethod
    def of(cls, system: System) -> "HiddenPrior":
        hidden, dynamics = system.hidden, system.causal
        keep = [1.0] * len(hidden.parameters) if hidden else []
        keep += [hidden.persistence] * len(hidden.context) if hidden else []
        drives = np.zeros(0)
        if isinstance(dynamics, Equations):
            drives = dynamics.sensors.model.process[len(dynamics.sensors.model.states) :]
        return cls(np.r_[keep, 0 * drives], np.r_[np.ones(len(keep)), drives])

    @property
    def fresh(self) -> Float[np.ndarray, " cause"]:
        return self.variance * (1 - self.keep**2)


def sensor_noise(system: System) -> Float[np.ndarray, " state"]:
    estimator = system.estimator
    if isinstance(estimator, Smoother) and not estimator.trusting:
        return estimator.sensors.noise
    return np.zeros(system.scaling.n_states)


class Linear(NamedTuple):
    """Near a belief and an action: the next belief, and its slopes along both."""

    ahead: Float[np.ndarray, " belief"]
    belief: sparse.csr_array
    action: Float[np.ndarray, "belief control"]


class Filter:
    """A belief is the plant's vector, then each equation's offset, then the hidden causes."""

    def __init__(self, system: System, plant: Plant, row: Float[np.ndarray, " variable"]) -> None:
        """Begin at rest at this row. Its empty controls are whatever would hold it there."""
        self.plant, self.prior, n = plant, HiddenPrior.of(system), plant.n_states
        noise, misread = system.noise.stretches.reshape(-1, n), sensor_noise(system)
        self.process, self.sensor = noise.T @ noise / len(noise), misread**2 + _LEAST_NOISE**2
        walk = _OF_PROCESS**2 * self.process.diagonal() + _OF_SENSOR**2 * self.sensor
        self.fresh = np.r_[walk, self.prior.fresh]
        doubts = np.where(np.isnan(row), 1, np.r_[self.sensor, 0 * row[n:]] ** 0.5)
        row = np.where(np.isnan(row), plant.point.numpy(), row)
        vectors = plant.start(torch.as_tensor(row + np.vstack([0 * row, _NUDGE * np.diag(doubts)])))
        spread = (vectors[1:] - vectors[0]).numpy() / _NUDGE
        self.size, self.mean = vectors.shape[1], np.r_[vectors[0].numpy(), 0 * self.fresh]
        first = np.r_[np.zeros(self.size), _FIRST_OFFSET**2 * walk, self.prior.variance]
        self.covariance = np.diag(first)
        self.covariance[: self.size, : self.size] = spread.T @ spread
        step, states = self.linear(row[n:]), plant.latest[:n]
        slopes = step.belief[states].toarray() - np.eye(len(self.mean))[states]
        slopes[:, plant.latest[n:]] += step.action[states]
        self._condition(slopes, (self.mean - step.ahead)[states], self.process.diagonal() + walk)

    @property
    def row(self) -> Float[np.ndarray, " variable"]:
        return self.mean[self.plant.latest]

    @property
    def causes(self) -> Float[np.ndarray, " cause"]:
        return self.mean[self.size + self.plant.n_states :]

    def linear(self, action: Float[np.ndarray, " control"]) -> Linear:
        n, size = self.plant.n_states, self.size
        vector, offset, hidden = map(torch.tensor, np.split(self.mean, [size, size + n]))
        ahead, slopes = self.plant.linearised(vector, torch.tensor(action), offset, hidden, _NUDGE)
        own, along, rest = np.hsplit(slopes, [size, size + len(action)])
        keep = np.r_[np.ones(n), self.prior.keep]
        return Linear(
            np.r_[ahead, keep * self.mean[size:]],
            sparse.block_array([[sparse.csr_array(own), rest], [None, np.diag(keep)]]).tocsr(),
            np.pad(along, ((0, len(keep)), (0, 0))),
        )

    def predict(self, step: Linear, move: Float[np.ndarray, " control"]) -> None:
        """Go on by an action that lies `move` from that of the `step`."""
        size, n = self.size, self.plant.n_states
        kicks = step.belief[:size, size : size + n].toarray()
        self.mean = step.ahead + step.action @ move
        self.covariance = step.belief @ (step.belief @ self.covariance).T
        self.covariance[:size, :size] += kicks @ self.process @ kicks.T
        self.covariance[size:, size:] += np.diag(self.fresh)

    def update(self, readings: Float[np.ndarray, " state"]) -> None:
        n, seen = len(readings), np.isfinite(readings)
        surprise = readings - self.row[:n]
        turning = [own.turn_rate is not None for own in self.plant.dynamics.scaling.variables[:n]]
        surprise -= turning * np.round(surprise / (2 * np.pi)) * 2 * np.pi
        slopes = np.arange(len(self.mean)) == self.plant.latest[:n][seen, None]
        self._condition(slopes * 1.0, surprise[seen], self.sensor[seen])

    def _condition(self, slopes: np.ndarray, surprise: np.ndarray, noise: np.ndarray) -> None:
        shared = slopes @ self.covariance
        gain = np.linalg.solve(shared @ slopes.T + np.diag(noise), shared).T
        self.mean, covariance = self.mean + gain @ surprise, self.covariance - gain @ shared
        self.covariance = (covariance + covariance.T) / 2
