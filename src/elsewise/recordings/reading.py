"""The first reading of recordings, which settles their layout."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.core.episodes import Episodes, Layout, Spelling
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.limits import MAX_SMOOTHED_STATES
from elsewise.core.options import Reading, flat
from elsewise.recordings.angles import find_quaternions, find_wrap
from elsewise.recordings.assembly import arrange, assemble, continuous
from elsewise.recordings.checks import check_values
from elsewise.recordings.clocks import find_time_column
from elsewise.recordings.events import find_held, with_left_out
from elsewise.recordings.joining import respell, use_aliases
from elsewise.recordings.keys import find_stacked_runs
from elsewise.recordings.opening import Opening
from elsewise.recordings.pace import steps_of, without_gappy_states
from elsewise.recordings.peeking import refuse_early
from elsewise.recordings.resampling import (
    likely_unit,
    parse_interval,
    refuse_mixed_rates,
    resample_rows,
)
from elsewise.recordings.roles import (
    claim_columns,
    format_claims,
    measure_columns,
    mentioned,
)
from elsewise.recordings.sampling import breaks
from elsewise.recordings.sources import Sample, flatten, load_sources, paths_of
from elsewise.recordings.table import Stack, Table
from elsewise.recordings.tidying import join_labels, share_key, tidied
from elsewise.recordings.timeline import FRAME_TIME, Rows, mark_gaps, note_pauses
from elsewise.recordings.times import parse_time_unit
from elsewise.recordings.video.attaching import attach_frames
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.clips import Clip, episode_finder

_KEY_FLAGS = ("`episode_column`", "`time_column`")


@flat
def read(*data: Any, reading: Reading) -> Episodes:
    """Read tables, videos, robot data sets, folders, data frames or arrays as episodes.

    Every doubt about the data is in their `warnings`.

    Args:
        data: Tables, videos, robot data sets, or folders of them. In Python also pandas or Polars
            frames, arrays, dicts of arrays, and lists of these.
    """
    return read_with(data, reading, sample="past limits")


def _spelling(reading: Reading) -> Spelling:
    """Check the options that say how files are written."""
    encoding, day_first, month_first = reading.encoding, reading.day_first, reading.month_first
    if day_first and month_first:
        raise ElsewiseError("Pass either `day_first=True` or `month_first=True`, not both.")
    try:
        b"a".decode(encoding or "ascii", "replace")
    except (LookupError, UnicodeError):
        raise ElsewiseError(
            f"`encoding='{encoding}'` is not known. Write one such as cp1250 or shift_jis."
        ) from None
    return Spelling(
        name_columns=tuple(mentioned(reading.name_column)),
        time_unit=parse_time_unit(reading.time_unit),
        day_first=day_first if day_first or month_first else None,
        encoding=encoding and codecs.lookup(encoding).name,
        topics=tuple(sorted(mentioned(reading.topics))),
    )


def read_with(
    sources: tuple[Any, ...],
    reading: Reading,
    reward: str | None = None,
    in_file_order: bool = False,
    sample: Sample = None,
) -> Episodes:
    """Controls come as named, or `in_file_order`. With `sample`, huge files are read in part."""
    fps, resample, camera, spelling = (
        reading.fps,
        reading.resample,
        reading.camera,
        _spelling(reading),
    )
    options = {
        "`controls`": reading.controls,
        "`auxiliary`": reading.auxiliary,
        "`reward`": reward,
        "`ignore`": reading.ignore,
        "`keep`": reading.keep,
        "`episode_column`": reading.episode_column,
        "`time_column`": reading.time_column,
    }
    if fps is not None and not (isinstance(fps, Real) and 0 < float(fps) < math.inf):
        raise ElsewiseError(f"`fps` must be a number of rows per second above 0, not {fps!r}.")
    resample = None if resample is False else True if resample == "auto" else resample
    given = flatten(sources)
    ready = [source for source in given if isinstance(source, Episodes)]
    if len(ready) == len(given) == 1 and not (reading.given or reward):
        return ready[0]

    notes: list[str] = []
    named = mentioned(*options.values())
    opening = Opening(CameraChoice.of(camera), spelling.topics, tuple(named), spelling.encoding)
    refuse_early(paths_of(given), opening, options)
    tables, clips = load_sources(given, opening, notes, sample if resample is None else None)
    keys = mentioned(*map(options.get, _KEY_FLAGS))
    tables = respell(use_aliases(tables, named))
    tables = respell(tidied(tables, spelling, {*named} - {*keys}, keys, notes))
    claims = format_claims(Stack(tables), claim_columns(Stack(tables), options), notes)
    if ready:
        claims = _inherited_claims(ready[0], claims)
    stack, episode, clock = _with_keys(tables, claims, clips, spelling)
    claims |= {key: flag for key, flag in zip((episode, clock), _KEY_FLAGS, strict=True) if key}
    if in_file_order:
        claims = {name: claims[name] for name in stack.names if name in claims}
    filmed = bool(clips) or stack.filmed
    columns, values = measure_columns(stack, claims, filmed, notes)
    kept = tuple(name for name, flag in claims.items() if flag == "`keep`")
    layout = Layout(
        columns=columns,
        episode_column=episode,
        time_column=clock,
        resampled=resample is not None or stack.streamed,
        spelling=spelling.model_copy(update={"kept": kept}),
    )
    rows, unit = arrange(stack, layout, values, notes, filmed)
    layout = _with_rotations(layout, rows)
    rows = continuous(rows, layout.columns, layout.quaternions, notes)
    needed = bool(opening.cameras.names) or not layout.states
    rows = attach_frames(rows, stack, clips, layout, notes, unit=unit or 1, fps=fps, needed=needed)
    if rows.films:
        seen = tuple(rows.films[0].cameras)
        layout, unit = layout.model_copy(update={"cameras": seen, "time_column": rows.clock}), 1.0
    else:
        layout = layout.model_copy(update={"time_unit": unit})
    if layout.resampled:
        episodes = _resampled(rows, layout, resample, unit, fps, notes)
    else:
        episodes = _as_recorded(rows, layout, fps, notes, breaks(stack, rows))
    episodes = without_gappy_states(episodes, kept, len(layout.states) <= MAX_SMOOTHED_STATES)
    episodes = with_left_out(episodes, stack.names)
    warnings = (*episodes.warnings, *check_values(episodes))
    sampled = tuple(Path(own.name) for own in stack.tables if own.sampled is not None)
    return replace(
        episodes, warnings=warnings, sources=paths_of(given), sampled=tuple(dict.fromkeys(sampled))
    )


def _inherited_claims(ready: Episodes, claims: dict[str, str]) -> dict[str, str]:
    """Let ready episodes keep the roles that the call doesn't change."""
    layout = ready.layout
    inherited = dict.fromkeys(layout.controls, "`controls`")
    inherited |= dict.fromkeys(layout.names("auxiliary"), "`auxiliary`")
    inherited |= dict.fromkeys(layout.states, "`state`")
    inherited |= dict.fromkeys(layout.spelling.kept, "`keep`")
    if layout.episode_column and "`episode_column`" not in claims.values():
        inherited[layout.episode_column] = "`episode_column`"
    if layout.time_column and layout.interval:
        inherited[FRAME_TIME if ready.footage else layout.time_column] = "`time_column`"
    return inherited | claims


