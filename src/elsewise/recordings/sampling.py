"""Very long tables are streamed. Evenly spread stretches are kept, and the rest read in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, unreadable
from elsewise.core.limits import MAX_CELLS, MAX_FILE_BYTES
from elsewise.recordings.files import TEXT, file_tables, unpacking
from elsewise.recordings.frames import frame_table
from elsewise.recordings.opening import Opening, count_rows, reading, scan
from elsewise.recordings.table import Stack, Table, check_size
from elsewise.recordings.timeline import Rows

_MOST_ROWS, _MOST_CELLS, STRETCH = 500_000, 50_000_000, 1000
# A row group is unpacked whole, so few columns are read at a time.
_CELLS_AT_ONCE, _BATCH_CELLS = 20_000_000, 2_000_000
# A fit streams this many rows even within the limits. Shorter text is never streamed.
LONG = 4_000_000


def sampled_tables(
    paths: Sequence[Path], opening: Opening, notes: list[str], eager: bool
) -> list[tuple[Path, Table]]:
    """Return stretches of like files that are too large together, and else nothing.

    If `eager`, a long table of several signals is too large even within the limits.
    """
    kinds, sizes = (
        {path.suffix.lower() for path in paths},
        [p.stat().st_size for p in paths if p.is_file()],
    )
    text = bool(kinds) and kinds <= {*TEXT} and sum(sizes) > 4 * LONG
    if not (text or kinds == {".parquet"}) or len(sizes) < len(paths) or not all(sizes):
        return []
    # Counting takes seconds, and the first lines show a file that is large for its width alone.
    if text and sum(size / _line_bytes(p) for p, size in zip(paths, sizes, strict=True)) < LONG / 8:
        return []
    lengths = [_length(path) for path in paths]
    if (total := sum(lengths)) < LONG and text:
        return []
    tops = [_top(path, opening)[0] for path in paths]
    width = max(top.width for top in tops)
    fits = total * width <= MAX_CELLS and max(sizes) <= MAX_FILE_BYTES
    # Files with other columns are sensors to be joined by time, which stretches would not match.
    alike = len({frozenset(top.columns) for top in tops}) == 1
    if not alike or (fits and not (eager and total >= LONG and _signals(tops[0]) > 1)):
        return []
    check_size(str(paths[0]), 0, width)
    every = -(-total // min(_MOST_ROWS, _MOST_CELLS // width))
    if text:
        found = [(path, _thinned(path, every, opening, notes)) for path in paths]
    else:
        found = list(_stretches(paths, lengths, every, notes))
    notes.append(
        f"Of about {total:,} rows, {sum(len(table.cells) for _, table in found):,} are kept, in "
        f"evenly spread stretches of {STRETCH:,}."
    )
    return found


def batches(paths: Sequence[Path], encoding: str | None) -> Iterator[Path | pl.DataFrame]:
    """Yield all rows of sampled files, a few at a time. A path lasts until the next."""
    for path in paths:
        top, header = _top(path, Opening(encoding=encoding))
        size = max(STRETCH, _BATCH_CELLS // top.width)
        if path.suffix.lower() not in TEXT:
            with reading(path, "Parquet"):
                for first in range(0, _length(path), size):
                    yield scan(path).slice(first, size).collect(engine="streaming")
            continue
        with TemporaryDirectory() as folder:
            lines, part = islice(_lines(path), len(header), None), Path(folder, path.name)
            while batch := list(islice(lines, size)):
                part.write_bytes(b"".join(header + batch))
                yield part


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from filter(bytes.strip, file)
    except OSError as error:
        raise unreadable(path, error) from error


def _line_bytes(path: Path) -> float:
    return float(np.median([*map(len, islice(_lines(path), STRETCH))] or [1]))


def _length(path: Path) -> int:
    """Text in two bytes to a letter counts as empty, since it cannot be cut at any line's end."""
    if path.suffix.lower() not in TEXT:
        with reading(path, "Parquet"):
            return count_rows(scan(path))
    if b"\0" in next(_lines(path), b"\0"):
        return 0
    with path.open("rb") as file:
        return sum(part.count(b"\n") for part in iter(lambda: file.read(2**22), b""))


def _top(path: Path, opening: Opening) -> tuple[pl.DataFrame, list[bytes]]:
    """Return the first rows, and of text the lines above them."""
    if path.suffix.lower() not in TEXT:
        with reading(path, "Parquet"):
            check_size(str(path), 0, len(scan(path).collect_schema()))
            return scan(path).head(STRETCH).collect(), []
    lines = list(islice(_lines(path), STRETCH))
    cells = _as_table(path, lines, opening, []).cells
    return cells, lines[: len(lines) - len(cells)]


def _signals(top: pl.DataFrame) -> int:
    """Count the columns of numbers that go up and down. A table of names and values has one."""
    texts = (own.cast(pl.String).str.replace(",", ".") for own in top if not own.dtype.is_nested())
    changes = (own.cast(pl.Float64, strict=False).diff() for own in texts)
    return sum(bool((own > 0).sum() > 5 and (own < 0).sum() > 5) for own in changes)


def _as_table(path: Path, lines: Sequence[bytes], opening: Opening, notes: list[str]) -> Table:
    with unpacking(f"{path.parent}/", notes) as (folder, _):
        (part := folder / path.name).write_bytes(b"".join(lines))
        return replace(file_tables(part, notes, opening=opening)[0], name=str(path))


def _thinned(path: Path, every: int, opening: Opening, notes: list[str]) -> Table:
    header, kept = _top(path, opening)[1], list[bytes]()
    lines = islice(_lines(path), len(header), None)
    while stretch := list(islice(lines, every * STRETCH))[:STRETCH]:
        kept += stretch
    table = _as_table(path, header + kept, opening, notes)
    stretch_of, within = np.divmod(np.arange(len(table.cells)), STRETCH)
    return replace(table, sampled=stretch_of * every * STRETCH + within)


def _stretches(
    files: Sequence[Path], lengths: Sequence[int], every: int, notes: list[str]
) -> Iterator[tuple[Path, Table]]:
    for path, length, offset in zip(
        files, lengths, np.cumsum([0, *lengths]).tolist(), strict=False
    ):
        first = -(offset % (every * STRETCH))
        rows = (np.arange(first, length, every * STRETCH)[:, None] + np.arange(STRETCH)).ravel()
        rows = rows[(rows >= 0) & (rows < length)]
        if not len(rows):
            continue
        columns: list[pl.Series] = []
        with reading(path, "Parquet"):
            names, step = scan(path).collect_schema().names(), max(1, _CELLS_AT_ONCE // length)
            index = "_" * (1 + max(map(len, names)))
            kept = (pl.col(index).cast(pl.Int64) + offset) // STRETCH % every == 0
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
