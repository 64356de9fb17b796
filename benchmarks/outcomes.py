"""What became of each run, kept as one JSON file so that a slow peer runs only once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from benchmarks.fingerprint import fingerprint
from benchmarks.suites.suite import Job, Scores
from elsewise.core.record import Record
from elsewise.core.storage import write_text


class Outcome(Record):
    status: Literal["finished", "capped", "failed"]
    cap: int
    threads: int
    # One set per label, each with the run's seconds, cpu_seconds and peak_mib.
    scores: tuple[Scores, ...] = ()
    message: str = ""


@dataclass(frozen=True)
class Cache:
    """All that one version of the code made. Another version starts with nothing."""

    folder: Path

    @cached_property
    def root(self) -> Path:
        return self.folder.resolve() / fingerprint(self.folder)

    @property
    def workshop(self) -> Path:
        """Where runs keep their recordings, features and fits."""
        return self.root / "workshop"

    def get(self, job: Job) -> Outcome | None:
        path = self._path(job)
        return Outcome.model_validate_json(path.read_bytes()) if path.is_file() else None

    def put(self, job: Job, outcome: Outcome) -> None:
        write_text(self._path(job), outcome.model_dump_json(indent=2))

    def family(self, suite: str, method: str, family: str) -> list[Outcome]:
        """Return a method's outcomes on all instances and seeds of a family."""
        paths = self._family_paths(suite, method, family)
        return [Outcome.model_validate_json(path.read_bytes()) for path in paths]

    def forget(self, suite: str, method: str, family: str) -> None:
        for path in self._family_paths(suite, method, family):
            path.unlink()

    def _family_paths(self, suite: str, method: str, family: str) -> list[Path]:
        return sorted((self.root / suite / method / family).glob("*.seed*.json"))

    def _path(self, job: Job) -> Path:
        name = f"{job.instance}.seed{job.seed}.json"
        return self.root / job.suite / job.method / job.family / name
