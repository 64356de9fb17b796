"""The samples of one sensor in a log, and the one clock that all of them are put on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from elsewise.recordings.pace import usual_step
from elsewise.recordings.video.film import Reel

# Seconds. A message that takes longer from sensor to recorder is stamped by another clock.
_LONGEST_DELAY = 1.0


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
