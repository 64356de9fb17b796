"""Finds the things that move, one after another, in a sample of frames.

A region that differs from the scene is cut out, sought in the other frames, and trimmed to what
moves with it there. So a jointed thing falls into its rigid parts (Williams and Titsias, 2004).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from elsewise.core.limits import MAX_TRACKS
from elsewise.observation.tracks.following import Thing
from elsewise.observation.tracks.regions import changed, flooded, is_ghost
from elsewise.observation.tracks.scene import Mask, Picture, Scene, distance
from elsewise.observation.tracks.search import SHOWS, Search
from elsewise.observation.tracks.sprites import Poses, Sprite, attached, covered, drawn

_ROUNDS, _PROPOSALS, _COLOURS, _TRIAL = 4, 6, 3, 4
# The score that a thing must reach in its better frames, and that a first trial must.
_GOOD, _PROMISING = 0.35, 0.15
# Shares of the clearest thing's contrast, and of its worth, below which others are left out.
_FAINT, _SLIGHT = 0.3, 0.01
# A thing that travels less than this share of the furthest must score so much if small, or large.
_MINOR, _RIGID, _FIRM = 0.3, 0.7, 0.5
# A known shape is preferred by this factor, or its partial views would become things.
_KNOWN = 2.0
# What two parts must gain in score over the whole.
_BENDS = 0.06
# Of a thing's area.
_PIECE = 0.4
# In pixels of its rim.
_LEAST_TRAVEL = 1.0


class Candidate(NamedTuple):
    sprite: Sprite
    # In each frame; NaN where it was not found.
    poses: Poses
    # It has the sprite of an earlier one.
    twin: bool = False

    def scores(self, pictures: Sequence[Picture], plates: Sequence[Picture]) -> np.ndarray:
        samples, found = self.sprite.samples, np.zeros(len(pictures))
        for k in np.flatnonzero(np.isfinite(self.poses[:, 0])).tolist():
            found[k] = samples.score(samples.gains(pictures[k], plates[k], self.poses[k, None]))[0]
        return found.clip(0)

    def contrast(self, plate: Picture) -> float:
        samples = self.sprite.samples
        behind = samples.read(plate, self.poses[np.isfinite(self.poses[:, 0])])
        return float(distance(behind, samples.colours)[:, ~samples.halo].mean())

    def rides_on(self, other: "Candidate") -> bool:
        """Whether it is a mere piece of a far larger thing, which it hardly ever leaves."""
        if self.sprite.area > _PIECE * other.sprite.area:
            return False
        places = self.poses[:, 0] - other.poses[:, 0] + 1j * (self.poses[:, 1] - other.poses[:, 1])
        places = (places * np.exp(-1j * other.poses[:, 2]))[np.isfinite(places)]
        along, across = 1.2 * other.sprite.radii + self.sprite.radii.mean() + 2
        return np.sum((abs(places.real) < along) & (abs(places.imag) < across)) > 0.6 * len(places)

    @property
    def travel(self) -> float:
        poses = self.poses[np.isfinite(self.poses[:, 0])]
        # Half a turn may look the same.
        turn = np.std(np.exp(2j * poses[:, 2])) / 2 * self.sprite.radii[0]
        return float(np.hypot(np.hypot(*poses[:, :2].std(axis=0)), turn * self.sprite.turns))


def usual(scores: np.ndarray, twin: bool = False) -> float:
    """A thing may be hidden, or at rest in the plate, for half the time.

    A twin shows only while its like does too.
    """
    return float(np.sort(scores)[(2 + twin) * len(scores) // 4 :].mean())


def discover(every: Sequence[Picture], scene: Scene, count: int) -> tuple[list[Thing], Scene]:
    """Return the things, and the scene without them. They are sought in `count` of the frames."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.unique(np.linspace(0, len(every) - 1, count).round().astype(int)))
    pictures, found, tried = (
        [every[k] for k in chosen],
        list[Candidate](),
        [np.zeros(scene.size, bool) for _ in chosen],
    )
    for _ in range(_ROUNDS):
        plates, before = _plates(scene, found, len(pictures)), len(found)
        regions = _regions(pictures, plates, found, tried)
        offers = [own for k, mask in regions if (own := _sought(pictures, plates, k, mask))]
        while len(found) < MAX_TRACKS and (best := _best(offers, found, pictures, scene)):
            offers = [own for own in offers if own is not best]
            like = next((own for own in found if own.sprite.resembles(best.sprite)), None)
            best = Candidate(like.sprite, best.poses, twin=True) if like else best
            found.append(_sought_again(best, pictures, _plates(scene, found, len(pictures))))
            another = Candidate(best.sprite, np.full_like(best.poses, np.nan), twin=True)
            offers.append(_sought_again(another, pictures, _plates(scene, found, len(pictures))))
        if len(found) == before:
            break
        scene = _without(scene, found, pictures)
        for k in range(before, len(found)):
            if len(found) < MAX_TRACKS and not found[k].twin:
                found[k], *other = _parted(k, found, pictures, scene)
                found += other
        for k in range(len(found)):
            found[k] = found[k] if found[k].twin else _retrimmed(k, found, pictures, scene)
        found = [own for own in found if not any(map(own.rides_on, found))]
    found = _counted(found, pictures, scene)
    scores = [
        usual(own.scores(pictures, _plates_without(k, scene, found)), own.twin)
        for k, own in enumerate(found)
    ]
    ranks = np.array([own.travel * score**2 for own, score in zip(found, scores, strict=True)])
    large = [own.sprite.area > 0.5 * found[ranks.argmax()].sprite.area for own in found]
    kept = (np.array(scores) > np.where(large, _FIRM, _RIGID)) | (
        ranks > _MINOR * ranks.max(initial=0)
    )
    order = [
        k for k in np.argsort(-ranks).tolist() if kept[k] or (found[k].twin and scores[k] > _GOOD)
    ]
    return [Thing(found[k].sprite, scores[k]) for k in order], scene


