"""How well keypoints follow objects. NaN marks an object or a keypoint that is not there."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

Centres = Float[np.ndarray, "time object 2"]
Places = Float[np.ndarray, "time keypoint 2"]


@dataclass(frozen=True)
class Tracking:
    """The counts of CLEAR MOT (Bernardin and Stiefelhagen, 2008), summed over frames."""

    matches: int
    misses: int
    false_alarms: int
    switches: int
    distance: float

    @property
    def mota(self) -> float:
        """One, less the mistakes for each object and frame. It has no lower bound."""
        objects = self.matches + self.misses
        mistakes = self.misses + self.false_alarms + self.switches
        return 1 - mistakes / objects if objects else np.nan

    @property
    def motp(self) -> float:
        """The mean distance from an object to its match."""
        return self.distance / self.matches if self.matches else np.nan


def keypoint_mse(
    true: Float[np.ndarray, "time keypoint number"], predicted: Float[np.ndarray, "..."]
) -> float:
    """Return the mean squared error over places, presence and shape coefficients alike."""
    return float(np.mean(np.subtract(true, predicted, dtype=float) ** 2))


def distances(centres: Centres, places: Places) -> Float[np.ndarray, "time object keypoint"]:
    return np.linalg.norm(centres[:, :, None] - places[:, None], axis=-1)


def match_keypoints(apart: Float[np.ndarray, "object keypoint"]) -> Int[np.ndarray, " object"]:
    """Give each object a keypoint of its own, at the least distance in all.

    With too few to go round, the objects left over take their nearest, and so still count.
    """
    from scipy.optimize import linear_sum_assignment

    partners = apart.argmin(axis=1)
    objects, keypoints = linear_sum_assignment(apart)
    partners[objects] = keypoints
    return partners


def clear_mot(centres: Centres, places: Places, reach: float) -> Tracking:
    """Follow objects through a clip. A keypoint matches one that is no further than `reach`."""
    from scipy.optimize import linear_sum_assignment

    last: dict[int, int] = {}
    matches, switches, distance = 0, 0, 0.0
    for apart in distances(centres, places):
        near = apart <= reach
        pairs: dict[int, int] = {}
        # A match that still holds is kept, even where another keypoint is closer.
        for thing, keypoint in sorted(last.items()):
            if near[thing, keypoint]:
                pairs[thing] = keypoint
                near[thing], near[:, keypoint] = False, False
        costs = np.where(near, apart, reach * len(apart) + 1)
        for thing, keypoint in zip(*linear_sum_assignment(costs), strict=True):
            if near[thing, keypoint]:
                pairs[thing] = keypoint
                switches += int(last.get(thing, keypoint) != keypoint)
        last |= pairs
        matches += len(pairs)
        distance += sum(float(apart[pair]) for pair in pairs.items())
    objects, keypoints = (int(np.isfinite(own).all(axis=-1).sum()) for own in (centres, places))
    return Tracking(matches, objects - matches, keypoints - matches, switches, distance)
