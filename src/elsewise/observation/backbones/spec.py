"""What every backbone offers, and what a model folder remembers of one."""

import hashlib
from typing import Literal, Protocol

import numpy as np
from jaxtyping import Float32
from pydantic import PositiveInt
from safetensors.numpy import save

from elsewise.core.footage import Frames
from elsewise.core.record import Record

Arrays = dict[str, np.ndarray]
Rows = Float32[np.ndarray, "frame feature"]
Tap = Literal["latents", "denoiser", "inversion"]


class BackboneSpec(Record):
    """Equal specs give equal features."""

    # `diffusion` is trained on the user's clips; `diffusers` and `vit` are pretrained.
    # `patches` are those of a pretrained `source`, or without one of the pixels.
    kind: Literal["colours", "pixels", "flow", "diffusion", "diffusers", "vit", "patches"]
    # The height and width that frames are brought to.
    size: tuple[PositiveInt, PositiveInt]
    # A hub name or a folder.
    source: str = ""
    # Where a diffusion model is read.
    tap: Tap | None = None
    # The hub's commit, so that a later upload does not change the model.
    revision: str | None = None
    # The SHA-256 of the weights and their configs.
    digest: str = ""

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
