"""Reads new recordings the way a fitted model's were read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing, match_name
from elsewise.recordings.angles import find_quaternions, find_wrap
from elsewise.recordings.assembly import arrange, assemble, continuous
from elsewise.recordings.clocks import find_time_column
from elsewise.recordings.codes import without_codes
from elsewise.recordings.events import newcomers
from elsewise.recordings.joining import respell, use_aliases
from elsewise.recordings.keys import find_stacked_runs
from elsewise.recordings.labels import category_codes
from elsewise.recordings.numbers import parse_quantity, refuse_words
from elsewise.recordings.opening import Opening
from elsewise.recordings.resampling import refuse_mixed_rates, resample_rows
from elsewise.recordings.sources import flatten, load_sources, paths_of
from elsewise.recordings.table import Samples, Stack, Table
from elsewise.recordings.tidying import join_labels, label_parts, share_key, tidied
from elsewise.recordings.timeline import FRAME_TIME, Rows, mark_gaps, note_pauses
from elsewise.recordings.times import stated_unit
from elsewise.recordings.video.attaching import attach_frames
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.clips import Clip, episode_finder


def read_like(
    layout: Layout, *sources: Any, need_controls: bool = True, partial: bool = False
) -> Episodes:
    """Read recordings into exactly the columns, categories, angles and cameras of `layout`.

    Rows with empty cells stay, so states may be left empty where they are to be forecast.
    Without `need_controls`, controls that the recordings lack are empty too. If they may be
    `partial`, so is any column, as long as they have most, and signals that a fitted log of changes
    never had follow as auxiliaries.
    """
    flat = flatten(sources)
    if len(flat) == 1 and isinstance(flat[0], Episodes) and flat[0].layout == layout:
        return flat[0]
    notes: list[str] = []
    names, spelling = tuple(column.name for column in layout.columns), layout.spelling
    cameras = CameraChoice(layout.cameras, by_model=True)
    opening = Opening(cameras, spelling.topics, names, spelling.encoding)
    tables, clips = load_sources(flat, opening, notes)
    stack, found = _with_keys(tables, clips, layout, notes)
    optional = ["auxiliary", *["control"] * (not need_controls)]
    if partial and np.isin(layout.variables, stack.names).mean() > 0.5:
        optional += ["state", "control"]
    values = [_samples(stack, column, column.role in optional, notes) for column in layout.columns]
    values = without_codes(layout.columns, values, spelling.kept, notes)[1]
    if partial and (new := newcomers(stack, found)):
        values, columns = [*values, *new.values()], {"columns": (*layout.columns, *new)}
        layout, found = layout.model_copy(update=columns), found.model_copy(update=columns)
    rows, unit = arrange(stack, found, values, notes, bool(clips) or stack.filmed)
    rows = _continuous(rows, layout, notes)
    rows = attach_frames(rows, stack, clips, found, notes, unit=unit or 1, fps=None, needed=True)
    if unit and layout.time_unit and not rows.films:
        ratio = unit / layout.time_unit
        rows = replace(rows, times=rows.times * ratio, zero=rows.zero * ratio)
    return replace(_in_the_models_steps(rows, layout, notes), sources=paths_of(flat))


def _with_keys(
    tables: list[Table], clips: Sequence[Clip], layout: Layout, notes: list[str]
) -> tuple[Stack, Layout]:
    """Return the tables under the model's names, and its layout with the keys that they have."""
    names, labels = [column.name for column in layout.columns], label_parts(layout.episode_column)
    keys = [key for key in (layout.episode_column, *labels, layout.time_column) if key]
    tables = respell(use_aliases(tables, names + keys), names + keys)
    tables = tidied(tables, layout.spelling, names, keys, notes, enough=layout.states)
    tables = respell(join_labels(tables, labels)[0], names + keys)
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
        tables = [_with_fitted_clock(table, layout) for table in tables]
        taken = [*names, *keys, episode or ""]
        tables, clock = share_key(tables, clock, find_time_column, taken, clock=True)
    stack = Stack(tables)
    episode, clock = (key if key in stack.names else None for key in (episode, clock))
    alike = len({frozenset(table.cells.columns) for table in tables}) == 1
    if episode is None and alike and not clips and not stack.filmed:
        tables, episode = join_labels(tables, find_stacked_runs(stack, names, clock))
    found = layout.model_copy(update={"episode_column": episode or None, "time_column": clock})
    return Stack(tables), found


