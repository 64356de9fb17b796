"""Plants logged under their controllers, and asked about setpoint, actuator and gain."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

import elsewise
from benchmarks.loops import LOOPS, ROWS, Change, Loop, Series
from benchmarks.methods import closed_loop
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
from elsewise.core.errors import ElsewiseError, ElsewiseWarning

_LATER_ROWS, _START, _LEVEL, _DIGITS = 1000, ROWS + 500, 50, 4


class Asked(NamedTuple):
    name: str
    do: str
    change: Change


@dataclass(frozen=True)
class Trial:
    """Methods are fitted on the first `ROWS` of a log, and asked about later ones."""

    loop: Loop
    drawn: dict[str, Series]
    log: dict[str, Series]

    @classmethod
    def of(cls, instance: str) -> "Trial":
        name, _, seed = instance.rpartition("-")
        loop = LOOPS[name](rng := np.random.default_rng(int(seed)))
        return cls(loop, drawn := loop.draw(ROWS + _LATER_ROWS, rng), loop.run(drawn))

    @property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({name: (_LEVEL + own).round(_DIGITS) for name, own in self.log.items()})

    def questions(self) -> Iterator[Asked]:
        pid, actuator = self.loop.controllers[0], self.loop.paths[0].cause
        yield Asked("actuator", f"{actuator}+=1", Change(_START, {actuator: 1}, overridden=True))
        if self.loop.moves:
            yield Asked("setpoint", f"{pid.setpoint}+=1", Change(_START, {pid.setpoint: 1}))
        if pid.hysteresis is None:
            yield Asked(
                "gain", f"{pid.output}.gain*=1.5", Change(_START, factors={pid.output: 1.5})
            )

    def effect(self, log: dict[str, Series]) -> Series:
        name = self.loop.controllers[0].measured
        return (log[name] - self.log[name])[_START : _START + self.loop.horizon]


# The effect on the first controller's measurement, and any band. NaN where there is no value.
Answering = Callable[[Asked], list[Series]]
Contestant = Callable[[Trial], tuple[Answering, Scores]]


def _ours(trial: Trial) -> tuple[Answering, Scores]:
    import torch  # noqa: F401 - the peers' imports are not timed either

    loop, frame, began = trial.loop, trial.frame, time.process_time()
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        model = elsewise.fit(frame[:ROWS], controls=loop.setpoints + loop.outputs)
    seconds, edges = time.process_time() - began, model.graph().table
    found, plant = (
        set(edges.filter((pl.col("kind") == "controller") == own)["cause", "effect"].rows())
        for own in (True, False)
    )
    physical = {(path.cause, path.effect) for path in loop.paths}
    backwards = {edge[::-1] for edge in loop.controller_edges} | {
        *plant & {(own.setpoint, own.measured) for own in loop.controllers}
    }
    right = len(found & loop.controller_edges)
    scores = {
        "fit_seconds": seconds,
        "precision": right / max(len(found), 1),
        "recall": right / len(loop.controller_edges),
        "reversed": float(bool(plant & backwards - physical)),
    }

    def answer(asked: Asked) -> list[Series]:
        react = () if asked.change.overridden else loop.outputs
        try:
            with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
                result = model.whatif(
                    frame[ROWS:], _START - ROWS, do=asked.do, react=react, steps=loop.horizon
                )
        except ElsewiseError:
            return [np.full(loop.horizon, np.nan)]
        rows = result.table.filter(variable=loop.controllers[0].measured)
        return [(rows[own] - rows["recorded"]).to_numpy() for own in ("mean", "low", "high")]

    return answer, scores


def _peer(identify: closed_loop.Identifier, trial: Trial) -> tuple[Answering, Scores]:
    """It is given the true controller to replay its plant with."""
    loop, log, began = trial.loop, trial.frame[:ROWS], time.process_time()
    inputs = [log[own].to_numpy() for own in loop.actuators]
    setpoints = [log[own].to_numpy() for own in loop.setpoints if loop.moves]
    plant = {}
    for effect in loop.measured:
        responses = identify(log[effect].to_numpy(), inputs, setpoints) or []
        plant |= {
            (cause, effect): own for cause, own in zip(loop.actuators, responses, strict=False)
        }

    def answer(asked: Asked) -> list[Series]:
        effect = trial.effect(loop.run(trial.drawn, asked.change, plant))
        return [effect if plant else np.nan * effect]

    return answer, {"fit_seconds": time.process_time() - began} if plant else {}


def effect_scores(true: Series, mean: Series, band: Sequence[Series]) -> Scores:
    moved = np.abs(true) > 1e-6
    given, error, coverage = moved & np.isfinite(mean), np.nan, np.nan
    if given.any():
        error = np.linalg.norm((mean - true)[given]) / np.linalg.norm(true[given])
    if band and np.isfinite(band[0][moved]).all():
        coverage = np.mean(((band[0] <= true) & (true <= band[1]))[moved])
    answered = float(given.sum() > 0.9 * moved.sum())
    return {"error": error, "answered": answered, "wrong": float(error > 0.5), "coverage": coverage}


def _measure(fit: Contestant, job: Job, bench: Bench) -> list[Scores]:
    trial = Trial.of(job.instance)
    (answer, scores), each = fit(trial), defaultdict(list)
    for asked in trial.questions():
        true, (mean, *band) = trial.effect(trial.loop.run(trial.drawn, asked.change)), answer(asked)
        found = effect_scores(true, mean, band)
        found[asked.name] = found.pop("error")
        for name, own in found.items():
            each[name].append(own)
    return [scores | means_of_known(each)]


def _instances(family: str, data: object) -> list[str]:
    if family == "quiet":
        return [f"quiet-{seed}" for seed in system_seeds(10)]
    return [f"{name}-{seed}" for name in LOOPS if name != "quiet" for seed in system_seeds(2)]


_QUESTIONS = ("setpoint", "actuator", "gain")
_OURS = "What elsewise finds and says of them"

FEEDBACK: Suite[Contestant] = Suite(
    ("loops", "quiet"),
    _instances,
    {
        "elsewise": Method(("elsewise",), _ours),
        "arx": Method(("long ARX",), partial(_peer, closed_loop.long_arx)),
        "two_stage": Method(
            ("two-stage",), partial(_peer, closed_loop.two_stage), families=("loops",)
        ),
        "box_jenkins": Method(("Box-Jenkins",), partial(_peer, closed_loop.box_jenkins)),
    },
    _measure,
    tables={
        "What-if error as a share of the true effect: the mean, and the median": [
            *(Heading(own, "loops", own, ".1%") for own in _QUESTIONS),
            *(
                Heading(f"{own}, median", "loops", own, ".1%", False, np.median)
                for own in _QUESTIONS
            ),
        ],
        "Questions with a point value, and time": [
            Heading("with excitation", "loops", "answered", ".0%", spread=False),
            Heading("with none, and off by over half", "quiet", "wrong", ".0%", spread=False),
            Heading("CPU seconds to fit, median", "loops", "fit_seconds", ".1f", False, np.median),
        ],
        _OURS: [
            Heading("true effects within the 90% band", "loops", "coverage", ".0%"),
            Heading("controller edges, precision", "loops", "precision"),
            Heading("recall", "loops", "recall"),
            Heading(
                "runs with a controller among the plant's edges", "loops", "reversed", ".0%", False
            ),
        ],
    },
    rows={_OURS: ("elsewise",)},
)
