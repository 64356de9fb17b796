"""Which episodes ended for good, and how far ahead their rewards tell them apart."""

import numpy as np
from jaxtyping import Bool

from elsewise.core.episodes import Episodes

# Rewards are late if it takes this many times the usual reach to meet them.
_LATE, _LEAST_EPISODES, _ENDING = 2, 3, 0.25


def ended(episodes: Episodes) -> Bool[np.ndarray, " episode"]:
    """Where the logs do not say, only the longest episodes were cut off."""
    if episodes.terminated is not None:
        return episodes.terminated
    if episodes.truncated is not None:
        return ~episodes.truncated
    lengths = np.diff(episodes.bounds)
    return lengths < 0.95 * lengths.max()


def reaching_discount(episodes: Episodes, usual: float) -> float:
    """Look as far ahead from the start as it takes to meet the usual share of the differences.

    Short of them, a merit is only the critic's error, and asking for the best leads astray.
    """
    rewards, lengths = episodes.values[:, -1], np.diff(episodes.bounds)
    known, steps = np.isfinite(rewards), episodes.steps
    counts, sums, squares = (
        np.bincount(steps[known], rewards[known] ** power, lengths.max()) for power in range(3)
    )
    # Those that have ended earn zero.
    counts += np.bincount(lengths[ended(episodes)], minlength=len(counts)).cumsum()[: len(counts)]
    shown = counts >= max(_LEAST_EPISODES, len(episodes) / 2)
    variances = (squares[shown] / counts[shown] - (sums[shown] / counts[shown]) ** 2).clip(0)
    if not variances.any():
        return usual
    reach = 1 / (1 - usual)
    rows = 1 + np.searchsorted(
        variances.cumsum(), min(reach / len(variances), 0.5) * variances.sum()
    )
    if rows <= _LATE * reach:
        return usual
    # Where episodes end, how long they last is what tells them apart.
    lasting = np.quantile(lengths, 0.95) / 2 if ended(episodes).mean() > _ENDING else 0
    return float(1 - 1 / max(rows, lasting))
