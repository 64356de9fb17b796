"""Linear autoregression with controls as inputs; its lags and ridge are tuned per data set."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from benchmarks.methods.autoregression import (
    Autoregression,
    Candidate,
    Changes,
    Features,
    Map,
    tune,
)
from benchmarks.problems import FreeRun, Recording

LAGS = (1, 2, 3, 5, 10, 20)
RIDGES = (1e-10, 1e-7, 1e-5, 1e-3, 1e-1)


def arx(recording: Recording, task: FreeRun, seed: int) -> Autoregression:
    """Tune for forecasts, which may read each row's own controls."""
    same_step = (False, True) if recording.controls else (False,)
    return tune(_candidates(same_step), recording, task)


def causal_arx(recording: Recording, task: FreeRun, seed: int) -> Autoregression:
    """Tune for what-ifs. Under feedback a row's controls answer its states, so they stay out."""
    return tune(_candidates((False,)), recording, task)


def _candidates(same_step: tuple[bool, ...]) -> Iterator[Candidate]:
    for lags, direct, ridge in product(LAGS, same_step, RIDGES):
        yield Candidate(lags, direct, partial(_ridge, strength=ridge), linear=True)


def _ridge(features: Features, changes: Changes, strength: float) -> Map:
    centre = features.mean(axis=0)
    centred = features - centre
    gram = centred.T @ centred + strength * len(features) * np.eye(len(centre))
    weights = np.linalg.solve(gram, centred.T @ changes)
    offset = changes.mean(axis=0) - centre @ weights
    return lambda rows: rows @ weights + offset
