"""Recognises angles that wrap, and quaternions that flip, from their values alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from elsewise.core.episodes import Column, Quaternion
from elsewise.recordings.pace import steps_of

_RANGES = [(-math.pi, math.pi), (0.0, math.tau), (-180.0, 180.0), (0.0, 360.0)]
# An encoder's counts, and registers that overflow.
_COUNTS = [(0.0, float(n)) for n in (1000, 2000, 3600, 4000, 10000, 36000)]


_COUNTS += [
    (low * 2.0**k, (low + 1) * 2.0**k) for k in (*range(8, 21), 24, 32) for low in (0, -0.5)
]
_NEIGHBOURS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])


def find_wrap(values: np.ndarray, episode: np.ndarray) -> tuple[float, float] | None:
    """Return the range that `values` wrap in, or None if they don't."""
    known = np.isfinite(values)
    values, episode = values[known], episode[known]
    if len(values) < 10:
        return None
    least, most = values.min(), values.max()
    counts = [] if (values % 1).any() else _COUNTS
    # Of the ranges that hold the values, the tightest leaves the least unexplained.
    for low, high in sorted(_RANGES + counts, key=lambda ends: ends[1] - ends[0]):
        period = high - low
        # Rounding can put pi just outside.
        slack = 1e-3 * period * ((low, high) in _RANGES)
        inside = low - slack <= least and most <= high + slack
        if inside and most - least > period / 2 and _heals(values, episode, period):
            return low, high
    return None


def _heals(values: np.ndarray, episode: np.ndarray, period: float) -> bool:
    """Say whether the jumps, taken round a circle, become steps like their neighbours."""

    def short_way(change: np.ndarray) -> np.ndarray:
        return change - period * np.round(change / period)

    steps = steps_of(values, episode)
    steps = steps[np.isfinite(steps)]
    jumps = np.flatnonzero(np.abs(steps) > period / 2)
    if not len(jumps) or len(steps) < 9 or len(np.unique(values)) < 6:
        return False
    turns = short_way(steps)
    # The more jumps that heal, the less each one has to prove.
    tolerance = period / (4 if len(jumps) >= 5 else 8)
    # Noise is as rough on a circle as on a line.
    if min(np.median(np.abs(turns)), np.median(np.abs(short_way(np.diff(turns))))) > tolerance / 2:
        return False
    around = np.pad(turns, 4, constant_values=np.nan)[jumps[:, None] + 4 + _NEIGHBOURS]
    speed = np.nanmean(around[:, 3:5], axis=1)
    surprise = np.abs(turns[jumps] - speed)
    scatter = np.nanmean(np.abs(around - np.nanmedian(around, axis=1, keepdims=True)), axis=1)
    resolution = np.abs(steps[steps != 0]).min()
    allowed = 3 * scatter + 0.25 * np.abs(speed) + min(resolution, period / 64)
    # A square wave or a spike lands near the other end, but not where it was heading.
    smooth = (surprise <= allowed) & (scatter < tolerance)
    return bool(smooth.mean() > 0.6 and (surprise < tolerance).mean() >= 0.7)


def find_quaternions(
    columns: Sequence[Column], series: Callable[[int], np.ndarray], episode: np.ndarray
) -> tuple[Quaternion, ...]:
    """Return each four columns in a row that have length one and change sign all at once."""
    found, start = [], 0
    bounded = [not (np.abs(series(k)) > 1.02).any() for k in range(len(columns))]
    while start + 4 <= len(columns):
        if all(bounded[start : start + 4]):
            q, follows = _complete([series(start + k) for k in range(4)], episode)[1:]
            turns = (q[1:] * q[:-1]).sum(axis=1)[follows]
            unit = len(turns) >= 3 and (np.abs(np.linalg.norm(q, axis=1) - 1) < 0.02).mean() > 0.98
            if unit and (turns < -0.7).any() and (np.abs(turns) > 0.7).mean() > 0.9:
                usual = np.linalg.eigh(q.T @ q)[1][:, -1]
                usual = np.round(usual * np.copysign(1, usual @ q[0]), 3)
                names = tuple(column.name for column in columns[start : start + 4])
                found.append(Quaternion(columns=names, usual=tuple(usual)))
                start += 3
        start += 1
    return tuple(found)


def signs(parts: Sequence[np.ndarray], usual: Sequence[float], episode: np.ndarray) -> np.ndarray:
    """Return the sign for each row that starts its episode near `usual`, and never jumps."""
    rows, q, follows = _complete(parts, episode)
    result = np.ones(len(episode))
    if len(rows):
        first = np.append(True, ~follows)
        flips = np.where(first, q @ usual, np.append(0, (q[1:] * q[:-1]).sum(axis=1))) < 0
        count = np.cumsum(flips)
        earlier = np.maximum.accumulate(np.where(first, count - flips, 0))
        result[rows] = 1 - 2 * ((count - earlier) % 2)
    return result


def _complete(
    parts: Sequence[np.ndarray], episode: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows with all four, their values, and which go on from the one before."""
    q = np.column_stack(parts)
    rows = np.flatnonzero(np.isfinite(q).all(axis=1))
    return rows, q[rows], np.diff(episode[rows]) == 0
