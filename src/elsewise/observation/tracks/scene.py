"""The scene without what moves in it, and frames as they compare with that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from elsewise.core.footage import Frame, Size
from elsewise.observation.tracks.camera import Warp

# Colours from 0 to 255. In a frame, the last channel is 1 where the camera saw the scene.
Picture = Float[np.ndarray, "height width 4"]
Mask = Bool[np.ndarray, "height width"]

_LIT_POINTS, _DARK = 24, 15.0
# The least difference of colour that counts, and what an edge adds for each level per pixel.
_LEAST_CHANGE, _JITTER = 10.0, 0.5


def placed(frame: Frame, warp: Warp, size: Size) -> Picture:
    """Lay a frame on the scene's canvas."""
    picture = cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA)
    if frame.shape[:2] != size or np.abs(warp - np.eye(3)).max() > 1e-9:
        picture = cv2.warpPerspective(picture, warp, size[::-1])
    found = picture.astype(np.float32)
    found[..., 3] = picture[..., 3] == 255
    return found


def relit(picture: Picture, like: np.ndarray) -> Picture:
    """Undo a change of light that is even, or that slopes across the picture."""
    step = max(1, min(picture.shape[:2]) // _LIT_POINTS)
    own, wanted = picture[::step, ::step], like[::step, ::step, :3]
    seen = own[..., 3] > 0
    ratios = np.log((wanted[seen] + _DARK) / (own[seen, :3] + _DARK))
    if len(ratios) < 12 or np.quantile(np.abs(ratios), 0.6) < 0.01:
        return picture
    y, x = np.nonzero(seen)
    places = np.column_stack([np.ones(len(x)), x / seen.shape[1], y / seen.shape[0]])
    slopes = np.vstack([np.median(ratios, axis=0), np.zeros((2, 3))])
    for _ in range(2):
        left = np.abs(ratios - places @ slopes).max(axis=1)
        alike = left <= 2 * np.median(left)
        slopes = np.linalg.lstsq(places[alike], ratios[alike], rcond=None)[0]
    y, x = (np.indices((8, 8)) + 0.5) / 8
    gains: np.ndarray = np.ones((8, 8, 4), np.float32)
    gains[..., :3] = np.exp(slopes[0] + x[..., None] * slopes[1] + y[..., None] * slopes[2])
    gains = cv2.resize(gains, picture.shape[1::-1])
    return cv2.add(cv2.multiply(picture, gains), (gains - 1) * _DARK)


def distance(one: np.ndarray, other: np.ndarray) -> Float[np.ndarray, "..."]:
    """Return how far apart colours are."""
    # Whole rows of four channels subtract several times as fast as three of them.
    apart = one - other if one.shape[-1] == other.shape[-1] else one[..., :3] - other[..., :3]
    apart *= apart
    return np.sqrt(apart[..., 0] + apart[..., 1] + apart[..., 2])


def _sorted(stack: np.ndarray) -> np.ndarray:
    """Sort along the first axis by odd-even exchanges, which is ten times as fast as `np.sort`."""
    for turn in range(len(stack)):
        one, other = stack[turn % 2 : -1 : 2], stack[turn % 2 + 1 :: 2]
        one[:], other[:] = np.minimum(one, other), np.maximum(one, other)
    return stack


@dataclass(frozen=True, eq=False)
class Scene:
    background: UInt8[np.ndarray, "height width 3"]
    # The usual distance of a frame's colours from it.
    noise: Float[np.ndarray, ""]

    @classmethod
    def of(cls, pictures: Sequence[Picture], covered: Sequence[Mask] = ()) -> "Scene":
        """Take each pixel's median where it is not `covered`, and paint in what never shows."""
        hidden = np.array([own[..., 3] == 0 for own in pictures])
        hidden |= np.array(covered) if covered else False
        # Hidden values are sorted to the end.
        stack = np.array(
            [cv2.cvtColor(cv2.convertScaleAbs(own), cv2.COLOR_RGBA2RGB) for own in pictures]
        )
        some = stack[:, ::4, ::4].astype(np.float32)
        stack[hidden] = 255
        count = np.sum(~hidden, axis=0)
        middle = (count // 2).clip(max=len(stack) - 1)[None, ..., None]
        background = np.take_along_axis(_sorted(stack), middle, axis=0)[0]
        if not count.all():
            background = painted_in(background, count == 0)
        apart = distance(some, background[::4, ::4])
        return cls(background, np.array(np.median(np.r_[0, apart[~hidden[:, ::4, ::4]]])))

    def without_loiterers(self, pictures: Sequence[Picture]) -> "Scene":
        """Where the median stands out from its surroundings and some frames do not, take those."""
        around = cv2.medianBlur(self.background, min(2 * (max(self.size) // 8) + 1, 255))
        y, x = np.nonzero(distance(self.plate, around) > 4 * _LEAST_CHANGE)
        values = np.array([own[y, x] for own in pictures])
        plain = distance(values, around[y, x]) < 0.3 * distance(self.plate[y, x], around[y, x])
        count = np.sum(plain := plain & (values[..., 3] > 0), axis=0)
        mean = np.sum(values[..., :3] * plain[..., None], axis=0) / count.clip(1)[:, None]
        found = np.zeros(self.size, bool)
        found[y, x] = count >= max(2, 0.12 * len(pictures))
        # An edge that shivers is a thin line.
        solid = ndimage.binary_dilation(
            ndimage.binary_opening(found, np.ones((3, 3))), iterations=2
        )
        background, chosen = self.background.copy(), (solid & found)[y, x]
        background[y[chosen], x[chosen]] = mean[chosen].round()
        return Scene(background, self.noise)

    def cleared(self, pictures: Sequence[Picture], covered: Sequence[Mask]) -> "Scene":
        """Take out things that rested for so long that they are in the median."""
        often = np.mean(covered, axis=0) > 0.25
        if not often.any():
            return self
        background, never = self.background.copy(), np.all(covered, axis=0)
        x, y, width, height = cv2.boundingRect(often.astype(np.uint8))
        box = slice(y, y + height), slice(x, x + width)
        views, masks = [own[box] for own in pictures], [own[box] for own in covered]
        anew, thing = (Scene.of(views, own).plate for own in (masks, [~own for own in masks]))
        # The other frames may show it too, where it was missed.
        rested = distance(anew, thing) >= distance(self.plate[box], thing)
        chosen = (often & ~never)[box] & rested
        background[box][chosen] = anew[chosen, :3]
        if never.any():
            # What is left of a thing beside the gap must not be painted into it.
            colour = np.median(self.background[never], axis=0)
            alike = distance(background, colour) < 4 * _LEAST_CHANGE
            parts = ndimage.label(never | ndimage.binary_opening(alike, np.ones((3, 3))))[0]
            rest = np.isin(parts, parts[never])
            never = (
                ndimage.binary_dilation(rest, iterations=2)
                if rest.sum() < 2 * often.sum()
                else never
            )
            background = painted_in(background, never)
        return Scene(background, self.noise)

    @property
    def size(self) -> Size:
        return self.background.shape[0], self.background.shape[1]

    @cached_property
    def plate(self) -> Picture:
        """The last channel is the difference that is no more than noise."""
        background = self.background.astype(np.float32)
        edges = cv2.morphologyEx(background, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        tolerance = _LEAST_CHANGE + 2 * self.noise + _JITTER * distance(edges, 0 * edges) / 2
        return np.dstack([background, tolerance]).astype(np.float32)

    def view(self, frame: Frame, warp: Warp) -> Picture:
        return relit(placed(frame, warp, self.size), self.background)


def painted_in(background: np.ndarray, unknown: Mask) -> np.ndarray:
    return cv2.inpaint(
        np.ascontiguousarray(background), unknown.astype(np.uint8), 3, cv2.INPAINT_NS
    )


def change(picture: Picture, plate: Picture) -> Float[np.ndarray, "height width"]:
    """Return how far a frame is from the plate, in tolerances."""
    return distance(picture, plate) / plate[..., 3] * picture[..., 3]
