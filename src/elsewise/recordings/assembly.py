"""The steps that a first reading and a reading for a fitted model share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import ElsewiseError
from elsewise.recordings.joining import group_runs, number_episodes
from elsewise.recordings.resampling import stacked
from elsewise.recordings.table import Stack
from elsewise.recordings.timeline import Rows, put_in_order
from elsewise.recordings.times import parse_times


def arrange(
    stack: Stack, layout: Layout, values: Sequence[np.ndarray], notes: list[str]
) -> tuple[Rows, float]:
    """Return the rows in order, and the seconds in the unit of their times."""
    if not stack.tables:
        none = np.empty(0, dtype=int)
        return Rows(np.empty((0, len(values))), none, [], none, none, none), 1.0
    clock = layout.time_column
    runs = group_runs(stack, layout.variables, layout.resampled, notes)
    episode, ids = number_episodes(stack, layout.episode_column, runs, notes)
    untimed = [table.name for table in stack.tables if clock not in table.cells.columns]
    if untimed and (clock or len(set(runs)) < len(runs)):
        raise ElsewiseError(
            f"{untimed[0]} has no time column to match the other sources by. "
            "Add one, or name it with --time-column."
        )
    times, unit = parse_times(stack, clock) if clock else (np.arange(len(episode)), 1.0)
    origin = np.arange(len(episode))
    rows = Rows(stacked(values, len(origin)), episode, ids, times, stack.source, origin, clock)
    if clock:
        rows = put_in_order(rows, clock, notes)
    else:
        rows = replace(rows.take(np.argsort(episode, kind="stable")), times=origin * 1.0)
    return replace(rows, endings=_endings(stack, rows)), stack.tables[0].time_unit or unit


def _endings(stack: Stack, rows: Rows) -> dict[str, tuple[bool, bool]]:
    if all(table.terminated is None and table.truncated is None for table in stack.tables):
        return {}
    flags = [
        [
            np.zeros(len(table.cells)) if own is None else own
            for own in (table.terminated, table.truncated)
        ]
        for table in stack.tables
    ]
    last = np.concatenate(flags, axis=1)[:, rows.origin[rows.bounds[1:] - 1]]
    return {label: (bool(a), bool(b)) for label, a, b in zip(rows.ids, *last, strict=True)}


def assemble(
    rows: Rows, after_pause: np.ndarray, layout: Layout, notes: list[str], **changes: Any
) -> Episodes:
    """Wrap ordered rows as `Episodes`, with `changes` made to the layout."""
    shown = np.split(rows.origin, rows.bounds[1:-1])
    ended = np.array([rows.endings.get(label, (False, False)) for label in rows.ids])
    return Episodes(
        layout=layout.model_copy(update=changes),
        values=rows.values,
        ids=tuple(rows.ids),
        bounds=rows.bounds,
        after_pause=after_pause,
        warnings=tuple(dict.fromkeys(notes)),
        footage=tuple(film.pick(own) for film, own in zip(rows.films, shown, strict=False)),
        terminated=ended[:, 0] if rows.endings else None,
        truncated=ended[:, 1] if rows.endings else None,
    )
