"""Finds the table in a grid of text, among titles, units, comments and totals."""

import re

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, counted
from elsewise.recordings.numbers import MISSING, decimal_mark
from elsewise.recordings.table import Table, check_size, name_columns

SEARCHED_ROWS = 400
# Loose on purpose: any spelling of a number, date, time of day or truth value.
_VALUE = r"(?i)^([-+\u2212(]?[.,]?\d[\d.,:/\s'etz+\-)]*|true|false)$"
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°%²³µ^].*|[a-z]{1,3}/[a-z]{1,3}\d?|-+|[mnu]?s|[mck]?m|k?g|k?hz|[mk]?[vaw]"
    r"|[hkm]?pa|m?bar|psi|nm?|[kcfjhl]|deg ?[cf]?|rad|rpm|ppm|db|min|sec|n/a|units?"
    r"|(second|minute|hour|day|meter|metre|volt|amp|degree|radian|count)s?",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)


def grid_table(
    name: str, grid: pl.DataFrame, lines: np.ndarray, notes: list[str], separator: str = ""
) -> Table:
    """Return the table in `grid`, where "" is an empty cell and null lies past a line's end."""
    check_size(name, *grid.shape)
    grid = grid.select(pl.all().str.strip_chars())
    filled = _count(grid, pl.all() != "") if grid.width else np.zeros(0)
    if not filled.any():
        raise ElsewiseError(f"{name} is empty. Export it again.")
    grid, lines = grid.filter(filled > 0), lines[filled > 0]
    comment = _comments(grid.to_series())
    header, start = _find_header(grid.head(SEARCHED_ROWS), comment[:SEARCHED_ROWS], name)
    headings = [] if header is None else _headings(grid.row(header), comment[header])

    keep = ~comment & (np.arange(len(grid)) >= start)
    if header is not None:
        # Logs joined end to end repeat their header.
        same = [pl.nth(k).eq_missing(cell) for k, cell in enumerate(grid.row(header)[:20])]
        keep &= ~grid.select(pl.all_horizontal(same)).to_series().to_numpy()
    keep[_footer(grid, keep, filled[filled > 0])] = False
    if not keep.any():
        raise ElsewiseError(f"{name} has no rows of data. Check the export.")
    skipped = ~keep & ~comment & (np.arange(len(grid)) != header)
    if skipped.any():
        notes.append(
            f"In {name}, skipped as titles, units or totals: "
            f"{counted(skipped.sum(), 'line')}, from line {lines[skipped][0]} on."
        )
    body, lines = grid.filter(keep), lines[keep]
    if header is None:
        notes.append(f"{name} has no header, so its columns are called x0, x1 and so on.")
    else:
        _check_widths(name, body, lines, headings, notes)

    columns = body.select(pl.all().replace("", None)).get_columns()
    headings += [""] * (len(columns) - len(headings))
    kept = [
        (head, cells)
        for head, cells in zip(headings, columns, strict=True)
        if head or cells.count()
    ]
    given = [f"x{k}" if header is None else head for k, (head, _) in enumerate(kept)]
    names, unnamed = name_columns(given, name, notes)
    cells = pl.DataFrame({key: column for key, (_, column) in zip(names, kept, strict=True)})
    mark = decimal_mark(pl.concat(cells.head(SEARCHED_ROWS).get_columns()), separator)
    return Table(name, cells, lines=lines, decimal_mark=mark, unnamed=unnamed)


def _count(grid: pl.DataFrame, condition: pl.Expr) -> np.ndarray:
    return grid.select(condition.fill_null(False)).to_numpy().sum(axis=1)


def _comments(first: pl.Series) -> np.ndarray:
    marked = first.str.contains("^(#|//)") & ~first.str.to_lowercase().is_in(MISSING)
    comment = marked.fill_null(False).to_numpy()
    # Labels such as #1 go on to the last line, and comments don't.
    return comment & (comment.mean() < 0.5 or not comment[-1])


