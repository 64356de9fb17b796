"""Named arrays of several episodes as one table."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.limits import MAX_VARIABLES
from elsewise.recordings.frames import arrays_table
from elsewise.recordings.table import Table, check_size
from elsewise.recordings.video.film import Film, Reel, check_frame_count

# Arrays of these names flag the steps that end an episode, and become no columns.
TERMINATED, TRUNCATED = "(terminated)", "(truncated)"
_SAMPLED = 300

Place = TypeVar("Place")


@dataclass(frozen=True, eq=False)
class RobotEpisode:
    """One episode. Its arrays and reels may go on past its `rows` steps."""

    label: str
    rows: int
    arrays: Mapping[str, np.ndarray]
    reels: Mapping[str, Reel]

    def check(self, path: Path) -> None:
        """Refuse an array or a camera that stops before the episode does."""
        lengths = {reel.name: len(reel) for reel in self.reels.values()}
        lengths |= {f"'{key}' in {path}": len(array) for key, array in self.arrays.items()}
        for holder, length in lengths.items():
            if length < self.rows:
                raise ElsewiseError(
                    f"{holder} is shorter than episode '{self.label}': it has {length:,} of "
                    f"{self.rows:,} steps. If it is cut off, copy it again."
                )


def under(prefixes: Collection[str], names: Iterable[str]) -> tuple[str, ...]:
    """Return the names that are one of `prefixes`, or a part of one, as `action.0` is."""
    parts = tuple(f"{prefix}." for prefix in prefixes)
    return tuple(name for name in names if name in prefixes or name.startswith(parts))


def is_map(shape: Sequence[int]) -> bool:
    """Say whether one step of an array is a grid too large for columns, as a depth map is."""
    return len(shape) > 1 and math.prod(shape) > MAX_VARIABLES


def note_maps(names: Collection[str], notes: list[str]) -> None:
    if names:
        notes.append(f"Left out because they are neither vectors nor images: {listing(names)}.")


def checked_lengths(
    name: str, places: Sequence[Place], length: Callable[[Place], int], width: int, filmed: bool
) -> list[int]:
    """Return the rows at each place, unless together they pass the limit on cells or frames.

    Counting thousands takes seconds, so a random sample that leaves no doubt refuses them first.
    """

    def check(rows: int) -> None:
        check_size(name, rows, width)
        check_frame_count(name, rows * filmed)

    known: dict[int, int] = {}
    if len(places) > _SAMPLED:
        drawn = np.random.default_rng(0).choice(len(places), _SAMPLED, replace=False)
        known = {k: length(places[k]) for k in drawn.tolist()}
        sample = np.array([*known.values()])
        check(int((sample.mean() - 5 * sample.std() / _SAMPLED**0.5) * len(places)))
    lengths = [known[k] if k in known else length(place) for k, place in enumerate(places)]
    check(sum(lengths))
    return lengths


def runs_table(
    path: Path, runs: Sequence[RobotEpisode], extras: Collection[str], notes: list[str]
) -> Table:
    """Lay episodes end to end. Arrays called `action` are the actions, and `extras` no states."""
    runs = [run for run in runs if run.rows]
    if not runs:
        raise ElsewiseError(f"{path} holds no episode with a step in it. Check the export.")
    for run in runs:
        run.check(path)
    lengths = [run.rows for run in runs]
    if runs[0].reels:
        check_frame_count(str(path), sum(lengths))
    arrays = {"episode": np.repeat([run.label for run in runs], lengths)}
    for key in dict.fromkeys(key for run in runs for key in run.arrays):
        arrays[key] = _joined(key, runs, path)
    terminated, truncated = (_flags(arrays.pop(key, None)) for key in (TERMINATED, TRUNCATED))
    table = arrays_table(arrays, str(path), notes)
    # A Text space may spell numbers, which measure nothing.
    texts = [
        key
        for key in under(["observation"], runs[0].arrays)
        if isinstance(runs[0].arrays[key].flat[0], str | bytes)
    ]
    shared = [key for key in runs[0].reels if all(key in run.reels for run in runs)]
    films = (Film.of({key: run.reels[key] for key in shared}) for run in runs if shared)
    return replace(
        table,
        label=path.stem,
        terminated=terminated,
        truncated=truncated,
        films=tuple(film.pick(np.arange(rows)) for film, rows in zip(films, lengths, strict=False)),
        actions=under(["action"], table.cells.columns),
        extras=under([*extras, *texts], table.cells.columns),
    )


def _flags(joined: np.ndarray | None) -> np.ndarray | None:
    """Return whether each row is flagged, unless some episode does not say."""
    if joined is None or joined.dtype.kind != "f" or np.isnan(joined).any():
        return None
    return joined.reshape(len(joined), -1)[:, 0] != 0


def _joined(key: str, runs: Sequence[RobotEpisode], path: Path) -> np.ndarray:
    """Return one entry per row, flattened, and empty where an episode has none."""
    present = [run.arrays[key] for run in runs if key in run.arrays]
    numbers = all(array.dtype.kind in "biuf" for array in present)
    shape = sum(run.rows for run in runs), max(math.prod(own.shape[1:]) for own in present)
    check_size(f"'{key}' in {path}", *shape)
    joined = np.full(shape, np.nan) if numbers else np.full(shape, None)
    start = 0
    for run in runs:
        if key in run.arrays:
            own = run.arrays[key][: run.rows].reshape(run.rows, -1)
            joined[start : start + run.rows, : own.shape[1]] = own
        start += run.rows
    return joined[:, 0] if all(array.ndim == 1 for array in present) else joined
