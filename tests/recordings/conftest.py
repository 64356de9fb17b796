from fractions import Fraction

import av
import numpy as np
import pytest


@pytest.fixture
def save(tmp_path):
    """Write text to a file under the test's folder, and return its path."""

    def save(text, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return save


def _numbered(numbers, size=(16, 24)):
    """Return flat grey frames whose brightness tells their number, up to 59."""
    levels = 8 + 4 * np.asarray(numbers, dtype=np.uint8)
    return np.broadcast_to(levels[:, None, None, None], (len(levels), *size, 3)).copy()


@pytest.fixture
def numbered():
    return _numbered


@pytest.fixture
def shown():
    """Return the numbers of the frames that footage shows, in a column from the left."""

    def shown(footage, column=0):
        return [round((frame[:, column].mean() - 8) / 4) for frame in footage.frames((4, 8))]

    return shown


@pytest.fixture
def clip(tmp_path):
    """Encode frames, or numbered ones, under the test's folder, and return the path."""

    def clip(frames, name="clip.mp4", rate=10, times=None, codec="libx264", tune=None, **options):
        frames = _numbered(frames) if isinstance(frames, range) else frames
        times = np.arange(len(frames)) / rate if times is None else times
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        tick = Fraction(1, rate if path.suffix in (".avi", ".mpg") else 3000)
        with av.open(path, "w", options={"movflags": "faststart"}) as container:
            stream = container.add_stream(codec, rate, options={"qp": "4"} | options)
            stream.height, stream.width = frames.shape[1:3]
            stream.codec_context.time_base = tick
            stream.codec_context.thread_count = 1
            if tune:
                tune(stream)
            for pixels, time in zip(frames, times, strict=True):
                frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
                frame.pts, frame.time_base = round(time / tick), tick
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return clip
