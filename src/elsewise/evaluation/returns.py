"""Intervals over episodes, and how much of a true context an inferred one holds."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import stats

Interval = tuple[float, float | None, float | None]
Series = Float[np.ndarray, "time context"]

_FOLDS = 5


def mean_interval(values: Sequence[float]) -> Interval:
    """Return the mean, and Student's 90% interval for it."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return mean, None, None
    reach = float(stats.t.ppf(0.95, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5)
    return mean, mean - reach, mean + reach


def share_interval(outcomes: Sequence[bool]) -> Interval:
    """Return the share of successes, and Wilson's 90% interval for it."""
    low, high = stats.binomtest(sum(outcomes), len(outcomes)).proportion_ci(0.9, "wilson")
    return float(np.mean(outcomes)), float(low), float(high)


def probed(inferred: Sequence[Series], true: Sequence[Series]) -> list[Series]:
    """Map each episode's inferred context to the true one, by a line fitted to other episodes."""
    inputs = [np.column_stack([own, np.ones(len(own))]) for own in inferred]
    maps = []
    for fold in range(min(_FOLDS, len(true))):
        others = [k for k in range(len(true)) if k % _FOLDS != fold]
        known, wanted = (np.vstack([part[k] for k in others]) for part in (inputs, true))
        maps.append(np.linalg.lstsq(known, wanted)[0])
    return [own @ maps[k % _FOLDS] for k, own in enumerate(inputs)]


def probe_errors(found: Sequence[Series], true: Sequence[Series]) -> list[float]:
    """Return each episode's squared error, as a share of the true context's variance."""
    variance = np.vstack(true).var(axis=0)
    varies = variance > 1e-12
    return [
        float(np.mean((own - real)[:, varies] ** 2 / variance[varies]))
        for own, real in zip(found, true, strict=True)
    ]
