"""The rows of a long log that the search for a model's form reads."""

import numpy as np
from jaxtyping import Float, Int

# Rows times states, and the bounds on the rows.
_CELLS, _LEAST, _MOST = 40_000, 3000, 9000
_STRETCHES, _QUIET = 6, 0.3
_GOLDEN = (5**0.5 - 1) / 2


def searched_rows(
    values: Float[np.ndarray, "row variable"], age: Int[np.ndarray, " row"], n_states: int
) -> Int[np.ndarray, " sample"]:
    """Return whole episodes or long stretches. Uneven gaps keep a cycle apart from its aliases."""
    most = int(np.clip(_CELLS / n_states, _LEAST, _MOST))
    if len(age) <= most:
        return np.arange(len(age))
    piece = np.cumsum(age % (most // _STRETCHES) == 0) - 1
    sizes = np.bincount(piece)
    count = max(1, round(most * len(sizes) / len(age)))
    places = (np.arange(count) + np.arange(count) * _GOLDEN % 1) * len(sizes) / count
    chosen, first = {*places.astype(int).tolist()}, np.cumsum(sizes) - sizes
    # A variable that seldom moves shows its effects only where it does.
    for series in values.T:
        moves = np.add.reduceat(np.nan_to_num(np.diff(series, prepend=0) * (age > 0)) ** 2, first)
        if moves[[*chosen]].sum() < _QUIET * moves.max() and len(chosen) < 3 * count:
            chosen.add(int(moves.argmax()))
    return np.flatnonzero(np.isin(piece, [*chosen]))
