"""How the camera moved, from corners that move as one all over the picture."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float

from elsewise.core.footage import Frame, fitted_size

# Takes a frame's pixels to those of another picture.
Warp = Float[np.ndarray, "3 3"]
Points = Float[np.ndarray, "point 2"]

_PIXELS, _CORNERS, _LEAST_CORNERS = 320 * 240, 200, 8
# In pixels of the small picture: a corner that stands still, and one that agrees with a warp.
_STILL, _AGREES = 0.25, 0.8
# The share of the picture that corners must span to be the scene, and to show perspective.
_SPAN, _WIDE = 0.25, 0.5
# In levels of grey: contrast that is the codec's, and that is faint.
_CODEC, _FAINT = 1.0, 3.0
# Frames that are laid over each other must be this much sharper for a camera to have moved.
_SHARPER = 1.03
_FLOW: dict[str, Any] = {"winSize": (13, 13), "maxLevel": 3, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}


def carry(warp: Warp, points: Points) -> Points:
    moved = points @ warp[:, :2].T + warp[:, 2]
    return moved[..., :2] / moved[..., 2:]


def zoom(size: tuple[int, ...], to: tuple[int, ...]) -> Warp:
    """Pixels are counted by their centres, so the corner at -0.5 stays where it is."""
    y, x = to[0] / size[0], to[1] / size[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


class Camera:
    """Follows one clip, from a picture that all its frames are then warped to."""

    def __init__(self, first: Frame) -> None:
        size = first.shape[:2]
        self.size = fitted_size((size[0], size[1]), min(_PIXELS, size[0] * size[1]), 1)
        self.small = zoom(size, self.size)
        # From the key frame to the first, and to the latest.
        self.base, self.ahead = np.eye(3), np.eye(3)
        self._rest_on(self._detail(first))

    def _detail(self, frame: Frame) -> np.ndarray:
        """Local contrast, evened out, so that neither light nor one bright thing decides."""
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        grey = cv2.resize(grey, self.size[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
        detail = grey - cv2.blur(grey, (21, 21))
        detail -= detail.clip(-_CODEC, _CODEC)
        detail /= cv2.blur(np.abs(detail), (11, 11)) + _FAINT
        return cv2.convertScaleAbs(detail.clip(-2, 2), alpha=60, beta=128)

    def _rest_on(self, detail: np.ndarray) -> None:
        found = cv2.goodFeaturesToTrack(detail, _CORNERS, 0.02, max(self.size) / 32)
        self.key, self.corners = (
            detail,
            np.zeros((0, 2), np.float32) if found is None else found[:, 0],
        )
        self.held, self.most = detail, 0

    def see(self, frame: Frame) -> Warp:
        detail = self._detail(frame)
        if len(self.corners) >= _LEAST_CORNERS and not self._unmoved(detail):
            self._follow(detail)
        return np.linalg.inv(self.small) @ self.base @ np.linalg.inv(self.ahead) @ self.small

    def moved(self, frames: Sequence[Frame], warps: Sequence[Warp]) -> bool:
        """Whether these warps line some frames up better than they already lie.

        Before a plain wall, corners are the codec's or a thing's, and they feign a path.
        """
        plain = np.array([self._detail(own) for own in frames], np.float32) - 128
        small = (self.small @ own @ np.linalg.inv(self.small) for own in warps)
        laid = np.array(
            [
                cv2.warpPerspective(*own, self.size[::-1], borderValue=(np.nan,))
                for own in zip(plain, small, strict=True)
            ]
        )
        shared = np.isfinite(laid).all(axis=0)
        sharp = [np.sum(own.mean(axis=0)[shared] ** 2) for own in (laid, plain)]
        return bool(shared.mean() < 0.5 or sharp[0] > _SHARPER * sharp[1])

    def _unmoved(self, detail: np.ndarray) -> bool:
        """Most corners look as they did, which spares a tripod's frames the search."""
        x, y = carry(self.ahead, self.corners).round().astype(int).T
        at = y.clip(0, self.size[0] - 1), x.clip(0, self.size[1] - 1)
        change = cv2.blur(cv2.absdiff(detail, self.held), (5, 5))[at]
        contrast = cv2.blur(cv2.absdiff(self.held, np.full_like(detail, 128)), (5, 5))[at]
        return bool(np.mean(change <= 0.1 * contrast) > 0.5)

    def _follow(self, detail: np.ndarray) -> None:
        expected = carry(self.ahead, self.corners).astype(np.float32)
        found, kept, _ = cv2.calcOpticalFlowPyrLK(
            self.key, detail, self.corners, expected.copy(), **_FLOW
        )
        again = cv2.calcOpticalFlowPyrLK(detail, self.key, found, self.corners.copy(), **_FLOW)[0]
        sure = (kept[:, 0] > 0) & (np.linalg.norm(again - self.corners, axis=1) < _AGREES)
        old, new, self.held = self.corners[sure], found[sure], detail
        still = np.linalg.norm(new - expected[sure], axis=1) < _STILL
        warp, agree = self._common(old, new)
        # What moves as one over a small part of the picture is a thing, and not the scene.
        moved = self._span(old[agree]) > max(_SPAN, self._span(old[still & ~agree]))
        resting = still.sum() > (0.5 if (self.ahead == np.eye(3)).all() else 0.9) * agree.sum()
        if moved and not resting:
            self.ahead = warp
        self.most = max(self.most, int(agree.sum()))
        if agree.sum() <= 0.4 * self.most:
            self.base, self.ahead = self.base @ np.linalg.inv(self.ahead), np.eye(3)
            self._rest_on(detail)

    def _common(self, old: Points, new: Points) -> tuple[Warp, np.ndarray]:
        """Return the warp that most corners agree on, and which those are."""
        none = np.eye(3), np.zeros(len(old), bool)
        if len(old) < _LEAST_CORNERS:
            return none
        rigid, agree = cv2.estimateAffinePartial2D(old, new, ransacReprojThreshold=_AGREES)
        if rigid is None or agree.sum() < _LEAST_CORNERS:
            return none
        if agree.mean() < 0.8 and self._span(old) > _WIDE:
            tilted, more = cv2.findHomography(old, new, cv2.RANSAC, _AGREES)
            if tilted is not None and more.sum() > 1.3 * agree.sum() + _LEAST_CORNERS:
                return tilted, more[:, 0] > 0
        return np.vstack([rigid, [0, 0, 1]]), agree[:, 0] > 0

    def _span(self, points: Points) -> float:
        if len(points) < _LEAST_CORNERS / 2:
            return 0.0
        return cv2.contourArea(cv2.convexHull(points)) / (self.size[0] * self.size[1])
