"""Finds the columns that place a row rather than measure something."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from elsewise.recordings.numbers import parse_numbers
from elsewise.recordings.table import Stack
from elsewise.recordings.times import SECONDS_IN, looks_like_dates

_UNIT = rf"( ?({'|'.join(SECONDS_IN)}|utc))?"
# In order of preference.
_EPISODES = [r"episode", r"(episode|ep|run|trial|traj|trajectory) ?(id|index|idx|number|no)"]
_TIMES = [r"time", rf"(time|time ?stamp|date ?time|elapsed( time)?){_UNIT}", r"date"]
_STEPS = r"(time ?)?step|tick|frame( ?(index|id))?"
# These also name real quantities, so their values must tick like a clock.
_CLOCKS = [
    rf"t{_UNIT}|ts|secs?|seconds|millis",
    rf"{_STEPS}|day|year",
]
_COUNTER = r"#|i|n|nr|no|id|idx|index|level 0|counter|seq|(row|sample)( ?(id|index|number|no|nr))?"


def _spells(name: str, pattern: str) -> bool:
    words = " ".join(re.findall(r"[^\W_]+|#", name.lower()))
    return re.fullmatch(pattern, words) is not None


def _named(names: list[str], patterns: list[str]) -> list[str]:
    return [name for pattern in patterns for name in names if _spells(name, pattern)]


def find_episode_column(stack: Stack, taken: Collection[str]) -> str | None:
    """Return the column that labels episodes, among those not `taken` for another role."""
    free = [name for name in stack.names if name not in taken]
    return next((name for name in _named(free, _EPISODES) if stack.column(name).count()), None)


def find_time_column(stack: Stack, taken: Collection[str]) -> str | None:
    """Return the column that holds the time, among those not `taken` for another role."""
    free = [name for name in stack.names if name not in taken]
    for name in _named(free, _TIMES):
        if stack.column(name).count():
            return name
    for name in _named(free, _CLOCKS):
        if looks_like_dates(stack.column(name)) or _ticks(stack, name):
            return name
    return next(
        (name for name in free if looks_like_dates(stack.column(name)) and _varies(stack, name)),
        None,
    )


def counts_frames(clock: str) -> bool:
    """Say whether a time column's name makes it a count of steps, not of seconds."""
    return _spells(clock, _STEPS)


def find_counters(stack: Stack, taken: Collection[str]) -> list[str]:
    """Return the row numbers and further clocks, which would pass for states."""
    free = [name for name in stack.names if name not in taken]
    unnamed = set().union(*(table.unnamed for table in stack.tables))
    return [
        name
        for name in free
        if _named([name], [*_EPISODES, *_TIMES])
        or (_named([name], _CLOCKS) and _ticks(stack, name))
        or (_spells(name, _COUNTER) and _counts(stack, name))
        or (name in unnamed and name == stack.names[0] and _is_whole(stack, name))
    ]


def _varies(stack: Stack, name: str) -> bool:
    cells = stack.column(name)
    return bool((cells != cells.shift()).sum() * 2 >= len(cells))


def _known(stack: Stack, name: str) -> np.ndarray:
    values, _ = parse_numbers(stack, name)
    return values[np.isfinite(values)]


def _is_whole(stack: Stack, name: str) -> bool:
    return stack.column(name).dtype != pl.Datetime and not (_known(stack, name) % 1).any()


def _counts(stack: Stack, name: str) -> bool:
    values = _known(stack, name)
    shuffled = len(values) > 1 and (np.diff(np.sort(values)) == 1).all()
    return bool(shuffled or (len(values) > 1 and (np.diff(values) == 1).mean() >= 0.8))


def _ticks(stack: Stack, name: str) -> bool:
    values = _known(stack, name)
    # Each episode may start the clock again.
    steps = np.diff(values)[(values[1:] != values[:1]) | (np.diff(values) >= 0)]
    if not len(steps):
        return False
    # Shuffled rows hold each tick of an even clock equally often.
    ticks, repeats = np.unique(values, return_counts=True)
    even = len(ticks) >= 10 and np.ptp(repeats) == 0 and np.allclose(np.diff(ticks, 2), 0)
    # A capital T is more often a temperature, which can rise too, but not so evenly.
    slack = 0.01 if name.startswith("T") and len(re.split(r"[\W_]", name)[0]) == 1 else 0.9
    usual = np.median(steps)
    steady = usual > 0 and (np.abs(steps - usual) <= slack * usual).mean() >= 0.6
    return bool(even or (steady and (steps > 0).mean() >= 0.75))
