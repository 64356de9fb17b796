"""The one training loop. A method supplies stages; the loop adds stopping and resuming."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.storage import under
from elsewise.training.checkpoint import Checkpoint
from elsewise.training.progress import Progress

_VALIDATIONS = 20
_SAVE_SECONDS = 5.0


class Stage(Protocol):
    """Tensors to fit, and how to judge them."""

    name: str
    steps: int
    learning_rate: float
    parameters: dict[str, Tensor]

    def loss(self, rng: np.random.Generator) -> Tensor:
        """Return the loss on one batch, drawn with `rng` alone."""

    def validate(self) -> Float[Tensor, " part"]:
        """Return the held-out error: one number, or one per entry of the parameters' first axis."""

    def hopeless(self, progress: float, best: Float[Tensor, " part"]) -> bool:
        """Say whether to give up, with this share of the steps done."""


def _adam(parameters: list[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, betas=(0.9, 0.98))


@dataclass
class Trainer:
    """Runs the stages of one fit."""

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    # On the clock of `time.monotonic`.
    deadline: float = math.inf
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = lambda stage, done, total: None
    cut_short: bool = False

    def out_of_time(self) -> bool:
        self.cut_short = self.cut_short or time.monotonic() >= self.deadline
        return self.cut_short

    def sooner(self, share: float) -> "Trainer":
        """Return a trainer with the same checkpoint, and this share of the time that is left."""
        now = time.monotonic()
        return replace(self, deadline=now + share * (self.deadline - now))

    def pause_if_late(self) -> tuple[str, ...]:
        """If the deadline cut training short, leave a checkpoint and return a warning."""
        if not self.cut_short:
            return ()
        self.checkpoint.write()
        return ("Training stopped at the --minutes cap. --resume goes on from there.",)

    def train(
        self,
        stage: Stage,
        make_optimiser: Callable[[list[Tensor]], torch.optim.Optimizer] = _adam,
        after_step: Callable[[int, np.random.Generator], None] = lambda done, rng: None,
    ) -> Float[Tensor, " part"]:
        """Leave `stage` with its best parameters, and return their held-out error.

        What `after_step` changes belongs in the stage's parameters, so that it is checkpointed.
        """
        parameters = list(stage.parameters.values())
        optimiser = make_optimiser(parameters)
        saved = self.checkpoint.stage(stage.name)
        step, best = (
            _restore(saved, stage, optimiser)
            if saved
            else (0, {"error": _validate(stage), **_copies(stage.parameters)})
        )
        every, saved_at = max(1, stage.steps // _VALIDATIONS), time.monotonic()
        while step < stage.steps and not self.out_of_time():
            rise, fall = min(1, (step + 1) / 20), math.cos(math.pi / 2 * step / stage.steps) ** 2
            optimiser.param_groups[0]["lr"] = stage.learning_rate * rise * fall
            optimiser.zero_grad()
            # Seeded by the step, so a resumed fit sees the batches that an unbroken one would.
            rng = np.random.default_rng([self.seed, step, *stage.name.encode()])
            stage.loss(rng).backward()
            if torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
                optimiser.step()
            step += 1
            after_step(step, rng)
            if step % every and step < stage.steps:
                continue
            _keep_best(best, stage)
            if stage.hopeless(step / stage.steps, best["error"]):
                step = stage.steps
            self.progress(stage.name, step, stage.steps)
            if step == stage.steps or time.monotonic() - saved_at > _SAVE_SECONDS:
                self.checkpoint.save(stage.name, _snapshot(step, best, stage, optimiser))
                saved_at = time.monotonic()
        with torch.no_grad():
            for name, parameter in stage.parameters.items():
                parameter.copy_(best[name])
        return best["error"]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Give new networks weights that depend on `seed` alone, and spare the caller's generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _validate(stage: Stage) -> Tensor:
    with torch.no_grad():
        return stage.validate().nan_to_num(math.inf)


def _copies(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def _keep_best(best: dict[str, Tensor], stage: Stage) -> None:
    error = _validate(stage)
    better = error < best["error"]
    for name, now in {"error": error, **stage.parameters}.items():
        by_part = better.view([-1, *[1] * now.dim()][: now.dim()])
        best[name] = torch.where(by_part, now.detach(), best[name])


def _snapshot(
    step: int, best: dict[str, Tensor], stage: Stage, optimiser: torch.optim.Optimizer
) -> dict[str, Tensor]:
    state = {"step": torch.tensor(step)} | {f"best.{name}": value for name, value in best.items()}
    for name, parameter in stage.parameters.items():
        state[f"now.{name}"] = parameter
        state |= {f"adam.{name}.{key}": value for key, value in optimiser.state[parameter].items()}
    return _copies(state)


def _restore(
    saved: dict[str, Tensor], stage: Stage, optimiser: torch.optim.Optimizer
) -> tuple[int, dict[str, Tensor]]:
    state = optimiser.state_dict()
    for index, (name, parameter) in enumerate(stage.parameters.items()):
        parameter.data.copy_(saved[f"now.{name}"])
        if moments := under(f"adam.{name}.", saved):
            state["state"][index] = _copies(moments)
        device = parameter.device
    optimiser.load_state_dict(state)
    return int(saved["step"]), {
        name: value.to(device) for name, value in under("best.", saved).items()
    }
