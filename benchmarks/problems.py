"""What a method is given, and what it gives back. No method sees the truth or the test rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from elsewise.sim.worlds import Question, Simulation

Windows = Float[np.ndarray, "window time variable"]
Future = Float[np.ndarray, "window step state"]

# The longest lag that the graph peers consider: the true one for the networks and finance.
GRAPH_LAGS = 3
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Recording:
    """Episodes whose columns are the states, then the controls."""

    runs: Sequence[Float[np.ndarray, "time variable"]]
    states: tuple[str, ...]
    controls: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path, controls: tuple[str, ...] = ()) -> "Recording":
        return cls.of(pl.read_csv(path, infer_schema_length=None), controls)

    @classmethod
    def of(cls, table: pl.DataFrame, controls: tuple[str, ...] = ()) -> "Recording":
        states = tuple(name for name in table.columns if name not in ("episode", "time", *controls))
        parts = table.partition_by("episode") if "episode" in table.columns else [table]
        runs = [part.select(*states, *controls).to_numpy().astype(float) for part in parts]
        return cls(runs, states, controls)

    @classmethod
    def simulated(cls, run: Simulation) -> "Recording":
        return cls(list(run.values), run.world.states, run.world.controls)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.controls

    @property
    def rows(self) -> Float[np.ndarray, "row variable"]:
        return np.concatenate(self.runs)

    def standardised(self) -> "Recording":
        centre, scale = self.rows.mean(axis=0), self.rows.std(axis=0)
        return replace(self, runs=[(run - centre) / scale for run in self.runs])

    def windows(self, length: int, stride: int = 1) -> Windows:
        """Cut each episode into windows; none crosses an episode's end."""
        views = [
            sliding_window_view(run, length, axis=0)[::stride]
            for run in self.runs
            if len(run) >= length
        ]
        return np.concatenate(views).swapaxes(1, 2)

    def split(self) -> tuple["Recording", "Recording"]:
        """Set the last quarter of the episodes, or of the only episode, aside for validation."""
        if len(self.runs) == 1:
            kept, aside = np.split(self.runs[0], [len(self.runs[0]) * 3 // 4])
            return replace(self, runs=[kept]), replace(self, runs=[aside])
        cut = len(self.runs) * 3 // 4
        return replace(self, runs=self.runs[:cut]), replace(self, runs=self.runs[cut:])


@dataclass(frozen=True)
class GraphEstimate:
    """Rows are causes (all variables); columns are effects (the states first)."""

    scores: Float[np.ndarray, "cause effect"]
    selected: Bool[np.ndarray, "cause effect"]


@dataclass(frozen=True)
class Answer:
    """A forecast or a what-if, with its 90% band if the method gives one."""

    mean: Future
    band: tuple[Future, Future] | None = None
    # It is for one window in this many.
    every: int = 1


class Predictor(Protocol):
    def forecast(self, windows: Windows, given: int) -> Answer:
        """Continue each window, whose states are NaN from row `given` on."""

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        """Say what each episode would have been under the question's changes."""


@dataclass(frozen=True)
class FreeRun:
    """A forecasting protocol: `steps` rows after `given`, or with None all that follow."""

    given: int
    error: Callable[[Future, Future], float]
    steps: int | None = None
    stride: int = 1

    def attempt(self, predictor: Predictor, recording: Recording) -> tuple[Answer, Future]:
        """Return the forecast of every window, and what really followed."""
        length = min(map(len, recording.runs)) if self.steps is None else self.given + self.steps
        windows = recording.windows(length, self.stride if self.steps else length)
        future = np.s_[:, self.given :, : len(recording.states)]
        blanked = windows.copy()
        blanked[future] = np.nan
        answer = predictor.forecast(blanked, self.given)
        return answer, windows[future][:: answer.every]


@dataclass(frozen=True)
class Observed:
    """Equally long episodes whose states are hidden behind `inputs`."""

    inputs: Float[np.ndarray, "episode time feature"]
    controls: Float[np.ndarray, "episode time control"]
    auxiliaries: Float[np.ndarray, "episode time auxiliary"]


def flat(windows: Windows) -> Float[np.ndarray, "row variable"]:
    return windows.reshape(windows.shape[0] * windows.shape[1], windows.shape[2])


Encoder = Callable[[Observed], Float[np.ndarray, "row state"]]
# Takes the training episodes, the number of states and a seed.
Unmixer = Callable[[Observed, int, int], Encoder]
# One run may give several estimates, such as with and without a false-discovery correction.
GraphFinder = Callable[[Recording, int], Sequence[GraphEstimate]]
Learner = Callable[[Recording, FreeRun, int], Predictor]
