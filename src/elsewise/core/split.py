"""The rows that a fit holds out, and how a model knows them again."""

import hashlib
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt64

from elsewise.core.episodes import Episodes

Mask = Bool[np.ndarray, " row"]

# One part in this many is held out. Paired runs are never refitted, so of many it is fewer.
_PARTS, _PARTS_OF_MANY_PAIRS, _MANY_PAIRS = 5, 10, 100
_BLOCK = 1000


def hold_out(recordings: Episodes, usable: Mask, least: int = 1) -> Mask:
    """Hold out whole episodes, with their pairs, if there are enough; else spaced blocks.

    The share is of the `usable` rows. Both sides get a stretch of `least` rows, if they can.
    """
    group, lengths = np.arange(len(recordings)), np.diff(recordings.bounds)
    for observed, changed in recordings.pairs:
        group[changed] = observed
    names, group = np.unique(group, return_inverse=True)
    parts = _PARTS_OF_MANY_PAIRS if len(recordings.pairs) >= _MANY_PAIRS else _PARTS
    held = np.repeat(group % parts == _PARTS // 2, lengths)
    if not (len(names) >= _PARTS and 0.08 < held[usable].sum() / max(usable.sum(), 1) < 0.35):
        cycles = int(np.clip(usable.sum() // _BLOCK, 1, 8))
        position = np.cumsum(usable) / (usable.sum() + 1)
        held = (position * cycles * _PARTS).astype(int) % _PARTS == _PARTS // 2
    if min(_longest(recordings, side) for side in (held, ~held)) >= least:
        return held
    left = recordings.bounds[1:].repeat(lengths) - np.arange(lengths.sum())
    return left <= np.maximum(lengths // _PARTS, least * (lengths >= 2 * least)).repeat(lengths)


def _longest(recordings: Episodes, within: Mask) -> int:
    """Return the most complete rows in a row that lie `within`."""
    row = np.arange(len(within))
    inside = row - np.maximum.accumulate(np.where(within, -1, row))
    return int(np.minimum(inside, recordings.run_lengths).max())


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The episodes that a model has seen, by a digest of their content."""

    keys: UInt64[np.ndarray, " episode"]
    # Each held-out stretch: its episode's position, its first step, and the step after its last.
    held: Int[np.ndarray, "stretch 3"]

    @classmethod
    def of(cls, recordings: Episodes, held: Mask) -> "FittedRows":
        starts = np.isin(np.arange(len(held)), recordings.bounds)
        first = np.flatnonzero(held & (starts | ~np.roll(held, 1)))
        last = np.flatnonzero(held & (np.roll(starts, -1) | ~np.roll(held, -1)))
        episode = recordings.episode_of(first)
        steps = np.stack([first, last + 1]) - recordings.bounds[episode]
        return cls(_keys(recordings), np.vstack([episode, steps]).T)

    def after(self, earlier: "FittedRows") -> "FittedRows":
        """Add the episodes of a model that this one was fine-tuned from."""
        return FittedRows(np.concatenate([self.keys, earlier.keys]), self.held)

    def known(self, recordings: Episodes) -> Int[np.ndarray, " episode"]:
        """Return each episode's position among the fitted ones, or -1."""
        # An episode that was fitted twice counts where it was first.
        places = {key: k for k, key in reversed(list(enumerate(self.keys.tolist())))}
        return np.array([places.get(key, -1) for key in _keys(recordings).tolist()])

    def unseen(self, known: Int[np.ndarray, " episode"], bounds: np.ndarray) -> Mask:
        """Mark the rows of new episodes, and the held-out rows of `known` ones."""
        mask = np.repeat(known < 0, np.diff(bounds))
        starts = dict(zip(known.tolist(), bounds.tolist(), strict=False))
        for episode, first, stop in self.held.tolist():
            if episode in starts:
                mask[starts[episode] + first : starts[episode] + stop] = True
        return mask


def _keys(recordings: Episodes) -> UInt64[np.ndarray, " episode"]:
    values = np.nan_to_num(recordings.values[:, : len(recordings.layout.variables)])
    digests = []
    for episode in range(len(recordings)):
        digest = hashlib.blake2b(values[recordings.rows(episode)].tobytes(), digest_size=8)
        digest.update(recordings.footage[episode].identity.encode() if recordings.footage else b"")
        digests.append(digest.digest())
    return np.frombuffer(b"".join(digests), "<u8")
