"""Writes frames as a video, in the format that its suffix names."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frame
from elsewise.core.storage import PathLike, atomic_file

# Browsers slow down a GIF whose frames last under two hundredths of a second.
_FASTEST_GIF = 50


def write_video(frames: Iterable[Frame], path: PathLike, rate: float, *, quality: int = 18) -> None:
    """Write `frames` one by one, and atomically, as MP4 (H.264) or GIF.

    Args:
        frames: RGB bytes, all of one size. In an MP4, an odd side grows by a repeated line.
        path: A name that ends in .mp4 or .gif.
        rate: Frames per second. A GIF keeps to time by dropping those past 50 a second.
        quality: H.264's constant rate factor, from 0 (the best) to 51.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".mp4", ".gif"):
        raise ElsewiseError(f"Cannot tell a video format from {path}. End it in .mp4 or .gif.")
    if not (1e-3 <= rate <= 1e5 and 0 <= quality <= 51):
        raise ElsewiseError(
            f"{path} needs 0.001 to 100,000 frames per second and a quality of 0 to 51, "
            f"not {rate} and {quality}."
        )
    checked = _of_one_size(frames, path)
    first = next(checked, None)
    if first is None:
        raise ElsewiseError(f"There are no frames to write to {path}.")
    with atomic_file(path) as draft, draft.open("wb") as file:
        if suffix == ".gif":
            _write_gif(chain([first], checked), file, rate)
        else:
            _write_mp4(chain([first], checked), file, rate, quality)


def _of_one_size(frames: Iterable[Frame], path: PathLike) -> Iterator[Frame]:
    shape = None
    for position, frame in enumerate(map(np.asarray, frames)):
        shape = shape or (*frame.shape[:2], 3)
        if frame.dtype != np.uint8 or frame.shape != shape or frame.ndim != 3 or not frame.size:
            raise ElsewiseError(
                f"Frame {position} for {path} is {frame.dtype} and shaped {frame.shape}. "
                "Give every frame as uint8, in one shape (height, width, 3)."
            )
        yield frame


def _write_mp4(frames: Iterator[Frame], file: BinaryIO, rate: float, quality: int) -> None:
    import av
    from av.video.reformatter import ColorRange, Colorspace, Interpolation

    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(rate).limit_denominator(1001), options={"crf": str(quality)}
        )
        # Players guess the matrix from the size unless it is declared. 1 is BT.709.
        stream.codec_context.colorspace = 1
        stream.codec_context.color_range = ColorRange.MPEG
        for position, frame in enumerate(frames):
            even = np.pad(frame, [(0, side % 2) for side in frame.shape[:2]] + [(0, 0)], "edge")
            if position == 0:
                stream.height, stream.width = even.shape[:2]
            picture = av.VideoFrame.from_ndarray(even, format="rgb24").reformat(
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                interpolation=Interpolation.AREA | Interpolation.ACCURATE_RND,
            )
            picture.pts = position
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def _write_gif(frames: Iterator[Frame], file: BinaryIO, rate: float) -> None:
    """Write frame by frame, each with its own palette. Pillow's `save` would hold them all."""
    from PIL import GifImagePlugin, Image

    stride = math.ceil(rate / _FASTEST_GIF)
    for position, frame in enumerate(frames):
        if position % stride:
            continue
        image = Image.fromarray(frame).quantize()
        if position == 0:
            file.writelines(GifImagePlugin.getheader(image.copy(), info={"loop": 0})[0])
        # A GIF counts hundredths of a second. Rounding the ends keeps errors from adding up.
        start, end = (round(100 * edge / rate) for edge in (position, position + stride))
        lasts = 10 * min(end - start, 65535)
        file.writelines(GifImagePlugin.getdata(image, duration=lasts, include_color_table=True))
    file.write(b";")