def _with_keys(
    tables: list[Table], claims: Mapping[str, str], clips: Sequence[Clip], spelling: Spelling
) -> tuple[Stack, str | None, str | None]:
    """Return the tables with one episode column and one time column, and the names of these."""
    labels, clocks = ([name for name in claims if claims[name] == flag] for flag in _KEY_FLAGS)
    tables, joined = join_labels(tables, labels)
    tables, episode = share_key(tables, joined or None, episode_finder(clips), claims)
    taken = {*claims, episode or ""}
    tables, clock = share_key(tables, next(iter(clocks), None), find_time_column, taken, True)
    if spelling.time_unit and not clock:
        raise ElsewiseError("`time_unit` needs a time column. Name one, or give the rate as `fps`.")
    stack = Stack([replace(own, time_unit=spelling.time_unit or own.time_unit) for own in tables])
    alike = len({frozenset(table.cells.columns) for table in tables}) == 1
    if episode is None and alike and len(clips) != 1 and not stack.filmed:
        tables, joined = join_labels(stack.tables, find_stacked_runs(stack, claims, clock))
        return Stack(tables) if joined else stack, joined or None, clock
    return stack, episode, clock


def _with_rotations(layout: Layout, rows: Rows) -> Layout:
    """Note which columns are angles that wrap, and which are quaternions that change sign."""
    columns = list(layout.columns)
    plain = columns[: len(layout.variables)]
    for k, column in enumerate(plain):
        if not column.categories and column.name not in layout.spelling.kept:
            wraps = find_wrap(rows.series(k), rows.episode)
            columns[k] = column.model_copy(update={"wraps": wraps})
    found = find_quaternions(plain, rows.series, rows.episode)
    quaternions = tuple(own for own in found if not {*own.columns} & {*layout.spelling.kept})
    return layout.model_copy(update={"columns": tuple(columns), "quaternions": quaternions})


