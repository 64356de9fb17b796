"""What every fit's flags say about its training: the seed, device, cap and checkpoint."""

import hashlib
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike
from elsewise.model.folder import CHECKPOINT, check_destination
from elsewise.model.world_model import WorldModel
from elsewise.training.progress import Progress
from elsewise.training.team import team

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer


class Savable(Protocol):
    def save(self, folder: PathLike, *, overwrite: bool = False) -> None: ...


@dataclass(frozen=True)
class Destination:
    """Where a fit writes its model, and its checkpoint until then."""

    checkpoint: Path | None = None
    resume: bool = False
    overwrite: bool = False

    @classmethod
    def checked(
        cls, out: PathLike | None, resume: bool, overwrite: bool, device: str
    ) -> "Destination":
        """Refuse a folder or a device that will not do, before any long work."""
        if device not in ("auto", "cpu"):
            from elsewise.training.devices import choose_device

            choose_device(device)
        if out is None:
            if resume:
                raise ElsewiseError("--resume needs the --out folder of the fit that was cut off.")
            return cls()
        checkpoint = Path(out) / CHECKPOINT
        overwrite = overwrite or (resume and checkpoint.exists())
        check_destination(checkpoint.parent, overwrite)
        return cls(checkpoint, resume, overwrite)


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
            elif team().size > 1:
                # A scheduler restarts a job with the very same command.
                with suppress(ElsewiseError):
                    checkpoint.resume()
            steps = {key: int(x) for key, x in checkpoint.tensors.items() if key.endswith("/step")}
            team().require_same(ascii((fingerprint, sorted(steps.items()))))
            self.trainer = Trainer(self.seed, device, self.deadline, checkpoint, self.progress)
        return self.trainer

    def finish(self, model: Savable) -> None:
        """Write the model, and keep the checkpoint only if there is training left to do."""
        team().wait()
        if (checkpoint := self.destination.checkpoint) is not None and team().leads:
            model.save(checkpoint.parent, overwrite=self.destination.overwrite)
            if not (self.trainer and self.trainer.cut_short):
                checkpoint.unlink(missing_ok=True)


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
