"""Orientations, which q and -q describe alike, as columns that do not jump."""

from collections.abc import Callable, Sequence

import numpy as np

from elsewise.core.episodes import Column, Quaternion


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
