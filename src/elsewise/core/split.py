"""The rows that a fit holds out, and how a model knows them again."""

import hashlib
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt64

from elsewise.core.episodes import Episodes

Mask = Bool[np.ndarray, " row"]

_HELD_OUT = 5  # one part in this many
_BLOCK = 1000


def hold_out(
    usable: Bool[np.ndarray, " row"], bounds: Int[np.ndarray, " episode_and_one"]
) -> Bool[np.ndarray, " row"]:
    """Hold out a fifth of the rows: whole episodes if there are enough, else spaced blocks."""
    lengths = np.diff(bounds)
    held = np.repeat(np.arange(len(lengths)) % _HELD_OUT == _HELD_OUT // 2, lengths)
    if len(lengths) >= _HELD_OUT and 0.08 < held[usable].mean() < 0.35:
        return held
    cycles = int(np.clip(usable.sum() // _BLOCK, 1, 8))
    position = np.cumsum(usable) / (usable.sum() + 1)
    return (position * cycles * _HELD_OUT).astype(int) % _HELD_OUT == _HELD_OUT // 2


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