def _as_recorded(
    rows: Rows, layout: Layout, fps: float | None, notes: list[str], broken: np.ndarray
) -> Episodes:
    refuse_mixed_rates(rows, layout.columns, "Use `resample` to align them, or `ignore` them.")
    paused, interval = broken, None
    if layout.time_column:
        rows, paused, interval = mark_gaps(rows, layout.time_column, notes, broken)
    layout = layout.model_copy(update={"seconds": 1 / fps if fps else None})
    return assemble(rows, paused, layout, notes, interval=interval)


def _resampled(
    rows: Rows,
    layout: Layout,
    request: float | str | None,
    unit: float | None,
    fps: float | None,
    notes: list[str],
) -> Episodes:
    """Align the sensors. Without a `request`, their format calls for it."""
    rate = None if request is None or request is True else request
    if fps:
        unit = 1 / (fps * (rows.pace() or 1.0))
    elif layout.time_column is None and rate is not None:
        raise ElsewiseError(
            "`resample` needs to know the recorded rate. Name a `time_column`, or give `fps`."
        )
    elif unit is None and rate is not None:
        unit = likely_unit(rows, rate, notes)
        layout = layout.model_copy(update={"time_unit": unit})
    asked = None if rate is None else parse_interval(rate, unit or 1.0)
    held, pace = [False] * len(layout.states), None
    if not rows.films:
        held, pace = find_held(rows, len(layout.states), unasked=request is None)
    holding = [name for name, holds in zip(layout.states, held, strict=True) if holds]
    columns = tuple(own.model_copy(update={"held": own.name in holding}) for own in layout.columns)
    layout = layout.model_copy(update={"columns": columns})

    even, paused, interval = resample_rows(rows, layout, asked or pace, keep_end=False)
    if len(even.times) == len(even.ids) + paused.sum() < len(rows.times):
        raise ElsewiseError(
            f"`resample='{request}'` leaves no two rows in a row. Ask for a higher rate."
        )
    step = f"{interval * unit:.4g} s" if unit else f"{interval:.6g} in '{rows.clock or 'rows'}'"
    said = f"Resampled from {len(rows.times):,} rows to {len(even.times):,}, one every {step}"
    if pace:
        said += ". Values are logged as they change, so each holds until the next."
    else:
        said += ", the pace of the slowest state" if rate is None and layout.states else ""
        said += ". States are interpolated and controls held."
        said += f" Logged rarely or on change, so held too: {listing(holding)}." * bool(holding)
    said += " `resample` sets another rate." * (request is None)
    notes.append(said + " Each row shows the nearest frame." * bool(rows.films))
    if rows.films and (steps_of(even.origin, even.episode) == 0).mean() > 0.05:
        notes.append("At this rate frames repeat, which looks like stillness. Ask for a lower one.")
    note_pauses(paused, layout.time_column or "time", notes)
    layout = layout.model_copy(update={"seconds": interval * (unit or 1.0) if fps else None})
    # The interval stays in the clock's own unit, in which later recordings are resampled.
    return assemble(even, paused, layout, notes, interval=interval)
