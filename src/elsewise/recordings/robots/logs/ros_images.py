"""An image topic as a reel. Its frames stay in the bag until they are needed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.robots.logs.ros_storage import Storage
from elsewise.recordings.video.film import Picks, check_frame_size, file_identity, rising_runs
from elsewise.recordings.video.pictures import Pictures, Still

# FFmpeg's name for each of sensor_msgs' encodings, and the bytes in a pixel.
_ENCODINGS = {
    "rgb8": ("rgb24", 3),
    "bgr8": ("bgr24", 3),
    # Drivers leave the fourth byte at 0 or 255 as they please.
    "rgba8": ("rgb0", 4),
    "bgra8": ("bgr0", 4),
    "mono8": ("gray", 1),
    "mono16": ("gray16le", 2),
    "8UC1": ("gray", 1),
    "8UC3": ("bgr24", 3),
    "yuv422": ("uyvy422", 2),
    "uyvy": ("uyvy422", 2),
    "yuv422_yuy2": ("yuyv422", 2),
    "yuyv": ("yuyv422", 2),
} | {f"bayer_{order}8": (f"bayer_{order}8", 1) for order in ("rggb", "bggr", "gbrg", "grbg")}


def check_image(message: Any, name: str) -> None:
    """Refuse depth maps, video packets and frames past the limit."""
    if hasattr(message, "encoding"):
        check_frame_size(name, (message.height, message.width))
        encoding, known = message.encoding, message.encoding in _ENCODINGS
    else:
        encoding = message.format
        known = message.data[:4].tobytes().startswith((b"\xff\xd8\xff", b"\x89PNG"))
    if not known:
        raise ElsewiseError(
            f"{name} has images encoded as '{encoding}'. Choose a `camera` of JPEG or PNG, or of "
            f"{listing(_ENCODINGS)}."
        )


def topic_pictures(
    parts: Sequence[Storage], topic: str, received: np.ndarray, name: str
) -> Pictures:
    """Take as frames the messages that were `received` at these times, in nanoseconds."""

    def fetch(picks: Picks) -> Iterator[Still]:
        for run in rising_runs(picks):
            start = int(received[run[0]])
            later = (
                own for part in parts if part.end >= start for own in part.messages([topic], start)
            )
            first = int(received.searchsorted(start))
            for count, (*_, message) in zip(np.bincount(run - first), later, strict=False):
                if count:
                    yield from [_still(message, name)] * count

    files = [own for part in parts for own in (part.path, *sorted(part.path.glob("*")))]
    identity = " ".join([topic, *map(file_identity, files)])
    return Pictures(name, len(received), fetch, lambda: identity)


def _still(message: Any, name: str) -> Still:
    from av import VideoFrame

    check_image(message, name)
    if not hasattr(message, "encoding"):
        return message.data.tobytes()
    (layout, depth), height, width = _ENCODINGS[message.encoding], message.height, message.width
    if len(message.data) != height * message.step or message.step < width * depth:
        raise ElsewiseError(f"{name} has a frame whose bytes do not fit its size. Record it again.")
    frame = VideoFrame(
        width, height, layout.replace("16le", "16be") if message.is_bigendian else layout
    )
    lines = np.zeros((height, frame.planes[0].line_size), dtype=np.uint8)
    lines[:, : width * depth] = message.data.reshape(height, -1)[:, : width * depth]
    frame.planes[0].update(lines.tobytes())
    return frame.to_ndarray(format="rgb24")
