"""The files that data sets keep in their folders: JSON, Parquet and Arrow."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.files import check_bytes, damaged
from elsewise.recordings.table import check_size
from elsewise.recordings.video.film import Picks, check_frame_size, file_identity
from elsewise.recordings.video.pictures import Pictures, Still, in_blocks

_FRAMES_AT_ONCE = 128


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
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ) as error:
        raise damaged(path, kind, error) from error


def load_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path, "JSON"):
        check_bytes(path, path.stat().st_size)
        return dict(json.loads(path.read_bytes()))


def scan(path: Path) -> pl.LazyFrame:
    """Open a Parquet or Arrow file, whatever its name holds."""
    opener = pl.scan_parquet if path.suffix == ".parquet" else pl.scan_ipc
    return opener(path.absolute(), glob=False, hive_partitioning=False)


def checked(frame: pl.LazyFrame, name: str, earlier: int) -> tuple[pl.DataFrame, int]:
    """Collect a frame unless its shape and `earlier` cells pass the limit; count all cells too."""
    rows = frame.select(pl.len()).collect().item()
    first = frame.head(1).collect()
    cells = earlier + rows * sum(np.size(cell) for cell in first.row(0)) if rows else earlier
    check_size(name, cells, 1)
    return frame.collect(), cells


def column_pictures(
    path: Path, column: pl.Expr, key: str, count: int, shape: Sequence[int] | None = None
) -> Pictures:
    """Take a column as frames. Its cells are encoded pictures, or flat pixels of this `shape`."""
    name, identity, file = f"'{key}' in {path}", f"{file_identity(path)} {key}", path.absolute()
    if shape:
        check_frame_size(name, (shape[0], shape[1]))

    def block(start: int, stop: int) -> Any:
        with reading(path, "data set"):
            cells = scan(file).slice(start, stop - start).select(column).collect().to_series()
            if shape:
                return cells.to_numpy().reshape(-1, *shape)
            return cells.fill_null(b"").to_list()

    def fetch(picks: Picks) -> Iterator[Still]:
        return in_blocks(picks, _FRAMES_AT_ONCE, block)

    return Pictures(name, count, fetch, lambda: identity)
