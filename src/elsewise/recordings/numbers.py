"""Cells as numbers, however they are spelled."""

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.intervention import SWITCH_WORDS
from elsewise.core.limits import MAX_CATEGORIES
from elsewise.recordings.table import Stack
from elsewise.recordings.units import conversion

# Lower-case spellings of an empty cell. The first group also means that in a text column.
MISSING_LABEL = ["na", "n/a", "#n/a", "nan", "null", "<na>", "nat"]
MISSING = [
    *MISSING_LABEL,
    *["none", "-", "--", "\u2013", "\u2014", "?", ".", "inf", "-inf", "+inf", "infinity"],
    *["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"],
    *["---", "unavailable", "unknown", "no data", "nodata", "missing", "bad", "-nan", "\\n"],
]
# Loose on purpose: any spelling of a number, date, time of day or truth value.
VALUE = r"(?i)^([-+\u2212(]?[.,]?\d[\d.,:/\s'etz+\-)]*|true|false)$"
_WITH_UNIT = (
    r"^(?<sign>[-+\u2212]?)(?<currency>[$€£]?) ?"
    r"(?<number>[-+\u2212]?(?:\d[\d.,' ]*\d|\d|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r"\s?(?<unit>[\pL°%‰$€£℃℉][\pL°%²³/·^ ]{0,11}(?:-?\d)?)?$"
)

_EXPONENT = r"([eE][-+]?\d+)?$"
_WITH_COMMA = (
    r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+" + _EXPONENT + r"|^[-+]?\d{1,3}(\.\d{3}){2,}$"
)
_WITH_POINT = r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+" + _EXPONENT + r"|^[-+]?\d{1,3}(,\d{3}){2,}$"
# 1,234 and 1.234 may each be a little over one or over a thousand.
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def decimal_mark(cells: pl.Series, separator: str) -> str:
    """Return the decimal mark that a table's cells show, or "" if they show none or both."""
    _, comma, point = _marks(cells)
    if comma.any() != point.any():
        return "," if comma.any() else "."
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    return "," if separator == ";" and not cells.str.contains(".", literal=True).any() else ""


