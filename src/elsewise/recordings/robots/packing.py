"""Finds the picture in an observation of bytes: colours first or last, alone or in a stack."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.footage import Size
from elsewise.core.limits import MAX_VARIABLES

_COLOURS = (1, 3, 4)
# Minari's own bound for taking a matrix as an image.
_LEAST_SIDE = 32
_PROBES = 8
_PROBED_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Packing:
    """An observation as planes of pixels, of which `count` from `first` on are its picture."""

    shape: tuple[int, ...]
    colours_last: bool
    first: int = 0
    count: int = 1

    @classmethod
    def of(cls, shape: Sequence[int]) -> "Packing | None":
        """Go by the shape alone, in which a stack's newest frame is the last, as in Gymnasium."""
        shape = tuple(shape)
        if len(shape) == 2:
            return cls(shape, False) if min(shape) >= _LEAST_SIDE else None
        if len(shape) == 3 and (shape[2] in _COLOURS or shape[0] in _COLOURS):
            packing = cls(shape, shape[2] in _COLOURS)
            if packing.colours_last or shape[0] != 4:
                return replace(packing, count=packing.depth)
            return replace(packing, first=3)
        if len(shape) not in (3, 4) or math.prod(shape) <= MAX_VARIABLES:
            return None
        packing = cls(shape, shape[-1] < shape[-3])
        colours = shape[-1 if packing.colours_last else -3]
        if len(shape) == 3 and colours < min(*packing.size, _LEAST_SIDE):
            colours = 1 if colours % 3 else 3
        elif len(shape) == 3 or colours not in _COLOURS:
            return None
        return replace(packing, first=packing.depth - colours, count=colours)

    @property
    def size(self) -> Size:
        height, width = self.shape[-3:-1] if self.colours_last else self.shape[-2:]
        return height, width

    @property
    def depth(self) -> int:
        return math.prod(self.shape) // math.prod(self.size)

    def planes(self, observation: np.ndarray) -> np.ndarray:
        pixels = observation.reshape(self.shape)
        return (np.moveaxis(pixels, -1, -3) if self.colours_last else pixels).reshape(
            -1, *self.size
        )

    def picture(self, observation: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.planes(observation)[self.first : self.first + self.count], 0, -1)

    def settled(
        self, key: str, steps: int, load: Callable[[int, int], np.ndarray], notes: list[str]
    ) -> "Packing":
        """Look at some steps: in a stack, each frame moves one place on from step to step."""
        probes = min(_PROBES, steps - 1, _PROBED_BYTES // (2 * math.prod(self.shape)))
        starts = np.linspace(0, steps - 2, max(probes, 0) * (self.depth > 1)).astype(int).tolist()
        pairs = [[self.planes(own) for own in load(start, start + 2)] for start in starts]
        found = self._shifted(pairs) or self
        if found.count < found.depth:
            notes.append(
                f"'{key}', shaped {self.shape}, is read as a stack of {found.depth // found.count} "
                f"frames. Each row shows the {'last' if found.first else 'first'}, as the newest."
            )
        return found

    def _shifted(self, pairs: Sequence[Sequence[np.ndarray]]) -> "Packing | None":
        for count in (own for own in (1, 3) if own < self.depth and self.depth % own == 0):
            older, newer = slice(None, -count), slice(count, None)
            # Equal frames, as in a still scene or a grey one in RGB, show nothing.
            telling = [(a, b) for a, b in pairs if not np.array_equal(b[older], b[newer])]
            for first, was, now in ((self.depth - count, newer, older), (0, older, newer)):
                if 2 * sum(np.array_equal(a[was], b[now]) for a, b in telling) > len(telling):
                    return replace(self, first=first, count=count)
        return None
