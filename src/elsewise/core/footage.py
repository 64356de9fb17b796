"""The pictures that go with an episode's rows. They are decoded when asked for, never held."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from jaxtyping import UInt8

Frame = UInt8[np.ndarray, "height width 3"]
Frames = UInt8[np.ndarray, "frame height width 3"]
# Height, then width.
Size = tuple[int, int]


class Footage(Protocol):
    """One upright RGB frame for each row of one episode. Several cameras stand side by side."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def size(self) -> Size:
        """The size that a player would show."""

    @property
    def identity(self) -> str:
        """Text that changes whenever the frames do, so that it can key a cache."""

    def __len__(self) -> int: ...

    def frames(self, size: Size) -> Iterator[Frame]:
        """Yield every frame in order, averaged down or stretched to `size`.

        A frame that cannot be had is an `ElsewiseError` that names the file.
        """


def fitted_size(size: Size, pixels: int, multiple: int = 2) -> Size:
    """Return a size of the same shape with about this many pixels, in whole multiples."""
    zoom = (pixels / (size[0] * size[1])) ** 0.5
    height, width = (max(1, round(side * zoom / multiple)) * multiple for side in size)
    return height, width
