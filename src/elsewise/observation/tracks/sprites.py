"""A thing as a rigid cut-out, and how much better it explains a frame than what lies behind it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from elsewise.observation.tracks.scene import Mask, Picture, distance

# Its centre's x and y, and the angle of its long axis from x towards y.
Pose = Float[np.ndarray, " 3"]
Poses = Float[np.ndarray, "pose 3"]

_POINTS, _HALO_POINTS, _LEAST_AREA = 384, 128, 5
# A colour this far off matches by half. A mismatch costs this much more than a match can gain.
USUAL_SPREAD, _MISMATCH = 25.0, 1.1
# The likeness at which pictures cannot tell two things apart. One may be cut out half hidden.
_ALIKE, _MOSTLY = 0.8, 0.65
_OUTSIDE, _HALO, _OUTLINE, _GLOW = -0.2, 0.6, 0.7, 0.3


class Samples(NamedTuple):
    """Points of a sprite, in an order in which the first few serve a rough search."""

    places: Float[np.ndarray, "point 2"]
    colours: Float[np.ndarray, "point 4"]
    weights: Float[np.ndarray, " point"]
    # These lie just outside it.
    halo: Bool[np.ndarray, " point"]
    spread: float = USUAL_SPREAD

    def first(self, count: int) -> "Samples":
        places, colours, weights, halo, spread = self
        return Samples(places[:count], colours[:count], weights[:count], halo[:count], spread)

    def read(self, picture: np.ndarray, poses: Poses) -> Float[np.ndarray, "pose point channel"]:
        x, y, angle = poses.T.astype(np.float32)[..., None]
        (along, across), cos, sin = self.places.T, np.cos(angle), np.sin(angle)
        at = x + cos * along - sin * across, y + sin * along + cos * across
        return cv2.remap(picture, *at, cv2.INTER_LINEAR)

    def gains(
        self, picture: Picture, plate: Picture, poses: Poses
    ) -> Float[np.ndarray, "pose point"]:
        return gain(self.read(picture, poses), self.read(plate, poses), self.colours, self.spread)

    def score(self, gains: Float[np.ndarray, "... point"]) -> np.ndarray:
        """Return 1 for a perfect match against a clear contrast, and about -1 for none.

        A thing has an outline, so more of its colour around it counts against it.
        """
        core, halo = self.weights * ~self.halo, self.weights * self.halo
        return gains @ core / core.sum() - _OUTLINE * np.maximum(gains, 0) @ halo / (
            halo.sum() + 1e-9
        )

    def pull(self, gains: Float[np.ndarray, "... point"]) -> np.ndarray:
        """Here that colour draws it instead, so that it settles on the middle of a smear."""
        return (
            np.where(self.halo, np.maximum(gains, 0), gains)
            @ self.weights
            / (self.weights @ ~self.halo)
        )

    def share(self, gains: Float[np.ndarray, " point"]) -> float:
        """Return how much of it shows."""
        return float(np.average(gains[~self.halo] > 0.2, weights=self.weights[~self.halo]))


def gain(seen: np.ndarray, behind: np.ndarray, colours: np.ndarray, spread: float) -> np.ndarray:
    """Both distances count for less where the contrast is high, as shadows and gleams then do."""
    contrast = distance(behind, colours)
    from_behind = (distance(seen, behind) / (behind[..., 3] + 0.2 * contrast + 1e-3)) ** 2
    from_own = (distance(seen, colours) / (spread + 0.15 * contrast)) ** 2
    found = from_behind / (1 + from_behind) - _MISMATCH * from_own / (1 + from_own)
    return np.where(seen[..., 3] > 0.99, found, np.float32(_OUTSIDE))


def to_picture(pose: Pose, shape: tuple[int, ...]) -> Float[np.ndarray, "2 3"]:
    """Return the map from a patch of this shape, whose middle is at the pose."""
    cos, sin = np.cos(pose[2]), np.sin(pose[2])
    turn = np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([turn, pose[:2] - turn @ (np.array(shape[1::-1]) - 1) / 2])


def patch(picture: np.ndarray, pose: Pose, shape: tuple[int, ...]) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, to_picture(pose, shape), shape[1::-1], flags=flags)


@dataclass(frozen=True, eq=False)
class Sprite:
    # Its centre is in the middle, and its long axis runs across.
    colours: Float[np.ndarray, "height width 3"]
    mask: Mask

    @classmethod
    def cut(cls, picture: np.ndarray, mask: Mask) -> tuple["Sprite", Pose] | None:
        places = np.argwhere(mask)[:, ::-1]
        if len(places) < _LEAST_AREA:
            return None
        centre = places.mean(axis=0)
        axes = np.linalg.eigh(np.cov(places.T))[1][:, ::-1]
        # The end that points up, or else right, is the front.
        along = axes[:, 0] * (1 if axes[:, 0] @ [1, -1.01] > 0 else -1)
        pose = np.r_[centre, np.arctan2(along[1], along[0])]
        shape = tuple(2 * np.abs((places - centre) @ axes).max(axis=0).astype(int)[::-1] + 5)
        inside = patch(mask.astype(np.float32), pose, shape) > 0.5
        if inside.sum() < _LEAST_AREA:
            return None
        return cls(patch(np.ascontiguousarray(picture[..., :3]), pose, shape), inside), pose

    @cached_property
    def rgba(self) -> Float[np.ndarray, "height width 4"]:
        return np.dstack([self.colours, self.mask]).astype(np.float32)

    @cached_property
    def area(self) -> int:
        return int(self.mask.sum())

    @cached_property
    def radii(self) -> Float[np.ndarray, " 2"]:
        """Along and across, of the ellipse that has its moments."""
        return 2 * np.argwhere(self.mask).std(axis=0)[::-1] + 0.3

    @cached_property
    def samples(self) -> Samples:
        reach, rng = max(3, int(0.7 * self.radii[1])), np.random.default_rng(0)
        mask = np.pad(self.mask, reach)
        away, core = ndimage.distance_transform_edt(~mask), ndimage.binary_erosion(mask)
        rim, source = mask & ~core, core if core.sum() > _LEAST_AREA else mask
        nearest = ndimage.distance_transform_edt(~source, return_indices=True)[1]
        nearest = np.where(mask, np.indices(mask.shape), nearest)
        parts = []
        # The rim places it, so it has more than its share of the points.
        for zone, count in (
            (rim, _POINTS // 2),
            (mask & ~rim, _POINTS // 2),
            ((away > 1) & (away <= reach), _HALO_POINTS),
        ):
            every = np.argwhere(zone)
            chosen = (
                every[np.unique(np.linspace(0, len(every) - 1, count).round().astype(int))]
                if len(every)
                else every
            )
            parts.append(
                np.column_stack([chosen, np.full(len(chosen), len(every) / max(len(chosen), 1))])
            )
        table = rng.permutation(np.vstack(parts))
        y, x = table[:, :2].astype(int).T
        weights = table[:, 2] * np.where(mask[y, x], 1, _HALO * (1 - away[y, x] / (reach + 1)))
        places = np.column_stack([x, y]) - (np.array(mask.shape[::-1]) - 1) / 2
        colours = self.colours[nearest[0, y, x] - reach, nearest[1, y, x] - reach]
        colours = np.pad(colours, ((0, 0), (0, 1)))
        return Samples(places.astype(np.float32), colours, weights.astype(np.float32), ~mask[y, x])

    def likeness(self, other: "Sprite", angle: float = 0.0) -> float:
        """Return the share of this one that the other matches, when that is turned."""
        middle = (np.array(other.mask.shape[::-1]) - 1) / 2
        turned = patch(other.rgba, np.r_[middle, angle], self.mask.shape)
        alike = (distance(turned, self.colours) < 2 * USUAL_SPREAD) & (turned[..., 3] > 0.2)
        core = ndimage.binary_erosion(self.mask)
        return float(alike[core if core.sum() > _LEAST_AREA else self.mask].mean())

    @cached_property
    def turns(self) -> bool:
        """Whether its angle shows."""
        places = np.argwhere(self.mask) @ [1j, 1]
        places -= places.mean()
        # These moments are 0 for a disc, 0.26 for an ellipse of 4 to 3, and 0.43 for a square.
        angular = max(abs(np.sum(places**k)) / np.sum(abs(places) ** k) for k in (2, 3, 4))
        plain = min(self.likeness(self, angle) for angle in (1.6, 3.1)) > 0.75
        return bool(self.area > 25 and (angular > 0.25 or not plain))

    @cached_property
    def two_ended(self) -> bool:
        """Whether it looks the same after half a turn."""
        return self.turns and self.likeness(self, np.pi) > _ALIKE

    @property
    def long(self) -> bool:
        return bool(self.radii[0] > 2.5 * self.radii[1])

    def resembles(self, other: "Sprite") -> bool:
        both = ((self.likeness(other, turn), other.likeness(self, turn)) for turn in (0, np.pi))
        return self is other or any(max(own) > _ALIKE and min(own) > _MOSTLY for own in both)

    @cached_property
    def colour(self) -> Float[np.ndarray, " 3"]:
        return np.median(self.colours[self.mask], axis=0)

    def coloured_like(self, other: "Sprite") -> bool:
        return bool(distance(self.colour, other.colour) < 2 * USUAL_SPREAD)

    def may_be_part_of(self, other: "Sprite") -> bool:
        return self.area < 0.6 * other.area and self.coloured_like(other)

    def halves(self) -> list[tuple["Sprite", Pose]]:
        """Return its two main patches of colour, with their poses in it, if it has such."""
        rest, parts = self.mask.copy(), []
        for _ in range(2):
            inmost = ndimage.distance_transform_edt(np.pad(rest, 1))[1:-1, 1:-1].argmax()
            alike = distance(self.colours, self.colours.reshape(-1, 3)[inmost]) < 3 * USUAL_SPREAD
            own = largest_part(ndimage.binary_opening(rest & alike))
            if own.sum() < 0.2 * self.area or (cut := Sprite.cut(self.colours, own)) is None:
                return []
            parts.append((cut[0], cut[1] - (*(np.array(own.shape[::-1]) - 1) / 2, 0)))
            rest &= ~ndimage.binary_dilation(own)
        return parts

    def layer(self, pose: Pose, size: tuple[int, ...]) -> tuple[tuple[slice, slice], np.ndarray]:
        """Return the part of a picture that it may cover, and there its colours and opacity."""
        reach = np.hypot(*self.mask.shape) / 2 + 1
        low = np.clip(pose[:2] - reach, 0, np.array(size[1::-1]) - 1).astype(int)
        high = np.clip(pose[:2] + reach + 1, low + 1, size[1::-1]).astype(int)
        warp = to_picture(pose - (*low, 0), self.mask.shape)
        return (slice(low[1], high[1]), slice(low[0], high[0])), cv2.warpAffine(
            self.rgba, warp, tuple(high - low)
        )

    def refined(
        self, pictures: Sequence[Picture], plates: Sequence[Picture], poses: Poses
    ) -> tuple["Sprite", Poses] | None:
        """Keep what moves with it in most of these frames. Also return its poses there."""
        margin = 2 * max(2, int(self.radii[1] / 2))
        shape = self.mask.shape[0] + 2 * margin, self.mask.shape[1] + 2 * margin
        seen, behind = (
            np.array([patch(one, pose, shape) for one, pose in zip(own, poses, strict=True)])
            for own in (pictures, plates)
        )
        colours = np.median(seen[..., :3], axis=0)
        gains = gain(seen, behind, colours, USUAL_SPREAD)
        helps, harms = np.mean(gains > 0.2, axis=0), np.mean(gains < -0.3, axis=0)
        contrast = np.mean(distance(behind, colours) * (gains > 0.2), axis=0) / helps.clip(0.1)
        if not (moves := helps > np.maximum(harms, 0.5)).any():
            return None
        # A glow or a shadow is fainter than the thing.
        moves &= contrast > _GLOW * np.quantile(contrast[moves], 0.9)
        # What it never leaves is part of the plate too, and shows no gain.
        alike = distance(colours, np.median(colours[moves], axis=0)) < 2 * USUAL_SPREAD
        solid = ndimage.binary_opening(moves | (alike & (harms < 0.25)), np.ones((3, 3)))
        mask = largest_part(solid if solid.sum() > 0.6 * moves.sum() else moves)
        if (found := Sprite.cut(colours, mask)) is None:
            return None
        shift = found[1][:2] - (np.array(shape[::-1]) - 1) / 2
        return found[0], np.column_stack([attached(poses, shift), poses[:, 2] + found[1][2]])


def attached(poses: Float[np.ndarray, "... 3"], offset: np.ndarray) -> Float[np.ndarray, "... 2"]:
    """Return where a point is that lies at this offset in a sprite's own axes."""
    place = (offset[..., 0] + 1j * offset[..., 1]) * np.exp(1j * poses[..., 2])
    return poses[..., :2] + np.stack([place.real, place.imag], axis=-1)


def largest_part(mask: Mask) -> Mask:
    parts, _ = ndimage.label(ndimage.binary_closing(np.pad(mask, 2))[2:-2, 2:-2])
    sizes = np.bincount(parts.ravel(), minlength=2)[1:]
    return parts == 1 + sizes.argmax()


def drawn(picture: np.ndarray, things: Iterable[tuple[Sprite, Pose]]) -> np.ndarray:
    """Return a copy with sprites on it. Those without a pose are left out."""
    found = picture.astype(np.float32)
    for sprite, pose in things:
        if np.isfinite(pose).all():
            area, layer = sprite.layer(pose, picture.shape)
            shown, opacity = found[area], layer[..., 3:].copy()
            layer[..., 3] = shown[..., -1]
            shown += opacity * (layer[..., : shown.shape[2]] - shown)
    return found


def covered(size: tuple[int, ...], things: Iterable[tuple[Sprite, Pose]], margin: int) -> Mask:
    found = np.zeros(size[:2], np.uint8)
    for sprite, pose in things:
        if np.isfinite(pose).all():
            area, layer = sprite.layer(pose, size)
            found[area] |= layer[..., 3] > 0.2
    return cv2.dilate(found, np.ones((2 * margin + 1,) * 2, np.uint8)) > 0
