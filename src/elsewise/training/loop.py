"""The one training loop. A method supplies stages; the loop adds stopping and resuming."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.storage import under
from elsewise.training.checkpoint import Checkpoint
from elsewise.training.process_group import process_group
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
        """Return the loss on one batch, drawn with `rng` alone.

        A loss that is a mean over its batch may keep just `process_group().of_batch` of it.
        """

    def validate(self) -> Float[Tensor, " part"]:
        """Return the held-out error: one number, or one per entry of the parameters' first axis."""


def _adam(parameters: list[Tensor]) -> torch.optim.Optimizer:
    # On a processor, the default is a dozen small operations for each tensor.
    return torch.optim.Adam(parameters, betas=(0.9, 0.98), fused=parameters[0].is_cpu or None)


@dataclass
class Trainer:
    """Runs the stages of one fit."""

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    # On the clock of `time.monotonic`.
    deadline: float = math.inf
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = lambda stage, done, total: None
    # Its own deadline has stopped it.
    late: bool = False
    _branches: list["Trainer"] = field(default_factory=list)

    @property
    def cut_short(self) -> bool:
        """Whether the cap left any training undone, here or in a trainer made from this one."""
        return self.late or any(branch.cut_short for branch in self._branches)

    def out_of_time(self) -> bool:
        if self.deadline < math.inf:
            self.late = self.late or process_group().anyone(time.monotonic() >= self.deadline)
        return self.late

    def sooner(self, share: float) -> "Trainer":
        """Return a trainer with the same checkpoint, and this share of the time that is left."""
        now = time.monotonic()
        return self._branch(deadline=now + share * (self.deadline - now))

    def onward(self) -> "Trainer":
        """Return the trainer of what is built on all that came before.

        If any of that is unfinished, nothing more is checkpointed: resuming will change it.
        """
        return self._branch(checkpoint=Checkpoint()) if self.cut_short else self

    def _branch(self, **changes: Any) -> "Trainer":
        self._branches.append(replace(self, _branches=[], **changes))
        return self._branches[-1]

    def train(
        self,
        stage: Stage,
        make_optimiser: Callable[[list[Tensor]], torch.optim.Optimizer] = _adam,
        after_step: Callable[[int, np.random.Generator], None] = lambda done, rng: None,
        give_up: Callable[[float, Tensor], bool] = lambda progress, best: False,
    ) -> Float[Tensor, " part"]:
        """Leave `stage` with its best parameters, and return their held-out error.

        What `after_step` changes belongs in the stage's parameters, so that it is checkpointed.
        `give_up` is told the share of the steps that is done, and the best error so far.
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
            for parameter in parameters:
                parameter.grad = None
            # Seeded by the step, so a resumed fit sees the batches that an unbroken one would.
            rng = np.random.default_rng([self.seed, step, *stage.name.encode()])
            stage.loss(rng).backward()
            if process_group().size > 1:
                _average(parameters)
                # Parts of a batch may differ in size, and so have drawn different amounts.
                rng = np.random.default_rng([self.seed, step])
            if _clip(parameters):
                optimiser.step()
            step += 1
            after_step(step, rng)
            if step % every and step < stage.steps:
                continue
            _keep_best(best, stage)
            if give_up(step / stage.steps, best["error"]):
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


def _clip(parameters: list[Tensor]) -> bool:
    """Shorten the gradient to a length of 1, and say whether it is finite.

    `clip_grad_norm_` takes as long as a small network's forward pass.
    """
    gradients = [x.grad for x in parameters if x.grad is not None]
    length = float(torch.stack([*map(torch.linalg.vector_norm, gradients)]).norm())
    if length > 1:
        for gradient in gradients:
            gradient.div_(length)
    return math.isfinite(length)


@torch.no_grad()
def _average(parameters: list[Tensor]) -> None:
    """Average all processes' gradients, and a loss's running figures, in one exchange."""
    kept = [x for x in parameters if x.is_floating_point()]
    parts = [x if not x.requires_grad else 0 * x if x.grad is None else x.grad for x in kept]
    reached = parts[0].new_tensor([x.grad is not None for x in kept])
    flat = torch.cat([part.flatten().to(reached.device) for part in (*parts, reached)])
    *means, reached = (process_group().total(flat) / process_group().size).split(
        [*map(Tensor.numel, kept), len(kept)]
    )
    for x, mean, moves in zip(kept, means, reached.tolist(), strict=True):
        if not x.requires_grad:
            x.copy_(mean.view_as(x))
        elif moves:
            x.grad = torch.empty_like(x).copy_(mean.view_as(x))


def _validate(stage: Stage) -> Tensor:
    """The leader's figure counts, so that all members decide alike."""
    with torch.no_grad():
        error = stage.validate().nan_to_num(math.inf)
    return process_group().total(error if process_group().is_main else torch.zeros_like(error))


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
