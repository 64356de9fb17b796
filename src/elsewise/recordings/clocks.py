"""Finds the columns that tell time or count rows, by their names and by what they do."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from elsewise.recordings.dates import compact_dates, looks_like_dates, looks_like_times
from elsewise.recordings.numbers import parse_numbers
from elsewise.recordings.table import Stack
from elsewise.recordings.times import (
    clock_parts,
    date_column,
    epoch_unit,
    fraction_column,
    parse_times,
    stated_unit,
)
from elsewise.recordings.units import DAY, SECONDS_IN, looks_like_unit, spells, words_of

_UNIT = rf"( ?({'|'.join(SECONDS_IN)}|utc))?"
# In order of preference.
_TIMES = [r"time", rf"(time|time ?stamp|date ?time|elapsed( time)?){_UNIT}", r"date"]
STEPS = r"(time ?)?step|tick|frame( ?(index|idx|id|number|num|no|nr))?"
# These also name real quantities, so their values must tick like a clock.
_CLOCKS = [
    rf"t{_UNIT}|ts|secs?|seconds|millis",
    rf"(zeit|temps|tiempo|tempo|tijd|tid|czas|datum|fecha|время|時間|時刻|时间){_UNIT}",
]
_COUNTS = rf"{STEPS}|day|year"
_COUNTER = r"#|i|n|nr|no|id|idx|index|level 0|counter|seq|(row|sample)( ?(id|index|number|no|nr))?"
_SERIAL = r".*\b(id|no|nr|num|number|index|idx|seq)"
_OF_TIME = {"time", "timestamp", "stamp", "clock", "uptime", "elapsed", "millis", "micros", "t"}
# What moves at a steady speed is no clock.
_OF_SPACE = {
    "pos",
    "position",
    "pose",
    "distance",
    "angle",
    "height",
    "depth",
    "level",
    "observation",
}
_TO_COME = {"remaining", "left", "countdown", "rul", "until", "to"}
# How fast one clock runs by another, in whatever units.
_RATIOS = np.log([a / b for a in {*SECONDS_IN.values()} for b in {*SECONDS_IN.values()}])
# Fewer steps show no habit.
_LEAST_STEPS = 9


def named(names: Collection[str], patterns: Collection[str]) -> list[str]:
    """Return the names that spell one of `patterns`, in the order of those."""
    return [name for pattern in patterns for name in names if spells(name, pattern)]


def find_time_column(stack: Stack, taken: Collection[str]) -> str | None:
    """Return the column that holds the time, among those not `taken` for another role."""
    free = [name for name in stack.names if name not in taken]
    plain = [name for name in named(free, _TIMES) if stack.column(name).count()]
    if plain and not spells(plain[0], "date"):
        return plain[0]
    if parts := [name for name in clock_parts(stack).values() if name in free]:
        return parts[-1]
    texts = [name for name in free if stack.head.column(name).dtype != pl.Float64]
    hours = [name for name in texts if looks_like_times(stack.head.column(name))]
    hours = [name for name in hours if _varies(stack, name)]
    if plain or (hours and date_column(stack)):
        return (hours or plain)[0]
    timed = [name for name in free if _has_time_unit(stack, name)]
    for name in named(free, _CLOCKS) + timed + named(free, [_COUNTS]):
        dated = looks_like_dates(stack.column(name)) or name in hours
        if dated or _ticks(stack, name, strict=name in timed and not named([name], _CLOCKS)):
            return name
    dates = [name for name in texts if looks_like_dates(stack.head.column(name))]
    found = [name for name in dates if _varies(stack, name)] + hours
    return found[0] if found else _unnamed_clock(stack, free)


def find_counters(stack: Stack, taken: Collection[str], clock: str | None) -> list[str]:
    """Return the row numbers and further clocks, which would pass for states."""
    free = [name for name in stack.names if name not in taken]
    unnamed = set().union(*(table.unnamed for table in stack.tables))
    parts = list(clock_parts(stack).values()) if clock else []
    if clock and clock not in parts and (fraction := fraction_column(stack, clock)):
        parts = [clock, fraction]
    counters, paced = [], []
    for name in free:
        own, _ = stack.holding(name)
        if (
            named([name], _TIMES)
            or (name in parts and clock in parts)
            or (named([name], [*_CLOCKS, _COUNTS]) and _ticks(own, name))
            or (spells(name, _COUNTER) and _counts(own, name))
            or (name in unnamed and name == stack.names[0] and _is_whole(own, name))
            or (clock and looks_like_dates(own.head.column(name)))
            or (spells(name, _SERIAL) and _numbers_rows(own, name))
        ):
            counters.append(name)
        elif not _measures(own, name) and _keeps_time(
            own, name, clock if clock in own.names else None
        ):
            paced.append(name)
    # Where nothing else was measured, a ramp is the measurement.
    rest = [name for name in free if name not in counters and name not in paced]
    return counters + paced * any(_is_lively(stack.holding(name)[0], name) for name in rest)


def counts_rows(stack: Stack, name: str) -> bool:
    """Say whether a clock only goes up by one, and so gives no time."""
    unit = any(stated_unit(table, name) for table in stack.tables)
    return not unit and _is_whole(stack, name) and _counts(stack, name)


def _unnamed_clock(stack: Stack, free: list[str]) -> str | None:
    unnamed = set().union(*(table.unnamed for table in stack.tables))
    numbers = [name for name in free if len(_known(stack.head, name))]
    numbers = [name for name in numbers if not (spells(name, _COUNTER) or name in unnamed)]
    found: list[tuple[int, str]] = []
    for name in numbers:
        if _measures(stack, name) or _advances(_known(stack.head, name), least=1) is None:
            continue
        values = _known(stack, name)
        steps = _advances(values)
        if steps is None or _TO_COME & {*words_of(name)}:
            continue
        timely, rising = bool(_OF_TIME & {*words_of(name)}), np.median(np.diff(values)) >= 0
        # A label or a staircase stands still between its steps.
        ticking = (steps > 0).mean() > 0.8
        if compact_dates(values) or (epoch_unit(values) and _is_steady(steps, 0.9, 0.6)):
            found.append((0, name))
        elif {"time", "timestamp", "stamp"} & {*words_of(name)} and len(steps) >= 20:
            found.append((1, name))
        elif (timely or name == numbers[0]) and ticking and _is_regular(steps):
            found.append((1 if timely else 2 + _counts(stack, name), name))
        elif ticking and rising and _is_steady(steps, 1e-3, 0.8):
            found.append((2 + _counts(stack, name), name))
    ramps = [name for _, name in found]
    lively = any(_is_lively(stack, name) for name in free if name not in ramps)
    return min(found, key=lambda pair: pair[0])[1] if found and lively else None


def _keeps_time(stack: Stack, name: str, clock: str | None) -> bool:
    """Say whether a column goes along with the clock or the rows, and with nothing else."""
    head = _known(stack.head, name)
    if len(head) < 2 or (np.diff(head) == 0).mean() > 0.5 or _advances(head, 1) is None:
        return False
    values, _ = parse_numbers(stack, name)
    known = np.isfinite(values)
    values, steps = values[known], _advances(values[known])
    if steps is None:
        return False
    whole = not (values % 1).any()
    if whole and _is_steady(steps, 0, 0.9) and (steps > 0).mean() > 0.8:
        return True
    stamps = compact_dates(values) or epoch_unit(values) is not None
    timely = stamps or bool(_OF_TIME & {*words_of(name)}) or _has_time_unit(stack, name)
    if clock is None:
        return timely and _is_regular(steps)
    times = parse_times(stack, clock)[0][known]
    for lag in (1, 8, max(1, len(times) // 4)):
        passed, moved = times[lag:] - times[:-lag], values[lag:] - values[:-lag]
        rates = moved[passed != 0] / passed[passed != 0]
        rate = float(np.median(rates)) if len(rates) else 0.0
        if not rate > 0:
            continue
        along = (np.abs(rates / rate - 1) <= (0.05 if timely else 1e-3)).mean() >= 0.7
        if along and (timely or whole or np.abs(_RATIOS - np.log(rate)).min() < 1e-3):
            return True
    return False


def _advances(values: np.ndarray, least: int = _LEAST_STEPS) -> np.ndarray | None:
    """Return the steps of values that go one way, but for starting again; None for others."""
    steps = np.diff(values)
    moving = steps[steps != 0]
    usual = np.quantile(moving, 0.5, method="lower") if len(moving) >= least else 0.0
    if not usual:
        return None
    steps = steps / usual
    back = steps < 0
    if back.sum() > 0.2 * len(moving) or (steps[back] > -2.5).sum() > 0.01 * len(moving):
        return None
    return steps[~back]


def _is_steady(steps: np.ndarray, slack: float, share: float) -> bool:
    """Say whether this `share` of the steps, in usual steps, are within `slack` of one."""
    return bool((np.abs(steps[steps > 0] - 1) <= slack).mean() >= share)


def _is_regular(steps: np.ndarray) -> bool:
    """Tell a clock, whose steps differ by chance, from a quantity whose rate drifts."""
    if _is_steady(steps, 1e-3, 0.8):
        return True
    near = steps[np.abs(steps - 1) < 0.5] - 1
    near = near - near.mean()
    return _is_steady(steps, 0.35, 0.8) and bool(near[1:] @ near[:-1] <= 0.25 * near @ near)


def _is_lively(stack: Stack, name: str) -> bool:
    values = _known(stack, name)
    steps = _advances(values, 1)
    return len(values) > 0 and np.ptp(values) > 0 and (steps is None or not _is_regular(steps))


def _measures(stack: Stack, name: str) -> bool:
    """Say whether a column's name or unit is that of a quantity other than time."""
    if _OF_TIME & {*words_of(name)} or _has_time_unit(stack, name):
        return False
    bracketed = re.search(r"[\[(](.*)[\])]$", name)
    unit = bracketed[1] if bracketed else stack.holding(name)[0].tables[0].units.get(name, "")
    physical = looks_like_unit(unit) and not spells(unit, r"counts?|n|units?")
    return physical or name.split(".")[-1] in ("x", "y", "z") or bool(_OF_SPACE & {*words_of(name)})


