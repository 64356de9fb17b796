"""Free-run forecasts of real systems."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.methods import arx, ours, sindy, trivial
from benchmarks.problems import FreeRun, Future, Learner, Recording
from benchmarks.suites.suite import (
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
)
from elsewise.sim import metrics

AIRBORNE_METRES = 0.3


@dataclass(frozen=True)
class System:
    """A data set and its protocol."""

    title: str
    form: str
    task: FreeRun
    controls: tuple[str, ...] = ()
    test_file: str = "test.csv"
    # Applied to the training and the test data alike.
    prepare: Callable[[Recording], Recording] = lambda recording: recording

    def read(self, path: Path) -> Recording:
        return self.prepare(Recording.read(path, self.controls))


def _every_tenth_row(recording: Recording) -> Recording:
    return replace(recording, runs=[run[::10] for run in recording.runs])


def _airborne(recording: Recording) -> Recording:
    height = recording.states.index("pz")
    flights = []
    for run in recording.runs:
        aloft = np.flatnonzero(run[:, height] > AIRBORNE_METRES)
        flights.append(run[aloft[0] : aloft[-1] + 1])
    return replace(recording, runs=flights)


def _millivolts(predicted: Future, actual: Future) -> float:
    return 1000 * metrics.rmse(predicted, actual)


def _milliradians(predicted: Future, actual: Future) -> float:
    """Both angles, which are the first two states, over all steps."""
    return 1000 * metrics.rmse(predicted[..., :2], actual[..., :2])


def _millimetres(predicted: Future, actual: Future) -> float:
    """The RMS distance between positions, which are the first three states, at the last step."""
    return 1000 * np.sqrt(3) * metrics.rmse(predicted[:, -1, :3], actual[:, -1, :3])


REAL_SYSTEMS = {
    "silverbox": System("silverbox, mV", ".2f", FreeRun(50, _millivolts), ("u",), "test_arrow.csv"),
    "cascaded_tanks": System("cascaded_tanks, V", ".2f", FreeRun(50, metrics.rmse), ("u",)),
    "double_pendulum": System(
        "double_pendulum, mrad",
        ".1f",
        FreeRun(20, _milliradians, steps=100, stride=25),
        prepare=_every_tenth_row,
    ),
    "quadrotor": System(
        "quadrotor, mm",
        ".0f",
        FreeRun(20, _millimetres, steps=50, stride=50),
        controls=tuple(f"motor_motor_m{k}" for k in range(1, 5)),
        prepare=_airborne,
    ),
}


def _with_hidden(**counts: int) -> Method[Learner]:
    flags = " ".join(f"--{name} {count}" for name, count in counts.items())
    learn = partial(ours.predictor, **counts)
    return Method(
        (f"elsewise `{flags}`",),
        learn,
        random=True,
        seeds=1,
        families=("quadrotor",),
        cap=HIDDEN_CAP,
    )


METHODS: dict[str, Method[Learner]] = {
    "elsewise": Method(("elsewise",), ours.predictor, random=True),
    "elsewise_both": _with_hidden(parameters=2, context=2),
    "no_change": Method(("hold the last value (trivial)",), trivial.no_change),
    "arx": Method(("ARX, tuned per set",), arx.arx),
    "sindy": Method(("PySINDy, tuned per set",), sindy.sindy, needs="pysindy"),
}


def _instances(family: str, data: Path) -> list[str]:
    test = data / "systems" / family / REAL_SYSTEMS[family].test_file
    return [test.stem] if test.is_file() else []


def _measure(learn: Learner, job: Job, bench: Bench) -> list[Scores]:
    system, folder = REAL_SYSTEMS[job.family], bench.data / "systems" / job.family
    predictor = learn(system.read(folder / "train.csv"), system.task, job.seed)
    answer, actual = system.task.attempt(predictor, system.read(folder / system.test_file))
    scores = {"error": system.task.error(answer.mean, actual)}
    if answer.band is not None:
        scores["coverage"] = metrics.coverage(*answer.band, actual)
    return [scores]


SYSTEMS = Suite(
    tuple(REAL_SYSTEMS),
    _instances,
    METHODS,
    _measure,
    tables={
        "Free-run RMSE on the test recordings": [
            Heading(system.title, family, "error", system.form)
            for family, system in REAL_SYSTEMS.items()
        ],
        "Share of test values within the 90% band, over all states and steps": by_family(
            tuple(REAL_SYSTEMS), "coverage", ".0%"
        ),
    },
    seeds=3,
)
