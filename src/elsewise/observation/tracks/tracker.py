"""Learns what to follow from some clips, and follows it in any."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Footage, Frame, Size
from elsewise.core.tracks import Point
from elsewise.observation.tracks.camera import Warp, carry, zoom
from elsewise.observation.tracks.clip import Clip, spread, working_size
from elsewise.observation.tracks.discovery import discover
from elsewise.observation.tracks.following import Follower, Thing
from elsewise.observation.tracks.labels import Run, Usual, agreed
from elsewise.observation.tracks.pointing import Pointed, thing_at
from elsewise.observation.tracks.regions import changed
from elsewise.observation.tracks.scene import Picture, Scene, change
from elsewise.observation.tracks.search import Search
from elsewise.observation.tracks.sprites import Pose, Sprite, attached, covered, drawn
from elsewise.training.progress import Progress

# Frames: for the scene, for finding things, and for trying out the thing at a point.
_SAMPLED, _SEARCHED, _TRIED, _SAMPLED_CLIPS = 25, 12, 40, 12
_LEAST_FRAMES, _LEAST_CHANGED = 3, 5
# A thing must be seen in this share of the rows. Noise has a roughness of 1.7.
_SEEN, _ROUGH, RIGID = 0.3, 1.1, 0.7
# Coarse frames serve a thing with this radius in their pixels, this score, and this share in view.
_STOUT, _FIRM, _MOSTLY = 2.0, 0.55, 0.5
# The step at which a thing was pointed at, and its pose there.
Anchors = dict[int, tuple[int, Pose]]


class Tracked(NamedTuple):
    """One clip's poses, on the canvas of its scene."""

    poses: Run
    # From each frame to that canvas.
    warps: Float[np.ndarray, "frame 3 3"]
    # None if it shows the tracker's own.
    scene: Scene | None


@dataclass(frozen=True, eq=False)
class Tracker:
    things: Sequence[Thing]
    # Of the point that is reported, in each sprite's own axes.
    offsets: Float[np.ndarray, "thing 2"]
    scene: Scene
    # The first clip's first frame, at the working size, and where that lies in the scene.
    reference: Frame
    warp: Warp
    stabilize: bool
    usual: Usual | None = None

    @cached_property
    def sprites(self) -> list[Sprite]:
        return [own.sprite for own in self.things]

    def only(self, kept: Sequence[int]) -> "Tracker":
        return replace(
            self, things=[self.things[k] for k in kept], offsets=self.offsets[list(kept)]
        )

    def open(self, footage: Footage, share: float = 1.0) -> tuple[Clip, bool]:
        """Return a clip, and whether it shows this scene."""
        clip = Clip.of(
            footage, (len(self.reference), self.reference.shape[1]), self.stabilize, share
        )
        same = clip.within(self.scene, self.reference, self.warp, self.stabilize)
        return same or clip, same is not None

    def track(self, footage: Footage) -> Tracked:
        clip, same = self.open(footage)
        samples = [] if same else clip.sample(_SAMPLED, np.ones(len(clip), bool))
        scene = self.scene if same else Scene.of(samples).without_loiterers(samples)
        poses = _followed(clip, scene, self.things, {})
        if not same and (clear := _cleared(clip, scene, self.sprites, poses)) is not scene:
            scene, poses = clear, _followed(clip, clear, self.things, {})
        if self.usual:
            poses = _relabelled(
                clip, scene, self.things, poses, self.usual.best(poses, self.sprites).of(poses)
            )
        return Tracked(poses, clip.warps, None if same else scene)

    def origin(self, tracked: Tracked) -> Warp:
        """Clips of this scene share their coordinates. Any other has those of its first frame."""
        return tracked.warps[0] if tracked.scene else self.warp

    def places(self, poses: Run, origin: Warp, size: tuple[int, int]) -> Run:
        """Return the reported points and angles in a frame of this size, which `origin` lays."""
        back = zoom(self.reference.shape, size) @ np.linalg.inv(origin)
        points = attached(poses, self.offsets)
        turn = np.arctan2(back[1, 0], back[0, 0])
        angles = np.where([own.turns for own in self.sprites], poses[..., 2] + turn, np.nan)
        return np.dstack([carry(back, points), angles])

    def poses(self, places: Run, origin: Warp, size: tuple[int, int]) -> Run:
        """Undo `places`."""
        forth = origin @ zoom(size, self.reference.shape)
        angles = np.nan_to_num(places[..., 2:]) + np.arctan2(forth[1, 0], forth[0, 0])
        points = np.dstack([carry(forth, places[..., :2]), angles])
        return np.dstack([attached(points, -self.offsets), angles])


Learned = tuple[Tracker, list[Tracked]]


