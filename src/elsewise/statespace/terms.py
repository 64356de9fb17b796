"""The terms that a state-space equation is a sum of.

Signals are numbered: the standardised variables, then the clock, then the hidden drives.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np


class Shape(IntEnum):
    """With x the signal, and a and b the numbers of its `Basis`. The values are stored."""

    LINE = 0
    # x held within [a, b], so that a power or a trend levels off outside the data.
    BOUNDED = 1
    # The same, where the data place the ends; and what that leaves of x.
    SATURATION = 2
    DEAD_BAND = 3
    # tanh(a (x - b))
    STEP = 4
    # Of a b x: a is the fundamental, b the harmonic.
    SINE = 5
    COSINE = 6
    # An angle's change since the row before, times a.
    TURN = 7
    # Whether x is at the level a, where no other lies within 1 / b.
    LEVEL = 8


class Basis(NamedTuple):
    """One signal at one lag, through one shape."""

    signal: int
    lag: int
    shape: Shape = Shape.LINE
    a: float = 0.0
    b: float = 0.0

    @property
    def reach(self) -> int:
        return self.lag + (self.shape == Shape.TURN)


class Regressor(NamedTuple):
    """A product of up to three bases in the equation of `effect`. Without any, its constant."""

    effect: int
    bases: tuple[Basis, ...] = ()

    @classmethod
    def line(cls, effect: int, signal: int, lag: int) -> "Regressor":
        return cls(effect, (Basis(signal, lag),))

    @property
    def linear(self) -> bool:
        plain = (Shape.LINE, Shape.TURN, Shape.LEVEL)
        return len(self.bases) < 2 and all(basis.shape in plain for basis in self.bases)

    def reshaped(self, **numbers: Any) -> "Regressor":
        return self._replace(bases=(self.bases[0]._replace(**numbers), *self.bases[1:]))


def shaped(shape: Shape, x: Any, a: Any, b: Any, xp: Any = np) -> Any:
    """Apply a shape in NumPy or torch (`xp`). For `TURN`, x is the change itself."""
    match shape:
        case Shape.BOUNDED | Shape.SATURATION:
            return xp.clip(x, a, b)
        case Shape.DEAD_BAND:
            return x - xp.clip(x, a, b)
        case Shape.STEP:
            return xp.tanh(a * (x - b))
        case Shape.SINE:
            return xp.sin(a * b * x)
        case Shape.COSINE:
            return xp.cos(a * b * x)
        case Shape.TURN:
            return a * x
        case Shape.LEVEL:
            return xp.clip(1 - b * abs(x - a), 0, 1)
    return x


def slopes(basis: Basis, x: np.ndarray, value: np.ndarray) -> Iterator[tuple[int, Any]]:
    """Yield each lag that a basis reads, with the derivative there."""
    _, lag, shape, a, b = basis
    match shape:
        case Shape.LINE:
            yield lag, 1.0
        case Shape.BOUNDED | Shape.SATURATION:
            yield lag, (value == x) * 1.0
        case Shape.DEAD_BAND:
            yield lag, (value != 0) * 1.0
        case Shape.STEP:
            yield lag, a * (1 - value**2)
        case Shape.SINE:
            yield lag, a * b * np.cos(a * b * x)
        case Shape.COSINE:
            yield lag, -a * b * np.sin(a * b * x)
        case Shape.TURN:
            yield from ((lag, a), (lag + 1, -a))
