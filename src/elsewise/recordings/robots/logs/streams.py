"""The samples of each sensor in a log, put on one clock and made into tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.pace import usual_step
from elsewise.recordings.table import Table, check_size
from elsewise.recordings.video.film import Film, Reel

# Seconds. A message that takes longer from sensor to recorder is stamped by another clock.
_LONGEST_DELAY = 1.0
_TIME = "time"
# A steady sensor that is silent for more of its steps has dropped out.
_STALE_STEPS = 3.5


@dataclass(frozen=True, eq=False)
class Stream:
    """Columns that are always sampled together, or a camera's frames."""

    topic: str
    # When the recorder got each sample, in seconds since the log's start.
    times: np.ndarray
    # The sender's own time for each, from the same zero. NaN where it gave none.
    stamps: np.ndarray
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    reel: Reel | None = None

    @property
    def name(self) -> str:
        """As much of the columns' names as they share."""
        parts = zip(*(name.split(".") for name in self.columns), strict=False)
        shared = takewhile(lambda own: len(set(own)) == 1, parts)
        return ".".join(own[0] for own in shared) or self.topic

    @cached_property
    def step(self) -> float:
        return usual_step(np.diff(np.sort(self.times))) or np.inf


def on_one_clock(streams: Sequence[Stream]) -> list[Stream]:
    """Time each stream by its stamps where those are sound, and else by when it was received."""
    ticking = [own for own in streams if _ticks(own.stamps)]
    # In a simulation or a replay no stamp is near the recorder's time, which may even run at
    # another speed. The stamps are then the true clock.
    foreign = ticking and not any(_is_near(own.stamps, own.times) for own in ticking)
    leader = max(ticking, key=lambda own: len(own.times)) if foreign else None
    timed = []
    for stream in streams:
        times = _by_stamps_of(leader, stream.times) if leader else stream.times
        if stream in ticking and (
            _is_near(stream.stamps, times) or (leader and _overlap(stream.stamps, leader.stamps))
        ):
            guessed = times + np.nanmedian(stream.stamps - times)
            stray = ~(np.abs(stream.stamps - guessed) < _LONGEST_DELAY)
            times = np.where(np.isnan(stream.stamps) if leader else stray, guessed, stream.stamps)
        timed.append(replace(stream, times=times))
    return timed


def _ticks(stamps: np.ndarray) -> bool:
    steps = np.diff(stamps[np.isfinite(stamps)])
    return bool(
        (steps > 0).sum() >= max(0.8 * (len(stamps) - 2), 1) and steps.min() > -_LONGEST_DELAY
    )


def _is_near(stamps: np.ndarray, times: np.ndarray) -> bool:
    return bool(np.nanquantile(np.abs(stamps - times), 0.95) < _LONGEST_DELAY)


def _overlap(stamps: np.ndarray, others: np.ndarray) -> bool:
    return bool(np.nanmin(others) <= np.nanmedian(stamps) <= np.nanmax(others))


def _by_stamps_of(leader: Stream, times: np.ndarray) -> np.ndarray:
    """Translate the recorder's times into those of the leader's stamps."""
    known = np.isfinite(leader.stamps)
    received, stamps = leader.times[known], np.maximum.accumulate(leader.stamps[known])
    speed = np.ptp(stamps) / (np.ptp(received) or np.inf)
    return np.interp(times, received, stamps - speed * received) + speed * times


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
