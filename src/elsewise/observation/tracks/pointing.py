"""Cuts out the thing at a point that the user gives."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from elsewise.observation.tracks.following import Follower, Thing
from elsewise.observation.tracks.regions import changed, flooded, part_at
from elsewise.observation.tracks.scene import Mask, Picture, Scene, change, distance, painted_in
from elsewise.observation.tracks.search import Search
from elsewise.observation.tracks.sprites import Pose, Sprite, attached

Place = Float[np.ndarray, " 2"]
# As shares of the picture's longer side: how far a click may miss, and patches to try around it.
_SLACK, _PATCHES = 0.008, (0.015, 0.04, 0.1)
_TOLERANCES = 35, 80


class Pointed(NamedTuple):
    thing: Thing
    pose: Pose
    # Of the point, in the sprite's own axes.
    offset: Place
    scene: Scene


def thing_at(
    place: Place, run: Sequence[Picture], samples: Sequence[Picture], scene: Scene
) -> Pointed | None:
    """Of the regions at a place in the first frame of a `run`, take the best followed."""
    trials, seen = [], list[Mask]()
    for mask in _regions(place, run[0], samples, scene):
        if any((mask ^ other).sum() < 0.2 * mask.sum() for other in seen):
            continue
        seen.append(mask)
        if found := _tried(place, mask, run, scene):
            trials.append(found)
    # A larger piece of the same thing is the surer one.
    return max(trials, key=lambda own: own.thing.usual * own.thing.sprite.area**0.15, default=None)


def _regions(
    place: Place, picture: Picture, samples: Sequence[Picture], scene: Scene
) -> Iterator[Mask]:
    side, (y, x) = max(scene.size), np.indices(scene.size)
    away, slack = np.hypot(x - place[0], y - place[1]), max(1.5, _SLACK * side)
    near = away <= slack
    moved = changed(picture, scene.plate)
    if not moved[near].any():
        # It rests here for most of the time, so a frame in which it has left shows its outline.
        other = max(
            samples, key=lambda own: (distance(own[near], picture[near]) * own[near, 3]).sum()
        )
        moved = changed(picture, np.dstack([other[..., :3], scene.plate[..., 3]]))
    if (whole := part_at(moved, place, slack)) is not None:
        yield whole
    for tolerance in _TOLERANCES:
        flood = flooded(picture, place, tolerance)
        # One that is mostly still has run into scenery of the same colour.
        if flood is not None and (whole is None or moved[flood].mean() > 0.5):
            yield flood
    for share in _PATCHES:
        disc = away <= max(3, share * side)
        yield disc if (part := part_at(moved & disc, place, slack)) is None else part


def _tried(place: Place, mask: Mask, run: Sequence[Picture], scene: Scene) -> Pointed | None:
    if (cut := Sprite.cut(run[0], mask)) is None:
        return None
    if np.mean(change(run[0], scene.plate)[mask] < 1) > 0.3:
        unknown = cv2.dilate(mask.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
        scene = Scene(painted_in(scene.background, unknown), scene.noise)
    sprite, pose = cut
    poses, scores = _followed(sprite, pose, run, scene)
    known = np.flatnonzero(np.isfinite(poses[:, 0])).tolist()
    if len(known) > 2:
        better = sprite.refined([run[k] for k in known], [scene.plate] * len(known), poses[known])
        if better and _holds(better[0], better[1][0], place, max(scene.size)):
            sprite, pose = better[0], better[1][0]
            poses, scores = _followed(sprite, pose, run, scene)
    pose = Search(sprite, sprite.samples, run[0], scene.plate).polished(pose, 1.0).pose
    offset = _offset(sprite, pose, place, poses[1] - pose)
    return Pointed(Thing(sprite, max(float(scores.mean()), 0.05)), pose, offset, scene)


def _followed(
    sprite: Sprite, pose: Pose, run: Sequence[Picture], scene: Scene
) -> tuple[np.ndarray, np.ndarray]:
    samples = sprite.samples
    first = float(samples.score(samples.gains(run[0], scene.plate, pose[None]))[0])
    follower = Follower([Thing(sprite, max(0.8 * first, 0.05))], scene.plate)
    poses, scores = [follower.see(run[0], {0: pose})[0]], []
    for picture in run[1:]:
        poses.append(follower.see(picture)[0])
        scores.append(follower.scores[0])
    return np.array(poses), np.array(scores)


def _within(pose: Pose, place: Place) -> Place:
    return attached(np.array([0, 0, -pose[2]]), place - pose[:2])


def _holds(sprite: Sprite, pose: Pose, place: Place, side: int) -> bool:
    points = sprite.samples.places[~sprite.samples.halo]
    return bool(np.hypot(*(points - _within(pose, place)).T).min() < max(2, 2 * _SLACK * side))


def _offset(sprite: Sprite, pose: Pose, place: Place, velocity: Pose) -> Place:
    """A point means the centre if it is near that, or within the smear of one frame's travel."""
    apart, travel = place - pose[:2], np.nan_to_num(velocity[:2])
    along = np.clip(apart @ travel / (travel @ travel + 1e-9), -1, 1)
    central = np.hypot(*(apart - along * travel)) < max(2, 0.5 * sprite.radii[1])
    return np.zeros(2) if central else _within(pose, place)
