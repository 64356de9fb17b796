"""The files that data sets keep in their folders: JSON, Parquet and Arrow."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from elsewise.recordings.opening import check_bytes, reading, scan, shape_of
from elsewise.recordings.robots.packing import Packing
from elsewise.recordings.table import check_size
from elsewise.recordings.video.film import Picks, check_frame_count, file_identity
from elsewise.recordings.video.pictures import Pictures, Still, in_blocks

_FRAMES_AT_ONCE = 128


def load_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path, "JSON"):
        check_bytes(path, path.stat().st_size)
        return dict(json.loads(path.read_bytes()))


def row_counts(
    paths: Sequence[Path], columns: Sequence[pl.Expr], filmed: bool, name: str
) -> list[int]:
    """Count each file's rows from its footer, and refuse them at once if they pass a limit."""
    counts, total, width = [], 0, 0
    for path in paths:
        with reading(path, "data set"):
            counts.append(scan(path).select(pl.len()).collect().item())
            if not total:
                first = scan(path).select(own.alias(str(k)) for k, own in enumerate(columns))
                _, width = shape_of(first)
        total += counts[-1]
        check_size(name, total, width)
        check_frame_count(name, total * filmed)
    return counts


def column_cells(path: Path, column: pl.Expr, start: int, stop: int) -> pl.Series:
    """Load some rows of one column."""
    with reading(path, "data set"):
        return scan(path).slice(start, stop - start).select(column).collect().to_series()


def column_pictures(
    path: Path, column: pl.Expr, key: str, count: int, packing: Packing | None = None
) -> Pictures:
    """Take a column as frames. Its cells are encoded pictures, or flat pixels in this `packing`."""
    identity, file = f"{file_identity(path)} {key} {packing}", path.absolute()

    def block(start: int, stop: int) -> list[Still]:
        cells = column_cells(file, column, start, stop)
        with reading(path, "data set"):
            if packing:
                return [packing.picture(own) for own in cells.to_numpy()]
            return cells.fill_null(b"").to_list()

    def fetch(picks: Picks) -> Iterator[Still]:
        return in_blocks(picks, _FRAMES_AT_ONCE, block)

    return Pictures(f"'{key}' in {path}", count, fetch, lambda: identity)
