"""One reader for each kind of file, packed or not."""

import bz2
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from zlib_ng import gzip_ng, zlib_ng

from elsewise.core.errors import ElsewiseError, PastLimit, listing, unreadable
from elsewise.core.limits import MAX_CELLS
from elsewise.recordings.arrays import load_array, load_arrays, load_matlab
from elsewise.recordings.delimited import count_cells, text_grid
from elsewise.recordings.descriptions import without_descriptions
from elsewise.recordings.frames import arrays_table, frame_table, memory_table
from elsewise.recordings.header import SEARCHED_ROWS, grid_table
from elsewise.recordings.opening import (
    Opening,
    check_archive,
    check_bytes,
    checked,
    damaged,
    reading,
    scan,
)
from elsewise.recordings.table import Finder, Table, check_size, distinct_labels, natural_order
from elsewise.recordings.workbook import workbook_tables

TEXT = (".csv", ".tsv", ".txt")
# Wherever these are found, they are tables.
SUFFIXES = (*TEXT, ".xlsx", ".parquet", ".npz")
# These often hold something else, so in a folder they count only if nothing else does.
RARE_SUFFIXES = (".dat", ".lvm", ".tab", ".mat", ".npy", ".zip")
# zlib-ng unpacks twice as fast as zlib.
_PACKERS: dict[str, Callable[..., Any]] = {".gz": gzip_ng.open, ".bz2": bz2.open, ".xz": lzma.open}
_BROKEN: tuple[Any, ...] = (OSError, EOFError, lzma.LZMAError, zlib.error, zlib_ng.error)
_BINARY = (*SUFFIXES[3:], *RARE_SUFFIXES[3:])
_ALL = Opening()


def unpacked_name(path: Path) -> Path:
    """Return what a file is called once it is no longer compressed."""
    return path.with_suffix("") if path.suffix.lower() in _PACKERS else path


def is_junk(name: str) -> bool:
    """Say whether a file or folder is the operating system's, or is meant for people."""
    hidden = name.startswith((".", "~$", "__MACOSX"))
    return hidden or PurePosixPath(name).stem.casefold() in ("readme", "license")


def file_tables(
    path: Path, notes: list[str], finder: Finder = grid_table, opening: Opening = _ALL
) -> list[Table]:
    """Read a file by its suffix. One of no known suffix is text."""
    try:
        size = path.stat().st_size
        check_bytes(path, size)
        if size == 0:
            raise ElsewiseError(f"{path} is empty. Export it again.")
        tables = _read(path, notes, finder, opening)
    except OSError as error:
        raise unreadable(path, error) from error
    return [replace(table, label=table.label or path.stem) for table in tables]


def refuse_too_many_cells(paths: Sequence[Path], opening: Opening) -> None:
    """Count the cells of large texts first, as splitting them takes far more time and memory."""
    texts = [path for path in paths if unpacked_name(path).suffix.lower() not in _BINARY]
    sizes = {path: path.stat().st_size for path in texts if path.is_file()}
    if (
        sum(size * (1 if unpacked_name(path) == path else 1000) for path, size in sizes.items())
        < MAX_CELLS
    ):
        return
    cells = 0
    for path, size in sizes.items():
        check_bytes(path, max(size, _gzipped_size(path)))
        with _unless_damaged(), _PACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
            cells = count_cells(file, path, opening, cells)


def _gzipped_size(path: Path) -> int:
    """Return the unpacked size that a gzip file ends in (RFC 1952), or else 0.

    A cut-off file ends in anything, so the figure must agree with how its start unpacks.
    """
    if path.suffix.lower() != ".gz":
        return 0
    with suppress(OSError, zlib.error), path.open("rb") as file:
        start = file.read(2**16)
        ratio = len(zlib.decompressobj(wbits=31).decompress(start)) / max(len(start), 1)
        expected = ratio * (file.seek(-4, os.SEEK_END) + 4)
        stated = int.from_bytes(file.read(), "little")
        # The figure starts again at 4 GiB.
        stated += 2**32 * round((expected - stated) / 2**32)
        return stated if 0.8 * expected < stated < 1.25 * expected else 0
    return 0


