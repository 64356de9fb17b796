"""A time column as numbers, with their unit where anything shows it."""

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.dates import (
    compact_dates,
    elapsed,
    looks_like_dates,
    looks_like_times,
    parse_moments,
    refuse_times,
)
from elsewise.recordings.numbers import parse_numbers, parse_quantity
from elsewise.recordings.table import Stack, Table
from elsewise.recordings.units import DAY, SECONDS_IN, seconds_named, spells, words_of

# The columns that a time may be spread over: their names, and the values they stay within.
_PARTS = {
    "year": (r"year|yr|yyyy|yy|jahr", 0, 2200),
    "month": (r"month|mon?|mm|monat", 1, 12),
    "day": (r"day|dy|dd|tag", 1, 31),
    "day of year": (r"doy|day of year|julian day|jday", 1, 366),
    "hour": (r"hours?|hr|hh|stunde", 0, 2400),
    "minute": (r"minutes?|min|mn|mi|mm", 0, 59),
    "second": (r"seconds?|secs?|ss", 0, 61),
}
_FRACTIONS = [word for word, seconds in SECONDS_IN.items() if seconds < 1]


def parse_time_unit(word: str | None) -> float | None:
    """Return the seconds in the unit that `time_unit` names."""
    if word is not None and str(word).strip().lower() not in SECONDS_IN:
        raise ElsewiseError(f"`time_unit='{word}'` is not one of ns, us, ms, s, min, h and d.")
    return None if word is None else SECONDS_IN[word.strip().lower()]


def stated_unit(table: Table, name: str) -> float | None:
    """Return the seconds in a column's unit, if the format or the header gives one of time."""
    unit = table.units.get(name, "").lower()
    return table.time_unit or SECONDS_IN.get(unit) or seconds_named(name)


def epoch_unit(values: np.ndarray) -> float | None:
    """Return the unit in which all `values` are a present-day count since 1970 or 1904."""
    low, high = values.min(), values.max()
    return next((u for u in (1.0, 1e-3, 1e-6, 1e-9) if low * u > 9e8 and high * u < 4e9), None)


def parse_times(stack: Stack, name: str) -> tuple[np.ndarray, float, float | None]:
    """Return the times, what they are counted from, and the seconds in their unit if known."""
    parts = clock_parts(stack)
    if name in parts.values():
        return *_from_parts(stack, parts), 1.0
    cells = stack.column(name)
    values, words, own = parse_quantity(stack, name)
    known = values[np.isfinite(values)]
    if words.sum() > len(known) or _are_dates(known, name):
        seconds, days, zoned = parse_moments(stack, name)
        if days is None and (beside := date_column(stack, name)):
            days = parse_moments(stack, beside)[1]
        if fraction := fraction_column(stack, name):
            seconds = seconds // 1 + parse_numbers(stack, fraction)[0] * (
                seconds_named(fraction) or 0
            )
        return *elapsed(seconds, days, zoned), 1.0
    refuse_times(stack, name, words)
    if not len(known):
        return values, 0.0, None
    units = [stated_unit(table, name) for table in stack.tables]
    unit = next(filter(None, units), None) or SECONDS_IN.get(own) or epoch_unit(known[:1])
    # Units that the headers give were already brought to the first.
    if unit and len({*units} - {None}) > 1 and not all(name in t.units for t in stack.tables):
        return values * np.array([each or unit for each in units])[stack.source] / unit, 0.0, unit
    if unit is None and (daily := _without_colons(values)) is not None:
        beside = date_column(stack, name)
        return *elapsed(daily, parse_moments(stack, beside)[1] if beside else None, False), 1.0
    # Spreadsheets count days from 1900, and MATLAB from the year 0.
    if unit is None and spells(name, r"date ?(time|num)?") and 2e4 < known.min() < 8e5:
        unit = DAY
    # Nanoseconds since 1970 have more digits than a float holds.
    whole = cells.cast(pl.Int64, strict=False)
    if cells.dtype != pl.Float64 and whole.count() == cells.count():
        first = whole.drop_nulls()[0]
        return (whole - first).cast(pl.Float64).to_numpy(), float(first), unit
    return values, 0.0, unit


def _are_dates(known: np.ndarray, name: str) -> bool:
    # A few readings of a counter may spell dates by chance.
    telling = len(np.unique(known[:1000])) >= 10 or "date" in words_of(name)
    return len(known) > 0 and telling and compact_dates(known)


def _without_colons(values: np.ndarray) -> np.ndarray | None:
    """Return the seconds in times such as 1159, 1200 or 115959, 120000, if that evens them out."""
    known = values[np.isfinite(values)]
    if len(known) < 10 or known.min() < 0 or known.max() > 240000 or (known % 100 >= 60).any():
        return None
    full = values * (100 if known.max() <= 2400 else 1)
    seconds = full // 10000 * 3600 + full // 100 % 100 * 60 + full % 100

    def odd_steps(times: np.ndarray) -> int:
        steps = np.diff(times[np.isfinite(times)])
        return int((~np.isclose(steps, np.median(steps), rtol=0.2)).sum())

    return seconds if 2 * odd_steps(seconds) < odd_steps(values) else None


