"""Reels of still pictures: files, encoded bytes and arrays."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError, unreadable
from elsewise.core.footage import Footage, Frame, Frames, Size
from elsewise.core.limits import MAX_FRAME_PIXELS
from elsewise.recordings.video.film import (
    SOLE_CAMERA,
    Film,
    Picks,
    check_frame_count,
    check_frame_size,
    file_identity,
)

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# Pillow goes by content, and hands some other formats to outside programs.
_FORMATS = ["PNG", "JPEG", "BMP", "TIFF", "WEBP", "PPM"]

Still = Path | bytes | np.ndarray


@dataclass(frozen=True, eq=False)
class Pictures:
    """Frames that can be had in any order."""

    name: str
    count: int
    # Gives the stills at some positions.
    fetch: Callable[[Picks], Iterable[Still]]
    fingerprint: Callable[[], str]

    def __post_init__(self) -> None:
        check_frame_count(self.name, self.count)

    def __len__(self) -> int:
        return self.count

    @cached_property
    def size(self) -> Size:
        (first,) = self.fetch(np.zeros(1, dtype=int))
        height, width, _ = self._pixels(first, 0).shape
        return height, width

    @cached_property
    def identity(self) -> str:
        return self.fingerprint()

    def read(self, picks: Picks, size: Size) -> Iterator[Frame]:
        for position, still in zip(picks, self.fetch(picks), strict=True):
            yield resized(self._pixels(still, position), size)

    def _pixels(self, still: Still, position: int) -> Frame:
        if isinstance(still, np.ndarray):
            return _as_rgb(still)
        if isinstance(still, Path):
            return decoded(still, str(still))
        return decoded(io.BytesIO(still), f"Frame {position} of {self.name}")


def decoded(file: Path | io.BytesIO, name: str) -> Frame:
    from PIL import Image, ImageOps

    try:
        # Pillow warns of odd metadata, and of sizes that are refused here.
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as stored:
            check_frame_size(name, (stored.height, stored.width))
            # A phone's JPEG may hold previews, which are no further frames.
            if stored.format != "MPO" and getattr(stored, "n_frames", 1) > 1:
                raise ElsewiseError(
                    f"{name} holds several pictures. Export them one by one, or as a video."
                )
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith(("I", "F")):
                white = 1 if image.mode == "F" else 65535
                grey = np.nan_to_num(np.asarray(image) / white).clip(0, 1)
                return _as_rgb(np.round(grey * 255).astype(np.uint8))
            return _as_rgb(
                np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
            )
    except ElsewiseError:
        raise
    except Image.DecompressionBombError as error:
        raise ElsewiseError(
            f"{name} has more than {MAX_FRAME_PIXELS:,} pixels, which is the limit. "
            "Export it at another size."
        ) from error
    except (OSError, ValueError, SyntaxError) as error:
        raise ElsewiseError(
            f"{name} is not a readable picture. It may be cut off: copy or export it again."
        ) from error


def _as_rgb(pixels: np.ndarray) -> Frame:
    """Repeat grey, and lay what is transparent on white."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == 4:
        clear = (255 - pixels[..., :3]) * (pixels[..., 3:] / 255)
        return np.round(255 - clear).astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def resized(frame: Frame, size: Size) -> Frame:
    from PIL import Image

    if frame.shape[:2] == size:
        return frame
    shrinks = size[0] * size[1] < frame.shape[0] * frame.shape[1]
    method = Image.Resampling.BOX if shrinks else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(frame).resize(size[::-1], method))


def in_blocks(picks: Picks, size: int, load: Callable[[int, int], Any]) -> Iterator[Any]:
    """Yield the entries at `picks`, loading at most `size` neighbours at once."""
    for run in np.split(picks, np.flatnonzero(np.diff(picks // size)) + 1):
        if len(run):
            block = load(int(run.min()), int(run.max()) + 1)
            yield from (block[position] for position in run - run.min())


def picture_files(paths: Sequence[Path], name: str) -> Pictures:
    """Take files as frames, in the order given."""
    paths = [path.absolute() for path in paths]
    try:
        digest = hashlib.sha256("\n".join(map(file_identity, paths)).encode()).hexdigest()
    except OSError as error:
        raise unreadable(error.filename, error) from error
    return Pictures(name, len(paths), lambda picks: (paths[k] for k in picks), lambda: digest)


def holds_frames(array: Any) -> bool:
    """Say whether an array's last three axes are those of grey, RGB or RGBA bytes."""
    shape = array.shape
    return array.dtype == np.uint8 and len(shape) >= 4 and shape[-1] in (1, 3, 4) and all(shape)


def picture_array(frames: np.ndarray, name: str) -> Pictures:
    """Take an array shaped (time, height, width, channel) as frames, without copying it."""
    check_frame_size(name, (frames.shape[1], frames.shape[2]))

    def fingerprint() -> str:
        digest = hashlib.sha256(str(frames.shape).encode())
        for frame in frames:
            digest.update(frame.tobytes())
        return digest.hexdigest()

    return Pictures(name, len(frames), lambda picks: (frames[k] for k in picks), fingerprint)


def footage_of(frames: Frames, name: str = "the frames") -> Footage:
    """Wrap frames that are already in memory."""
    frames = np.asarray(frames)
    if frames.ndim != 4 or not holds_frames(frames):
        raise ElsewiseError(
            f"{name} should be uint8 and shaped (time, height, width, 3), "
            f"not {frames.dtype} and {frames.shape}."
        )
    return Film.of({SOLE_CAMERA: picture_array(frames, name)})
