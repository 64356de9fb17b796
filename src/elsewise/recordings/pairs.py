"""Pictures before and after an action: from a table, or from Causal Triplet's folders."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.actions import NONE, label_key
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.footage import Frame, Size
from elsewise.core.limits import MAX_PAIRS
from elsewise.core.storage import PathLike
from elsewise.recordings.files import file_tables
from elsewise.recordings.frames import memory_table
from elsewise.recordings.header import SEARCHED_ROWS
from elsewise.recordings.opening import reading, scan
from elsewise.recordings.table import Table
from elsewise.recordings.video.film import file_identity
from elsewise.recordings.video.pictures import decoded, resized

SIDES = ("before", "after")
_COLUMNS = (*SIDES, "action", "object", "episode")
# Some writers leave an empty line after each row.
_MOST_LINES = 2 * MAX_PAIRS + SEARCHED_ROWS
_TRIPLET = re.compile(r"(\d+)_second_(.+)_([^_]+)")


@dataclass(frozen=True, eq=False)
class Pairs:
    """A `table` of text with all of `_COLUMNS`. Those that the source lacks are empty."""

    name: str
    table: pl.DataFrame
    files: Sequence[tuple[Path, Path]]
    # What messages call each row.
    places: Sequence[str]
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.files)

    def select(self, rows: Sequence[int] | np.ndarray) -> "Pairs":
        files, places = [self.files[k] for k in rows], [self.places[k] for k in rows]
        return replace(self, table=self.table[list(map(int, rows))], files=files, places=places)

    def picture(self, row: int, side: int) -> Frame:
        file = self.files[row][side]
        return decoded(file, f"{self.places[row]}: {file}")

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each pair. Those that share an episode or a picture share it."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        nodes: dict[Any, int] = {}
        links = [
            (row, nodes.setdefault(key, len(self) + len(nodes)))
            for row, (files, episode) in enumerate(
                zip(self.files, self.table["episode"], strict=True)
            )
            for key in (*files, episode or files[0])
        ]
        size = len(self) + len(nodes)
        graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), (size, size))
        return connected_components(graph, directed=False)[1][: len(self)]


@dataclass(frozen=True)
class PairFootage:
    """The pictures as `Footage`: each pair's first, then its second."""

    pairs: Pairs

    @property
    def name(self) -> str:
        return self.pairs.name

    @property
    def size(self) -> Size:
        shapes = (self.pairs.picture(row, 0).shape[:2] for row in range(min(len(self.pairs), 9)))
        height, width = Counter(shapes).most_common(1)[0][0]
        return height, width

    @property
    def identity(self) -> str:
        return "\n".join(file_identity(file) for files in self.pairs.files for file in files)

    def __len__(self) -> int:
        return 2 * len(self.pairs)

    def frames(self, size: Size) -> Iterator[Frame]:
        for position in range(len(self)):
            yield resized(self.pairs.picture(*divmod(position, 2)), size)


def read_pairs(source: Any, labelled: bool) -> Pairs:
    """Read a table, a folder or a data frame. If `labelled`, every pair must have its action."""
    if isinstance(source, Pairs):
        return source
    notes: list[str] = []
    if not isinstance(source, str | os.PathLike):
        folder, tables = Path(), [memory_table(source, "The table of pairs", notes)]
    elif (folder := Path(source)).is_dir() and not (folder / "pairs.csv").is_file():
        tables = [_causal_triplet(folder)]
    else:
        file = folder / "pairs.csv" if folder.is_dir() else folder
        _check_length(file)
        folder, tables = file.parent, file_tables(file, notes, _under_header)
    name, count = tables[0].name, sum(len(table.cells) for table in tables)
    if not 0 < count <= MAX_PAIRS:
        raise ElsewiseError(
            f"{name} lists {count:,} pairs. Give at least one, and at most {MAX_PAIRS:,}."
        )
    needed = (*SIDES, "action") if labelled else SIDES
    cells = pl.concat(_known_columns(table, needed) for table in tables)
    places = [table.where(row) for table in tables for row in range(len(table.cells))]
    for column in needed:
        if len(empty := cells[column].is_null().arg_true()):
            remedy = f", with '{NONE}' where nothing was done" * (column == "action")
            raise ElsewiseError(f"{places[empty[0]]} has no '{column}'. Fill it in{remedy}.")
    files = [(_located(folder, a), _located(folder, b)) for a, b in cells.select(SIDES).iter_rows()]
    _require_files(files, places)
    cells = cells.with_columns(_one_spelling(cells[name]) for name in ("action", "object"))
    return Pairs(name, cells, files, places, tuple(notes))


def lone_pair(before: PathLike, after: PathLike) -> Pairs:
    files = Path(before).absolute(), Path(after).absolute()
    for side, file in zip(SIDES, files, strict=True):
        if not os.path.isfile(file):  # noqa: PTH113
            raise ElsewiseError(f"`{side}`: there is no picture {file}. Check the path.")
    cells = [(str(before), str(after), None, None, None)]
    table = pl.DataFrame(cells, dict.fromkeys(_COLUMNS, pl.String), orient="row")
    return Pairs("the pair", table, [files], ["`before` and `after`"])


