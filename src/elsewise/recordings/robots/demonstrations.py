"""The three layouts of HDF5 files: Minari, robomimic and D4RL."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.robots.hdf5 import (
    dataset_pictures,
    leaves,
    length_of,
    member,
    opened,
    packing_in,
    sort_out,
)
from elsewise.recordings.robots.packing import Packing
from elsewise.recordings.robots.runs import (
    TERMINATED,
    TRUNCATED,
    RobotEpisode,
    checked_lengths,
    note_maps,
    runs_table,
    under,
)
from elsewise.recordings.table import Table, check_size, natural_order
from elsewise.recordings.video.cameras import CameraChoice

_SPACES = {"observations": "observation", "actions": "action", "rewards": "reward"}
MINARI_NAMES = _SPACES | {"terminations": TERMINATED, "truncations": TRUNCATED}
_DEMO = {"obs": "observation", "states": "state", "actions": "action", "rewards": "reward"}


def is_hdf5(path: Path) -> bool:
    """Say whether `path` is an HDF5 file, by its suffix."""
    return path.suffix.lower() in (".h5", ".hdf5") and path.is_file()


def read_hdf5(path: Path, cameras: CameraChoice, notes: list[str]) -> Table:
    """Read a file in whichever layout its keys show."""
    with opened(path) as file:
        parent, labels, names = _layout(path, file)
        runs = list(_runs(path, parent, labels, names, notes))
        if names is _DEMO:
            runs = [_with_clock(run) for run in runs]
        elif names is _SPACES:
            runs = [_with_ends(runs[0], file, notes)]
    return runs_table(path, runs, ["reward"], notes)


def observed_width(path: Path) -> int:
    """Return how many columns the observations and actions give, from their shapes alone."""
    with opened(path) as file:
        parent, labels, names = _layout(path, file)
        columns = sort_out(_datasets(member(parent, next(iter(labels))), names))[0]
        return _width({key: columns[key] for key in under(["observation", "action"], columns)})


def _layout(path: Path, file: Any) -> tuple[Any, dict[str, str], Mapping[str, str]]:
    """Return the group that holds the episodes, their labels, and what their keys are called."""
    data = member(file, "data")
    if episodes := _numbered(file, "episode"):
        return file, {key: key.removeprefix("episode_") for key in episodes}, MINARI_NAMES
    if demos := _numbered(data, "demo"):
        return data, {key: key for key in demos}, _DEMO
    if member(file, "observations") is not None:
        return file, {".": "0"}, _SPACES
    raise ElsewiseError(
        f"{path} holds {listing(file) or 'nothing'}, which is no known layout. Use that of "
        "D4RL (observations, actions), robomimic (data/demo_0) or Minari (episode_0)."
    )


def _numbered(group: Any, word: str) -> list[str]:
    keys = group.keys() if hasattr(group, "keys") else []
    return sorted((key for key in keys if re.fullmatch(rf"{word}_\d+", key)), key=natural_order)


def _runs(
    path: Path, parent: Any, labels: Mapping[str, str], names: Mapping[str, str], notes: list[str]
) -> Iterator[RobotEpisode]:
    """Read the groups that have `labels`, and their keys under their `names`.

    Only one group is open at a time, as HDF5 takes some 70 kB for each open data set.
    """
    longest = _survey(path, parent, list(labels), names)
    packings: dict[tuple[str, tuple[int, ...]], Packing | None] = {}
    for key, own in sort_out(_datasets(member(parent, longest), names))[1].items():
        packings[key, own.shape[1:]] = packing_in(key, own, notes)
    cells = 0
    for place, label in labels.items():
        datasets = _datasets(member(parent, place), names)
        columns, cameras, others = sort_out(datasets)
        note_maps(others, notes)
        rows = min((len(datasets[key]) for key in _counted(datasets)), default=0)
        if longer := [key for key, own in (columns | cameras).items() if len(own) > rows + 1]:
            raise ElsewiseError(
                f"In {path}, episode '{label}' has {rows:,} steps, but more in {listing(longer)}. "
                "Give every array one entry per step."
            )
        cells += rows * _width(columns)
        check_size(str(path), cells, 1)
        reels = {}
        for key, own in cameras.items():
            if (key, own.shape[1:]) not in packings:
                packings[key, own.shape[1:]] = packing_in(key, own, notes)
            reels[key] = dataset_pictures(own, packings[key, own.shape[1:]])
        yield RobotEpisode(label, rows, {key: own[()] for key, own in columns.items()}, reels)


def _survey(path: Path, parent: Any, places: Sequence[str], names: Mapping[str, str]) -> str:
    """Refuse groups past the limits, by one array's length in each, and return the longest."""
    first = member(parent, places[0])
    datasets = _datasets(first, names)
    columns, cameras, _ = sort_out(datasets)
    keys = [datasets[key].name.removeprefix(first.name).strip("/") for key in _counted(datasets)]

    def steps(place: str) -> int:
        return length_of(parent, f"{place}/{keys[0]}") if keys else 0

    lengths = checked_lengths(str(path), places, steps, _width(columns), bool(cameras))
    return places[int(np.argmax(lengths))]


def _datasets(group: Any, names: Mapping[str, str]) -> dict[str, Any]:
    found = (leaves(member(group, key), name) for key, name in names.items())
    return {key: dataset for own in found for key, dataset in own.items()}


def _counted(datasets: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the arrays that count steps. A last observation that no action follows starts none."""
    return under(["action"], datasets) or under(["observation", "state"], datasets)


def _width(columns: Mapping[str, Any]) -> int:
    shapes = (own.shape[1:] for key, own in columns.items() if key not in (TERMINATED, TRUNCATED))
    return sum(map(math.prod, shapes))


def _with_clock(run: RobotEpisode) -> RobotEpisode:
    """Take the time from a simulator's state, and use the rest only where nothing is observed."""
    arrays = dict(run.arrays)
    state = arrays.pop("state", None)
    if state is None:
        return run
    if state.ndim == 2 and state.dtype.kind == "f" and len(state) > 1:
        steps = np.diff(state[:, 0])
        # robosuite's flat state is the time, the positions and the velocities.
        if steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.01, atol=0):
            arrays["time"], state = state[:, 0], state[:, 1:]
    observed = under(["observation"], arrays)
    return replace(run, arrays=arrays if observed else {"state": state} | arrays)


def _with_ends(run: RobotEpisode, file: Any, notes: list[str]) -> RobotEpisode:
    """Number the episodes of flat arrays by the flags on their last steps."""
    found = {}
    for key in ("terminals", "timeouts", "episode_terminals"):
        for flags in leaves(member(file, key), key).values():
            if flags.size != run.rows or flags.dtype.kind not in "biuf":
                raise ElsewiseError(
                    f"In {file.filename}, '{key}' has shape {flags.shape}. "
                    f"Give it one flag for each of the {run.rows:,} steps."
                )
            found[key] = flags[()].reshape(-1) != 0
    last = np.any([np.zeros(run.rows, dtype=bool), *found.values()], axis=0)
    if not last.any():
        notes.append(f"{file.filename} flags no episode's end, so it is read as one episode.")
    ends = {TERMINATED: found.get("terminals"), TRUNCATED: found.get("timeouts")}
    if "timeouts" not in found and {"terminals", "episode_terminals"} <= set(found):
        # d3rlpy flags every end there, and in `terminals` those that the environment made.
        ends[TRUNCATED] = found["episode_terminals"] & ~found["terminals"]
    known = {key: flags for key, flags in ends.items() if flags is not None}
    return replace(run, arrays={**run.arrays, **known, "episode": np.cumsum(last) - last})
