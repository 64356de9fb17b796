"""A world model's questions about what to do, and its forms for other tools."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.errors import ElsewiseError, listing, warn
from elsewise.core.goals import limits_of, names_of, require_within, values_of
from elsewise.core.limits import MAX_RESPONSE_STEPS, MAX_STEPS
from elsewise.core.storage import PathLike
from elsewise.fitted.models import FittedWorld
from elsewise.model.asking import (
    asking,
    finished,
    label_of,
    read_recordings,
    read_states,
    variables_of,
)
from elsewise.model.controller import ModelController
from elsewise.model.stored import StoredModel, inputs_for
from elsewise.queries.request import Request, require_steps
from elsewise.results.design import Response, Solution
from elsewise.results.formulas import Formulas, tabulate_formulas
from elsewise.results.results import check_out, deliver, require_frames

if TYPE_CHECKING:
    from elsewise.queries.plant import Plant


class Designing(StoredModel[FittedWorld]):
    def solve(
        self,
        data: Any,
        from_: int,
        *,
        goal: str | Sequence[str] | Mapping[str, float],
        using: str | Sequence[str],
        limit: str | Sequence[str] | Mapping[str, Any] = (),
        forecast: bool = False,
        react: str | Sequence[str] = (),
        steps: int | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Solution:
        """Find the controls that reach a goal, within limits and the range that was recorded.

        Args:
            data: Recordings like those that were fitted.
            from_: The first step at which to act. Each episode's rows count from 0.
            goal: One or several: `level=0.8` to get there and stay, `level=0.8@10:20` for steps 10
                to 19.
            using: What may be set. The controllers that follow a setpoint among them react.
            limit: For what is set, or for a state: `fan=0:1`, `level=:0.9` or `level=0.1:`.
            forecast: Plan from that step on with fresh noise, in place of the run's own.
            react: Other controls that keep following their controllers, as for a what-if.
            steps: How many steps. By default, up to the episode's end.
            episode: Answer for this episode only.
            out: Write csv, tsv, parquet, json, png, svg, html, mp4 or gif.
        """
        fitted, columns = self.fitted, variables_of(self.fitted.manifest)
        request = Request(from_, steps, label_of(episode), (), forecast)
        request.require_room(1, len(columns))
        check_out(Solution, out, inputs := inputs_for(self, data))
        fitted.dynamics  # noqa: B018 - refuses a model without dynamics
        require_frames(out, bool(getattr(fitted.manifest.observation, "frame_size", None)))
        goals, levers = values_of(goal, columns, "goal", True), names_of(using, columns, "using")
        require_within(goals, limits := limits_of(limit, columns, "limit"))
        request = asking(fitted.manifest, request, (), react)
        recordings = read_recordings(fitted, data, request.episode)
        from elsewise.queries.solving import Wish, solve

        system = fitted.system()
        found = solve(system, fitted.encode(recordings), request, Wish(goals, levers, limits))
        wanted = " and ".join(f"{own.variable} to {own.value:g}" for own in goals)
        said = f"Bringing {wanted} with {', '.join(levers)}, from step {from_}"
        return deliver(finished(fitted, system, found, recordings, levers, said, out), inputs, out)

    def equations(self, *, out: PathLike | None = None) -> Formulas:
        """Give each variable's equation, in continuous time where the recordings allowed that.

        Args:
            out: Write csv, tsv, parquet or json.
        """
        check_out(Formulas, out, inputs := inputs_for(self))
        manifest = self.fitted.manifest
        if self.fitted.dynamics.kind == "objects":
            raise ElsewiseError(
                "A network of keypoints has no equations. Fit the video with `perception='tracks'`."
            )
        if not manifest.formulas:
            raise ElsewiseError(
                "This model was fitted before fits kept their equations. Fit it again, or "
                "fine-tune it on its own recordings with `init`."
            )
        return deliver(
            tabulate_formulas(manifest.formulas, manifest.layout, manifest.sensors), inputs, out
        )

    def response(
        self,
        *,
        input: str,
        output: str,
        steps: int | None = None,
        frequency: bool = False,
        at: str | Sequence[str] | Mapping[str, float] = (),
        react: str | Sequence[str] = (),
        out: PathLike | None = None,
    ) -> Response:
        """Give the output's change after a unit step of the input at step 0, with a 90% band.

        Args:
            input: What is stepped. Its own controller is overridden; those of a setpoint react.
            output: What answers.
            steps: How many steps. By default, until it has settled.
            frequency: Give the gain and the phase at each frequency instead.
            at: The operating point, as in `level=0.8`. By default, the fitted recordings' means.
            react: Other controls that keep following their controllers, as for a what-if.
            out: Write csv, tsv, parquet, json, png or svg.
        """
        require_steps(steps, MAX_RESPONSE_STEPS)
        check_out(Response, out, inputs := inputs_for(self))
        self.fitted.dynamics  # noqa: B018 - refuses a model without dynamics
        columns = variables_of(self.fitted.manifest)
        [cause], [effect] = (
            names_of([input], columns, "input"),
            names_of([output], columns, "output"),
        )
        asked = names_of(react, columns, "react"), self._point(at)
        from elsewise.queries.response import respond

        found = respond(self.fitted.system(), cause, effect, steps, frequency, *asked)
        return deliver(found, inputs, out)

    def linearize(
        self,
        *,
        inputs: str | Sequence[str] = (),
        at: str | Sequence[str] | Mapping[str, float] = (),
        react: str | Sequence[str] = (),
    ) -> Any:
        """Return a discrete `control.StateSpace` from the controls to the states.

        Its signals are deviations from the operating point, in the user's units.

        Args:
            inputs: The controls to take. By default, all that act on the plant directly.
            at: The operating point, as in `level=0.8`. By default, the fitted recordings' means.
            react: Controls that keep following their controllers, which closes those loops.
        """
        from elsewise.queries.linearization import linearize

        plant, levers = self._plant(inputs, "inputs", react, at, needed=False)
        return linearize(self.fitted.system(), plant, levers)

    def env(
        self,
        reward: Callable[[Any, Any], float] | None = None,
        *,
        steps: int = 200,
        data: Any = None,
        using: str | Sequence[str] = (),
        react: str | Sequence[str] = (),
    ) -> Any:
        """Return a Gymnasium environment whose observations are the states' readings.

        Args:
            reward: Given the new observation and the action, both by position or by name.
            steps: The length of an episode.
            data: Recordings from whose rows episodes begin. By default, they begin at the means.
            using: The controls that an action sets. By default, all that act on the plant directly.
            react: Controls that keep following their controllers.
        """
        from elsewise.control.environment import ModelEnvironment

        require_steps(steps, MAX_STEPS)
        if reward is not None and not callable(reward):
            raise ElsewiseError(
                f"`reward` takes a function of the observation and the action, not {reward!r}."
            )
        (plant, levers), system = self._plant(using, "using", react), self.fitted.system()
        starts = plant.point.numpy()[None]
        if data is not None:
            starts = system.scaling.standardise(read_states(self.fitted, data).variables)
            starts = np.where(np.isnan(starts), plant.point.numpy(), starts)
        return ModelEnvironment(system, plant, levers, reward, steps, starts)

    def controller(
        self,
        goal: str | Sequence[str] | Mapping[str, float],
        using: str | Sequence[str] = (),
        limits: str | Sequence[str] | Mapping[str, Any] = (),
        *,
        smoothness: float = 0.5,
        react: str | Sequence[str] = (),
    ) -> ModelController:
        """Return a model-predictive controller, which adapts to hidden causes and to a misfit.

        Args:
            goal: Values to hold, as `level=0.8` or `{"level": 0.8}`.
            using: The controls that it sets. By default, all that act on the plant directly.
            limits: For those, or for states: `fan=0:1` or `{"fan": (0, 1)}`.
            smoothness: The price of moving a control, beside that of missing a goal for one step by
                as many standard deviations.
            react: Other controls that keep following their controllers.
        """
        columns = variables_of(self.fitted.manifest)
        plant, levers = self._plant(using, "using", react)
        ends = limits_of(limits, columns, "limits")
        return ModelController(self.fitted.system(), plant, goal, levers, ends, smoothness)

    def _point(self, at: str | Sequence[str] | Mapping[str, float]) -> dict[str, float]:
        values = values_of(at, variables_of(self.fitted.manifest), "at")
        return {own.variable: own.value for own in values}

    def _plant(
        self,
        using: str | Sequence[str],
        flag: str,
        react: str | Sequence[str],
        at: str | Sequence[str] | Mapping[str, float] = (),
        needed: bool = True,
    ) -> tuple["Plant", list[str]]:
        """Return the plant that the controls in `using` drive, and those."""
        from elsewise.queries.levers import acting, plant_inputs, tangled, unsettled
        from elsewise.queries.plant import Plant

        system, columns = self.fitted.system(), variables_of(self.fitted.manifest)
        closed, states = names_of(react, columns, "react"), system.layout.states
        levers = names_of(using, columns, flag) or plant_inputs(system, closed)
        if (wrong := [name for name in levers if name in states]) or (needed and not levers):
            said = (
                f"`{flag}` names the state {listing(wrong)}"
                if wrong
                else "This model has no control"
            )
            raise ElsewiseError(f"{said}. Fit it with what can be set among `controls`.")
        closed = acting(system, levers, closed)
        if experiments := unsettled(system, levers, closed, states):
            raise ElsewiseError(" ".join(experiments))
        warn(tangled(system))
        return Plant.of(system, closed, self._point(at)), levers
