"""The plainest backbone, and the size that frames are brought to."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frames, Size, fitted_size
from elsewise.perception.spec import Backbone, BackboneSpec, Rows

_MOST_CAMERAS = 3


@dataclass
class Pixels(Backbone):
    """RGB from 0 to 1."""

    spec: BackboneSpec

    def features(self, frames: Frames) -> Rows:
        return frames.reshape(len(frames), -1) / np.float32(255)


def frame_size(episodes: Episodes, side: int, multiple: int = 2) -> Size:
    """Return the footage's usual shape, with about `side` squared pixels for each camera."""
    usual = Counter(footage.size for footage in episodes.footage).most_common(1)[0][0]
    cameras = min(max(1, len(episodes.layout.cameras)), _MOST_CAMERAS)
    return fitted_size(usual, cameras * side**2, multiple)
