"""A video file as a reel. Its frames are counted and timed from packets, and decoded on demand."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frame, Size
from elsewise.core.limits import MAX_FRAMES
from elsewise.recordings.video.film import (
    Picks,
    check_frame_count,
    check_frame_size,
    file_identity,
    rising_runs,
)

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = [".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".gif"]
VIDEO_SUFFIXES += [".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".ogv"]
# FFmpeg goes by content, and would follow a playlist to other files and hosts.
_ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,gif,mpeg,mpegvideo,mpegts,asf,ogg",
    "protocol_whitelist": "file",
}
# Containers whose packets are one frame each, and carry its time of display.
_STAMPED = ("mov", "matroska", "gif")
# Frames just after a key frame in the file may be shown before it, and need the one before.
_SEEK_MARGIN = 16
# On frames of fewer pixels, handing work to threads takes longer than the work.
_THREADED_PIXELS = 256 * 256
# After this many frames, a file that does not count its own can be judged too long.
_FORETELLING = 20_000


@contextmanager
def _opened(path: Path, name: str, **options: str) -> Iterator["InputContainer"]:
    import av

    try:
        if not path.is_file():
            raise ElsewiseError(f"Cannot read {name}: there is no such file. Check the path.")
        with av.open(
            f"file:{path}", container_options=_ONLY_THIS_FILE | options, metadata_errors="replace"
        ) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise _unreadable(name, "it holds no pictures that can be decoded")
            stream = container.streams.video[0]
            stream.thread_count = _threads((stream.height, stream.width))
            yield container
    except (av.FFmpegError, OSError) as error:
        raise _unreadable(name, error.strerror or str(error)) from error


def _threads(size: Size) -> int:
    """Return 1, or 0 for as many as there are cores."""
    return int(0 < size[0] * size[1] < _THREADED_PIXELS)


def _unreadable(name: str, reason: str) -> ElsewiseError:
    return ElsewiseError(
        f"{name} is not a readable video ({reason}). It may be cut off: copy or export it again."
    )


@dataclass(frozen=True, eq=False)
class VideoFile:
    """The first video stream of a local file."""

    path: Path
    name: str
    size: Size
    identity: str
    # Seconds since the first frame.
    times: Float[np.ndarray, " frame"]
    # Each frame's time in the stream's ticks, where a decoded frame can be known by it.
    stamps: Int[np.ndarray, " frame"] | None
    # The positions of the frames that decoding can start from.
    keys: Int[np.ndarray, " key"]
    # Whether top and bottom change places, before the picture is turned.
    mirrored: bool
    quarter_turns: int
    # How the file stood when it was timed.
    written: str

    def __len__(self) -> int:
        return len(self.times)

    def read(self, picks: Picks, size: Size) -> Iterator[Frame]:
        from av.video.reformatter import Interpolation, VideoReformatter

        # The further flags keep colour at full width, and rounding from darkening the picture.
        averaging = Interpolation.AREA | Interpolation.FULL_CHR_H_INT | Interpolation.ACCURATE_RND
        height, width = size[::-1] if self.quarter_turns % 2 else size
        threads = _threads(self.size)
        scale = partial(VideoReformatter().reformat, interpolation=averaging, threads=threads)
        for run in rising_runs(picks):
            with _opened(self.path, self.name) as container:
                if file_identity(self.path) != self.written:
                    raise ElsewiseError(f"{self.name} has changed since it was read. Start again.")
                for frame in self._wanted(container, run):
                    small = scale(frame, width, height, "rgb24").to_ndarray().astype(np.uint8)
                    yield np.rot90(small[::-1] if self.mirrored else small, self.quarter_turns)

    def _wanted(self, container: "InputContainer", run: Picks) -> Iterator["VideoFrame"]:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        decoded = enumerate(container.decode(stream))
        position, frame = -1, None
        keys = np.append(0, self.keys)[self.keys.searchsorted(run - _SEEK_MARGIN, "right")]
        for pick, key in zip(run.tolist(), keys.tolist(), strict=True):
            if self.stamps is not None and key > position + _SEEK_MARGIN:
                container.seek(int(self.stamps[pick - _SEEK_MARGIN]), stream=stream)
                decoded = enumerate(container.decode(stream))
            while position < pick:
                position, frame = next(decoded, (len(self), None))
                if frame is not None and self.stamps is not None:
                    position = int(self.stamps.searchsorted(frame.pts or 0, "right")) - 1
            if frame is None or position != pick or frame.is_corrupt:
                raise _unreadable(self.name, f"frame {pick} at {self.times[pick]:.4g} s is damaged")
            yield frame


def open_video(path: Path) -> VideoFile:
    """Time a video's frames, and refuse it if it is cut off."""
    name, path = str(path), path.absolute()
    _check_declared_frames(path, name)
    with _opened(path, name) as container:
        stream = container.streams.video[0]
        kind = container.format.name.partition(",")[0]
        if stream.width:
            check_frame_size(name, (stream.height, stream.width))
        first, ticks, keys, digest = _scan(container, kind, name)
        if kind == "gif" and not _has_trailer(path):
            raise _unreadable(name, "it stops in the middle of a frame")
        timed = np.isfinite(ticks).all() and len(np.unique(ticks)) * 2 > len(ticks)
        stamped = timed and kind in _STAMPED
        # A clip trimmed without re-encoding may begin with packets that give no picture.
        ticks = np.unique(ticks[ticks >= (first.pts or 0)]) if stamped else np.sort(ticks)
        if timed:
            times = (ticks - ticks[0]) * float(stream.time_base or 1)
        else:
            times = np.arange(len(ticks)) / float(stream.guessed_rate or 25)
        turns, mirrored = round(first.rotation / 90) % 4, _is_mirrored(first)
        size = first.height, max(1, round(first.width * (stream.sample_aspect_ratio or 1)))
        check_frame_size(name, size)
        return VideoFile(
            path,
            name,
            size=(size[1], size[0]) if turns % 2 else size,
            identity=f"{digest} {turns + 4 * mirrored} {len(ticks)} {first.pts}",
            times=times,
            stamps=ticks.astype(np.int64) if stamped else None,
            keys=ticks.searchsorted(np.sort(keys)),
            mirrored=mirrored,
            quarter_turns=turns,
            written=file_identity(path),
        )


