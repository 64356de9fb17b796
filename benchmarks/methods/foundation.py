"""Amazon's Chronos-2, a pretrained forecaster, with the controls as known covariates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.problems import Answer, FreeRun, Recording, Windows
from elsewise.sim.worlds import Question

# The most that it predicts at once, and the rows of context that it is given.
_STEPS, _CONTEXT, _GAP = 1024, 1024, 16
# Variables times calls. Each takes a good part of a second, so it may skip windows.
_MOST_SERIES = 400


@dataclass(frozen=True)
class Chronos:
    """It learns only from its context, so the end of the training data precedes each window."""

    pipeline: Any
    recording: Recording

    def forecast(self, windows: Windows, given: int) -> Answer:
        series = windows.shape[0] * windows.shape[2] * -(-(windows.shape[1] - given) // _STEPS)
        every = -(-series // _MOST_SERIES)
        return Answer(self._continued(windows[::every], given), every=every)

    def _continued(self, windows: Windows, given: int) -> np.ndarray:
        n, lead = len(self.recording.states), self.recording.runs[-1][-_CONTEXT:]
        lead = np.pad(lead, ((0, _GAP), (0, 0)), constant_values=np.nan)
        rows = np.concatenate([np.tile(lead, (len(windows), 1, 1)), windows], axis=1)
        for start in range(len(lead) + given, rows.shape[1], _STEPS):
            later = rows[:, start : start + _STEPS]
            inputs = [
                {
                    "target": before[:, :n].T,
                    "past_covariates": dict(
                        zip(self.recording.controls, before.T[n:], strict=True)
                    ),
                    "future_covariates": dict(
                        zip(self.recording.controls, after.T[n:], strict=True)
                    ),
                }
                for before, after in zip(
                    rows[:, max(start - _CONTEXT, 0) : start], later, strict=True
                )
            ]
            means = self.pipeline.predict_quantiles(inputs, later.shape[1], batch_size=32)[1]
            later[..., :n] = [own.numpy().T for own in means]
        return rows[:, len(lead) + given :, :n]

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        raise NotImplementedError("It enters only the forecasts of real systems.")


def chronos(recording: Recording, task: FreeRun, seed: int) -> Chronos:
    from chronos import Chronos2Pipeline

    return Chronos(Chronos2Pipeline.from_pretrained("amazon/chronos-2"), recording)
