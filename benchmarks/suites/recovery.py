"""Finding hidden parameters without being told how many, from many clean runs and a few noisy."""

import time
import warnings
from contextlib import nullcontext
from importlib import import_module

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.carts import machine
from benchmarks.methods.laws import LAWS, unmixed_laws
from benchmarks.suites.hidden import STEADY
from benchmarks.suites.suite import (
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    system_seeds,
)
from elsewise.sim import metrics
from elsewise.sim.worlds import read_truth

CARTS, _NOISY, _TESTED = "carts", "-noisy", 300
_CLEAN = (*STEADY, CARTS)
_FEW = tuple(own + _NOISY for own in _CLEAN)
# The episodes, and the sensors' noise as a share of each state's spread.
_SIZES = dict.fromkeys(_CLEAN, (1500, 0.0)) | dict.fromkeys(_FEW, (150, 0.05))


def _recordings(job: Job, bench: Bench) -> tuple[pl.DataFrame, list[str], np.ndarray]:
    """Return the fitted and then the tested episodes, their controls, and the latter's truth."""
    (episodes, noise), world = _SIZES[job.family], job.family.removesuffix(_NOISY)
    seed = int(job.instance) + job.seed
    if world == CARTS:
        log, true = machine(seed, episodes + _TESTED, noise)
        return log, ["push"], true[episodes:]
    folder = workshop.recordings(bench.workshop, world, seed, (episodes, _TESTED))
    train, test = (read_truth(folder / part) for part in workshop.PARTS)
    later = pl.read_csv(test.data).with_columns(pl.col("episode") + episodes)
    log, rng = pl.concat([pl.read_csv(train.data), later]), np.random.default_rng(seed)
    noisy = (log[own] + noise * log[own].std() * rng.normal(size=len(log)) for own in train.states)
    return log.with_columns(noisy), list(train.controls), test.causes.parameter_values


def _measure(method: str, job: Job, bench: Bench) -> list[Scores]:
    (log, controls, true), count = _recordings(job, bench), _SIZES[job.family][0]
    if method == "laws":
        scores, found = {}, true.size and unmixed_laws(log, controls, count, true.shape[1])
    else:
        fitted, tested = (
            log.filter(pl.col("episode") < count),
            log.filter(pl.col("episode") >= count),
        )
        dense = method == "dense" and import_module("benchmarks.methods.decoders").dense()
        with warnings.catch_warnings(action="ignore"), dense or nullcontext():
            clock, options = time.process_time(), {"parameters": "auto", "graph_only": True}
            model = elsewise.fit(fitted, controls=controls, seed=job.seed, **options)
            names = list(model.fitted.manifest.hidden.parameters)
            scores = {"seconds": time.process_time() - clock, "right": len(names) == true.shape[1]}
            found = model.parameters(tested).table[names].to_numpy() if names else true[:, :0]
    if true.size:
        mcc = metrics.match_states(true, found, rank=True).mcc
        scores |= {"mcc": mcc, "good": mcc >= (0.9 if CARTS in job.family else 0.95)}
    return [{name: float(own) for name, own in scores.items()}]


def _columns(families: tuple[str, ...], metric: str, form: str, spread: bool) -> list[Heading]:
    return [Heading(own.removesuffix(_NOISY), own, metric, form, spread) for own in families]


_RIGHT = "Fits with the right number of parameters"
_TABLES = {
    "MCC from 1,500 clean episodes": _columns(_CLEAN, "mcc", ".3f", True),
    "Fits with an MCC of 0.95, or 0.90 for the carts": _columns(_CLEAN, "good", ".0%", False),
    _RIGHT: _columns(_CLEAN, "right", ".0%", False),
    "CPU seconds": _columns(_CLEAN, "seconds", ".0f", False),
    "MCC from 150 episodes with 5% sensor noise": _columns(_FEW, "mcc", ".2f", True),
    f"{_RIGHT}, with that noise": _columns(_FEW, "right", ".0%", False),
}

RECOVERY: Suite[str] = Suite(
    tuple(_SIZES),
    lambda family, data: system_seeds(12 if CARTS in family else 1),
    {
        "elsewise": Method(("elsewise `--parameters auto`",), "ours", random=True),
        "dense": Method(("dense decoder",), "dense", random=True, seeds=3, families=STEADY),
        "laws": Method((LAWS,), "laws", "sklearn", random=True),
    },
    _measure,
    tables=_TABLES,
    rows={own: ("elsewise", "dense") for own in _TABLES if "MCC" not in own},
    seeds=6,
    family_seeds=dict.fromkeys(_FEW, 3) | {CARTS: 1, CARTS + _NOISY: 1},
    cap=HIDDEN_CAP,
)
