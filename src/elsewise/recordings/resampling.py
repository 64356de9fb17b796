"""Brings sensors logged at different rates to one even clock."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elsewise.core.episodes import Column, Layout
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.limits import MAX_CELLS, MAX_FRAMES
from elsewise.recordings.pace import episode_steps, pause_factor, spread_ties, steps_of, usual_step
from elsewise.recordings.timeline import Rows
from elsewise.recordings.units import HERTZ, SECONDS_IN

# A sample or two that a sensor dropped are bridged; a longer gap is not.
_BRIDGED_STEPS = 3.5
# Where values hold until they change, only this much silence means that the logger was off.
_SILENT_STEPS = 1000


def parse_interval(request: float | str, seconds_per_unit: float) -> float:
    """Return the time between rows, in the clock's unit, that 50, "50Hz" or "20ms" asks for."""
    form = re.fullmatch(
        r"(\d*\.?\d+(?:e[-+]?\d+)?|\d+\.) ?([^\W\d]*)", str(request).strip().lower()
    )
    number, unit = (float(form[1]), form[2]) if form else (0.0, "")
    if 1e-30 < number < 1e30:
        if unit in SECONDS_IN:
            return number * SECONDS_IN[unit] / seconds_per_unit
        if unit in HERTZ or not unit:
            return 1 / (number * HERTZ.get(unit, 1.0) * seconds_per_unit)
    raise ElsewiseError(
        f"`resample='{request}'` is not a rate. Write 50Hz, 20ms, or a number of rows per second."
    )


