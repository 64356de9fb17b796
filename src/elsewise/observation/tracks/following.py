"""Follows sprites from frame to frame. Each is sought in what the others leave unexplained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.observation.tracks.scene import Picture, distance
from elsewise.observation.tracks.search import SHOWS, Expected, Match, Search
from elsewise.observation.tracks.sprites import (
    USUAL_SPREAD,
    Pose,
    Poses,
    Samples,
    Sprite,
    covered,
    drawn,
)

# Shares of its usual score: under the first it is sought everywhere, and it takes the second to
# be found again, or far from where it should be.
_DOUBTFUL, _CONVINCING = 0.7, 0.45
# Shares of a sprite that overlaps a look-alike: what must show together, and of it alone.
# After so many frames of that, it may be clinging to the other.
_SHARED, _OWN, _CROWDED = 0.5, 0.05, 4
# How fast its colours follow the frames', and how far they may leave the first.
_ADAPTING, _FREEDOM = 0.25, 0.6
_COASTING = 0.9


class Thing(NamedTuple):
    sprite: Sprite
    # What it scores when it is in plain view.
    usual: float


@dataclass
class _Course:
    """What is known of one thing so far."""

    thing: Thing
    samples: Samples
    usual: float
    pose: Pose | None = None
    velocity: Pose | None = None
    # The usual errors of its predicted place and angle.
    error: Float[np.ndarray, " 2"] = field(default_factory=lambda: np.zeros(2))
    # The frames in a row in which it was unseen, and in which it hardly showed beside a look-alike.
    unseen: int = 0
    crowded: int = 0

    def looks_like(self, other: "_Course") -> bool:
        """Say whether they have one colour, now or as they were cut out."""
        one, two = (own.samples.colours[~own.samples.halo].mean(axis=0) for own in (self, other))
        alike = distance(one, two) < 2 * USUAL_SPREAD
        return bool(alike) or self.thing.sprite.coloured_like(other.thing.sprite)

    def expected(self, width: int) -> Expected | None:
        if self.pose is None:
            return None
        if self.velocity is None:
            return Expected(self.pose, width / 20 * (1 + self.unseen), 0.5)
        ahead, speed = 1 + self.unseen, np.hypot(*self.velocity[:2])
        # The longer it is unseen, the less its old velocity says.
        coasted = (1 - _COASTING**ahead) / (1 - _COASTING)
        reach = (1 + self.error[0]) * ahead**0.5 + speed * (0.15 + 0.5 * (ahead - coasted))
        swing = (0.1 + self.error[1] + 0.15 * abs(self.velocity[2])) * ahead
        return Expected(self.pose + coasted * self.velocity, reach, swing)

    def saw(
        self, match: Match, expected: Expected | None, picture: Picture, plate: Picture
    ) -> None:
        pose = match.pose.copy()
        if expected and self.pose is not None:
            turn = np.pi * (2 - self.thing.sprite.two_ended)
            pose[2] -= turn * np.round((pose[2] - expected.pose[2]) / turn)
            missed = (pose - expected.pose) / (1 + self.unseen)
            self.error += 0.4 * ([np.hypot(*missed[:2]), abs(missed[2])] - self.error)
            self.velocity = (pose - self.pose) / (1 + self.unseen)
            # A leap of the angle is no spin.
            self.velocity[2] *= abs(missed[2]) < 1 and not self.unseen
        self.pose, self.unseen = pose, 0
        self.crowded = (self.crowded + 1) * (match.share < SHOWS)
        self.usual += 0.1 * (max(match.score, 0.5 * self.thing.usual) - self.usual)
        first, samples = self.thing.sprite.samples, self.samples
        seen, behind = (samples.read(own, pose[None])[0] for own in (picture, plate))
        shows = (distance(seen, behind) > 2 * behind[:, 3]) & (seen[:, 3] > 0.99) & ~first.halo
        if shows.sum() > 0.5 * np.sum(~first.halo):
            # While its first colours still match, new ones would only let it slide.
            changed = np.median(distance(seen, first.colours)[shows]) > USUAL_SPREAD
            wanted = first.colours + _FREEDOM * changed * (seen - first.colours)
            colours = samples.colours + _ADAPTING * shows[:, None] * (wanted - samples.colours)
            spread = np.clip(np.median(distance(seen, samples.colours)[shows]), USUAL_SPREAD, 60)
            spread = samples.spread + _ADAPTING * (float(spread) - samples.spread)
            self.samples = samples._replace(colours=colours.astype(np.float32), spread=spread)


class Follower:
    """Things that are `waiting` are left alone until they are placed."""

    def __init__(self, things: Sequence[Thing], plate: Picture, waiting: bool = False) -> None:
        self.courses = [_Course(own, own.sprite.samples, own.usual) for own in things]
        self.plate, self.waiting = plate, waiting
        self.scores = np.zeros(len(things))
        pairs = combinations(range(len(things)), 2)
        self.twins = [(j, k) for j, k in pairs if things[j].sprite.resembles(things[k].sprite)]

    def see(self, picture: Picture, placed: dict[int, Pose] | None = None) -> Poses:
        """Return each thing's pose in the next frame, which is NaN where it does not show."""
        placed, courses = placed or {}, self.courses
        expected = [own.expected(picture.shape[1]) for own in courses]
        poses = np.full((len(courses), 3), np.nan)
        for k, (course, own) in enumerate(zip(courses, expected, strict=True)):
            poses[k] = placed.get(k, own.pose if own and not course.unseen else np.nan)
        sought = [
            k for k, own in enumerate(expected) if k not in placed and (own or not self.waiting)
        ]
        matches: dict[int, Match | None] = {
            k: Match(pose, courses[k].usual, 0) for k, pose in placed.items()
        }
        for k in sorted(sought, key=lambda k: courses[k].unseen):
            matches[k] = match = self._seek(k, picture, poses, expected[k])
            poses[k] = match.pose if match else np.nan
        # Those that touch were sought beside a mere guess of each other.
        for k in [k for k in sought[:-1] if self._near(k, poses[k], poses).sum() > 1]:
            matches[k] = match = self._seek(k, picture, poses, expected[k])
            poses[k] = match.pose if match else np.nan
        # Look-alikes are told apart by where each was going.
        for j, k in self.twins:
            if {j, k} <= {*sought} and (one := expected[j]) and (other := expected[k]):
                kept = one.surprise(matches[j]) + other.surprise(matches[k])
                if one.surprise(matches[k]) + other.surprise(matches[j]) < kept:
                    matches[j], matches[k] = matches[k], matches[j]
        for k, course in enumerate(courses):
            self.scores[k] = match.score if (match := matches.get(k)) else 0
            if match:
                course.saw(match, None if k in placed else expected[k], picture, self.plate)
                poses[k] = course.pose
            else:
                poses[k], course.unseen = np.nan, course.unseen + 1
        return poses

    def _near(self, k: int, pose: Pose, poses: Poses, slack: float = 0.0) -> np.ndarray:
        radii = np.array([own.thing.sprite.radii[0] for own in self.courses])
        return np.hypot(*(poses - pose).T[:2]) < 1.2 * (radii + radii[k]) + slack

    def _seek(
        self, k: int, picture: Picture, poses: Poses, expected: Expected | None
    ) -> Match | None:
        course, sprites = self.courses[k], [own.thing.sprite for own in self.courses]

        def search(others: np.ndarray) -> Search:
            shown = {j: (sprites[j], poses[j]) for j in np.flatnonzero(others).tolist() if j != k}
            plate = drawn(self.plate, shown.values()) if shown else self.plate
            # In another light, a look-alike that is only drawn would leave enough for both.
            if alike := [own for j, own in shown.items() if course.looks_like(self.courses[j])]:
                taken = covered(plate.shape, alike, 0)
                plate[taken, :3] = picture[taken, :3]
            return Search(sprites[k], course.samples, picture, plate, expected)

        best = None
        if expected:
            best = search(self._near(k, expected.pose, poses, 3 * expected.reach)).near()
        if best is None or best.score < _DOUBTFUL * course.usual or course.velocity is None:
            other = search(np.isfinite(poses[:, 0])).anywhere()
            convincing = other and other.worth > _CONVINCING * course.usual
            best = (
                other if other and convincing and (not best or other.worth > best.worth) else best
            )
        if best is None or (course.unseen and best.score < _CONVINCING * course.usual / 2):
            return None
        if best.share > SHOWS * min(1, 1.5 * course.usual):
            return best
        if course.unseen or course.crowded >= _CROWDED:
            return None
        shared = course.samples.share(course.samples.gains(picture, self.plate, best.pose[None])[0])
        return best if shared > _SHARED and best.share > _OWN else None
