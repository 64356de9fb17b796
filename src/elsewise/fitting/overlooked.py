"""Reads every row of a streamed file, for the stretches that its kept rows do not account for."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from jaxtyping import Float

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes, held_over
from elsewise.recordings import read_like
from elsewise.recordings.checks import check_values
from elsewise.recordings.sampling import STRETCH, batches
from elsewise.training.process_group import process_group

_LAGS, _MOST_FEATURES, _MOST_FITTED, _MOST_JOINED = 4, 256, 50_000, 32
# A stretch joins if a column's surprises in it are this many times the most in any kept one.
_UNLIKE = 2.0
# In deviations. No single bad reading can make a stretch join.
_MOST_SURPRISE, _ROUNDING = 6.0, 1e-4


class _Expectation:
    """Each column as the kept rows foresee it from the rows before."""

    def __init__(self, kept: Episodes) -> None:
        self.scaling = Scaling.of(kept)
        self.lags = max(1, min(_LAGS, _MOST_FEATURES // len(self.scaling.variables)))
        every = -(-len(kept.values) // _MOST_FITTED)
        past, now = self._table(self._values(kept), np.flatnonzero(kept.ages >= self.lags)[::every])
        self.weights = np.linalg.lstsq(past.T @ past, past.T @ now, rcond=1e-12)[0]
        self.noise = np.std(now - past @ self.weights, axis=0) + _ROUNDING

    def _values(self, episodes: Episodes) -> np.ndarray:
        return held_over(Series.of(episodes, self.scaling).values)

    def _table(self, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        past = [values[rows - lag] for lag in range(1, self.lags + 1)]
        return np.hstack([*past, np.ones((len(rows), 1))]), values[rows]

    def surprises(self, episodes: Episodes) -> Float[np.ndarray, "stretch variable"]:
        values, found = self._values(episodes), []
        for first in range(0, len(values), STRETCH):
            rows = first + np.flatnonzero(episodes.ages[first : first + STRETCH] >= self.lags)
            past, now = self._table(values, rows)
            squares = ((now - past @ self.weights) / self.noise) ** 2
            found.append(squares.clip(max=_MOST_SURPRISE**2).sum(axis=0))
        return np.array(found)


def with_overlooked(kept: Episodes) -> Episodes:
    """Add, for each column, the stretch of all rows in which it is most unlike the kept ones."""
    if not kept.sampled:
        return kept
    expectation, members, count = _Expectation(kept), process_group(), len(kept.layout.variables)
    # For each member and column: the most surprise, and its batch and stretch.
    most = np.zeros((members.size, count, 3))
    for number, batch in _read(kept, members.rank, members.size):
        surprises = expectation.surprises(batch)
        found = np.c_[surprises.max(axis=0), np.full(count, number), surprises.argmax(axis=0)]
        own = most[members.rank]
        own[:] = np.where(found[:, :1] > own[:, :1], found, own)
    most = members.total(most)
    most = most[most[..., 0].argmax(axis=0), np.arange(count)]
    excess = most[:, 0] / expectation.surprises(kept).max(axis=0).clip(1)
    wanted = {
        (int(most[k, 1]), int(most[k, 2]))
        for k in np.argsort(-excess)[:_MOST_JOINED]
        if excess[k] > _UNLIKE
    }
    if not wanted:
        return kept
    joined = kept
    for number, part in enumerate(batches(kept.sampled, kept.layout.spelling.encoding)):
        for stretch in sorted(own for batch, own in wanted if batch == number):
            joined = _joined(joined, read_like(kept.layout, part), stretch)
    outdated = check_values(kept)
    notes = [own for own in kept.warnings if own not in outdated] + check_values(joined)
    notes.append(
        f"Stretches of the other rows that are unlike those, and join them: {len(wanted)}."
    )
    return replace(joined, warnings=tuple(notes))


def _read(kept: Episodes, first: int, every: int) -> Iterator[tuple[int, Episodes]]:
    parts = enumerate(batches(kept.sampled, kept.layout.spelling.encoding))
    return ((k, read_like(kept.layout, part)) for k, part in islice(parts, first, None, every))


def _joined(kept: Episodes, batch: Episodes, stretch: int) -> Episodes:
    """The stretch becomes an episode, with half a stretch to each side for dead times."""
    rows = slice(max(0, stretch * STRETCH - STRETCH // 2), (2 * stretch + 3) * STRETCH // 2)
    values, label = batch.values[rows], f"overlooked stretch {len(kept)}"
    times = (
        None if kept.times is None or batch.times is None else np.r_[kept.times, batch.times[rows]]
    )
    return replace(
        kept,
        values=np.vstack([kept.values, values]),
        ids=(*kept.ids, label),
        bounds=np.append(kept.bounds, len(kept.values) + len(values)),
        after_pause=np.r_[kept.after_pause, False, batch.starts[rows][1:]],
        times=times,
        terminated=None,
        truncated=None,
    )
