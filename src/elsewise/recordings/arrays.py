"""Files of arrays, from NumPy and MATLAB. Nothing in them is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.recordings.opening import check_archive, damaged, reading
from elsewise.recordings.table import check_size


@contextmanager
def _plain_arrays(path: Path) -> Iterator[None]:
    try:
        yield
    except ElsewiseError:
        raise
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.error, zlib.error) as error:
        raise ElsewiseError(
            f"{path} is damaged, or holds Python objects, which are never loaded. "
            "Save plain arrays with numpy.savez."
        ) from error


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Read an NPZ file."""
    check_archive(path, "NPZ")
    with _plain_arrays(path), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_size(str(path), sum(_cells(archive.open(own), own.file_size) for own in members), 1)
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)


def load_array(path: Path) -> np.ndarray:
    """Read an NPY file."""
    with _plain_arrays(path):
        check_size(str(path), _cells(path.open("rb"), path.stat().st_size), 1)
        return np.load(path, allow_pickle=False)


def _shape(file: IO[bytes], size: int) -> tuple[int, int]:
    """Read an array's rows and columns from its header. Pictures have no columns."""
    with file:
        early = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if early else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    if math.prod(shape) * dtype.itemsize > size:
        raise EOFError
    pictures = len(shape) > 3 or (dtype == np.uint8 and len(shape) == 3)
    return math.prod(shape[:1]), 0 if pictures else math.prod(shape[1:]) * len(dtype.names or [0])


def _cells(file: IO[bytes], size: int) -> int:
    return math.prod(_shape(file, size))


def largest_width(path: Path) -> int:
    """Return the columns of the largest array in an NPY, NPZ or MAT file, without reading it."""
    import h5py
    from scipy.io import whosmat
    from scipy.io.matlab import MatReadError

    with _plain_arrays(path), suppress(MatReadError, OSError):
        if path.suffix.lower() == ".npy":
            return _shape(path.open("rb"), path.stat().st_size)[1]
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                shapes = [_shape(archive.open(own), own.file_size) for own in archive.infolist()]
            return max(shapes, key=math.prod)[1]
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                shapes = [node.shape for node in _datasets(file).values()]
        else:
            shapes = [shape for _, shape, _ in whosmat(path)]
        return min(max((own for own in shapes if len(own) == 2), key=math.prod))
    return 0


def load_matlab(path: Path, notes: list[str]) -> dict[str, np.ndarray]:
    """Read a MAT file of any version, with time along each array's first axis."""
    import h5py

    variables = _hdf5_variables(path) if h5py.is_hdf5(path) else _classic_variables(path)
    arrays = {name: np.squeeze(value) for name, value in _numbers(variables, "")}
    series = [array for array in arrays.values() if array.ndim]
    if not series:
        raise ElsewiseError(
            f"{path} holds no array of numbers. Tables and timeseries are objects that only MATLAB "
            "reads: save their columns as arrays, or use writetable."
        )
    # MATLAB keeps time along either axis, and a workspace holds more than the recording.
    rows = max(series, key=lambda array: array.size if array.ndim < 3 else 0).shape
    vectors = [len(array) for array in series if array.ndim == 1 and len(array) in rows]
    length = max(vectors or rows)
    kept = {
        name: array if not array.ndim or len(array) == length else array.T
        for name, array in arrays.items()
        if not array.ndim or (array.ndim < 3 and length in array.shape)
    }
    if other := [name for name in arrays if name not in kept]:
        notes.append(f"Left out because they do not have {length:,} rows: {', '.join(other[:8])}.")
    return kept


def _numbers(value: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays of numbers in a structure, named by their fields."""
    if isinstance(value, list):
        value = {str(k): item for k, item in enumerate(value)}
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not key.startswith(("__", "#")):
                yield from _numbers(item, f"{name}.{key}" if name else key)
    elif (array := np.asarray(value)).dtype.kind in "biufc" and array.size:
        yield name, array


def _classic_variables(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    try:
        with reading(path, "MAT"):
            check_size(str(path), sum(math.prod(shape) for _, shape, _ in whosmat(path)), 1)
            return loadmat(path, simplify_cells=True)
    except (MatReadError, NotImplementedError) as error:
        raise damaged(path, "MAT", error) from error


def _hdf5_variables(path: Path) -> dict[str, Any]:
    import h5py

    with reading(path, "MAT"), h5py.File(path, "r") as file:
        found = _datasets(file)
        check_size(str(path), sum(node.size for node in found.values()), 1)
        return {name: np.transpose(node[()]) for name, node in found.items()}


def _datasets(file: Any) -> dict[str, Any]:
    import h5py

    found: dict[str, Any] = {}

    def visit(name: str, node: Any) -> None:
        # Values that are stored in other files are not this file's to give.
        own = isinstance(node, h5py.Dataset) and not node.external and not node.is_virtual
        if own and node.attrs.get("MATLAB_class") != b"char" and node.dtype.kind in "biuf":
            found[name.replace("/", ".")] = node

    file.visititems(visit)
    return found
