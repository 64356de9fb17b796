"""Tracks and answers, drawn over the video that they are of."""

from collections.abc import Iterator, Sequence
from itertools import chain, cycle, repeat

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from elsewise.core.footage import Footage, Frame, Size, fitted_size
from elsewise.observation.tracks.camera import Warp, carry, zoom
from elsewise.observation.tracks.clip import Clip
from elsewise.observation.tracks.labels import Run
from elsewise.observation.tracks.sprites import Sprite, attached, covered, drawn
from elsewise.observation.tracks.tracker import Tracked, Tracker

# Okabe and Ito's, which colour-blind eyes tell apart.
_COLOURS = (
    (230, 159, 0),
    (86, 180, 233),
    (0, 158, 115),
    (240, 228, 66),
    (204, 121, 167),
    (213, 94, 0),
)
_LEAST_PIXELS, _MOST_PIXELS, _TRAIL = 480 * 270, 1280 * 720, 30


def shown_size(size: Size) -> Size:
    return fitted_size(size, int(np.clip(size[0] * size[1], _LEAST_PIXELS, _MOST_PIXELS)))


def _trail(picture: np.ndarray, points: np.ndarray, colour: Sequence[int]) -> None:
    """A line is broken wherever its thing went unseen."""
    for part in np.ma.clump_unmasked(np.ma.masked_invalid(points[:, 0])):
        fixed = (16 * points[part].clip(-1e5, 1e5)).round().astype(np.int32)
        cv2.polylines(picture, [fixed], False, colour, max(1, len(picture) // 300), cv2.LINE_AA, 4)


def marked(
    footage: Footage, tracker: Tracker, tracked: Tracked, names: Sequence[str], size: Size
) -> Iterator[Frame]:
    """Yield the frames with each thing's point, direction, trail and name."""
    font, reach = ImageFont.load_default(max(12, size[0] // 32)), max(4, size[0] // 80)
    points = attached(tracked.poses, tracker.offsets)
    ahead = attached(
        tracked.poses, tracker.offsets + [(own.radii[0] * own.turns, 0) for own in tracker.sprites]
    )
    for step, frame in enumerate(footage.frames(size)):
        back = zoom(tracker.reference.shape, size) @ np.linalg.inv(tracked.warps[step])
        trails, picture = carry(back, points[max(0, step - _TRAIL) : step + 1]), frame.copy()
        for k, colour in zip(range(len(names)), cycle(_COLOURS)):
            _trail(picture, trails[:, k], colour)
            _trail(picture, np.array([trails[-1, k], carry(back, ahead[step, k])]), colour)
        pen = ImageDraw.Draw(image := Image.fromarray(picture))
        for (x, y), name, colour in zip(trails[-1].tolist(), names, cycle(_COLOURS)):
            if np.isfinite(x):
                pen.ellipse((x - reach, y - reach, x + reach, y + reach), outline=colour, width=2)
                pen.text(
                    (x + reach + 2, y + reach),
                    name,
                    colour,
                    font,
                    stroke_width=1,
                    stroke_fill="black",
                )
        yield np.asarray(image)


def imagined(clip: Clip, first: int, sprites: Sequence[Sprite], poses: Run) -> Iterator[Frame]:
    """The recording goes on beside the outlined things. Past its end, it stands still."""
    steps = list(range(min(first, len(clip) - 1), min(first + len(poses), len(clip))))
    frames = zip(steps, clip.frames(steps), strict=True)
    shown: tuple[int, Frame] | None = None
    for count, latest in zip(range(len(poses)), chain(frames, repeat(None)), strict=False):
        shown = latest or shown
        assert shown is not None
        back = np.linalg.inv(clip.warps[shown[0]])
        things = list(zip(sprites, _carried(back, poses[count]), strict=True))
        picture = cv2.convertScaleAbs(drawn(shown[1], things))
        for k, colour in zip(range(len(sprites)), cycle(_COLOURS)):
            _trail(picture, carry(back, poses[max(0, count - _TRAIL) : count + 1, k, :2]), colour)
            mask = covered(clip.size, things[k : k + 1], 1).astype(np.uint8)
            rims = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            cv2.polylines(picture, rims, True, colour, max(1, len(picture) // 200), cv2.LINE_AA)
        yield picture


def _carried(warp: Warp, poses: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [carry(warp, poses[:, :2]), poses[:, 2] + np.arctan2(warp[1, 0], warp[0, 0])]
    )
