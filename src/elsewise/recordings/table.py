"""Cells as a source gave them, before any column has a role."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.errors import PastLimit, listing
from elsewise.core.limits import MAX_CELLS, MAX_COLUMNS
from elsewise.recordings.video.film import Film

# What spreadsheets, pandas and Parquet call a column that has no name.
_PLACEHOLDER = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
# Gives a table of frames alone its rows, and is no part of any stack.
NO_COLUMN = "(frames)"


@dataclass(frozen=True, eq=False)
class Table:
    """One file, sheet or frame. Its columns are Float64, Int64, String or Datetime."""

    # What messages call it.
    name: str
    cells: pl.DataFrame
    # What its episode is called, if there are several tables.
    label: str | None = None
    # Each row's line in the file. Other sources count rows from 0.
    lines: np.ndarray | None = None
    # Whether the table as a whole writes 1,5 or 1.5; empty if it doesn't show.
    decimal_mark: str = ""
    unnamed: frozenset[str] = frozenset()
    from_file: bool = False
    # Frames that came with the rows. End to end, they give each row one.
    films: tuple[Film, ...] = ()
    # What a robot format knows of its columns: its actions, and those that are no states.
    actions: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    # Other names that columns answer to.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # The file's rows that these are, where it was too large to keep.
    sampled: np.ndarray | None = None
    # For each row, whether its episode ends there by itself, or is cut short there.
    terminated: np.ndarray | None = None
    truncated: np.ndarray | None = None
    # The units of those columns that state one, by name.
    units: Mapping[str, str] = field(default_factory=dict)
    # The seconds in one unit of its clock, where the format fixes that.
    time_unit: float | None = None
    # Whether its dates put the day first, and the seconds between its rows, where these are given.
    day_first: bool | None = None
    step: float | None = None
    # Tables with the same one are the sensors of one run, and are aligned without being asked.
    recording: str | None = None

    def where(self, row: int) -> str:
        """Name a row as the user would look for it."""
        row = row if self.sampled is None else self.sampled[row]
        place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.name}, {place}"


@dataclass(frozen=True, eq=False)
class Samples:
    """A column's values, and the rows of the stack that have the column."""

    rows: np.ndarray | slice
    values: np.ndarray

    def spread(self, length: int) -> np.ndarray:
        """Return a value for each row, empty in the others."""
        if isinstance(self.rows, slice):
            return self.values
        every = np.full(length, np.nan)
        every[self.rows] = self.values
        return every


# Finds the table in a grid of text, given its name, line numbers, notes and any separator.
Finder = Callable[..., Table]


@dataclass(frozen=True, eq=False)
class Stack:
    """Tables end to end, so that each column is converted once however many files there are."""

    tables: Sequence[Table]
    _columns: dict[str, pl.Series] = field(default_factory=dict)
    _parts: dict[tuple[int, ...], tuple["Stack", np.ndarray]] = field(default_factory=dict)

    @cached_property
    def name(self) -> str:
        return self.tables[0].name if len({own.name for own in self.tables}) == 1 else "the data"

    @cached_property
    def names(self) -> list[str]:
        names = (name for table in self.tables for name in table.cells.columns)
        return [name for name in dict.fromkeys(names) if name != NO_COLUMN]

    @property
    def filmed(self) -> bool:
        """Whether the tables bring their own frames, which all do or none."""
        return any(table.films for table in self.tables)

    @property
    def streamed(self) -> bool:
        """Whether sensors come in tables of their own, to be aligned in time."""
        return any(table.recording is not None for table in self.tables)

    @cached_property
    def source(self) -> np.ndarray:
        """Each row's position in `tables`."""
        lengths = np.array([len(table.cells) for table in self.tables], dtype=int)
        return np.repeat(np.arange(len(lengths)), lengths)

    @cached_property
    def head(self) -> "Stack":
        """The first rows of the first tables, for a quick look at what columns hold."""
        return Stack([replace(table, cells=table.cells.head(200)) for table in self.tables[:5]])

    @cached_property
    def _holders(self) -> dict[str, list[int]]:
        holders: dict[str, list[int]] = {}
        for position, table in enumerate(self.tables):
            for name in table.cells.columns:
                holders.setdefault(name, []).append(position)
        return holders

    def holding(self, name: str) -> tuple["Stack", np.ndarray | slice]:
        """Return the tables that have a column, and where their rows stand among all."""
        positions = tuple(self._holders[name])
        if len(positions) == len(self.tables):
            return self, slice(None)
        if positions not in self._parts:
            rows = np.flatnonzero(np.isin(self.source, positions))
            self._parts[positions] = Stack([self.tables[k] for k in positions]), rows
        return self._parts[positions]

    def where(self, row: int) -> str:
        """Name a row as the user would look for it."""
        source = self.source[row]
        return self.tables[source].where(int(row - np.searchsorted(self.source, source)))

    def column(self, name: str) -> pl.Series:
        """Return a column's cells, empty in the tables that lack it."""
        if name not in self._columns:
            absent = pl.Series(name, [], dtype=pl.String)
            parts = [table.cells.get_column(name, default=absent) for table in self.tables]
            types = {part.dtype for part in parts if part.count()} or {pl.String()}
            common = pl.Float64() if all(kind.is_numeric() for kind in types) else pl.String()
            dtype = types.pop() if len(types) == 1 else common
            self._columns[name] = pl.concat(
                part.cast(dtype) if part.count() else absent.cast(dtype).clear(len(table.cells))
                for part, table in zip(parts, self.tables, strict=True)
            ).rechunk()
        return self._columns[name]


