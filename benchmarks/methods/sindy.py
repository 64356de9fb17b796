# mypy: disable-error-code="import-untyped, import-not-found"
"""PySINDy in discrete time with delays; its lags, library and threshold are tuned per data set."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from jaxtyping import Float, Int

from benchmarks.methods.autoregression import (
    Autoregression,
    Candidate,
    Changes,
    Features,
    Map,
    tune,
)
from benchmarks.problems import FreeRun, Recording

Terms = Float[np.ndarray, "row term"]

LAGS = (1, 2, 3, 5, 10)
DEGREES = (1, 2, 3)
FREQUENCIES = (1, 2)
THRESHOLDS = (1e-4, 1e-3, 1e-2, 1e-1)
# Noisy simulated logs are short, and their best threshold is sharp.
WHATIF_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2)
# Larger libraries cannot be tuned within the cap.
MAX_TERMS, WHATIF_TERMS = 250, 700


def sindy(recording: Recording, task: FreeRun, seed: int) -> Autoregression:
    """Tune for forecasts, which may read each row's own controls."""
    return tune(_candidates(recording, True, THRESHOLDS, MAX_TERMS), recording, task)


def causal_sindy(recording: Recording, task: FreeRun, seed: int) -> Autoregression:
    """Tune for what-ifs. Under feedback a row's controls answer its states, so they stay out."""
    candidates = _candidates(recording, False, WHATIF_THRESHOLDS, WHATIF_TERMS)
    # A replay has the recorded noise, so it needs the best single step. Free runs without noise
    # would favour lines, since a curve of the mean is not the mean of the curve.
    return tune(candidates, recording, replace(task, steps=1, stride=1))


def monomials(powers: Int[np.ndarray, "term feature"]) -> Callable[[Features], Terms]:
    """Evaluate a polynomial library without its checks, which cost a millisecond a call."""
    degrees = powers.sum(axis=1)
    # Each term is a product of equally many factors, padded with a last feature that is 1.
    padded = np.column_stack([powers, degrees.max() - degrees])
    factors = np.stack([np.repeat(np.arange(len(power)), power) for power in padded])
    return lambda rows: np.c_[rows, np.ones(len(rows))].T[factors.T].prod(axis=0).T


def _candidates(
    recording: Recording, same_step: bool, thresholds: tuple[float, ...], most_terms: int
) -> Iterator[Candidate]:
    for lags, threshold in product(LAGS, thresholds):
        width = lags * len(recording.variables) + same_step * len(recording.controls)
        libraries = [(math.comb(width + k, k), partial(_polynomial, degree=k)) for k in DEGREES]
        libraries += [(1 + width * (1 + 2 * k), partial(_fourier, count=k)) for k in FREQUENCIES]
        for terms, regress in libraries:
            if terms <= most_terms:
                yield Candidate(lags, same_step, partial(regress, threshold=threshold))


def _polynomial(features: Features, changes: Changes, degree: int, threshold: float) -> Map:
    import pysindy

    powers = pysindy.PolynomialLibrary(degree).fit(features).powers_
    return _sparse(monomials(powers), features, changes, threshold)


def _fourier(features: Features, changes: Changes, count: int, threshold: float) -> Map:
    """Lines, sines and cosines of each feature: bounded curves, in few terms for a wide table."""

    def library(rows: Features) -> Terms:
        waves = (wave(k * rows) for k in range(1, count + 1) for wave in (np.sin, np.cos))
        return np.column_stack([np.ones(len(rows)), rows, *waves])

    return _sparse(library, features, changes, threshold)


def _sparse(
    library: Callable[[Features], Terms], features: Features, changes: Changes, threshold: float
) -> Map:
    import pysindy

    terms = library(features)
    # The same least-squares problem in fewer rows, which makes each round of thresholding cheap.
    reduced = np.linalg.qr(np.hstack([terms, changes]), mode="r")
    optimizer = pysindy.STLSQ(threshold=threshold, alpha=1e-6)
    weights = optimizer.fit(*np.hsplit(reduced, [terms.shape[1]])).coef_.T
    return lambda rows: library(rows) @ weights
