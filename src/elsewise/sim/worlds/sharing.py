"""How simulations are shared among cores, and among processes."""

import io
from collections.abc import Callable, Generator, Sequence
from typing import Any

import polars as pl

from elsewise.core.extras import import_extra
from elsewise.training.process_group import process_group


def in_batches(
    work: Callable[..., list[Any]], items: Sequence[Any], size: int
) -> Generator[Any, None, None]:
    """Yield the results of this member's batches, in no order. Alone, it uses every core."""
    # joblib's workers neither inherit OpenGL by a fork nor run the caller's script again.
    joblib = import_extra("joblib")
    own = process_group().share(items)
    batches = [own[first : first + size] for first in range(0, len(own), size)]
    workers = max(1, min(joblib.cpu_count(), len(batches))) if process_group().size == 1 else 1
    parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    for results in parallel(map(joblib.delayed(work), batches)):
        yield from results


def gathered(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return every member's tables, end to end."""
    content = pl.concat(tables).write_ipc(None).getvalue() if tables else b""
    return pl.concat(
        pl.read_ipc(io.BytesIO(part)) for part in process_group().gather(content) if part
    )