def like_tables(tables: Sequence[Table]) -> list[Stack]:
    """Group tables by their columns, so that each layout is made out once, from all its rows."""
    groups: dict[tuple[str, ...], list[Table]] = {}
    for table in tables:
        groups.setdefault(tuple(table.cells.columns), []).append(table)
    return [Stack(group) for group in groups.values()]


def check_size(name: str, rows: int, columns: int) -> None:
    """Refuse a table past the limits."""
    if columns > MAX_COLUMNS:
        raise PastLimit(
            f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Keep one row per time step, and only the columns you need."
        )
    if rows * columns > MAX_CELLS:
        raise PastLimit(
            f"{name} has more than {MAX_CELLS:,} cells, which is the limit. "
            "Keep fewer rows or columns. `fit` also takes longer logs, as Parquet."
        )


def name_columns(
    headings: Sequence[str], holder: str, notes: list[str]
) -> tuple[list[str], frozenset[str]]:
    """Return a distinct name for each column, and those of them that had to be made up."""
    given = [" ".join(unicodedata.normalize("NFC", heading).split()) for heading in headings]
    names: dict[str, None] = {}
    taken, unnamed, renamed = set(given), set(), []
    for position, heading in enumerate(given, start=1):
        name = heading
        blank = _PLACEHOLDER.fullmatch(heading)
        if blank or heading in names:
            name = stem = f"column_{position}" if blank else heading
            copy = 1
            while name in taken:
                copy += 1
                name = f"{stem}_{copy}"
            taken.add(name)
            if blank:
                unnamed.add(name)
            else:
                renamed.append(name)
        names[name] = None
    if renamed:
        notes.append(f"{holder} repeats column names; the repeats are called {listing(renamed)}.")
    return list(names), frozenset(unnamed)


def natural_order(text: str) -> list[str | tuple[int, str]]:
    """Sort key that puts run2 before run10."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if position % 2 else part
        for position, part in enumerate(parts)
    ]


def distinct_labels(plain: list[str], paths: Sequence[Path | None]) -> list[str]:
    """Name episodes by file, then by folder and file, then by position, as far as is needed."""
    with_folder = [
        f"{path.absolute().parent.name}/{label}" if path else label
        for label, path in zip(plain, paths, strict=True)
    ]
    for labels in (plain, with_folder):
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label}#{position}" for position, label in enumerate(plain, start=1)]


def one_of_each_kind(notes: list[str]) -> list[str]:
    """Sum up the notes that file after file earns."""
    kinds: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        # Paths, counts and quoted names vary within a kind; its plain words don't.
        kind = " ".join(word for word in note.split() if word.isalpha() and word.islower())
        kinds.setdefault(kind, []).append(note)
    return [
        first + (f" Likewise in {len(rest):,} more." if rest else "")
        for first, *rest in kinds.values()
    ]
