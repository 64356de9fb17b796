"""Video files that the suites make for themselves."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

_HEIGHT, _WIDTH, _RATE, _RADIUS = 360, 640, 30, 24


def write_frames(path: Path, frames: Iterable[np.ndarray], rate: int) -> None:
    """Write RGB frames without loss."""
    import av

    pictures = (av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in frames)
    _encode(path, pictures, Fraction(rate), "libx264rgb", qp="0")


def write_opening(path: Path, source: Path, frames: int) -> None:
    """Copy the first frames of a video without loss."""
    import av

    with av.open(source) as video:
        rate = video.streams.video[0].average_rate
        _encode(path, islice(video.decode(video=0), frames), rate, "libx264", qp="0")


def write_swing(path: Path, seconds: float) -> None:
    """Film a disc on two springs, shaken at random, against a speckled wall: 640x360 at 30/s."""
    import av

    frames = (av.VideoFrame.from_ndarray(f, format="rgb24") for f in _swing(round(seconds * _RATE)))
    _encode(path, (f.reformat(format="yuv420p") for f in frames), Fraction(_RATE), "libx264")


def write_loop(path: Path, source: Path, times: int) -> None:
    """Copy a video's packets this many times over."""
    import av

    with av.open(path, "w") as video, av.open(source) as original:
        own = original.streams.video[0]
        stream = video.add_stream_from_template(own)
        for turn in range(times):
            original.seek(0)
            for packet in original.demux(own):
                if packet.size:
                    packet.pts += turn * own.duration
                    packet.dts += turn * own.duration
                    packet.stream = stream
                    video.mux(packet)


def _swing(frames: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    wall = rng.integers(90, 150, (_HEIGHT // 8, _WIDTH // 8, 3), dtype=np.uint8)
    wall = wall.repeat(8, axis=0).repeat(8, axis=1)
    disc = np.hypot(*np.ogrid[-_RADIUS:_RADIUS, -_RADIUS:_RADIUS]) < _RADIUS
    reach = np.array([_HEIGHT, _WIDTH]) // 2 - _RADIUS
    position, velocity = np.full(2, 0.5), np.zeros(2)
    for _ in range(frames):
        velocity = 0.99 * velocity - np.array([0.02, 0.008]) * position + rng.normal(0, 0.005, 2)
        position = position + velocity
        top, left = (reach * (1 + np.tanh(position))).astype(int)
        frame = wall.copy()
        frame[top : top + 2 * _RADIUS, left : left + 2 * _RADIUS][disc] = 220, 40, 30
        yield frame


def _encode(path: Path, frames: Iterable[Any], rate: Fraction, codec: str, **options: str) -> None:
    import av

    with av.open(path, "w") as video:
        stream = video.add_stream(codec, rate, options={"preset": "veryfast", **options})
        for number, frame in enumerate(frames):
            if number == 0:
                context = stream.codec_context
                context.width, context.height = frame.width, frame.height
                context.pix_fmt = frame.format.name
                context.colorspace, context.color_range = frame.colorspace, frame.color_range
            frame.pts, frame.time_base = number, 1 / rate
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
