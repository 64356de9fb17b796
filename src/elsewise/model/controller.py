"""The public face of model-predictive control."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.goals import Limits, names_of, require_within, values_of
from elsewise.core.system import System

if TYPE_CHECKING:
    from elsewise.control.predictive import PredictiveControl
    from elsewise.queries.plant import Plant


class ModelController:
    """What `WorldModel.controller` returns. It is driven as a planner is."""

    _system: System
    _plant: "Plant"
    _columns: Sequence[Column]
    _levers: list[str]
    _reacting: list[str]
    _limits: Limits
    _smoothness: float
    _first_goals: dict[str, float]

    def __init__(
        self,
        system: System,
        plant: "Plant",
        goal: Any,
        levers: Sequence[str],
        limits: Limits,
        smoothness: float,
    ) -> None:
        from elsewise.queries.aims import lever_ends
        from elsewise.queries.levers import require_limitable, require_numbers

        if not (isinstance(smoothness, Real) and 0 < smoothness < np.inf):
            raise ElsewiseError(f"`smoothness` must be a number above 0, not {smoothness!r}.")
        self._system, self._plant, self._levers = system, plant, list(levers)
        self._limits, self._smoothness = limits, float(smoothness)
        self._columns = system.layout.columns[: len(system.layout.variables)]
        self._reacting = [self._columns[law.output].name for law in plant.laws]
        require_numbers(system, levers, "`using`")
        require_limitable(system, limits, [*levers, *self._reacting], "`limits`")
        lever_ends(system, levers, limits)
        self._goals: dict[str, float] = {}
        self._first_goals = self._goals = self._checked(goal)
        self._episode: PredictiveControl | None = None

    @property
    def observed(self) -> list[str]:
        """The columns of an observation, in order."""
        return self._system.layout.states

    @property
    def controls(self) -> list[str]:
        """The columns of an action, in order."""
        return list(self._levers)

    def reset(self, *, goal: Any = None, seed: int = 0) -> None:
        """Forget the episode so far.

        Args:
            goal: Another goal: as for `controller`, or the same variables' values in order.
            seed: Taken as a planner takes it. Nothing here is random.
        """
        self._goals = self._first_goals if goal is None else self._checked(goal)
        self._episode = None

    def act(
        self, observation: Any, last_reward: float | None = None, *, goal: Any = None
    ) -> np.ndarray:
        """Return the next action, which the controller takes to be applied as it is.

        Args:
            observation: The numbers of `observed`, with NaN for a missing one. A mapping by name
                may also give the controls that are set by others.
            last_reward: Taken as a planner takes it, and not read.
            goal: A new goal, from this action on.
        """
        from elsewise.control.predictive import PredictiveControl
        from elsewise.training.devices import one_thread

        scaling, names = self._system.scaling, self._system.layout.variables
        row = scaling.standardise(self._row(observation))
        self._goals = self._goals if goal is None else self._checked(goal)
        places = map(names.index, self._goals)
        goals = {
            k: (value - scaling.centre[k]) / scaling.scale[k]
            for k, value in zip(places, self._goals.values(), strict=True)
        }
        with one_thread():
            given = self._system, self._plant, self._levers, self._limits, self._smoothness
            self._episode = self._episode or PredictiveControl(*given, row)
            action = self._episode.act(row, goals)
        levers = [names.index(name) for name in self._levers]
        ends = np.array([self._limits.get(name, (-np.inf, np.inf)) for name in self._levers]).T
        return (action * scaling.scale[levers] + scaling.centre[levers]).round(12).clip(*ends)

    def _checked(self, goal: Any) -> dict[str, float]:
        from elsewise.queries.levers import require_numbers, require_reach

        numbers = not isinstance(goal, Mapping) and np.asarray(goal).dtype.kind in "iuf"
        if numbers and np.size(goal) == len(self._goals):
            goal = dict(zip(self._goals, np.ravel(goal).tolist(), strict=True))
        goals = values_of(goal, self._columns, "goal")
        require_within(goals, self._limits)
        found = {own.variable: own.value for own in goals}
        if found.keys() != self._goals.keys():
            require_numbers(self._system, found, "`goal`")
            require_reach(self._system, self._levers, self._reacting, found)
        return found

    def _row(self, observation: Any) -> np.ndarray:
        row, places = np.full(len(self._columns), np.nan), list(range(len(self.observed)))
        if isinstance(observation, Mapping):
            names = names_of([*map(str, observation)], self._columns, "observation")
            places = [self._system.layout.variables.index(name) for name in names]
            observation = [*observation.values()]
        try:
            values = np.atleast_1d(np.asarray(observation, dtype=float))
        except (TypeError, ValueError):
            values = np.zeros((0, 0))
        if values.shape != (len(places),) or np.isinf(values).any():
            raise ElsewiseError(
                f"The observation should be {counted(len(places), 'number')} in one row, for "
                f"{listing(self._columns[k].name for k in places)}, not {observation!r}."
            )
        row[places] = values
        return row
