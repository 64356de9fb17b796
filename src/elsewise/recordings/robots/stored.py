"""The files that data sets keep in their folders: JSON, Parquet and Arrow."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from elsewise.recordings.opening import check_bytes, reading, scan
from elsewise.recordings.video.film import Picks, check_frame_size, file_identity
from elsewise.recordings.video.pictures import Pictures, Still, in_blocks

_FRAMES_AT_ONCE = 128


def load_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with reading(path, "JSON"):
        check_bytes(path, path.stat().st_size)
        return dict(json.loads(path.read_bytes()))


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
