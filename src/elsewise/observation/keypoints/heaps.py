"""Pictures of objects that touch and hide each other, pasted together from some that were alone.

In these it is known which object each pixel belongs to, whatever its colour.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from elsewise.core.footage import Frames
from elsewise.observation.keypoints.kinds import UNLIKE, Guess

_MOST_CUTOUTS, _FEWEST_ALONE, _MOST_PASTED = 200, 10, 5
# The distance from one object to the next, in the sum of their radii, and the share that is free.
_APART, _FREE = (0.55, 1.1), 0.15


class Cutout(NamedTuple):
    colours: Float[np.ndarray, "height width 3"]
    cover: Float[np.ndarray, "height width"]
    # Down and across: its middle in the cutout, and where that was in its frame.
    middle: Float[np.ndarray, "2"]
    place: Float[np.ndarray, "2"]

    @property
    def radius(self) -> float:
        return float(self.cover.sum() / np.pi) ** 0.5


class Heaps(NamedTuple):
    frames: Frames
    # Of the object that shows in each pixel: its kind, and the x and y of its middle.
    kind: Int[np.ndarray, "frame height width"]
    middle: Float[np.ndarray, "frame 2 height width"]
    cover: Float[np.ndarray, "frame height width"]


def make_heaps(
    frames: Frames, labels: np.ndarray, guess: Guess, count: int, rng: np.random.Generator
) -> Heaps:
    banks = [_cutouts(frames, labels, guess, kind, rng) for kind in range(len(guess.kinds))]
    deck = [k for k, kind in enumerate(guess.kinds) if banks[k] for _ in range(kind.count)]
    size = guess.scene.shape[:2]
    heaps = Heaps(
        np.empty((count, *size, 3), np.uint8),
        np.zeros((count, *size), np.uint8),
        np.zeros((count, 2, *size), np.float32),
        np.zeros((count, *size), np.float32),
    )
    for frame in range(count):
        kinds = rng.permutation(deck)[: rng.integers(2, _MOST_PASTED + 1)].tolist()
        cutouts = [banks[kind][rng.integers(len(banks[kind]))] for kind in kinds]
        picture, places = 255 * guess.scene, _places(cutouts, rng)
        for k in rng.permutation(len(kinds)):
            own, corner = cutouts[k], np.round(places[k] - cutouts[k].middle).astype(int)
            rows, columns = np.nonzero(own.cover)
            down, across = rows + corner[0], columns + corner[1]
            within = (down >= 0) & (down < size[0]) & (across >= 0) & (across < size[1])
            source, target = (rows[within], columns[within]), (down[within], across[within])
            cover = own.cover[source]
            picture[target] += cover[:, None] * (own.colours[source] - picture[target])
            shows = cover > heaps.cover[frame][target] * (1 - cover)
            front = target[0][shows], target[1][shows]
            heaps.kind[frame][front], heaps.cover[frame][front] = kinds[k], cover[shows]
            heaps.middle[frame][:, *front] = (corner + own.middle)[::-1, None]
        heaps.frames[frame] = picture.round()
    return heaps


def _places(cutouts: Sequence[Cutout], rng: np.random.Generator) -> list[np.ndarray]:
    """Each lies against the one before, or now and then where it was seen."""
    places = [own.place for own in cutouts]
    for k in range(1, len(cutouts)):
        if rng.random() > _FREE:
            way = rng.standard_normal((4, 2))
            way *= rng.uniform(*_APART) / np.linalg.norm(way, axis=1, keepdims=True)
            tried = places[k - 1] + way * (cutouts[k].radius + cutouts[k - 1].radius)
            room = np.linalg.norm(tried[:, None] - places[:k], axis=2).min(axis=1)
            places[k] = tried[room.argmax()]
    return places


def _cutouts(
    frames: Frames, labels: np.ndarray, guess: Guess, kind: int, rng: np.random.Generator
) -> list[Cutout]:
    """Return single objects of a kind. Unless they are too few, none was touched by another."""
    found: tuple[list[Cutout], list[Cutout]] = [], []
    least, most = guess.areas[kind]
    for frame in rng.permutation(len(frames)):
        inside = labels[frame] == kind + 1
        parts, count = ndimage.label(ndimage.binary_dilation(inside))
        areas = np.bincount(parts.ravel(), minlength=count + 1)[1:]
        for part in np.flatnonzero((least <= areas) & (areas <= most)) + 1:
            around = ndimage.binary_dilation(parts == part, iterations=2)
            box = ndimage.find_objects(around.astype(np.uint8))[0]
            own = inside & (parts == part)
            touched = bool((around & ~own & (labels[frame] > 0)).any())
            if len(found[touched]) < _MOST_CUTOUTS:
                found[touched].append(_cutout(frames[frame], own, guess.scene, box))
        if len(found[0]) >= _MOST_CUTOUTS:
            break
    return found[0] if len(found[0]) >= _FEWEST_ALONE else found[0] + found[1]


def _cutout(frame: np.ndarray, inside: np.ndarray, scene: np.ndarray, box: tuple) -> Cutout:
    """The rim takes the colour next to it. Its blend with the scene would give the edge away."""
    picture, behind = frame[box].astype(np.float32), 255 * scene[box]
    away, nearest = ndimage.distance_transform_edt(~inside[box], return_indices=True)
    colours = picture[*nearest]
    seen, whole = (np.linalg.norm(own - behind, axis=2) for own in (picture, colours))
    cover = (seen / whole.clip(255 * UNLIKE)).clip(max=1) * (away < 1.5)
    cover[away == 0] = 1
    middle = np.array(ndimage.center_of_mass(cover)) + 0.5
    return Cutout(colours, cover, middle, middle + [own.start for own in box])
