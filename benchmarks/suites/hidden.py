"""Finding hidden parameters, context and local graphs, on held-out episodes of simulated worlds."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import elsewise
from benchmarks import workshop
from benchmarks.methods import ours, trivial
from benchmarks.problems import FreeRun, Predictor, Recording
from benchmarks.suites.suite import (
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
    system_seeds,
)
from elsewise.sim import metrics
from elsewise.sim.worlds import PARTICLE_WORLDS, read_truth

WORLDS = tuple(PARTICLE_WORLDS)
# The paper's four, whose hidden causes are all parameters.
STEADY = tuple(name for name, world in PARTICLE_WORLDS.items() if not world.context)
TOUCHING = tuple(name for name, world in PARTICLE_WORLDS.items() if world.contacts)
CONTROLLED = tuple(name for name, world in PARTICLE_WORLDS.items() if world.controls)

# Training and test episodes.
EPISODES, PAPER_EPISODES = (1500, 300), (10_000, 1000)
# The steps that are forecast from the row before, and the start and length of the longer forecast.
SINGLE_STEPS, FORECAST = (30, 35, 40, 45), (30, 10)

# Takes a folder with train/ and test/, and a seed.
Attempt = Callable[[Path, int], Scores]


def fitted(
    folder: Path, seed: int, *, hidden: bool = True, decoder: str = "", told: bool = True
) -> Scores:
    """Fit and score elsewise, told how many parameters and how much context the world has."""
    truth = read_truth(folder / "train")
    causes = truth.causes
    wanted = {"parameters": len(causes.parameters), "context": len(causes.context)}
    options = {flag: count for flag, count in wanted.items() if count and hidden}
    options = options if told else dict.fromkeys(wanted, "auto")
    decoders = partial(import_module, "benchmarks.methods.decoders")
    with getattr(decoders(), decoder)() if decoder else nullcontext():
        clock, cpu = time.perf_counter(), time.process_time()
        model = elsewise.fit(truth.data, controls=truth.controls, seed=seed, **options)
        cost = {
            "fit_seconds": time.perf_counter() - clock,
            "fit_cpu_seconds": time.process_time() - cpu,
        }
        table = elsewise.score(model, folder / "test").table.drop_nulls("value")
        test = Recording.read(folder / "test/data.csv", truth.controls)
        with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
            errors = prediction_errors(ours.Fitted(model, test), test)
    return dict(table["measure", "value"].rows()) | errors | cost


def guess(folder: Path, seed: int) -> Scores:
    from elsewise.sim.scoring.causes import trivial_scores

    truth = read_truth(folder / "test")
    test = Recording.read(truth.data, truth.controls)
    errors = prediction_errors(trivial.NoChange(len(test.states)), test)
    return (
        trivial_scores(truth) | errors | {"whatif_error controls": 1.0, "whatif_error states": 1.0}
    )


def prediction_errors(predictor: Predictor, test: Recording) -> Scores:
    """Forecast the same rows with every method, where `score` lets each model pick its own."""
    states = np.stack(test.runs)[..., : len(test.states)]

    def misses(given: int, steps: int) -> np.ndarray:
        task = FreeRun(given, metrics.rmse, steps, stride=states.shape[1])
        answer, actual = task.attempt(predictor, test)
        return answer.mean - actual

    single = np.hstack([misses(step, 1) for step in SINGLE_STEPS])
    return {
        "one_step_error": metrics.rmse(single / np.diff(states, axis=1).std(axis=(0, 1)), 0),
        "free_run_error": metrics.rmse(misses(*FORECAST) / states.std(axis=(0, 1)), 0),
    }


def _measure(attempt: Attempt, job: Job, bench: Bench) -> list[Scores]:
    episodes = PAPER_EPISODES if bench.paper_scale else EPISODES
    # Every seed has recordings of its own.
    folder = workshop.recordings(bench.workshop, job.family, int(job.instance) + job.seed, episodes)
    return [attempt(folder, job.seed)]


def _once(label: str, attempt: Attempt, families: Sequence[str] = WORLDS) -> Method[Attempt]:
    return Method((label,), attempt, random=True, seeds=1, families=tuple(families))


def _median_and_worst(metric: str) -> list[Heading]:
    return [
        Heading(f"{world}, {title}", world, metric, ".3f", spread=False, summary=summary)
        for world in STEADY
        for title, summary in (("median", np.median), ("worst", np.min))
    ]


HIDDEN = Suite(
    WORLDS,
    lambda family, data: system_seeds(1),
    {
        "elsewise": Method(("elsewise",), fitted, random=True),
        "auto": Method(
            ("elsewise with `auto` for both",),
            partial(fitted, told=False),
            random=True,
            families=("wind",),
        ),
        "dense": Method(
            ("dense decoder",), partial(fitted, decoder="dense"), random=True, families=STEADY
        ),
        "static": _once("static graph (VCD)", partial(fitted, decoder="static"), STEADY),
        "no_hidden": _once("elsewise without hidden causes", partial(fitted, hidden=False)),
        "trivial": _once("another episode, all edges, no change (trivial)", guess),
    },
    _measure,
    tables={
        "Parameter MCC, one to one by rank, over seeds": _median_and_worst("parameter_mcc"),
        "Parameter MCC as in the paper, the R² of an MLP for the best pair, over seeds": (
            _median_and_worst("parameter_mcc_mlp")
        ),
        "One-step RMSE, in standard deviations of each state's change": (
            by_family(WORLDS, "one_step_error", ".3f")
        ),
        "Each parameter of local-particle, by rank correlation; restitution acts in 5% of rows": [
            Heading(name, "local-particle", f"parameter_mcc {name}", ".3f")
            for name in PARTICLE_WORLDS["local-particle"].parameters
        ],
        "Local edges against true contacts, F1": by_family(TOUCHING, "contact_f1"),
        "Edges from hidden causes, F1": by_family(WORLDS, "hidden_graph_f1"),
        "Wind: R² of a linear probe on the context": [
            Heading("smoothed", "wind", "context_r2", ".3f"),
            Heading("online", "wind", "context_r2_online", ".3f"),
            Heading("online, from step 5", "wind", "context_r2_online_from_step_5", ".3f"),
            Heading("payload, rank correlation", "wind", "parameter_mcc", ".3f"),
        ],
        "What-if error on changed controls": (
            by_family(CONTROLLED, "whatif_error controls", ".1%")
        ),
        "What-if error on changed states": by_family(WORLDS, "whatif_error states", ".1%"),
        "What-if error on borrowed values": by_family(WORLDS, "borrowing_error", ".1%"),
        "Forecast RMSE over 10 steps, in standard deviations of each state": (
            by_family(WORLDS, "free_run_error", ".3f")
        ),
        "CPU seconds to fit on one core": by_family(WORLDS, "fit_cpu_seconds", ".0f"),
    },
    seeds=3,
    cap=HIDDEN_CAP,
    paper_seeds=8,
)
