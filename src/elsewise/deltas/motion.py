"""Which way things went between two pictures. A change of features does not say that."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from elsewise.core.footage import Footage, Frame, Frames, Size
from elsewise.observation.backbones.spec import Backbone, BackboneSpec, Rows

Grey = UInt8[np.ndarray, "height width"]

_CELLS = 7
WIDTH = 4 + 2 * _CELLS**2
# As shares of half the width: a flow and a whole thing's motion that are large, what counts as
# still, and how far a point may lie from its thing's motion.
_FLOW, _MOTION, _STILL, _APART = 0.012, 0.05, 0.012, 0.03
# Four numbers stand beside many.
_WEIGHT = 3.0
_POINTS, _LEAST_POINTS, _DISTINCT = 300, 5, 0.85
# The least side that the flow's pyramid takes.
_LEAST_SIDE = 32


def motion_between(before: Frame, after: Frame) -> Float[np.ndarray, " number"]:
    """Return the zoom, turn and shift of the largest thing that moves, and a coarse flow field.

    Swapping the pictures changes the sign.
    """
    if before.tobytes() > after.tobytes():
        return -motion_between(after, before)
    zoom = max(1.0, _LEAST_SIDE / min(before.shape[:2]))
    one, other = (
        cv2.resize(cv2.cvtColor(own, cv2.COLOR_RGB2GRAY), None, fx=zoom, fy=zoom)
        for own in (before, after)
    )
    flow = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    field = (flow.calc(one, other, None) - flow.calc(other, one, None)) / one.shape[1]  # type: ignore[call-overload]
    cells = cv2.resize(field, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA).ravel()
    return np.r_[_WEIGHT * np.arcsinh(_largest(one, other) / _MOTION), np.arcsinh(cells / _FLOW)]


def _largest(one: Grey, other: Grey) -> Float[np.ndarray, " 4"]:
    """That thing is the scene where the camera moves, and else perhaps an arm."""
    sift = cv2.SIFT.create(_POINTS, contrastThreshold=0.01)
    (here, own), (there, others) = (sift.detectAndCompute(grey, None) for grey in (one, other))
    if min(len(here), len(there)) < _LEAST_POINTS:
        return np.zeros(4)
    ends = [
        (here[best.queryIdx].pt, there[best.trainIdx].pt)
        for best, second in cv2.BFMatcher().knnMatch(own, others, k=2)
        if best.distance < _DISTINCT * second.distance
    ]
    middle = np.array(one.shape[::-1]) / 2
    points = (np.reshape(ends, (-1, 2, 2)) - middle) / middle[0]
    points = points[np.linalg.norm(points[:, 1] - points[:, 0], axis=1) > _STILL]
    if len(points) < _LEAST_POINTS:
        return np.zeros(4)
    found, agree = cv2.estimateAffinePartial2D(
        points[:, 0].copy(), points[:, 1].copy(), ransacReprojThreshold=_APART
    )
    if agree.sum() < _LEAST_POINTS:
        return np.zeros(4)
    forth = np.vstack([found, [0, 0, 1]])
    return ((forth - np.linalg.pinv(forth)) / 2).ravel()[[0, 1, 2, 5]].clip(-1, 1)


@dataclass(frozen=True)
class Stacked:
    """Footage of pairs, with each pair as one frame: its first picture above its second."""

    pairs: Footage

    @property
    def name(self) -> str:
        return self.pairs.name

    @property
    def size(self) -> Size:
        return 2 * self.pairs.size[0], self.pairs.size[1]

    @property
    def identity(self) -> str:
        return f"stacked {self.pairs.identity}"

    def __len__(self) -> int:
        return len(self.pairs) // 2

    def frames(self, size: Size) -> Iterator[Frame]:
        pictures = self.pairs.frames((size[0] // 2, size[1]))
        while both := list(islice(pictures, 2)):
            yield np.vstack(both)


class Motions(Backbone):
    """Reads `Stacked` pairs, so that their motions are cached as features are."""

    def __init__(self, size: Size) -> None:
        self.spec = BackboneSpec(kind="flow", size=(2 * size[0], size[1]), source="pairs")

    def features(self, frames: Frames) -> Rows:
        return np.array([motion_between(*np.split(own, 2)) for own in frames], np.float32)