def _has_time_unit(stack: Stack, name: str) -> bool:
    table = stack.holding(name)[0].tables[0]
    by_name = len(words_of(name)) > 1 and words_of(name)[-2] != "per" and "/" not in name
    unit = SECONDS_IN.get(table.units.get(name, "").lower())
    return bool(unit or (by_name and words_of(name)[-1] in SECONDS_IN))


def _varies(stack: Stack, name: str) -> bool:
    """Tell a clock, however coarse, from the date on which each episode was recorded."""
    cells = stack.column(name)
    if (cells != cells.shift()).sum() * 2 >= len(cells):
        return True
    if cells.n_unique() < 4:
        return False
    steps = np.diff(np.unique(parse_times(stack, name)[0]))
    steps = steps[np.isfinite(steps)]
    usual = np.median(steps)
    return (usual < DAY / 24 or len(steps) > 20) and _is_steady(steps / usual, 0.15, 0.7)


def _known(stack: Stack, name: str) -> np.ndarray:
    values, _ = parse_numbers(stack, name)
    return values[np.isfinite(values)]


def _is_whole(stack: Stack, name: str) -> bool:
    return stack.column(name).dtype != pl.Datetime and not (_known(stack, name) % 1).any()


def _counts(stack: Stack, name: str) -> bool:
    values = _known(stack, name)
    shuffled = len(values) > 1 and (np.diff(np.sort(values)) == 1).all()
    return bool(shuffled or (len(values) > 1 and (np.diff(values) == 1).mean() >= 0.8))


