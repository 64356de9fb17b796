"""An answer as video."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from elsewise.core.footage import Frame, Size, fitted_size
from elsewise.core.storage import PathLike

VIDEOS = (".mp4", ".gif")
# Pictures are painted at about 96 pixels a side, so more than this only makes a larger file.
_MOST_PIXELS = 640 * 360
_UNTIMED_RATE = 10.0


@dataclass(frozen=True, eq=False)
class VideoAnswer:
    # Gives a frame, of any size, for each row of states.
    draw: Callable[[np.ndarray], Iterator[Frame]]
    size: Size
    # Seconds per frame, if known.
    interval: float | None

    def write(self, table: pl.DataFrame, path: PathLike) -> None:
        """Write a frame for each step of the answer, episode after episode."""
        from elsewise.recordings import write_video

        states = table["mean"].to_numpy().reshape(-1, table["variable"].n_unique())
        write_video(
            self._frames(states), path, 1 / self.interval if self.interval else _UNTIMED_RATE
        )

    def _frames(self, states: np.ndarray) -> Iterator[Frame]:
        from PIL import Image

        for frame in self.draw(states):
            yield np.asarray(
                Image.fromarray(frame).resize(self.size[::-1], Image.Resampling.BICUBIC)
            )


def decoded_size(recorded: Size) -> Size:
    """Return the size for frames that are painted from states alone."""
    large = recorded[0] * recorded[1] > _MOST_PIXELS
    return fitted_size(recorded, _MOST_PIXELS) if large else recorded
