"""The steps that a first reading and a reading for a fitted model share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.core.episodes import Column, Episodes, Layout, Quaternion
from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.angles import signs
from elsewise.recordings.joining import group_runs, number_episodes
from elsewise.recordings.resampling import stacked
from elsewise.recordings.table import Samples, Stack
from elsewise.recordings.timeline import Rows, put_in_order
from elsewise.recordings.times import parse_times
from elsewise.recordings.video.experiments import paired

_ENDINGS = ("terminated", "truncated")


def arrange(
    stack: Stack, layout: Layout, values: Sequence[Samples], notes: list[str], filmed: bool
) -> tuple[Rows, float | None]:
    """Return the rows in order, and the seconds in the unit of their times, if known."""
    if not stack.tables:
        none = np.empty(0, dtype=int)
        return Rows(np.empty((0, len(values))), none, [], none, none, none), None
    clock = layout.time_column
    runs = group_runs(stack, layout.variables, layout.resampled, notes)
    episode, ids = number_episodes(stack, layout.episode_column, runs, notes)
    untimed = [table.name for table in stack.tables if clock not in table.cells.columns]
    if untimed and (clock or len(set(runs)) < len(runs)):
        raise ElsewiseError(
            f"{untimed[0]} has no time column to match the other sources by. "
            "Add one, or name it with `time_column`."
        )
    times, zero, unit = parse_times(stack, clock) if clock else (np.arange(len(episode)), 0.0, None)
    origin = np.arange(len(episode))
    # Side by side, the sensors of one run would be mostly empty cells.
    scattered = (
        tuple(values) if (stack.streamed or len(set(runs)) < len(runs)) and not filmed else ()
    )
    dense = stacked([] if scattered else [own.spread(len(origin)) for own in values], len(origin))
    rows = Rows(dense, episode, ids, times, stack.source, origin, clock, zero, scattered=scattered)
    if clock:
        rows = put_in_order(rows, clock, notes)
    else:
        rows = replace(rows.take(np.argsort(episode, kind="stable")), times=origin * 1.0)
    return replace(rows, endings=_endings(stack, rows)), unit


def _endings(stack: Stack, rows: Rows) -> dict[str, dict[str, bool]]:
    endings = {}
    for kind in _ENDINGS:
        flags = [getattr(table, kind) for table in stack.tables]
        if all(own is not None for own in flags):
            last = np.concatenate(flags)[rows.origin[rows.bounds[1:] - 1]]
            endings[kind] = dict(zip(rows.ids, last.astype(bool).tolist(), strict=True))
    return endings


def continuous(
    rows: Rows, columns: Sequence[Column], quaternions: Sequence[Quaternion], notes: list[str]
) -> Rows:
    """Give each quaternion the sign at which it does not jump."""
    names = [column.name for column in columns]
    for quaternion in quaternions:
        places = [names.index(name) for name in quaternion.columns]
        parts = [rows.series(k) for k in places]
        sign = signs(parts, quaternion.usual, rows.episode)
        if (sign < 0).any():
            rows = rows.with_series({k: part * sign for k, part in zip(places, parts, strict=True)})
            notes.append(
                f"{listing(quaternion.columns)} are a quaternion that changes sign. The same "
                "orientations are given the sign at which it does not."
            )
    return rows


def assemble(
    rows: Rows, after_pause: np.ndarray, layout: Layout, notes: list[str], **changes: Any
) -> Episodes:
    """Wrap ordered rows as `Episodes`, with `changes` made to the layout."""
    shown = np.split(rows.origin, rows.bounds[1:-1])
    terminated, truncated = (
        np.array([rows.endings[kind][label] for label in rows.ids])
        if kind in rows.endings
        else None
        for kind in _ENDINGS
    )
    return Episodes(
        layout=layout.model_copy(update=changes),
        values=rows.values,
        ids=tuple(rows.ids),
        bounds=rows.bounds,
        after_pause=after_pause,
        warnings=tuple(dict.fromkeys(notes)),
        footage=tuple(film.pick(own) for film, own in zip(rows.films, shown, strict=False)),
        pairs=paired(rows.ids),
        terminated=terminated,
        truncated=truncated,
        times=rows.times + rows.zero if rows.clock and not rows.films else None,
    )
