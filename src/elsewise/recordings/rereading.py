"""Reads new recordings the way a fitted model's were read."""

import math
from typing import Any

import numpy as np

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.recordings.angles import find_wrap
from elsewise.recordings.assembly import arrange, assemble
from elsewise.recordings.joining import respell, share_key
from elsewise.recordings.keys import find_episode_column, find_time_column
from elsewise.recordings.labels import category_codes
from elsewise.recordings.numbers import parse_numbers, refuse_words
from elsewise.recordings.resampling import refuse_mixed_rates, resample_rows
from elsewise.recordings.sources import flatten, load_tables
from elsewise.recordings.table import Stack
from elsewise.recordings.timeline import Rows, find_pauses, note_pauses


def read_like(layout: Layout, *sources: Any) -> Episodes:
    """Read recordings into exactly the columns, categories and angles of `layout`.

    Rows with empty cells stay, so states may be left empty where they are to be forecast.
    """
    flat = flatten(sources)
    if len(flat) == 1 and isinstance(flat[0], Episodes) and flat[0].layout == layout:
        return flat[0]
    notes: list[str] = []
    names = [column.name for column in layout.columns]
    keys = [key for key in (layout.episode_column, layout.time_column) if key]
    tables = respell(load_tables(flat, notes), names + keys)
    tables, episode = share_key(tables, layout.episode_column, find_episode_column, names + keys)
    clock = None
    # A model that was resampled without a clock counts its interval in rows.
    if layout.time_column or not layout.resampled:
        tables, clock = share_key(tables, layout.time_column, find_time_column, names + keys)
    stack = Stack(tables)
    episode, clock = (key if key in stack.names else None for key in (episode, clock))
    values = [_values(stack, column) for column in layout.columns]
    found = layout.model_copy(update={"episode_column": episode, "time_column": clock})
    rows, _ = arrange(stack, found, values, notes)
    _note_new_wraps(rows, layout, notes)

    if layout.resampled and (clock or not layout.time_column):
        rows, paused, _ = resample_rows(rows, layout.columns, layout.interval, keep_end=True)
        note_pauses(paused, clock or "time", notes)
        return assemble(rows, paused, layout, notes)
    if layout.resampled:
        notes.append(f"There is no '{layout.time_column}', so rows count as already resampled.")
    refuse_mixed_rates(rows, layout.columns, "Fill every row, or fit the model with --resample.")
    paused, interval = np.zeros(len(rows.times), dtype=bool), None
    if clock:
        paused, interval = find_pauses(rows, clock, notes)
    fitted = layout.interval if layout.time_column else None
    if interval and fitted and not math.isclose(interval, fitted, rel_tol=0.05):
        notes.append(
            f"Rows are {interval:.4g} apart in '{clock}', but the model's sampling interval is "
            f"{fitted:.4g}. It takes each row as one of its own steps."
        )
    return assemble(rows, paused, layout, notes)


def _values(stack: Stack, column: Column) -> np.ndarray:
    if column.name not in stack.names:
        if column.role == "auxiliary":
            return np.full(len(stack.source), np.nan)
        name = match_name(column.name, stack.names, "The model", stack.name)
        raise ElsewiseError(f"The model needs '{column.name}' as well as '{name}' in {stack.name}.")
    if column.categories:
        return category_codes(stack, column.name, column.categories)
    values, words = parse_numbers(stack, column.name)
    refuse_words(stack, column.name, words)
    return values


def _note_new_wraps(rows: Rows, layout: Layout, notes: list[str]) -> None:
    names = [
        column.name
        for column, values in zip(layout.columns, rows.values.T, strict=True)
        if column.role == "state" and not column.wraps and find_wrap(values, rows.episode)
    ]
    if names:
        notes.append(
            f"These wrap around like angles here, but did not in the model's data: "
            f"{listing(names)}. The model takes each wrap for a real jump."
        )
