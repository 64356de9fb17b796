"""One footage's features on disk: the bare rows, then their width and a checksum."""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import atomic_file
from elsewise.observation.backbones.spec import Rows

_TRAILER = struct.Struct("<II")
_BLOCK_BYTES = 1 << 20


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
