"""What every backbone offers, the size of its frames, and what a model folder remembers of one."""

import hashlib
from collections import Counter
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Float32
from pydantic import PositiveInt
from safetensors.numpy import save

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frames, Size, fitted_size
from elsewise.core.record import Record

Arrays = dict[str, np.ndarray]
Rows = Float32[np.ndarray, "frame feature"]
Tap = Literal["latents", "denoiser", "inversion", "layout", "texture"]

_MOST_CAMERAS = 3


class BackboneSpec(Record):
    """Equal specs give equal features."""

    # `diffusion` is trained on the user's clips; `diffusers` and `vit` are pretrained.
    # `patches` are those of a pretrained `source`, or without one of the pixels.
    kind: Literal[
        "colours", "pixels", "flow", "textures", "diffusion", "diffusers", "vit", "patches"
    ]
    # The height and width that frames are brought to.
    size: tuple[PositiveInt, PositiveInt]
    # A hub name or a folder.
    source: str = ""
    # Where a diffusion model is read, or that any pretrained one is pooled into textures.
    tap: Tap | None = None
    # The hub's commit, so that a later upload does not change the model.
    revision: str | None = None
    # The SHA-256 of the weights and their configs.
    digest: str = ""
    # The same of what a fit learned on top of pretrained weights.
    learned: str = ""

    @property
    def name(self) -> str:
        """What `backbone` calls it."""
        return (self.source or self.kind) + (f":{self.tap}" if self.tap else "")


class Backbone(Protocol):
    """A frozen map from frames to features."""

    spec: BackboneSpec
    # How many earlier frames a frame's features depend on.
    looks_back: int = 0
    # What it computes in, if that is less than float32.
    precision: str = ""

    @property
    def size(self) -> tuple[int, int]:
        return self.spec.size

    @property
    def arrays(self) -> Arrays:
        """The weights that a model folder must store, because they exist nowhere else."""
        return {}

    def features(self, frames: Frames) -> Rows:
        """Return a row for each of these consecutive frames. The first is repeated as padding."""


def digest_of(arrays: Arrays) -> str:
    return hashlib.sha256(save(dict(sorted(arrays.items())))).hexdigest()


def usual_size(episodes: Episodes) -> Size:
    return Counter(footage.size for footage in episodes.footage).most_common(1)[0][0]


def frame_size(episodes: Episodes, side: int, multiple: int = 2) -> Size:
    """Return the footage's usual shape, with about `side` squared pixels for each camera."""
    cameras = min(max(1, len(episodes.layout.cameras)), _MOST_CAMERAS)
    return fitted_size(usual_size(episodes), cameras * side**2, multiple)
