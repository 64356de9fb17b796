"""Loops whose plant differs between episodes, asked about the actuator in new episodes."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

import elsewise
from benchmarks.loops import LOOPS, Change, Loop, Responses, Series, row_of_loops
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
from elsewise.core.errors import ElsewiseWarning

_KINDS = "lag", "two_lags", "integrator", "unstable", "saturating", "coupled", "cascade"
_FITTED, _ASKED, _ROWS, _START = 20, 6, 800, 500
# Of the logarithms of the first path's gain and of its first lag, to each side.
_SPREADS = {"gain": (0.3, 0.0), "gain_and_lag": (0.3, 0.3), "alike": (0.0, 0.0)}
_SPREADS |= {f"row_{name}": own for name, own in _SPREADS.items()}


@dataclass(frozen=True)
class Run:
    loop: Loop
    drawn: dict[str, Series]
    log: dict[str, Series]

    def effect(self, plant: Responses | None = None) -> Series:
        change = Change(_START, {self.loop.paths[0].cause: 1}, overridden=True)
        name = self.loop.controllers[0].measured
        changed = self.loop.run(self.drawn, change, plant)[name]
        return (changed - self.log[name])[_START : _START + self.loop.horizon]


def runs_of(
    loop: Loop, spreads: tuple[float, float], count: int, rows: int, seed: int
) -> list[Run]:
    rng, runs, (first, *others) = np.random.default_rng([seed, 1]), [], loop.paths
    for gain, lag in np.exp(rng.uniform(-1, 1, (count, 2)) * spreads):
        path = replace(first, gain=first.gain * gain, lags=(first.lags[0] * lag, *first.lags[1:]))
        own = replace(loop, paths=(path, *others))
        runs.append(Run(own, drawn := own.draw(rows, rng), own.run(drawn)))
    return runs


def as_episodes(runs: list[Run]) -> pl.DataFrame:
    return pl.concat(
        pl.DataFrame({name: (50 + own).round(4) for name, own in run.log.items()}).with_columns(
            episode=k
        )
        for k, run in enumerate(runs)
    )


# Takes the fitted and the asked runs. Yields each asked one's effect, and any band.
Contestant = Callable[[list[Run], list[Run], Scores], Iterator[list[Series]]]


def _ours(
    fitted: list[Run], asked: list[Run], scores: Scores, **hidden: int
) -> Iterator[list[Series]]:
    loop = fitted[0].loop
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        model = elsewise.fit(as_episodes(fitted), controls=loop.setpoints + loop.outputs, **hidden)
        do = f"{loop.paths[0].cause}+=1"
        table = model.whatif(as_episodes(asked), _START, steps=loop.horizon, do=do).table
    if summary := model.fitted.manifest.hidden:
        scores["kept"] = summary.n_parameters
    for rows in table.filter(variable=loop.controllers[0].measured).partition_by("episode"):
        yield [(rows[own] - rows["recorded"]).to_numpy() for own in ("mean", "low", "high")]


def _each_alone(fitted: list[Run], asked: list[Run], scores: Scores) -> Iterator[list[Series]]:
    for run in asked:
        loop, name = run.loop, run.loop.controllers[0].measured
        # Of more than two actuators, it is given only the one that is changed.
        actuators = loop.actuators[: 2 if len(loop.actuators) < 3 else 1]
        inputs, setpoints = ([run.log[k] for k in own] for own in (actuators, loop.setpoints))
        responses = closed_loop.box_jenkins(run.log[name], inputs, setpoints)
        yield [
            run.effect(
                {(cause, name): own for cause, own in zip(actuators, responses, strict=True)}
            )
        ]


def _measure(answer: Contestant, job: Job, bench: Bench) -> list[Scores]:
    kind, _, seed = job.instance.rpartition("-")
    loop, scores = LOOPS.get(kind, row_of_loops)(np.random.default_rng(int(seed))), Scores()
    runs = runs_of(loop, _SPREADS[job.family], _FITTED + _ASKED, _ROWS, int(seed))
    answers = zip(runs[_FITTED:], answer(runs[:_FITTED], runs[_FITTED:], scores), strict=True)
    each = [effect_scores(run.effect(), mean, band) for run, (mean, *band) in answers]
    return [scores | means_of_known({name: [own[name] for own in each] for name in each[0]})]


def _instances(family: str, data: object) -> list[str]:
    kinds, seeds = (["row"], 3) if family.startswith("row") else (_KINDS, 1)
    return [f"{kind}-{seed}" for kind in kinds for seed in system_seeds(seeds)]


_FOUND = "True effects within the 90% band, and the parameters kept of three"

VARIED: Suite[Contestant] = Suite(
    tuple(_SPREADS),
    _instances,
    {
        "elsewise": Method(("elsewise `--parameters 3`",), partial(_ours, parameters=3)),
        "average": Method(("elsewise",), _ours),
        "box_jenkins": Method(("Box-Jenkins, on the asked episode",), _each_alone),
    },
    _measure,
    tables={
        "What-if error as a share of the true effect": [
            Heading(family, family, "error", ".1%") for family in _SPREADS
        ],
        _FOUND: [
            *(Heading(family, family, "coverage", ".0%") for family in _SPREADS),
            *(Heading(f"{family}, kept", family, "kept", ".1f") for family in _SPREADS),
        ],
    },
    rows={_FOUND: ("elsewise", "average")},
)
