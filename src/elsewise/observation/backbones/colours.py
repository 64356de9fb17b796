"""Where each colour that moves lies in the picture.

A moving thing's place is a very curved function of its pixels, and an almost linear one of the
centre of its colour. That is precise to a small part of a pixel, which velocities need.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Float32
from scipy.cluster.vq import kmeans2
from scipy.special import softmax

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frames
from elsewise.core.split import Mask
from elsewise.observation.backbones.moments import moments, patterns
from elsewise.observation.backbones.spec import (
    Arrays,
    Backbone,
    BackboneSpec,
    Rows,
    digest_of,
    frame_size,
)
from elsewise.observation.frames import pick_rows, read_frames
from elsewise.training.progress import Progress

_SIDE, _COLOURS, _SAMPLED_FRAMES = 128, 24, 200
# A pixel starts to count at the first distance from the background, and counts fully at the second.
_NOISE, _CLEAR = 8.0, 72.0
# Soft borders between colours keep shading and compression from moving pixels across them.
_BRIGHTNESS, _SOFTNESS = 0.8, 0.12
_LEVELS = 32
# The light is judged on every so-manieth pixel, and on levels raised above a camera's noise.
_PROBES, _DARK = 31, np.float32(16)


@dataclass
class Colours(Backbone):
    """Each colour's area, centre, spread and skew, among pixels that differ from the background."""

    spec: BackboneSpec
    background: Float32[np.ndarray, "pixel 3"]
    palette: Float32[np.ndarray, "colour 4"]

    @property
    def arrays(self) -> Arrays:
        return {"background": self.background, "palette": self.palette}

    def features(self, frames: Frames) -> Rows:
        return moments(np.stack([self._sums(frame.reshape(-1, 3)) for frame in frames]))

    def _sums(self, pixels: np.ndarray) -> Float32[np.ndarray, "colour pattern"]:
        weight = _unlike(pixels, self.background)
        moving = np.flatnonzero(weight)
        level = (pixels.take(moving, axis=0) // (256 // _LEVELS)).astype(np.intp)
        shares = self._shares.take(level @ [_LEVELS**2, _LEVELS, 1], axis=0)
        return shares.T @ (patterns(self.size).take(moving, axis=0) * weight[moving, None])

    @cached_property
    def _shares(self) -> Float32[np.ndarray, "level colour"]:
        """How each coarse RGB value divides among the palette's colours."""
        levels = (np.indices((_LEVELS,) * 3).reshape(3, -1).T + 0.5) / _LEVELS
        distance = np.square(chromaticity(levels, _BRIGHTNESS)[:, None] - self.palette).sum(axis=-1)
        shares = softmax(-distance / (2 * _SOFTNESS**2), axis=1)
        # Even a trace of a large thing would outweigh a small one of another colour.
        return np.ascontiguousarray((shares - 0.02).clip(0), np.float32)


def learn_colours(episodes: Episodes, training: Mask, seed: int, progress: Progress) -> Colours:
    """Take the background and the palette from a sample of the frames."""
    size, rng = frame_size(episodes, _SIDE), np.random.default_rng(seed)
    rows = pick_rows(episodes, training, _SAMPLED_FRAMES, rng)
    frames = read_frames(episodes, rows, size, progress).reshape(len(rows), -1, 3)
    background = np.median(frames, axis=0).astype(np.float32)
    total = np.cumsum([_unlike(frame, background) ** 2 + 1e-9 for frame in frames], dtype=float)
    drawn = frames.reshape(-1, 3)[np.searchsorted(total, rng.random(10_000) * total[-1])]
    palette = _cluster(chromaticity(drawn / 255, _BRIGHTNESS), rng)
    arrays = {"background": background, "palette": palette}
    return Colours(BackboneSpec(kind="colours", size=size, digest=digest_of(arrays)), **arrays)


def _unlike(pixels: np.ndarray, background: np.ndarray) -> Float32[np.ndarray, " pixel"]:
    """Weigh each pixel by its distance from the background, in this frame's light."""
    light = np.median((pixels[::_PROBES] + _DARK) / (background[::_PROBES] + _DARK), axis=0)
    lit = (background + _DARK) * light - _DARK
    distance = np.sqrt(np.square(pixels - lit) @ np.ones(3, np.float32))
    return ((distance - _NOISE) / (_CLEAR - _NOISE)).clip(0, 1)


def chromaticity(rgb: Float[np.ndarray, "pixel 3"], weight: float) -> Float[np.ndarray, "pixel 4"]:
    """Return each channel's share, which tends to grey in the dark, and the weighted brightness."""
    total = rgb.sum(axis=1, keepdims=True)
    return np.hstack([(rgb + 0.05) / (total + 0.15), total * (weight / 3)])


def _cluster(hues: np.ndarray, rng: np.random.Generator) -> Float32[np.ndarray, "colour 4"]:
    # A drawing may have fewer colours than the palette has places.
    blurred = hues + rng.normal(0, _SOFTNESS / 10, hues.shape)
    with warnings.catch_warnings(action="ignore"):
        return kmeans2(blurred, _COLOURS, iter=25, minit="++", seed=rng)[0].astype(np.float32)
