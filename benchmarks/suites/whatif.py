"""What-if answers and forecast bands, on held-out episodes of simulated worlds."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.methods import arx, ours, sindy, trivial
from benchmarks.problems import FreeRun, Learner, Recording
from benchmarks.suites.suite import (
    Bench,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
    means_of_known,
    system_seeds,
)
from elsewise.sim import metrics
from elsewise.sim.worlds import WORLDS, counterfactuals

FAMILIES = ("network", "greenhouse", "thermostat")

METHODS: dict[str, Method[Learner]] = {
    "elsewise": Method(("elsewise",), ours.predictor, random=True),
    "no_change": Method(("no effect (trivial)",), trivial.no_change),
    "arx": Method(("ARX replay, tuned per world",), arx.causal_arx),
    "sindy": Method(("PySINDy replay, tuned per world",), sindy.causal_sindy, "pysindy", cap=600),
}


def _measure(learn: Learner, job: Job, bench: Bench) -> list[Scores]:
    world = WORLDS[job.family](int(job.instance))
    training = Recording.simulated(world.simulate(seed=0))
    held_out = world.simulate(episodes=40, steps=145, seed=1)
    scale = training.rows[:, : len(world.states)].std(axis=0)
    task = FreeRun(20, lambda *pair: metrics.rmse(*np.divide(pair, scale)), steps=25, stride=25)
    predictor = learn(training, task, job.seed)

    scores: Scores = {}
    per_question = defaultdict(list)
    for truth in counterfactuals(held_out):
        answer = predictor.whatif(held_out.values, truth.question)
        given = replace(truth, forced=truth.forced | np.isnan(answer.mean))
        per_question["error"].append(given.error(answer.mean))
        per_question["answered"].append(truth.answered(answer.mean))
        if answer.band is not None:
            per_question["whatif_coverage"].append(truth.coverage(*answer.band))
    scores |= means_of_known(per_question)

    forecast, actual = task.attempt(predictor, Recording.simulated(held_out))
    scores["forecast_error"] = task.error(forecast.mean, actual)
    if forecast.band is not None:
        scores["forecast_coverage"] = metrics.coverage(*forecast.band, actual)
    return [scores]


_ANSWERED = "Effects that get a point value"

WHATIF = Suite(
    FAMILIES,
    lambda family, data: system_seeds(3),
    METHODS,
    _measure,
    tables={
        "What-if error over 25 steps as a share of the true effect, mean of four questions": (
            by_family(FAMILIES, "error", ".1%")
        ),
        _ANSWERED: by_family(FAMILIES, "answered", ".0%", spread=False),
        "True counterfactuals within the what-if's 90% band, where the change has an effect": (
            by_family(FAMILIES, "whatif_coverage", ".0%")
        ),
        "Held-out values within the forecast's 90% band, over 25 steps": (
            by_family(FAMILIES, "forecast_coverage", ".0%")
        ),
    },
    rows={_ANSWERED: ("elsewise",)},
)
