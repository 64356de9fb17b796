"""Fits mechanisms: a closed form first, then each learned part that held-out free runs reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.dynamics.mechanisms.adjustment import Adjustment
from elsewise.dynamics.mechanisms.equations import with_memory, with_units
from elsewise.dynamics.mechanisms.judging import (
    JUDGED_WINDOWS,
    ROUNDING,
    choose_horizon,
    judge,
    log_error,
    one_step,
)
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.mechanisms.starts import Start
from elsewise.dynamics.rollout import recorded_noise, rollout
from elsewise.training.loop import Trainer
from elsewise.training.process_group import process_group
from elsewise.training.windows import Split, Windows

_ONE_IN = 2
_UNITS, _CELLS = 16, 2
_LEARNING_RATE = 0.015
_LEAST_ROWS_TO_LEARN = 300
# Falls in log error. Training on free runs bends a mechanism towards the average future, so it
# must bring a clear one; a start that is far behind will not catch up.
_SMALL_GAIN, _CLEAR_GAIN, _FAR_BEHIND = 0.01, 0.03, 1.0
_SURE_GAIN = 0.15
_PAIRS = 24
# The same rows chose the terms and units, which a bootstrap of the weights alone leaves out.
_CHOSEN = 1.3
_BLOCKS = 48
_MOST_ROWS = 24_000
_RIDGE = 1e-9
_TRIAL_WINDOWS, _TRIAL_STEPS = 12, 64
# A variant with this many times the squared error is wild.
_WILD, _SHRINKINGS = 2.0, 5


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


@dataclass(frozen=True)
class Candidate:
    """Mechanisms that have seen only the training rows, with their held-out error."""

    mechanisms: Mechanisms
    on_free_runs: bool = False
    # Set while it is still a closed form.
    start: Start | None = None
    error: float = np.inf


class MechanismFit:
    """Keeps the best candidate so far."""

    def __init__(self, starts: Sequence[Candidate], split: Split, trainer: Trainer) -> None:
        """Pick a start. Later ones are plainer, and win only by a clear gain."""
        self.split, self.trainer = split, trainer
        self.generator = torch.Generator().manual_seed(trainer.seed)
        self.horizon = max(choose_horizon(start.mechanisms, split) for start in starts)
        candidates = [self._judged(start) for start in starts]
        self.best, self.plainest = candidates[0], candidates[-1]
        for candidate in candidates[1:]:
            self._offer(candidate, _CLEAR_GAIN)
        self.first = self.best

    def learn(self) -> None:
        """Try each learned part in turn."""
        exact = self.best.error < np.log(10 * ROUNDING)
        if exact or len(self.split.training.rows) < _LEAST_ROWS_TO_LEARN:
            return
        horizon, plainest = self.horizon, self.plainest
        # The best of many looks at few held-out windows gains about this much by luck.
        windows = len(self.split.held_out.rows) / horizon * plainest.mechanisms.scaling.n_states
        luck = min(_SURE_GAIN, windows**-0.5)
        clear = max(_CLEAR_GAIN, luck)
        if horizon > 1 and self._try("free runs", self.first.mechanisms, horizon, 200, clear):
            # Products may only have made up for a poor linear fit, and they extrapolate worse.
            if plainest is not self.first and plainest.error < self.first.error + _FAR_BEHIND:
                self._try("linear free runs", plainest.mechanisms, horizon, 200, -_CLEAR_GAIN)
        else:
            self._try("units", self._with_units(), 1, 500, max(_SMALL_GAIN, luck / 2))
        if horizon > 1:
            self._try("memory", with_memory(self._with_units(), _CELLS), horizon, 300, clear)

    def on_all_rows(self, candidate: Candidate) -> Mechanisms:
        """Return a candidate's mechanisms, now fitted to the held-out rows too."""
        everything = self.split.everything
        if self.trainer.out_of_time():
            return candidate.mechanisms
        if candidate.start is not None:
            return candidate.start.fitted_to(everything)
        horizon = self.horizon if candidate.on_free_runs else 1
        split = replace(self.split, training=everything, held_out=everything)
        adjustment = self._adjustment(candidate.mechanisms)
        stage = RolloutStage(
            f"all rows, {horizon} ahead",
            adjustment,
            split,
            horizon,
            150,
            _LEARNING_RATE / 2,
        )
        self.trainer.train(stage)
        return stage.result()

    def _try(
        self, name: str, mechanisms: Mechanisms, horizon: int, steps: int, gain: float
    ) -> bool:
        if self.trainer.out_of_time():
            return False
        # A stage is given up early unless it is on its way to the gain.
        to_beat = self.best.error - min(gain / 3, 3 * gain) if horizon > 1 else np.inf
        adjustment = self._adjustment(mechanisms)
        stage = RolloutStage(name, adjustment, self.split, horizon, steps, _LEARNING_RATE, to_beat)
        self.trainer.train(stage, give_up=stage.hopeless)
        return self._offer(self._judged(Candidate(stage.result(), horizon > 1)), gain)

    def _judged(self, candidate: Candidate) -> Candidate:
        return replace(candidate, error=judge(candidate.mechanisms, self.split, self.horizon))

    def _offer(self, candidate: Candidate, gain: float) -> bool:
        if better := candidate.error < self.best.error - gain:
            self.best = candidate
        return better

    def _with_units(self) -> Mechanisms:
        return with_units(self.best.mechanisms, _UNITS, self.generator)

    def _adjustment(self, mechanisms: Mechanisms) -> Adjustment:
        adjustment = Adjustment(mechanisms, self.split.training, self.generator)
        adjustment.to(self.trainer.device)
        return adjustment


