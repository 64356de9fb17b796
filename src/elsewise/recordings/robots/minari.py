"""Minari data sets: one HDF5 file, or a folder of Arrow or Parquet for each episode."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.opening import checked, reading, scan
from elsewise.recordings.robots.demonstrations import MINARI_NAMES, read_hdf5
from elsewise.recordings.robots.packing import Packing
from elsewise.recordings.robots.runs import RobotEpisode, is_map, note_maps, runs_table
from elsewise.recordings.robots.stored import column_cells, column_pictures, load_json, row_counts
from elsewise.recordings.table import Table, natural_order
from elsewise.recordings.video.cameras import CameraChoice
from elsewise.recordings.video.film import check_frame_size

_HDF5 = "main_data.hdf5"
_Leaf = tuple[str, pl.Expr, Any, list[int]]


def is_minari(path: Path) -> bool:
    """Say whether `path` is the `data` folder of a Minari data set."""
    return (path / "metadata.json").is_file() and ((path / _HDF5).is_file() or bool(_parts(path)))


def _parts(folder: Path) -> list[Path]:
    found = (*folder.glob("[0-9]*/part-0.arrow"), *folder.glob("[0-9]*/part-0.parquet"))
    return sorted(found, key=lambda part: natural_order(part.parent.name))


def read_minari(folder: Path, cameras: CameraChoice, notes: list[str]) -> Table:
    """Read the episodes, and label them as a whole by the data set's name."""
    if (folder / _HDF5).is_file():
        table = read_hdf5(folder / _HDF5, cameras, notes)
    else:
        table = runs_table(folder, list(_runs(folder, notes)), ["reward"], notes)
    return replace(table, label=folder.resolve().parent.name)


def _runs(folder: Path, notes: list[str]) -> Iterator[RobotEpisode]:
    with reading(folder / "metadata.json", "Minari"):
        space = json.loads(load_json(folder / "metadata.json").get("observation_space", "{}"))
    parts = _parts(folder)
    with reading(parts[0], "Minari"):
        columns, cameras = _sort_out(parts[0], space, notes)
    lengths = row_counts(parts, list(columns.values()), bool(cameras), str(folder))
    longest, most = max(zip(parts, lengths, strict=True), key=lambda pair: pair[1])
    with reading(longest, "Minari"):
        packings = {
            key: own and own.settled(key, most, partial(_pixels, longest, cell), notes)
            for key, (cell, own) in cameras.items()
        }
    cells = 0
    for part, length in zip(parts, lengths, strict=True):
        with reading(part, "Minari"):
            frame, cells = checked(scan(part).select(**columns), str(folder), cells)
            reels = {
                key: column_pictures(part, cell, key, length, packings[key])
                for key, (cell, _) in cameras.items()
            }
            about = part.with_name("metadata.json")
            # Actions are padded to the length of the observations, which is usually one more.
            steps = (load_json(about) if about.is_file() else {}).get("total_steps", length - 1)
            arrays = {column.name: column.to_numpy() for column in frame}
            yield RobotEpisode(part.parent.name, max(int(steps), 0), arrays, reels)


def _pixels(part: Path, cell: pl.Expr, start: int, stop: int) -> np.ndarray:
    return column_cells(part, cell, start, stop).to_numpy()


def _sort_out(
    part: Path, space: dict[str, Any], notes: list[str]
) -> tuple[dict[str, pl.Expr], dict[str, tuple[pl.Expr, Packing | None]]]:
    """Return the columns, and the cameras with the packing of those that hold raw pixels."""
    schema = scan(part).collect_schema()
    if not {"observations", "actions"} <= set(schema):
        raise ElsewiseError(f"{part} lacks observations or actions. Export it again.")
    cameras: dict[str, tuple[pl.Expr, Packing | None]] = {}
    columns, maps = {}, []
    for stored in (key for key in MINARI_NAMES if key in schema):
        own = space if stored == "observations" else {}
        for key, cell, kind, shape in _leaves(
            MINARI_NAMES[stored], pl.col(stored), schema[stored], own
        ):
            packing = Packing.of(shape) if kind == pl.Array and kind.inner == pl.UInt8 else None
            if packing and (packing.colours_last or is_map(shape)):
                check_frame_size(f"'{key}' in {part}", packing.size)
                cameras[key] = cell, packing
            elif kind == pl.Binary:
                cameras[key] = cell, None
            elif is_map(shape):
                maps.append(key)
            else:
                columns[key] = cell
    note_maps(maps, notes)
    return columns, cameras


def _leaves(name: str, cell: pl.Expr, kind: Any, space: dict[str, Any]) -> Iterator[_Leaf]:
    """Yield the parts of a nested space, each with the shape that Arrow flattened."""
    if not isinstance(kind, pl.Struct):
        yield name, cell, kind, space.get("shape", [])
        return
    parts = space.get("subspaces", {})
    parts = parts if isinstance(parts, dict) else {str(k): own for k, own in enumerate(parts)}
    for key, inner in kind.to_schema().items():
        yield from _leaves(f"{name}.{key}", cell.struct.field(key), inner, parts.get(key, {}))
