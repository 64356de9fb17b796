"""Environments by name: our tasks, and all that Gymnasium knows."""

from contextlib import suppress
from typing import Any

from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.extras import import_extra
from elsewise.sim.worlds.tasks.legged import (
    AntDirection,
    CheetahSpeed,
    CheetahWindEpisode,
    CheetahWindStep,
)
from elsewise.sim.worlds.tasks.maze import MAZE, PointMaze
from elsewise.sim.worlds.tasks.point import PointWind
from elsewise.sim.worlds.tasks.task import Task

_TASKS = (PointWind, CheetahWindEpisode, CheetahWindStep, CheetahSpeed, AntDirection, PointMaze)
TASKS: dict[str, type[Task]] = {task.name: task for task in _TASKS}


def make_environment(name: str, steps: int | None = None, filmed: bool = False) -> Any:
    """`steps` replaces the environment's own limit."""
    gymnasium, task = import_extra("gymnasium"), TASKS.get(name.strip().casefold())
    options: dict[str, Any] = {"render_mode": "rgb_array"} if filmed else {}
    if task is PointMaze:
        import_extra("gymnasium_robotics")
        name, options = MAZE, options | {"continuing_task": False}
    elif task is not None:
        from elsewise.sim.worlds.tasks.environment import TaskEnvironment

        return TaskEnvironment(task(), steps or task.default_steps, **options)
    if name not in gymnasium.registry:
        with suppress(ElsewiseError):
            import_extra("gymnasium_robotics")
    try:
        return gymnasium.make(name, max_episode_steps=steps, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise ElsewiseError(
            f"Cannot make the environment '{name}': {str(error).strip().rstrip('.')}. Name one of "
            f"Gymnasium's, your own as MODULE:ID, or one of {listing(TASKS)}."
        ) from error
