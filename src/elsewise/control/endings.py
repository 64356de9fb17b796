"""Which episodes ended for good, and which were only cut off."""

import numpy as np
from jaxtyping import Bool

from elsewise.core.episodes import Episodes


def ended(episodes: Episodes) -> Bool[np.ndarray, " episode"]:
    """Where the logs do not say, only the longest episodes were cut off."""
    if episodes.terminated is not None:
        return episodes.terminated
    if episodes.truncated is not None:
        return ~episodes.truncated
    lengths = np.diff(episodes.bounds)
    return lengths < 0.95 * lengths.max()