def _with_fitted_clock(table: Table, layout: Layout) -> Table:
    """Let the model's own time column mean what it meant in the fit."""
    clock = layout.time_column
    if clock not in table.cells.columns:
        return table
    top = table.cells[clock].head(20)
    numbers = top.dtype != pl.Datetime and not top.cast(pl.String).str.contains(":").any()
    fitted = layout.time_unit if numbers and layout.time_unit != 1 else None
    unit = layout.spelling.time_unit or (None if stated_unit(table, clock) else fitted)
    return replace(table, time_unit=unit or table.time_unit, step=layout.period)


def _samples(stack: Stack, column: Column, optional: bool, notes: list[str]) -> Samples:
    if column.name not in stack.names:
        if optional:
            return Samples(np.zeros(0, int), np.zeros(0))
        if not stack.names:
            raise ElsewiseError(
                f"The model needs the {column.role} '{column.name}', and no table holds it. "
                "Pass one with the videos."
            )
        name = match_name(column.name, stack.names, "The model", stack.name)
        raise ElsewiseError(f"The model needs '{column.name}' as well as '{name}' in {stack.name}.")
    own, rows = stack.holding(column.name)
    if column.categories:
        return Samples(rows, category_codes(own, column))
    values, words, _ = parse_quantity(own, column.name, column.unit, notes)
    refuse_words(own, column.name, words)
    return Samples(rows, values)


def _continuous(rows: Rows, layout: Layout, notes: list[str]) -> Rows:
    """Mend the signs of quaternions, and say which states wrap only here."""
    names, kept = [column.name for column in layout.columns], layout.spelling.kept
    wrapping = [
        column.name
        for k, column in enumerate(layout.columns[: len(layout.states)])
        if not column.wraps and column.name not in kept and find_wrap(rows.series(k), rows.episode)
    ]
    if wrapping:
        notes.append(
            f"These wrap around like angles here, but did not in the model's data: "
            f"{listing(wrapping)}. The model takes each wrap for a real jump."
        )
    fitted = [own for own in layout.quaternions if {*own.columns} <= {*names}]
    settled = {*kept, *(name for own in fitted for name in own.columns)}
    found = find_quaternions(layout.columns[: len(layout.variables)], rows.series, rows.episode)
    fresh = [own for own in found if not {*own.columns} & settled]
    return continuous(rows, layout.columns, fitted + fresh, notes)


def _in_the_models_steps(rows: Rows, layout: Layout, notes: list[str]) -> Episodes:
    if layout.resampled and not layout.time_column:
        rows = replace(rows, times=np.arange(len(rows.times)) * 1.0, clock=None, dropouts=None)
    clock = rows.clock
    if rows.scattered or (layout.resampled and (clock or not layout.time_column)):
        rows, paused, _ = resample_rows(rows, layout, layout.interval, keep_end=True)
        note_pauses(paused, clock or "time", notes)
        return assemble(rows, paused, layout, notes)
    if layout.resampled:
        notes.append(f"There is no '{layout.time_column}', so rows count as already resampled.")
    refuse_mixed_rates(rows, layout.columns, "Fill every row, or fit the model with `resample`.")
    paused, interval = np.zeros(len(rows.times), dtype=bool), None
    if clock:
        rows, paused, interval = mark_gaps(rows, clock, notes, paused)
    fitted = layout.interval if layout.time_column else None
    if interval and fitted and not math.isclose(interval, fitted, rel_tol=0.05):
        notes.append(
            f"Rows are {interval:.4g} apart in '{clock}', but the model's sampling interval is "
            f"{fitted:.4g}. It takes each row as one of its own steps."
        )
    return assemble(rows, paused, layout, notes)