def _find_header(sample: pl.DataFrame, comment: np.ndarray, name: str) -> tuple[int | None, int]:
    """Return the row of names, if any, and the first row of data."""
    cells = pl.concat(sample.get_columns()).fill_null("")
    filled, value, missing = (
        mask.to_numpy().reshape(sample.width, -1).T
        for mask in (
            cells != "",
            cells.str.contains(_VALUE),
            cells.str.to_lowercase().is_in(MISSING),
        )
    )
    word = filled & ~value & ~missing
    rows = np.flatnonzero(~comment)
    if not value[rows].any():
        if len(rows) > 1 and not missing[rows].any():
            raise ElsewiseError(
                f"{name} holds no numbers. Give it a column for each variable, "
                "separated by commas, semicolons or tabs."
            )
        return int(filled.sum(axis=1).argmax()), int(filled.sum(axis=1).argmax()) + 1

    # The lower rows show what each column holds; the names lie above the first row like them.
    lower = rows[rows >= np.median(np.flatnonzero(value.any(axis=1) & ~comment)) - 0.5]
    numeric = value[lower].sum(axis=0) >= np.maximum(word[lower].sum(axis=0), 1)
    numeric = numeric if numeric.any() else value[lower].any(axis=0)
    values, words = value[:, numeric].sum(axis=1), word[:, numeric].sum(axis=1)
    data = (values > 0) & (words == 0) & ~comment
    used = np.asarray(filled[lower].any(axis=0))
    # The first column is not counted, as an index has no name.
    used[used.argmax()] = used.sum() == 1
    cover = filled[:, used].sum(axis=1)
    anchor = int(np.where(data, cover, -1).argmax()) if data.any() else len(sample)

    def merit(row: int) -> tuple[float, ...]:
        texts = [cell for cell in sample.row(row) if cell]
        units = sum(bool(_UNIT.fullmatch(text)) for text in texts) / len(texts)
        distinct = len(set(texts)) == len(texts)
        return not comment[row], -values[row], cover[row], -units * (units >= 0.5), distinct, row

    wide = [row for row in range(anchor) if words[row] and 2 * cover[row] >= used.sum()]
    if not wide:
        first = int(data.argmax())
        return (first, first + 1) if _is_numbering(sample, first, value[first]) else (None, first)
    header = max(wide, key=merit)
    start = header + 1
    dashes = (cells == "-").to_numpy().reshape(sample.width, -1).any(axis=0)
    units = ((words > 0) | dashes) & (values == 0)
    while start < anchor and (comment[start] or units[start]):
        start += 1
    return header, start


def _is_numbering(sample: pl.DataFrame, row: int, value: np.ndarray) -> bool:
    """Say whether a row is 0, 1, 2... above fractions, as pandas heads an array."""
    cells = [cell for cell, is_value in zip(sample.row(row), value, strict=True) if is_value]
    below = sample.row(min(row + 1, len(sample) - 1))
    counts = len(cells) > 1 and cells == [str(k) for k in range(len(cells))]
    return counts and (not value[0] or all("." in (cell or ".") for cell in below))


def _headings(row: tuple[str | None, ...], commented: bool) -> list[str]:
    headings = [cell for cell in row if cell is not None]
    if commented and headings[0] != "#":
        headings[0] = headings[0].lstrip("#/ ")
    return headings


def _footer(grid: pl.DataFrame, keep: np.ndarray, filled: np.ndarray) -> list[int]:
    """Return the last rows that are totals, or a remark alone on its line."""
    rows = []
    for row in np.flatnonzero(keep)[:0:-1][:10].tolist():
        first = next(cell for cell in grid.row(row) if cell)
        alone = filled[row] == 1 and grid.row(row)[-1] is None
        unique = (grid.to_series() == first).sum() == 1 and first.lower() not in MISSING
        if not (_SUMMARY.fullmatch(first) or (alone and unique and not re.match(_VALUE, first))):
            break
        rows.append(row)
    return rows


def _check_widths(
    name: str, body: pl.DataFrame, lines: np.ndarray, headings: list[str], notes: list[str]
) -> None:
    """Catch lines whose cells may have slid into the wrong columns."""
    if body.width > len(headings):
        extra = _count(body[:, len(headings) :], pl.all() != "")
        if extra.any():
            raise ElsewiseError(
                f"{name}, line {lines[extra.argmax()]} has more cells than the header's "
                f"{len(headings)}. Name every column, and quote cells that hold the separator."
            )
    last = max(k for k, heading in enumerate(headings) if heading or k == 0)
    short = body.to_series(last).is_null().to_numpy()
    if short.any():
        notes.append(
            f"{name} has {counted(short.sum(), 'line')} with too few cells, from line "
            f"{lines[short][0]} on; their last columns count as empty."
        )
