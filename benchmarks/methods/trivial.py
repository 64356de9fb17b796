"""Baselines that learn next to nothing: the floor under every table."""

from dataclasses import dataclass

import numpy as np

from benchmarks.problems import SIGNIFICANCE, Answer, FreeRun, GraphEstimate, Recording, Windows
from elsewise.sim.worlds import Question


def correlation(recording: Recording, seed: int) -> list[GraphEstimate]:
    """Link, both ways, the pairs whose correlation passes the textbook test."""
    from scipy import stats

    rows = recording.rows
    size = np.abs(np.corrcoef(rows.T))
    critical = np.tanh(stats.norm.isf(SIGNIFICANCE / 2) / np.sqrt(len(rows) - 3))
    return [GraphEstimate(size, size > critical)]


@dataclass(frozen=True)
class NoChange:
    """Forecasts the last value, and answers that an intervention has no effect."""

    states: int

    def forecast(self, windows: Windows, given: int) -> Answer:
        last = windows[:, given - 1 : given, : self.states]
        return Answer(last.repeat(windows.shape[1] - given, axis=1))

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        return Answer(episodes[:, question.rows, : self.states])


def no_change(recording: Recording, task: FreeRun, seed: int) -> NoChange:
    return NoChange(len(recording.states))
