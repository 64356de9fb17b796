"""Tracks as a table, and as the states of a fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.inputs import inputs_of
from elsewise.core.options import Names, flat
from elsewise.core.ownership import check_output
from elsewise.core.settings import TrackSettings
from elsewise.core.split import Mask
from elsewise.core.storage import PathLike, format_of
from elsewise.core.tracks import (
    Regularity,
    Tracks,
    coordinate_names,
    parse_points,
    parse_scale,
    unit_of,
)
from elsewise.results.results import Tracked, check_out, deliver
from elsewise.results.video import UNTIMED_RATE, VIDEOS
from elsewise.training.progress import Progress, progress_bar

if TYPE_CHECKING:
    from elsewise.observation.tracks import tracker as tracking
    from elsewise.observation.tracks.observation import TrackedThings

# Unaided, a further thing, or else a component, gives states only if each has this many rows.
_ROWS_EACH, _FOR_COMPONENTS, _MOST_COMPONENTS = 12, 4, 8
# Tracks that cover less of the motion than the first are joined by components of the rest. Under
# the second, states are learned instead, if there are so many rows. In a calm scene, components do
# better until the rows are ample.
_MOST, _NEXT_TO_NONE, _LEARNABLE, _AMPLE = 0.7, 0.02, 60, 300


@flat
def track(
    *video: Any,
    following: TrackSettings,
    fps: float | None = None,
    camera: Names = (),
    overlay: PathLike | None = None,
    out: PathLike | None = None,
) -> Tracked:
    """Follow the things that move in a video, and list their places and angles in every frame.

    Args:
        video: A video or a folder of pictures. Several are episodes that show the same things.
        fps: The true number of frames per second, as for slow motion.
        camera: The cameras to use, of a data set that has several.
        overlay: Write the video with the tracks drawn on it, as mp4 or gif.
        out: Write csv, tsv, parquet, json, png or svg.
    """
    check_out(Tracked, out, inputs := inputs_of(video))
    if overlay is not None:
        check_output(overlay, inputs)
        if format_of(overlay) not in VIDEOS:
            raise ElsewiseError(f"`overlay='{overlay}'` must end in {' or '.join(VIDEOS)}.")
    from elsewise.recordings import read, write_video

    recordings = read(*video, fps=fps, camera=camera)
    if not recordings.footage:
        raise ElsewiseError("These data have no frames to follow things in. Give a video.")
    from elsewise.observation.tracks.coordinates import in_units
    from elsewise.observation.tracks.overlay import marked, shown_size

    metres = parse_scale(following.scale, recordings.footage[0])
    with progress_bar() as progress:
        tracker, tracked, things = _follow(
            recordings, following, np.zeros(len(recordings.values), bool), progress
        )
    if not tracked:
        raise _nothing_found(recordings)
    clips = list(zip(recordings.footage, tracked, strict=True))
    table = np.vstack(
        [
            in_units(tracker.places(own.poses, own.warps[0], one.size), metres, one.size[0])
            for one, own in clips
        ]
    )
    names, times = coordinate_names(things), _seconds(recordings)
    frame = pl.DataFrame(
        {
            "episode": pl.Series(recordings.ids, dtype=pl.String).gather(
                recordings.episode_of(np.arange(len(table)))
            ),
            "step": recordings.steps,
            "time": times,
            **dict(zip(names, table.T, strict=True)),
        },
        nan_to_null=True,
    )
    if overlay is not None:
        size, period = shown_size(recordings.footage[0].size), recordings.layout.period
        frames = chain.from_iterable(marked(one, tracker, own, things, size) for one, own in clips)
        write_video(frames, overlay, 1 / period if period else UNTIMED_RATE)
    notes = _regularities(recordings, table, names, metres)
    warnings = recordings.warnings + _unseen(things, table)
    return deliver(
        Tracked(frame, warnings, tuple(f"{own}." for own in notes), bool(metres)), inputs, out
    )


def _follow(
    recordings: Episodes, settings: TrackSettings, held: Mask, progress: Progress
) -> tuple["tracking.Tracker", list["tracking.Tracked"], list[str]]:
    points = parse_points(settings.point, recordings.footage[0])
    from elsewise.observation.tracks.clip import working_size
    from elsewise.observation.tracks.tracker import coarse_first, learn_tracker

    learn = partial(learn_tracker, recordings, points, settings.stabilize, held, progress)
    size = recordings.footage[0].size
    tracker, tracked = coarse_first(learn, size) if points else learn(working_size(size))
    names = [own.name for own in points] or [f"object_{k}" for k in range(len(tracker.things))]
    return tracker, tracked, names


def _nothing_found(recordings: Episodes) -> ElsewiseError:
    return ElsewiseError(
        f"What moves in {recordings.footage[0].name} keeps no shape that can be followed. "
        "Name a thing with `point`, as in `point='ball=320,240'`."
    )


def _seconds(recordings: Episodes) -> np.ndarray:
    """Return each row's since its episode began, which pictures without `fps` do not have."""
    from elsewise.recordings.video.film import as_film

    layout, parts = recordings.layout, []
    for footage in recordings.footage:
        times = as_film(footage, layout.cameras).times
        if times is None or len(times) < 2:
            period = layout.period if layout.seconds or layout.time_unit else None
            parts.append(np.arange(len(footage)) * (period or np.nan))
        else:
            usual = np.median(np.diff(times))
            parts.append((times - times[0]) * (layout.seconds / usual if layout.seconds else 1))
    return np.concatenate(parts)


