"""The planner, and its baselines and ablations from the same code and budget."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import polars as pl

import elsewise
from elsewise.control.settings import LARGE, PlannerSettings
from elsewise.core.options import Reading
from elsewise.fitting.planner import learn_planner, step_budget
from elsewise.fitting.run import Run
from elsewise.recordings import read_with
from elsewise.sim.worlds import TASKS
from elsewise.sim.worlds.manifest import CONTEXT
from elsewise.storage.codecs import decode, encode

_TIMED_STEPS = 200
_SAMPLINGS: list[dict[str, Any]] = [
    {},
    {"aim": 0.75},
    {"aim": 0.5},
    {"temperature": 0, "warm": False},
]


class Told(gymnasium.Wrapper):
    """Shows an oracle the true context, after the states."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        size = len(env.task.states + env.task.context)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        seen, info = self.env.reset(**options)
        return np.append(seen, info["context"]), info

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        seen, *outcome, info = self.env.step(action)
        return np.append(seen, info["context"]), *outcome, info


def fitted(
    logs: Path, world: str, changes: dict[str, Any], told: bool, large: bool
) -> elsewise.Planner:
    """`logs` is a folder from `simulate world`."""
    task, data = TASKS[world], pl.read_csv(logs / "data.csv")
    reading, reward = Reading(controls=task.controls), None if task.goal else "reward"
    episodes = read_with((data,), reading, reward)
    budget = LARGE if large else {"steps": step_budget(episodes)}
    aims = not task.goal and "target_quantile" not in changes
    settings = PlannerSettings(goal=task.goal, choosing=aims, **budget | changes)
    if told:
        data = data.hstack(pl.read_csv(logs / CONTEXT).select(task.context))
        episodes = read_with((data,), reading, reward)
    run = Run(settings.seed)
    run.prepare(str, _device(), large, True)
    return elsewise.Planner(learn_planner(episodes, settings, run))


def on_world_model(logs: Path, world: str, seed: int, options: dict[str, Any]) -> elsewise.Planner:
    data = logs / "data.csv"
    model = elsewise.fit(
        data, controls=TASKS[world].controls, ignore="reward", seed=seed, **options
    )
    return elsewise.planner.fit(data, world=model, reward="reward", seed=seed)


def resampling(planner: elsewise.Planner, aim: float = 0, **changes: Any) -> elsewise.Planner:
    """Return the same networks, with other settings for sampling."""
    manifest = planner.fitted.manifest
    found = manifest.training.model_copy(update={"target_value": aim} if aim else {})
    update = {"settings": manifest.settings.model_copy(update=changes), "training": found}
    return elsewise.Planner(decode(manifest.model_copy(update=update), encode(planner.fitted)))


def tuned(planner: elsewise.Planner, make: Callable[[], gymnasium.Env]) -> elsewise.Planner:
    """Give a baseline the sampling that does best in the environment, on episodes of its own."""
    tried = (resampling(planner, **changes) for changes in _SAMPLINGS)
    return max(tried, key=lambda own: sum(elsewise.planner.evaluate(own, env=make).returns))


def milliseconds(planner: elsewise.Planner, env: gymnasium.Env) -> float:
    """Return the mean processor time of `act` over an episode. It uses one thread."""
    (seen, _), reward, spent = env.reset(seed=0), None, []
    planner.reset(goal=seen["desired_goal"] if isinstance(seen, dict) else None)
    for _ in range(_TIMED_STEPS):
        clock = time.process_time()
        action = planner.act(seen["observation"] if isinstance(seen, dict) else seen, reward)
        spent.append(time.process_time() - clock)
        seen, reward, ended, cut, _ = env.step(action)
        if ended or cut:
            break
    return 1000 * float(np.mean(spent))


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
