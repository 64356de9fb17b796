"""The dynamics of a clip that is too short to search: each state keeps one acceleration."""

from dataclasses import replace

import numpy as np

from elsewise.core.graph import ControlUse
from elsewise.core.observation import Observation
from elsewise.core.split import Mask
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.problem import Problem
from elsewise.fitting.readings import Readings
from elsewise.fitting.sensors import Examination
from elsewise.graph.knowledge import Knowledge
from elsewise.statespace.baselines import Baseline
from elsewise.statespace.edges import Evidence
from elsewise.statespace.identification import tuned
from elsewise.statespace.model import StateSpace
from elsewise.statespace.terms import Regressor
from elsewise.statespace.vocabulary import Vocabulary

LEAST_SEARCHED = 30
# The first guess of both variances, in those of the states.
_NOISE = 1e-4


def steady_acceleration(
    observation: Observation, held: Mask, init: FittedWorld | None, readings: Readings
) -> Problem:
    episodes, scaling, settings = readings.episodes, readings.scaling, readings.settings
    states, count = range(scaling.n_states), len(scaling.variables)
    fixed = {Regressor.line(k, k, lag): size for k in states for lag, size in ((1, 2.0), (2, -1.0))}
    weights, noise = fixed | {Regressor(k): 0.0 for k in states}, np.full(len(states), _NOISE)
    model = StateSpace(
        count, (*states,), (), weights, {}, noise, noise, noise[:0], 2, frozenset(fixed)
    )
    log, knowledge = readings.log(Baseline()), Knowledge.parse(episodes.layout, (), ())
    given = np.zeros(count, bool), 2, settings.false_discovery_rate, np.zeros(count)
    vocabulary = Vocabulary(log, scaling, knowledge, (), *given)
    found = tuned(model, (), vocabulary, log, np.zeros_like(log.seen), np.ones(len(states)))
    evidence = Evidence(count, len(states))
    for state in states:
        evidence.present((state, state), len(log), 1, 1, 1.0)
    graph = evidence.graph(knowledge.forbidden, knowledge.required, settings.false_discovery_rate)
    examined = Examination(readings, replace(found, graph=graph), Baseline(), True, False)
    controls = tuple(
        ControlUse(name=own, unexplained=0, reacts=False) for own in episodes.layout.controls
    )
    warning = (
        f"{len(log)} frames are too few to learn what causes what, so each state is only given a "
        "steady acceleration. Film for longer, or give several clips."
    )
    series = readings.sound(readings.faults)
    return Problem(
        observation,
        episodes,
        series,
        held,
        settings,
        init,
        2,
        graph,
        controls,
        (warning,),
        None,
        examined,
    )
