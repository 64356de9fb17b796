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
        return put_in_order(rows, clock, notes), unit
    return replace(rows.take(np.argsort(episode, kind="stable")), times=origin * 1.0), unit


def assemble(
    rows: Rows, after_pause: np.ndarray, layout: Layout, notes: list[str], **changes: Any
) -> Episodes:
    """Wrap ordered rows as `Episodes`, with `changes` made to the layout."""
    shown = np.split(rows.origin, rows.bounds[1:-1])
    return Episodes(
        layout=layout.model_copy(update=changes),
        values=rows.values,
        ids=tuple(rows.ids),
        bounds=rows.bounds,
        after_pause=after_pause,
        warnings=tuple(dict.fromkeys(notes)),
        footage=tuple(film.pick(own) for film, own in zip(rows.films, shown, strict=False)),
    )
