"""Reads new recordings the way a fitted model's were read."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.recordings.angles import find_wrap
from elsewise.recordings.assembly import arrange, assemble
from elsewise.recordings.joining import respell, share_key, use_aliases
from elsewise.recordings.keys import find_time_column
from elsewise.recordings.labels import category_codes
from elsewise.recordings.numbers import parse_numbers, refuse_words
from elsewise.recordings.opening import Opening
from elsewise.recordings.resampling import refuse_mixed_rates, resample_rows
from elsewise.recordings.sources import flatten, load_sources, paths_of
from elsewise.recordings.table import Stack
from elsewise.recordings.timeline import FRAME_TIME, Rows, find_pauses, note_pauses
from elsewise.recordings.video.attaching import attach_frames
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.clips import episode_finder


def read_like(layout: Layout, *sources: Any, need_controls: bool = True) -> Episodes:
    """Read recordings into exactly the columns, categories, angles and cameras of `layout`.

    Rows with empty cells stay, so states may be left empty where they are to be forecast.
    Without `need_controls`, controls that the recordings lack are empty too.
    """
    flat = flatten(sources)
    if len(flat) == 1 and isinstance(flat[0], Episodes) and flat[0].layout == layout:
        return flat[0]
    return replace(_read_like(layout, flat, need_controls), sources=paths_of(flat))


def _read_like(layout: Layout, flat: list[Any], need_controls: bool) -> Episodes:
    notes: list[str] = []
    names = [column.name for column in layout.columns]
    keys = [key for key in (layout.episode_column, layout.time_column) if key]
    opening = Opening(CameraChoice(layout.cameras, by_model=True), layout.topics, tuple(names))
    tables, clips = load_sources(flat, opening, notes)
    tables = respell(use_aliases(tables, names + keys), names + keys)
    present = Stack(tables).names
    if clips and not {*names, layout.time_column} & {*present}:
        tables = []
    tables, episode = share_key(tables, layout.episode_column, episode_finder(clips), names + keys)
    clock = None
    # A model that was resampled without a clock counts its interval in rows.
    if layout.time_column or not layout.resampled:
        clock = layout.time_column
        if layout.cameras and clock not in present:
            # Footage is timed in seconds, so a clock keeps the name that gives its unit.
            clock = FRAME_TIME if FRAME_TIME in present else None
        tables, clock = share_key(tables, clock, find_time_column, names + keys)
    stack = Stack(tables)
    episode, clock = (key if key in stack.names else None for key in (episode, clock))
    optional = ("auxiliary",) if need_controls else ("auxiliary", "control")
    values = [_values(stack, column, column.role in optional) for column in layout.columns]
    found = layout.model_copy(update={"episode_column": episode, "time_column": clock})
    rows, unit = arrange(stack, found, values, notes)
    _note_new_wraps(rows, layout, notes)
    rows = attach_frames(rows, stack, clips, found, notes, unit=unit, fps=None, needed=True)
    if layout.resampled and not layout.time_column:
        rows = replace(rows, times=np.arange(len(rows.times)) * 1.0, clock=None, dropouts=None)
    clock = rows.clock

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


def _values(stack: Stack, column: Column, optional: bool) -> np.ndarray:
    if column.name not in stack.names:
        if optional:
            return np.full(len(stack.source), np.nan)
        if not stack.names:
            raise ElsewiseError(
                f"The model needs the {column.role} '{column.name}', and no table holds it. "
                "Pass one with the videos."
            )
        name = match_name(column.name, stack.names, "The model", stack.name)
        raise ElsewiseError(f"The model needs '{column.name}' as well as '{name}' in {stack.name}.")
    if column.categories:
        return category_codes(stack, column)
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
