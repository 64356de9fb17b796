"""The sheets of a spreadsheet, as tables."""

import fnmatch
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.opening import check_archive, damaged, reading
from elsewise.recordings.table import Finder, Table, check_size

# A cell that is only formatted closes its own tag.
_FILLED_COLUMN = re.compile(rb'<c r="([A-Z]{1,3})[^>]*[^/]>')
_FILLED_ROW = re.compile(rb'<c r="[A-Z]{1,3}([0-9]{1,7})[^>]*[^/]>')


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


def workbook_tables(path: Path, notes: list[str], finder: Finder) -> list[Table]:
    """Read the first sheet that holds a table, and any others with the same columns."""
    import fastexcel

    check_archive(path, "xlsx")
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
