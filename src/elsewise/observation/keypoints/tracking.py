"""Keypoints through a clip: each stays with its object, and waits where that was last seen."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from elsewise.core.footage import Frame, Frames
from elsewise.core.keypoints import PRESENCE
from elsewise.observation.keypoints.network import DeRenderer

Track = Float[np.ndarray, "time keypoint number"]

_BATCH = 64
# Matching what is there to what is not costs as much as a jump across a quarter of the picture.
_APPEARING = 0.25


def as_pictures(frames: Frames, network: DeRenderer) -> Float[Tensor, "frame 3 height width"]:
    return torch.tensor(frames, device=network.scene.device).permute(0, 3, 1, 2).contiguous() / 255


def follow(network: DeRenderer, frames: Iterable[Frame], before: np.ndarray | None = None) -> Track:
    """Return each frame's keypoints, from that frame and earlier ones.

    Objects that look alike take the names that they have in the keypoints `before`.
    """
    stream, parts = iter(frames), []
    with torch.no_grad():
        while batch := list(islice(stream, _BATCH)):
            pictures = as_pictures(np.stack(batch), network)
            parts.append(network.locate(pictures, network.logits(pictures).sigmoid()).cpu().numpy())
    return _held(_named(np.concatenate(parts), [kind for kind, _ in network.places], before))


def _named(track: Track, kind_of: Sequence[int], before: np.ndarray | None) -> Track:
    for kind in np.flatnonzero(np.bincount(kind_of) > 1):
        alike = np.flatnonzero(np.equal(kind_of, kind))
        # Without a past, names go from left to right.
        first = track[0, alike]
        last = first[np.lexsort((first[:, 0], first[:, PRESENCE] < 0.5))]
        last = last if before is None else before[alike]
        place, step = last[:, :PRESENCE].copy(), np.zeros((len(alike), 2))
        known = seen = last[:, PRESENCE] >= 0.5
        for time, row in enumerate(track):
            there = row[alike, PRESENCE] >= 0.5
            apart = np.square((place + step)[:, None] - row[alike, :PRESENCE]).sum(axis=2)
            cost = there * np.where(known[:, None], apart, _APPEARING)
            row[alike] = row[alike][order := linear_sum_assignment(cost)[1]]
            there, moved = there[order], row[alike, :PRESENCE] - place
            # What lies between `before` and the first frame is no motion.
            step = moved * (there & seen)[:, None] * (time > 0)
            place, known, seen = place + moved * there[:, None], known | there, there
    return track


def _held(track: Track) -> Track:
    """An absent keypoint keeps its last place and shape. Before it has any, they are 0."""
    there = track[..., PRESENCE] >= 0.5
    latest = np.maximum.accumulate(np.where(there, np.arange(len(track))[:, None], -1), axis=0)
    held = track[latest, np.arange(track.shape[1])] * (latest >= 0)[..., None]
    held[..., PRESENCE] = track[..., PRESENCE] * there
    return held
