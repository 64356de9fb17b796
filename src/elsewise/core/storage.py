"""Storing things. Writes are atomic: a reader sees the old file or the new one, never a part."""

import os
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
    except OSError as error:
        raise ElsewiseError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if all goes well."""
    path = Path(path)
    draft = path.parent / f"{DRAFT}{uuid.uuid4().hex[:12]}{path.suffix}"
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def under(prefix: str, stored: Mapping[str, Value]) -> dict[str, Value]:
    """Return one part of a flat safetensors mapping, without its prefix."""
    return {key.removeprefix(prefix): stored[key] for key in stored if key.startswith(prefix)}
