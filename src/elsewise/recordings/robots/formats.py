"""Tells the formats of robot data sets apart."""

from collections.abc import Callable
from pathlib import Path

from elsewise.recordings.opening import Opening
from elsewise.recordings.robots.causalverse import is_causalverse, read_causalverse
from elsewise.recordings.robots.demonstrations import is_hdf5, read_hdf5
from elsewise.recordings.robots.lerobot import is_lerobot, read_lerobot
from elsewise.recordings.robots.logs.reading import is_log, read_logs
from elsewise.recordings.robots.minari import is_minari, read_minari
from elsewise.recordings.table import Table
from elsewise.recordings.video.cameras import CameraChoice

Reader = Callable[[Path, Opening, list[str]], list[Table]]


def _one_table(read: Callable[[Path, CameraChoice, list[str]], Table]) -> Reader:
    return lambda path, opening, notes: [read(path, opening.cameras, notes)]


_FOLDER_READERS: list[tuple[Callable[[Path], bool], Reader]] = [
    (is_lerobot, _one_table(read_lerobot)),
    (is_minari, _one_table(read_minari)),
    (is_causalverse, _one_table(read_causalverse)),
    (is_log, read_logs),
]


def find_reader(path: Path) -> Reader | None:
    """Return the reader of the data set at `path`, if there is one."""
    if not path.is_dir():
        return _one_table(read_hdf5) if is_hdf5(path) else read_logs if is_log(path) else None
    return next((reader for recognises, reader in _FOLDER_READERS if recognises(path)), None)
