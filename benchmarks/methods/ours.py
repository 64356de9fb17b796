"""elsewise through its public API, with one set of defaults for every data set."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import elsewise
from benchmarks.problems import Answer, FreeRun, GraphEstimate, Recording, Windows
from elsewise.core.errors import ElsewiseWarning
from elsewise.sim.worlds import Question, to_frame


def graph(recording: Recording, seed: int, graph_only: bool = False) -> list[GraphEstimate]:
    return [_estimate(_fit(recording, seed, graph_only=graph_only), recording)]


def graph_and_predictor(
    recording: Recording, task: FreeRun, seed: int
) -> tuple[GraphEstimate, "Fitted"]:
    fitted = predictor(recording, task, seed)
    return _estimate(fitted.model, recording), fitted


def _estimate(model: Any, recording: Recording) -> GraphEstimate:
    table = model.graph(all=True).table
    shape = len(recording.variables), len(recording.states)
    scores, selected = np.full(shape, -np.inf), np.zeros(shape, dtype=bool)
    for cause, effect, score, chosen in table["cause", "effect", "score", "selected"].rows():
        if effect in recording.states:
            pair = recording.variables.index(cause), recording.states.index(effect)
            scores[pair], selected[pair] = score, chosen
    return GraphEstimate(scores, selected)


@dataclass(frozen=True)
class Fitted:
    """A world model, asked about many windows at once as the episodes of one table."""

    model: Any
    recording: Recording

    def forecast(self, windows: Windows, given: int) -> Answer:
        steps = windows.shape[1] - given
        table = self.model.forecast(self._frame(windows), from_=given, steps=steps).table
        return self._answer(table, len(windows), given, steps)

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        start, steps = question.start, question.steps
        with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
            result = self.model.whatif(
                self._frame(episodes), from_=start, steps=steps, do=list(question.do)
            )
        return self._answer(result.table, len(episodes), start, steps)

    def _frame(self, windows: Windows) -> pl.DataFrame:
        return to_frame(windows, self.recording.variables).fill_nan(None)

    def _answer(self, table: pl.DataFrame, windows: int, start: int, steps: int) -> Answer:
        states = self.recording.states
        cells = np.full((windows, steps, len(states), 3), np.nan)
        cells[
            table["episode"].cast(pl.Int64).to_numpy(),
            table["step"].to_numpy() - start,
            [states.index(name) for name in table["variable"]],
        ] = table["mean", "low", "high"].to_numpy()
        mean, low, high = np.moveaxis(cells, -1, 0)
        return Answer(mean, (low, high))


def predictor(recording: Recording, task: FreeRun, seed: int, **options: Any) -> Fitted:
    return Fitted(_fit(recording, seed, **options), recording)


def _fit(recording: Recording, seed: int, **options: Any) -> Any:
    frame = pl.concat(
        to_frame(run[None], recording.variables).with_columns(episode=number)
        for number, run in enumerate(recording.runs)
    )
    return elsewise.fit(frame, controls=list(recording.controls), seed=seed, **options)
