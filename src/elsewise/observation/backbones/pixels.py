"""The plainest backbone."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.footage import Frames
from elsewise.observation.backbones.spec import Backbone, BackboneSpec, Rows


@dataclass
class Pixels(Backbone):
    """RGB from 0 to 1."""

    spec: BackboneSpec

    def features(self, frames: Frames) -> Rows:
        return frames.reshape(len(frames), -1) / np.float32(255)