def _numbers_rows(stack: Stack, name: str) -> bool:
    values = _known(stack, name)
    return len(np.unique(values)) == len(values) > _LEAST_STEPS and not (values % 1).any()


def _ticks(stack: Stack, name: str, strict: bool = False) -> bool:
    """Say whether a column with a clock's name acts as one. If `strict`, the name says little."""
    values = _known(stack, name)
    if (np.diff(values) < 0).sum() > 3 * (np.diff(values) > 0).sum():
        values = values[::-1]
    steps = np.diff(values)[np.diff(values) != 0]
    if not len(steps) or _TO_COME & {*words_of(name)}:
        return False
    # Shuffled rows hold each tick of an even clock, and stacked tracks most ticks, several times.
    ticks, repeats = np.unique(values, return_counts=True)
    alike = np.ptp(repeats) == 0 or (repeats.min() > 1 and not strict and name != "T")
    even = len(ticks) >= 10 and alike and np.allclose(np.diff(ticks, 2), 0)
    # A capital T is more often a temperature, which can rise too, but not so evenly.
    capital = name.startswith("T") and words_of(name)[0] == "t"
    # Each episode may start the clock again.
    usual = np.median(steps)
    coarse = len(steps) < 0.6 * (len(values) - 1) and (len(steps) < _LEAST_STEPS or capital)
    if usual <= 0 or coarse or (steps > 0).mean() < (0.75 if len(steps) > 3 else 0.6):
        return bool(even)
    if strict:
        return bool(even or (len(steps) >= _LEAST_STEPS and _is_regular(steps / usual)))
    # Events come when they will.
    onward = not capital and len(steps) >= 20 and _advances(values) is not None
    return bool(even or onward or _is_steady(steps / usual, 0.01 if capital else 0.9, 0.6))
