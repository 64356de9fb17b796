"""What an engineer does with a dirty log today: despike, fill the gaps, and use the usual tools."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from benchmarks.methods import arx, pcmci
from benchmarks.plants import Rows
from benchmarks.problems import Answer, FreeRun, GraphEstimate, Predictor, Recording, Windows
from elsewise.sim.worlds import Question


def cleaned(log: Rows, n_states: int) -> Rows:
    """Empty the rows of zeros, repeated readings and Hampel's outliers, then interpolate."""
    log, rows = np.where((log == 0).all(axis=1, keepdims=True), np.nan, log), np.arange(len(log))
    for column, series in enumerate(log.T):
        known = np.flatnonzero(np.isfinite(series))
        if column < n_states and len(np.unique(series[known])) > 2:
            known = known[np.diff(series[known], prepend=np.nan) != 0]
            off = np.abs(series[known] - ndimage.median_filter(series[known], 7, mode="mirror"))
            known = known[off <= 5 * np.quantile(off, 0.9)]
        series[:] = np.interp(rows, known, series[known])
    return log


@dataclass(frozen=True)
class Cleaning:
    predictor: Predictor
    n_states: int

    def forecast(self, windows: Windows, given: int) -> Answer:
        return self.predictor.forecast(self._cleaned(windows), given)

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        return self.predictor.whatif(self._cleaned(episodes), question)

    def _cleaned(self, windows: Windows) -> Windows:
        return np.stack([cleaned(window, self.n_states) for window in windows])


def pcmci_and_arx(
    recording: Recording, task: FreeRun, seed: int
) -> tuple[GraphEstimate, Predictor]:
    """The graph is PCMCI's with its false-discovery correction."""
    n_states = len(recording.states)
    clean = replace(recording, runs=[cleaned(run, n_states) for run in recording.runs])
    return pcmci.pcmci(clean, seed)[1], Cleaning(arx.causal_arx(clean, task, seed), n_states)
