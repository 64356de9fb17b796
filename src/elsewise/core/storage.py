"""Storing things. Writes are atomic: a reader sees the old file or the new one, never a part."""

import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from elsewise.core.errors import ElsewiseError

PathLike = str | os.PathLike[str]
Value = TypeVar("Value")
DRAFT = ".draft-"


@contextmanager
def writing(path: Path, remedy: str = "Free some space or pick another path.") -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ElsewiseError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error


def real(path: PathLike) -> Path:
    """Return where a path leads, whether or not anything is there. `resolve` raises on a loop."""
    return Path(os.path.realpath(path))


def is_stream(path: PathLike) -> bool:
    """Say whether this is a pipe, a terminal or the like, or where our own output is going."""
    with suppress(OSError):
        found = Path(path).stat()
        if stat.S_ISFIFO(found.st_mode) or stat.S_ISCHR(found.st_mode):
            return True
        return any(os.path.samestat(found, os.fstat(output)) for output in (1, 2))
    return False


def format_of(path: PathLike) -> str:
    """Return the suffix that names an output's format. A stream without one gets CSV."""
    return Path(path).suffix.lower() or ".csv" * is_stream(path)


def is_read_only(path: Path) -> bool:
    """The mode counts even for root, whom the system would let through."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def check_folder(folder: Path, name: object) -> None:
    """Refuse, under `name`, a folder that cannot be made or written in."""
    target = real(folder)
    nearest = next(path for path in (target, *target.parents) if os.path.lexists(path))
    if not nearest.is_dir() or is_read_only(nearest):
        raise ElsewiseError(
            f"Cannot write {name}: {nearest} is not a writable folder. Pick another path."
        )


def check_file(path: Path) -> None:
    """Refuse a file that cannot be written, or that is marked not to be."""
    if is_stream(path):
        return
    with writing(path, "Pick another path."):
        if os.path.lexists(target := real(path)):
            if not target.is_file():
                raise ElsewiseError(f"Cannot write {path}: it is not a file. Pick another path.")
            if is_read_only(target):
                raise ElsewiseError(
                    f"Cannot write {path}: it is read-only. Make it writable, or pick another path."
                )
        check_folder(target.parent, path)


def copy_mode(earlier: Path, new: Path) -> None:
    """Give a file the mode of the one that it replaces, and as far as allowed its owners."""
    # There may be no earlier file, and some file systems have no modes.
    with suppress(OSError):
        found = earlier.stat()
        if hasattr(os, "chown"):
            with suppress(OSError):
                os.chown(new, found.st_uid if os.geteuid() == 0 else -1, found.st_gid)
        new.chmod(stat.S_IMODE(found.st_mode))


@contextmanager
def atomic_file(path: PathLike, like: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if all goes well.

    A link keeps leading to the file, which keeps its mode, or takes that of `like`.
    """
    path = Path(path)
    check_file(path)
    with writing(path), _to_stream(path) if is_stream(path) else _to_file(path, like) as draft:
        yield draft


@contextmanager
def _to_file(path: Path, like: Path | None) -> Iterator[Path]:
    target = real(path)
    draft = target.with_name(f"{DRAFT}{uuid.uuid4().hex[:12]}{path.suffix}")
    earlier = like or target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # What replaces a private file is never open to others.
        draft.touch(0o600 if earlier.exists() else 0o666)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        copy_mode(earlier, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _to_stream(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, path.name))
        with draft.open("rb") as written, path.open("ab") as stream:
            shutil.copyfileobj(written, stream)


def write_text(path: PathLike, text: str, like: Path | None = None) -> None:
    """Write UTF-8 text atomically."""
    with atomic_file(path, like) as draft:
        draft.write_text(text, encoding="utf-8")


def first_bytes(path: Path, count: int) -> bytes:
    """Return how a file starts, by which to tell who wrote it, or nothing if it is no file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(count)
    return b""


def under(prefix: str, stored: Mapping[str, Value]) -> dict[str, Value]:
    """Return one part of a flat safetensors mapping, without its prefix."""
    return {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