def likely_unit(rows: Rows, request: float | str, notes: list[str]) -> float | None:
    """Return the unit of a clock that names none, if the rate asked for rules out seconds."""
    wanted = parse_interval(request, 1.0)
    steps = steps_of(rows.times, rows.episode)
    # Sensors that interleave make the steps between rows shorter than any one's own.
    sensors = len(np.unique(rows.source)) / len(rows.ids) if rows.scattered else 1
    if not (steps > 0).any() or (excess := steps[steps > 0].mean() * sensors / wanted) <= 20:
        return None
    span = np.bincount(rows.episode, np.nan_to_num(steps)).max()
    units = {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
    fitting = [n for n, u in units.items() if 1 / 500 < excess * u <= 20 and span * u >= 2 * wanted]
    if excess < 100 or len(fitting) != 1:
        raise ElsewiseError(
            f"If '{rows.clock}' counts seconds, `resample='{request}'` asks for {excess:,.0f} "
            "times its rate. Say what it counts with `time_unit`, such as s, ms or us."
        )
    notes.append(
        f"'{rows.clock}' is taken to count {fitting[0]}, as only these suit the rate asked for. "
        "`time_unit` sets another unit."
    )
    return units[fitting[0]]


def refuse_mixed_rates(rows: Rows, columns: Sequence[Column], remedy: str) -> None:
    """Refuse a table in which sensors take turns, so that its rows are no steps of one clock.

    A slow sensor whose readings share the rows of a fast one only has gaps.
    """
    slow, known = [], np.isfinite(rows.values)
    counts = known.sum(axis=0) * [column.role != "auxiliary" for column in columns]
    for column, own in zip(columns, known.T, strict=True):
        filled = np.flatnonzero(own)
        skips = steps_of(filled, rows.episode[filled])
        if column.role == "auxiliary" or (skips > 1).sum() < max(3, 4 * (skips == 1).sum()):
            continue
        if counts.max() <= len(own) / 2 or known[filled, counts.argmax()].mean() < 0.5:
            slow.append(column.name)
    if slow:
        raise ElsewiseError(
            f"Only some rows have a value for {listing(slow)}, as when sensors are logged at "
            f"different rates. {remedy}"
        )


@dataclass(frozen=True, eq=False)
class Sensor:
    """The samples of one column."""

    column: Column
    times: np.ndarray
    values: np.ndarray
    bounds: np.ndarray
    interval: float | None
    # For each episode, the longest gap that is bridged.
    reach: np.ndarray
    held: bool

    @classmethod
    def of(cls, column: Column, values: np.ndarray, rows: Rows) -> "Sensor":
        known = np.isfinite(values)
        episode, values = rows.episode[known], values[known]
        times = spread_ties(rows.times[known], episode)
        steps = steps_of(times, episode)
        own = episode_steps(steps, episode)
        reach = np.zeros(len(rows.ids))
        reach[episode] = np.nan_to_num(own) * max(pause_factor(steps / own), _BRIDGED_STEPS)
        if rows.dropouts is not None:
            reach = np.maximum(reach, rows.dropouts)
        bounds = np.searchsorted(episode, np.arange(len(rows.ids) + 1))
        held = column.role != "state" or column.held or bool(np.isin(values, (0, 1)).all())
        return cls(column, times, values, bounds, usual_step(steps), reach, held)

    def samples(self, episode: int, start: float, stop: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and values from `start` up to `stop`."""
        first, end = self.bounds[episode : episode + 2]
        rows = slice(*(first + np.searchsorted(self.times[first:end], [start, stop])))
        return self.times[rows], self.values[rows]

    def at(
        self, grid: np.ndarray, episode: int, start: float, stop: float, slack: float
    ) -> np.ndarray:
        """Return the values at the times of `grid`, which lie between two pauses."""
        times, values = self.samples(episode, -math.inf if self.held else start, stop)
        if not len(times):
            return np.full(len(grid), np.nan)
        if self.held:
            return held_at(grid + slack, times, values)
        last = np.searchsorted(times, grid + slack, side="right") - 1
        if self.column.wraps:
            values = np.unwrap(values, period=self.column.wraps[1] - self.column.wraps[0])
        bridged = np.diff(times, append=math.inf)[last] <= self.reach[episode]
        known = (last >= 0) & (bridged | (grid - times[last] <= slack))
        return np.where(known, self.column.wrap(np.interp(grid, times, values)), np.nan)


def resample_rows(
    rows: Rows, layout: Layout, interval: float | None, keep_end: bool
) -> tuple[Rows, np.ndarray, float]:
    """Return even rows, which of them follow a pause, and their interval.

    Without an interval, the slowest state's is used: interpolating a slow sensor to a faster clock
    would show each row part of its future.
    """
    columns = layout.columns
    sensors = [Sensor.of(column, rows.series(k), rows) for k, column in enumerate(columns)]
    variables = [s for s in sensors[: len(layout.variables)] if not s.column.held]
    states = [sensor for sensor in variables if sensor.column.role == "state"]
    paces = [sensor.interval for sensor in states]
    if layout.states and not states:
        variables = []
    elif not states or rows.dropouts is not None:
        # The frames are the sensor that sets the pace.
        camera = Sensor.of(Column(name="", role="state"), rows.origin + 2.0, rows)
        states, variables, paces = [*states, camera], [*variables, camera], [*paces, rows.pace()]
    interval = interval or max((pace or 0 for pace in paces), default=0)
    if not interval:
        raise ElsewiseError("`resample` needs a state that is recorded at two different times.")
    slack = 1e-4 * min([interval, *(sensor.interval or interval for sensor in variables)])

    spans = []
    for episode, start, end, stop in _stretches(rows, states, variables, interval):
        # Start once every sensor has spoken, and end before the first falls silent.
        first, last = start, end
        for sensor in variables:
            times, _ = sensor.samples(episode, start, stop)
            if len(times) and times[0] - start <= sensor.reach[episode]:
                first = max(first, times[0])
            if (
                len(times)
                and not (sensor.held or keep_end)
                and end - times[-1] <= sensor.reach[episode]
            ):
                last = min(last, times[-1])
        spans.append((episode, start, stop, first, max((last - first + slack) // interval, 0) + 1))
    total = sum(span[-1] for span in spans)
    if total * len(columns) > MAX_CELLS or (rows.films and total > MAX_FRAMES):
        limit = f"{MAX_FRAMES:,} frames" if rows.films else f"{MAX_CELLS:,} cells"
        raise ElsewiseError(
            f"`resample` would make {total:,.0f} rows, past the limit of {limit}. "
            "Ask for a lower rate, or say what the clock counts with `time_unit`."
        )
    grids = [first + interval * np.arange(count) for *_, first, count in spans]
    nearest = [_nearest(rows, span[0], grid) for grid, span in zip(grids, spans, strict=True)]
    # Beside a video, values are those of the moment that the chosen frame shows.
    moments = grids if rows.dropouts is None else [rows.times[own] for own in nearest]
    values = np.concatenate(
        [
            stacked([sensor.at(grid, *span[:3], slack) for sensor in sensors], len(grid))
            for grid, span in zip(moments, spans, strict=True)
        ]
    )
    stretch = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
    owner = np.array([span[0] for span in spans])[stretch]
    for quaternion in layout.quaternions:
        places = [k for k, column in enumerate(columns) if column.name in quaternion.columns]
        length = np.linalg.norm(values[:, places], axis=1, keepdims=True)
        values[:, places] /= np.where(length > 0.5, length, 1)
    even = rows.take(np.concatenate(nearest))
    even = replace(even, values=values, times=np.concatenate(grids), scattered=())
    return even, steps_of(stretch, owner) > 0, interval


def held_at(grid: np.ndarray, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the last value that is known by each time of `grid`."""
    known = np.isfinite(values)
    return np.append(np.nan, values[known])[np.searchsorted(times[known], grid, side="right")]


def stacked(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Put columns side by side, even if there are none."""
    return np.column_stack(columns) if columns else np.empty((rows, 0))


def _nearest(rows: Rows, episode: int, grid: np.ndarray) -> np.ndarray:
    first, end = rows.bounds[episode : episode + 2]
    times = rows.times[first:end]
    return first + np.searchsorted((times[1:] + times[:-1]) / 2, grid)


def _stretches(
    rows: Rows, states: Sequence[Sensor], variables: Sequence[Sensor], interval: float
) -> list[tuple[int, float, float, float]]:
    """Return each stretch between pauses: its episode, first and last time, and the next start."""
    stretches = []
    for episode in range(len(rows.ids)):
        spoken = [sensor.samples(episode, -math.inf, math.inf)[0] for sensor in states]
        times = np.unique(
            np.concatenate([rows.times[slice(*rows.bounds[episode : episode + 2])], *spoken])
        )
        silent = max((own[-1] for own in spoken if len(own)), default=-math.inf)
        # Past the last state, as in the input to a forecast, slower controls set the pace.
        state_reach, any_reach = (
            max((s.reach[episode] for s in group), default=_SILENT_STEPS * interval) or math.inf
            for group in (states, variables)
        )
        reach = np.where(times[:-1] < silent, state_reach, any_reach)
        for_each = np.split(times, np.flatnonzero(np.diff(times) > reach) + 1)
        stops = [part[0] for part in for_each[1:]] + [math.inf]
        stretches += [
            (episode, part[0], part[-1], stop) for part, stop in zip(for_each, stops, strict=True)
        ]
    return stretches
