"""One fit as it runs: its folder, device, time cap, checkpoint and progress."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, warn
from elsewise.core.inputs import Inputs
from elsewise.core.options import RunOptions
from elsewise.core.ownership import is_checkpoint
from elsewise.core.settings import Settings
from elsewise.core.storage import PathLike
from elsewise.fitted.models import AnyFitted, FittedWorld
from elsewise.fitting.source import Source
from elsewise.model.stored import Page, StoredModel
from elsewise.storage.codecs import encode
from elsewise.storage.destination import Destination, model_destination
from elsewise.training.process_group import process_group
from elsewise.training.progress import Progress, progress_bar

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer

Model = TypeVar("Model", bound=StoredModel[Any])
UNNAMED = ("auto", "cpu")


@dataclass
class Run:
    """Makes the fit's one trainer when that is first needed: a graph of columns needs no torch."""

    seed: int = 0
    # As the user named it.
    device: str = "auto"
    # On the clock of `time.monotonic`.
    deadline: float = math.inf
    destination: Destination = field(default_factory=Destination)
    inputs: Inputs = ()
    progress: Progress = lambda stage, done, total: None
    _fingerprint: Callable[[], str] = str
    _placement: tuple[str, bool, bool] = ("auto", False, True)

    def prepare(
        self, fingerprint: Callable[[], str], device: str, heavy: bool, doubles: bool
    ) -> None:
        """Say what identifies the fit, and where it trains, as for `choose_device`."""
        self._fingerprint, self._placement = fingerprint, (device, heavy, doubles)
        if process_group().size > 1:
            process_group().require_same(fingerprint())

    @cached_property
    def trainer(self) -> "Trainer":
        from elsewise.training.checkpoint import Checkpoint
        from elsewise.training.devices import choose_device
        from elsewise.training.loop import Trainer

        device = choose_device(*self._placement)
        checkpoint = Checkpoint(self.destination.checkpoint, self._fingerprint())
        if self.destination.resume:
            checkpoint.resume()
        elif process_group().size > 1:
            # A scheduler restarts a job with the very same command.
            with suppress(ElsewiseError):
                checkpoint.resume()
        steps = {key: int(x) for key, x in checkpoint.tensors.items() if key.endswith("/step")}
        process_group().require_same(ascii(sorted(steps.items())))
        return Trainer(self.seed, device, self.deadline, checkpoint, self.progress)

    @property
    def cut_short(self) -> bool:
        return "trainer" in vars(self) and self.trainer.cut_short

    def pause_if_late(self) -> tuple[str, ...]:
        """If the cap cut training short, leave a checkpoint and return a warning."""
        if not self.cut_short:
            return ()
        self.trainer.checkpoint.write()
        return ("Training stopped at the `minutes` cap. `resume=True` goes on from there.",)

    def finish(self, kind: type[Model], fitted: AnyFitted, page: Page = None) -> Model:
        """Write the model, and keep the checkpoint only if there is training left to do."""
        process_group().wait()
        if self.destination.writes:
            self.progress("report", 0, 1)
            page = page() if callable(page) else page
            self.destination.save(fitted, page)
            checkpoint = self.destination.checkpoint
            if checkpoint and not self.cut_short and is_checkpoint(checkpoint):
                checkpoint.unlink()
        return kind(fitted, page, fitted_on=self.inputs)


@contextmanager
def running(
    options: RunOptions, seed: int, out: PathLike | None, inputs: Inputs, paged: bool = True
) -> Iterator[Run]:
    """Hold the folder `out` for a fit that reads `inputs`. A `paged` model has a report."""
    deadline = time.monotonic() + 60 * (options.minutes or math.inf)
    with (
        model_destination(out, options.resume, options.overwrite, inputs, paged) as destination,
        progress_bar() as progress,
    ):
        yield Run(seed, options.device, deadline, destination, inputs, progress)


def fingerprint(asked: object, episodes: Episodes, init: FittedWorld | None = None) -> str:
    """Identify a fit, so that it never resumes from another's checkpoint."""
    digest = hashlib.sha256(ascii((asked, episodes.layout)).encode())
    stored = encode(init) if init else {}
    for array in episodes.values, episodes.run_lengths, *map(stored.__getitem__, sorted(stored)):
        digest.update(np.ascontiguousarray(array).tobytes())
    digest.update("".join(ascii(footage.identity) for footage in episodes.footage).encode())
    return digest.hexdigest()


def require_device(name: str, doubles: bool = False) -> None:
    """Refuse a device that this machine lacks, or that lacks the `doubles` that are needed."""
    if name not in UNNAMED:
        from elsewise.training.devices import choose_device

        choose_device(name, doubles=doubles)


def training_device(
    name: str, settings: Settings, source: Source, earlier: FittedWorld | None
) -> str:
    """Return where states and mechanisms train, and say what a named GPU will not do."""
    if name in UNNAMED:
        return name
    from elsewise.observation.backbones.registry import is_network

    manifest = earlier.manifest if earlier else None
    kept = manifest.perception.backbone if manifest and manifest.perception else None
    backbone = is_network(kept.name if kept else source.settings.backbone)
    attends = manifest and manifest.dynamics and manifest.dynamics.kind == "attention"
    trains = source.kind in ("video", "tracks", "channels") or not (settings.graph_only or attends)
    if name == "mps" and trains and backbone:
        warn(
            [
                "`device='mps'` runs the backbone. The rest needs double precision, and "
                "trains on the processor."
            ]
        )
        return "cpu"
    if not (trains or backbone):
        raise ElsewiseError(
            f"`device='{name}'` would have nothing to do: the graph and hidden causes are found on "
            "the processor. Drop it."
        )
    require_device(name, trains)
    if settings.hidden:
        warn([f"Hidden causes train on the processor. `device='{name}'` does the other work."])
    return name if trains else "cpu"
