"""A light point mass that should stay at the origin, in a wind that drifts."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from elsewise.core.footage import Frame
from elsewise.sim.worlds.camera import Film
from elsewise.sim.worlds.tasks.task import SIDE, Actions, Bodies, Contexts, Rewards, Task, Teacher

PERSISTENCE, WIND = 0.99, 0.4
_STEP, _DRAG, _EFFORT, _GUST = 0.3, 0.1, 0.02, 0.05
# The picture reaches this far from the origin.
_SHOWN = 3


class PointWind(Task):
    """The wind is in the unit of the thrust, so a thrust of minus the wind cancels it."""

    name = "point-wind"
    states = ("x", "y", "vx", "vy")
    controls = ("thrust_x", "thrust_y")
    context = ("wind_x", "wind_y")
    default_episodes, default_steps = 200, 100

    def start(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(0, [0.7, 0.7, 0.2, 0.2])

    def draw_context(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        wind = WIND * rng.standard_normal((steps, 2))
        for row in range(1, steps):
            wind[row] = PERSISTENCE * wind[row - 1] + np.sqrt(1 - PERSISTENCE**2) * wind[row]
        # A stronger one would overpower the thrust.
        return wind.clip(-0.8, 0.8)

    def advance(
        self, bodies: Bodies, actions: Actions, contexts: Contexts
    ) -> tuple[Bodies, Rewards]:
        velocity = (1 - _DRAG) * bodies[:, 2:] + _STEP * (actions + contexts)
        position = bodies[:, :2] + _STEP * velocity
        cost = np.linalg.norm(bodies[:, :2], axis=1) + _EFFORT * np.square(actions).sum(axis=1)
        return np.hstack([position, velocity]), -cost

    def jolt(self, rng: np.random.Generator) -> np.ndarray:
        gust = rng.normal(0, _GUST, 2)
        return np.concatenate([_STEP * gust, gust])

    def teacher(self, trainer: Any) -> Teacher:
        return lambda seen, wind: -wind - 0.6 * seen[:, :2] - 1.1 * seen[:, 2:]

    def camera(self) -> AbstractContextManager[Film]:
        return nullcontext(_film)


def _film(bodies: Bodies) -> Iterator[Frame]:
    down, across = (np.indices((SIDE, SIDE)) + 0.5) / SIDE * 2 * _SHOWN - _SHOWN
    scene = np.where((np.minimum(abs(down), abs(across)) < 0.015)[..., None], 190.0, [245] * 3)
    for x, y, *_ in bodies:
        cover = ((0.2 - np.hypot(across - x, down + y)) * SIDE / _SHOWN / 2).clip(0, 1)
        yield (scene + cover[..., None] * ([11, 105, 183] - scene)).astype(np.uint8)
