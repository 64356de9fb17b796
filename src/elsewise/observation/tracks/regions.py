"""Parts of a frame that may each be one thing."""

import cv2
import numpy as np
from jaxtyping import Float

from elsewise.observation.tracks.scene import Mask, Picture, change, distance

# No thing covers more of the picture than this.
_LARGEST = 0.25
# In pictures of this many pixels, lines of one pixel are strings, or else noise.
_FINE = 200 * 200


def changed(picture: Picture, plate: Picture) -> Mask:
    """Return what clearly differs from the plate, without faint shadows beside stronger things."""
    apart, moved = distance(picture, plate), change(picture, plate) > 1.5
    reach = 2 * (max(moved.shape) // 80) + 3
    moved &= apart > 0.3 * cv2.dilate(apart * moved, np.ones((reach, reach), np.uint8))
    found: np.ndarray = moved.astype(np.uint8)
    square = np.ones((3, 3), np.uint8)
    if found.size > _FINE:
        found = cv2.morphologyEx(found, cv2.MORPH_OPEN, square)
    return cv2.morphologyEx(found, cv2.MORPH_CLOSE, square) > 0


def flooded(picture: Picture, place: Float[np.ndarray, " 2"], tolerance: float) -> Mask | None:
    """Return what is joined to a place by colours like its own, unless that is the scene."""
    x, y = np.round(place).astype(int)
    colour = np.median(picture[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2], axis=(0, 1))
    alike: np.ndarray = (distance(picture, colour) < tolerance).astype(np.uint8)
    if alike.size > _FINE:
        alike = cv2.morphologyEx(alike, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    return part_at(alike > 0, place, 1)


def part_at(mask: Mask, place: Float[np.ndarray, " 2"], slack: float) -> Mask | None:
    """Return the connected part at a place, or within `slack` of it."""
    y, x = np.nonzero(mask)
    apart = np.hypot(x - place[0], y - place[1])
    if not (apart <= slack).any():
        return None
    parts = cv2.connectedComponents(mask.astype(np.uint8))[1]
    found = parts == parts[y[apart.argmin()], x[apart.argmin()]]
    return found if found.mean() < _LARGEST else None


def is_ghost(picture: Picture, plate: Picture, mask: Mask) -> bool:
    """Whether its outline is sharper in the plate: the thing is there, and has left this frame."""
    square = np.ones((3, 3), np.uint8)
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    box = slice(max(y - 2, 0), y + height + 2), slice(max(x - 2, 0), x + width + 2)
    rim = cv2.morphologyEx(mask[box].astype(np.uint8), cv2.MORPH_GRADIENT, square) > 0
    own, behind = (
        cv2.morphologyEx(one[box], cv2.MORPH_GRADIENT, square)[rim, :3].mean()
        for one in (picture, plate)
    )
    return bool(own < 0.8 * behind)
