"""Where each kind of a UNet's early activations lies, among those that differ from the scene's.

Averaged into cells, activations hardly change as a small thing moves within one. Deep layers have
few cells to begin with.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32
from scipy.cluster.vq import kmeans2
from scipy.special import softmax

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frames
from elsewise.core.split import Mask
from elsewise.observation.backbones.diffusion import Diffusion
from elsewise.observation.backbones.moments import moments, patterns
from elsewise.observation.backbones.spec import Arrays, Backbone, BackboneSpec, Rows, digest_of
from elsewise.observation.frames import pick_rows, read_frames
from elsewise.training.progress import Progress

Cells = Float32[np.ndarray, "frame cell channel"]
_KINDS, _SAMPLED_FRAMES, _DRAWN, _BATCH = 24, 64, 6000, 8
# As shares of a frame's usual largest change: where a cell starts to count, and counts fully.
_NOISE, _CLEAR, _SOFTNESS = 0.1, 0.8, 0.3


@dataclass
class EarlyLayout(Backbone):
    spec: BackboneSpec
    network: Diffusion
    background: Float32[np.ndarray, "height width channel"]
    # Directions of change, and its usual largest size.
    kinds: Float32[np.ndarray, "kind channel"]
    largest: Float32[np.ndarray, " one"]

    @property
    def arrays(self) -> Arrays:
        return {"background": self.background, "kinds": self.kinds, "largest": self.largest}

    def features(self, frames: Frames) -> Rows:
        shapes, sums = patterns(self.background.shape[:2]), []
        for first in range(0, len(frames), _BATCH):
            for change in _changes(
                self.network.early(frames[first : first + _BATCH]), self.background
            ):
                size = np.linalg.norm(change, axis=1)
                weight = _weights(size / self.largest)
                cells = np.flatnonzero(weight)
                near = 2 * (change[cells] / size[cells, None]) @ self.kinds.T - np.sum(
                    self.kinds**2, 1
                )
                shares = (softmax(near / _SOFTNESS, axis=1) - 0.02).clip(0)
                sums.append(shares.T @ (shapes[cells] * weight[cells, None]))
        return moments(np.array(sums, np.float32))


def _changes(maps: np.ndarray, background: np.ndarray) -> Cells:
    """A network normalises over the whole picture, which shifts all cells alike."""
    change = (maps - background).reshape(len(maps), -1, maps.shape[3])
    return change - np.median(change[:, ::17], axis=1, keepdims=True)


def _weights(sizes: np.ndarray) -> np.ndarray:
    return ((sizes - _NOISE) / (_CLEAR - _NOISE)).clip(0, 1)


def learn_layout(
    network: Diffusion, episodes: Episodes, training: Mask, seed: int, progress: Progress
) -> EarlyLayout:
    rng = np.random.default_rng(seed)
    frames = read_frames(
        episodes, pick_rows(episodes, training, _SAMPLED_FRAMES, rng), network.size, progress
    )
    maps = np.concatenate(
        [network.early(own) for own in np.split(frames, range(_BATCH, len(frames), _BATCH))]
    )
    changes = _changes(maps, background := np.median(maps, axis=0))
    sizes = np.linalg.norm(changes, axis=2) + 1e-12
    largest = np.median(sizes.max(axis=1), keepdims=True)
    total = np.cumsum(_weights(sizes / largest) ** 2 + 1e-9, dtype=float)
    drawn = np.unravel_index(np.searchsorted(total, rng.random(_DRAWN) * total[-1]), sizes.shape)
    directions = changes[drawn] / sizes[drawn][:, None] + rng.normal(
        0, 1e-3, (_DRAWN, maps.shape[3])
    )
    with warnings.catch_warnings(action="ignore"):
        kinds = kmeans2(directions, _KINDS, iter=15, minit="++", seed=rng)[0].astype(np.float32)
    arrays = {"background": background, "kinds": kinds, "largest": largest}
    return EarlyLayout(
        network.spec.model_copy(update={"learned": digest_of(arrays)}), network, **arrays
    )
