"""Joins frames to the rows of the tables, so that each row shows one frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elsewise.core.episodes import Layout
from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.pace import longest_dropout
from elsewise.recordings.table import Stack, one_of_each_kind
from elsewise.recordings.timeline import FRAME_TIME, Rows
from elsewise.recordings.times import clock_zero
from elsewise.recordings.video.aligning import TableClock, align, frame_times
from elsewise.recordings.video.clips import Clip, match_clips
from elsewise.recordings.video.film import SOLE_CAMERA, Film, check_frame_count


def attach_frames(
    rows: Rows,
    stack: Stack,
    clips: Sequence[Clip],
    layout: Layout,
    notes: list[str],
    *,
    unit: float,
    fps: float | None,
    needed: bool,
) -> Rows:
    """Return one row for each frame, with the values that the tables give it.

    Unless frames are `needed`, stray clips that do not fit the tables leave the rows as they are.
    """
    if not clips:
        return _with_own_frames(rows, stack, unit) if stack.filmed else rows
    matched = match_clips(_episode_names(rows, stack, layout), clips) if stack.tables else {}
    named = len(matched) == len(rows.ids) and not any(clips[k].pictures for k in matched)
    if len(clips) == len(rows.ids) == 1:
        matched = {0: 0}
    optional = not needed and not named and all(clip.stray for clip in clips)
    said: list[str] = []
    try:
        if stack.tables:
            _check_matches(rows, stack, clips, matched, said)
            clips = [clips[k] for k in sorted(matched)]
        zero = clock_zero(stack, layout.time_column) if layout.time_column else None
        timed = replace(rows, times=(rows.times + (zero or 0)) * unit)
        parts = [timed.only(matched[k]) for k in sorted(matched)]
        clock = TableClock.of(parts, clips, layout, fps, dated=zero is None)
        if optional:
            _check_likeness(parts[0], clips[0], clock)
        filmed = _frame_rows(parts, clips, layout, clock, said)
    except ElsewiseError as error:
        if not optional:
            raise
        reason = f" {error}" if matched else ""
        notes.append(
            f"Skipped, as they do not seem to go with the tables: "
            f"{listing(str(clip.path) for clip in clips)}.{reason}"
        )
        return rows
    notes += one_of_each_kind(said)
    return filmed


def _with_own_frames(rows: Rows, stack: Stack, unit: float) -> Rows:
    """Attach the frames that came in the same source as the rows, and count time in seconds."""
    films = [film for table in stack.tables for film in table.films]
    starts = np.cumsum([0, *map(len, films)])
    owner = np.searchsorted(starts, rows.origin, side="right") - 1
    own = owner[rows.bounds[:-1]]
    if (mixed := owner != own[rows.episode]).any():
        raise ElsewiseError(
            f"Episode '{rows.ids[rows.episode[mixed.argmax()]]}' has frames from several "
            "recordings. Name another `episode_column`, or use `camera='none'`."
        )
    origin, chosen = rows.origin - starts[owner], tuple(films[k] for k in own)
    return replace(rows, times=rows.times * unit, origin=origin, films=chosen)


def _episode_names(rows: Rows, stack: Stack, layout: Layout) -> list[list[str]]:
    """Return what each episode may be known by: its label, and the name of its file."""
    files = [stack.tables[k].label or "" for k in rows.source[rows.bounds[:-1]]]
    labelled = layout.episode_column is not None or len(stack.tables) > 1
    return [
        [label] * labelled + [file] * stack.tables[k].from_file
        for label, file, k in zip(rows.ids, files, rows.source[rows.bounds[:-1]], strict=True)
    ]


def _check_matches(
    rows: Rows, stack: Stack, clips: Sequence[Clip], matched: dict[int, int], notes: list[str]
) -> None:
    spare = [clip for position, clip in enumerate(clips) if position not in matched]
    filmed = set(matched.values())
    unfilmed = [label for episode, label in enumerate(rows.ids) if episode not in filmed]
    if lost := [clip for clip in spare if not clip.stray or not matched]:
        raise ElsewiseError(
            f"{stack.name} has no rows for {listing(str(clip.path) for clip in lost)}. Give it an "
            "episode column that holds the videos' names, or name one with `episode_column`."
        )
    if unfilmed and all(clip.stray for clip in clips):
        raise ElsewiseError(
            f"There is no video for these episodes of {stack.name}: {listing(unfilmed)}. "
            "Add videos of those names, or remove their rows."
        )
    if unfilmed:
        notes.append(f"Left out because they have no video: episodes {listing(unfilmed)}.")
    if spare:
        names = listing(str(clip.path) for clip in spare)
        notes.append(f"Skipped, as the tables have no rows for them: {names}.")


def _check_likeness(rows: Rows, clip: Clip, clock: TableClock) -> None:
    """Take a clip that no name ties to a table for its footage only if they are equally long."""
    frames, grid = len(clip.reel), frame_times(clip, clock)
    timed = clock.name and (clock.pace or not clip.pictures)
    lasts = timed and np.isclose(np.ptp(rows.times), grid[-1], rtol=0.1)
    if frames < 2 or not (lasts or len(rows.times) in (1, frames)):
        raise ElsewiseError("They differ in length. To use them anyway, pass each by its own path.")


def _frame_rows(
    parts: Sequence[Rows], clips: Sequence[Clip], layout: Layout, clock: TableClock, said: list[str]
) -> Rows:
    lengths = [len(clip.reel) for clip in clips]
    check_frame_count("The data", sum(lengths))
    if parts:
        pairs = zip(parts, clips, strict=True)
        aligned = [align(part, clip, layout.columns, clock, said) for part, clip in pairs]
    else:
        shape = len(layout.columns)
        aligned = [(np.full((len(clip.reel), shape), np.nan), clip.times) for clip in clips]
    times = [own for _, own in aligned if own is not None]
    timed = len(times) == len(clips)
    if times and not timed:
        said.append("Pictures have no times, so the frames of all episodes count as even steps.")
    origin = np.concatenate([np.arange(length) for length in lengths])
    return Rows(
        values=np.concatenate([values for values, _ in aligned]),
        episode=np.repeat(np.arange(len(clips)), lengths),
        ids=[clip.label for clip in clips],
        times=np.concatenate(times) if timed else origin.astype(float),
        source=np.zeros_like(origin),
        origin=origin,
        clock=(clock.name or FRAME_TIME) if timed else None,
        films=tuple(Film.of({SOLE_CAMERA: clip.reel}) for clip in clips),
        dropouts=np.array([longest_dropout(np.diff(own)) for own in times]) if timed else None,
    )
