"""A recording's streams as tables: one for each sensor, or one row for each frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.robots.logs.streams import Stream
from elsewise.recordings.table import Table, check_size
from elsewise.recordings.video.film import Film

_TIME = "time"
# A steady sensor that is silent for more of its steps has dropped out.
_STALE_STEPS = 3.5


def sensor_table(stream: Stream, holder: str, label: str) -> Table:
    """Return one sensor's samples, to be aligned with the others of its recording."""
    order = np.argsort(stream.times, kind="stable")
    columns = {name: values[order] for name, values in stream.columns.items()}
    table = _table(f"'{stream.name}' in {holder}", label, stream.times[order], columns, [stream])
    return replace(table, recording=label)


def filmed_table(streams: Sequence[Stream], holder: str, label: str) -> Table:
    """Give each frame of the slowest camera the others' nearest, and each sensor's last sample."""
    cameras = [own for own in streams if own.reel]
    times = np.sort(max(cameras, key=lambda own: own.step).times)
    steady = [own for own in streams if own.reel or _is_steady(own)]
    first = max(own.times.min() - (own.step / 2 if own.reel else 0) for own in steady)
    last = min(own.times.max() + own.step for own in steady)
    times = times[(times >= first - 1e-6) & (times < last)]
    if not len(times):
        raise ElsewiseError(
            f"In {holder}, the cameras and the other topics never run together. "
            "Choose others with `camera` or `topics`."
        )
    check_size(holder, len(times), sum(len(own.columns) for own in streams))
    columns, film = {}, {}
    for own in streams:
        order = np.argsort(own.times, kind="stable")
        known = own.times[order]
        if own.reel:
            film[own.topic] = own.reel, order[np.searchsorted((known[1:] + known[:-1]) / 2, times)]
        latest = known.searchsorted(times + 1e-6, "right") - 1
        reach = _STALE_STEPS * own.step if own in steady else np.inf
        fresh = (latest >= 0) & (times - known[latest] <= reach)
        for name, values in own.columns.items():
            columns[name] = np.where(fresh, values[order[latest]], np.nan)
    return replace(_table(holder, label, times, columns, streams), films=(Film(film),))


def _is_steady(stream: Stream) -> bool:
    """Tell a sensor from commands and events, whose last value stands however old it is."""
    steps = np.diff(np.sort(stream.times))
    return len(steps) > 9 and bool(np.mean(steps < _STALE_STEPS * stream.step) > 0.95)


def _table(
    name: str,
    label: str,
    times: np.ndarray,
    columns: dict[str, np.ndarray],
    streams: Sequence[Stream],
) -> Table:
    return Table(
        name,
        pl.DataFrame({_TIME: times} | columns),
        label,
        # NaN stands for "not set" in PX4's setpoints, and would cost the rows of all other states.
        extras=tuple(key for key, own in columns.items() if np.isfinite(own).mean() < 0.5),
        units={key: unit for own in streams for key, unit in own.units.items() if key in columns},
        time_unit=1.0,
    )
