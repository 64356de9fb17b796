"""Fits mechanisms: a closed form first, then each learned part that held-out free runs reward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from elsewise.dynamics.mechanisms.adjustment import Adjustment
from elsewise.dynamics.mechanisms.assembly import with_memory, with_units
from elsewise.dynamics.mechanisms.judging import ROUNDING, choose_horizon, judge
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.mechanisms.stages import RolloutStage
from elsewise.dynamics.mechanisms.starts import Start
from elsewise.training.loop import Trainer
from elsewise.training.windows import Split

_UNITS, _CELLS = 16, 2
_LEARNING_RATE = 0.015
_LEAST_ROWS_TO_LEARN = 300
# Falls in log error. Training on free runs bends a mechanism towards the average future, so it
# must bring a clear one; a start that is far behind will not catch up.
_SMALL_GAIN, _CLEAR_GAIN, _FAR_BEHIND = 0.01, 0.03, 1.0
_SURE_GAIN = 0.15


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
