"""Gives each frame of a clip its row of the table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.episodes import Column, Layout
from elsewise.core.errors import ElsewiseError, counted
from elsewise.recordings.keys import counts_frames
from elsewise.recordings.pace import frame_step, longest_dropout, pause_factor, usual_step
from elsewise.recordings.resampling import Sensor, held_at, stacked
from elsewise.recordings.timeline import Rows
from elsewise.recordings.video.clips import Clip


@dataclass(frozen=True)
class TableClock:
    """How the times of a table's rows relate to those of frames."""

    # The table's time column, if any. Its times are in seconds, unless it counts frames.
    name: str | None
    counts_frames: bool
    # Whether time 0 is each clip's first frame. If not, an episode's first row is.
    from_zero: bool
    # The true seconds in a second of video, or between two pictures, where --fps gave them.
    pace: float | None

    @classmethod
    def of(
        cls,
        parts: Sequence[Rows],
        clips: Sequence[Clip],
        layout: Layout,
        fps: float | None,
        dated: bool,
    ) -> "TableClock":
        """Work out how the table tells time, from the rows of each clip."""
        name = layout.time_column
        pace = layout.seconds / (layout.interval or 1) if layout.seconds else None
        if fps:
            steps = [np.diff(clip.times) for clip in clips if clip.times is not None]
            usual = [step[step <= longest_dropout(step)] for step in steps]
            pace = 1 / fps / (frame_step(np.concatenate([[], *usual])) or 1)
        clock = cls(name, name is not None and counts_frames(name), False, pace)
        pairs = zip(parts, clips, strict=False)
        within = all(abs(part.times[0]) <= frame_times(clip, clock)[-1] for part, clip in pairs)
        return replace(clock, from_zero=within and not dated)


def align(
    rows: Rows, clip: Clip, columns: Sequence[Column], clock: TableClock, notes: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values at each frame of a clip, and the frames' times if these are known.

    `rows` are those of the clip's episode alone.
    """
    frames, count = len(clip.reel), len(rows.times)
    if count == frames:
        return rows.values, _shared_times(rows, clip, clock, notes)
    if count == 1:
        return rows.values.repeat(frames, axis=0), clip.times
    if clock.name and (clock.counts_frames or clock.pace or clip.times is not None):
        return _by_time(rows, clip, columns, clock, notes), clip.times
    if count > frames:
        raise _too_short(rows, clip, f"{counted(frames, 'frame')} for {count:,} rows")
    if count == frames - 1:
        notes.append("The table has one row fewer than the frames, so its last row is repeated.")
        return rows.values[[*range(count), -1]], clip.times
    remedy = "give the pictures' rate with `fps`" if clock.name else "add a time column in seconds"
    raise ElsewiseError(
        f"{clip.path} has {frames:,} frames, but episode '{rows.ids[0]}' has {count:,} rows in the "
        f"table. Give it one row per frame or one row in all, or {remedy}."
    )


def _too_short(rows: Rows, clip: Clip, detail: str) -> ElsewiseError:
    return ElsewiseError(
        f"{clip.path} is shorter than episode '{rows.ids[0]}' in the table: {detail}. "
        "If it is cut off, copy it again. Otherwise trim the table, or use `camera='none'`."
    )


def _shared_times(rows: Rows, clip: Clip, clock: TableClock, notes: list[str]) -> np.ndarray | None:
    """Return the times of frames that have a row each: their own, with the table's pauses."""
    logged = usual_step(np.diff(rows.times)) if clock.name else None
    if clip.times is None:
        return rows.times if clock.name and not clock.counts_frames else None
    steps = np.diff(clip.times)
    own = frame_step(steps[steps <= longest_dropout(steps)])
    if not logged or not own or clock.counts_frames:
        return clip.times
    true = own * (clock.pace or 1)
    if not np.isclose(true, [logged, np.diff(rows.times).mean()], rtol=0.05).any():
        notes.append(
            f"The table has one row per frame, but its '{clock.name}' runs at another rate than "
            "the video, whose rate is used. `fps` sets the true one."
        )
    # A camera that stops with the log leaves no gap in its own file.
    relative = np.diff(rows.times) / logged
    paused = (relative > max(5.0, pause_factor(relative))) & (steps < 2 * own)
    return clip.times + np.cumsum(np.append(0, paused)) * 100 * longest_dropout(steps)


def frame_times(clip: Clip, clock: TableClock) -> np.ndarray:
    """Return the frames' times as the table would count them."""
    numbers = np.arange(len(clip.reel), dtype=float)
    if clock.counts_frames:
        return numbers
    return (numbers if clip.times is None else clip.times) * (clock.pace or 1)


def _by_time(
    rows: Rows, clip: Clip, columns: Sequence[Column], clock: TableClock, notes: list[str]
) -> np.ndarray:
    grid = frame_times(clip, clock) + (0 if clock.from_zero else rows.times[0])
    step = usual_step(np.diff(grid)) or 0.0
    logged = usual_step(np.diff(rows.times)) or step
    # A log at another rate may note the moment at which the last frame ends.
    same_rate = clock.counts_frames or abs(logged - step) < 0.02 * step
    if rows.times[-1] > grid[-1] + (0.5 if same_rate else 1.5) * step:
        unit = "" if clock.counts_frames else " s"
        raise _too_short(
            rows,
            clip,
            f"its last frame is at {grid[-1] - grid[0]:.5g}{unit}, and the last row at "
            f"{rows.times[-1] - grid[0]:.5g}{unit} by '{clock.name}'",
        )
    start = "the first frame is at 0" if clock.from_zero else "both start together"
    notes.append(
        f"Rows are aligned to the frames by '{clock.name}', as if {start}. "
        "States are interpolated and controls held."
    )
    if grid[-1] - rows.times[-1] > 2.5 * max(logged, step):
        notes.append(f"The table ends well before {clip.path} does, so its last controls are held.")
    # Rounded times put a row just after the frame that it belongs to.
    slack = 0.2 * min(step, logged)
    values = [
        Sensor.of(column, series, rows).at(grid, 0, -np.inf, np.inf, slack)
        if column.role == "state"
        else held_at(grid + slack, rows.times, series)
        for column, series in zip(columns, rows.values.T, strict=True)
    ]
    return stacked(values, len(grid))
