"""One episode's frames at the size that they are tracked at, with the camera's path."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Footage, Frame, Size, fitted_size
from elsewise.observation.tracks.camera import Camera, Warp, carry
from elsewise.observation.tracks.scene import Picture, Scene, change, placed, relit
from elsewise.recordings.video.film import as_film

_PIXELS, _KEPT_BYTES, _BACKWARDS, _COMPARED = 640 * 360, 300e6, 128, 16
# The correlation between thumbnails: across a cut, and on both sides of it.
_UNLIKE, _ALIKE = 0.4, 0.8
# At a cut, much of the picture changes by this many levels.
_CHANGED = 10
# A frame is of a scene if no more of it than this differs.
_FOREIGN = 0.2


def working_size(size: Size, coarse: bool = False) -> Size:
    most = _PIXELS // 4 if coarse else _PIXELS
    return size if size[0] * size[1] <= most else fitted_size(size, most, 1)


def spread(among: np.ndarray, count: int) -> list[int]:
    """Choose from all over, unevenly enough not to keep time with a swing."""
    if count >= len(among):
        return among.tolist()
    within = np.arange(count) * (5**0.5 - 1) / 2 % 1
    return np.unique(among[((np.arange(count) + within) * len(among) / count).astype(int)]).tolist()


@dataclass(frozen=True, eq=False)
class Clip:
    footage: Footage
    size: Size
    # From each frame to the canvas, which holds all that the camera saw.
    warps: Float[np.ndarray, "frame 3 3"]
    canvas: Size
    # All frames, if they are few.
    kept: Sequence[Frame]

    @classmethod
    def of(cls, footage: Footage, size: Size, stabilize: bool, share: float = 1.0) -> "Clip":
        """It may take this `share` of the memory that is set aside for frames."""
        keep = 3 * size[0] * size[1] * len(footage) < share * _KEPT_BYTES
        camera, kept, warps, thumbnails = None, [], [], []
        some = dict.fromkeys(spread(np.arange(len(footage)), _COMPARED), np.zeros(0))
        for step, frame in enumerate(map(np.ascontiguousarray, footage.frames(size))):
            some |= {step: frame} if step in some else {}
            camera = camera or (Camera(frame) if stabilize else None)
            warps.append(camera.see(frame) if camera else np.eye(3))
            thumbnails.append(cv2.resize(frame[::2, ::2], (12, 9), interpolation=cv2.INTER_AREA))
            kept += [frame] * keep
        _refuse_cuts(footage.name, np.array(thumbnails))
        if camera and not camera.moved([*some.values()], [warps[step] for step in some]):
            warps = [np.eye(3)] * len(warps)
        extent = np.array(size[::-1]) - 1
        corners = np.array([carry(own, extent * [[0, 0], [1, 0], [0, 1], [1, 1]]) for own in warps])
        # The canvas reaches at most one picture further to each side.
        corners = corners.reshape(-1, 2).round().clip(-extent, 2 * extent)
        low, shift = corners.min(axis=0), np.eye(3)
        shift[:2, 2] = -low
        width, height = (corners.max(axis=0) - low + 1).astype(int).tolist()
        return cls(footage, size, shift @ np.array(warps), (height, width), kept)

    def __len__(self) -> int:
        return len(self.warps)

    def frames(self, steps: Sequence[int]) -> Iterator[Frame]:
        """The steps must rise or fall."""
        if self.kept:
            yield from (self.kept[step] for step in steps)
            return
        film, picks = as_film(self.footage, ()), np.array(steps, int)
        if len(picks) < 2 or picks[0] < picks[1]:
            yield from film.pick(picks).frames(self.size)
            return
        for part in np.split(picks, range(_BACKWARDS, len(picks), _BACKWARDS)):
            yield from [*film.pick(part[::-1]).frames(self.size)][::-1]

    def views(self, scene: Scene, steps: Sequence[int]) -> Iterator[Picture]:
        """Each is made while the one before is used."""
        views = map(scene.view, self.frames(steps), self.warps[list(steps)])
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(next, views, None)
            while (view := coming.result()) is not None:
                coming = pool.submit(next, views, None)
                yield view

    def sample(self, count: int, usable: np.ndarray) -> list[Picture]:
        """Return `usable` frames from all over it, in the light of the first."""
        steps = spread(np.flatnonzero(usable), count)
        pairs = zip(steps, self.frames(steps), strict=True)
        pictures = [placed(frame, self.warps[step], self.canvas) for step, frame in pairs]
        return [relit(own, pictures[0]) for own in pictures]

    def within(self, scene: Scene, reference: Frame, warp: Warp, stabilize: bool) -> "Clip | None":
        """Return it on a scene's canvas, if it shows that. `warp` lays the `reference` there."""
        first = np.ascontiguousarray(next(self.frames([0])))
        if stabilize:
            shift = (camera := Camera(reference)).see(first)
            warp = warp @ shift if camera.moved([reference, first], [np.eye(3), shift]) else warp
        if np.mean(change(scene.view(first, warp), scene.plate) > 1.5) > _FOREIGN:
            return None
        return replace(
            self, warps=warp @ np.linalg.inv(self.warps[0]) @ self.warps, canvas=scene.size
        )


def _refuse_cuts(name: str, thumbnails: np.ndarray) -> None:
    rows = thumbnails.reshape(len(thumbnails), -1).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    # Plain pictures are alike.
    floor = 8.0**2 * rows.shape[1]
    sizes = np.sqrt(np.sum(rows**2, axis=1) + floor)
    alike = np.pad(
        (np.sum(rows[1:] * rows[:-1], axis=1) + floor) / sizes[1:] / sizes[:-1],
        1,
        constant_values=1,
    )
    cuts = (alike[1:-1] < _UNLIKE) & (alike[:-2] > _ALIKE) & (alike[2:] > _ALIKE)
    cuts &= (
        np.mean(
            np.ptp([thumbnails[1:], thumbnails[:-1]], axis=0).max(axis=3) > _CHANGED, axis=(1, 2)
        )
        > 0.4
    )
    if cuts.any():
        raise ElsewiseError(
            f"{name} cuts to another scene at step {cuts.argmax() + 1}, and nothing can be "
            "followed across that. Split it there, and give the parts as episodes."
        )
