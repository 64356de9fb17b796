"""One process of a team: runs a command of elsewise, and records its time and its traffic."""

import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from elsewise.cli import main
from elsewise.training.process_group import ProcessGroup, launched


def record(tally: Path, words: list[str]) -> None:
    # Imports take the same seconds however many processes there are.
    import accelerate  # noqa: F401

    counts, total = Counter[str](), ProcessGroup.total

    def counted(team: ProcessGroup, array: Any) -> Any:
        counts.update(exchanges=1, bytes=array.nbytes)
        return total(team, array)

    start = time.perf_counter()
    with mock.patch.object(ProcessGroup, "total", counted):
        main(words)
    if launched()[0] == 0:
        tally.write_text(json.dumps({"time": time.perf_counter() - start, **counts}))


if __name__ == "__main__":
    record(Path(sys.argv[1]), sys.argv[2:])
