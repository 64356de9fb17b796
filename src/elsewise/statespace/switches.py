"""On/off and few-valued states: each row's level is drawn by a multinomial logit of the past."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from elsewise.statespace.smoother import Signals
from elsewise.statespace.terms import Basis, Regressor
from elsewise.statespace.vocabulary import Prices, Vocabulary

# A switch that follows a rule exactly would have infinite weights.
_RIDGE = 1e-3
_MOST_TERMS, _TRIED, _NEWTON_STEPS = 12, 3, 25


@dataclass(frozen=True, eq=False)
class Switch:
    state: int
    regressors: tuple[Regressor, ...]
    # The log odds of each later level against the first.
    weights: Float[np.ndarray, "regressor level"]
    deviance: float
    information: Float[np.ndarray, "weight weight"]


class SwitchSearch:
    """Stepwise, by likelihood ratios: Wald's test fails just where a rule is sharp."""

    def __init__(self, state: int, signals: Signals, vocabulary: Vocabulary, warmup: int) -> None:
        self.state, self.signals, self.vocabulary = state, signals, vocabulary
        log, scale = signals.log, vocabulary.scaling.variables[state]
        self.rows = np.flatnonzero((log.age >= warmup) & log.seen[:, state])
        levels = (np.array(scale.levels) - scale.centre) / scale.scale
        found = np.abs(log.readings[self.rows, state, None] - levels).argmin(axis=1)
        self.outcomes = np.eye(len(levels))[found][:, 1:]
        self.warmup = warmup

    def columns(self, regressors: Sequence[Regressor]) -> Float[np.ndarray, "sample regressor"]:
        return np.array([self.signals.evaluate(own).value[self.rows] for own in regressors]).T

    def fit(self, regressors: Sequence[Regressor], start: Switch | None = None) -> Switch:
        columns, known = (
            self.columns(regressors),
            dict(zip(start.regressors, start.weights, strict=True)) if start else {},
        )
        weights = np.array([known.get(own, np.zeros(self.outcomes.shape[1])) for own in regressors])
        deviance, chances = self._deviance(columns, weights)
        for _ in range(_NEWTON_STEPS):
            score = columns.T @ (self.outcomes - chances) - _RIDGE * weights
            information = _information(columns, chances)
            step = np.linalg.solve(information, score.ravel()).reshape(weights.shape)
            while (trial := self._deviance(columns, weights + step))[0] > deviance + 1e-9:
                step = step / 3
            weights, gain, (deviance, chances) = weights + step, deviance - trial[0], trial
            if gain < 0.02:
                break
        return Switch(self.state, tuple(regressors), weights, deviance, information)

    def _deviance(self, columns: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = columns @ weights
        total = np.logaddexp.reduce(odds, axis=1, initial=0)
        deviance = 2 * (total.sum() - np.sum(odds * self.outcomes)) + _RIDGE * np.sum(weights**2)
        return float(deviance), np.exp(odds - total[:, None])

    def search(
        self, prices: Prices, timed: Sequence[tuple[Basis, ...]] = ()
    ) -> tuple[Switch, dict[Regressor, float]]:
        """Return the switch, and what each other regressor would save. `timed` are the clock's."""
        vocabulary, state = self.vocabulary, self.state
        kept = [state] * (not vocabulary.knowledge.forbidden[state, state])
        kept += [
            k
            for k in np.flatnonzero(vocabulary.knowledge.required[:, state]).tolist()
            if k != state
        ]
        always = [
            Regressor(state),
            *(Regressor(state, (b,)) for k in kept for b in vocabulary.channels(k, 1)),
        ]
        offered = [Regressor(state, bases) for bases in timed] + [
            Regressor(state, (basis,))
            for cause in vocabulary.sources(state)
            for lag in range(
                cause < vocabulary.scaling.n_states or not vocabulary.at_once[cause],
                self.warmup + 1,
            )
            for basis in vocabulary.channels(cause, lag)
        ]
        best, worth, refused = self.fit(always), dict[Regressor, float](), set[Regressor]()

        def price(own: Regressor, others: Sequence[Regressor]) -> float:
            paid = {group for other in others if other != own for group in prices.groups(other)}
            more = 2.0 * (self.outcomes.shape[1] - 1)
            return (
                max(prices.of(own), prices.term)
                + more
                + prices.edge * len(prices.groups(own) - paid)
            )

        while len(best.regressors) < len(always) + _MOST_TERMS:
            open_ = [
                own
                for own in dict.fromkeys([*offered, *self._late(best)])
                if own not in {*best.regressors, *refused}
            ]
            worth = dict(zip(open_, self._gains(best, open_).tolist(), strict=True))
            ranked = sorted(open_, key=lambda own: price(own, best.regressors) - worth[own])[
                :_TRIED
            ]
            trials = {
                own: self.fit([*best.regressors, own], best)
                for own in ranked
                if worth[own] > price(own, best.regressors)
            }
            worth |= {own: best.deviance - found.deviance for own, found in trials.items()}
            new = max(
                trials, key=lambda own: worth[own] - price(own, best.regressors), default=None
            )
            if new is None or worth[new] < price(new, best.regressors):
                break
            best = trials[new]
            for own in best.regressors[len(always) : -1]:
                less = self.fit([other for other in best.regressors if other != own], best)
                if less.deviance - best.deviance < price(own, best.regressors):
                    best, refused = less, refused | {own}
        return best, worth

    def saved_by(self, switch: Switch, cause: int) -> float:
        """Return the deviance that all regressors of one cause save."""
        others = [own for own in switch.regressors if all(b.signal != cause for b in own.bases)]
        return max(self.fit(others, switch).deviance - switch.deviance, 0.0)

    def _gains(self, switch: Switch, offered: Sequence[Regressor]) -> Float[np.ndarray, " offer"]:
        """Score tests, level by level."""
        gains, columns = np.zeros(len(offered)), self.columns(switch.regressors)
        if not offered:
            return gains
        new, chances = self.columns(offered), self._deviance(columns, switch.weights)[1]
        for outcome, chance in zip(self.outcomes.T, chances.T, strict=True):
            weight = chance * (1 - chance)
            cross = (columns.T * weight) @ new
            gram = (columns.T * weight) @ columns + _RIDGE * np.eye(len(cross))
            left = weight @ new**2 - np.sum(cross * np.linalg.solve(gram, cross), axis=0)
            gains += ((outcome - chance) @ new) ** 2 / (left.clip(0) + _RIDGE)
        return gains

    def _late(self, switch: Switch) -> list[Regressor]:
        """Return the inputs at the dead times where they go best with what is still unexplained."""
        vocabulary, count = self.vocabulary, len(self.signals.log)
        if vocabulary.max_lag <= self.warmup:
            return []
        surprise = np.zeros((self.outcomes.shape[1], count))
        surprise[:, self.rows] = (
            self.outcomes - self._deviance(self.columns(switch.regressors), switch.weights)[1]
        ).T
        bases = [
            b for cause in vocabulary.sources(self.state) for b in vocabulary.channels(cause, 0)
        ]
        # Changes mark a moment more sharply than levels do.
        values = np.array([np.diff(self.signals.basis(b)[0], prepend=0) for b in bases])
        length = 1 << (count + vocabulary.max_lag).bit_length()
        spectra = np.fft.rfft(values / (values.std(axis=1, keepdims=True) + 1e-300), length).conj()
        sums = sum(
            np.fft.irfft(own * spectra, length) ** 2 for own in np.fft.rfft(surprise, length)
        )
        late = sums[:, self.warmup + 1 : vocabulary.max_lag + 1]  # type: ignore[index]
        best = np.argsort(-late.max(axis=1))[:_TRIED]
        return [
            Regressor(self.state, (bases[k]._replace(lag=int(late[k].argmax()) + self.warmup + 1),))
            for k in best
        ]


def _information(columns: np.ndarray, chances: np.ndarray) -> np.ndarray:
    spread = chances[:, :, None] * (np.eye(chances.shape[1]) - chances[:, None])
    blocks = np.array(
        [[(columns.T * own) @ columns for own in row] for row in spread.transpose(1, 2, 0)]
    )
    size = columns.shape[1] * chances.shape[1]
    return blocks.transpose(2, 0, 3, 1).reshape(size, size) + _RIDGE * np.eye(size)
