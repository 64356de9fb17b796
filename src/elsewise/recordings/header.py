"""Finds the table in a grid of text, among titles, units, comments and totals."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, counted
from elsewise.recordings.body import (
    footer_length,
    has_row_names,
    refuse_long_lines,
    without_short_lines,
)
from elsewise.recordings.headings import Line, find_units, full_names, restates, unit_share
from elsewise.recordings.numbers import MISSING, VALUE, decimal_mark
from elsewise.recordings.settings import stated_step
from elsewise.recordings.table import Table, check_size, name_columns

SEARCHED_ROWS = 400
# Names may look like these too, so they are values only where a whole column holds them.
_WORDY_VALUE = r"(?i)^([-+\u2212$€£]?[.,]?\d.*|.*\d:\d\d.*|on|off|yes|no)$"


class NoNumbers(ElsewiseError):
    """A text that is no recording, though it may describe one."""


def grid_table(
    name: str, grid: pl.DataFrame, lines: np.ndarray, notes: list[str], separator: str = ""
) -> Table:
    """Return the table in `grid`, where "" is an empty cell and null lies past a line's end."""
    check_size(name, *grid.shape)
    grid, settings = _without_side_notes(grid.select(pl.all().str.strip_chars()))
    filled = _is_filled(grid) if grid.width else np.zeros(0, bool)
    if not filled.any():
        raise ElsewiseError(f"{name} is empty. Export it again.")
    grid, lines = grid.filter(filled), lines[filled]
    comment = _comments(grid.to_series())
    _refuse_late_table(name, grid)
    header, start = _find_header(grid.head(SEARCHED_ROWS), comment[:SEARCHED_ROWS], name)

    keep = ~comment & (np.arange(len(grid)) >= start)
    for row in range(start if header is None else header, start):
        # Logs joined end to end repeat their header.
        same = [pl.nth(k).eq_missing(cell) for k, cell in enumerate(grid.row(row)[:20])]
        keep &= ~grid.select(pl.all_horizontal(same)).to_series().to_numpy()
    if not keep.any():
        raise ElsewiseError(f"{name} has no rows of data. Check the export.")
    body = grid.filter(keep)
    body = body.head(len(body) - footer_length(body))
    keep[np.flatnonzero(keep)[len(body) :]] = False
    skipped = ~keep & ~comment & (np.arange(len(grid)) != header)
    if skipped.any():
        notes.append(
            f"In {name}, skipped as titles, units or totals: "
            f"{counted(skipped.sum(), 'line')}, from line {lines[skipped][0]} on."
        )
    lines = lines[keep]
    top = [[cell or "" for cell in row] for row in grid.head(start).rows()]
    above, below = (top, []) if header is None else (top[:header], top[header + 1 :])
    headings = [] if header is None else _headings(grid.row(header), comment[header])
    if header is None:
        notes.append(f"{name} has no header, so its columns are called x0, x1 and so on.")
    elif has_row_names(body, headings):
        body = body[:, 1:].with_columns(body.to_series().clear(len(body)).alias("spare"))
    else:
        refuse_long_lines(name, body, lines, len(headings))
    body, lines = without_short_lines(name, body, lines, notes)
    body = body.select(pl.all().replace("", None))
    headings += [""] * (body.width - len(headings))
    # Some instruments put a setting's name among the names, and its value among the units.
    beside = [k for k, cells in enumerate(body) if below and below[0][k] and not cells.count()]
    settings += [[headings[k], below[0][k]] for k in beside]
    kept = [k for k, cells in enumerate(body) if (headings[k] or cells.count()) and k not in beside]

    if header is None:
        spellings, units = [[f"x{k}" for k in range(len(kept))]], [""] * len(kept)
    else:
        others = [line for line in below if restates(line, headings)]
        rest = [line for line in below if line not in others]
        spellings = [full_names(headings, above, rest), headings, *others, *above[-1:]]
        spellings = [
            [line[k] for k in kept] for line in spellings if len(line) > max(kept, default=0)
        ]
        every = find_units(above, rest, len(kept)) + [""] * body.width
        units = [every[k] for k in kept]
    names, unnamed = name_columns(spellings[0], name, notes)
    cells = pl.DataFrame({key: body.to_series(k) for key, k in zip(names, kept, strict=True)})
    return Table(
        name,
        cells,
        lines=lines,
        decimal_mark=decimal_mark(pl.concat(cells.head(SEARCHED_ROWS).get_columns()), separator),
        unnamed=unnamed,
        aliases=_aliases(names, spellings[1:]),
        units={key: unit for key, unit in zip(names, units, strict=True) if unit},
        step=stated_step([*above, *settings]),
    )


def _is_filled(grid: pl.DataFrame) -> np.ndarray:
    return grid.select(pl.any_horizontal(pl.all() != "").fill_null(False)).to_series().to_numpy()


def _refuse_late_table(name: str, grid: pl.DataFrame) -> None:
    """Refuse a text whose searched lines are prose, and of another shape than the later ones."""
    top, later = grid.head(SEARCHED_ROWS), grid.slice(SEARCHED_ROWS).tail(SEARCHED_ROWS)
    if later.is_empty():
        return
    cells = pl.sum_horizontal(pl.all().is_not_null())
    if later.select(cells.mode().max()).item() in top.select(cells).to_series():
        return
    if pl.concat(top.get_columns()).str.contains(VALUE).mean() < 0.5:  # type: ignore[operator]
        raise ElsewiseError(
            f"{name} has no table within its first {SEARCHED_ROWS} lines. Remove the text above it."
        )


