"""Tells look-alikes apart between clips, and the two ends of a thing, by how poses go together.

A joint ties places and directions linearly, so the right labels keep a clip near the others.
"""

from collections.abc import Sequence
from itertools import islice, permutations, product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.observation.tracks.sprites import Sprite

Run = Float[np.ndarray, "row thing 3"]
_MOST_VARIANTS = 200
# In pixels.
_SLACK = 2.0


def features(poses: Run, sprites: Sequence[Sprite]) -> Float[np.ndarray, "row feature"]:
    """Return each thing's centre, and the way from there to its front."""
    reach = np.array([own.radii[0] * own.turns for own in sprites])
    front = reach * np.exp(1j * poses[..., 2])
    return np.dstack([poses[..., :2], front.real, front.imag]).reshape(len(poses), -1)


class Relabelling(NamedTuple):
    order: tuple[int, ...]
    flips: tuple[int, ...]

    def of(self, poses: Run) -> Run:
        return poses[:, self.order] + np.outer(self.flips, [0, 0, np.pi])


def relabellings(sprites: Sequence[Sprite]) -> list[Relabelling]:
    """Return those that pictures alone cannot rule out. The first changes nothing."""

    twins = np.array([[one.resembles(other) for other in sprites] for one in sprites])
    ends = [(0, 1) if own.two_ended or own.long else (0,) for own in sprites]
    count = range(len(sprites))
    orders = [own for own in islice(permutations(count), 5040) if twins[count, own].all()]
    return [Relabelling(*own) for own in islice(product(orders, product(*ends)), _MOST_VARIANTS)]


class Usual(NamedTuple):
    """The mean and the precision of the `features`."""

    mean: Float[np.ndarray, " feature"]
    precision: Float[np.ndarray, "feature feature"]

    @classmethod
    def of(cls, rows: Float[np.ndarray, "row feature"]) -> "Usual":
        rows = rows[np.isfinite(rows).all(axis=1)]
        mean = rows.sum(axis=0) / max(len(rows), 1)
        covariance = (rows - mean).T @ (rows - mean) / max(len(rows), 1)
        return cls(mean, np.linalg.inv(covariance + _SLACK**2 * np.eye(len(mean))))

    def strangeness(self, rows: Float[np.ndarray, "... row feature"]) -> np.ndarray:
        """Each row is judged by the things that show in it."""
        away, covariance = (
            rows.reshape(-1, len(self.mean)) - self.mean,
            np.linalg.inv(self.precision),
        )
        patterns, which = np.unique(np.isfinite(away), axis=0, return_inverse=True)
        squares = np.zeros(len(away))
        for k, seen in enumerate(patterns):
            own = away[which == k][:, seen].T
            squares[which == k] = np.sum(
                own * np.linalg.solve(covariance[seen][:, seen], own), axis=0
            )
        return np.log1p(squares).reshape(rows.shape[:-1]).mean(axis=-1)

    def best(self, poses: Run, sprites: Sequence[Sprite]) -> Relabelling:
        return min(
            relabellings(sprites),
            key=lambda own: self.strangeness(features(own.of(poses), sprites)),
        )


def agreed(runs: Sequence[Run], sprites: Sequence[Sprite]) -> tuple[list[Run], Usual]:
    """Label the clips like the first, those that are most like it first."""
    variants = relabellings(sprites)
    some = [own[np.linspace(0, len(own) - 1, 24).astype(int)] for own in runs]
    table = np.array([[features(one.of(own), sprites) for one in variants] for own in some])
    chosen = {0: 0}
    while True:
        usual = Usual.of(np.vstack([table[own] for own in chosen.items()]))
        if not (rest := [k for k in range(len(runs)) if k not in chosen]):
            return [variants[chosen[k]].of(own) for k, own in enumerate(runs)], usual
        strange = usual.strangeness(table[rest])
        for k in np.argsort(strange.min(axis=1))[: 1 + len(chosen) // 4]:
            chosen[rest[k]] = int(strange[k].argmin())
