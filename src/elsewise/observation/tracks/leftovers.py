"""How much of what moves in the picture the tracks cover, and where the rest is."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Episodes
from elsewise.core.footage import fitted_size
from elsewise.observation.tracks.clip import Clip, spread
from elsewise.observation.tracks.regions import changed
from elsewise.observation.tracks.scene import Picture, distance
from elsewise.observation.tracks.sprites import covered
from elsewise.observation.tracks.tracker import Tracked, Tracker

_JUDGED, _LEARNED, _COMPONENTS, _SMALL = 24, 96, 8, 64 * 48


class Leftover(NamedTuple):
    # Shares of the change in held-out frames: under the tracks, and in what principal components
    # of the pixels redraw.
    explained: float
    by_pixels: float
    # The mean change that the tracks leave, from 0 to 1.
    where: Float[np.ndarray, "height width"]


def leftover(
    tracker: Tracker, tracked: Sequence[Tracked], recordings: Episodes, held: np.ndarray
) -> Leftover:
    own = np.repeat([one.scene is None for one in tracked], np.diff(recordings.bounds))
    judged = spread(np.flatnonzero(own & held if (own & held).any() else own), _JUDGED)
    scene, total = tracker.scene, 1e-9
    left, small = np.zeros(scene.size, np.float32), dict[int, np.ndarray]()
    size = fitted_size(scene.size, min(_SMALL, scene.size[0] * scene.size[1]), 1)[::-1]
    learned = spread(np.flatnonzero(own & ~held), _LEARNED)
    rows = np.union1d(judged, learned).astype(int)
    for episode in np.unique(recordings.episode_of(rows)).tolist():
        first, (poses, warps, _) = recordings.bounds[episode], tracked[episode]
        clip = Clip(recordings.footage[episode], tracker.reference.shape[:2], warps, scene.size, ())
        steps = (rows[recordings.episode_of(rows) == episode] - first).tolist()
        for step, picture in zip(steps, clip.views(scene, steps), strict=True):
            apart: Picture = (picture - scene.plate)[..., :3] * picture[..., 3:]
            small[first + step] = cv2.resize(apart, size, interpolation=cv2.INTER_AREA).ravel()
            if first + step in judged:
                # Soft shadows count for little.
                moved = distance(picture, scene.plate) - 2 * scene.plate[..., 3]
                moved = moved.clip(0) * changed(picture, scene.plate)
                for sprite, pose in zip(tracker.sprites, poses[step], strict=True):
                    under = covered(scene.size, [(sprite, pose)], 2 + int(sprite.radii[1] / 4))
                    total, moved = total + moved[under].sum(), moved * ~under
                total, left = total + moved.sum(), left + moved
    by_pixels = (
        _redrawn(*(np.array([small[k] for k in part]) for part in (learned, judged)))
        if learned
        else 0.0
    )
    return Leftover(
        float(1 - left.sum() / total), by_pixels, left / max(left.max(), 100 * len(judged) / 4)
    )


def _redrawn(learned: np.ndarray, judged: np.ndarray) -> float:
    axes = np.linalg.svd(learned, full_matrices=False)[2][:_COMPONENTS]
    return float(
        1 - np.linalg.norm(judged - judged @ axes.T @ axes) / (np.linalg.norm(judged) + 1e-9)
    )
