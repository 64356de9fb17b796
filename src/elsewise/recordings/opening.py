"""Opening files of any format: their limits, and the words for what is wrong with them."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, PastLimit
from elsewise.core.limits import MAX_FILE_BYTES
from elsewise.recordings.table import check_size
from elsewise.recordings.video.cameras import CameraChoice


@dataclass(frozen=True)
class Opening:
    """What a reader is asked to take from a file."""

    cameras: CameraChoice = field(default_factory=CameraChoice)
    # Of a bag or a flight log. Without any, all are read.
    topics: tuple[str, ...] = ()
    # Those that a fitted model needs.
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    # Whether the first rows will do.
    peek: bool = False


def check_bytes(path: Path, size: int) -> None:
    """Refuse a file past the limit."""
    if size > MAX_FILE_BYTES:
        raise PastLimit(
            f"{path} holds {size / 1024**3:.1f} GiB, and the limit is "
            f"{MAX_FILE_BYTES // 1024**3} GiB. Keep fewer rows or columns."
        )


def check_archive(path: Path, kind: str) -> None:
    """Refuse a zipped format by its unpacked size."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(member.file_size for member in archive.infolist()))
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise damaged(path, kind, error) from error


def damaged(path: Path, kind: str, error: BaseException) -> ElsewiseError:
    """Word a library's failure to read a file."""
    reason = str(error).partition("\n")[0][:120].rstrip(".")
    return ElsewiseError(f"{path} is not a readable {kind} file ({reason}). Export it again.")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file when its content is not what its format promises."""
    try:
        yield
    except ElsewiseError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        zipfile.BadZipFile,
        zlib.error,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        raise damaged(path, kind, error) from error


def scan(path: Path) -> pl.LazyFrame:
    """Open a Parquet or Arrow file, whatever its name holds."""
    opener = pl.scan_parquet if path.suffix.lower() == ".parquet" else pl.scan_ipc
    return opener(path.absolute(), glob=False, hive_partitioning=False)


def count_rows(frame: pl.LazyFrame) -> int:
    return frame.select(pl.len()).collect().item()


def shape_of(frame: pl.LazyFrame) -> tuple[int, int]:
    """Count the rows, and the values in the first, without loading the others."""
    rows = count_rows(frame)
    return rows, sum(map(np.size, frame.head(1).collect().row(0))) if rows else 0


def checked(frame: pl.LazyFrame, name: str, earlier: int = 0) -> tuple[pl.DataFrame, int]:
    """Collect a frame unless its shape and `earlier` cells pass the limit; count all cells too."""
    rows, width = shape_of(frame)
    check_size(name, earlier + rows * width, 1)
    return frame.collect(), earlier + rows * width
