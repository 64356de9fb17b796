"""Runs one job in a process of its own, so that its time and memory are its own too."""

import resource
import sys
import time
from pathlib import Path

from benchmarks.outcomes import Cache, Outcome
from benchmarks.suites import SUITES
from benchmarks.suites.suite import Bench, Job
from elsewise.core.record import Record


class Order(Record):
    """All that a worker is told."""

    job: Job
    data: Path
    results: Path
    # The fingerprint under which the outcome is expected.
    code: str
    cap: int
    threads: int
    paper_scale: bool


def work(order: Order) -> None:
    # Capping CPU time, not the clock, keeps a busy machine from counting against a method.
    for limit, value in (resource.RLIMIT_CPU, order.cap * order.threads), (resource.RLIMIT_CORE, 0):
        resource.setrlimit(limit, (value, resource.getrlimit(limit)[1]))
    suite, cache = SUITES[order.job.suite], Cache(order.results)
    if cache.root.name != order.code:
        sys.exit("The code has changed since the benchmark started. Start it again.")
    bench = Bench(order.data, cache.workshop, order.paper_scale)
    clock, cpu = time.perf_counter(), time.process_time()
    results = suite.measure(suite.methods[order.job.method].entry, order.job, bench)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cost = {
        "seconds": time.perf_counter() - clock,
        "cpu_seconds": time.process_time() - cpu,
        # macOS counts bytes, and Linux KiB.
        "peak_mib": peak / (2**20 if sys.platform == "darwin" else 2**10),
    }
    scores = tuple(result | cost for result in results)
    outcome = Outcome(status="finished", cap=order.cap, threads=order.threads, scores=scores)
    cache.put(order.job, outcome)


if __name__ == "__main__":
    work(Order.model_validate_json(sys.argv[1]))