def _read(path: Path, notes: list[str], finder: Finder, opening: Opening) -> list[Table]:
    suffix = path.suffix.lower()
    if suffix in _PACKERS:
        return _compressed(path, notes, finder, opening)
    if suffix == ".zip":
        return _archive(path, notes, finder, opening)
    if suffix == ".xlsx":
        return workbook_tables(path, notes, finder)
    if suffix == ".parquet":
        with reading(path, "Parquet"):
            check_size(str(path), 0, len(scan(path).collect_schema()))
            rows = scan(path).head(SEARCHED_ROWS) if opening.peek else scan(path)
            frame, _ = checked(rows, str(path))
        return [frame_table(frame.get_columns(), str(path), notes)]
    if suffix == ".npy":
        return [memory_table(load_array(path), str(path), notes)]
    if suffix in (".npz", ".mat"):
        arrays = load_arrays(path) if suffix == ".npz" else load_matlab(path, notes)
        return [arrays_table(arrays, str(path), notes)]
    try:
        grid, lines, separator = text_grid(path, opening)
        return [finder(str(path), grid, lines, notes, separator)]
    except ElsewiseError as error:
        if suffix in SUFFIXES + RARE_SUFFIXES or isinstance(error, PastLimit):
            raise
        raise ElsewiseError(
            f"{path} is not a kind of table that can be read. Use "
            f"{', '.join(SUFFIXES + RARE_SUFFIXES)}, a video such as .mp4, or a robot's .hdf5."
        ) from error


@contextmanager
def unpacking(shown: str, notes: list[str]) -> Iterator[tuple[Path, Callable[[str], str]]]:
    """Yield a folder for what is unpacked, which all messages call `shown`."""
    with TemporaryDirectory() as folder:

        def renamed(text: str) -> str:
            return text.replace(str(Path(folder, "_"))[:-1], shown)

        try:
            yield Path(folder), renamed
        except ElsewiseError as error:
            raise type(error)(renamed(str(error))) from error
        notes[:] = map(renamed, notes)


def _compressed(path: Path, notes: list[str], finder: Finder, opening: Opening) -> list[Table]:
    with unpacking(f"{path}: ", notes) as (folder, renamed):
        plain = folder / path.stem
        try:
            with _PACKERS[path.suffix.lower()](path) as packed, plain.open("wb") as file:
                while part := packed.read(2**22):
                    check_bytes(path, file.tell() + file.write(part))
        except _BROKEN as error:
            raise damaged(path, path.suffix, error) from error
        tables = file_tables(plain, notes, finder, opening)
        return [replace(table, name=renamed(table.name)) for table in tables]


def _archive(path: Path, notes: list[str], finder: Finder, opening: Opening) -> list[Table]:
    """Read the tables in a ZIP file as those of a folder."""
    check_archive(path, "ZIP")
    with unpacking(f"{path}/", notes) as (folder, renamed):
        with reading(path, "ZIP"), zipfile.ZipFile(path) as archive:
            names = sorted((n for n in archive.namelist() if n[-1] != "/"), key=natural_order)
            own = [n for n in names if not any(is_junk(p) or p == "truth" for p in n.split("/"))]
            usual, rare = (
                [name for name in own if PurePosixPath(name).suffix.lower() in suffixes]
                for suffixes in (SUFFIXES, RARE_SUFFIXES[:-1])
            )
            _count_members(archive, usual, path, opening)
            try:
                files = [Path(archive.extract(name, folder)) for name in usual or rare]
            except (RuntimeError, EOFError) as error:
                raise damaged(path, "ZIP", error) from error
        if not files:
            raise ElsewiseError(f"{path} holds no table. Unpack it, and pass the folder.")
        if skipped := [name for name in own if name not in (usual or rare)]:
            notes.append(
                f"In {path}, skipped as not tables: {listing(skipped)}. Unpack it to use them."
            )
        found = without_descriptions(
            files, lambda file, said: file_tables(file, said, finder, opening), notes
        )
        labels = distinct_labels(
            [table.label or "" for _, table in found], [file for file, _ in found]
        )
        return [
            replace(table, name=renamed(table.name), label=label)
            for (_, table), label in zip(found, labels, strict=True)
        ]


def _count_members(
    archive: zipfile.ZipFile, names: Sequence[str], path: Path, opening: Opening
) -> None:
    """Refuse too many cells of text before any is written to the disk."""
    texts = [name for name in names if PurePosixPath(name).suffix.lower() in TEXT]
    if sum(archive.getinfo(name).file_size for name in texts) < MAX_CELLS:
        return
    cells = 0
    for name in texts:
        with _unless_damaged(), archive.open(name) as file:
            cells = count_cells(file, path / name, opening, cells)


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """Let only a refusal for size through. Reading the file will say what else is wrong."""
    try:
        yield
    except PastLimit:
        raise
    except (ElsewiseError, RuntimeError, *_BROKEN):
        pass
