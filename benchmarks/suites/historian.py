"""Tight PI loops that are logged once in ten of their steps, asked about the actuator."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

import elsewise
from benchmarks.loops import Change, Loop, Path, Pid, Series
from benchmarks.methods import closed_loop
from benchmarks.suites.feedback import effect_scores
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores, Suite, system_seeds
from elsewise.core.errors import ElsewiseWarning

EVERY, START, STEPS, _ROWS = 10, 500, 30, 4000
_LAGS = {"lag": (200.0,), "two_lags": (200.0, 15.0), "integrator": (np.inf,)}
# Whether setpoints move only in the steps that are logged.
_FAMILIES = {"on_rows": True, "between_rows": False}


def logged(kind: str, on_rows: bool, seed: int, rows: int) -> tuple[pl.DataFrame, Series]:
    """Return a log, and what one more unit of the actuator does from `START` on."""
    rng = np.random.default_rng(seed)
    path = Path("op", "pv", 0.005 if kind == "integrator" else 1.0, 0, _LAGS[kind])
    pid = Pid("op", "pv", "sp", rng.uniform(3, 8), rng.uniform(80, 200))
    loop = Loop((path,), (pid,), noise=10 ** rng.uniform(-2.3, -1.3), horizon=STEPS * EVERY)
    drawn = loop.draw(rows * EVERY, rng)
    if on_rows:
        drawn["sp"] = drawn["sp"][::EVERY].repeat(EVERY)
    log, changed = loop.run(drawn), loop.run(drawn, Change(START * EVERY, {"op": 1}, True))
    frame = pl.DataFrame({name: (50 + own[::EVERY]).round(4) for name, own in log.items()})
    return frame, (changed["pv"] - log["pv"])[::EVERY][START : START + STEPS]


def ours(fitted: pl.DataFrame, asked: pl.DataFrame) -> list[Series]:
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        model = elsewise.fit(fitted, controls="sp,op")
        rows = model.whatif(asked, START, steps=STEPS, do="op+=1").table.filter(variable="pv")
    return [(rows[own] - rows["recorded"]).to_numpy() for own in ("mean", "low", "high")]


def _peer(identify: closed_loop.Identifier, fitted: pl.DataFrame, _: pl.DataFrame) -> list[Series]:
    measured, output, setpoint = (fitted[own].to_numpy() for own in ("pv", "op", "sp"))
    return [np.cumsum(own[:STEPS]) for own in identify(measured, [output], [setpoint]) or ()]


Contestant = Callable[[pl.DataFrame, pl.DataFrame], list[Series]]


def _measure(answer: Contestant, job: Job, bench: Bench) -> list[Scores]:
    kind, _, seed = job.instance.rpartition("-")
    log, true = logged(kind, _FAMILIES[job.family], int(seed), 2 * START + _ROWS)
    mean, *band = answer(log[2 * START :], log[: 2 * START])
    return [{k: own for k, own in effect_scores(true, mean, band).items() if np.isfinite(own)}]


HISTORIAN: Suite[Contestant] = Suite(
    tuple(_FAMILIES),
    lambda family, data: [f"{kind}-{seed}" for kind in _LAGS for seed in system_seeds(3)],
    {
        "elsewise": Method(("elsewise",), ours),
        "arx": Method(("long ARX",), partial(_peer, closed_loop.long_arx)),
        "two_stage": Method(("two-stage",), partial(_peer, closed_loop.two_stage)),
        "box_jenkins": Method(("Box-Jenkins",), partial(_peer, closed_loop.box_jenkins)),
    },
    _measure,
    tables={
        "What-if error as a share of the true effect, and true effects within the 90% band": [
            *(Heading(family, family, "error", ".1%") for family in _FAMILIES),
            *(Heading(f"{family}, band", family, "coverage", ".0%") for family in _FAMILIES),
        ]
    },
)
