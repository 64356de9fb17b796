"""An answer as video."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from elsewise.core.footage import Frame, Size, fitted_size
from elsewise.core.storage import PathLike

if TYPE_CHECKING:
    from elsewise.perception.painter import Painter

VIDEOS = (".mp4", ".gif")
# Pictures are painted at about 96 pixels a side, so more than this only makes a larger file.
_MOST_PIXELS = 640 * 360
_UNTIMED_RATE = 10.0


@dataclass(frozen=True, eq=False)
class Film:
    painter: "Painter"
    # The recordings' own size, and their seconds per frame if known.
    size: Size
    interval: float | None

    def write(self, table: pl.DataFrame, path: PathLike) -> None:
        """Write a frame for each step of the answer, episode after episode."""
        from elsewise.recordings import write_video

        states = table["mean"].to_numpy().reshape(-1, table["variable"].n_unique())
        frames = self._frames(states[:, : len(self.painter.centre)])
        write_video(frames, path, 1 / self.interval if self.interval else _UNTIMED_RATE)

    def _frames(self, states: np.ndarray) -> Iterator[Frame]:
        from PIL import Image

        height, width = self.size
        if height * width > _MOST_PIXELS:
            height, width = fitted_size(self.size, _MOST_PIXELS)
        for state in states:
            picture = Image.fromarray(self.painter.paint(state[None])[0])
            yield np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
