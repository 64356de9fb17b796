"""What the suites on speed share: their settings, clocks and recordings."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import polars as pl
from scipy import signal

from benchmarks import clips, workshop
from benchmarks.suites.suite import (
    FIRST_SYSTEM_SEED,
    HIDDEN_CAP,
    PERFORMANCE,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    system_seeds,
)
from elsewise.sim.worlds import Network, to_frame

CONTROLS = Network.controls
# Returns one set of scores for each of its method's labels.
Trial = Callable[[Job, Bench], list[Scores]]
Clock = Callable[[], float]
_CELLS_AT_ONCE = 20_000_000


def speed_suite(
    families: tuple[str, ...],
    methods: Mapping[str, Method[Trial]],
    tables: Mapping[str, Sequence[Heading]],
    threads: int = 1,
) -> Suite[Trial]:
    """Return a suite of the performance page. Each method is a trial, run on one instance."""
    return Suite(
        families,
        lambda family, data: system_seeds(1),
        methods,
        lambda trial, job, bench: trial(job, bench),
        tables,
        cap=HIDDEN_CAP,
        threads=threads,
        page=PERFORMANCE,
    )


def timed(work: Callable[[], Any], clock: Clock = time.perf_counter) -> tuple[float, Any]:
    """Return the seconds on the clock, and the result."""
    start = clock()
    result = work()
    return clock() - start, result


def median_seconds(
    work: Callable[[], object], repeats: int = 5, clock: Clock = time.perf_counter
) -> float:
    """One more run goes first, and pays for the imports."""
    work()
    return statistics.median(timed(work, clock)[0] for _ in range(repeats))


@contextmanager
def empty_cache(bench: Bench) -> Iterator[Path]:
    """Yield a scratch folder, which is also the cache of features."""
    bench.workshop.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(dir=bench.workshop) as scratch,
        mock.patch.dict("os.environ", ELSEWISE_CACHE=scratch),
    ):
        yield Path(scratch)


def network(variables: int) -> Network:
    """Return the simulated network that has this many variables, controls included."""
    return Network(FIRST_SYSTEM_SEED, variables - len(CONTROLS))


def network_log(bench: Bench, variables: int, episodes: int, steps: int) -> Path:
    path = bench.workshop / "logs" / f"network-{variables}-{episodes}x{steps}.parquet"
    return _made_apart(path, partial(_write_network, variables, episodes, steps))


def linear_log(bench: Bench, episodes: int, steps: int, noise: float) -> Path:
    """Return a chain u -> a -> b -> c beside an unrelated d, with this share of sensor noise."""
    path = bench.workshop / "logs" / f"chain-{episodes}x{steps}-{noise}.csv"
    return _made_apart(path, partial(_write_chain, episodes, steps, noise))


def _write_chain(episodes: int, steps: int, noise: float, path: Path) -> None:
    draw = partial(np.random.default_rng(FIRST_SYSTEM_SEED).standard_normal, episodes * steps)
    columns = {"u": (cause := draw())}
    for name, gain in zip("abcd", (0.6, 0.5, 0.4, 0), strict=True):
        cause = signal.lfilter([1], [1, -0.7], gain * np.roll(cause, 1) + 0.2 * draw())
        columns[name] = cause + noise * cause.std() * draw()
    table = pl.DataFrame(columns).with_columns(episode=pl.int_range(pl.len()) // steps)
    table.write_csv(path, float_precision=5)


def swing(bench: Bench, minutes: int) -> Path:
    """Return a clip of a swinging disc. Longer ones repeat its first two minutes."""
    path = bench.workshop / f"swing-{minutes}.mp4"
    if minutes <= 2:
        return _made_apart(path, partial(clips.write_swing, seconds=60 * minutes))
    return _made_apart(path, partial(clips.write_loop, source=swing(bench, 2), times=minutes // 2))


def _made_apart(path: Path, make: Callable[[Path], None]) -> Path:
    """Another process does the work, so that it is no part of this one's peak memory."""

    def apart(path: Path) -> None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(make, path).result()

    return workshop.once(path, apart)


def _write_network(variables: int, episodes: int, steps: int, path: Path) -> None:
    world, each = network(variables), max(1, _CELLS_AT_ONCE // (variables * steps))
    parts = []
    for first in range(0, episodes, each):
        values = world.simulate(min(each, episodes - first), steps, seed=first).values
        table = to_frame(values.astype("float32"), world.variables)
        parts.append(table.with_columns(pl.col("episode") + first))
    pl.concat(parts).write_parquet(path, compression="uncompressed")