def _check_length(file: Path) -> None:
    """Refuse a file of far too many rows without loading it."""
    if not file.is_file():
        return
    with reading(file, "table"):
        if file.suffix.lower() == ".parquet":
            _check_lines(str(file), scan(file).select(pl.len()).collect().item())
        elif file.suffix.lower() in (".csv", ".tsv", ".txt"):
            with file.open("rb") as lines:
                _check_lines(str(file), sum(1 for _ in islice(lines, _MOST_LINES + 1)))


def _check_lines(name: str, count: int) -> None:
    if count > _MOST_LINES:
        raise ElsewiseError(f"{name} has over {MAX_PAIRS:,} pairs, which is the limit. Keep fewer.")


def _under_header(
    name: str, grid: pl.DataFrame, lines: np.ndarray, notes: list[str], separator: str = ""
) -> Table:
    """Find the table by its headings: it need hold no numbers."""
    _check_lines(name, len(grid))
    rows = [[(cell or "").strip() for cell in row] for row in grid.iter_rows()]
    keys = [list(map(label_key, row)) for row in rows]
    top = next((k for k, row in enumerate(keys[:SEARCHED_ROWS]) if set(SIDES) <= set(row)), None)
    if top is None:
        raise ElsewiseError(
            f"{name} has no header with the columns 'before' and 'after'. Give it one, with the "
            "pictures' paths below, and what was done under 'action'."
        )
    if twice := [column for column in _COLUMNS if keys[top].count(column) > 1]:
        raise ElsewiseError(f"{name} has two columns called '{twice[0]}'. Rename one.")
    width = 1 + max(k for k, heading in enumerate(keys[top]) if heading)
    kept = []
    for k in range(top + 1, len(rows)):
        filled = [cell for cell in rows[k] if cell]
        remark = len(filled) == 1 and filled[0].startswith("#")
        if not filled or remark or keys[k] == keys[top]:
            continue
        if any(rows[k][width:]):
            raise ElsewiseError(
                f"{name}, line {lines[k]} has more cells than the header's {width}. Name every "
                "column, and quote cells that hold the separator."
            )
        kept.append(k)
    columns = {
        key: pl.Series([rows[k][place] or None for k in kept], dtype=pl.String)
        for place, key in enumerate(keys[top])
        if key
    }
    return Table(name, pl.DataFrame(columns), lines=lines[kept])


def _causal_triplet(folder: Path) -> Table:
    """The second pictures' names hold the noun and the verb, as annotations.csv does."""
    rows = [
        (path.with_name(f"{found[1]}_first.png"), path, found[3], found[2], path.parts[-3])
        for pattern in ("color/*_second_*.png", "*/color/*_second_*.png")
        for path in sorted(folder.absolute().glob(pattern))
        if (found := _TRIPLET.fullmatch(path.stem))
    ]
    if not rows:
        raise ElsewiseError(
            f"{folder} holds neither pairs.csv nor Causal Triplet's proc_*/color/ folders. "
            "Give a table with the columns before, after and action."
        )
    paths = [[path.relative_to(folder.absolute()).as_posix() for path in row[:2]] for row in rows]
    cells = [(*own, *row[2:]) for own, row in zip(paths, rows, strict=True)]
    return Table(str(folder), pl.DataFrame(cells, _COLUMNS, orient="row"))


def _known_columns(table: Table, needed: Sequence[str]) -> pl.DataFrame:
    found = {label_key(column.name): column.cast(pl.String) for column in table.cells}
    if absent := [name for name in needed if name not in found]:
        raise ElsewiseError(
            f"{table.name} has no column '{absent[0]}'. It has {listing(table.cells.columns)}."
        )
    empty = pl.Series([None] * len(table.cells), dtype=pl.String)
    return pl.DataFrame({name: found.get(name, empty) for name in _COLUMNS})


def _located(folder: Path, written: str) -> Path:
    # A table that was made on Windows has its separators.
    spellings = [folder / written, folder / written.replace("\\", "/")]
    return next(filter(os.path.isfile, spellings), spellings[0]).absolute()


def _require_files(files: Sequence[tuple[Path, Path]], places: Sequence[str]) -> None:
    rows = zip(places, files, strict=True)
    if lost := [(place, file) for place, both in rows for file in both if not os.path.isfile(file)]:  # noqa: PTH113
        others = f", nor {counted(len(lost) - 1, 'other')}" * (len(lost) > 1)
        raise ElsewiseError(
            f"{lost[0][0]}: there is no picture {lost[0][1]}{others}. Paths are relative to the "
            "table."
        )


def _one_spelling(labels: pl.Series) -> pl.Series:
    """Give each label its commonest spelling, and in a tie the one in small letters."""
    tidy = [label and " ".join(label.split()) for label in labels]
    ranked = sorted(Counter(filter(None, tidy)).items(), key=lambda item: item[::-1])
    chosen = {label_key(label): label for label, _ in ranked} | {NONE: NONE}
    return pl.Series(labels.name, [x and chosen[label_key(x)] for x in tidy], pl.String)