def _counted(found: list[Candidate], pictures: Sequence[Picture], scene: Scene) -> list[Candidate]:
    """Keep as many look-alikes as show at once. Others took turns with them."""
    while True:
        plates = (_plates_without(k, scene, found) for k in range(len(found)))
        shown = (
            np.array([own.scores(pictures, rest) for own, rest in zip(found, plates, strict=True)])
            > _GOOD / 2
        )
        groups = (
            [k for k, other in enumerate(found) if own.sprite.resembles(other.sprite)]
            for own in found
        )
        group = next(
            (own for own in groups if own[1:] and shown[own].all(axis=0).mean() < 0.2), None
        )
        if group is None:
            return found
        found.pop(group.pop())
        for k in group:
            found[k] = _sought_again(found[k], pictures, _plates_without(k, scene, found))


def _plates(scene: Scene, found: Sequence[Candidate], count: int) -> list[Picture]:
    return [drawn(scene.plate, [(own.sprite, own.poses[k]) for own in found]) for k in range(count)]


def _plates_without(k: int, scene: Scene, found: list[Candidate]) -> list[Picture]:
    return _plates(scene, found[:k] + found[k + 1 :], len(found[k].poses))


def _regions(
    pictures: Sequence[Picture],
    plates: Sequence[Picture],
    found: Sequence[Candidate],
    tried: list[Mask],
) -> Iterator[tuple[int, Mask]]:
    """Yield the largest unexplained regions and the starkest, whole and by their colour."""
    parts = []
    for k, (picture, plate) in enumerate(zip(pictures, plates, strict=True)):
        taken = covered(plate.shape, [(own.sprite, own.poses[k]) for own in found], 2)
        count, labels, stats, _ = cv2.connectedComponentsWithStats(
            (changed(picture, plate) & ~taken).astype(np.uint8)
        )
        contrast = np.bincount(labels.ravel(), distance(picture, plate).ravel()) / stats[:, 4].clip(
            1
        )
        parts += [
            (stats[n, 4], contrast[n], k, labels, n) for n in range(1, count) if stats[n, 4] >= 5
        ]
    orders = (sorted(parts, key=lambda own: -own[1] * own[0] ** power) for power in (1, 0.1))
    given, kinds = 0, list[tuple[np.ndarray, float]]()
    for area, _, k, labels, number in (own for pair in zip(*orders, strict=True) for own in pair):
        mask = labels == number
        colour = pictures[k][mask].mean(axis=0)
        alike = sum(distance(colour, own) < 40 and 0.4 < area / size < 2.5 for own, size in kinds)
        if alike > 1 or tried[k][mask].mean() > 0.7 or is_ghost(pictures[k], plates[k], mask):
            continue
        kinds.append((colour, area))
        tried[k] |= mask
        yield k, mask
        yield from ((k, own) for own in _coloured(pictures[k], plates[k], mask))
        if (given := given + 1) == _PROPOSALS:
            return


def _coloured(picture: Picture, plate: Picture, mask: Mask) -> Iterator[Mask]:
    """Yield the patches of one colour that a region has most of."""
    rest = mask.copy()
    for _ in range(_COLOURS):
        x, y = cv2.minMaxLoc(cv2.distanceTransform(rest.astype(np.uint8), cv2.DIST_L2, 3))[3]
        own = flooded(picture, np.array([x, y]), float(distance(picture[y, x], plate[y, x])) / 2)
        if own is None or (own ^ mask).sum() < 0.25 * mask.sum():
            return
        yield own
        rest &= ~own
        if rest.sum() < 0.2 * mask.sum():
            return


