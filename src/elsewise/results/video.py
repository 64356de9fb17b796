"""An answer as video."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from elsewise.core.footage import Frame, fitted_size
from elsewise.core.observation import Observation
from elsewise.core.storage import PathLike

VIDEOS = (".mp4", ".gif")
# States are decoded at about 96 pixels a side, so more than this only makes a larger file.
_MOST_PIXELS = 640 * 360
UNTIMED_RATE = 10.0


@dataclass(frozen=True, eq=False)
class VideoAnswer:
    observation: Observation
    # The picture to draw in, at its own size.
    scene: Frame | None = None

    def write(self, table: pl.DataFrame, path: PathLike) -> None:
        """Write a frame for each step of the answer, episode after episode."""
        from PIL import Image

        from elsewise.recordings import write_video

        size, period = self.observation.spec.frame_size, self.observation.layout.period
        if self.scene is not None:
            size = self.scene.shape[:2]
        elif size[0] * size[1] > _MOST_PIXELS:
            size = fitted_size(size, _MOST_PIXELS)
        states = table["mean"].to_numpy().reshape(-1, table["variable"].n_unique())
        frames = (
            np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BICUBIC))
            for frame in self.observation.render(states, self.scene)
        )
        write_video(frames, path, 1 / period if period else UNTIMED_RATE)
