"""The files and folders that a command reads. It writes neither over them nor into them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike, real

Inputs = tuple[Path, ...]
_Identity = tuple[int, int]


def inputs_of(*given: Any) -> Inputs:
    """Return the paths behind whatever a user passed as data. Frames and arrays have none."""
    return tuple(dict.fromkeys(_paths(given)))


def spare_inputs(out: PathLike, inputs: Inputs) -> None:
    """Refuse an output that is one of the inputs or lies in one, by whatever path or link."""
    target = real(out)
    own, around = _identity(out) or _identity(target), set(map(_identity, target.parents)) - {None}
    shared = own is not None and target.is_file() and target.stat().st_nlink > 1
    for given in inputs:
        inside = _aliases(given, shared, {real(given)}) if os.path.isdir(given) else ()  # noqa: PTH112
        for path in given, *inside:
            # A link that leads nowhere yet has no identity, but would lead to the output.
            found = _identity(path)
            if found == own if found else path != given and real(path) == target:
                raise ElsewiseError(
                    f"Cannot write {out}: it is {path}, which is an input. Pick another path."
                )
            if found in around:
                raise ElsewiseError(
                    f"Cannot write {out}: it lies in {path}, which is an input. "
                    "Pick a path outside that folder."
                )


def _paths(given: Iterable[Any]) -> Iterator[Path]:
    for source in given:
        if isinstance(source, str | os.PathLike):
            yield Path(source).absolute()
        elif isinstance(source, Episodes):
            yield from source.sources
        elif isinstance(source, list | tuple):
            yield from _paths(source)


def _identity(path: PathLike) -> _Identity | None:
    try:
        found = Path(path).stat()
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino


def _aliases(folder: Path, every_file: bool, seen: set[Path]) -> Iterator[Path]:
    """Yield what in a folder may also lie elsewhere: its links, or for hard ones `every_file`."""
    try:
        with os.scandir(folder) as listed:
            entries = list(listed)
    except (OSError, ValueError):
        return
    for entry in entries:
        if entry.is_symlink():
            # A link back up would make an input of everything around the folder.
            if (end := real(entry)) not in seen and end not in real(folder).parents:
                seen.add(end)
                yield Path(entry)
                yield from _aliases(Path(entry), every_file, seen)
        elif entry.is_dir():
            yield from _aliases(Path(entry), every_file, seen)
        elif every_file:
            yield Path(entry)
