# mypy: disable-error-code="import-untyped, import-not-found"
"""PySINDy in discrete time with delays; its lags, degree and threshold are tuned per data set."""

import math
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

LAGS = (1, 2, 3, 5, 10)
DEGREES = (1, 2, 3)
THRESHOLDS = (1e-4, 1e-3, 1e-2, 1e-1)
# Larger libraries cannot be tuned within the cap.
MAX_TERMS = 250


def sindy(recording: Recording, task: FreeRun, seed: int) -> Autoregression:
    def terms(lags: int, degree: int) -> int:
        features = lags * len(recording.variables) + len(recording.controls)
        return math.comb(features + degree, degree)

    candidates = (
        Candidate(lags, True, partial(_sparse_polynomial, degree=degree, threshold=threshold))
        for lags, degree, threshold in product(LAGS, DEGREES, THRESHOLDS)
        if terms(lags, degree) <= MAX_TERMS
    )
    return tune(candidates, recording, task)


def _sparse_polynomial(features: Features, changes: Changes, degree: int, threshold: float) -> Map:
    import pysindy

    library = pysindy.PolynomialLibrary(degree)
    terms = np.asarray(library.fit_transform(features))
    # The same least-squares problem in fewer rows, which makes each round of thresholding cheap.
    reduced = np.linalg.qr(np.hstack([terms, changes]), mode="r")
    optimizer = pysindy.STLSQ(threshold=threshold, alpha=1e-6)
    weights = optimizer.fit(*np.hsplit(reduced, [terms.shape[1]])).coef_.T
    # Evaluated here because the library's checks cost a millisecond a step. Each term is a
    # product of `degree` factors, padded with a last feature that is 1.
    powers = np.column_stack([library.powers_, degree - library.powers_.sum(axis=1)])
    factors = np.stack([np.repeat(np.arange(len(power)), power) for power in powers])
    return lambda rows: np.c_[rows, np.ones(len(rows))][:, factors].prod(axis=2) @ weights
