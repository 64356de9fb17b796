"""Cholesky's factorisation of a block-tridiagonal matrix, by odd-even reduction.

Each level eliminates every other block at once, so a log of any length takes a few dozen batched
products where a Kalman filter would loop over its rows.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Blocks = Float[np.ndarray, "block size size"]
Vectors = Float[np.ndarray, "block size vector"]


class _Level(NamedTuple):
    # The inverse root of each eliminated block, and its whitened ties to both neighbours.
    unroot: Blocks
    before: Blocks
    after: Blocks


class Cholesky:
    """P = L L'. `below[k]` is the block left of `diagonal[k]`, and the first is zero."""

    def __init__(self, diagonal: Blocks, below: Blocks) -> None:
        self.levels: list[_Level] = []
        self.log_determinant = 0.0
        while len(diagonal):
            root, kept = np.linalg.cholesky(diagonal[::2]), len(diagonal) // 2
            self.log_determinant += 2 * np.log(root.diagonal(axis1=1, axis2=2)).sum()
            unroot = _lower_inverse(root)
            before, after = unroot @ below[::2], unroot[:kept] @ below[1::2].mT
            diagonal = diagonal[1::2] - after.mT @ after
            diagonal[: len(root) - 1] -= before[1:].mT @ before[1:]
            below = -after.mT @ before[:kept]
            self.levels.append(_Level(unroot, before, after))

    def whiten(self, vectors: Vectors) -> Vectors:
        """Return inv(L) @ vectors, with the blocks in their order of elimination."""
        white, first = np.empty_like(vectors), 0
        for unroot, before, after in self.levels:
            own = np.matmul(unroot, vectors[::2], out=white[first : first + len(unroot)])
            vectors = vectors[1::2] - after.mT @ own[: len(after)]
            vectors[: len(own) - 1] -= before[1:].mT @ own[1:]
            first += len(own)
        return white

    def colour(self, white: Vectors) -> Vectors:
        """Return inv(L') @ white. Of white noise, that is a draw with covariance inv(P)."""
        kept, stop = white[:0], len(white)
        for unroot, before, after in reversed(self.levels):
            own = white[stop - len(unroot) : stop].copy()
            own[: len(after)] -= after @ kept
            own[1:] -= before[1:] @ kept[: len(own) - 1]
            kept, stop = _interleaved(unroot.mT @ own, kept), stop - len(own)
        return kept

    def solve(self, vectors: Vectors) -> Vectors:
        return self.colour(self.whiten(vectors))

    def inverse(self) -> tuple[Blocks, Blocks]:
        """Return the blocks of inv(P) that lie where those of P do."""
        diagonal = below = self.levels[0].unroot[:0]
        for unroot, before, after in reversed(self.levels):
            count, kept = len(unroot), len(after)
            left, right = unroot[1:].mT @ before[1:], unroot[:kept].mT @ after
            with_left, with_right = np.zeros_like(unroot), -right @ diagonal
            with_left[1:] = -left @ diagonal[: count - 1]
            with_left[1:kept] -= right[1:] @ below[1:]
            with_right[1:] -= left[: max(kept - 1, 0)] @ below[1:].mT
            own = unroot.mT @ unroot
            own[1:] -= with_left[1:] @ left.mT
            own[:kept] -= with_right @ right.mT
            diagonal, below = _interleaved(own, diagonal), _interleaved(with_left, with_right.mT)
        return diagonal, below


def _interleaved(even: np.ndarray, odd: np.ndarray) -> np.ndarray:
    both = np.empty((len(even) + len(odd), *even.shape[1:]))
    both[::2], both[1::2] = even, odd
    return both


def _lower_inverse(lower: Blocks) -> Blocks:
    """LAPACK's general inverse takes several times as long on many small triangles."""
    size = lower.shape[1]
    if len(lower) * 4 < size or len(lower) < 16:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    for row in range(size):
        pivot = 1 / lower[:, row, row]
        inverse[:, row, row] = pivot
        earlier = lower[:, row, None, :row] @ inverse[:, :row, :row]
        inverse[:, row, :row] = earlier[:, 0] * -pivot[:, None]
    return inverse
