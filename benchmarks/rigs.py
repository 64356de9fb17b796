"""Plants that can be driven step by step, with their true linear models and MPC on those."""

import contextlib
import io
import random
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import linalg
from scipy.optimize import lsq_linear

from benchmarks.loops import LOAD_MEMORY, Loop

# It yields the readings and the true values, and is sent each action.
Rig = Generator[tuple[np.ndarray, np.ndarray], np.ndarray, None]


@dataclass(frozen=True, eq=False)
class Linear:
    """x' = a x + b u + noise and y = c x + sensor noise. Both noises are standard deviations."""

    a: Float[np.ndarray, "state state"]
    b: Float[np.ndarray, "state input"]
    c: Float[np.ndarray, "output state"]
    process: Float[np.ndarray, " state"]
    sensor: float

    def steps(self, count: int) -> Float[np.ndarray, "step output input"]:
        """Return the step responses, from the row of the step on."""
        states = [0 * self.b]
        for _ in range(count - 1):
            states.append(self.a @ states[-1] + self.b)
        return self.c @ np.array(states)

    def rig(self, seed: int) -> Rig:
        rng, state = np.random.default_rng(seed), np.zeros(len(self.a))
        while True:
            true = self.c @ state
            action = yield true + self.sensor * rng.normal(size=len(true)), true
            state = self.a @ state + self.b @ action + self.process * rng.normal(size=len(state))


def of_loop(loop: Loop) -> Linear:
    """Each path has its delayed values and then its lags. The loads come last."""
    sizes = [path.delay + len(path.lags) for path in loop.paths]
    ends, count = np.cumsum(sizes), sum(sizes) + len(loop.measured)
    unit = np.eye(count + len(loop.actuators))
    rows, signals = (
        np.zeros((count, len(unit))),
        dict(zip(loop.actuators, unit[count:], strict=True)),
    )
    for k, name in enumerate(loop.measured):
        signals[name] = sum(
            unit[e - 1] for e, p in zip(ends, loop.paths, strict=True) if p.effect == name
        )
        rows[ends[-1] + k] = (1 - 1 / LOAD_MEMORY) * unit[ends[-1] + k]
    loads = dict(zip(loop.measured, unit[ends[-1] :], strict=False))
    for path, first in zip(loop.paths, ends - sizes, strict=True):
        value = signals[path.cause]
        for place in range(first, first + path.delay):
            rows[place], value = value, unit[place]
        value = path.gain * (value + loads.pop(path.effect, 0))
        for place, (keep, take) in enumerate(path.stages(), first + path.delay):
            value = rows[place] = keep * unit[place] + take * value
    process = loop.load * (2 / LOAD_MEMORY) ** 0.5 * (np.arange(count) >= ends[-1])
    c = np.array([signals[name][:count] for name in loop.measured])
    return Linear(rows[:, :count], rows[:, count:], c, process, loop.noise)


def of_heaters() -> Linear:
    """tclab's two heaters, two sensors and the room, from 21 °C, at five seconds a row."""
    rates = np.zeros((7, 7))
    rates[:2, :2], rates[:2, 4] = [[-0.06, 0.01], [0.01, -0.06]], 0.05
    rates[2:4, :2], rates[2:4, 2:4] = np.eye(2) / 140, -np.eye(2) / 140
    rates[4, 4], rates[:2, 5:] = -1 / 1500, np.diag([200, 100]) / 5720
    a, b = np.hsplit(linalg.expm(5 * rates)[:5], [5])
    return Linear(a, b, np.eye(5)[2:4], 0.1 * np.eye(5)[4], 0.1)


def heaters(seed: int) -> Rig:
    from tclab import TCLabModel

    with contextlib.redirect_stdout(io.StringIO()):
        board, rng = TCLabModel(synced=False), np.random.default_rng(seed)
    random.seed(seed)
    for row in range(1, 10**9):
        true = np.array([board._T1, board._T2])  # noqa: SLF001 - for scoring only
        board.U1, board.U2 = yield np.array([board.T1, board.T2]), true
        board.Ta += (21 - board.Ta) / 300 + 0.1 * rng.standard_normal()
        board.update(5 * row)


class TrueControl:
    """A Kalman filter and constrained MPC on the true model, which begins at rest."""

    def __init__(
        self, plant: Linear, horizon: int, weights: np.ndarray, prices: np.ndarray, ends: np.ndarray
    ) -> None:
        self.plant, self.ends, inputs = plant, ends, plant.b.shape[1]
        noise = np.diag(plant.process**2 + 1e-12), plant.sensor**2 * np.eye(len(plant.c))
        doubt = linalg.solve_discrete_are(plant.a.T, plant.c.T, *noise)
        self.gain = doubt @ plant.c.T @ np.linalg.inv(plant.c @ doubt @ plant.c.T + noise[1])
        self.state, self.action, self.weights = np.zeros(len(plant.a)), np.zeros(inputs), weights
        views = [plant.c @ plant.a]
        for _ in range(horizon - 1):
            views.append(views[-1] @ plant.a)
        self.views, steps = np.array(views), plant.steps(horizon + 1)[1:]
        starts = np.unique(np.geomspace(1, horizon, 30).round().astype(int))[:-1] - 1
        late = [np.pad(steps, ((k, 0), (0, 0), (0, 0)))[:horizon] for k in (*starts, horizon)]
        slopes = np.concatenate(-np.diff(late, axis=0), axis=2) * weights[:, None]
        self.jumps = np.kron(np.eye(len(starts)) - np.eye(len(starts), k=-1), np.diag(prices))
        self.table = np.vstack([slopes.reshape(-1, slopes.shape[2]), self.jumps])

    def act(self, reading: np.ndarray, goal: np.ndarray) -> np.ndarray:
        plant, count = self.plant, len(self.action)
        self.state += self.gain @ (reading - plant.c @ self.state)
        first = np.r_[self.jumps[:count, :count] @ self.action, np.zeros(len(self.jumps) - count)]
        wanted = np.r_[(self.weights * (goal - self.views @ self.state)).ravel(), first]
        bounds = np.tile(self.ends, len(first) // count)
        self.action = lsq_linear(self.table, wanted, bounds, method="bvls").x[:count]
        self.state = plant.a @ self.state + plant.b @ self.action
        return self.action
