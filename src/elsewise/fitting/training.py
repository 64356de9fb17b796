"""What every fit's flags say about its training: the seed, device, cap and checkpoint."""

import hashlib
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.headers import is_checkpoint
from elsewise.model.stored import StoredModel
from elsewise.model.world import WorldModel
from elsewise.storage.destination import Destination
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer


@dataclass
class Training:
    """Makes a fit's one trainer when it is first needed: a graph of columns needs no torch."""

    seed: int
    device: str
    deadline: float
    destination: Destination
    progress: Progress
    # As for `choose_device`.
    heavy: bool = False
    doubles: bool = True
    trainer: "Trainer | None" = None

    def trainer_for(self, fingerprint: str) -> "Trainer":
        from elsewise.training.checkpoint import Checkpoint
        from elsewise.training.devices import choose_device
        from elsewise.training.loop import Trainer

        if self.trainer is None:
            device = choose_device(self.device, self.heavy, self.doubles)
            checkpoint = Checkpoint(self.destination.checkpoint, fingerprint)
            if self.destination.resume:
                checkpoint.resume()
            elif process_group().size > 1:
                # A scheduler restarts a job with the very same command.
                with suppress(ElsewiseError):
                    checkpoint.resume()
            steps = {key: int(x) for key, x in checkpoint.tensors.items() if key.endswith("/step")}
            process_group().require_same(ascii((fingerprint, sorted(steps.items()))))
            self.trainer = Trainer(self.seed, device, self.deadline, checkpoint, self.progress)
        return self.trainer

    def finish(self, model: StoredModel) -> None:
        """Write the model, and keep the checkpoint only if there is training left to do."""
        process_group().wait()
        self.destination.save(model)
        checkpoint, unfinished = (
            self.destination.checkpoint,
            self.trainer and self.trainer.cut_short,
        )
        if checkpoint and process_group().is_main and not unfinished and is_checkpoint(checkpoint):
            checkpoint.unlink()


def deadline_after(minutes: float | None) -> float:
    if minutes is not None and not minutes > 0:
        raise ElsewiseError(f"--minutes should be greater than 0, not {minutes!r}.")
    return time.monotonic() + 60 * (minutes or math.inf)


def fingerprint(description: str, episodes: Episodes, earlier: WorldModel | None = None) -> str:
    """Identify a fit, so that it never resumes from another's checkpoint."""
    digest = hashlib.sha256(description.encode())
    stored = earlier._arrays if earlier else {}
    for array in episodes.values, episodes.run_lengths, *map(stored.__getitem__, sorted(stored)):
        digest.update(np.ascontiguousarray(array).tobytes())
    digest.update("".join(ascii(footage.identity) for footage in episodes.footage).encode())
    return digest.hexdigest()
