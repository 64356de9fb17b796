"""The medium point maze of Gymnasium-Robotics, and a ball that wanders through it."""

from functools import cached_property
from typing import Any

import numpy as np

from elsewise.core.extras import import_extra
from elsewise.sim.worlds.tasks.task import Actions, Bodies, Contexts, Rewards, RigidTask, Teacher

MAZE = "PointMaze_Medium-v3"
# The environment's own limit, in cells a second.
_FASTEST = 5.0


class PointMaze(RigidTask):
    """Its logs have no reward. The context is the place that the ball was heading for."""

    name, context = "point-maze", ("heading_x", "heading_y")
    states, controls, goal = ("x", "y", "vx", "vy"), ("force_x", "force_y"), ("x", "y")
    rate, substeps = 100, 1
    default_episodes, default_steps = 200, 1000

    @cached_property
    def _original(self) -> Any:
        import_extra("gymnasium_robotics")
        return import_extra("gymnasium").make(MAZE).unwrapped

    @cached_property
    def _cells(self) -> np.ndarray:
        maze = self._original.maze
        free = np.argwhere(np.not_equal(maze.maze_map, 1))
        return np.array([maze.cell_rowcol_to_xy(cell) for cell in free])

    def build(self) -> Any:
        return self._original.model

    def start(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([*self._places(rng, 1)[0], 0, 0])

    def draw_context(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        count = steps // 150 + 1
        return np.repeat(self._places(rng, count), rng.integers(150, 400, count), axis=0)[:steps]

    def advance(
        self, bodies: Bodies, actions: Actions, contexts: Contexts
    ) -> tuple[Bodies, Rewards]:
        limits = np.array([np.inf, np.inf, _FASTEST, _FASTEST])
        return self.simulate(bodies.clip(-limits, limits), actions), np.zeros(len(bodies))

    def teacher(self, trainer: Any) -> Teacher:
        import networkx as nx

        cells = self._cells
        beside = np.isclose(np.abs(cells[:, None] - cells).sum(axis=2), 1)
        paths = dict(nx.all_pairs_shortest_path(nx.from_numpy_array(beside)))
        count = range(len(cells))
        onward = np.array([[paths[one][other][:2][-1] for other in count] for one in count])

        def steer(seen: np.ndarray, heading: Contexts) -> Actions:
            here, there = (
                np.square(places[:, None] - cells).sum(axis=2).argmin(axis=1)
                for places in (seen[:, :2], heading)
            )
            waypoint = np.where((here == there)[:, None], heading, cells[onward[here, there]])
            return 4 * (waypoint - seen[:, :2]) - seen[:, 2:]

        return steer

    def _places(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.choice(self._cells, count) + rng.uniform(-0.25, 0.25, (count, 2))
