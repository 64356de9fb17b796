"""Progress and the time left, on stderr: a bar on a terminal, and else a rare line."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta

from elsewise.training.process_group import process_group

# Called with a stage's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]

_LINE_SECONDS = 30.0


@dataclass
class TimeLeft:
    """Words how far a stage is. Its pace counts from its first report, as it may be resumed."""

    stage: str = ""
    began: float = 0.0
    first: int = 0

    def __call__(self, stage: str, done: int, total: int, now: float) -> str:
        if stage != self.stage or done < self.first:
            self.stage, self.began, self.first = stage, now, done
        if done == self.first:
            return stage
        left = timedelta(seconds=round((now - self.began) * (total - done) / (done - self.first)))
        return f"{stage}: {done / total:.0%}, about {left} left"


_shown: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Work within other work shares its bar."""
    with nullcontext(outer) if (outer := _shown.get()) else _new_bar() as progress:
        token = _shown.set(progress)
        try:
            yield progress
        finally:
            _shown.reset(token)


@contextmanager
def _new_bar() -> Iterator[Progress]:
    estimate, said = TimeLeft(), time.monotonic()

    def line(stage: str, done: int, total: int) -> None:
        nonlocal said
        words = estimate(stage, done, total, now := time.monotonic())
        if now - said >= _LINE_SECONDS and process_group().is_main:
            print(f"progress: {words}", file=sys.stderr, flush=True)
            said = now

    from rich.console import Console

    if not ((console := Console(stderr=True)).is_terminal and process_group().is_main):
        yield line
        return
    import rich.progress

    columns = rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}")
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", visible=False)
        yield lambda stage, done, total: bar.update(
            task,
            visible=True,
            description=estimate(stage, done, total, time.monotonic()),
            completed=done,
            total=total,
        )
