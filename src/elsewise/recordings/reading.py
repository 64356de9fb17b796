"""The first reading of recordings, which settles their layout."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError
from elsewise.recordings.angles import find_wrap
from elsewise.recordings.assembly import arrange, assemble
from elsewise.recordings.checks import check_values
from elsewise.recordings.joining import respell, share_key, use_aliases
from elsewise.recordings.keys import find_time_column
from elsewise.recordings.opening import Opening
from elsewise.recordings.pace import steps_of
from elsewise.recordings.resampling import parse_interval, refuse_mixed_rates, resample_rows
from elsewise.recordings.roles import (
    Names,
    claim_columns,
    format_claims,
    measure_columns,
    mentioned,
)
from elsewise.recordings.sampling import breaks
from elsewise.recordings.sources import flatten, load_sources, paths_of
from elsewise.recordings.table import Stack
from elsewise.recordings.timeline import FRAME_TIME, Rows, find_pauses, note_pauses
from elsewise.recordings.video.attaching import attach_frames
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.clips import episode_finder


def read(
    *sources: Any,
    controls: Names = (),
    auxiliary: Names = (),
    ignore: Names = (),
    episode_column: str | None = None,
    time_column: str | None = None,
    fps: float | None = None,
    resample: bool | float | str | None = None,
    camera: Names = (),
    topics: Names = (),
) -> Episodes:
    """Read tables, videos, robot data sets, folders, data frames or arrays as episodes.

    Args:
        sources: Paths, pandas or Polars frames, arrays, dicts of arrays, or lists of these.
        controls: Columns that were set from outside, as a list or "a,b".
        auxiliary: Columns that describe the conditions, and are not modelled.
        ignore: Columns to leave out. Every other column of numbers is a state.
        episode_column: The column that labels episodes, if its name is not obvious.
        time_column: The column that holds the time, if its name is not obvious.
        fps: The true number of rows per second.
        resample: Aligns sensors to one rate: True, rows per second, "50Hz" or "20ms".
        camera: The cameras to use, as a list or "a,b"; all by default. "none" reads no frames.
        topics: The topics to read from a bag or a flight log, as a list or "a,b"; all by default.

    Returns:
        The episodes, with every doubt about the data in their `warnings`.
    """
    options = {
        "--controls": controls,
        "--auxiliary": auxiliary,
        "--ignore": ignore,
        "--episode-column": episode_column,
        "--time-column": time_column,
    }
    sample = resample in (None, False)
    return read_with(sources, options, fps, resample, camera, sample=sample, topics=topics)


def read_with(
    sources: tuple[Any, ...],
    options: Mapping[str, Names],
    fps: float | None,
    resample: bool | float | str | None,
    camera: Names,
    in_file_order: bool = False,
    sample: bool = False,
    topics: Names = (),
) -> Episodes:
    """`options` are the flags that name columns. Controls come as named, or `in_file_order`."""
    if fps is not None and not (isinstance(fps, Real) and 0 < float(fps) < math.inf):
        raise ElsewiseError(f"--fps must be a number of rows per second above 0, not {fps!r}.")
    resample = None if resample is False else True if resample == "auto" else resample
    flat = flatten(sources)
    ready = [source for source in flat if isinstance(source, Episodes)]
    asked = [*options.values(), fps, resample, camera]
    if len(ready) == len(flat) == 1 and all(_is_unset(option) for option in asked):
        return ready[0]

    notes: list[str] = []
    cameras = CameraChoice.of(camera)
    opening = Opening(cameras, tuple(sorted(mentioned({"--topics": topics}) - {""})))
    tables, clips = load_sources(flat, opening, notes, sample)
    if resample is None and Stack(tables).streamed:
        resample = True
    tables = respell(use_aliases(tables, mentioned(options)))
    claims = format_claims(Stack(tables), claim_columns(Stack(tables), options), notes)
    if ready:
        claims = _inherited_claims(ready[0], claims)
    keys = {}
    for flag, find in (
        ("--episode-column", episode_finder(clips)),
        ("--time-column", find_time_column),
    ):
        named = next((name for name, claim in claims.items() if claim == flag), None)
        tables, keys[flag] = share_key(tables, named, find, claims)
        if key := keys[flag]:
            claims[key] = flag
    stack = Stack(tables)
    if in_file_order:
        claims = {name: claims[name] for name in stack.names if name in claims}
    columns, values = measure_columns(stack, claims, bool(clips) or stack.filmed, notes)
    layout = Layout(
        columns=columns,
        episode_column=keys["--episode-column"],
        time_column=keys["--time-column"],
        resampled=resample is not None,
        topics=opening.topics,
    )
    rows, unit = arrange(stack, layout, values, notes)
    columns = tuple(_with_wrap(*pair, rows) for pair in zip(columns, rows.values.T, strict=True))
    layout = layout.model_copy(update={"columns": columns})
    needed = bool(cameras.names) or not layout.states
    rows = attach_frames(rows, stack, clips, layout, notes, unit=unit, fps=fps, needed=needed)
    if rows.films:
        seen = tuple(rows.films[0].cameras)
        layout, unit = layout.model_copy(update={"cameras": seen, "time_column": rows.clock}), 1.0
    if resample is not None:
        episodes = _resampled(rows, layout, resample, unit, fps, notes)
    else:
        episodes = _as_recorded(rows, layout, fps, notes, breaks(stack, rows))
    warnings = (*episodes.warnings, *check_values(episodes))
    return replace(episodes, warnings=warnings, sources=paths_of(flat))


def _is_unset(option: Any) -> bool:
    return option is None or (isinstance(option, str | list | tuple) and not option)


def _inherited_claims(ready: Episodes, claims: dict[str, str]) -> dict[str, str]:
    """Let ready episodes keep the roles that the call doesn't change."""
    layout = ready.layout
    inherited = dict.fromkeys(layout.controls, "--controls")
    inherited |= dict.fromkeys(layout.names("auxiliary"), "--auxiliary")
    if layout.episode_column:
        inherited[layout.episode_column] = "--episode-column"
    if layout.time_column and layout.interval:
        inherited[FRAME_TIME if ready.footage else layout.time_column] = "--time-column"
    return inherited | claims


