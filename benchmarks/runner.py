"""Starts a worker for each job that has no outcome yet."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fingerprint import REPOSITORY
from benchmarks.outcomes import Cache, Outcome
from benchmarks.suites.suite import Job
from benchmarks.worker import Order

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
# A worker that hangs uses no CPU time, so the clock stops it after this many caps.
CLOCK_CAPS = 20


@dataclass(frozen=True)
class Runner:
    data: Path
    cache: Cache
    cap: int
    threads: int
    paper_scale: bool = False

    def run_family(self, jobs: Sequence[Job]) -> bool:
        """Run one method's jobs on a family until one is capped; return False if one fails."""
        for job in jobs:
            outcome = self.cache.get(job)
            if outcome is None or outcome.status == "failed":
                outcome = self._run(job)
                print(*job, _summary(outcome), file=sys.stderr)
            if outcome.status != "finished":
                return outcome.status == "capped"
        return True

    def _run(self, job: Job) -> Outcome:
        order = Order(
            job=job,
            data=self.data.resolve(),
            results=self.cache.folder.resolve(),
            code=self.cache.root.name,
            cap=self.cap,
            threads=self.threads,
            paper_scale=self.paper_scale,
        )
        threads = dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        try:
            worker = subprocess.run(
                [sys.executable, "-m", "benchmarks.worker", order.model_dump_json()],
                cwd=REPOSITORY,
                env=os.environ | threads | {"ELSEWISE_CACHE": str(self.cache.workshop)},
                capture_output=True,
                text=True,
                timeout=CLOCK_CAPS * self.cap,
            )
        except subprocess.TimeoutExpired:
            capped, message = False, "The worker stalled."
        else:
            if worker.returncode == 0 and (finished := self.cache.get(job)):
                return finished
            capped = worker.returncode == -signal.SIGXCPU
            message = "" if capped else f"Exit {worker.returncode}. {worker.stderr[-3000:]}"
        outcome = Outcome(
            status="capped" if capped else "failed",
            cap=self.cap,
            threads=self.threads,
            message=message,
        )
        self.cache.put(job, outcome)
        return outcome


def _summary(outcome: Outcome) -> str:
    if outcome.status != "finished":
        return f"{outcome.status} {outcome.message}"
    return ", ".join(f"{metric} {value:.3g}" for metric, value in outcome.scores[0].items())
