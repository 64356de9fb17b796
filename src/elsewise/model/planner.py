"""A fitted planner. It checks what it is shown, acts, and never trains."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.errors import ElsewiseError, counted, listing, match_name, warn
from elsewise.core.storage import under
from elsewise.fitted.manifest import PlannerManifest
from elsewise.model.keypoint_model import world_model_of
from elsewise.model.stored import StoredModel
from elsewise.model.world import WorldModel
from elsewise.storage.folder import Arrays

if TYPE_CHECKING:
    from elsewise.control.diffusion.policy import DiffusionPolicy

# An observation that passes the logs' range by this many times its width gets a warning.
_STRANGE = 1.0


class Planner(StoredModel):
    """What `elsewise.planner.fit` returns, and `elsewise.load` of its folder."""

    _manifest: PlannerManifest

    def __init__(self, manifest: PlannerManifest, arrays: Arrays) -> None:
        self._manifest, self._arrays = manifest, arrays
        self._flight: Flight | None = None
        self._target = np.zeros(len(manifest.layout.states))

    def __repr__(self) -> str:
        manifest = self._manifest
        settings, found, layout = manifest.settings, manifest.training, manifest.layout
        holds = {"plan": "actions and outcomes", "states": "outcomes", "policy": "actions"}
        lines = [
            f"data       {counted(found.episodes, 'episode')}, {counted(found.rows, 'row')}; "
            f"{counted(len(layout.states), 'state')}, {counted(len(layout.controls), 'control')}"
            + (f"; mean return {found.mean_return:.4g}" if found.mean_return is not None else ""),
            f"plans      {counted(settings.horizon, 'step')} of {holds[settings.mode]}"
            + (f", towards a goal in {listing(settings.goal)}" if settings.goal else "")
            + f"; the best of {settings.candidates} by the world model" * (settings.candidates > 1),
            f"context    {found.context} kept of {settings.context}",
            f"held out   the planned action's squared error is {found.action_error:.0%} of the "
            "mean action's",
        ]
        return "\n".join(lines)

    @property
    def observed(self) -> list[str]:
        """The columns of an observation, in order. There are none if it is a frame."""
        manifest = self._manifest
        if manifest.frame_size:
            return []
        perception = manifest.world and manifest.world.perception
        return (perception.source if perception else manifest.layout).states

    @property
    def controls(self) -> list[str]:
        """The columns of an action, in order."""
        return self._manifest.layout.controls

    @property
    def context(self) -> np.ndarray:
        """The hidden context as it was inferred for the last action."""
        if self._flight is None or not self._flight.pilot.age:
            return np.zeros(self._manifest.training.context)
        return self._flight.pilot.belief.mean[0].double().numpy()

    def reset(self, *, goal: Any = None, seed: int = 0) -> None:
        """Forget the episode so far.

        Args:
            goal: For a planner fitted with --goal: those columns' values, in order or by name.
            seed: The same seed and observations give the same actions.
        """
        if not isinstance(seed, Integral) or seed < 0:
            raise ElsewiseError(f"seed should be a whole number from 0 on, not {seed!r}.")
        target = self._goal(goal)
        self._flight, self._target = Flight(self, [seed]), target

    def act(
        self, observation: Any, last_reward: float | None = None, *, goal: Any = None
    ) -> np.ndarray:
        """Return the next action, which the planner takes to be applied as it is.

        Args:
            observation: The numbers of `observed`, or an RGB frame.
            last_reward: The reward for the last action. It is None before the first.
            goal: A new goal, from this action on.
        """
        if self._flight is None:
            self.reset(goal=goal)
        assert self._flight is not None
        target = self._target if goal is None else self._goal(goal)
        [action] = self._flight.act([observation], [last_reward], target[None])
        self._target = target
        return action

    @cached_property
    def _brain(self) -> "DiffusionPolicy":
        from elsewise.control.diffusion.policy import DiffusionPolicy

        return DiffusionPolicy.restore(self._manifest, self._arrays)

    @cached_property
    def _world(self) -> WorldModel | None:
        world = self._manifest.world
        return world_model_of(world, under("world.", self._arrays)) if world else None

    def _goal(self, goal: Any) -> np.ndarray:
        """Return the goal as a whole row of states."""
        names, states = self._manifest.settings.goal, self._manifest.layout.states
        row = np.zeros(len(states))
        if (goal is None) == bool(names):
            raise ElsewiseError(
                f"This planner needs a goal for {listing(names)}. Call reset(goal=...)."
                if names
                else "This planner takes no goal. Fit one with --goal COLUMNS."
            )
        if isinstance(goal, Mapping):
            named = {match_name(str(k), names, "The goal", "--goal"): x for k, x in goal.items()}
            goal = [named.get(name) for name in names]
        if names:
            row[list(map(states.index, names))] = _numbers(goal, names, "goal")
        return row


class Flight:
    """Episodes in progress. A call that is refused leaves them as they were."""

    def __init__(
        self,
        planner: Planner,
        seeds: Sequence[int],
        bounds: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        from elsewise.control.ranking import Ranker
        from elsewise.control.session import Pilot
        from elsewise.control.watcher import Watcher

        self.manifest, self.observed, world = planner._manifest, planner.observed, planner._world
        ranks = world is not None and self.manifest.settings.candidates > 1
        ranker = Ranker(planner._brain, world) if ranks and world else None
        self.pilot: Pilot = Pilot(planner._brain, seeds, ranker, bounds)
        perceiver = world._perceiver if world else None
        self.watchers: list[Watcher] = [Watcher(perceiver) for _ in seeds] if perceiver else []
        self.warned = False

    def act(
        self, observations: Sequence[Any], rewards: Sequence[Any], goals: np.ndarray
    ) -> np.ndarray:
        seen, earned = list(map(self._observation, observations)), list(map(self._reward, rewards))
        if self.watchers:
            seen = [watcher.see(own) for watcher, own in zip(self.watchers, seen, strict=True)]
        self._note_strange(states := np.stack(seen))
        actions = self.pilot.act(states, np.array(earned), goals)
        if not np.isfinite(actions).all():
            raise ElsewiseError("The planner's networks give no finite action. Fit it again.")
        return actions

    def _observation(self, observation: Any) -> np.ndarray:
        if self.manifest.frame_size is None:
            return _numbers(observation, self.observed, "observation")
        frame, shape = np.asarray(observation), (*self.manifest.frame_size, 3)
        if frame.shape != shape or frame.dtype != np.uint8:
            raise ElsewiseError(
                f"The observation is {frame.dtype} and shaped {frame.shape}. This planner sees "
                f"frames like those of its logs: uint8, and shaped {shape}."
            )
        return frame

    def _reward(self, reward: Any) -> float:
        names = self.manifest.layout.names("auxiliary")
        if not names or not self.pilot.age:
            return 0.0
        if reward is None:
            raise ElsewiseError(
                "last_reward is None, but this planner reads the reward of each action. Pass it, "
                "or call reset() if a new episode has begun."
            )
        return float(_numbers(reward, names, "last_reward")[0])

    def _note_strange(self, states: np.ndarray) -> None:
        if self.warned:
            return
        scales = zip(
            self.manifest.layout.states, self.manifest.interface.scaling.variables, strict=False
        )
        strange = [
            name
            for (name, own), values in zip(scales, states.T, strict=True)
            if own.turn_rate is None
            and np.maximum(own.low - values, values - own.high).max()
            > _STRANGE * (own.high - own.low) + 1e-6 * (1 + abs(own.high))
        ]
        if strange:
            self.warned = True
            warn(
                [
                    f"These are far outside the logs' range, so the actions are guesses: "
                    f"{listing(strange)}. Check the order and the units of the observation."
                ]
            )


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
