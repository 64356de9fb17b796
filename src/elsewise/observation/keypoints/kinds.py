"""A first guess at the empty scene and at the kinds of objects in it, from their colours.

Left to reconstruction alone, keypoints often crowd on one object and miss another, and finding that
out takes long. So the detector starts from these labels.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from scipy.cluster.vq import kmeans2, vq
from scipy.optimize import linear_sum_assignment

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frames
from elsewise.core.keypoints import ObjectKind
from elsewise.core.limits import MAX_KEYPOINTS
from elsewise.observation.backbones.colours import chromaticity

# A pixel this far from the scene, in RGB from 0 to 1, shows something else.
UNLIKE = 0.18
# More of the picture than this is not objects in a scene, but another scene.
MOST_COVERED = 0.4
_COLOURS, _BRIGHTNESS = 16, 0.25
# Colours on this share of the pixels are common, and the rarest count this much less.
_COMMON, _RAREST = 0.02, 0.08
# A patch moves if this share of its pixels usually stray from it.
_MOVES, _OTHER_HUE, _LEAST_PATCH = 0.01, 0.25, 0.001
# A colour is part of an object if this share of its pixels lie next to that object's: for a
# like hue, and for another.
_ATTACHED = 0.5, 0.95
_LEAST_SHARE, _FRAGMENT = 0.03, 0.35
# An object is at least this share of a heap, and comes off in this share of the frames.
_PIECE, _COMES_OFF = 0.15, 0.02
_IN_FRAME = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])

Masks = Bool[np.ndarray, "frame height width"]


@dataclass(frozen=True, eq=False)
class Guess:
    scene: Float[np.ndarray, "height width 3"]
    kinds: tuple[ObjectKind, ...]
    palette: Float[np.ndarray, "colour 4"]
    # The position of each colour's kind, or -1.
    owner: Int[np.ndarray, " colour"]
    # The least and the most pixels of a single object.
    areas: Float[np.ndarray, "kind 2"]

    def labels(self, frames: Frames) -> Int[np.ndarray, "frame height width"]:
        """Number the pixels inside objects by their kind, from 1. The others are 0."""
        inside, labels = _inside(frames, self.scene), np.zeros(frames.shape[:3], np.uint8)
        labels[inside] = 1 + self.owner[vq(_hues(frames[inside]), self.palette)[0]]
        return labels

    def with_count(self, count: int) -> "Guess":
        """Drop keypoints from the least seen kinds, or share the objects among more."""
        places = [(n / kind.count, k) for k, kind in enumerate(self.kinds) for n in range(count)]
        counts = np.bincount([k for _, k in sorted(places)[:count]])
        shares = [min(1, kind.count / n) for kind, n in zip(self.kinds, counts, strict=False)]
        kinds = tuple(
            ObjectKind(
                colour=kind.colour, count=n, area=kind.area * share, reach=kind.reach * share**0.5
            )
            for kind, n, share in zip(self.kinds, counts.tolist(), shares, strict=False)
        )
        owner = np.where(self.owner < len(kinds), self.owner, -1)
        return replace(self, kinds=kinds, owner=owner)

    def like(self, earlier: Sequence[ObjectKind]) -> "Guess":
        """Give each kind the place of an `earlier` one, so that its keypoints keep their names."""
        now, before = (_hues(np.array([k.colour for k in ks])) for ks in (self.kinds, earlier))
        distance = np.square(now[:, None] - before).sum(axis=2)
        place, kinds = np.full(len(now) + 1, -1), list(earlier)
        areas = np.zeros((len(kinds), 2))
        for new, old in zip(*linear_sum_assignment(distance), strict=True):
            place[new], areas[old] = old, self.areas[new]
            kinds[old] = self.kinds[new].model_copy(update={"count": earlier[old].count})
        return replace(self, kinds=tuple(kinds), owner=place[self.owner], areas=areas)


def guess_kinds(frames: Frames, rng: np.random.Generator) -> Guess:
    scene = _empty_scene(frames)
    inside = _inside(frames, scene)
    if np.quantile(inside.mean(axis=(1, 2)), 0.9) > MOST_COVERED:
        raise ElsewiseError(
            "Keypoints need objects that move in one scene, and these frames have little in "
            "common. Fit one camera position at a time, or use `perception='video'`."
        )
    if inside.sum() < len(frames) / 4:
        raise ElsewiseError(
            "Nothing in these frames moves and stands out from the scene, so there is nothing for "
            "keypoints to follow. If the objects are tiny, crop the videos or use `large=True`."
        )
    hues = _hues(frames[inside])
    drawn = rng.choice(hues, 10_000) + rng.normal(0, 0.005, (10_000, hues.shape[1]))
    with warnings.catch_warnings(action="ignore"):
        palette = kmeans2(drawn, _COLOURS, iter=20, minit="++", seed=rng)[0]
    colour = np.full(inside.shape, -1)
    colour[inside] = vq(hues, palette)[0]
    groups = _grouped(colour, palette)
    owner = np.full(_COLOURS, -1)
    for position, group in enumerate(groups):
        owner[group] = position
    masks = (np.isin(colour, group) for group in groups)
    kinds, areas = zip(*(_measured(own, inside & ~own, frames) for own in masks), strict=True)
    guess = Guess(scene, kinds, palette, owner, np.array(areas))
    return guess.with_count(min(MAX_KEYPOINTS, sum(kind.count for kind in kinds)))


def unlike(frames: Frames, scene: Float[np.ndarray, "height width 3"]) -> Masks:
    """Mark the pixels that differ from the scene, in each frame's own light."""
    difference = frames / np.float32(255) - scene
    difference -= np.median(difference[:, ::4, ::4], axis=(1, 2), keepdims=True)
    return np.einsum("...c,...c", difference, difference) > UNLIKE**2