def _regularities(
    recordings: Episodes, table: np.ndarray, names: Sequence[str], metres: float | None
) -> list[Regularity]:
    from elsewise.observation.tracks.regularities import regularities

    times = _seconds(recordings)
    timed = len(recordings) == 1 and np.isfinite(times).all()
    return (
        regularities(times, table, names, [unit_of(own, metres) for own in names]) if timed else []
    )


def _unseen(things: Sequence[str], table: np.ndarray) -> tuple[str, ...]:
    lost = [name for name, x in zip(things, table.T[::3], strict=True) if np.isnan(x).mean() > 0.5]
    text = f"Unseen in most frames: {listing(lost)}. If it is in view there, try another `point`."
    return (text,) * bool(lost)


def track_states(
    recordings: Episodes, held: Mask, settings: TrackSettings, optional: bool, progress: Progress
) -> tuple["TrackedThings", Episodes] | None:
    """Return the observation model and the states, unless `optional` ones tell too little."""
    from elsewise.fitting.kinematics import LEAST_SEARCHED
    from elsewise.observation.backbones.flow import camera_moves
    from elsewise.observation.tracks.coordinates import in_units, reduce_tracks, state_columns
    from elsewise.observation.tracks.leftovers import components, leftover
    from elsewise.observation.tracks.observation import TrackedThings
    from elsewise.observation.tracks.tracker import restricted

    size, metres = recordings.footage[0].size, parse_scale(settings.scale, recordings.footage[0])
    tracker, tracked, things = _follow(recordings, settings, held, progress)
    optional &= len(recordings.values) >= _LEARNABLE
    if not tracked:
        if optional:
            return None
        raise _nothing_found(recordings)
    while True:
        places = [tracker.places(own.poses, tracker.origin(own), size) for own in tracked]
        table = in_units(np.vstack(places), metres, size[0])
        pixel = (metres or 1) * size[1] / tracker.reference.shape[1]
        steps = np.ravel([(pixel, pixel, 1 / own.radii[0]) for own in tracker.sprites])
        kept, reduction = reduce_tracks(table, steps)
        if settings.point or len(things) == 1 or _ROWS_EACH * len(kept) <= len(table):
            break
        things = things[:-1]
        tracker, tracked = restricted(tracker, tracked, range(len(things)))
    explained, where = leftover(tracker, tracked, recordings, held)
    slight = explained < _NEXT_TO_NONE and (len(table) >= _AMPLE or camera_moves(recordings))
    if optional and (slight or not kept):
        return None
    if not kept:
        raise ElsewiseError(
            f"These do not move: {listing(things)}. Give `point` a thing that does."
        )
    joins = explained < _MOST and not settings.point and len(table) >= LEAST_SEARCHED
    most = joins * min(_MOST_COMPONENTS, len(table) // _FOR_COMPONENTS - len(kept))
    rest, redrawn = components(tracker, tracked, recordings, held, most)
    more = np.vstack(
        [rest.along(tracker, *own) for own in zip(recordings.footage, tracked, strict=True)]
    )
    columns = state_columns(things, kept, states := reduction.states(table, kept), metres)
    names, others = [own.name for own in columns], recordings.layout.columns
    columns += [Column(name=f"rest_{k}", role="state") for k in range(more.shape[1])]
    if taken := [
        own.name
        for own in others
        if own.name.casefold() in {one.name.casefold() for one in columns}
    ]:
        raise ElsewiseError(f"Tracks need the names {listing(taken)}. Rename those columns.")
    spec = Tracks(
        source=recordings.layout,
        frame_size=size,
        things=tuple(things),
        metres=metres,
        stabilize=settings.stabilize,
        kept=tuple(kept),
        settled=tuple(
            (name, tuple(np.compress(read, names).tolist()))
            for name, read in zip(coordinate_names(things), reduction.reads.T, strict=True)
            if read.any()
        ),
        explained=explained,
        redrawn=(1 - explained) * redrawn,
        regularities=tuple(_regularities(recordings, table[:, kept], names, metres)),
    )
    layout = recordings.layout.model_copy(update={"columns": (*columns, *others), "cameras": ()})
    both = np.hstack([table, more])
    known = {own.identity: both[recordings.rows(k)] for k, own in enumerate(recordings.footage)}
    observation = TrackedThings(
        spec, layout, tracker, reduction, rest, (255 * where).astype(np.uint8), known
    )
    episodes = observation.with_states(recordings, np.hstack([states, more]))
    return observation, replace(episodes, warnings=episodes.warnings + _unseen(things, table))
