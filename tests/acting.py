"""Small systems to act in, whose best actions are known."""

import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import polars as pl

import elsewise
from elsewise.control.settings import PlannerSettings


@contextmanager
def brief_planning(steps=150):
    """Planners get small networks, and a few steps."""
    checked, small = PlannerSettings.checked, {"steps": steps, "units": 60, "width": 16}
    with (
        mock.patch.object(PlannerSettings, "checked", lambda **given: checked(**given | small)),
        mock.patch("elsewise.fitting.planner.LARGE", {}),
        mock.patch("elsewise.training.loop._VALIDATIONS", 2),
        mock.patch("elsewise.control.diffusion.stages._JUDGED", 300),
        mock.patch("elsewise.control.context.filter._DRIFT_SHARE", 0),
    ):
        yield


def brief_planner(*data, steps=150, **options):
    with brief_planning(steps), warnings.catch_warnings(action="ignore"):
        return elsewise.planner.fit(*data, large=True, **options)


def slide(level, push, wind, rng):
    """Move a tank's level, in litres. `push` is in tens of them."""
    return level + 10 * (push + wind) + rng.normal(0, 0.5, np.shape(level))


def tank(episodes=60, steps=30, seed=0, windy=True, aimed=False):
    """Log a controller that knows the wind and the target in half of its rows."""
    rng = np.random.default_rng(seed)
    wind, target, wrong_wind, wrong_target = rng.uniform(-1, 1, (4, episodes))
    wind, target = 0.5 * windy * wind, 100 + 20 * aimed * target
    level, rows = rng.normal(100, 10, episodes), []
    for step in range(steps):
        misled = np.sin(np.arange(episodes) * 7 + step // 10 * 2) > 0.3
        aim = np.where(misled, 100 + 20 * aimed * wrong_target, target)
        push = (aim - level) / 20 - np.where(misled, 0.5 * windy * wrong_wind, wind)
        push = (push + rng.normal(0, 0.25, episodes)).clip(-1, 1)
        after = slide(level, push, wind, rng)
        reward = -((after - target) ** 2) / 100
        rows.append({"episode": np.arange(episodes), "level": level, "push": push, "gain": reward})
        level = after
    return pl.concat(map(pl.DataFrame, rows)).sort("episode", maintain_order=True)


def run_tank(planner, winds, targets, seed=0):
    """Return the levels that a planner keeps, in a user's own loop."""
    rng, levels, reward = np.random.default_rng(seed), [100.0], None
    planner.reset(seed=seed)
    for wind, target in np.broadcast(winds, targets):
        [push] = planner.act([levels[-1]], reward)
        levels.append(float(slide(levels[-1], push, wind, rng)))
        reward = -((levels[-1] - target) ** 2) / 100
    return np.array(levels[1:])