def _aliases(names: list[str], spellings: Sequence[Line]) -> dict[str, str]:
    """Let columns answer to what any line of the header calls them."""
    return {
        alias: name
        for line in spellings
        for alias, name in zip(name_columns(line, "", [])[0], names, strict=True)
        if alias not in names and not alias.startswith("column_")
    }


def _without_side_notes(grid: pl.DataFrame) -> tuple[pl.DataFrame, list[Line]]:
    """Split off settings that stand to the left of the first rows, as oscilloscopes write them."""
    top = grid.head(SEARCHED_ROWS).fill_null("")
    if len(top) < 40 or top.width < 4:
        return grid, []
    late = (top.tail(len(top) // 2) != "").to_numpy().any(axis=0)
    width = int(late.argmax())
    # Under a preamble, the table would start lower than the notes do.
    if width < 2 or not top.to_series(width).head(3).str.contains(VALUE).all():
        return grid, []
    if (grid.to_series().slice(len(top)) != "").any() or not top.to_series()[0][:1].isalpha():
        return grid, []
    return grid[:, width:], list(top[:, :width].rows())


def _comments(first: pl.Series) -> np.ndarray:
    marked = first.str.contains("^(#|//|% )") & ~first.str.to_lowercase().is_in(MISSING)
    comment = marked.fill_null(False).to_numpy()
    # Labels such as #1 go on to the last line, and comments don't.
    return comment & (comment.mean() < 0.5 or not comment[-1])


def _find_header(sample: pl.DataFrame, comment: np.ndarray, name: str) -> tuple[int | None, int]:
    """Return the row of names, if any, and the first row of data."""
    cells = pl.concat(sample.get_columns()).fill_null("")
    filled, value, wordy, missing, dash = (
        mask.to_numpy().reshape(sample.width, -1).T
        for mask in (
            cells != "",
            cells.str.contains(VALUE),
            cells.str.contains(_WORDY_VALUE),
            cells.str.to_lowercase().is_in(MISSING),
            cells == "-",
        )
    )
    later = slice(len(sample) // 2, None)
    value = value | (wordy & ((wordy & ~value)[later].mean(axis=0) > 0.6) & (len(sample) > 2))
    word = filled & ~value & ~missing
    rows = np.flatnonzero(~comment)
    if not value[rows].any():
        if len(rows) > 1 and not missing[rows].any():
            raise NoNumbers(
                f"{name} holds no numbers. Give it a column for each variable, "
                "separated by commas, semicolons or tabs."
            )
        return int(filled.sum(axis=1).argmax()), int(filled.sum(axis=1).argmax()) + 1

    # The lower rows show what each column holds; the names lie above the first row like them.
    lower = rows[rows >= np.median(np.flatnonzero(value.any(axis=1) & ~comment)) - 0.5]
    numeric = value[lower].sum(axis=0) >= np.maximum(word[lower].sum(axis=0), 1)
    numeric = numeric if numeric.any() else value[lower].any(axis=0)
    values, words = value[:, numeric].sum(axis=1), word[:, numeric].sum(axis=1)
    used = np.asarray(filled[lower].any(axis=0))
    # A setting's name stands where the rows of data have nothing.
    setting = word[:, : used.argmax()].any(axis=1) & ~word[:, used].any(axis=1)
    data = (values > 0) & (words == 0) & ~comment & ~(setting & (len(lower) > 10))
    # The first column is not counted, as an index has no name.
    used[used.argmax()] = used.sum() == 1
    cover = filled[:, used].sum(axis=1)
    anchor = int(np.where(data, cover, -1).argmax()) if data.any() else len(sample)

    def line(row: int) -> list[str]:
        return [cell or "" for cell in sample.row(row)]

    def merit(row: int) -> tuple[float, ...]:
        texts, units = list(filter(None, line(row))), unit_share(line(row))
        distinct = len(set(texts)) == len(texts)
        # A title that is wider than the table names no columns.
        fits = not filled[row, np.flatnonzero(used)[-1] + 3 :].any()
        # Widths and types of fields, such as 15s, name nothing either.
        named = -units * (units >= 0.5) - all(text[0].isdigit() for text in texts)
        return not comment[row], -values[row], cover[row], named, distinct, fits, row

    wide = [row for row in range(anchor) if words[row] and 2 * cover[row] >= used.sum()]
    if not wide:
        first = int(data.argmax())
        return (first, first + 1) if _is_numbering(sample, first, value[first]) else (None, first)
    header = max(wide, key=merit)
    while header - 1 in wide and restates(line(header), line(header - 1)):
        header -= 1
    # Channels may be named by numbers, above their units.
    spelt_out = unit_share(line(header)) == 1 and max(map(len, line(header))) > 1
    header -= bool(spelt_out and header - 1 in wide and cover[header - 1] == cover[header])
    start = header + 1
    units = ((words > 0) | dash.any(axis=1)) & (values == 0)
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
        headings[0] = headings[0].lstrip("#/% ")
    return headings