def _marks(cells: pl.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Say which cells fit either decimal mark, only a comma, and only a point."""
    either, comma, point = (
        cells.str.contains(pattern).fill_null(False).to_numpy()
        for pattern in (_EITHER, _WITH_COMMA, _WITH_POINT)
    )
    return either, comma & ~either, point & ~either


def parse_numbers(stack: Stack, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's values, NaN where there is none, and which cells hold other text."""
    return parse_quantity(stack, name)[:2]


def parse_quantity(
    stack: Stack, name: str, unit: str = "", notes: list[str] | None = None
) -> tuple[np.ndarray, np.ndarray, str]:
    """As `parse_numbers`, with the unit. Cells or tables with another prefix are converted."""
    cells = stack.column(name)
    if cells.dtype == pl.Datetime:
        return np.full(len(cells), np.nan), cells.is_not_null().to_numpy(), ""
    values, words = _plain_numbers(cells, stack)
    stated, wanted = [table.units.get(name, "") for table in stack.tables], unit
    if 2 * words.sum() > np.isfinite(values).sum() and (split := _split_units(cells, words, unit)):
        numbers, factors, unit = split
        values, words = _plain_numbers(numbers, stack)
        values = values * factors
    elif any(stated):
        unit = unit or next(filter(None, stated))
        values = values * np.array([conversion(own, unit) or 1.0 for own in stated])[stack.source]
    others = [own for own in {wanted, *stated} if own and not conversion(own, unit)]
    if others and notes is not None:
        notes.append(f"'{name}' is in {listing([unit, *sorted(others)])}, and is not converted.")
    _refuse_huge(stack, name, values)
    return values, words, unit


def _split_units(
    cells: pl.Series, words: np.ndarray, unit: str
) -> tuple[pl.Series, np.ndarray, str] | None:
    """Return cells without the unit that they share, what scales each to it, and that unit."""
    if not cells.filter(words).head(20).str.contains(_WITH_UNIT).any():
        return None
    parts = cells.str.extract_groups(_WITH_UNIT).struct.unnest()
    own = (parts["currency"] + parts["unit"].fill_null("")).replace("", None)
    uses = own.drop_nulls().value_counts(name="uses").rows()
    if not uses:
        return None
    usual = min(uses, key=lambda pair: (-pair[1], pair[0]))[0]
    unit = unit if conversion(usual, unit) else usual
    factors = {text: factor for text, _ in uses if (factor := conversion(text, unit))}
    known = own.is_in(list(factors)).fill_null(False)
    # Labels such as 1st, 2nd and 3rd share no unit.
    if known.sum() < 0.8 * words.sum():
        return None
    scales = own.replace_strict(factors, default=1.0, return_dtype=pl.Float64).to_numpy()
    return (parts["sign"] + parts["number"]).zip_with(known, cells).alias(cells.name), scales, unit


def _plain_numbers(cells: pl.Series, stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    numbers = cells.cast(pl.Float64, strict=False)
    words = np.zeros(len(cells), dtype=bool)
    commas = any(table.decimal_mark == "," for table in stack.tables)
    if cells.dtype == pl.String and (commas or numbers.count() < cells.count()):
        tidy = _tidy(cells)
        numbers = _with_points(tidy, stack).cast(pl.Float64, strict=False)
        words = (numbers.is_null() & ~tidy.is_in(MISSING)).fill_null(False).to_numpy()
    values = numbers.to_numpy()
    return np.where(np.isfinite(values), values, np.nan), words


def _refuse_huge(stack: Stack, name: str, values: np.ndarray) -> None:
    """Refuse values whose squares would overflow: a logger's mark for no reading."""
    huge = np.abs(values) > 1e100
    if huge.any():
        row = int(huge.argmax())
        raise ElsewiseError(
            f"{stack.where(row)}: {values[row]:g} in column '{name}' is too large to be a "
            "measurement. Empty the cell, or rescale the column."
        )


def _tidy(cells: pl.Series) -> pl.Series:
    tidy = cells.str.to_lowercase()
    switched = tidy.is_in(list(SWITCH_WORDS))
    others = tidy.str.contains(r"^\pL") & ~switched & ~tidy.is_in(MISSING)
    # Beside other words, as in off, low and high, these are categories like the rest.
    meanings = [SWITCH_WORDS[word] for word in tidy.filter(switched).unique()]
    if meanings and others.sum() <= 1 and len(set(meanings)) == len(meanings):
        tidy = tidy.replace({word: str(value) for word, value in SWITCH_WORDS.items()})
    if tidy.str.contains(r"[^!-&(-~]").any():
        tidy = tidy.str.normalize("NFKC").str.replace("\u2212", "-", literal=True)
        grouped = tidy.str.contains(r"^[-+]?\d{1,3}([ '\u2019]\d{3})+([.,]\d*)?$").fill_null(False)
        tidy = tidy.str.replace_all("[ '\u2019]", "").zip_with(grouped, tidy)
    return tidy


def _with_points(cells: pl.Series, stack: Stack) -> pl.Series:
    """Respell numbers with a decimal point and no thousands marks."""
    either, comma, point = _marks(cells)
    # The rest of the column in the same file settles a doubt; failing that, the whole file.
    commas, points = (np.bincount(stack.source, shown) > 0 for shown in (comma, point))
    whole = np.array([table.decimal_mark for table in stack.tables])
    mark = np.where(commas == points, whole, np.where(commas, ",", "."))[stack.source]
    has_comma = cells.str.contains(",", literal=True).fill_null(False).to_numpy()
    doubtful = either & has_comma & (mark == "")
    if doubtful.any():
        row = int(doubtful.argmax())
        raise ElsewiseError(
            f"{stack.where(row)}: the comma in '{cells[row]}' in column '{cells.name}' may mark "
            "decimals or thousands. Save the numbers with a decimal point and no thousands marks."
        )
    from_comma = cells.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    from_point = cells.str.replace_all(",", "", literal=True)
    others = from_point.zip_with(pl.Series(either | point), cells)
    return from_comma.zip_with(pl.Series(comma | (either & (mark == ","))), others)


def is_text(cells: pl.Series, values: np.ndarray, words: np.ndarray) -> bool:
    """Tell a text column from a column of numbers with some bad cells."""
    if not words.any():
        return False
    numbers = values[np.isfinite(values)]
    distinct = np.unique(numbers)
    if words.sum() > len(numbers):
        return len(distinct) <= max(MAX_CATEGORIES, 0.05 * words.sum())
    # Gears such as R, N, 1, 2: a few whole numbers, and words that keep coming back.
    recurring = words.sum() >= max(3 * cells.filter(words).n_unique(), 0.05 * len(numbers))
    return bool(recurring and len(distinct) <= 12 and (distinct == distinct.round()).all())


def refuse_words(stack: Stack, name: str, words: np.ndarray) -> None:
    """Name the first cell that should be a number and is not."""
    if words.any():
        row = int(words.argmax())
        more = f", like {words.sum() - 1:,} more" if words.sum() > 1 else ""
        raise ElsewiseError(
            f"{stack.where(row)}: '{str(stack.column(name)[row])[:60]}' in column '{name}' is not "
            f"a number{more}. Correct or empty the cell, or leave the column out."
        )
