"""A fitted planner. It checks what it is shown, acts, and never trains."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.errors import ElsewiseError, counted, listing, match_name
from elsewise.core.observation import Columns
from elsewise.fitted.manifest import PlannerManifest
from elsewise.fitted.models import FittedPlanner
from elsewise.model.stored import StoredModel

if TYPE_CHECKING:
    from elsewise.control.session import PlannerSession

_MERITS = {
    "return": "the discounted return",
    "progress": "the value that a step gains, which told most of held-out actions",
    "none": "none, since returns misled on held-out episodes: the logs are cloned",
}


class Planner(StoredModel[FittedPlanner]):
    """What `elsewise.planner.fit` returns, and `elsewise.load` of its folder."""

    # The episode in progress, and its goal as a row of states.
    _session: "PlannerSession | None" = None
    _target: np.ndarray

    def __repr__(self) -> str:
        manifest = self.fitted.manifest
        settings, found, layout = manifest.settings, manifest.training, manifest.layout
        holds = {"plan": "actions and outcomes", "states": "outcomes", "policy": "actions"}
        lines = [
            f"data       {counted(found.episodes, 'episode')}, {counted(found.rows, 'row')}; "
            f"{counted(len(layout.states), 'state')}, {counted(len(layout.controls), 'control')}"
            + (f"; mean return {found.mean_return:.4g}" if found.mean_return is not None else ""),
            f"plans      {counted(settings.horizon, 'step')} of {holds[settings.mode]}"
            + (f", towards a goal in {listing(settings.goal)}" if settings.goal else "")
            + f"; the best of {settings.candidates} by the world model" * (settings.candidates > 1),
            *([f"merit      {_MERITS[found.merit]}"] if found.merit else []),
            f"context    {found.context} kept of {settings.context}",
            f"held out   the planned action's squared error is {found.action_error:.0%} of the "
            "mean action's",
        ]
        return "\n".join(lines)

    @property
    def observed(self) -> list[str]:
        """The columns of an observation, in order. There are none if it is a frame."""
        return self.fitted.manifest.observed

    @property
    def controls(self) -> list[str]:
        """The columns of an action, in order."""
        return self.fitted.manifest.layout.controls

    @property
    def context(self) -> np.ndarray:
        """The hidden context as it was inferred for the last action."""
        if self._session is None or not self._session.age:
            return np.zeros(self.fitted.manifest.training.context)
        return self._session.belief.mean[0].double().numpy()

    def reset(self, *, goal: Any = None, seed: int = 0) -> None:
        """Forget the episode so far.

        Args:
            goal: For a planner fitted with `goal`: those columns' values, in order or by name.
            seed: The same seed and observations give the same actions.
        """
        if not isinstance(seed, Integral) or seed < 0:
            raise ElsewiseError(f"seed should be a whole number from 0 on, not {seed!r}.")
        target = goal_row(self.fitted.manifest, goal)
        self._session, self._target = start_session(self.fitted, [seed]), target

    def act(
        self, observation: Any, last_reward: float | None = None, *, goal: Any = None
    ) -> np.ndarray:
        """Return the next action, which the planner takes to be applied as it is.

        If any control was logged as words, the array holds objects: words and floats.

        Args:
            observation: The numbers of `observed`, or an RGB frame.
            last_reward: The reward for the last action. It is None before the first.
            goal: A new goal, from this action on.
        """
        if self._session is None:
            self.reset(goal=goal)
        assert self._session is not None
        manifest = self.fitted.manifest
        target = self._target if goal is None else goal_row(manifest, goal)
        [action] = act_in(self._session, manifest, [observation], [last_reward], target[None])
        self._target = target
        columns = [own for own in manifest.layout.columns if own.role == "control"]
        if not any(own.categories for own in columns):
            return action
        pairs = zip(columns, action.tolist(), strict=True)
        return np.array([c.categories[round(x)] if c.categories else x for c, x in pairs], object)


def start_session(
    fitted: FittedPlanner, seeds: Sequence[int], bounds: tuple[np.ndarray, np.ndarray] | None = None
) -> "PlannerSession":
    """Begin an episode for each seed. `bounds` narrow the actions further than the logs do."""
    from elsewise.control.session import PlannerSession

    world, manifest = fitted.world, fitted.manifest
    observation = world.parts.observation if world else Columns(manifest.layout)
    system = world.system() if world and manifest.settings.candidates > 1 else None
    return PlannerSession(fitted.parts, seeds, observation, system, bounds)


def act_in(
    session: "PlannerSession",
    manifest: PlannerManifest,
    observations: Sequence[Any],
    rewards: Sequence[Any],
    goals: np.ndarray,
) -> np.ndarray:
    """Check what each episode shows first, so that a call that is refused changes nothing."""
    seen = [_observation(manifest, own) for own in observations]
    earned = [_reward(manifest, own) if session.age else 0.0 for own in rewards]
    return session.act(seen, np.array(earned), goals)


def goal_row(manifest: PlannerManifest, goal: Any) -> np.ndarray:
    """Return the goal as a whole row of states."""
    names, states = manifest.settings.goal, manifest.layout.states
    row = np.zeros(len(states))
    if (goal is None) == bool(names):
        raise ElsewiseError(
            f"This planner needs a goal for {listing(names)}. Call reset(goal=...)."
            if names
            else "This planner takes no goal. Fit one with `goal=COLUMNS`."
        )
    if isinstance(goal, Mapping):
        named = {match_name(str(k), names, "The goal", "`goal`"): x for k, x in goal.items()}
        goal = [named.get(name) for name in names]
    if names:
        row[list(map(states.index, names))] = _numbers(goal, names, "goal")
    return row


def _observation(manifest: PlannerManifest, observation: Any) -> np.ndarray:
    if manifest.frame_size is None:
        return _numbers(observation, manifest.observed, "observation")
    frame, shape = np.asarray(observation), (*manifest.frame_size, 3)
    if frame.shape != shape or frame.dtype != np.uint8:
        raise ElsewiseError(
            f"The observation is {frame.dtype} and shaped {frame.shape}. This planner sees "
            f"frames like those of its logs: uint8, and shaped {shape}."
        )
    return frame


def _reward(manifest: PlannerManifest, reward: Any) -> float:
    names = manifest.layout.names("auxiliary")
    if not names:
        return 0.0
    if reward is None:
        raise ElsewiseError(
            "last_reward is None, but this planner reads the reward of each action. Pass it, "
            "or call reset() if a new episode has begun."
        )
    return float(_numbers(reward, names, "last_reward")[0])


def _numbers(given: Any, names: Sequence[str], noun: str) -> np.ndarray:
    wanted = f"{counted(len(names), 'number')} in one row: {listing(names)}"
    try:
        values = np.atleast_1d(np.asarray(given, dtype=float))
    except (TypeError, ValueError):
        raise ElsewiseError(f"The {noun} is not an array of numbers. Give {wanted}.") from None
    if values.shape != (len(names),):
        raise ElsewiseError(f"The {noun} is shaped {values.shape}. Give {wanted}.")
    # The networks' floats end a little above this.
    if bad := [name for name, value in zip(names, values, strict=True) if not abs(value) < 1e30]:
        raise ElsewiseError(
            f"The {noun} is NaN, infinite or missing in {listing(bad)}. Give numbers."
        )
    return values.copy()
