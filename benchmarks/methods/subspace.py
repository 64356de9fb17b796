"""Subspace identification by canonical variates (Larimore), with its sizes tuned per data set."""

from itertools import product

import numpy as np

from benchmarks.problems import Answer, FreeRun, Recording, Windows
from elsewise.sim.worlds import Question

PASTS, ORDERS = (3, 5, 10, 20, 50), (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def _regress(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(inputs, outputs, rcond=1e-10)[0]


class Variates:
    """Orders the directions of the past by how much they tell of the future."""

    def __init__(self, recording: Recording, past: int) -> None:
        self.past, self.n = past, len(recording.states)
        self.centre, self.scale = recording.rows.mean(axis=0), recording.rows.std(axis=0)
        stride = -(-len(recording.rows) // 20_000)
        self.windows = (recording.windows(2 * past, stride) - self.centre) / self.scale
        before, outputs, controls = (
            own.reshape(len(own), -1)
            for own in (self.windows[:, :past], *np.split(self.windows[:, past:], [self.n], axis=2))
        )
        before, outputs = (own - controls @ _regress(controls, own) for own in (before, outputs))
        (one, sizes, turn), other = (
            np.linalg.svd(own, full_matrices=False) for own in (before, outputs)
        )
        real = sizes > 1e-9 * sizes[0]
        self.directions = turn[real].T / sizes[real] @ np.linalg.svd(one[:, real].T @ other[0])[0]


class Subspace:
    def __init__(self, variates: Variates, order: int) -> None:
        self.variates, self.directions = variates, variates.directions[:, :order]
        windows, past, n = variates.windows, variates.past, variates.n
        state, following = (self._state(windows[:, k : past + k]) for k in (0, 1))
        inputs = np.hstack([state, windows[:, past, n:], np.ones((len(state), 1))])
        self.weights = _regress(inputs, np.hstack([windows[:, past, :n], following]))

    def _state(self, rows: Windows) -> np.ndarray:
        return rows.reshape(len(rows), -1) @ self.directions

    def forecast(self, windows: Windows, given: int) -> Answer:
        own, outputs = self.variates, []
        rows = (windows - own.centre) / own.scale
        state = self._state(rows[:, given - own.past : given])
        for controls in rows[:, given:, own.n :].swapaxes(0, 1):
            both = np.hstack([state, controls]) @ self.weights[:-1] + self.weights[-1]
            outputs.append(both[:, : own.n])
            state = both[:, own.n :]
        return Answer(np.stack(outputs, axis=1) * own.scale[: own.n] + own.centre[: own.n])

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        raise NotImplementedError("It enters only the forecasts of real systems.")


def subspace(recording: Recording, task: FreeRun, seed: int) -> Subspace:
    kept, aside = recording.split()
    variates = {past: Variates(kept, past) for past in PASTS if past <= task.given}

    def validation_error(sizes: tuple[int, int]) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            answer, actual = task.attempt(Subspace(variates[sizes[0]], sizes[1]), aside)
            return float(np.nan_to_num(task.error(answer.mean, actual), nan=np.inf))

    past, order = min(product(variates, ORDERS), key=validation_error)
    return Subspace(Variates(recording, past), order)