def coarse_first(learn: Callable[[Size], Learned], size: Size) -> Learned:
    """Half the size takes a third of the time, and serves a large thing at a point as well."""
    coarse, fine = (working_size(size, own) for own in (True, False))
    if coarse != fine:
        with suppress(ElsewiseError):
            tracker, tracked = learn(coarse)
            seen = np.isfinite(tracked[0].poses[..., 0]).mean(axis=0)
            firm = all(own.sprite.radii[1] > _STOUT and own.usual > _FIRM for own in tracker.things)
            if firm and seen.min() > _MOSTLY:
                return tracker, tracked
    return learn(fine)


def learn_tracker(
    recordings: Episodes,
    points: Sequence[Point],
    stabilize: bool,
    held: np.ndarray,
    progress: Progress,
    size: Size,
) -> Learned:
    """The `points` are in the first clip. No `held` frame is sampled. It may find no thing."""
    footage, name = recordings.footage, recordings.footage[0].name
    if len(footage[0]) < _LEAST_FRAMES:
        raise ElsewiseError(f"{name} has fewer than {_LEAST_FRAMES} frames, too few to follow.")
    progress("scene", 0, 1)
    first = Clip.of(footage[0], size, stabilize, 0.7)
    usable = ~held[recordings.rows(0)] | held[recordings.rows(0)].all()
    scene = Scene.of(samples := first.sample(_SAMPLED, usable))
    reference = np.ascontiguousarray(next(first.frames([0])))
    tracker = Tracker([], np.zeros((0, 2)), scene, reference, first.warps[0], stabilize)
    if others := [*_other_samples(tracker, recordings, held)]:
        some = [samples[k] for k in spread(np.arange(len(samples)), max(2, _SAMPLED - len(others)))]
        scene = Scene.of(samples := some + others)
    scene = scene.without_loiterers(samples)
    if not any(changed(own, scene.plate).sum() >= _LEAST_CHANGED for own in samples):
        moved = np.abs(first.warps - first.warps[0]).max() > 1
        raise ElsewiseError(
            f"Nothing moves in {name}{' but the camera' * bool(moved)}, so there is nothing to "
            "follow. Give a clip in which something does."
        )
    anchors: Anchors = {}
    if points:
        found = _pointed(first, points, samples, scene)
        anchors = {k: (points[k].step, own.pose) for k, own in enumerate(found)}
        things, scene, offsets = (
            [own.thing for own in found],
            found[-1].scene,
            np.array([own.offset for own in found]),
        )
    else:
        things, scene = discover(samples, scene, _SEARCHED)
        offsets = np.zeros((len(things), 2))
    tracker = replace(tracker, things=things, offsets=offsets, scene=scene)
    if not things:
        return tracker, []
    progress("tracks", 0, len(footage))
    poses = _followed(first, scene, things, anchors)
    if (clear := _cleared(first, scene, tracker.sprites, poses)) is not scene:
        tracker, poses = replace(tracker, scene=clear), _followed(first, clear, things, anchors)
    tracked = [Tracked(poses, first.warps, None)]
    for count, own in enumerate(footage[1:], 1):
        progress("tracks", count, len(footage))
        tracked.append(tracker.track(own))
    kept = list(range(len(things))) if points else _telling(tracker.things, tracked)
    tracker, agreeing = restricted(tracker, tracked, kept)
    for k, (old, new) in enumerate(zip(tracked, agreeing, strict=False)):
        clip = Clip(footage[k], first.size, new.warps, (new.scene or tracker.scene).size, ())
        poses = _relabelled(
            clip, new.scene or tracker.scene, tracker.things, old.poses[:, kept], new.poses
        )
        agreeing[k] = new._replace(poses=poses)
    return tracker, agreeing


def restricted(
    tracker: Tracker, tracked: Sequence[Tracked], kept: Sequence[int]
) -> tuple[Tracker, list[Tracked]]:
    """Keep some of the things, and label all clips alike."""
    if not (tracker := tracker.only(kept)).things:
        return tracker, []
    runs, usual = agreed([own.poses[:, kept] for own in tracked], tracker.sprites)
    return replace(tracker, usual=usual), [
        own._replace(poses=run) for own, run in zip(tracked, runs, strict=True)
    ]


