"""Cells as times: numbers, dates and times of day."""

import re

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.numbers import MISSING, parse_numbers
from elsewise.recordings.table import Stack

DAY = 86400.0
_UNITS = {
    1e-9: "ns nsec nsecs nanos nanosecond nanoseconds",
    1e-6: "us µs μs usec usecs micros microsecond microseconds",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    DAY: "d days",
}
SECONDS_IN = {word: seconds for seconds, words in _UNITS.items() for word in words.split()}

_MOMENT = (
    r"(?i)^(?<date>.*?)[T ,_]*(?:(?<hour>\d{1,2}):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-6]\d(?:[.,]\d+)?))? ?(?<half>[ap]m)? ?"
    r"(?:Z|UTC|GMT)?(?:(?<zone>[-+]\d\d):?(?<zone_minute>\d\d)?)?)?$"
)
# Each spelling has its shape, because %Y alone would also take a two-digit year.
_DATES = [
    (r"\d{4}-\d+-\d+", ["%Y-%m-%d"]),
    (r"\d{4}/\d+/\d+", ["%Y/%m/%d"]),
    (r"\d{4}\.\d+\.\d+", ["%Y.%m.%d"]),
    (r"\d{8}", ["%Y%m%d"]),
    (r"\d{4}-\d\d", ["%Y-%m"]),
    (r"\d+\.\d+\.\d{4}", ["%d.%m.%Y"]),
    (r"\d\d?\.\d+\.\d\d", ["%d.%m.%y"]),
    (r"\d+/\d+/\d{4}", ["%d/%m/%Y", "%m/%d/%Y"]),
    (r"\d\d?/\d+/\d\d", ["%d/%m/%y", "%m/%d/%y"]),
    (r"\d+-\d+-\d{4}", ["%d-%m-%Y", "%m-%d-%Y"]),
    (r"\d+ \pL+ \d{4}", ["%d %B %Y"]),
    (r"\d+-\pL+-\d{4}", ["%d-%B-%Y"]),
    (r"\d\d?-\pL+-\d\d", ["%d-%B-%y"]),
    (r"\pL+ \d+, \d{4}", ["%B %d, %Y"]),
    (r"\pL+ \d+ \d{4}", ["%B %d %Y"]),
]


def looks_like_dates(cells: pl.Series) -> bool:
    """Say whether a column starts with dates."""
    if cells.dtype != pl.String:
        return cells.dtype == pl.Datetime
    dates = cells.drop_nulls().head(5).str.extract(_MOMENT, 1)
    shapes = "|".join(shape for shape, _ in _DATES if shape != r"\d{8}")
    return len(dates) > 0 and dates.str.contains(f"^({shapes})$").fill_null(False).all()


def parse_times(stack: Stack, name: str) -> tuple[np.ndarray, float]:
    """Return the times, NaN where a cell is empty, and the seconds in their unit."""
    cells = stack.column(name)
    if cells.dtype == pl.Datetime:
        return _from_first(cells.dt.epoch("us")) / 1e6, 1.0
    values, words = parse_numbers(stack, name)
    known = values[np.isfinite(values)]
    if words.sum() > len(known):
        return _moments(stack, name), 1.0
    _refuse(stack, name, words)
    if not len(known):
        return values, 1.0
    if name.casefold() == "date" and known.min() >= 1e7 and known.max() < 3e7:
        return _moments(stack, name), 1.0
    # Nanoseconds since 1970 have more digits than a float holds.
    whole = cells.cast(pl.Int64, strict=False)
    if cells.dtype != pl.Float64 and whole.count() == cells.count():
        values = _from_first(whole)
    return values, _unit(name, float(known[0]))


def clock_zero(stack: Stack, name: str) -> float | None:
    """Return what the column reads where `parse_times` gives 0, or None if it holds dates."""
    times, _ = parse_times(stack, name)
    offsets = parse_numbers(stack, name)[0] - times
    known = offsets[np.isfinite(offsets)]
    return float(known[0]) if len(known) else None


def _from_first(whole: pl.Series) -> np.ndarray:
    if not whole.count():
        return np.full(len(whole), np.nan)
    return (whole - whole.drop_nulls()[0]).cast(pl.Float64).to_numpy()


def _unit(name: str, first: float) -> float:
    """Take the unit from a name such as time_ms, or from the size of a count since 1970."""
    last_word = re.findall(r"[^\W_]+", f"s {name.lower()}")[-1]
    if last_word in SECONDS_IN:
        return SECONDS_IN[last_word]
    return next((unit for unit in (1e-3, 1e-6, 1e-9) if 1e9 < first * unit < 4e9), 1.0)


def _moments(stack: Stack, name: str) -> np.ndarray:
    cells = stack.column(name).cast(pl.String)
    present = (~cells.str.to_lowercase().is_in(MISSING)).fill_null(False).to_numpy()
    parts = cells.str.extract_groups(_MOMENT).struct.unnest()

    def number(part: str) -> pl.Series:
        return parts[part].str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    half = parts["half"].str.to_lowercase().fill_null("").to_numpy()
    hour = number("hour").to_numpy()
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    zone = number("zone").to_numpy()
    zone = zone * 60 + np.copysign(number("zone_minute").to_numpy(), zone)
    seconds = (hour * 60 + number("minute").to_numpy() - zone) * 60 + number("second").to_numpy()
    seconds[~present] = np.nan

    dated = (parts["date"] != "").fill_null(True).to_numpy() & present
    if dated.sum() * 2 > present.sum():
        return seconds + DAY * _days(stack, name, parts["date"], present)
    _refuse(stack, name, dated)
    beside = [other for other in stack.names if other.casefold() == "date" and other != name]
    if beside:
        return seconds + np.floor(_calendar(stack, beside[0]) / DAY) * DAY
    # A bare time of day starts again at midnight.
    midnights = np.diff(seconds[present], prepend=0) < -0.9 * DAY
    seconds[present] += DAY * np.cumsum(midnights)
    return seconds


def _calendar(stack: Stack, name: str) -> np.ndarray:
    cells = stack.column(name)
    if cells.dtype == pl.Datetime:
        return cells.dt.epoch("s").cast(pl.Float64).to_numpy()
    return _moments(stack, name)


def _days(stack: Stack, name: str, dates: pl.Series, present: np.ndarray) -> np.ndarray:
    days = np.full(len(dates), np.nan)
    for shape, formats in _DATES:
        rows = dates.str.contains(f"^{shape}$").fill_null(False).to_numpy()
        if not rows.any():
            continue
        readings = [
            dates.filter(rows).str.to_date(form, strict=False).cast(pl.Int32).to_numpy()
            for form in formats
        ]
        best, *others = sorted(readings, key=lambda reading: np.isnan(reading).sum())
        # Within one day, both readings give the same steps.
        if others and not np.isnan(others[0]).any() and np.ptp(best - others[0]):
            row = int(np.flatnonzero(rows)[(best != others[0]).argmax()])
            raise ElsewiseError(
                f"{stack.where(row)}: '{dates[row]}' in column '{name}' may have the day or the "
                "month first, and no other date settles it. Write dates as 2024-01-31."
            )
        days[rows] = best
    _refuse(stack, name, present & np.isnan(days))
    return days - np.nanmin(days)


def _refuse(stack: Stack, name: str, bad: np.ndarray) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise ElsewiseError(
            f"{stack.where(row)}: '{str(stack.column(name)[row])[:60]}' in column '{name}' is not "
            "a time. Write a number or 2024-01-31 14:30:00, or name another with --time-column."
        )
