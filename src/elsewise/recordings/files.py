"""One reader for each kind of file."""

import csv
import fnmatch
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, listing, unreadable
from elsewise.recordings.frames import arrays_table, frame_table
from elsewise.recordings.header import SEARCHED_ROWS, grid_table
from elsewise.recordings.opening import check_bytes, checked, damaged, reading, scan
from elsewise.recordings.table import Table, check_size

# A table of numbers has too few letters to tell one legacy code page from another.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_SAMPLE_CHARACTERS = 3000
_ROWS_AT_ONCE = 2000
# A cell that is only formatted closes its own tag.
_FILLED_COLUMN = re.compile(rb'<c r="([A-Z]{1,3})[^>]*[^/]>')
_FILLED_ROW = re.compile(rb'<c r="[A-Z]{1,3}([0-9]{1,7})[^>]*[^/]>')


# Finds the table in a grid of text, given its name, line numbers, notes and any separator.
Finder = Callable[..., Table]


def file_tables(path: Path, notes: list[str], finder: Finder = grid_table) -> list[Table]:
    """Read a file by its suffix."""
    try:
        size = path.stat().st_size
        if path.suffix.lower() not in _READERS:
            raise ElsewiseError(
                f"{path} is not a kind of table that can be read. Use {', '.join(SUFFIXES)}, "
                "a video such as .mp4, or a robot's .hdf5."
            )
        check_bytes(path, size)
        if size == 0:
            raise ElsewiseError(f"{path} is empty. Export it again.")
        tables = _READERS[path.suffix.lower()](path, notes, finder)
    except OSError as error:
        raise unreadable(path, error) from error
    return [replace(table, label=table.label or path.stem) for table in tables]


def _check_archive(path: Path, kind: str) -> None:
    """Refuse a zipped format by its unpacked size."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_bytes(path, sum(member.file_size for member in archive.infolist()))
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise damaged(path, kind, error) from error


def _delimited(path: Path, notes: list[str], finder: Finder) -> list[Table]:
    import charset_normalizer
    import clevercsv

    decoded = charset_normalizer.from_bytes(
        path.read_bytes(), cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise ElsewiseError(f"{path} is not text. Save it as CSV in UTF-8.")
    # Loggers and fixed-width exports pad with NULs.
    content = str(decoded).removeprefix("\ufeff").replace("\0", "").encode()
    del decoded
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    sample = _sample(lines)
    # A space in a name or title alone separates nothing.
    marks = ",;\t| " if " " in sample.rpartition("\n")[2] else ",;\t|"
    dialect = clevercsv.Detector().detect(sample or ",", delimiters=list(marks))
    if dialect is None:
        raise ElsewiseError(f"{path} has no clear separator. Save it as CSV, with commas.")
    lines.seek(0)
    separator = dialect.delimiter or ","
    # Where spaces separate, neither padding nor the space in "# time x y" starts a cell.
    spaced = (line.strip().replace("# ", "#", 1) for line in lines)
    rows = _rows(spaced if separator == " " else lines, separator, path)
    chunks, numbers = [], []
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        numbers += [number for number, _ in chunk]
        check_size(str(path), len(numbers), max(len(row) for _, row in chunk))
        columns = enumerate(zip_longest(*(row or [""] for _, row in chunk)))
        chunks.append(pl.DataFrame([pl.Series(str(k), cells, pl.String) for k, cells in columns]))
    grid = pl.concat(chunks or [pl.DataFrame()], how="diagonal")
    return [finder(str(path), grid, np.array(numbers), notes, separator)]


def _sample(lines: Iterator[str]) -> str:
    """Return some lines from below any titles, under the last line that reads like a header."""
    plain = (line.strip(" \n")[:50_000] for line in lines if line.strip() and line[0] != "#")
    top = list(islice(plain, SEARCHED_ROWS))
    below = min(max(_SAMPLE_CHARACTERS // len(top[-1]), 4), 30) if top else 0
    header = [line for line in top[:-below] if not re.search(r"\b\d", line)][-1:]
    return re.sub(" +", " ", "\n".join(header + top[-below:]))


def _rows(lines: Iterator[str], separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ElsewiseError(
            f"{path}, line {line} cannot be split into cells ({error}). Check its quotes."
        ) from error


def _check_sheets(path: Path) -> None:
    """Refuse a sheet by its farthest value, since all the cells up to there would be loaded."""
    with reading(path, "xlsx"), zipfile.ZipFile(path) as archive:
        for name in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml"):
            with archive.open(name) as sheet:
                rows = columns = 0
                while part := sheet.read(2**22):
                    for letters in set(_FILLED_COLUMN.findall(part)):
                        digits = enumerate(reversed(letters))
                        columns = max(columns, sum((c - 64) * 26**k for k, c in digits))
                    rows = max([rows, *map(int, _FILLED_ROW.findall(part)[-1:])])
                    check_size(f"{path}, up to its farthest cell,", rows, columns)


def _workbook(path: Path, notes: list[str], finder: Finder) -> list[Table]:
    """Read the first sheet that holds a table, and any others with the same columns."""
    import fastexcel

    _check_archive(path, "xlsx")
    _check_sheets(path)
    tables: list[Table] = []
    skipped, refusals = [], []
    try:
        book = fastexcel.read_excel(path)
        for sheet in book.sheet_names:
            text, exact = (
                book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()
                for kind in ("string", "float")
            )
            if text.is_empty():
                continue
            # As text, numbers come rounded to nine decimals.
            grid = pl.DataFrame(
                number.cast(pl.String).zip_with(
                    (word.cast(pl.Float64, strict=False) != number).fill_null(False), word
                )
                for word, number in zip(text, exact, strict=True)
            ).fill_null("")
            name = f"{path} (sheet '{sheet}')" if len(book.sheet_names) > 1 else str(path)
            said: list[str] = []
            try:
                table = finder(name, grid, np.arange(len(grid)) + 1, said)
            except ElsewiseError as refusal:
                refusals.append(refusal)
                skipped.append(sheet)
                continue
            if tables and set(table.cells.columns) != set(tables[0].cells.columns):
                skipped.append(sheet)
            else:
                tables.append(replace(table, label=f"{path.stem}/{sheet}"))
                notes += said
    except fastexcel.FastExcelError as error:
        raise damaged(path, "xlsx", error) from error
    if not tables:
        raise refusals[0] if refusals else ElsewiseError(f"{path} is empty. Export it again.")
    if skipped:
        notes.append(f"In {path}, skipped sheets unlike {tables[0].name}: {listing(skipped)}.")
    return tables if len(tables) > 1 else [replace(tables[0], label=None)]


def _parquet(path: Path, notes: list[str], finder: Finder) -> list[Table]:
    with reading(path, "Parquet"):
        check_size(str(path), 0, len(scan(path).collect_schema()))
        frame, _ = checked(scan(path), str(path))
    return [frame_table(frame.get_columns(), str(path), notes)]


def _npz(path: Path, notes: list[str], finder: Finder) -> list[Table]:
    return [arrays_table(load_arrays(path), str(path), notes)]


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an NPZ file without unpickling anything."""
    _check_archive(path, "NPZ")
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.error, zlib.error) as error:
        raise ElsewiseError(
            f"{path} is damaged, or holds Python objects, which are never loaded. "
            "Save plain arrays with numpy.savez."
        ) from error


_READERS: dict[str, Callable[[Path, list[str], Finder], list[Table]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".xlsx": _workbook,
    ".parquet": _parquet,
    ".npz": _npz,
}
SUFFIXES = tuple(_READERS)
