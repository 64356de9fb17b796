"""The spanning tree of the strongest correlations (Chow and Liu, 1968), oriented in three ways."""

import numpy as np
from jaxtyping import Bool, Float

from benchmarks.problems import GraphEstimate, Recording

Matrix = Float[np.ndarray, "variable variable"]


def trees(recording: Recording, seed: int) -> list[GraphEstimate]:
    """Return the tree of the values, then that of their changes, each in every orientation."""
    before, after = recording.windows(2).swapaxes(0, 1)
    count, estimates = len(recording.variables), []
    lagged = np.abs(np.corrcoef(before.T, after.T)[:count, count:])
    spread = recording.rows.std(axis=0)
    # Both ways; from the one that leads by a row; and towards the larger variance, as where flows
    # add up (Reisach et al., 2021).
    orientations = (np.ones((count, count), bool), lagged >= lagged.T, spread[:, None] <= spread)
    for rows in (recording.rows, after - before):
        size = np.abs(np.corrcoef(rows.T))
        links = _spanning_tree(size)
        for allowed in orientations:
            selected = links & allowed
            # Nothing causes a control.
            selected[len(recording.states) :] = links[len(recording.states) :]
            estimates.append(GraphEstimate(size + links + selected, selected))
    return estimates


def _spanning_tree(size: Matrix) -> Bool[np.ndarray, "variable variable"]:
    from scipy.sparse.csgraph import minimum_spanning_tree

    # SciPy takes a length of 0 for no link, which a perfect correlation must not become.
    links = minimum_spanning_tree(2 - size).toarray() > 0
    return links | links.T
