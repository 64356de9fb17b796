"""Others' simulators, logged under their controllers, against exact replays."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import elsewise
from benchmarks.machines import MACHINES, Machine, Question
from benchmarks.methods import closed_loop
from benchmarks.suites.feedback import effect_scores
from benchmarks.suites.suite import (
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    means_of_known,
    system_seeds,
)
from benchmarks.workshop import once
from elsewise.core.errors import ElsewiseError, ElsewiseWarning

# The effect on the watched column of a later run, and any band. NaN where there is no value.
Answering = Callable[[Question, pl.DataFrame], list[np.ndarray]]
# With the plant's edges, if the method has a graph.
Fit = tuple[Answering, Scores, set[tuple[str, str]] | None]
Contestant = Callable[[Machine, pl.DataFrame], Fit]
# An output has no effect if its own spread moves a column by under this share of that one's.
_NO_EFFECT = 0.05
_SLOW = "rotorpy_smooth", "tep"


def _ours(machine: Machine, log: pl.DataFrame) -> Fit:
    began = time.process_time()
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        model = elsewise.fit(log, controls=[*machine.setpoints, *machine.reads])
    seconds, edges = time.process_time() - began, model.graph().table
    found = set(edges.filter(kind="controller")["cause", "effect"].rows())
    true = {(cause, output) for output, causes in machine.reads.items() for cause in causes}
    scores = {
        "fit_seconds": seconds,
        "precision": len(found & true) / len(found) if found else np.nan,
        "recall": len(found & true) / len(true),
    }

    def answer(asked: Question, later: pl.DataFrame) -> list[np.ndarray]:
        react = () if asked.changed[0] in machine.reads else [*machine.reads]
        try:
            with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
                result = model.whatif(later, machine.start, do=asked.do, react=react)
        except ElsewiseError:
            return [np.full(machine.horizon, np.nan)]
        rows = result.table.filter(variable=asked.watched)
        return [(rows[own] - rows["recorded"]).to_numpy() for own in ("mean", "low", "high")]

    plant = set(edges.filter(pl.col("kind") != "controller")["cause", "effect"].rows())
    return answer, {name: own for name, own in scores.items() if np.isfinite(own)}, plant


def _peer(
    responses: Callable[[pl.DataFrame, Question, Sequence[str], Sequence[str]], list | None],
    machine: Machine,
    log: pl.DataFrame,
) -> Fit:
    """From the setpoints, the closed loop is an open-loop problem."""
    inner = {name for causes in machine.reads.values() for name in causes}
    actuators, setpoints = [k for k in machine.reads if k not in inner], [*machine.setpoints]

    def answer(asked: Question, later: pl.DataFrame) -> list[np.ndarray]:
        overriding = asked.changed[0] in actuators
        states = log.drop(inner & {*machine.reads}) if overriding else log
        given = (actuators, setpoints) if overriding else (setpoints, [])
        effect, found = np.zeros(machine.horizon), responses(states, asked, *given)
        for name, response in zip(asked.changed, found or (), strict=False):
            moves = later[name][machine.start :].to_numpy() * (asked.factor - 1) + asked.shift
            effect += np.convolve(moves, response)[: machine.horizon]
        return [effect if found else np.nan * effect]

    return answer, {}, None


def _single(
    identify: closed_loop.Identifier,
    log: pl.DataFrame,
    asked: Question,
    inputs: Sequence[str],
    setpoints: Sequence[str],
) -> list | None:
    """Of more than two inputs, it is given only the sum of those that are changed."""
    others = [log[own].to_numpy() for own in inputs if own not in asked.changed and len(inputs) < 3]
    changed = log[list(asked.changed)].sum_horizontal().to_numpy()
    found = identify(
        log[asked.watched].to_numpy(),
        [changed, *others],
        [log[own].to_numpy() for own in setpoints],
    )
    return found and found[:1] * len(asked.changed)


def _joint(
    log: pl.DataFrame, asked: Question, inputs: Sequence[str], setpoints: Sequence[str]
) -> list:
    states = log.drop(*inputs, *setpoints)
    found = closed_loop.vector_arx(states.to_numpy(), log[list(inputs)].to_numpy())
    return [found[:, states.columns.index(asked.watched), inputs.index(k)] for k in asked.changed]


def _runs(job: Job, bench: Bench) -> list[pl.DataFrame]:
    """Return the log, a later run, and its replays. All methods share them."""

    def simulate(path: Path) -> None:
        machine, seed = MACHINES[job.family], int(job.instance)
        runs = machine.log(seed), *machine.replays(seed)
        pl.concat(own.with_columns(run=k) for k, own in enumerate(runs)).write_parquet(path)

    path = once(bench.workshop / "machines" / f"{job.family}-{job.instance}.parquet", simulate)
    return pl.read_parquet(path).partition_by("run", include_key=False)


def _measure(fit: Contestant, job: Job, bench: Bench) -> list[Scores]:
    machine, (log, later, *replays) = MACHINES[job.family], _runs(job, bench)
    (answer, scores, plant), each = fit(machine, log), defaultdict(list)
    for asked, replay in zip(machine.questions, replays, strict=True):
        true = (replay[asked.watched] - later[asked.watched])[machine.start :].to_numpy()
        mean, *band = answer(asked, later)
        found = effect_scores(true, mean, band)
        found["actuator" if asked.changed[0] in machine.reads else "setpoint"] = found.pop("error")
        found["signs"] = float(np.nansum(mean * true) > 0) if found["answered"] else np.nan
        for name, own in found.items():
            each[name].append(own)
        if plant is not None and asked.shift and (output := asked.changed[0]) in machine.reads:
            moved = (replay - later) * (log[output].std() / asked.shift)
            scores["reversed"] = scores.get("reversed", 0) + sum(
                (output, read) in plant and moved[read].abs().max() < _NO_EFFECT * log[read].std()
                for read in machine.reads[output]
            )
    return [scores | means_of_known(each)]


def _columns(metric: str, form: str, spread: bool = False) -> list[Heading]:
    families = (
        name
        for name, machine in MACHINES.items()
        if metric != "setpoint" or any(q.changed[0] in machine.setpoints for q in machine.questions)
    )
    return [Heading(name, name, metric, form, spread) for name in families]


_OURS = {
    "Questions with a point value": _columns("answered", ".0%"),
    "True effects within the 90% band": _columns("coverage", ".0%"),
    "Controller edges, precision": _columns("precision", ".2f"),
    "Controller edges, recall": _columns("recall", ".2f"),
    "Plant edges from an output to what it reads, where its replay shows no effect": [
        own for own in _columns("reversed", ".1f") if not own.family.startswith("rotorpy")
    ],
    "CPU seconds to fit": _columns("fit_seconds", ".0f"),
}

MACHINES_SUITE: Suite[Contestant] = Suite(
    tuple(MACHINES),
    lambda family, data: system_seeds(2 if family in _SLOW else 5),
    {
        "elsewise": Method(("elsewise",), _ours),
        "vector_arx": Method(("vector ARX",), partial(_peer, _joint)),
        **{
            name: Method((label,), partial(_peer, partial(_single, getattr(closed_loop, name))))
            for name, label in (
                ("long_arx", "long ARX"),
                ("two_stage", "two-stage"),
                ("box_jenkins", "Box-Jenkins"),
            )
        },
    },
    _measure,
    tables={
        "An actuator is moved: error as a share of the true effect": _columns(
            "actuator", ".1%", True
        ),
        "A setpoint is moved": _columns("setpoint", ".1%", True),
        "Answers with the right sign": _columns("signs", ".0%"),
        **_OURS,
    },
    rows=dict.fromkeys(_OURS, ("elsewise",)),
    cap=900,
)
