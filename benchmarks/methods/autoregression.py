"""What ARX and SINDy share: a map from recent rows to the next state, run freely and tuned."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from benchmarks.problems import Answer, FreeRun, Future, Recording, Windows
from elsewise.core.episodes import Column
from elsewise.core.intervention import Intervention
from elsewise.sim.worlds import Question

Features = Float[np.ndarray, "row feature"]
Changes = Float[np.ndarray, "row state"]
Map = Callable[[Features], Changes]

NORMAL_90 = 1.6449


@dataclass(frozen=True)
class Candidate:
    """One setting to try. `regress` fits a map from standardised features to the states' change."""

    lags: int
    # Whether the controls of the row being predicted are inputs too.
    same_step: bool
    regress: Callable[[Features, Changes], Map]
    # Only a linear map has a band in closed form.
    linear: bool = False


class Autoregression:
    """A candidate fitted by one-step regression."""

    def __init__(self, candidate: Candidate, recording: Recording) -> None:
        self.candidate, self.states = candidate, len(recording.states)
        self.columns = [Column(name=name, role="state") for name in recording.states]
        self.columns += [Column(name=name, role="control") for name in recording.controls]
        self.centre, self.scale = recording.rows.mean(axis=0), recording.rows.std(axis=0)
        windows = recording.windows(candidate.lags + 1)
        changes = windows[:, -1, : self.states] - windows[:, -2, : self.states]
        self.change_scale = changes.std(axis=0)
        self.map = candidate.regress(self._features(windows), changes / self.change_scale)
        residuals = windows[:, -1, : self.states] - self._expect(windows, candidate.lags)
        self.noise_covariance = residuals.T @ residuals / len(residuals)

    def forecast(self, windows: Windows, given: int) -> Answer:
        silence = np.zeros_like(windows[:, given:, : self.states])
        mean = self._run(windows, given, silence)
        if not self.candidate.linear:
            return Answer(mean)
        # Kick one window with each independent source of noise, and sum the squared responses.
        variances, directions = np.linalg.eigh(self.noise_covariance)
        kicks = np.zeros((self.states, *silence.shape[1:]))
        kicks[:, 0] = (directions * np.sqrt(variances.clip(0))).T
        responses = self._run(windows[:1].repeat(self.states, axis=0), given, kicks) - mean[0]
        reach = NORMAL_90 * np.sqrt((responses**2).sum(axis=0).cumsum(axis=0))
        return Answer(mean, (mean - reach, mean + reach))

    def whatif(self, episodes: Windows, question: Question) -> Answer:
        steps = np.arange(question.start, question.rows.stop)
        expected = np.stack([self._expect(episodes, row) for row in steps], axis=1)
        noise = episodes[:, steps, : self.states] - expected
        changed = episodes[:, : question.rows.stop].copy()
        forced = np.zeros(changed.shape[1:], dtype=bool)
        for text in question.do:
            change = Intervention.parse(text, self.columns)
            column = [column.name for column in self.columns].index(change.variable)
            rows = steps[change.active(steps)]
            changed[:, rows, column] = change.apply(changed[:, rows, column])
            forced[rows, column] = True
        return Answer(self._run(changed, question.start, noise, forced[:, : self.states]))

    def _features(self, windows: Windows) -> Features:
        standard = (windows - self.centre) / self.scale
        past = standard[:, :-1].reshape(len(windows), -1)
        if self.candidate.same_step:
            return np.hstack([past, standard[:, -1, self.states :]])
        return past

    def _expect(self, windows: Windows, row: int) -> Float[np.ndarray, "window state"]:
        features = self._features(windows[:, row - self.candidate.lags : row + 1])
        return windows[:, row - 1, : self.states] + self.change_scale * self.map(features)

    def _run(
        self, windows: Windows, start: int, noise: Future, forced: np.ndarray | None = None
    ) -> Future:
        windows = windows.copy()
        for row in range(start, windows.shape[1]):
            free = True if forced is None else ~forced[row]
            states = self._expect(windows, row) + noise[:, row - start]
            np.copyto(windows[:, row, : self.states], states, where=free)
        return windows[:, start:, : self.states]


def tune(candidates: Iterable[Candidate], recording: Recording, task: FreeRun) -> Autoregression:
    """Refit the candidate with the least free-run error on a validation part of `recording`."""
    kept, aside = recording.split()

    def validation_error(candidate: Candidate) -> float:
        # Diverging is an ordinary way for a candidate to lose.
        with np.errstate(over="ignore", invalid="ignore"):
            answer, actual = task.attempt(Autoregression(candidate, kept), aside)
            error = task.error(answer.mean, actual)
        return error if np.isfinite(error) else np.inf

    fitting = (candidate for candidate in candidates if candidate.lags <= task.given)
    return Autoregression(min(fitting, key=validation_error), recording)
