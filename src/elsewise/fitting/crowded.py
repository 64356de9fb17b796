"""The structure of a log with more loops, or more states, than a search can follow."""

from collections.abc import Sequence

import numpy as np

from elsewise.core.channels import Series
from elsewise.core.controllers import Controller
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.limits import MAX_LAGS, MAX_SMOOTHED_STATES
from elsewise.core.settings import Settings
from elsewise.feedback.autoregression import Regression
from elsewise.fitted.models import FittedWorld
from elsewise.graph.knowledge import Knowledge

# The outputs and measurements of all loops that a search takes on.
_MOST_LOOPED = 12


def is_crowded(
    episodes: Episodes, controllers: Sequence[Controller], init: FittedWorld | None
) -> bool:
    if init:
        return bool(init.manifest.dynamics and init.dynamics.regressed)
    looped = {name for own in controllers for name in (own.output, *own.measured)}
    many = len(looped) > _MOST_LOOPED or len(episodes.layout.states) > MAX_SMOOTHED_STATES
    return many and not all(own.policy for own in controllers)


def regress_plant(
    series: Series,
    layout: Layout,
    controls: Sequence[ControlUse],
    controllers: Sequence[Controller],
    settings: Settings,
    init: FittedWorld | None,
) -> tuple[Regression, Graph]:
    knowledge, names = Knowledge.parse(layout, settings.forbid, settings.require), layout.variables
    if init:
        from elsewise.dynamics.autoregression import Autoregression

        dynamics = init.system().dynamics
        assert isinstance(dynamics, Autoregression)
        earlier, graph = dynamics.weights[0].numpy(), init.graph.with_causes(len(names))
        owner = series.scaling.owner
        at_once = np.isin(np.arange(len(names)), owner[earlier[: len(owner)].any(axis=1)])
        return Regression.of(series, graph.used, at_once, MAX_LAGS, earlier), graph
    allowed = ~knowledge.forbidden
    for own in controllers:
        allowed[np.isin(names, [one.name for one in own.inputs if one.role == "setpoint"])] = False
        # Without excitation, such an output is only another view of what it reads.
        if own.exact and not (own.excitation.enough or own.policy):
            allowed[names.index(own.output)] &= ~np.isin(layout.states, own.measured)
    # Among so many loops, a control that moves in every row may be in one that went unnoticed.
    moving = np.mean(np.diff(series.values[:, len(layout.states) :], axis=0) != 0, axis=0) > 0.5
    at_once = layout.at_once(
        [own.reacts or moves for own, moves in zip(controls, moving, strict=True)]
    )
    regression = Regression.of(
        series, allowed | knowledge.required, at_once, settings.lags or MAX_LAGS
    )
    rate = settings.false_discovery_rate
    return regression, regression.evidence().graph(knowledge.forbidden, knowledge.required, rate)
