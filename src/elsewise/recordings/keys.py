"""Finds the columns that say which episode a row belongs to."""

from collections.abc import Collection

import numpy as np
import polars as pl

from elsewise.recordings.clocks import STEPS, named
from elsewise.recordings.numbers import parse_numbers
from elsewise.recordings.table import Stack
from elsewise.recordings.times import parse_times
from elsewise.recordings.units import spells

# In order of preference.
_EPISODES = [
    r"episode",
    r"(episode|ep|run|trial|traj|trajectory|track) ?(id|index|idx|number|no)",
]
# These also name real quantities, so their values must act as labels.
RUNS = (
    r"(\w+ )?(episode|ep|trial|run|track|traj|trajectory|particle|subject|participant|patient"
    r"|animal|individual|session|batch|experiment|exp|flight|rep|replicate|repeat|repetition"
    r"|sweep|rollout|demo|test|case|shot|take|recording|sim|simulation|object|agent|vehicle"
    r"|versuch|essai)( ?(id|index|idx|number|num|no|nr|name))?|id"
)
_LEAST_ROWS = 3


def find_episode_column(stack: Stack, taken: Collection[str]) -> str | None:
    """Return the column whose name says that it labels episodes, among those not `taken`."""
    free = [name for name in stack.names if name not in taken]
    return next((name for name in named(free, _EPISODES) if stack.column(name).count()), None)


def counts_frames(clock: str) -> bool:
    """Say whether a time column's name makes it a count of steps, not of seconds."""
    return spells(clock, STEPS)


def spare_labels(stack: Stack, taken: Collection[str]) -> list[str]:
    """Return further columns of episodes' labels, which would pass for states."""
    free = [name for name in stack.names if name not in taken]
    per_file = [
        name
        for name in named(free, [RUNS])
        if _distinct(stack, name) == len(stack.tables) > 1 and _is_label(stack, name)
    ]
    return list(dict.fromkeys(named(free, _EPISODES) + per_file))


def find_stacked_runs(stack: Stack, taken: Collection[str], clock: str | None) -> list[str]:
    """Return the columns that tell stacked tracks or trials apart, by what they do."""
    free = [name for name in stack.names if name not in taken and name != clock]
    likely = [name for name in named(free, [RUNS]) if _is_label(stack, name)]
    choices = [[name] for name in likely] + [likely] * (len(likely) > 1)
    if clock is None:
        found = [own for own in choices if _in_blocks(stack, own)]
        first = [name for name in stack.names[:1] if name in free and len(stack.names) > 1]
        numbered = first and _in_blocks(stack, first, 3) and _is_numbering(stack, first[0])
        return max(found, key=lambda own: _distinct(stack, *own), default=first * bool(numbered))

    times = parse_times(stack, clock)[0]
    shared, back = _shared(stack, times, []), _goes_back(stack, times)
    if shared > 0.2:
        for own in choices:
            if _shared(stack, times, own) <= 0.02:
                return own
    # A motor's `run` may go from 0 to 1 once.
    blocks = [own for own in choices if _in_blocks(stack, own, 2 if back.any() else 3)]
    if blocks:
        return max(blocks, key=lambda own: _distinct(stack, *own))
    if shared <= 0.2 and not back.any():
        return []
    for name in (name for name in free if name not in likely and _is_label(stack, name)):
        starts = _changes(stack, [name])
        if _in_blocks(stack, [name]):
            if (back == starts).all() and _is_numbering(stack, name):
                return [name]
        elif _shared(stack, times, [name]) <= 0.02 < shared and _untangles(
            stack, times, name, clock
        ):
            return [name]
    return []


def _frame(stack: Stack, names: Collection[str]) -> pl.DataFrame:
    columns = [stack.source, *map(stack.column, names)]
    return pl.DataFrame({str(k): column for k, column in enumerate(columns)})


def _distinct(stack: Stack, *names: str) -> int:
    """Count the labels, those of each table apart."""
    return _frame(stack, names).n_unique()


def _is_label(stack: Stack, name: str) -> bool:
    values, _ = parse_numbers(stack.head, name)
    if (values[np.isfinite(values)] % 1).any() or stack.column(name).has_nulls():
        return False
    return 1 < stack.column(name).n_unique() <= len(stack.source) / _LEAST_ROWS


def _is_numbering(stack: Stack, name: str) -> bool:
    """Tell names and serial numbers from a setting that differs between runs."""
    values, words = parse_numbers(stack, name)
    return bool(words.all() or (values.min() <= 1 and (np.diff(np.unique(values)) == 1).all()))


def _changes(stack: Stack, names: Collection[str]) -> np.ndarray:
    """Say on which rows, past a table's first, the label is a new one."""
    changed = _frame(stack, names).select(pl.any_horizontal(pl.all() != pl.all().shift()))
    within = np.diff(stack.source, prepend=-1) == 0
    return changed.to_series().fill_null(False).to_numpy() & within


def _in_blocks(stack: Stack, names: list[str], least: int = 2) -> bool:
    """Say whether each label has one stretch of rows, and some table `least` of them."""
    blocks = np.bincount(stack.source, _changes(stack, names)) + 1
    enough = blocks.max() >= least and blocks.sum() <= len(stack.source) / _LEAST_ROWS
    return bool(enough and blocks.sum() == _distinct(stack, *names))


def _goes_back(stack: Stack, times: np.ndarray) -> np.ndarray:
    steps = np.where(np.diff(stack.source, prepend=-1) == 0, np.diff(times, prepend=0), 0)
    return steps < 0 if (steps > 0).sum() >= (steps < 0).sum() else steps > 0


def _shared(stack: Stack, times: np.ndarray, names: list[str]) -> float:
    """Return the share of rows that repeat the time of another with their label."""
    if not names and not (np.diff(times) <= 0)[np.diff(stack.source) == 0].any():
        return 0.0
    return 1 - _frame(stack, names).with_columns(time=times).n_unique() / len(times)


def _untangles(stack: Stack, times: np.ndarray, name: str, clock: str) -> bool:
    """Say whether measurements run more smoothly label by label than in the order of time."""
    label = stack.column(name).rank("dense").to_numpy()
    orders = np.lexsort((times, label, stack.source)), np.lexsort((times, stack.source))
    gains = []
    for other in [other for other in stack.names if other not in (name, clock)][:20]:
        values, _ = parse_numbers(stack, other)
        apart, mixed = (np.abs(np.diff(values[order])) for order in orders)
        if np.nansum(mixed):
            gains.append(np.nansum(apart) / np.nansum(mixed))
    return bool(gains) and bool(np.median(gains) < 0.9)