def _other_samples(tracker: Tracker, recordings: Episodes, held: np.ndarray) -> Iterator[Picture]:
    """Yield frames of further clips of the same scene."""
    usable = np.flatnonzero(np.logical_or.reduceat(~held, recordings.bounds[:-1]))
    chosen = spread(usable[usable > 0], _SAMPLED_CLIPS - 1)
    for k in chosen:
        clip, same = tracker.open(recordings.footage[k], 0.3)
        steps = np.flatnonzero(~held[recordings.rows(k)])
        # Each gives other moments, since clips often begin alike.
        some = spread(np.roll(steps, -7 * k), _SAMPLED // (len(chosen) + 1))
        yield from clip.views(tracker.scene, some) if same else ()


def _pointed(
    clip: Clip, points: Sequence[Point], samples: Sequence[Picture], scene: Scene
) -> list[Pointed]:
    found = []
    for point in points:
        warp = clip.warps[point.step] @ zoom(clip.footage.size, clip.size)
        place = carry(warp, np.array([point.x, point.y])).clip(0, np.array(scene.size[::-1]) - 1)
        ahead = range(point.step, min(point.step + _TRIED, len(clip)))
        behind = range(point.step, max(point.step - _TRIED, -1), -1)
        run = list(clip.views(scene, max(ahead, behind, key=len)))
        if (own := thing_at(place, run, samples, scene)) is None:
            raise ElsewiseError(
                f"Nothing that can be followed is at {point.x:g},{point.y:g} in step {point.step}. "
                f"Give `point` a pixel in the middle of '{point.name}', in plain view."
            )
        found.append(own)
        scene = own.scene
    return found


def _followed(clip: Clip, scene: Scene, things: Sequence[Thing], anchors: Anchors) -> Run:
    """Each thing is followed from its anchor to both ends."""
    steps = np.array([anchors[k][0] if anchors else 0 for k in range(len(things))])

    poses = np.full((len(clip), len(things), 3), np.nan)

    def follow(order: range) -> None:
        """Those that have not yet reached their anchor are where an earlier pass saw them."""
        follower = Follower(things, scene.plate, bool(anchors))
        for step, picture in zip(order, clip.views(scene, order), strict=True):
            waiting = (steps - step) * order.step > 0
            placed = {
                k: poses[step, k]
                for k in np.flatnonzero(waiting & np.isfinite(poses[step, :, 0])).tolist()
            }
            placed |= {k: own for k, (at, own) in anchors.items() if at == step}
            poses[step, ~waiting] = follower.see(picture, placed)[~waiting]

    staggered = np.ptp(steps) > 0
    follow(forward := range(steps.min(), len(clip)))
    if not anchors:
        # It takes more to find a thing than to keep it, so each is also traced back.
        steps[:] = np.isfinite(poses[..., 0]).argmax(axis=0)
        anchors = {
            k: (at, poses[at, k].copy())
            for k, at in enumerate(steps.tolist())
            if np.isfinite(poses[at, k, 0])
        }
    if steps.any():
        follow(range(steps.max(), -1, -1))
    if staggered:
        follow(forward)
    return poses


def _relabelled(clip: Clip, scene: Scene, things: Sequence[Thing], old: Run, new: Run) -> Run:
    """A long thing that was followed the wrong way round lay askew, so it is followed again."""
    sprites, complete = [own.sprite for own in things], np.isfinite(new).all(axis=(1, 2))
    long = [own.long for own in sprites]
    if np.array_equal(old[:, long], new[:, long], equal_nan=True) or not complete.any():
        return new
    step = int(complete.argmax())
    picture, poses = next(clip.views(scene, [step])), new[step].copy()
    for k, sprite in enumerate(sprites):
        plate = drawn(
            scene.plate, [own for j, own in enumerate(zip(sprites, poses, strict=True)) if j != k]
        )
        poses[k] = (
            Search(sprite, sprite.samples, picture, plate)
            .polished(poses[k], sprite.radii[1] / 2 + 1)
            .pose
        )
    return _followed(clip, scene, things, {k: (step, own) for k, own in enumerate(poses)})


def _cleared(clip: Clip, scene: Scene, sprites: Sequence[Sprite], poses: Run) -> Scene:
    """Return the scene without things that had rested in it, or else the very same."""
    steps = spread(np.arange(len(clip)), _SAMPLED)
    masks = [covered(scene.size, zip(sprites, poses[k], strict=True), 2) for k in steps]
    if np.mean(masks, axis=0).max() < 0.4:
        return scene
    clear = scene.cleared(list(clip.views(scene, steps)), masks)
    moved = (
        change(np.dstack([clear.plate[..., :3], np.ones(scene.size, np.float32)]), scene.plate) > 2
    )
    return clear if moved.sum() > 0.2 * min(own.area for own in sprites) else scene


def _telling(things: Sequence[Thing], tracked: Iterable[Tracked]) -> list[int]:
    """Return the things whose tracks are of some use, the most telling first."""
    gap = np.full((1, len(things), 2), np.nan)
    places = np.vstack([part for own in tracked for part in (own.poses[..., :2], gap)])
    speed, jolt = (
        np.ma.masked_invalid(np.linalg.norm(np.diff(places, order, axis=0), axis=2))
        .mean(axis=0)
        .filled(0)
        for order in (1, 2)
    )
    roughness, seen = jolt / (speed + 1e-9), np.isfinite(places[..., 0]).mean(axis=0)
    travel = np.hypot(*np.ma.masked_invalid(places).std(axis=0).filled(0).T)
    usual, area = np.array([(own.usual, own.sprite.area) for own in things]).T
    ranks = travel * usual**2 * area**0.25 * seen * (1 - roughness / 2).clip(0.1) ** 2
    sound = (seen > _SEEN) & ((roughness < _ROUGH) | (usual > RIGID))
    return [k for k in np.argsort(-ranks).tolist() if sound[k]]
