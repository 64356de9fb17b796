"""Features are computed once for each footage, and read from disk as they are needed."""

import hashlib
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Float32, Int

from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Footage, Frames, Size
from elsewise.core.storage import atomic_file
from elsewise.observation.backbones.cache_folder import SUFFIX, Lease, cache_folder, trim
from elsewise.observation.backbones.spec import Backbone, Rows
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress

_TRAILER = struct.Struct("<II")
_BLOCK_BYTES = 1 << 20
# Raise this whenever a backbone computes something else from the same spec.
_VERSION = 1
_BATCH_FRAMES = 32


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    rows: int
    # Pixels are whole 255ths, which a byte holds exactly. All else is kept in half precision.
    in_bytes: bool

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("u1" if self.in_bytes else "<f2")

    def width(self) -> int:
        return (self.path.stat().st_size - _TRAILER.size) // (self.rows * self.dtype.itemsize)

    def is_whole(self) -> bool:
        """Check the file against its trailer, and mark it as just used."""
        try:
            width, checksum = self.width(), 0
            length = self.rows * width * self.dtype.itemsize
            with self.path.open("rb") as file:
                for start in range(0, length, _BLOCK_BYTES):
                    checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, length - start)), checksum)
                os.utime(self.path)
                return width > 0 and file.read() == _TRAILER.pack(width, checksum)
        except OSError:
            return False

    @contextmanager
    def writing(self) -> Iterator[Callable[[Rows], None]]:
        """Yield a function that appends rows. The file appears when all are written."""
        width = checksum = 0

        def append(rows: Rows) -> None:
            nonlocal width, checksum
            stored = (np.rint(rows * 255) if self.in_bytes else rows).astype(self.dtype).tobytes()
            width, checksum = rows.shape[1], zlib.crc32(stored, checksum)
            file.write(stored)

        with atomic_file(self.path) as draft, draft.open("wb") as file:
            yield append
            file.write(_TRAILER.pack(width, checksum))

    def read(self, rows: Int[np.ndarray, " row"], width: int) -> Rows:
        """Read runs of consecutive rows at a time. A mapped file would count as memory held."""
        stored = np.empty((len(rows), width), self.dtype)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        try:
            with self.path.open("rb") as file:
                for first, run in zip(rows[starts], np.split(stored, starts[1:]), strict=True):
                    file.seek(int(first) * stored.strides[0])
                    if file.readinto(run.data) != run.nbytes:
                        raise EOFError
        except (OSError, EOFError) as error:
            raise ElsewiseError(
                f"The cached features {self.path} were removed or cut short while in use. "
                "Run the command again."
            ) from error
        return stored / np.float32(255) if self.in_bytes else stored.astype(np.float32)


class Features:
    """One backbone's rows for all episodes, end to end."""

    def __init__(self, files: Sequence[FeatureFile], lease: Lease) -> None:
        self._files, self._lease = [file for file in files if file.rows], lease
        self._bounds = np.cumsum([0, *(file.rows for file in self._files)])
        self.width = self._files[0].width() if self._files else 0

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def take(self, rows: Int[np.ndarray, "*row"]) -> Float32[np.ndarray, "*row feature"]:
        """Return these rows, in any order and with any repeats."""
        wanted = np.ravel(rows)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"Rows run from 0 to {len(self) - 1}.")
        order = np.argsort(wanted, kind="stable")
        cuts = np.searchsorted(wanted[order], self._bounds)
        taken = np.empty((len(wanted), self.width), np.float32)
        for k in np.flatnonzero(np.diff(cuts)):
            places = order[cuts[k] : cuts[k + 1]]
            taken[places] = self._files[k].read(wanted[places] - self._bounds[k], self.width)
        return taken.reshape(*np.shape(rows), self.width)

    def chunks(self, size: int) -> Iterator[Rows]:
        """Yield all rows in order, `size` at a time."""
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))


def extract(
    backbone: Backbone, footage: Sequence[Footage], progress: Progress = lambda *_: None
) -> Features:
    """Return the features of every frame, computing those that the cache lacks."""
    folder = cache_folder()
    files = [_file(folder, backbone, clip) for clip in footage]
    lease, own = (
        Lease(folder, (file.path.name for file in files)),
        process_group().share(range(len(files))),
    )

    def complete(clips: Sequence[int]) -> None:
        done, total = 0, sum(len(footage[k]) for k in clips)
        for k in clips:
            missing = len(footage[k]) and not files[k].is_whole()
            for count in _compute(backbone, footage[k], files[k]) if missing else [len(footage[k])]:
                progress("features", done := done + count, total)

    try:
        complete(own)
        process_group().wait()
        # The others' features are there by now, unless their machines have caches of their own.
        complete([k for k in range(len(footage)) if k not in own])
    finally:
        trim(folder)
    return Features(files, lease)


def _file(folder: Path, backbone: Backbone, clip: Footage) -> FeatureFile:
    key = (
        ascii((_VERSION, backbone.spec.model_dump(), clip.identity, len(clip))) + backbone.precision
    )
    name = hashlib.sha256(key.encode()).hexdigest()[:32] + SUFFIX
    return FeatureFile(folder / name, len(clip), in_bytes=backbone.spec.kind == "pixels")


def _compute(backbone: Backbone, clip: Footage, file: FeatureFile) -> Iterator[int]:
    """Write a clip's features, and yield the length of each batch."""
    batches = _batches(clip, backbone.size, backbone.looks_back)
    with file.writing() as append, ThreadPoolExecutor(1) as decoder:
        # The next batch is decoded while the backbone works on this one.
        coming = decoder.submit(next, batches, None)
        while (frames := coming.result()) is not None:
            coming = decoder.submit(next, batches, None)
            rows = backbone.features(frames)[backbone.looks_back :]
            if not np.abs(rows).max() <= np.finfo(np.float16).max:
                raise ElsewiseError(
                    f"The backbone '{backbone.spec.name}' gives huge or missing numbers for "
                    f"{clip.name}. Check its weights, or pick another `backbone`."
                )
            append(rows)
            yield len(rows)


def _batches(clip: Footage, size: Size, context: int) -> Iterator[Frames]:
    """Yield all frames in batches, each led by the `context` frames before it."""
    decoded, count = iter(clip.frames(size)), 0
    frames: list[np.ndarray] = []
    while batch := list(islice(decoded, _BATCH_FRAMES)):
        frames = (frames[len(frames) - context :] if frames else batch[:1] * context) + batch
        count += len(batch)
        yield np.stack(frames)
    if count != len(clip):
        raise ElsewiseError(
            f"{clip.name} gave {count:,} frames, not the {len(clip):,} it had when it was opened. "
            "Check that it is whole, and run again."
        )
