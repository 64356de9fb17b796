"""Tells a table's rows of data from its totals, remarks and broken lines."""

import re

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, counted
from elsewise.recordings.numbers import MISSING, VALUE

_SUMMARY = re.compile(
    r"(grand |sub ?)?(totals?|sum|average|avg|mean|median|min(imum)?|max(imum)?|count"
    r"|st\.? ?d(ev)?)\b.{0,20}",
    re.IGNORECASE,
)
_MOST_FOOTER_ROWS = 10


def footer_length(body: pl.DataFrame) -> int:
    """Count the last rows that are totals, or a remark alone on its line."""
    length = 0
    while length < min(_MOST_FOOTER_ROWS, len(body) - 1):
        above, row = body.head(len(body) - length - 1), body.row(-length - 1)
        if not (_is_labelled_apart(row, above) or _is_sum(row, above)):
            break
        length += 1
    return length


def _is_labelled_apart(row: tuple[str | None, ...], above: pl.DataFrame) -> bool:
    place, first = next((k, cell) for k, cell in enumerate(row) if cell)
    if re.match(VALUE, first) or first.lower() in MISSING or re.match(r"[-+]?\d", first):
        return False
    earlier = above.to_series(place)
    if (earlier.head(max(1, len(earlier) - _MOST_FOOTER_ROWS)) == first).any():
        return False
    alone = sum(map(bool, row)) == 1 and row[-1] is None
    # In any language, a word that stands under a column of times is a label.
    times = place == 0 and len(row) > 1 and len(earlier) > 2 * _MOST_FOOTER_ROWS
    times = times and bool(earlier.head(-_MOST_FOOTER_ROWS).tail(50).str.contains(r"^\d").all())
    return alone or times or _SUMMARY.fullmatch(first) is not None


def _is_sum(row: tuple[str | None, ...], above: pl.DataFrame) -> bool:
    """Say whether a row's numbers are the sums of the columns above, with or without a label."""
    if len(above) < 8:
        return False
    sums = []
    for cell, column in zip(row, above, strict=True):
        ends = _numbers(pl.concat([column.tail(50), pl.Series([cell], dtype=pl.String)]))
        if np.isfinite(ends[-1]) and ends[-1]:
            # Most last rows are ordinary, which shows without reading a whole column.
            stands_out = (
                not np.nanmin(ends[:-1], initial=np.inf)
                <= ends[-1]
                <= np.nanmax(ends[:-1], initial=-np.inf)
            )
            total = np.nansum(_numbers(column)) if stands_out else np.nan
            sums.append(abs(total - ends[-1]) <= 2e-3 * abs(ends[-1]))
    return (sum(sums) >= min(2, len(row)) and 2 * sum(sums) >= len(sums)) or sums == [True]


def _numbers(cells: pl.Series) -> np.ndarray:
    return cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()


def has_row_names(body: pl.DataFrame, headings: list[str]) -> bool:
    """Say whether every row starts with a label that the header has no cell for, as R writes."""
    width = len(headings)
    if body.width != width + 1 or not all(headings) or body.to_series(width).has_nulls():
        return False
    labels, beside = _numbers(body.to_series(0)), _numbers(body.to_series(1))
    if not (body.to_series(width) != "").any() or body.to_series(0).is_duplicated().any():
        return False
    if np.isnan(labels).all():
        return True
    if (labels % 1).any() or not (np.diff(labels) > 0).all():
        return False
    # A header that starts with the time, above a count and then no clock, lacks its last name.
    timed = re.fullmatch(r"t|time\w*|step|frame|index|sample", headings[0], re.IGNORECASE)
    return not timed or (np.diff(beside) < 0).mean() < 0.2


def refuse_long_lines(name: str, body: pl.DataFrame, lines: np.ndarray, width: int) -> None:
    """Catch lines whose cells may have slid into the wrong columns."""
    if body.width > width:
        extra = body[:, width:].select(pl.any_horizontal(pl.all() != "").fill_null(False))
        if (beyond := extra.to_series().to_numpy()).any():
            raise ElsewiseError(
                f"{name}, line {lines[beyond.argmax()]} has more cells than the header's "
                f"{width}. Name every column, and quote cells that hold the separator."
            )


def without_short_lines(
    name: str, body: pl.DataFrame, lines: np.ndarray, notes: list[str]
) -> tuple[pl.DataFrame, np.ndarray]:
    """Empty the odd line that lacks cells, since nothing shows which it lacks.

    Where many lines are short, their writer just leaves out empty cells at the end.
    """
    usual = [k for k, column in enumerate(body) if 2 * (column != "").sum() > len(body)]
    short = body.to_series(usual[-1] if usual else 0).is_null().to_numpy()
    if not short.any():
        return body, lines
    said = f"{name} has {counted(short.sum(), 'line')} with too few cells, from line"
    said += f" {lines[short][0]} on;"
    if short.sum() > max(1, 0.02 * len(short)):
        notes.append(f"{said} their last columns count as empty.")
        return body, lines
    notes.append(f"{said} their values are not used.")
    # A logger that was stopped leaves half of a line.
    kept = len(short) - short[-1]
    blanked = body.select(pl.when(~pl.Series(short)).then(pl.all()).name.keep())
    return blanked.head(kept), lines[:kept]
