"""Gradient training of mechanisms, on single steps or on free runs."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.dynamics.mechanisms.adjustment import Adjustment
from elsewise.dynamics.mechanisms.judging import JUDGED_WINDOWS, log_error
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.rollout import recorded_noise, rollout
from elsewise.training.process_group import process_group
from elsewise.training.windows import Split, Windows

_ONE_IN = 2


class RolloutStage:
    """Lowers the error over `horizon` steps. With one step, each mechanism is judged by itself."""

    def __init__(
        self,
        name: str,
        adjustment: Adjustment,
        split: Split,
        horizon: int,
        steps: int,
        learning_rate: float,
        to_beat: float = np.inf,
    ) -> None:
        self.name, self.steps, self.learning_rate = name, steps, learning_rate
        self.adjustment, self.parameters = adjustment, adjustment.parameters
        self.horizon, self.to_beat = horizon, to_beat
        self.split, self.starts = split, split.training.starts(horizon)

    def loss(self, rng: np.random.Generator) -> Tensor:
        starts = rng.choice(self.starts, 64 if self.horizon > 1 else 256)
        # Some runs have a state held to its record, as a what-if may hold it. The other
        # mechanisms must then stand by themselves, and cannot lean on its errors.
        n_states = self.adjustment.base.scaling.n_states
        held = rng.integers(_ONE_IN * n_states, size=(len(starts), 1, 1)) == np.arange(n_states)
        starts, held = process_group().of_batch(starts), process_group().of_batch(held)
        errors = self._errors(
            self.split.training, starts, torch.as_tensor(held) if n_states > 1 else None
        )
        return log_error(errors).mean()

    def validate(self) -> Float[Tensor, " part"]:
        def measure(windows: Windows) -> Tensor:
            starts = windows.starts(self.horizon, JUDGED_WINDOWS if self.horizon > 1 else 2000)
            return log_error(self._errors(windows, starts))

        error = self.split.score(measure, self.horizon)
        return error if self.horizon == 1 else error.mean(dim=0, keepdim=True)

    def hopeless(self, progress: float, best: Float[Tensor, " part"]) -> bool:
        return progress >= 0.4 and float(best.mean()) > self.to_beat

    def result(self) -> Mechanisms:
        with torch.no_grad():
            return self.adjustment.apply().to("cpu", torch.float64)

    def _errors(
        self, windows: Windows, starts: Int[np.ndarray, " window"], held: Tensor | None = None
    ) -> Tensor:
        # The weights are summed in double precision; single is enough to run them.
        device = self.parameters["response"].device
        mechanisms = self.adjustment.apply().to(device, torch.float32)
        history, future = (x.to(device, torch.float32) for x in windows.cut(starts, self.horizon))
        n_states = mechanisms.scaling.n_states
        if self.horizon == 1:
            return recorded_noise(mechanisms, history, future)
        actual = future[..., :n_states]
        forced = None if held is None else torch.where(held.to(device), actual, torch.nan)
        return rollout(mechanisms, history, future[..., n_states:], forced=forced).states - actual
