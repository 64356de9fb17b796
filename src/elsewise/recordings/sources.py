"""Whatever the user passed, as a flat list of tables."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from elsewise.core.errors import ElsewiseError, listing
from elsewise.recordings.files import SUFFIXES, file_tables
from elsewise.recordings.frames import memory_table
from elsewise.recordings.table import Table, check_size, natural_order

# Where simulated recordings keep their answers, which a fit must not see.
_TRUTH = "truth"


def flatten(sources: Sequence[Any]) -> list[Any]:
    """Open up lists of sources. A list of numbers is a row, so a list of those is one source."""
    flat = []
    for source in sources:
        if isinstance(source, list | tuple) and not _is_rows(source):
            flat += flatten(source)
        else:
            flat.append(source)
    return flat


def _is_rows(source: Sequence[Any]) -> bool:
    first = source[0] if source else None
    return isinstance(first[0] if isinstance(first, list | tuple) and first else first, int | float)


def load_tables(sources: Sequence[Any], notes: list[str]) -> list[Table]:
    """Read every source, and give each table a label of its own."""
    if not sources:
        raise ElsewiseError("No recordings were given. Pass a file, a folder or a data frame.")
    tables: list[Table] = []
    paths: list[Path | None] = []
    said: list[str] = []
    cells = 0
    for position, source in enumerate(sources):
        files = _files(Path(source), notes) if isinstance(source, str | os.PathLike) else [None]
        for path in files:
            name = "the data" if len(sources) == 1 else f"source {position}"
            for table in file_tables(path, said) if path else [memory_table(source, name, said)]:
                if table.cells.is_empty():
                    raise ElsewiseError(f"{table.name} has no rows of data. Check the export.")
                cells += table.cells.height * table.cells.width
                check_size("The data", cells, 1)
                tables.append(table)
                paths.append(path)
    notes += _one_of_each_kind(said)
    labels = _distinct_labels(tables, paths)
    return [replace(table, label=label) for table, label in zip(tables, labels, strict=True)]


def _files(path: Path, notes: list[str]) -> Sequence[Path | None]:
    skipped: list[Path] = []
    try:
        if not path.is_dir():
            return [path]
        files = list(_walk(path, skipped))
    except OSError as error:
        raise ElsewiseError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not files:
        raise ElsewiseError(
            f"The folder {path} holds no recordings. Give it {', '.join(SUFFIXES)} files."
        )
    if skipped:
        names = [entry.relative_to(path).as_posix() for entry in skipped]
        notes.append(f"In {path}, skipped as not recordings: {listing(names)}.")
    return files


def _walk(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name)):
        stem = entry.stem.casefold()
        if entry.name.startswith((".", "~$", "__MACOSX")) or stem in ("readme", "license"):
            skipped.append(entry)
        elif entry.is_dir() and stem != _TRUTH and not entry.is_symlink():
            yield from _walk(entry, skipped)
        elif entry.is_file() and entry.suffix.lower() in SUFFIXES:
            yield entry
        else:
            skipped.append(entry)


def _distinct_labels(tables: list[Table], paths: list[Path | None]) -> list[str]:
    """Name tables by file, then by folder and file, then by position, as far as is needed."""
    plain = [table.label or str(position) for position, table in enumerate(tables)]
    with_folder = [
        f"{path.absolute().parent.name}/{label}" if path else label
        for label, path in zip(plain, paths, strict=True)
    ]
    for labels in (plain, with_folder):
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label}#{position}" for position, label in enumerate(plain, start=1)]


def _one_of_each_kind(notes: list[str]) -> list[str]:
    """Sum up the notes that file after file earns."""
    kinds: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        # Paths, counts and quoted names vary within a kind; its plain words don't.
        kind = " ".join(word for word in note.split() if word.isalpha() and word.islower())
        kinds.setdefault(kind, []).append(note)
    return [
        first + (f" Likewise in {len(rest):,} more." if rest else "")
        for first, *rest in kinds.values()
    ]