def _sought(
    pictures: Sequence[Picture], plates: Sequence[Picture], first: int, mask: Mask
) -> Candidate | None:
    if (cut := Sprite.cut(pictures[first], mask)) is None:
        return None
    sprite, poses, scores = cut[0], np.full((len(pictures), 3), np.nan), np.zeros(len(pictures))
    poses[first], scores[first] = cut[1], 1
    for count, k in enumerate(k for k in range(len(pictures)) if k != first):
        if count == _TRIAL and np.sort(scores)[-3] < _PROMISING:
            return None
        if match := Search(sprite, sprite.samples, pictures[k], plates[k]).anywhere():
            poses[k], scores[k] = match.pose, match.score
    return _trimmed(Candidate(sprite, poses), scores, pictures, plates)


def _sought_again(
    own: Candidate, pictures: Sequence[Picture], plates: Sequence[Picture]
) -> Candidate:
    """Where it has no pose, or another has taken that, seek it in what is left."""
    poses, scores = own.poses.copy(), own.scores(pictures, plates)
    for k in np.flatnonzero(scores <= usual(scores) / 2).tolist():
        match = Search(own.sprite, own.sprite.samples, pictures[k], plates[k]).anywhere()
        poses[k] = match.pose if match and match.share > SHOWS else np.nan
        if k == _TRIAL and np.isnan(poses).all():
            break
    return own._replace(poses=poses)


def _trimmed(
    own: Candidate, scores: np.ndarray, pictures: Sequence[Picture], plates: Sequence[Picture]
) -> Candidate | None:
    known = np.isfinite(own.poses[:, 0])
    best = [k for k in np.argsort(-scores)[: max(3, 2 * len(scores) // 3)] if known[k]]
    found = own.sprite.refined(
        [pictures[k] for k in best], [plates[k] for k in best], own.poses[best]
    )
    if found is None:
        return None
    sprite, poses = found[0], np.full_like(own.poses, np.nan)
    poses[best] = found[1]
    for k in range(len(poses)):
        search = Search(sprite, sprite.samples, pictures[k], plates[k])
        match = search.polished(poses[k], 1.0) if k in best else search.anywhere()
        poses[k] = match.pose if match and (k in best or match.share > SHOWS) else np.nan
    return Candidate(sprite, poses)


def _retrimmed(
    k: int, found: list[Candidate], pictures: Sequence[Picture], scene: Scene
) -> Candidate:
    plates = _plates_without(k, scene, found)
    return _trimmed(found[k], found[k].scores(pictures, plates), pictures, plates) or found[k]


def _parted(
    k: int, found: list[Candidate], pictures: Sequence[Picture], scene: Scene
) -> list[Candidate]:
    """Return its two colours as things, if they fit better apart. Else return it alone."""
    whole, plates = found[k], _plates_without(k, scene, found)
    parts = []
    for sprite, pose in whole.sprite.halves():
        poses = np.column_stack([attached(whole.poses, pose[:2]), whole.poses[:, 2] + pose[2]])
        for frame in np.flatnonzero(np.isfinite(poses[:, 0])).tolist():
            search = Search(sprite, sprite.samples, pictures[frame], plates[frame])
            poses[frame] = search.polished(poses[frame], 0.3 * sprite.radii[1] + 1).pose
        parts.append(Candidate(sprite, poses))
    if not parts:
        return [whole]
    apart = np.average(
        [own.scores(pictures, plates) for own in parts], 0, [own.sprite.area for own in parts]
    )
    # A joint may bend in only a few of the frames.
    return (
        parts if np.sort(apart - whole.scores(pictures, plates))[-3:].mean() > _BENDS else [whole]
    )


def _best(
    offers: Sequence[Candidate],
    found: Sequence[Candidate],
    pictures: Sequence[Picture],
    scene: Scene,
) -> Candidate | None:
    """Of those that move and match well, return the one that explains most."""
    plates, alone = _plates(scene, found, len(pictures)), [scene.plate] * len(pictures)

    def worth(own: Candidate, plates: Sequence[Picture]) -> float:
        scores = own.scores(pictures, plates)
        # A small thing in a larger one's colour may be that one, where it is half hidden.
        glimpse = any(own.sprite.may_be_part_of(other.sprite) for other in found)
        fit = (
            usual(scores, own.twin) > (_RIGID if glimpse else _GOOD) and own.travel > _LEAST_TRAVEL
        )
        size = own.sprite.area * own.contrast(scene.plate) * (_KNOWN if own.twin else 1)
        return fit * scores.mean() * usual(scores) * size

    least = _SLIGHT * max((worth(own, alone) for own in found), default=0)
    clear = _FAINT * max((own.contrast(scene.plate) for own in found), default=0)
    offers = [own for own in offers if np.isfinite(own.poses).any()]
    offers = [own for own in offers if not any(map(own.rides_on, found))]
    worths = [worth(own, plates) * (own.contrast(scene.plate) > clear) for own in offers]
    return offers[int(np.argmax(worths))] if max(worths, default=0) > least else None


def _without(scene: Scene, found: Sequence[Candidate], pictures: Sequence[Picture]) -> Scene:
    masks = [
        covered(scene.size, [(own.sprite, own.poses[k]) for own in found], 2)
        for k in range(len(pictures))
    ]
    return scene.cleared(pictures, masks)
