"""What every fit's flags say about its training: the seed, device, cap and checkpoint."""

import hashlib
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.model.world_model import WorldModel
from elsewise.training.progress import Progress

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer


@dataclass
class Training:
    """Makes a fit's one trainer when it is first needed: a graph of columns needs no torch."""

    seed: int
    device: str
    deadline: float
    checkpoint: Path | None
    resume: bool
    progress: Progress
    # Whether a GPU would pay.
    heavy: bool = False
    trainer: "Trainer | None" = None

    def trainer_for(self, fingerprint: str) -> "Trainer":
        from elsewise.training.checkpoint import Checkpoint
        from elsewise.training.devices import choose_device
        from elsewise.training.loop import Trainer

        if self.trainer is None:
            device = choose_device(self.device, self.heavy)
            checkpoint = Checkpoint(self.checkpoint, fingerprint)
            if self.resume:
                checkpoint.resume()
            self.trainer = Trainer(self.seed, device, self.deadline, checkpoint, self.progress)
        return self.trainer


def deadline_after(minutes: float | None) -> float:
    if minutes is not None and not minutes > 0:
        raise ElsewiseError(f"--minutes should be greater than 0, not {minutes!r}.")
    return time.monotonic() + 60 * (minutes or math.inf)


def fingerprint(description: str, episodes: Episodes, earlier: WorldModel | None = None) -> str:
    """Identify a fit, so that it never resumes from another's checkpoint."""
    digest = hashlib.sha256(description.encode())
    for array in (
        episodes.values,
        episodes.run_lengths,
        *(earlier._arrays.values() if earlier else ()),
    ):
        digest.update(np.ascontiguousarray(array).tobytes())
    digest.update("".join(ascii(footage.identity) for footage in episodes.footage).encode())
    return digest.hexdigest()
