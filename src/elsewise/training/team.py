"""The processes that share one command under torchrun. Alone, a process is a team of one.

Every member runs the same code on the same recordings, and so reaches each exchange together.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np

from elsewise.core.errors import ElsewiseError

Items = TypeVar("Items", bound=Sequence[Any] | np.ndarray)
# One member may be busy for hours with a long video, or with the report.
_PATIENCE = timedelta(hours=24)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    # Accelerate's `PartialState`.
    state: Any = None

    @property
    def leads(self) -> bool:
        """Whether this is the one member that writes and prints."""
        return self.rank == 0

    def share(self, items: Items) -> Items:
        """Return this member's part of some work. It may be empty."""
        return items[self.rank :: self.size]  # type: ignore[return-value]

    def of_batch(self, batch: Items) -> Items:
        """Return this member's part of a batch whose loss is a mean. It is never empty."""
        return self.share(batch) if len(batch) >= self.size else batch

    def total(self, array: Any) -> Any:
        """Return the sum of every member's array or tensor."""
        if self.size == 1:
            return array
        import torch

        plain = not isinstance(array, torch.Tensor)
        own = torch.as_tensor(array)
        summed = own.to(self.state.device, copy=not plain).contiguous()
        try:
            torch.distributed.all_reduce(summed)
        except RuntimeError as error:
            raise ElsewiseError(
                "Another process of this job has stopped. Run the same command again to resume."
            ) from error
        return summed.cpu().numpy() if plain else summed.to(own.device)

    def anyone(self, holds: bool) -> bool:
        return bool(self.total(np.array([int(holds)]))[0])

    def wait(self) -> None:
        self.anyone(False)

    def require_same(self, digest: str, complaint: str) -> None:
        """Refuse to go on unless every member has this hexadecimal `digest`."""
        own = np.array([int(digest[:10], 16)])
        if self.anyone(self.total(own.copy())[0] != self.size * own[0]):
            raise ElsewiseError(complaint)


_team = Team()


def team() -> Team:
    return _team


def launched() -> tuple[int, int]:
    """Return the rank that torchrun gave this process, and how many it started."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def _as(members: Team) -> Iterator[None]:
    global _team
    before, _team = _team, members
    try:
        yield
    finally:
        _team = before


def alone() -> Any:
    """Work without exchanges for a while, on something that only this member does."""
    return _as(Team())


@contextmanager
def together(on_cpu: bool) -> Iterator[None]:
    """Join the processes that torchrun started, if it started several."""
    if launched()[1] == 1:
        yield
        return
    import torch
    from accelerate import PartialState

    # Unless it is told that it is on processors, each process silently works alone.
    state = PartialState(cpu=on_cpu or not torch.cuda.is_available(), timeout=_PATIENCE)
    try:
        with _as(Team(state.process_index, state.num_processes, state)):
            yield
            team().wait()
    finally:
        state.destroy_process_group()
