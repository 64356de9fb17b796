"""Test statistics on one scale: the size of a normal deviate with the same two-sided p-value."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import special


def log_tail(statistic: ArrayLike, degrees: ArrayLike) -> np.ndarray:
    """Return the log p-value of a chi-square statistic, finite however large that is."""
    half, shape = np.maximum(statistic, 0) / 2, np.maximum(degrees, 1) / 2
    tail = special.gammaincc(shape, half)
    far = (shape - 1) * np.log(np.maximum(half, 1)) - half - special.gammaln(shape)
    return np.where(tail > 1e-300, np.log(tail.clip(1e-300)), far)


def deviate(log_p: ArrayLike, tries: ArrayLike = 1) -> np.ndarray:
    """Return the deviate for the least of `tries` p-values (Sidak's correction)."""
    log_p = np.minimum(log_p, -1e-12)
    moderate = np.log(-np.expm1(np.multiply(tries, np.log1p(-np.exp(np.maximum(log_p, -30))))))
    corrected = np.where(log_p > -30, moderate, log_p + np.log(tries))
    return np.abs(special.ndtri_exp(corrected - np.log(2)))


def p_value(deviates: ArrayLike) -> np.ndarray:
    return 2 * special.ndtr(-np.abs(deviates))


def discoveries(p_values: Float[np.ndarray, " test"], rate: float) -> Bool[np.ndarray, " test"]:
    """Select tests at a false-discovery `rate` (Benjamini and Hochberg)."""
    ranked = np.sort(p_values)
    passing = ranked[ranked <= rate * np.arange(1, len(ranked) + 1) / max(len(ranked), 1)]
    return p_values <= passing.max(initial=-1.0)


def tail_limit(series: Float[np.ndarray, "... sample"], count: int) -> np.ndarray:
    """Return the size that 2% of each series' `count` entries exceed. Any further ones are zero."""
    beyond, part = divmod(0.02 * (count - 1), 1)
    place = series.shape[-1] - 1 - int(beyond)
    sizes = np.abs(series)
    sizes.partition(max(place - 1, 0), axis=-1)
    above, below = sizes[..., place:].min(-1, keepdims=True), sizes[..., max(place - 1, 0), None]
    return above + part * (below - above)


def winsorise(residuals: Float[np.ndarray, "... sample"]) -> np.ndarray:
    """Clip the largest 2% of each series, so that no test hangs on a few rows."""
    limit = tail_limit(residuals, residuals.shape[-1])
    clipped = residuals.clip(-limit, limit)
    return clipped - clipped.mean(axis=-1, keepdims=True)
