"""Footage held in memory."""

import hashlib
from dataclasses import replace

import numpy as np
from PIL import Image

from elsewise.core.episodes import episodes_of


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
