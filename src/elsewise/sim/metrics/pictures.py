"""How close frames come to the true ones, as a whole and where the objects are."""

import numpy as np
from jaxtyping import Bool, Float, UInt8

Pictures = UInt8[np.ndarray, "time height width 3"]
Scenes = UInt8[np.ndarray, "scene height width 3"]
Masks = Bool[np.ndarray, "time height width"]

# Errors count as at least one grey level, which caps the PSNR at 48.1 dB.
_LEAST_ERROR = 1 / 255**2
# The authors' bar: a squared distance of 0.1 between two colours of the unit cube.
_STANDS_OUT = 0.1 * 255**2
# Two frames show one scene if half of their pixels are within this many grey levels.
_ALIKE = 6
# A pixel's median is in doubt if this share of the frames stands out from it.
_BUSY = 0.15
# A colour this far from all of a scene's own, in grey levels, is an object's.
_FOREIGN = 25


def picture_errors(
    true: Pictures, drawn: Pictures, masks: Masks | None = None
) -> Float[np.ndarray, " time"]:
    """Return each frame's mean squared error, with white as 1, over its mask if there is one.

    A frame whose mask is empty gives NaN.
    """
    squares = _squared_distance(true, drawn) / np.float64(3 * 255**2)
    if masks is None:
        return squares.mean(axis=(1, 2))
    counts = masks.sum(axis=(1, 2))
    return (squares * masks).sum(axis=(1, 2)) / np.where(counts > 0, counts, np.nan)


def psnr(errors: Float[np.ndarray, " time"]) -> float:
    """Return the mean over frames of their PSNR, in dB. Frames without an error are left out."""
    known = errors[~np.isnan(errors)]
    return float(-10 * np.log10(np.maximum(known, _LEAST_ERROR)).mean()) if len(known) else np.nan


def empty_scenes(frames: Pictures) -> Scenes:
    """Return each background in frames of many clips. The authors' data have four floors."""
    scenes = []
    while len(frames):
        alike = _unlikeness(frames, frames[0]) <= _ALIKE
        scenes.append(_empty_scene(frames[alike]).round().astype(np.uint8))
        frames = frames[~alike]
    return np.stack(scenes)


def foreground(frames: Pictures, scenes: Scenes) -> Masks:
    """Mark the pixels of a clip that stand out from its background, and their neighbours."""
    from scipy.ndimage import binary_dilation

    scene = scenes[_unlikeness(scenes, frames[0]).argmin()]
    # One pixel at 64 px, and two at 112 px.
    margin = max(1, round(min(scene.shape[:2]) / 64))
    marked = _squared_distance(frames, scene) > _STANDS_OUT
    return binary_dilation(marked, np.ones((1, 3, 3), dtype=bool), iterations=margin)


def _empty_scene(frames: Pictures) -> Float[np.ndarray, "height width 3"]:
    """Take each pixel's median, except in and around places that objects often cover.

    Every tower stands in the middle, so the median there is its lowest block. In such places only
    colours count that the rest of the scene has. A pixel without any takes after the nearest.
    """
    from scipy import ndimage
    from scipy.spatial import KDTree

    scene = np.median(frames, axis=0)
    covered = sum(_squared_distance(frame, scene) > _STANDS_OUT for frame in frames)
    busy = ndimage.binary_dilation(covered > _BUSY * len(frames), iterations=2)
    for box in ndimage.find_objects(ndimage.label(busy)[0]):
        busy[box] = True
    if busy.all():
        return scene
    palette = KDTree(np.unique(scene[~busy], axis=0))
    unseen = np.zeros_like(busy)
    for row, column in np.argwhere(busy)[palette.query(scene[busy])[0] > _FOREIGN]:
        colours = frames[:, row, column]
        bare = colours[palette.query(colours)[0] <= _FOREIGN]
        if len(bare):
            scene[row, column] = np.median(bare, axis=0)
        unseen[row, column] = not len(bare)
    return scene[tuple(ndimage.distance_transform_edt(unseen, return_indices=True)[1])]


def _squared_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = np.subtract(first, second, dtype=np.float32)
    return np.einsum("...c,...c->...", difference, difference)


def _unlikeness(frames: Pictures, frame: np.ndarray) -> Float[np.ndarray, " time"]:
    apart = np.maximum(frames, frame) - np.minimum(frames, frame)
    return np.median(apart.max(axis=-1), axis=(1, 2))
