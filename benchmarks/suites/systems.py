"""Free-run forecasts of real systems."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.methods import arx, foundation, ours, sindy, subspace, trivial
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


def _two_files(folder: Path, instance: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    read = partial(pl.read_csv, infer_schema_length=None)
    return read(folder / "train.csv"), read(folder / f"{instance}.csv")


def _six_runs(folder: Path, instance: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    training, test = (
        pl.read_parquet(folder / f"{own}.parquet").drop("plant_input")
        for own in ("train", instance)
    )
    return training.filter(pl.col("episode") < 6), test


def _without_programme(folder: Path, instance: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The second heater is never on."""
    runs = pl.read_csv(folder / "runs.csv").drop("seconds", "Q2")
    left_out = pl.col("episode").str.starts_with(f"{instance}_run")
    return runs.filter(~left_out), runs.filter(left_out)


@dataclass(frozen=True)
class System:
    """A data set and its protocol."""

    title: str
    form: str
    task: FreeRun
    controls: tuple[str, ...] = ()
    # Applied to the training and the test data alike.
    prepare: Callable[[Recording], Recording] = lambda recording: recording

    # Several, where the data are split in several ways.
    instances: tuple[str, ...] = ("test",)
    tables: Callable[[Path, str], tuple[pl.DataFrame, pl.DataFrame]] = _two_files

    def read(self, folder: Path, instance: str) -> tuple[Recording, Recording]:
        """Return the training and the test recordings."""
        training, test = (Recording.of(own, self.controls) for own in self.tables(folder, instance))
        return self.prepare(training), self.prepare(test)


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


def _share_of_spread(predicted: Future, actual: Future) -> float:
    """The mean over the states of the RMS error over the standard deviation."""
    return float(
        np.mean(np.mean((predicted - actual) ** 2, axis=(0, 1)) ** 0.5 / actual.std(axis=(0, 1)))
    )


REAL_SYSTEMS = {
    "silverbox": System(
        "silverbox, mV", ".2f", FreeRun(50, _millivolts), ("u",), instances=("test_arrow",)
    ),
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
    "qube": System(
        "qube, NRMSE",
        ".3f",
        FreeRun(50, _share_of_spread),
        ("target_theta", "target_alpha", "feedforward"),
        tables=_six_runs,
    ),
    "tclab_repeats": System(
        "tclab_repeats, °C",
        ".2f",
        FreeRun(20, metrics.rmse),
        ("Q1",),
        instances=("sin_2_50", "sin_5_50", "sin_50_50", "step_50"),
        tables=_without_programme,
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
    "elsewise": Method(("elsewise",), ours.predictor, random=True, cap=900),
    "elsewise_both": _with_hidden(parameters=2, context=2),
    "no_change": Method(("hold the last value (trivial)",), trivial.no_change),
    "arx": Method(("ARX, tuned per set",), arx.arx),
    "sindy": Method(("PySINDy, tuned per set",), sindy.sindy, needs="pysindy"),
    "subspace": Method(("subspace, tuned per set",), subspace.subspace),
    "chronos": Method(("Chronos-2 with covariates",), foundation.chronos, "chronos", cap=900),
}


def _instances(family: str, data: Path) -> list[str]:
    return list(REAL_SYSTEMS[family].instances) * (data / "systems" / family).is_dir()


def _measure(learn: Learner, job: Job, bench: Bench) -> list[Scores]:
    system, folder = REAL_SYSTEMS[job.family], bench.data / "systems" / job.family
    training, test = system.read(folder, job.instance)
    answer, actual = system.task.attempt(learn(training, system.task, job.seed), test)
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
