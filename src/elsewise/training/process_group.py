"""The processes that share one command under torchrun. Alone, a process is a group of one.

Every member runs the same code on the same recordings, and so reaches each exchange together.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from elsewise.core.errors import ElsewiseError

if TYPE_CHECKING:
    from torch import Tensor

Items = TypeVar("Items", bound=Sequence[Any] | np.ndarray)
# One member may be busy for hours with a long video, or with the report.
_PATIENCE = timedelta(hours=24)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1
    # Accelerate's `PartialState`.
    state: Any = None

    @property
    def is_main(self) -> bool:
        """Whether this is the one member that writes and prints."""
        return self.rank == 0

    def share(self, items: Items) -> Items:
        """Return this member's part of some work. It may be empty."""
        return items[self.rank :: self.size]  # type: ignore[return-value]

    def of_batch(self, batch: Items, least: int = 1) -> Items:
        """Return this member's part of a batch whose loss is a mean.

        Where parts would be smaller than `least`, several members take the same one.
        """
        parts = max(1, min(self.size, len(batch) // least))
        return batch[self.rank % parts :: parts]  # type: ignore[return-value]

    def total(self, array: Any) -> Any:
        """Return the sum of every member's array or tensor, which may be overwritten."""
        if self.size == 1:
            return array
        import torch

        own = torch.as_tensor(array)
        summed = own.to(self.state.device).contiguous()
        try:
            torch.distributed.all_reduce(summed)
        except RuntimeError as error:
            raise ElsewiseError(
                "Another process of this job has stopped. Run the same command again to resume."
            ) from error
        return summed.to(own.device) if own is array else summed.cpu().numpy()

    def log_of_mean(self, own: "Tensor") -> "Tensor":
        """Return a loss whose mean over the members has the gradient of the log of their mean."""
        if self.size == 1 or not own.requires_grad:
            return own.log()
        mean = self.total(own.detach().clone()) / self.size
        return mean.log() + own / mean - 1

    def gather(self, content: bytes) -> list[bytes]:
        """Return every member's `content`, by rank."""
        lengths = self.total(len(content) * (np.arange(self.size) == self.rank))
        whole = np.zeros(lengths.sum(), np.uint8)
        np.split(whole, lengths.cumsum())[self.rank][:] = np.frombuffer(content, np.uint8)
        return [part.tobytes() for part in np.split(self.total(whole), lengths.cumsum()[:-1])]

    def from_main(self, text: str) -> str:
        return self.gather(text.encode() * self.is_main)[0].decode()

    def anyone(self, holds: bool) -> bool:
        return bool(self.total(np.array([int(holds)]))[0])

    def wait(self) -> None:
        self.anyone(False)

    def require_same(self, text: str) -> None:
        if len(set(self.gather(text.encode()))) > 1:
            raise ElsewiseError(
                "The processes see different data, flags or checkpoints. Give each the same "
                "command, on a file system that they share."
            )


_team = ProcessGroup()


def process_group() -> ProcessGroup:
    return _team


def launched() -> tuple[int, int]:
    """Return the rank that torchrun gave this process, and how many it started."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@contextmanager
def distributed(on_cpu: bool) -> Iterator[None]:
    """Join the processes that torchrun started, if it started several."""
    global _team
    if launched()[1] == 1:
        yield
        return
    import torch
    from accelerate import PartialState

    # NCCL needs a GPU for each process. Unless it is told of processors, each silently works alone.
    crowded = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count()
    state = PartialState(cpu=on_cpu or crowded, timeout=_PATIENCE)
    _team = ProcessGroup(state.process_index, state.num_processes, state)
    try:
        yield
        _team.wait()
    finally:
        _team = ProcessGroup()
        state.destroy_process_group()
