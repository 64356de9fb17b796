"""The arrays and frames inside one HDF5 file. Nothing outside that file is opened."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.opening import damaged
from elsewise.recordings.robots.packing import Packing
from elsewise.recordings.robots.runs import is_map
from elsewise.recordings.video.film import Picks, check_frame_size, file_identity
from elsewise.recordings.video.pictures import Pictures, Still, in_blocks

_DEEPEST = 8
_BLOCK_BYTES = 32 * 1024**2


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a file for reading, and name it if any part turns out to be damaged."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise damaged(path, "HDF5", error) from error


def member(group: Any, key: str) -> Any:
    """Return a group or data set that lies in this very file, or None if there is none."""
    import h5py

    if key == ".":
        return group
    link = group.get(key, getlink=True) if isinstance(group, h5py.Group) else None
    if link is None:
        return None
    found = group[key] if isinstance(link, h5py.HardLink) else None
    if found is None or (isinstance(found, h5py.Dataset) and (found.is_virtual or found.external)):
        raise ElsewiseError(
            f"In {group.file.filename}, '{key}' is a link to data kept elsewhere, and links are "
            "never followed. Copy the data into the file."
        )
    return found


def length_of(group: Any, place: str) -> int:
    """Return a data set's length, or 0 if there is none. h5py's objects would take much longer."""
    from h5py import h5d, h5l, h5o

    node = group.id
    for key in (own.encode() for own in place.split("/") if own != "."):
        links = getattr(node, "links", None)
        if links is None or not links.exists(key) or links.get_info(key).type != h5l.TYPE_HARD:
            return 0
        node = h5o.open(node, key)
    return node.shape[0] if isinstance(node, h5d.DatasetID) and node.shape else 0


def leaves(node: Any, name: str, depth: int = 0) -> dict[str, Any]:
    """Return the data sets at or under `node` that have steps, as `name.key.key`."""
    import h5py

    if isinstance(node, h5py.Dataset):
        return {name: node} if node.shape and all(node.shape[1:]) else {}
    if not isinstance(node, h5py.Group):
        return {}
    if depth > _DEEPEST:
        raise ElsewiseError(
            f"{node.file.filename} nests groups over {_DEEPEST} deep at '{name}'. Flatten them."
        )
    found: dict[str, Any] = {}
    for key in node:
        # Minari calls the parts of a tuple _index_0, _index_1.
        found |= leaves(member(node, key), f"{name}.{key.removeprefix('_index_')}", depth + 1)
    return found


def sort_out(datasets: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """Part data sets into columns, cameras, and the names of others, such as depth maps."""
    columns, cameras, others = {}, {}, []
    for key, dataset in datasets.items():
        if _is_encoded(dataset) or (dataset.dtype == np.uint8 and Packing.of(dataset.shape[1:])):
            cameras[key] = dataset
        elif dataset.dtype.kind not in "biufSO" or is_map(dataset.shape[1:]):
            others.append(key)
        else:
            columns[key] = dataset
    return columns, cameras, others


def _is_encoded(dataset: Any) -> bool:
    """Say whether each step is the bytes of a JPEG or PNG."""
    import h5py

    ragged = dataset.ndim == 1 and h5py.check_vlen_dtype(dataset.dtype) == np.uint8
    if not len(dataset) or not (ragged or (dataset.ndim == 2 and dataset.dtype == np.uint8)):
        return False
    start = dataset[0][:4] if ragged else dataset[0, :4]
    return start.tobytes().startswith((b"\xff\xd8\xff", b"\x89PNG"))


def packing_in(key: str, dataset: Any, notes: list[str]) -> Packing | None:
    """Return how a camera's data set holds its pixels, or None if they are encoded."""
    packing = Packing.of(dataset.shape[1:])
    if packing is None:
        return None
    check_frame_size(f"'{dataset.name}' in {dataset.file.filename}", packing.size)
    return packing.settled(key, len(dataset), lambda start, stop: dataset[start:stop], notes)


def dataset_pictures(dataset: Any, packing: Packing | None) -> Pictures:
    """Take a camera's data set as frames."""
    path, key = Path(dataset.file.filename), dataset.name
    identity = f"{file_identity(path)} {key} {packing}"
    fetch = partial(_fetch, path.absolute(), key, packing)
    return Pictures(f"'{key}' in {path}", len(dataset), fetch, lambda: identity)


def _fetch(path: Path, key: str, packing: Packing | None, picks: Picks) -> Iterator[Still]:
    with opened(path) as file:
        dataset = file[key]
        # Compressed chunks span frames, so reading one by one would unpack each many times.
        block = int(np.clip(_BLOCK_BYTES // math.prod(dataset.shape[1:]), 1, 128))
        for still in in_blocks(picks, block, lambda start, stop: dataset[start:stop]):
            yield packing.picture(still) if packing else still.tobytes()