def _with_wrap(column: Column, values: np.ndarray, rows: Rows) -> Column:
    if column.categories or column.role == "auxiliary":
        return column
    return column.model_copy(update={"wraps": find_wrap(values, rows.episode)})


def _as_recorded(
    rows: Rows, layout: Layout, fps: float | None, notes: list[str], broken: np.ndarray
) -> Episodes:
    refuse_mixed_rates(rows, layout.columns, "Use --resample to align them, or --ignore them.")
    paused, interval = np.zeros(len(rows.times), dtype=bool), None
    if layout.time_column:
        paused, interval = find_pauses(rows, layout.time_column, notes, broken)
    layout = layout.model_copy(update={"seconds": 1 / fps if fps else None})
    return assemble(rows, paused | broken, layout, notes, interval=interval)


def _resampled(
    rows: Rows,
    layout: Layout,
    request: float | str,
    unit: float,
    fps: float | None,
    notes: list[str],
) -> Episodes:
    if fps:
        unit = 1 / (fps * (rows.pace() or 1.0))
    elif layout.time_column is None and request is not True:
        raise ElsewiseError(
            "--resample needs to know the recorded rate. Name a --time-column, or give --fps."
        )
    asked = None if request is True else parse_interval(request, unit)
    even, paused, interval = resample_rows(rows, layout.columns, asked, keep_end=False)
    if len(even.times) == len(even.ids) + paused.sum() < len(rows.times):
        raise ElsewiseError(
            f"--resample '{request}' leaves no two rows in a row. Ask for a higher rate."
        )
    choice = ", the pace of the slowest state" if request is True and layout.states else ""
    frames = " Each row shows the nearest frame." if rows.films else ""
    notes.append(
        f"Resampled from {len(rows.times):,} rows to {len(even.times):,}, one every "
        f"{interval * unit:.4g} s{choice}. States are interpolated and controls held.{frames}"
    )
    if rows.films and (steps_of(even.origin, even.episode) == 0).mean() > 0.05:
        notes.append("At this rate frames repeat, which looks like stillness. Ask for a lower one.")
    note_pauses(paused, layout.time_column or "time", notes)
    layout = layout.model_copy(update={"seconds": interval * unit if fps else None})
    # The interval stays in the clock's own unit, in which later recordings are resampled.
    return assemble(even, paused, layout, notes, interval=interval)
