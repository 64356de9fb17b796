"""Finds the controllers of a log before its plant, so that none is read backwards as physics."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elsewise.core.channels import Scaling, Series
from elsewise.core.controllers import ENOUGH_EVIDENCE, Controller, FastLoop
from elsewise.core.episodes import Episodes
from elsewise.core.graph import controllers_of
from elsewise.core.settings import Settings
from elsewise.feedback.fast_loops import fast_loops
from elsewise.feedback.finding import find_controllers, is_searched
from elsewise.feedback.sample import Sample
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.problem import Problem
from elsewise.graph.features import LaggedColumns
from elsewise.graph.feedback import control_use, most_rows
from elsewise.graph.knowledge import named_edges
from elsewise.graph.past import choose_max_lag
from elsewise.queries.caveats import LITTLE_VARIATION, control_caveats, loop_caveats

# An effect of this size beside its state's noise leaves little room for a disturbance to feign it.
_STRONG, _ROUNDING = 1.0, 1e-5
# A setpoint that moves in more of the rows follows a path. A sign test's standard errors.
_RARE, _TURNED = 0.05, 2.5


def close_loops(
    recordings: Episodes, settings: Settings, init: FittedWorld | None
) -> tuple[Episodes, list[Controller]]:
    """Return the recordings with each controller's output among the controls, and the laws.

    A model that is fine-tuned keeps its loops, whose laws are fitted anew where they can be.
    """
    earlier = controllers_of(init.manifest.controls) if init else []
    if not is_searched(recordings) or (init and not earlier):
        return recordings, earlier
    forbidden = named_edges(recordings.layout, settings.forbid, "`forbid`")
    sample = Sample.of(recordings)
    found = find_controllers(sample, recordings.layout, _reacting(sample, recordings), forbidden)
    if not init:
        laws = [own for own in found if not own.policy]
        return _with_roles(recordings, laws) if laws else recordings, found
    kinds = {(own.output, own.prompt, own.policy) for own in earlier}
    anew = {own.output: own for own in found if (own.output, own.prompt, own.policy) in kinds}
    return recordings, [
        anew.get(own.output, own).model_copy(update={"listed": own.listed}) for own in earlier
    ]


def without_unseen_kicks(episodes: Episodes, controllers: Sequence[Controller]) -> Episodes:
    """Empty an output in each row in which it jumped unseen with its setpoint.

    That happens where setpoints move between rows, so that the next reading has already turned.
    """
    names, unknown = episodes.layout.variables, np.zeros(episodes.variables.shape, bool)
    for own in (own for own in controllers if own.between_rows):
        for pair in ((one.name, one.of) for one in own.inputs if one.of):
            wanted, read = episodes.variables[:, [*map(names.index, pair)]].T
            turns = np.sign(np.diff(wanted)[1:] * np.diff(read, 2))
            jumps = np.flatnonzero((abs(turns) > 0) & (episodes.ages[2:] > 1))
            if len(jumps) < _RARE * len(turns) and turns[jumps].sum() > _TURNED * len(jumps) ** 0.5:
                unknown[jumps + 1, names.index(own.output)] = True
    return episodes.without(unknown) if unknown.any() else episodes


def with_controllers(problem: Problem, controllers: Sequence[Controller]) -> Problem:
    """Without a law, free variation shows as much that nothing predicts, or as a strong effect."""
    controllers = [_checked(own, controllers, problem) for own in controllers]
    laws, controls = {own.output: own for own in controllers}, []
    scores = problem.graph.score[len(problem.episodes.layout.states) :].max(axis=1, initial=0)
    fast = _fast_loops(problem, controllers)
    rows = len(problem.tests.rows) if problem.tests else len(problem.held)
    for own, score in zip(problem.controls, scores, strict=False):
        strong = score**2 > _STRONG * rows and own.unexplained > _ROUNDING
        free = not own.reacts or own.unexplained >= LITTLE_VARIATION or strong
        law, changes = laws.get(own.name), dict[str, object]()
        excited = law.excitation.enough if law and not law.policy else bool(free)
        if law and law.policy:
            # The long regression's own doubt says what such a log can settle.
            excited |= problem.regression is not None and bool(law.excitation.instruments)
            evidence = {"evidence": ENOUGH_EVIDENCE * excited}
            law = law.model_copy(update={"excitation": law.excitation.model_copy(update=evidence)})
            changes["reacts"] = True
        if own.name in fast:
            law, excited, changes = None, False, {"reacts": True, "fast_loop": fast[own.name]}
        controls.append(own.model_copy(update={"controller": law, "excited": excited, **changes}))
    too_fast = control_caveats([own for own in controls if own.fast_loop])
    warnings = (*problem.warnings, *loop_caveats(controllers), *too_fast)
    return replace(problem, controls=tuple(controls), warnings=warnings)


def _fast_loops(problem: Problem, controllers: Sequence[Controller]) -> dict[str, FastLoop]:
    episodes, layout = problem.episodes, problem.episodes.layout
    known = {*layout.states, *(own.output for own in controllers if not own.policy)}
    lawless = [k for k, name in enumerate(layout.variables) if name not in known]
    if not (lawless and problem.observation.spec.kind == "columns" and is_searched(episodes)):
        return {}
    found = fast_loops(Sample.of(episodes), layout.variables, len(layout.states), lawless)
    return {own.output: own for own in found}


def _checked(
    controller: Controller, controllers: Sequence[Controller], problem: Problem
) -> Controller:
    """A plant that misses the effect which the instruments show has not been identified."""
    names, acting = problem.episodes.layout.variables, {controller.output}
    for own in controllers:
        acting |= {own.output for one in own.inputs if one.name in acting}
    reached = problem.graph.downstream(np.isin(names, [*acting]))
    if reached[np.isin(names, controller.measured)].any():
        return controller
    return controller.model_copy(
        update={"excitation": controller.excitation.model_copy(update={"evidence": 0.0})}
    )


def _reacting(sample: Sample, recordings: Episodes) -> list[int]:
    layout, n_states = recordings.layout, len(recordings.layout.states)
    if not layout.controls:
        return []
    scaling = Scaling.of(recordings)
    values = scaling.standardise(sample.values.T * sample.scale + sample.centre)
    series = Series(scaling, values, sample.age + 1)
    columns = LaggedColumns(series, choose_max_lag(series, None), most_rows(len(scaling.owner)))
    return [k for k, own in enumerate(control_use(columns, layout), n_states) if own.reacts]


def _with_roles(recordings: Episodes, controllers: Sequence[Controller]) -> Episodes:
    outputs = {own.output for own in controllers}
    inputs = [one for own in controllers for one in own.inputs]
    setpoints = {one.name for one in inputs if one.role in ("setpoint", "added")}
    columns = [
        own.model_copy(
            update={
                "role": "control" if own.name in outputs else own.role,
                "regulated": own.name in outputs,
                "prompt": any(one.prompt and one.output == own.name for one in controllers),
                "setpoint": own.name in setpoints,
            }
        )
        for own in recordings.layout.columns
    ]
    order = np.argsort([own.role != "state" for own in columns], kind="stable")
    layout = recordings.layout.model_copy(update={"columns": tuple(columns[k] for k in order)})
    return replace(recordings, layout=layout, values=recordings.values[:, order])
