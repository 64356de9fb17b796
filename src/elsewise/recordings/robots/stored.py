"""The files that data sets keep in their folders: JSON, Parquet and Arrow."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from elsewise.recordings.opening import check_bytes, reading, scan, shape_of
from elsewise.recordings.robots.packing import Packing
from elsewise.recordings.robots.runs import checked_lengths
from elsewise.recordings.video.film import Picks, file_identity
from elsewise.recordings.video.pictures import Pictures, Still, in_blocks

_FRAMES_AT_ONCE = 128


def load_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path, "JSON"):
        check_bytes(path, path.stat().st_size)
        return dict(json.loads(path.read_bytes()))


def as_stored(frame: pl.DataFrame) -> pl.DataFrame:
    """Replace Arrow's extension types, which Hugging Face uses for matrices and JSON."""
    return frame.with_columns(
        _stored(pl.col(key), kind).alias(key) for key, kind in frame.schema.items()
    )


def _stored(cell: pl.Expr, kind: Any) -> pl.Expr:
    if "Extension(" not in repr(kind):
        return cell
    if isinstance(kind, pl.Struct):
        parts = kind.to_schema().items()
        return pl.struct(_stored(cell.struct.field(key), own).alias(key) for key, own in parts)
    if isinstance(kind, pl.List):
        return cell.list.eval(_stored(pl.element(), kind.inner))
    return _stored(cell.ext.storage(), kind.ext_storage())


def row_counts(
    paths: Sequence[Path], columns: Sequence[pl.Expr], filmed: bool, name: str
) -> list[int]:
    """Count each file's rows from its footer, and refuse them at once if they pass a limit."""

    def rows(path: Path) -> int:
        with reading(path, "data set"):
            return scan(path).select(pl.len()).collect().item()

    with reading(paths[0], "data set"):
        _, width = shape_of(
            scan(paths[0]).select(own.alias(str(k)) for k, own in enumerate(columns))
        )
    return checked_lengths(name, paths, rows, width, filmed)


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
