"""Footage as a choice of frames from one reel for each camera."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from jaxtyping import Int

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Footage, Frame, Size
from elsewise.core.limits import MAX_FRAME_PIXELS, MAX_FRAMES

# The camera of a video, a folder of pictures or a bare array, whatever these are called.
SOLE_CAMERA = "video"

Picks = Int[np.ndarray, " row"]


class Reel(Protocol):
    """All the frames that one file, folder or array holds of one camera."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> Size: ...

    @property
    def identity(self) -> str: ...

    def __len__(self) -> int: ...

    def read(self, picks: Picks, size: Size) -> Iterator[Frame]:
        """Yield the frames at these positions, upright and at `size`."""


@dataclass(frozen=True, eq=False)
class Film:
    """The `Footage` that readers give: for each camera, a reel and the frame of each row."""

    cameras: Mapping[str, tuple[Reel, Picks]]

    @classmethod
    def of(cls, reels: Mapping[str, Reel]) -> "Film":
        """Show every frame of reels of one length."""
        return cls({camera: (reel, np.arange(len(reel))) for camera, reel in reels.items()})

    def pick(self, rows: Picks) -> "Film":
        """Keep these rows, in this order."""
        return Film({camera: (reel, picks[rows]) for camera, (reel, picks) in self.cameras.items()})

    def only(self, cameras: Sequence[str]) -> "Film":
        """Keep these cameras, in this order."""
        return Film({camera: self.cameras[camera] for camera in cameras})

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(reel.name for reel, _ in self.cameras.values()))

    @property
    def size(self) -> Size:
        sizes = [reel.size for reel, _ in self.cameras.values()]
        height = min(own for own, _ in sizes)
        return height, sum(max(1, round(width * height / own)) for own, width in sizes)

    @property
    def identity(self) -> str:
        digest = hashlib.sha256()
        for reel, picks in self.cameras.values():
            digest.update(f"{reel.identity} {len(picks)} ".encode())
            digest.update(picks.astype("<i8").tobytes())
        return digest.hexdigest()

    @property
    def times(self) -> np.ndarray | None:
        """The seconds at which the first camera's file shows each frame. Pictures have none."""
        reel, picks = next(iter(self.cameras.values()))
        return reel.times[picks] if hasattr(reel, "times") else None

    def __len__(self) -> int:
        return len(next(iter(self.cameras.values()))[1])

    def frames(self, size: Size) -> Iterator[Frame]:
        shares = np.cumsum([0, *(r.size[1] / r.size[0] for r, _ in self.cameras.values())])
        widths = np.diff(np.round(shares / shares[-1] * size[1])).astype(int).tolist()
        views = [
            reel.read(picks, (size[0], width))
            for (reel, picks), width in zip(self.cameras.values(), widths, strict=True)
            if width
        ]
        for parts in zip(*views, strict=True):
            yield np.ascontiguousarray(np.concatenate(parts, axis=1))


@dataclass(frozen=True, eq=False)
class _Replay:
    """Footage of another make as a reel."""

    footage: Footage
    name: str
    size: Size
    identity: str

    def __len__(self) -> int:
        return len(self.footage)

    def read(self, picks: Picks, size: Size) -> Iterator[Frame]:
        for run in rising_runs(picks):
            for count, frame in zip(np.bincount(run), self.footage.frames(size), strict=False):
                yield from [frame] * count


def as_film(footage: Footage, cameras: Sequence[str]) -> Film:
    """Return ready episodes' footage under the names that their layout gives its cameras."""
    if isinstance(footage, Film) and len(cameras) == len(footage.cameras):
        return Film(dict(zip(cameras, footage.cameras.values(), strict=True)))
    replay = _Replay(footage, footage.name, footage.size, footage.identity)
    return Film.of({"+".join(cameras) or SOLE_CAMERA: replay})


def rising_runs(picks: Picks) -> list[Picks]:
    """Split positions into runs that can each be had in one pass forward."""
    return np.split(picks, np.flatnonzero(np.diff(picks) < 0) + 1) if len(picks) else []


def file_identity(path: Path) -> str:
    """Return text that changes whenever a file is written."""
    status = path.stat()
    return f"{path.resolve().as_uri()} {status.st_size} {status.st_mtime_ns}"


def check_frame_size(name: str, size: Size) -> None:
    """Refuse frames that are empty or past the limit."""
    if not 0 < size[0] * size[1] <= MAX_FRAME_PIXELS:
        raise ElsewiseError(
            f"{name} has frames of {size[1]:,} x {size[0]:,} pixels, and the limit is "
            f"{MAX_FRAME_PIXELS:,} pixels. Export it at another size."
        )


def check_frame_count(name: str, count: float) -> None:
    """Refuse more frames than the limit."""
    if count > MAX_FRAMES:
        raise ElsewiseError(
            f"{name} has more than {MAX_FRAMES:,} frames, which is the limit. Keep fewer."
        )
