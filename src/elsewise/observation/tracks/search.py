"""Finds a sprite in one frame: near where it is expected, or wherever something like it shows."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from elsewise.observation.tracks.coordinates import near
from elsewise.observation.tracks.scene import Picture, change, distance
from elsewise.observation.tracks.sprites import USUAL_SPREAD, Pose, Poses, Samples, Sprite, attached

_ROUGH_POINTS, _FINE_POINTS, _PEAKS, _ANGLES = 80, 192, 8, 12
# What a pose loses of its score for each factor of e that it lies further from the expected one.
_SURPRISE = 0.03
# Close by, that only breaks ties.
_TIE = 0.03
# The first is in pixels, and the others in steps.
_FINEST, _SETTLED, _LONGEST, _MOST_MOVES = 1.0, 0.25, 1.2, 10
# A thing is seen if this share of it is.
SHOWS = 0.3
_HALF_TURN = np.array([0, 0, np.pi])
_STENCIL = np.vstack([np.zeros(3), -np.eye(3), np.eye(3)])


class Expected(NamedTuple):
    pose: Pose
    # Of the place in pixels, and of the angle.
    reach: float
    swing: float

    def cost(self, poses: Poses) -> Float[np.ndarray, " pose"]:
        apart = poses - self.pose
        turn = near(apart[:, 2], 0)
        far = (apart[:, 0] ** 2 + apart[:, 1] ** 2) / self.reach**2
        return _SURPRISE * (np.log1p(far) + np.log1p((turn / self.swing) ** 2))

    def surprise(self, match: "Match | None") -> float:
        """Return the negative log density of a place, by which two expectations compare."""
        if match is None:
            return 0.0
        far = np.sum((match.pose - self.pose)[:2] ** 2) / self.reach**2
        return float(2 * np.log1p(far / 2) + 2 * np.log(self.reach))


class Match(NamedTuple):
    pose: Pose
    score: float
    # The score less what its surprise costs.
    worth: float
    # How much of it shows.
    share: float = 1.0


class Search(NamedTuple):
    sprite: Sprite
    samples: Samples
    picture: Picture
    # What would show without it, other sprites included.
    plate: Picture
    expected: Expected | None = None

    def _gains(self, poses: Poses, points: int) -> tuple[Samples, np.ndarray]:
        samples = self.samples.first(points)
        return samples, samples.gains(self.picture, self.plate, poses)

    def _worth(self, poses: Poses, points: int) -> np.ndarray:
        samples, gains = self._gains(poses, points)
        return samples.score(gains) - (self.expected.cost(poses) if self.expected else 0)

    def near(self) -> Match:
        assert self.expected is not None
        pose, reach, swing = self.expected
        step = max(1.0, 0.6 * self.sprite.radii[1])
        if reach < step:
            return self.polished(pose, max(1.0, reach / 2))
        side = np.arange(-(count := min(int(1.5 * reach / step), 3)), count + 1) * step
        angles = np.array([0, -1, 1]) * min(swing, step / self.sprite.radii[0])
        offsets = np.array([*product(side, side, angles[: 1 + 2 * self.sprite.turns])])
        worth = self._worth(pose + offsets, _ROUGH_POINTS)
        return self.polished(pose + offsets[worth.argmax()], step / 2)

    def anywhere(self) -> Match | None:
        if not len(peaks := self._peaks()):
            return None
        turns = np.arange(_ANGLES if self.sprite.turns else 1) * 2 * np.pi / _ANGLES
        turns = turns + (self.expected.pose[2] if self.expected else 0)
        poses = np.column_stack([peaks.repeat(len(turns), axis=0), np.tile(turns, len(peaks))])
        poses = poses[np.argsort(-self._worth(poses, _ROUGH_POINTS))[: 2 + 2 * self.sprite.turns]]
        step = max(1.0, 0.4 * self.sprite.radii[1])
        for share in 1, 1, 0.5:
            poses = self._climbed(poses, share * step, _ROUGH_POINTS)[0]
        if self.sprite.long:
            # A peak says little of where along its own line a long thing lies.
            slides = np.outer(np.linspace(-1, 1, 13) * self.sprite.radii[0], [1, 0])
            places = attached(poses[:, None], slides).reshape(-1, 2)
            poses = np.column_stack([places, poses[:, 2].repeat(len(slides))])
            poses = np.vstack([poses, poses + _HALF_TURN])
        best = poses[self._worth(poses, _FINE_POINTS).argmax()]
        starts = [best, *[best + _HALF_TURN] * (self.sprite.turns and not self.expected)]
        return max(
            (self.polished(own, max(step / 2, 1)) for own in starts), key=lambda own: own.worth
        )

    def _peaks(self) -> Float[np.ndarray, "peak 2"]:
        """Return where most has changed towards its colours."""
        step = max(1, int(self.sprite.radii[1] / 2))
        picture, plate = self.picture[::step, ::step], self.plate[::step, ::step]
        moved = change(picture, plate)
        y, x = np.nonzero(moved > 1)
        palette = self.samples.colours[~self.samples.halo][:8]
        nearest = distance(picture[y, x, None], palette).min(axis=1)
        weights: np.ndarray = np.zeros(moved.shape, np.float32)
        weights[y, x] = (moved[y, x] - 1).clip(0, 1) / (1 + (nearest / 2 / USUAL_SPREAD) ** 2)
        side = 2 * int(np.sqrt(self.sprite.radii.prod()) / step) + 1
        # Twice, so that a long thing peaks in its middle. What is far larger is something else.
        weights = cv2.blur(cv2.blur(weights, (side, side)), (side, side))
        weights = weights - 0.8 * cv2.blur(weights, (2 * side + 1, 2 * side + 1))
        found = []
        for _ in range(_PEAKS):
            _, height, _, place = cv2.minMaxLoc(weights)
            if height < 0.005:
                break
            found.append(place)
            cv2.circle(weights, place, side // 2 + 1, (0,), -1)
        return np.array(found, float) * step

    def _climbed(self, poses: Poses, step: float, points: int) -> tuple[Poses, float]:
        """Move to the top of a parabola along each of its own axes. Also say by how many steps."""
        cos, sin, axes = np.cos(poses[:, 2]), np.sin(poses[:, 2]), np.zeros((len(poses), 3, 3))
        axes[:, 0, 0], axes[:, 0, 1], axes[:, 1, 0], axes[:, 1, 1] = cos, sin, -sin, cos
        # Each moves its rim by about a step, and a long thing takes longer ones along itself.
        axes[:, 0] *= min(np.divide(*self.sprite.radii), step)
        axes[:, 2, 2] = self.sprite.turns * 1.3 / self.sprite.radii[0]
        around = (poses[:, None] + step * _STENCIL @ axes).reshape(-1, 3)
        samples, gains = self._gains(around, points)
        pull = samples.pull(gains) - (_TIE * self.expected.cost(around) if self.expected else 0)
        pull = pull.reshape(len(poses), -1)
        middle, low, high = pull[:, :1], pull[:, 1:4], pull[:, 4:]
        rise, bend = high - low, 2 * (2 * middle - low - high)
        shift = rise / np.maximum(bend, np.abs(rise) / _LONGEST + 1e-6)
        return poses + step * (shift[:, None] @ axes)[:, 0], float(np.abs(shift).max())

    def polished(self, pose: Pose, step: float) -> Match:
        poses, every = pose[None], len(self.samples.halo)
        for _ in range(_MOST_MOVES):
            poses, moved = self._climbed(poses, step, every if step <= 1 else _FINE_POINTS)
            if step <= 1 and moved < _SETTLED:
                break
            step = max(step / (1 if moved > 1 else 2.5), _FINEST)
        gains = self._gains(poses, every)[1][0]
        score, cost = (
            float(self.samples.score(gains)),
            self.expected.cost(poses)[0] if self.expected else 0,
        )
        return Match(poses[0], score, score - cost, self.samples.share(gains))
