"""Parquet past the limit on cells is streamed, and evenly spread stretches of it are kept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.core.limits import MAX_CELLS, MAX_FILE_BYTES
from elsewise.recordings.frames import frame_table
from elsewise.recordings.opening import reading, scan, shape_of
from elsewise.recordings.table import Stack, Table, check_size
from elsewise.recordings.timeline import Rows

_MOST_ROWS, _MOST_CELLS, _STRETCH = 500_000, 50_000_000, 1000
# A row group is unpacked whole, so few columns are read at a time.
_CELLS_AT_ONCE = 20_000_000


def sampled_tables(paths: Sequence[Path], notes: list[str]) -> list[tuple[Path, Table]]:
    """Return stretches of like Parquet files that are too large together, and else nothing."""
    files = [path for path in paths if path.suffix.lower() == ".parquet" and path.is_file()]
    if not files or len(files) < len(paths) or not all(path.stat().st_size for path in files):
        return []
    shapes, headings = [], set()
    for path in files:
        with reading(path, "Parquet"):
            shapes.append(shape_of(scan(path)))
            headings.add(frozenset(scan(path).collect_schema()))
    lengths, widths = zip(*shapes, strict=True)
    total, width = sum(lengths), max(widths)
    fits = total * width <= MAX_CELLS and all(p.stat().st_size <= MAX_FILE_BYTES for p in files)
    # Files with other columns are sensors to be joined by time, which stretches would not match.
    if fits or len(headings) > 1:
        return []
    check_size(str(files[0]), 0, width)
    every = -(-total // min(_MOST_ROWS, _MOST_CELLS // width))
    found = list(_stretches(files, lengths, every, notes))
    notes.append(
        f"Of {total:,} rows, {sum(len(table.cells) for _, table in found):,} are used, in evenly "
        f"spread stretches of {_STRETCH:,}. What happens only between them is missed."
    )
    return found


def _stretches(
    files: Sequence[Path], lengths: Sequence[int], every: int, notes: list[str]
) -> Iterator[tuple[Path, Table]]:
    for path, length, offset in zip(
        files, lengths, np.cumsum([0, *lengths]).tolist(), strict=False
    ):
        first = -(offset % (every * _STRETCH))
        rows = (np.arange(first, length, every * _STRETCH)[:, None] + np.arange(_STRETCH)).ravel()
        rows = rows[(rows >= 0) & (rows < length)]
        if not len(rows):
            continue
        columns: list[pl.Series] = []
        with reading(path, "Parquet"):
            names, step = scan(path).collect_schema().names(), max(1, _CELLS_AT_ONCE // length)
            index = "_" * (1 + max(map(len, names)))
            kept = (pl.col(index).cast(pl.Int64) + offset) // _STRETCH % every == 0
            for start in range(0, len(names), step):
                own = [pl.nth(k) for k in range(start, min(start + step, len(names)))]
                part = scan(path).select(own).with_row_index(index).filter(kept).drop(index)
                columns += part.collect(engine="streaming").rechunk().get_columns()
        table = frame_table(columns, str(path), notes)
        yield path, replace(table, label=path.stem, sampled=rows)


def breaks(stack: Stack, rows: Rows) -> np.ndarray:
    """Return which of the ordered `rows` follow rows that were left out."""
    sampled = [table.sampled for table in stack.tables if table.sampled is not None]
    if not sampled:
        return np.zeros(len(rows.times), bool)
    skips = (np.diff(own, prepend=-1) != 1 for own in sampled)
    stretch = np.cumsum(np.concatenate([*skips]))[rows.origin]
    broken = (np.diff(stretch, prepend=0) != 0) & (np.diff(rows.episode, prepend=-1) == 0)
    if broken.mean() > 0.5:
        raise ElsewiseError(
            f"{stack.name} is too large to sort, and its rows are not in order. Sort it by "
            "episode and time first."
        )
    return broken
