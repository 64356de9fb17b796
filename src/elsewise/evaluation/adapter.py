"""A planner in Gymnasium environments: whether the two fit, and episodes played side by side."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.extras import import_extra
from elsewise.model.planner import Planner, act_in, goal_row, start_session


@dataclass
class Played:
    """One episode. The contexts are those that acted on each step."""

    total: float = 0.0
    steps: int = 0
    success: bool | None = None
    true: list[np.ndarray] = field(default_factory=list)
    online: list[np.ndarray] = field(default_factory=list)
    # With the step's own outcome seen. An episode's last step may lack it.
    hindsight: list[np.ndarray] = field(default_factory=list)

    def note(self, reward: float, info: Mapping[str, Any]) -> None:
        self.total, self.steps = self.total + float(reward), self.steps + 1
        if (success := info.get("success", info.get("is_success"))) is not None:
            self.success = bool(self.success or success)


class EnvAdapter:
    """How an environment's observations and actions map to a planner's columns."""

    def __init__(self, planner: Planner, env: Any, name: str) -> None:
        self.spaces, self.planner, self.name = import_extra("gymnasium").spaces, planner, name
        self.actions, space = env.action_space, env.observation_space
        keys = list(space) if isinstance(space, self.spaces.Dict) else []
        self.has_goal = {"observation", "desired_goal"} <= set(keys)
        frame_size = planner.fitted.manifest.frame_size
        self.rendered = frame_size is not None and space.shape != (*frame_size, 3)
        self.parts = [] if frame_size else self._parts(space)
        self.bounds = self._bounds()
        if (goal := planner.fitted.manifest.settings.goal) and not self.has_goal:
            raise ElsewiseError(
                f"The planner needs a goal for {listing(goal)}, and '{name}' has no desired_goal. "
                "Use an environment that has, or your own loop with reset(goal=...)."
            )

    def observation(self, env: Any, seen: Any) -> Any:
        if self.planner.fitted.manifest.frame_size:
            return frame_of(env, self.name) if self.rendered else seen
        leaves = _leaves(seen)
        return np.concatenate([np.ravel(leaves[part]) for part in self.parts])

    def goal(self, seen: Any) -> np.ndarray:
        wanted = self.planner.fitted.manifest.settings.goal
        return goal_row(self.planner.fitted.manifest, seen["desired_goal"] if wanted else None)

    def action(self, command: np.ndarray) -> Any:
        whole = np.issubdtype(self.actions.dtype, np.integer)
        values = (command.round() if whole else command).astype(self.actions.dtype)
        return values.reshape(self.actions.shape)[()]

    def _parts(self, space: Any) -> list[str]:
        """Name the parts of an observation that the planner sees, in the order of its columns."""
        columns = self.planner.observed
        sizes = {key: int(np.prod(own.shape or ())) for key, own in _leaves(space).items()}
        # Logs of a nested space name their columns by its keys, in an order of their own.
        named = list(dict.fromkeys(_key_of(name, sizes) for name in columns))
        bare = [key for key in sizes if key.startswith(".observation")] * self.has_goal
        for parts in (named if all(named) else [], list(sizes), bare):
            if sum(map(sizes.__getitem__, parts)) == len(columns):
                return parts
        raise ElsewiseError(
            f"'{self.name}' shows {counted(sum(sizes.values()), 'number')}, but the planner "
            f"observes {len(columns)}: {listing(columns)}. Use the environment that the logs "
            "came from, or fit again with `ignore` for columns that it does not show."
        )

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        space, spaces, names = self.actions, self.spaces, self.planner.controls
        layout = self.planner.fitted.manifest.layout
        if words := [own.name for own in layout.columns if own.categories]:
            raise ElsewiseError(
                f"The planner gives {listing(words)} as words, and '{self.name}' does not say what "
                "they stand for. Use your own loop with act()."
            )
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            low = space.start
            high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.zeros(space.shape), np.ones(space.shape)
        else:
            raise ElsewiseError(
                f"The actions of '{self.name}' are {space}, not one array of numbers. Use your own "
                "loop with act()."
            )
        low, high = np.ravel(low).astype(float), np.ravel(high).astype(float)
        if len(low) != len(names):
            raise ElsewiseError(
                f"'{self.name}' takes {counted(len(low), 'number')} as an action, but the planner "
                f"gives {len(names)}: {listing(names)}. Use the logs' own environment."
            )
        logged = self.planner.fitted.manifest.interface.scaling.variables[-len(names) :]
        for name, own, least, most in zip(names, logged, low, high, strict=True):
            # Logs often hold a command as it was before clipping, which is a little outside.
            spread = 0 if own.constant else own.scale
            if not least - 1e-6 <= own.centre <= most + 1e-6 or spread > 2 * (most - least):
                raise ElsewiseError(
                    f"'{self.name}' takes '{name}' from {least:g} to {most:g}, but the logs have "
                    f"it from {own.low:g} to {own.high:g}. Check the columns' units and order."
                )
        return low, high


def play(
    adapter: EnvAdapter,
    envs: Sequence[Any],
    seeds: Sequence[int],
    steps: int,
    after_step: Callable[[bool], None] = lambda first_moved: None,
) -> list[Played]:
    """Play one episode in each environment. One that has ended keeps showing its last row."""
    fitted = adapter.planner.fitted
    session = start_session(fitted, seeds, adapter.bounds)
    starts = [env.reset(seed=seed) for env, seed in zip(envs, seeds, strict=True)]
    seen, infos = map(list, zip(*starts, strict=True))
    played, running = [Played() for _ in envs], [True] * len(envs)
    shown = [adapter.observation(*pair) for pair in zip(envs, seen, strict=True)]
    rewards: list[float | None] = [None] * len(envs)
    after_step(True)
    for step in range(steps):
        commands = act_in(
            session, fitted.manifest, shown, rewards, np.stack([adapter.goal(own) for own in seen])
        )
        for k in np.flatnonzero(running).tolist():
            env, own = envs[k], played[k]
            if "context" in infos[k]:
                own.true.append(np.ravel(infos[k]["context"]))
            own.online.append(session.belief.mean[k].numpy())
            if step:
                own.hindsight.append(session.hindsight.mean[k].numpy())
            seen[k], reward, ended, cut, infos[k] = env.step(adapter.action(commands[k]))
            own.note(reward, infos[k])
            shown[k], rewards[k] = adapter.observation(env, seen[k]), reward
            running[k] = not (ended or cut)
        after_step(played[0].steps > step)
        if not any(running):
            break
    return played


def play_at_random(env: Any, seed: int, steps: int) -> Played:
    played = Played()
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(steps):
        _, reward, ended, cut, info = env.step(env.action_space.sample())
        played.note(reward, info)
        if ended or cut:
            break
    return played


def _key_of(column: str, keys: Collection[str]) -> str:
    """Return the key that a column such as `observation.goal.0` is named by, if any."""
    names = re.sub(r"\.\d+$", "", f".{column}"), f".{column}"
    longest = sorted(filter(None, keys), key=len, reverse=True)
    return next((key for name in names for key in longest if name.endswith(key)), "")


def _leaves(nested: Any, path: str = "") -> dict[str, Any]:
    """Flatten a space or an observation. Each key of a path is led by a dot."""
    parts = getattr(nested, "spaces", nested)
    if isinstance(parts, tuple):
        parts = dict(enumerate(parts))
    if not isinstance(parts, Mapping):
        return {path: nested}
    return {k: x for key, own in parts.items() for k, x in _leaves(own, f"{path}.{key}").items()}


def frame_of(env: Any, name: str) -> np.ndarray:
    try:
        return np.array(env.render())
    except ElsewiseError:
        raise
    except Exception as error:
        # Each environment draws with a library of its own, which fails in its own way.
        raise ElsewiseError(
            f"Cannot film '{name}': {str(error).rstrip('.')}. For MuJoCo without a display, "
            "set MUJOCO_GL=osmesa."
        ) from error