def clock_zero(stack: Stack, name: str) -> float | None:
    """Return what the column reads where `parse_times` gives 0, or None if it holds dates."""
    times = parse_times(stack, name)[0]
    offsets = parse_numbers(stack, name)[0] - times
    known = offsets[np.isfinite(offsets)]
    return float(known[0]) if len(known) and not np.ptp(known) > 1e-9 * abs(known[0]) else None


def date_column(stack: Stack, beside: str = "") -> str | None:
    """Return the column that gives the day of each row, if one holds dates."""
    others = [name for name in stack.names if name != beside]
    named = [name for name in others if name.casefold() == "date" and stack.column(name).count()]
    return next(iter(named or [n for n in others if looks_like_dates(stack.head.column(n))]), None)


def fraction_column(stack: Stack, clock: str) -> str | None:
    """Return the column that holds the fractions of a second, beside a clock that has none."""
    top = stack.head.column(clock)
    if not (looks_like_dates(top) or looks_like_times(top)):
        return None
    named = (name for name in stack.names if spells(name, "|".join(_FRACTIONS)))
    return next((name for name in named if _is_fraction(stack, name)), None)


def clock_parts(stack: Stack) -> dict[str, str]:
    """Return the columns that spell the time together, coarsest first, or none."""
    for name in stack.names:
        *stem, last = words_of(name) or [""]
        if last in _FRACTIONS:
            pattern = " ".join([*stem, "(s|secs?|seconds?)"])
            whole = next((other for other in stack.names if spells(other, pattern)), None)
            minutes = any(spells(other, _PARTS["minute"][0]) for other in stack.names)
            if (
                whole
                and not minutes
                and _is_fraction(stack, name)
                and _within(stack, whole, 0, 4e9)
            ):
                return {"second": whole, "fraction": name}
    found: dict[str, str] = {}
    for part, (pattern, low, high) in _PARTS.items():
        free = (name for name in stack.names if name not in found.values())
        fitting = [n for n in free if spells(n, pattern) and _within(stack, n, low, high)]
        if fitting and (part != "month" or "year" in found):
            found[part] = fitting[0]
    dated = "year" in found and ("month" in found or "day of year" in found)
    if not dated:
        date = date_column(stack) if "hour" in found else None
        found = ({"date": date} if date else {}) | {
            part: found[part] for part in ("hour", "minute", "second") if part in found
        }
        if date and parse_moments(stack.head, date)[0].any():
            return {}
    chain = [part for part in ("hour", "minute", "second") if part in found]
    if chain != ["hour", "minute", "second"][: len(chain)]:
        found = {part: name for part, name in found.items() if part not in chain}
    if "second" in found:
        fractions = [n for n in stack.names if spells(n, "|".join(_FRACTIONS))]
        if fractions and _is_fraction(stack, fractions[0]):
            found["fraction"] = fractions[0]
    return found if len(found) > 1 else {}


def _within(stack: Stack, name: str, low: float, high: float) -> bool:
    values, words = parse_numbers(stack.holding(name)[0], name)
    known = values[np.isfinite(values)]
    whole = high == 61 or not (known % 1).any()
    return bool(
        len(known) and not words.any() and whole and low <= known.min() <= known.max() <= high
    )


def _is_fraction(stack: Stack, name: str) -> bool:
    return _within(stack, name, 0, round(1 / (seconds_named(name) or 1)) - 1)


def _from_parts(stack: Stack, parts: dict[str, str]) -> tuple[np.ndarray, float]:
    own = {part: parse_numbers(stack, name)[0] for part, name in parts.items() if part != "date"}
    hour, second = own.get("hour", 0.0), own.get("second", np.zeros(len(stack.source)))
    if np.nanmax(hour) > 24 and "minute" not in own:
        hour = hour // 100 + hour % 100 / 60
    fraction = own.get("fraction", 0.0) * (seconds_named(parts.get("fraction", "")) or 0.0)
    if "hour" not in own and "fraction" in own:
        return second - np.nanmin(second) + fraction, float(np.nanmin(second))
    seconds = hour * 3600 + own.get("minute", 0.0) * 60 + second + fraction
    days = parse_moments(stack, parts["date"])[1] if "date" in parts else None
    if "year" in own:
        by_year = "day" not in own and "day of year" in own
        months = (own["year"] - 1970) * 12 + (0 if by_year else own.get("month", 1.0) - 1)
        firsts = np.nan_to_num(months).astype(int).astype("datetime64[M]").astype("datetime64[D]")
        days = firsts.astype(float) + own.get("day of year" if by_year else "day", 1.0) - 1
        days += 0 * months
    return elapsed(seconds, days, False)
