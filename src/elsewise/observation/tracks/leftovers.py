"""What moves away from the tracks: how much, where, and its principal components."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Footage, fitted_size
from elsewise.observation.tracks.clip import Clip, spread
from elsewise.observation.tracks.regions import changed
from elsewise.observation.tracks.scene import Mask, Picture, distance
from elsewise.observation.tracks.sprites import Poses, covered
from elsewise.observation.tracks.tracker import RIGID, Tracked, Tracker

_JUDGED, _LEARNED, _SMALL = 24, 200, 32 * 24
# A component must have this share of what the tracks leave in held-out frames.
_NEEDED = 0.002
# Of the picture's longer side. A sharp thing's pixels are a very curved function of its place.
_BLUR = 0.1


def _under(tracker: Tracker, poses: Poses) -> Mask:
    pairs = zip(tracker.sprites, poses, strict=True)
    masks = [covered(tracker.scene.size, [own], 2 + int(own[0].radii[1] / 4)) for own in pairs]
    return np.logical_or.reduce(masks)


def remainder(tracker: Tracker, picture: Picture, poses: Poses) -> Float[np.ndarray, " pixel"]:
    """Return a small picture of how a frame differs from the scene, away from rigid things.

    A pose says too little of one that bends, so that stays in it.
    """
    size = fitted_size(tracker.scene.size, _SMALL, 1)
    poses = np.where([[own.usual > RIGID] for own in tracker.things], poses, np.nan)
    apart = (picture - tracker.scene.plate) * (picture[..., 3] * ~_under(tracker, poses))[..., None]
    return cv2.resize(apart, size[::-1], interpolation=cv2.INTER_AREA)[..., :3].ravel()


def _views(
    tracker: Tracker, footage: Footage, tracked: Tracked, steps: Sequence[int]
) -> Iterator[tuple[Picture, Poses]]:
    clip = Clip(footage, tracker.reference.shape[:2], tracked.warps, tracker.scene.size, ())
    return zip(clip.views(tracker.scene, steps), tracked.poses[list(steps)], strict=True)


def _sampled(
    tracker: Tracker,
    tracked: Sequence[Tracked],
    recordings: Episodes,
    among: np.ndarray,
    count: int,
) -> Iterator[tuple[Picture, Poses]]:
    rows = np.array(spread(np.flatnonzero(among), count), int)
    for k in np.unique(recordings.episode_of(rows)).tolist():
        steps = recordings.steps[rows[recordings.episode_of(rows) == k]].tolist()
        yield from _views(tracker, recordings.footage[k], tracked[k], steps)


def leftover(
    tracker: Tracker, tracked: Sequence[Tracked], recordings: Episodes, held: np.ndarray
) -> tuple[float, Float[np.ndarray, "height width"]]:
    """Return the share of held-out frames' change that the tracks cover, and the rest, up to 1."""
    own = np.repeat([one.scene is None for one in tracked], np.diff(recordings.bounds))
    among = own & held if (own & held).any() else own
    plate, total, left = tracker.scene.plate, 1e-9, np.zeros(tracker.scene.size, np.float32)
    for picture, poses in _sampled(tracker, tracked, recordings, among, _JUDGED):
        # Soft shadows count for little.
        moved = (distance(picture, plate) - 2 * plate[..., 3]).clip(0) * changed(picture, plate)
        total, left = total + moved.sum(), left + moved * ~_under(tracker, poses)
    return float(1 - left.sum() / total), left / max(left.max(), 20 * min(_JUDGED, among.sum()))


class Components(NamedTuple):
    """Of the `remainder`. Each has a mean of 0 and a spread of 1 in the fitted frames."""

    centre: Float[np.ndarray, " pixel"]
    axes: Float[np.ndarray, "component pixel"]

    def of(self, rows: Float[np.ndarray, "... pixel"]) -> Float[np.ndarray, "... component"]:
        return (rows - self.centre) @ self.axes.T

    def along(
        self, tracker: Tracker, footage: Footage, tracked: Tracked
    ) -> Float[np.ndarray, "row component"]:
        """They mean nothing in another scene."""
        if tracked.scene or not len(self.axes):
            return np.full((len(footage), len(self.axes)), np.nan)
        views = _views(tracker, footage, tracked, range(len(footage)))
        return np.array([self.of(remainder(tracker, *own)) for own in views])


NO_COMPONENTS = Components(np.zeros(0), np.zeros((0, 0)))


def components(
    tracker: Tracker, tracked: Sequence[Tracked], recordings: Episodes, held: np.ndarray, most: int
) -> tuple[Components, float]:
    """Return those that held-out frames need, and the share of what is left that they redraw."""
    if most < 1 or any(own.scene for own in tracked) or not 0 < held.mean() < 1:
        return NO_COMPONENTS, 0.0
    learned, judged = (
        np.array(
            [remainder(tracker, *own) for own in _sampled(tracker, tracked, recordings, *part)]
        )
        for part in ((~held, _LEARNED), (held, _JUDGED))
    )
    centre, size = learned.mean(axis=0), fitted_size(tracker.scene.size, _SMALL, 1)

    def blurred(rows: np.ndarray) -> np.ndarray:
        pictures = rows.reshape(len(rows), *size, 3)
        pictures = gaussian_filter(pictures, _BLUR * max(size), axes=(1, 2), mode="reflect")
        return pictures.reshape(rows.shape)

    learned, judged = learned - centre, judged - centre
    _, sizes, axes = np.linalg.svd(blurred(learned), full_matrices=False)
    axes, soft = axes[:most], blurred(judged)
    kept = np.flatnonzero(np.sum((soft @ axes.T) ** 2, axis=0) > _NEEDED * np.sum(soft**2))
    # The blur is symmetric, so the axes can take it in.
    scaled = blurred(axes)[kept] * len(learned) ** 0.5 / sizes[kept, None]
    redrawn = judged @ scaled.T @ (scaled @ learned.T @ learned) / len(learned)
    left = np.linalg.norm(judged - redrawn) / (np.linalg.norm(judged) + 1e-9)
    return Components(centre, scaled), float(max(1 - left, 0))