def _check_declared_frames(path: Path, name: str) -> None:
    """Refuse an MP4 by its header, if it is large enough to list too many frames."""
    listed = path.suffix.lower() in (".mp4", ".mov", ".m4v") and path.is_file()
    if listed and path.stat().st_size > 4 * MAX_FRAMES:
        # To apply an edit list, FFmpeg would hold its index twice.
        with _opened(path, name, advanced_editlist="0") as container:
            check_frame_count(name, container.streams.video[0].frames)


def _is_mirrored(frame: "VideoFrame") -> bool:
    """FFmpeg's rotation only says where the x axis goes. The determinant tells the rest."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return a * d < b * c


def _scan(
    container: "InputContainer", kind: str, name: str
) -> tuple["VideoFrame", np.ndarray, list[int], str]:
    """Return the first frame, the ticks of all frames and of key frames, and a digest."""
    stream = container.streams.video[0]
    packets_tell = kind in (*_STAMPED, "avi")
    first, digest = None, hashlib.sha256()
    ticks: list[int | None] = []
    packets, keys = 0, []
    # How far each stream goes, in its own ticks.
    ends: dict[int, int] = {}
    for packet in container.demux():
        tick = packet.dts if kind == "avi" else packet.pts
        index = packet.stream.index
        if tick is not None:
            ends[index] = max(ends.get(index, 0), tick + (packet.duration or 0))
        if index != stream.index:
            continue
        if packet.is_corrupt:
            raise _unreadable(name, f"it breaks off after {len(ticks):,} frames")
        if packet.size:
            packets += 1
            if packet.is_keyframe and tick is not None:
                keys.append(tick)
            digest.update(memoryview(packet))
            check_frame_count(name, packets)
            if packets == _FORETELLING and tick and packet.pos:
                check_frame_count(name, (packets - 1) * _times_as_long(container, tick, packet.pos))
        frames = stream.decode(packet) if first is None or not packets_tell else []
        first = first or next(iter(frames), None)
        if not packets_tell:
            ticks += [frame.pts for frame in frames]
        elif packet.size and not packet.is_discard:
            ticks.append(tick)
    if first is None or not ticks:
        raise _unreadable(name, "it holds no frames")
    lasts = (float(end * (container.streams[k].time_base or 0)) for k, end in ends.items())
    reached = max(lasts, default=0.0)
    promised = _promised_seconds(container, kind, packets)
    if promised > reached * (1 + 0.9 / len(ticks)):
        raise _unreadable(name, f"it ends at {reached:.4g} s of the {promised:.4g} s it declares")
    return first, np.array(ticks, dtype=float), keys, digest.hexdigest()


def _times_as_long(container: "InputContainer", tick: int, position: int) -> float:
    """Return the file's length over that read so far: the lesser by its time and its bytes."""
    stream = container.streams.video[0]
    seconds = (tick - (stream.start_time or 0)) * float(stream.time_base or 0)
    by_time = (container.duration or 0) / 1e6 / seconds if seconds > 0 else 0
    return min(by_time, 1.1 * (container.size or 0) / position)


def _promised_seconds(container: "InputContainer", kind: str, packets: int) -> float:
    """Return how far the header says that the file goes, where that can show a cut."""
    stream = container.streams.video[0]
    tick = float(stream.time_base or 0)
    if kind == "matroska":
        # With sound, the duration also counts the codec's delay.
        return (container.duration or 0) / 1e6 - (0.1 if container.streams.audio else 0)
    if kind == "avi":
        return stream.frames * tick
    # An edit list also leaves packets out, but shortens the duration to match.
    return (stream.duration or 0) * tick if kind == "mov" and packets < stream.frames else 0.0


def _has_trailer(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 64))
        return file.read().rstrip(b"\0\r\n").endswith(b"\0;")
