"""Time and memory as recordings grow wide and long."""

import json
import subprocess
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any
from unittest import mock

import numpy as np

import elsewise
from benchmarks import meter
from benchmarks.suites import timing
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores
from elsewise.sim import metrics

_SIDE = 3000


def wide(job: Job, bench: Bench) -> list[Scores]:
    """Only the large products are counted, so the share of the machine's rate is a floor."""
    log, matmul, operations = timing.network_log(bench, 500, 200, 500), np.matmul, Counter[Any]()

    def counted(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        product = matmul(left, right)
        # NumPy computes just half of a matrix times its own transpose.
        symmetric = left.ctypes.data == right.ctypes.data and left.strides == right.strides[::-1]
        operations[product.dtype] += (2 - symmetric) * product.size * left.shape[-1]
        return product

    with mock.patch("numpy.matmul", counted):
        fit = partial(elsewise.fit, log, controls=timing.CONTROLS, graph_only=True)
        seconds, model = timing.timed(fit)
    rates = {kind: _product_rate(kind) for kind in operations}
    least = sum(count / rates[kind] for kind, count in operations.items())
    return [
        {
            "time": seconds,
            "rate": operations.total() / seconds / 1e9,
            "machine": operations.total() / least / 1e9,
            "share": least / seconds,
            "auprc": _auprc(model),
        }
    ]


def _product_rate(kind: np.dtype) -> float:
    left, right = np.random.default_rng(0).normal(size=(2, _SIDE, _SIDE)).astype(kind)
    return 2 * _SIDE**3 / timing.median_seconds(lambda: left @ right, 3)


def _auprc(model: elsewise.WorldModel) -> float:
    world = timing.network(len(model.states) + len(model.controls))
    pairs = [(edge.cause, edge.effect) for edge in world.edges]
    truth = metrics.adjacency(pairs, world.variables, world.states)
    scores, place = np.zeros(truth.shape), {name: k for k, name in enumerate(world.variables)}
    for cause, effect, score in model.graph(all=True).table["cause", "effect", "score"].rows():
        scores[place[cause], place[effect]] = score
    return metrics.average_precision(truth, scores)


def _fit(bench: Bench, data: Any, **options: Any) -> Scores:
    with timing.empty_cache(bench) as scratch, warnings.catch_warnings(action="ignore"):
        return {"time": timing.timed(lambda: elsewise.fit(data, out=scratch / "m", **options))[0]}


def logs(job: Job, bench: Bench, episodes: int, steps: int, **options: Any) -> list[Scores]:
    log = timing.network_log(bench, 20, episodes, steps)
    return [_fit(bench, log, controls=timing.CONTROLS, **options)]


def _metered(*words: object) -> Scores:
    line = [sys.executable, meter.__file__, sys.executable, *map(str, words)]
    cost = json.loads(subprocess.run(line, capture_output=True, text=True, check=True).stdout)
    if cost["status"]:
        raise RuntimeError(f"This failed: {words}")
    return cost


def process(job: Job, bench: Bench, shape: tuple[int, int, float]) -> list[Scores]:
    """Short fits take turns with the yardstick three times, and the median counts."""
    log, runs = timing.linear_log(bench, *shape), []
    for _ in range(3 if shape[0] * shape[1] < 10_000 else 1):
        with timing.empty_cache(bench) as scratch:
            cost = _metered("-m", "elsewise", "fit", log, "--controls", "u", "--out", scratch / "m")
        runs.append(cost | {"ratio": cost["cpu"] / _metered("-c", "import torch")["cpu"]})
    return [sorted(runs, key=itemgetter("ratio"))[len(runs) // 2]]


def _linear(episodes: int, steps: int, noise: float = 0.0) -> Method[timing.Trial]:
    label = f"{episodes} x {steps:,} rows" + f", {noise:.0%} sensor noise" * bool(noise)
    trial = partial(process, shape=(episodes, steps, noise))
    return Method((label,), trial, families=("linear",))


def video(job: Job, bench: Bench, minutes: int) -> list[Scores]:
    return [_fit(bench, timing.swing(bench, minutes))]


def growth(job: Job, bench: Bench, shapes: tuple[tuple[int, int], ...]) -> list[Scores]:
    """Time what has no budget of steps, and so could grow faster than the data."""
    paths = [timing.network_log(bench, 20, *shape) for shape in shapes]
    stored = bench.workshop / "network-20-model"
    if not stored.exists():
        small = timing.network_log(bench, 20, 20, 500)
        elsewise.fit(small, controls=timing.CONTROLS, out=stored, minutes=0.2)
    model = elsewise.load(stored)
    works: list[Callable[..., Any]] = [
        partial(elsewise.read, controls=timing.CONTROLS),
        partial(elsewise.fit, controls=timing.CONTROLS, graph_only=True),
        partial(model.whatif, from_=20, do="u1+=1"),
    ]
    rows = []
    for work in works:
        small, large = (timing.median_seconds(partial(work, path), 1) for path in paths)
        rows.append({"small": small, "large": large, "ratio": large / small})
    return rows


def _method(label: str, trial: timing.Trial) -> Method[timing.Trial]:
    return Method((label,), trial, families=("long",))


def _growing(what: str, *shapes: tuple[int, int]) -> Method[timing.Trial]:
    labels = tuple(f"{work}, {what}" for work in ("`read`", "the graph", "`whatif`"))
    return Method(labels, partial(growth, shapes=shapes), families=("growth",))


SCALE = timing.speed_suite(
    ("wide", "linear", "long", "growth"),
    {
        "wide": Method(("elsewise",), wide, families=("wide",), threads=2),
        "short": _linear(1, 2000),
        "longer": _linear(1, 20_000),
        "many": _linear(10, 2000),
        "short_noisy": _linear(1, 2000, 0.1),
        "longer_noisy": _linear(1, 20_000, 0.1),
        "many_noisy": _linear(10, 2000, 0.1),
        "millions": _linear(200, 10_000),
        "streamed": _linear(2000, 10_000),
        "few_rows": _method("10,000 rows", partial(logs, episodes=20, steps=500)),
        "more_rows": _method("100,000 rows", partial(logs, episodes=20, steps=5000)),
        "parquet": _method("20 million rows", partial(logs, episodes=2000, steps=10_000)),
        "six_minutes": _method("6 minutes of video", partial(video, minutes=6)),
        "hour": _method("an hour of video", partial(video, minutes=60)),
        "rows": _growing("20 episodes of 200 and 2,000 rows", (20, 200), (20, 2000)),
        "episodes": _growing("100 and 1,000 episodes of 50 rows", (100, 50), (1000, 50)),
    },
    tables={
        "The graph of 500 variables and 100,000 rows from Parquet, on two cores": [
            Heading("seconds", "wide", "time", ".0f"),
            Heading("peak MiB", "wide", "peak_mib", ",.0f"),
            Heading("GFLOP/s", "wide", "rate", ".0f"),
            Heading("the machine's", "wide", "machine", ".0f"),
            Heading("share", "wide", "share", ".0%"),
            Heading("AUPRC", "wide", "auprc"),
        ],
        "A linear chain of five variables, from CSV to report, as a whole process": [
            Heading("CPU seconds", "linear", "cpu", ".1f"),
            Heading("over those of `import torch`", "linear", "ratio", ".1f"),
            Heading("peak MB", "linear", "megabytes", ",.0f"),
        ],
        "Whole fits with their report: 20 variables from Parquet, or 640x360 at 30 frames/s": [
            Heading("seconds", "long", "time", ".0f"),
            Heading("peak MiB", "long", "peak_mib", ",.0f"),
        ],
        "Ten times the data, with 20 variables": [
            Heading("seconds", "growth", "small", ".3f"),
            Heading("on ten times as much", "growth", "large", ".3f"),
            Heading("ratio", "growth", "ratio", ".1f"),
        ],
    },
)
