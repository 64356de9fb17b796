"""Footage held in memory."""

import hashlib
from dataclasses import replace

import numpy as np
from PIL import Image
from safetensors.numpy import load, save

from elsewise.core.episodes import episodes_of
from elsewise.observation.backbones.registry import restore_backbone
from elsewise.observation.backbones.spec import BackboneSpec


class Clip:
    name = "the clip"

    def __init__(self, pictures):
        self.pictures, self.size, self.decodings = pictures, pictures.shape[1:3], 0
        self.identity = hashlib.sha256(pictures.tobytes()).hexdigest()

    def __len__(self):
        return len(self.pictures)

    def frames(self, size):
        self.decodings += 1
        for picture in self.pictures:
            yield np.asarray(Image.fromarray(picture).resize(size[::-1], Image.Resampling.BOX))


def noise(frames, size=(8, 8), seed=0):
    return Clip(np.random.default_rng(seed).integers(256, size=(frames, *size, 3), dtype=np.uint8))


def ball(places, side=64, radius=0.06):
    """A red ball before a grey slope. Places are (right, down), from 0 to 1."""
    down, right = (np.mgrid[:side, :side] + 0.5) / side
    distance = np.hypot(right - places[:, 0, None, None], down - places[:, 1, None, None])
    cover = np.clip((radius - distance) * side + 0.5, 0, 1)[..., None]
    pictures = cover * [230, 30, 30] + (1 - cover) * (90 + 80 * down[..., None])
    return Clip(pictures.astype(np.uint8))


def filmed(*clips, cameras=("video",)):
    episodes = episodes_of([np.zeros((len(clip), 0)) for clip in clips], [])
    layout = episodes.layout.model_copy(update={"cameras": cameras})
    return replace(episodes, layout=layout, footage=clips)


def assert_frozen(backbone):
    """Features depend on their own frame alone, and are the same after a save and a load."""
    frames = noise(3, backbone.size).pictures
    rows = backbone.features(frames)
    assert rows.dtype == np.float32 and rows.ndim == 2 and np.abs(rows[0] - rows[1]).max() > 0
    spec = BackboneSpec.model_validate_json(backbone.spec.model_dump_json())
    again = restore_backbone(spec, load(save(backbone.arrays)))
    assert np.abs(again.features(frames[1:2]) - rows[1]).max() < 1e-3 * rows.std()
    return rows
