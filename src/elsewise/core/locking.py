"""One writer to a folder at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import check_folder, real, writing

LOCK = ".elsewise.lock"


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Make `folder`, and refuse it to others meanwhile. If nothing is written, nothing stays.

    The system holds the lock, so it ends with the process, however that ends.
    """
    check_folder(folder, folder)
    target = real(folder)
    made = list(takewhile(lambda path: not path.exists(), (target, *target.parents)))
    lock = FileLock(target / LOCK)
    with writing(folder):
        target.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ElsewiseError(
                f"Another fit, save or simulation is writing {folder}. Wait for it, or pick "
                "another `out`."
            ) from None
    try:
        yield
    finally:
        # Removed while still held, so that it is never the next writer's.
        with suppress(OSError):
            (target / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()