def _inside(frames: Frames, scene: np.ndarray) -> Masks:
    """An object's rim is blended with the scene, and has no colour of its own."""
    return ndimage.binary_erosion(unlike(frames, scene), _IN_FRAME)


def _empty_scene(frames: Frames) -> Float[np.ndarray, "height width 3"]:
    """Take a median in which rare colours count less, and clear it of objects that stand.

    Otherwise an object that nearly always stands in one place would pass for scenery.
    """
    level = (frames // 32).astype(np.intp) @ [64, 8, 1]
    weights = (np.bincount(level.ravel()) / level.size / _COMMON).clip(_RAREST, 1)[level]
    scene = _median(frames, weights)
    hidden = _standing(frames, scene)
    if not hidden.any():
        return scene
    hidden = ndimage.binary_dilation(hidden, iterations=2)
    nearest = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    filled = scene[*nearest]
    # Where the scene ever shows, it looks more like what surrounds the place than objects do.
    closest = np.square(frames / np.float32(255) - filled).sum(axis=3).argmin(axis=0)
    glimpsed = np.take_along_axis(frames, closest[None, ..., None], axis=0)[0] / np.float32(255)
    shown = np.linalg.norm(glimpsed - filled, axis=2, keepdims=True) < UNLIKE / 2
    return np.where(hidden[..., None], np.where(shown, glimpsed, filled), scene)


def _standing(frames: Frames, scene: np.ndarray) -> Bool[np.ndarray, "height width"]:
    """Find patches that stand out from the scene, and whose outline does not always stay."""
    behind = ndimage.median_filter(scene, max(scene.shape) // 3, axes=(0, 1))
    odd = np.linalg.norm(scene - behind, axis=2) > UNLIKE
    patches, count = ndimage.label(ndimage.binary_closing(odd))
    changed, found = unlike(frames, scene), np.zeros_like(odd)
    areas = np.bincount(patches[odd], minlength=count + 1) / odd.size
    small = (areas > _LEAST_PATCH) & (areas < 3 * _COMMON)
    for patch in (patches == number for number in np.flatnonzero(small[1:]) + 1):
        around = changed & ndimage.binary_dilation(patch, iterations=2)
        strays = np.sum(vq(frames[around] / 255, scene[patch & odd])[1] < UNLIKE)
        if strays > _MOVES * len(frames) * patch.sum():
            found |= patch
    return found


def _median(frames: Frames, weights: np.ndarray) -> Float[np.ndarray, "height width 3"]:
    channels = [
        np.quantile(channel, 0.5, axis=0, weights=weights, method="inverted_cdf")
        for channel in np.moveaxis(frames, 3, 0)
    ]
    return np.stack(channels, axis=2) / np.float32(255)


def _hues(pixels: Int[np.ndarray, "pixel 3"]) -> Float[np.ndarray, "pixel 4"]:
    return chromaticity(pixels / 255, _BRIGHTNESS)


def _grouped(colour: Int[np.ndarray, "frame height width"], palette: np.ndarray) -> list[list[int]]:
    """Join the colours that keep together, such as a cube's faces. The most seen come first."""
    seen = np.bincount(colour[colour >= 0], minlength=len(palette))
    groups: list[list[int]] = []
    near: list[Masks] = []
    for own in np.argsort(-seen)[: np.count_nonzero(seen)].tolist():
        mask = colour == own
        shares = np.array([other[mask].mean() for other in near])
        alike = (
            np.linalg.norm(palette[[group[0] for group in groups]] - palette[own], axis=1)
            < _OTHER_HUE
        )
        margins = shares - np.where(alike, *_ATTACHED)
        span = 2 * round(0.5 * float(np.median(_parts(mask)[0])) ** 0.5) + 3
        around = ndimage.maximum_filter(mask, (1, span, span))
        if margins.max(initial=-1) < 0:
            groups.append([own])
            near.append(around)
        else:
            groups[best := margins.argmax()].append(own)
            near[best] |= around & alike[best]
    totals = np.array([seen[group].sum() for group in groups])
    areas = np.array([np.median(_parts(np.isin(colour, group))[0]) for group in groups])
    kept: list[int] = []
    for k in np.argsort(-totals):
        # Shadows, and blends where objects meet, are slivers that are never seen by themselves.
        beside = np.any([near[j] for j in kept] or [~near[k]], axis=0)[np.isin(colour, groups[k])]
        sliver = areas[k] < _FRAGMENT * areas[totals.argmax()] and beside.mean() > _ATTACHED[0]
        if totals[k] >= _LEAST_SHARE * totals.max() and not sliver:
            kept.append(k)
    return [groups[k] for k in kept]


def _measured(mask: Masks, others: Masks, frames: Frames) -> tuple[ObjectKind, np.ndarray]:
    """Return a kind, and the range of its objects' areas."""
    whole = ndimage.binary_dilation(mask, _IN_FRAME)
    areas, extents, frame = _parts(whole)
    seen = np.bincount(frame, minlength=len(frames))
    count = max(1, int(np.quantile(seen[: frame.max() + 1], 0.8, method="higher")))
    single = seen[frame] >= count
    # Objects that mostly touch show their size when one comes off. What is hidden does not.
    touched = (ndimage.binary_dilation(whole, _IN_FRAME, 2) & others).any(axis=(1, 2))
    if count == 1 and (clear := whole & ~touched[:, None, None]).any():
        sizes, spans, where = _parts(clear, _PIECE)
        pieces = [sizes[where == k].min() for k in np.flatnonzero(np.bincount(where) > 1)]
        if len(pieces) > max(2, _COMES_OFF * len(frames)):
            unit = np.median(pieces)
            count = round(np.quantile(np.bincount(frame, areas), 0.95) / unit)
            areas, extents, single = sizes, spans, sizes < 1.3 * unit
    kind = ObjectKind(
        colour=np.median(frames[mask], axis=0).astype(int).tolist(),
        count=min(MAX_KEYPOINTS, max(1, count)),
        area=np.median(areas[single]),
        reach=np.quantile(extents[single], 0.75) / 2,
    )
    return kind, np.quantile(areas[single], [0.02, 0.98])


def _parts(mask: Masks, least: float = _FRAGMENT) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the area, longest side and frame of each connected part, fragments left out."""
    labels = ndimage.label(mask, _IN_FRAME)[0]
    areas = np.bincount(labels.ravel())[1:]
    boxes = np.array([[(s.start, s.stop) for s in box] for box in ndimage.find_objects(labels)])
    whole = areas >= least * np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    return areas[whole], np.diff(boxes[whole, 1:]).max(axis=(1, 2)), boxes[whole, 0, 0]
