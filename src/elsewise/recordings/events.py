"""Signals that are logged only when they change, and so hold their value in between."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.recordings.labels import as_labels
from elsewise.recordings.numbers import parse_numbers
from elsewise.recordings.pace import steps_of
from elsewise.recordings.table import Samples, Stack
from elsewise.recordings.timeline import Rows

_MOST_LEVELS = 12
# A signal this much slower than the others would leave them hardly a row.
_RARE = 20
_MOST_CELLS = 20_000_000


def find_held(rows: Rows, count: int, unasked: bool) -> tuple[list[bool], float | None]:
    """Say which of the first `count` columns hold, and if all do, give a step that suits them.

    Where sensors are aligned `unasked`, one that is rarely logged holds too.
    """
    held, intervals, steps, filled = [], [], [], 0
    for values in map(rows.series, range(count)):
        known = np.isfinite(values)
        own = steps_of(rows.times[known], rows.episode[known])
        changes = steps_of(values[known], rows.episode[known])[own > 0] != 0
        own, filled = own[own > 0], filled + int(known.sum())
        usual = float(np.median(own)) if len(own) else np.inf
        levels = len(np.unique(values[known]))
        switches = levels <= min(_MOST_LEVELS, len(own) / 3) and changes.mean() >= 0.95
        irregular = len(own) >= 4 and (np.abs(np.log(own / usual)) > np.log(2.5)).mean() > 0.25
        held.append(bool(switches or irregular or len(own) < len(np.unique(rows.episode[known]))))
        intervals.append(usual)
        steps.append(own)
    if filled >= 0.7 * count * len(rows.times):
        return [False] * count, None
    if not (pooled := np.concatenate(steps)).size:
        return [False] * count, None
    if 2 * sum(held) >= count:
        return [True] * count, _event_step(rows, pooled, count)
    typical = np.median([own for own, holds in zip(intervals, held, strict=True) if not holds])
    rare = [unasked and own > _RARE * typical for own in intervals]
    return [bool(a or b) for a, b in zip(held, rare, strict=True)], None


def _event_step(rows: Rows, between_changes: np.ndarray, count: int) -> float:
    """Return the logger's own tick if that shows, or else a round step that few changes beat."""
    gaps = steps_of(rows.times, rows.episode)
    gaps = gaps[gaps > 0]
    span = np.minimum(gaps, 1000 * np.median(gaps)).sum()
    tick = float(f"{gaps.min():.6g}")
    on_ticks = (np.abs(gaps / tick - np.round(gaps / tick)) < 0.02).all()
    if on_ticks and span / tick <= min(20 * len(gaps), _MOST_CELLS / count):
        return tick
    step = max(float(np.quantile(between_changes, 0.1)), span * count / _MOST_CELLS)
    rounds = 10.0 ** np.floor(np.log10(step)) * np.array([1, 2, 5, 10])
    return float(f"{rounds[np.abs(np.log(rounds / step)).argmin()]:.6g}")


def with_left_out(episodes: Episodes, signals: Sequence[str]) -> Episodes:
    """Note which of a log's `signals` are no columns, if it is a log of changes."""
    layout = episodes.layout
    if {column.held for column in layout.columns[: len(layout.states)]} != {True}:
        return episodes
    names = {column.name for column in layout.columns}
    left_out = tuple(name for name in signals if name not in names)
    return replace(episodes, layout=layout.model_copy(update={"left_out": left_out}))


def newcomers(stack: Stack, layout: Layout) -> dict[Column, Samples]:
    """Return the signals that the fitted log of changes never had. Words are numbered."""
    if layout.left_out is None:
        return {}
    keys = (layout.episode_column, layout.time_column)
    known, found = {*(own.name for own in layout.columns), *layout.left_out, *keys}, {}
    for name in (own for own in stack.names if own not in known):
        own, rows = stack.holding(name)
        values, words = parse_numbers(own, name)
        if words.any():
            values = as_labels(own.column(name)).rank("dense").cast(float).to_numpy()
        found[Column(name=name, role="auxiliary")] = Samples(rows, values)
    return found
