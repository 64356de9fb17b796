"""Tells the formats of robot data sets apart."""

from collections.abc import Callable
from pathlib import Path

from elsewise.recordings.table import Table
from elsewise.recordings.video.cameras import CameraChoice

Reader = Callable[[Path, CameraChoice, list[str]], Table]
_READERS: list[tuple[Callable[[Path], bool], Reader]] = []


def find_reader(path: Path) -> Reader | None:
    """Return the reader of the data set at `path`, if there is one."""
    return next((reader for recognises, reader in _READERS if recognises(path)), None)
