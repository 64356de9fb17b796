"""An answer as video."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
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
    # Those that tracks are drawn over.
    recordings: Episodes | None = None

    def write(self, table: pl.DataFrame, path: PathLike) -> None:
        """Write a frame for each step of the answer, episode after episode."""
        from PIL import Image

        from elsewise.recordings import write_video

        size, period = self.observation.spec.frame_size, self.observation.layout.period
        if self.scene is not None:
            size = self.scene.shape[:2]
        elif size[0] * size[1] > _MOST_PIXELS:
            size = fitted_size(size, _MOST_PIXELS)
        frames = (
            np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BICUBIC))
            for frame in self._frames(table)
        )
        write_video(frames, path, 1 / period if period else UNTIMED_RATE)

    def _frames(self, table: pl.DataFrame) -> Iterator[Frame]:
        observation, recordings = self.observation, self.recordings
        for own in table.filter(pl.col("variable").is_in(observation.layout.states)).partition_by(
            "episode"
        ):
            states = own["mean"].to_numpy().reshape(-1, len(observation.layout.states))
            if recordings:
                footage = recordings.footage[recordings.ids.index(own["episode"][0])]
                yield from observation.over(footage, own["step"][0], states)
            else:
                yield from observation.render(states, self.scene)