def with_variants(mechanisms: Mechanisms, windows: Windows, seed: int) -> Mechanisms:
    """Bootstrap the response's weights over blocks of rows, which may depend on each other."""
    starts = windows.starts(1, _MOST_ROWS)
    pulls, gram = [], torch.zeros(())
    for block in np.array_split(starts, min(_BLOCKS, len(starts))):
        features, noise = one_step(mechanisms, windows, block)
        # A feature without weight is padding or was never needed, and stays without.
        features = features * (mechanisms.head[:, 0] != 0)[..., None]
        features = torch.cat([features, torch.ones_like(features[:, :1])], dim=1)
        gram = gram + features @ features.mT
        pulls.append(features @ noise.T[..., None])
    pull = torch.cat(pulls, dim=2)
    pull -= pull.mean(dim=2, keepdim=True)
    draws = torch.as_tensor(np.random.default_rng(seed).standard_normal((len(pulls), _PAIRS)))
    ridge = _RIDGE * len(starts) * torch.eye(gram.shape[1])
    shifts = torch.linalg.solve(gram + ridge, pull @ draws) * np.sqrt(
        len(starts) / len(windows.rows)
    )
    shifts = torch.cat([torch.zeros_like(shifts[..., :1]), shifts, -shifts], dim=2)
    return _tamed(replace(mechanisms, head_shifts=_CHOSEN * shifts), windows)


def _tamed(mechanisms: Mechanisms, windows: Windows) -> Mechanisms:
    """Draw in the variants that run much worse than the best estimate: the data rule them out."""
    n_states, variants = mechanisms.scaling.n_states, mechanisms.variants
    horizon = min(_TRIAL_STEPS, windows.longest())
    cut = windows.evenly(horizon, _TRIAL_WINDOWS)
    history, future = (part.repeat_interleave(variants, dim=0) for part in cut)
    variant = torch.arange(variants).repeat(len(cut[0]))
    for _ in range(_SHRINKINGS):
        runs = rollout(mechanisms, history, future[..., n_states:], variant=variant).states
        errors = (runs - future[..., :n_states]).square().mean(dim=1).view(-1, variants, n_states)
        errors = errors.mean(dim=0) + ROUNDING
        wild = ~(errors < _WILD * errors[0]).all(dim=1)
        if not wild.any():
            break
        mechanisms = replace(mechanisms, head_shifts=mechanisms.head_shifts / (1 + 2 * wild))
    return mechanisms
