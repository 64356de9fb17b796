"""The folder that features are kept in: where it is, what is in use, and what goes first."""

import os
import re
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import DRAFT

MAX_BYTES = 10 * 1024**3
SUFFIX = ".features"
_STEM = re.compile(rf"[0-9a-f]{{32}}|{re.escape(DRAFT)}[0-9a-f]{{12}}")
# A draft that nobody has added to for this long was left by a process that died.
_ABANDONED_SECONDS = 24 * 3600


def cache_folder() -> Path:
    root = os.environ.get("ELSEWISE_CACHE") or platformdirs.user_cache_dir("elsewise", False)
    return Path(root).expanduser().absolute() / "features"


class Lease:
    """While this lives, no process removes these files. A lock shows that it still does."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        listed = folder / f"{uuid.uuid4().hex}.lease"
        lock = FileLock(listed.with_suffix(".lock"), thread_local=False)
        with _alone_in(folder):
            lock.acquire()
            weakref.finalize(self, lock.release)
            listed.write_text("\n".join(names), encoding="utf-8")


def trim(folder: Path) -> None:
    """Remove the files that were used longest ago, until the rest fit in `MAX_BYTES`."""
    with _alone_in(folder):
        leased, files = _leased(folder), []
        for path in _ours(folder, SUFFIX):
            # Another process may be renaming its draft.
            with suppress(FileNotFoundError):
                status = path.stat()
                if not path.name.startswith(DRAFT):
                    files.append((status.st_mtime, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        excess = sum(size for _, size, _ in files) - MAX_BYTES
        for _, size, path in sorted(files):
            if excess > 0 and path.name not in leased:
                path.unlink(missing_ok=True)
                excess -= size


def _ours(folder: Path, suffix: str) -> Iterator[Path]:
    """`ELSEWISE_CACHE` may name a folder in which the user keeps features too."""
    return (path for path in folder.glob(f"*{suffix}") if _STEM.fullmatch(path.stem))


def _leased(folder: Path) -> set[str]:
    """Return the names that living leases hold, and clear the other leases away."""
    names = set()
    for listed in _ours(folder, ".lease"):
        try:
            with FileLock(listed.with_suffix(".lock"), timeout=0):
                listed.unlink()
            listed.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            names |= set(listed.read_text(encoding="utf-8").split())
    return names


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "folder.lock"):
            yield
    except OSError as error:
        raise ElsewiseError(
            f"Cannot keep features in {folder}: {error.strerror or error}. "
            "Set ELSEWISE_CACHE to a folder that you can write to, with room to spare."
        ) from error
