"""Minari data sets: one HDF5 file, or a folder of Arrow or Parquet for each episode."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.opening import checked, reading, scan
from elsewise.recordings.robots.demonstrations import read_hdf5
from elsewise.recordings.robots.runs import Run, runs_table
from elsewise.recordings.robots.stored import column_pictures, load_json
from elsewise.recordings.table import Table, natural_order
from elsewise.recordings.video.cameras import CameraChoice

_HDF5 = "main_data.hdf5"
_Leaf = tuple[str, pl.Expr, pl.DataType, list[int] | None]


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
        table = runs_table(folder, list(_runs(folder)), ["reward"], notes)
    return replace(table, label=folder.resolve().parent.name)


def _runs(folder: Path) -> Iterator[Run]:
    with reading(folder / "metadata.json", "Minari"):
        space = json.loads(load_json(folder / "metadata.json").get("observation_space", "{}"))
    cells = 0
    for part in _parts(folder):
        with reading(part, "Minari"):
            schema = scan(part).collect_schema()
            if not {"observations", "actions"} <= set(schema):
                raise ElsewiseError(f"{part} lacks observations or actions. Export it again.")
            found = [
                leaf
                for key, own in (("observations", space), ("actions", {}), ("rewards", {}))
                if key in schema
                for leaf in _leaves(key.removesuffix("s"), pl.col(key), schema[key], own)
            ]
            frames = {
                key: (cell, shape) for key, cell, kind, shape in found if shape or kind == pl.Binary
            }
            columns = {key: cell for key, cell, *_ in found if key not in frames}
            frame, cells = checked(scan(part).select(**columns), str(folder), cells)
            reels = {
                key: column_pictures(part, cell, key, len(frame), shape)
                for key, (cell, shape) in frames.items()
            }
            about = part.with_name("metadata.json")
            # Actions are padded to the length of the observations, which is usually one more.
            steps = (load_json(about) if about.is_file() else {}).get("total_steps", len(frame) - 1)
            arrays = {column.name: column.to_numpy() for column in frame}
            yield Run(part.parent.name, max(int(steps), 0), arrays, reels)


def _leaves(name: str, cell: pl.Expr, kind: Any, space: dict[str, Any]) -> Iterator[_Leaf]:
    """Yield the parts of a nested space, with the shape of those that are raw pixels."""
    if isinstance(kind, pl.Struct):
        parts = space.get("subspaces", {})
        parts = parts if isinstance(parts, dict) else {str(k): own for k, own in enumerate(parts)}
        for key, inner in kind.to_schema().items():
            yield from _leaves(f"{name}.{key}", cell.struct.field(key), inner, parts.get(key, {}))
        return
    shape = space.get("shape", [])
    grey, colour = len(shape) == 2 and min(shape) >= 32, len(shape) == 3 and shape[2] in (1, 3, 4)
    raw = isinstance(kind, pl.Array) and kind.inner == pl.UInt8 and (grey or colour)
    yield name, cell, kind, shape if raw else None
