"""The controls that reach a goal in a recorded run, or from its last given row on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.goals import Limits
from elsewise.core.intervention import Intervention
from elsewise.core.limits import MAX_SOLVED_STEPS
from elsewise.core.system import System
from elsewise.dynamics.rollout import rollout
from elsewise.queries import answering
from elsewise.queries.aims import Aim, Runs, allowed_ends, lever_ends
from elsewise.queries.cases import batches
from elsewise.queries.changes import check_change
from elsewise.queries.levers import (
    acting,
    require_limitable,
    require_numbers,
    require_reach,
    unsettled,
)
from elsewise.queries.query import Query
from elsewise.queries.reactions import Reactions, Replayed, Sampled
from elsewise.queries.request import Request
from elsewise.queries.steering import Steering
from elsewise.queries.whatif import replayed_rows
from elsewise.results.design import Solution
from elsewise.results.results import Answer
from elsewise.training.devices import one_thread

Course = Float[np.ndarray, "step lever"]
_KNOTS, _LEAST_BLOCKS = 60, 12
# A goal without steps holds for this last share of them. Before, it has this share of the weight.
_HELD, _ON_THE_WAY = 0.2, 0.02
# Shares of a goal's distance: the mean miss and the wander that still reach it.
_CLOSE, _WANDER = 0.05, 0.25
# In standard deviations.
_LEAST_DISTANCE, _FINE, _COARSE = 0.1, 1e-3, 0.2


@dataclass(frozen=True)
class Wish:
    goals: Sequence[Intervention]
    levers: Sequence[str]
    limits: Limits


def solve(system: System, episodes: Episodes, request: Request, wish: Wish) -> Solution:
    goals = [goal.variable for goal in wish.goals]
    require_numbers(system, wish.levers, "`using`")
    require_numbers(system, goals, "`goal`")
    react = acting(system, wish.levers, request.react)
    require_reach(system, wish.levers, react, goals)
    require_limitable(system, wish.limits, [*react, *wish.levers], "`limit`")
    lever_ends(system, wish.levers, wish.limits)
    request = replace(request, do=[Intervention(own, "=", 0.0) for own in wish.levers], react=react)
    with one_thread():
        whole = Query.of(system, episodes, request)
        parts = [
            _Episode(system, episodes.select([episodes.ids.index(case.id)]), request, wish).solved()
            for case in whole.cases
        ]
    warnings = [*whole.warnings, *(line for own in parts for line in own.warnings)]
    return replace(
        parts[0],
        table=pl.concat([own.table for own in parts]),
        warnings=tuple(dict.fromkeys(warnings)),
        reached=all(own.reached for own in parts),
    )


class _Episode:
    def __init__(self, system: System, episode: Episodes, request: Request, wish: Wish) -> None:
        self.query, self.wish, names = (
            Query.of(system, episode, request),
            wish,
            system.layout.variables,
        )
        self.system, self.case, self.shown = system, self.query.cases[0], self.query.shown
        self.levers = [names.index(name) for name in wish.levers]
        steps = range(request.start, request.start + len(self.case.future))
        for goal in wish.goals:
            check_change(goal, steps, flag="goal")
        # Nothing that is done after the last goal can serve it.
        last = max(min(goal.stop or steps.stop, steps.stop) for goal in wish.goals)
        self.steps = np.arange(steps.start, steps.stop if wish.limits else last)
        if len(self.steps) > MAX_SOLVED_STEPS:
            raise ElsewiseError(
                f"A plan has at most {MAX_SOLVED_STEPS:,} steps, and this one would have "
                f"{len(self.steps):,}. Lower `steps`."
            )

    def solved(self) -> Solution:
        wish, request = self.wish, self.query.request
        goals = [goal.variable for goal in wish.goals]
        if unsettled(self.system, wish.levers, request.react, goals):
            answer = self._answer(self._recorded)
            blank = pl.lit(None, pl.Float64)
            table = self._with_levers(answer, self._recorded)
            table = table.with_columns(mean=blank, low=blank, high=blank)
            return Solution(table, answer.warnings, (), True, reached=False)
        steering = self._steering()
        cost, plan = steering.descend(steering.recorded.clip(*steering.ends))
        if self._missed(steering.aim, steering.run(plan[None])[0]):
            others = (steering.descend(start) for start in steering.restarts())
            plan = min([(cost, plan), *others], key=lambda own: own[0])[1]
        answer = self._answer(course := self._course(plan, steering))
        if any(self.system.layout.variables[k] in wish.limits for k in self.shown):
            steering = replace(steering, aim=self._cautious(steering.aim, answer, course))
            answer = self._answer(course := self._course(steering.descend(plan)[1], steering))
        run = self._runs(course[None])[0]
        failures = self._missed(steering.aim, run) + self._broken(answer)
        own: dict[str, Any] = {
            "table": self._with_levers(answer, course),
            "warnings": (*(failures or self._doubts(steering.aim, answer)), *answer.warnings),
        }
        return Solution(**vars(answer) | own, reached=not failures)

    @cached_property
    def _factual(self) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """The history, the rows that follow and their readings, and what is hidden behind them."""
        query, last, count = self.query, np.array([self.case.last]), len(self.steps)
        posterior, n = query.hidden.posterior, self.system.scaling.n_states
        [(_, history, rows)] = batches([self.case], 1)
        if not query.request.open_ended:
            history, future = posterior.replayed(last, history, rows)
            hidden = [own[:, 0] for own in islice(posterior.smoothed(last, 1), count)]
            return history[:, :1], future[:, :1, :count], rows[:, :count, :n], hidden
        # A forecast without noise stands in for the recording.
        history = posterior.history(last, history)[:, :1]
        hidden = [own[:, 0] for own in islice(posterior.predicted(last, 1), count)]
        react = query.reactions and Sampled(query.reactions, last, 1, None)
        dynamics = query.plant(self.system.causal)
        run = rollout(dynamics, history[:, 0], rows[:, :count, n:], hidden=hidden, react=react)
        return history, torch.cat(run, dim=2)[:, None], run.states, hidden

    @cached_property
    def _recorded(self) -> Course:
        recorded = self._factual[1][0, 0].numpy()[:, self.levers]
        return np.nan_to_num(recorded)

    def _runs(self, courses: Float[np.ndarray, "plan step lever"]) -> Runs:
        count, query, n = len(courses), self.query, self.system.scaling.n_states
        *rows, hidden = self._factual
        history, future, readings = (own.expand(count, *own.shape[1:]) for own in rows)
        offset = query.changes.offset[: len(self.steps)].repeat(count, 1, 1)
        offset[..., self.levers] = torch.as_tensor(courses)
        changes, loops = replace(query.changes, offset=offset), None
        if query.reactions:
            reactions: Reactions = replace(query.reactions, changes=changes)
            loops = Replayed(reactions, np.full(count, self.case.last), 1), readings
        paths = ((own.expand(count, -1),) * 2 for own in hidden)
        dynamics, controls = query.plant(self.system.causal), future[:, 0, :, n:]
        each = replayed_rows(dynamics, history, future, controls, changes, paths, 1, loops)
        return torch.stack([row + effect[:, 0] for row, effect in each], dim=1).numpy()

    def _judged(self, goal: Intervention) -> Bool[np.ndarray, " step"]:
        if goal.first is None and goal.stop is None:
            return self.steps >= self.steps[-1] - int(_HELD * len(self.steps))
        return goal.active(self.steps)

    def _place(self, goal: Intervention) -> int:
        return self.shown.index(self.system.layout.variables.index(goal.variable))

    def _steering(self) -> Steering:
        scaling, count, usual = self.system.scaling, len(self.steps), self._usual
        turning = np.array([scaling.variables[k].turn_rate is not None for k in self.shown])
        low, high = allowed_ends(self.system, self.shown, self.wish.limits, usual)
        aim = Aim(np.zeros_like(usual), np.zeros_like(usual), low, high, turning)
        for goal in self.wish.goals:
            place, judged, active = self._place(goal), self._judged(goal), goal.active(self.steps)
            own = scaling.variables[self.shown[place]]
            aim.target[active, place] = (goal.value - own.centre) / own.scale
            shares = np.where(judged, 1 / judged.sum(), _ON_THE_WAY / count)[active]
            aim.weight[active, place] = shares**0.5 / self._distance(aim, goal)
        blocks = min(count, max(_KNOTS // len(self.levers), _LEAST_BLOCKS))
        edges = np.linspace(0, count, blocks + 1).round().astype(int)
        lengths = np.diff(edges)
        relays = any(c.controller and c.controller.hysteresis for c in self.system.controls)
        return Steering(
            lambda plans: self._runs(plans.repeat(lengths, axis=1)),
            aim,
            lengths,
            lever_ends(self.system, self.wish.levers, self.wish.limits),
            np.add.reduceat(self._recorded, edges[:-1]) / lengths[:, None],
            self.case.history[-1, self.levers],
            _COARSE if scaling.switches or relays else _FINE,
        )

    @cached_property
    def _usual(self) -> Float[np.ndarray, "step shown"]:
        return self._runs(self._recorded[None])[0]

    def _distance(self, aim: Aim, goal: Intervention) -> float:
        misses = aim.misses(self._usual)[self._judged(goal), self._place(goal)]
        return max(float(np.mean(misses**2) ** 0.5), _LEAST_DISTANCE)

    def _missed(self, aim: Aim, run: Float[np.ndarray, "step shown"]) -> list[str]:
        said, noise = [], np.pad(self.system.noise.stretches.std(axis=(0, 1)), (0, len(self.shown)))
        for goal in self.wish.goals:
            place, judged, distance = (
                self._place(goal),
                self._judged(goal),
                self._distance(aim, goal),
            )
            misses, scale = aim.misses(run)[judged, place], self.system.scaling.scale[self.shown]
            wander = misses.std() > _WANDER * distance + 3 * noise[place]
            if abs(misses.mean()) > _CLOSE * distance or wander:
                nearest = f"{goal.value + misses.mean() * scale[place]:.4g}"
                said.append(
                    f"In episode '{self.case.id}', '{goal.variable}' cannot be held at "
                    f"{goal.value:g} in steps {self.steps[judged][0]} to {self.steps[judged][-1]}, "
                    "within the limits and the range that was recorded. The nearest is "
                    f"{nearest}{f' ± {misses.std() * scale[place]:.2g}' * bool(wander)}, which "
                    "this plan gives."
                )
        return said

    def _doubts(self, aim: Aim, answer: Answer) -> list[str]:
        """A plan whose band is as wide as its way to the goal may well miss it."""
        said, scale = [], self.system.scaling.scale[self.shown]
        for goal in self.wish.goals:
            place = self._place(goal)
            _, low, high = self._band(answer)[:, self._judged(goal), place].mean(axis=1)
            if high - low > self._distance(aim, goal) * scale[place]:
                said.append(
                    f"In episode '{self.case.id}', the plan aims '{goal.variable}' at "
                    f"{goal.value:g}, but its 90% band there runs from {low:.4g} to {high:.4g}."
                )
        return said

    def _band(self, answer: Answer) -> Float[np.ndarray, "3 step shown"]:
        """In the planned steps: the answer goes on after the last goal."""
        columns = answer.table.select("mean", "low", "high").to_numpy().T
        return columns.reshape(3, -1, len(self.shown))[:, : len(self.steps)]

    def _cautious(self, aim: Aim, answer: Answer, course: Course) -> Aim:
        """Narrow the user's limits by the reach of the band."""
        scaling, names = self.system.scaling, self.system.layout.variables
        band = (self._band(answer) - scaling.centre[self.shown]) / scaling.scale[self.shown]
        limited = np.isin(np.array(names)[self.shown], [*self.wish.limits])
        reach = np.nan_to_num(band[1:] - self._runs(course[None])[0]) * limited
        room = (aim.high - aim.low) / 2
        below, above = (own.max(axis=0).clip(0, room) for own in (-reach[0], reach[1]))
        return replace(aim, low=aim.low + below, high=aim.high - above)

    def _broken(self, answer: Answer) -> list[str]:
        said, means = [], self._band(answer)[0]
        for place, series in zip(self.shown, means.T, strict=True):
            name = self.system.layout.variables[place]
            low, high = self.wish.limits.get(name, (-np.inf, np.inf))
            excess = np.nan_to_num(abs(series - series.clip(low, high)))
            if excess.max() > _FINE * self.system.scaling.scale[place]:
                said.append(
                    f"In episode '{self.case.id}', no plan was found that keeps '{name}' within "
                    f"its limits: it reaches {series[excess.argmax()]:.4g} at step "
                    f"{self.query.request.start + excess.argmax()}."
                )
        return said

    def _course(self, plan: np.ndarray, steering: Steering) -> Course:
        """A lever that is either on or off is on for the share of the rows that was planned."""
        course = plan.repeat(steering.lengths, axis=0)
        for series, place, ends in zip(course.T, self.levers, steering.ends.T, strict=True):
            own = self.system.scaling.variables[place]
            if own.on_off and np.isclose(np.ptp(ends) * own.scale, 1):
                on = np.diff((series * own.scale + own.centre).cumsum().round(), prepend=0)
                series[:] = (on.clip(0, 1) - own.centre) / own.scale
        return course

    def _in_units(self, course: Course) -> Course:
        """Rounding must not take a value past its limit."""
        scaling, limits = self.system.scaling, self.wish.limits
        ends = np.array([limits.get(name, (-np.inf, np.inf)) for name in self.wish.levers]).T
        values = course * scaling.scale[self.levers] + scaling.centre[self.levers]
        low, high = (
            [getattr(scaling.variables[k], end) for k in self.levers] for end in ("low", "high")
        )
        values = values.round(12).clip(low, high).clip(*ends)
        later = self.case.recorded[len(course) :, self.levers]
        return np.vstack([values, np.where(np.isnan(later), values[-1], later)])

    def _answer(self, course: Course) -> Answer:
        query = self.query
        do = [
            Intervention(name, "=", np.nan, course=tuple(own))
            for name, own in zip(self.wish.levers, self._in_units(course).T, strict=True)
        ]
        ask = answering.forecast if query.request.open_ended else answering.whatif
        return ask(self.system, query.episodes, replace(query.request, do=do))

    def _with_levers(self, answer: Answer, course: Course) -> pl.DataFrame:
        tables, columns = [answer.table], self.system.layout.columns
        for place, values in zip(self.levers, self._in_units(course).T, strict=True):
            if place not in self.shown:
                own = {
                    "episode": self.case.id,
                    "step": self.query.request.start + np.arange(len(values)),
                    "variable": columns[place].name,
                    **dict.fromkeys(("mean", "low", "high"), values),
                    "recorded": self.case.recorded[:, place],
                    "unit": columns[place].unit or None,
                }
                table = pl.DataFrame(own, nan_to_null=True).select(answer.table.columns)
                tables.append(table.cast(answer.table.schema))
        return pl.concat(tables).sort("step", maintain_order=True)
