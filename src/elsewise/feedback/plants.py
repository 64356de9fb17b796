"""A first model of each measurement in a loop: its lags, its dead times and its disturbances.

Inside a loop, a model that lacks the disturbances prefers wrong terms, so a search that starts
without them is led astray. Here they are there from the start:

    A(q) state = sum of b cause[t - delay] + drift + process noise,  reading = state + sensor noise

Differenced by the drift's memory, all that is left of the readings is a short moving average. Its
exact likelihood takes one banded factorisation, so every delay can be tried.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack

from elsewise.statespace.model import StateSpace
from elsewise.statespace.terms import Regressor
from elsewise.statespace.vocabulary import Vocabulary

Term = tuple[int, int]
_MOST_TERMS, _ROUNDS, _EVERY_LAG, _LONGEST_WARMUP, _SETTLED = 6, 3, 12, 64, 200
# Of the drift's memory, and of the logarithms of its variance and the process noise's over the
# sensor's. Then come the weights of the state's last value, and of any last change.
_LOW, _HIGH = np.array([-9.0, -32.0, -18.0]), np.array([-1.5, 9.0, 12.0])
_USUAL = np.array([-5.5, -8.0, -5.0, 0.96])
_STEPS = np.array([1e-3, 1e-3, 1e-3, -1e-6, -1e-4])
_SIGNIFICANT, _LEAST_ROWS, _ROUNDING, _EXACT = 22.0, 80, 1e-12, 1e-9
_DELAYS, _SECOND_LAGS, _MOST_STARTS = (1, 4, 10, 20, 35, 60), (2, 6, 15), 3


@dataclass(frozen=True, eq=False)
class _Rows:
    values: Float[np.ndarray, "variable row"]
    age: np.ndarray
    state: int
    rows: np.ndarray
    # Which of the rows are judged. Until the filter has settled in a stretch, its errors hold
    # earlier disturbances, which the controller has answered, and so they favour wrong terms.
    settled: np.ndarray
    at_once: np.ndarray

    def lagged(self, variable: int, lag: int, keep: float) -> Float[np.ndarray, " row"]:
        own, age = self.values[variable], self.age[self.rows]
        return (
            own[self.rows - np.minimum(lag, age)] - keep * own[self.rows - np.minimum(lag + 1, age)]
        )


@dataclass(frozen=True, eq=False)
class Plant:
    data: _Rows
    terms: tuple[Term, ...]
    numbers: Float[np.ndarray, " number"]

    @property
    def keep(self) -> float:
        return float(1 - np.exp(self.numbers[0]))

    @property
    def own(self) -> Float[np.ndarray, " lag"]:
        """The weights of the state's own past."""
        level, *change = self.numbers[3:]
        return np.array([level + change[0], -change[0]] if change else [level])

    @cached_property
    def _root(self) -> np.ndarray:
        own, rows = np.r_[1, -self.own], self.data.rows
        drift, process = np.exp(self.numbers[1:3])
        band = np.zeros(len(own) + 1)
        for size, taps in (
            (drift, [1]),
            (process, [1, -self.keep]),
            (1, np.convolve(own, [1, -self.keep])),
        ):
            band[: len(taps)] += size * np.correlate(taps, taps, "full")[len(taps) - 1 :]
        banded = np.repeat(band[:, None], len(rows), axis=1)
        for lag in range(1, len(band)):
            banded[lag, :-lag] *= rows[lag:] - rows[:-lag] == lag
        banded[0] *= 1 + 1e-14
        root, failed = lapack.dpbtrf(banded, lower=1)
        if failed:
            raise np.linalg.LinAlgError
        return np.asarray(root)

    def whitened(
        self, terms: Sequence[Term], *others: np.ndarray
    ) -> Float[np.ndarray, "row column"]:
        """They are scaled so that least squares is maximum likelihood."""
        columns = np.array([*(self.data.lagged(*own, self.keep) for own in terms), *others])
        return lapack.dtbtrs(self._root, columns.T, uplo="L")[0][self.data.settled] * self._size

    @cached_property
    def _size(self) -> float:
        return float(np.exp(np.log(self._root[0, self.data.settled]).mean()))

    @cached_property
    def _solved(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        data = self.data
        past = [data.lagged(data.state, lag, self.keep) for lag in range(len(self.numbers) - 2)]
        response = np.r_[1, -self.own] @ np.array(past)
        table = self.whitened(self.terms, np.full(len(response), 1 - self.keep), response)
        columns = table[:, :-1]
        weights = np.linalg.lstsq(columns.T @ columns, columns.T @ table[:, -1], rcond=1e-14)[0]
        return weights, table[:, -1] - columns @ weights, columns

    @property
    def weights(self) -> Float[np.ndarray, " term_and_constant"]:
        return self._solved[0]

    @property
    def residual(self) -> Float[np.ndarray, " row"]:
        return self._solved[1]

    @property
    def sensor(self) -> float:
        return float(np.mean(self.residual**2) / self._size**2)

    @cached_property
    def cost(self) -> float:
        count = len(self.data.settled)
        price = max(_SIGNIFICANT, 0.002 * count)
        try:
            deviance = count * np.log(self.residual @ self.residual + count * _ROUNDING)
        except np.linalg.LinAlgError:
            return np.inf
        return float(deviance + price * (len(self.terms) + len(self.numbers) / 2))

    @cached_property
    def slopes(self) -> Float[np.ndarray, "row number"]:
        beside = (replace(self, numbers=own) for own in self.numbers + np.diag(self._steps))
        moves = [
            own.residual - self.residual if own.cost < np.inf else 0 * self.residual
            for own in beside
        ]
        return np.array(moves).T / self._steps

    @property
    def _steps(self) -> np.ndarray:
        return _STEPS[: len(self.numbers)]

    def fitted(self, steps: int = 25) -> "Plant":
        """Levenberg and Marquardt's method, within the bounds."""
        plant, damping = self, 1e-4
        for _ in range(steps * (self.cost < np.inf)):
            gram, score = plant.slopes.T @ plant.slopes, plant.slopes.T @ plant.residual
            # A variance that hardly matters yet must not leap.
            level = np.mean(plant.residual**2) * np.r_[0.3, 0.3, 0.3, np.zeros(len(score) - 3)]
            for _ in range(6):
                damped = gram + np.diag(damping * gram.diagonal() + level + 1e-300)
                step = -np.linalg.solve(damped, score)
                numbers = plant.numbers + step / max(1, abs(step[:3]).max() / 3)
                numbers[:3] = numbers[:3].clip(_LOW, _HIGH)
                if (trial := replace(plant, numbers=numbers)).cost < plant.cost:
                    break
                damping *= 20
            else:
                break
            gain, plant, damping = plant.cost - trial.cost, trial, damping / 30
            if gain < 0.3:
                break
        return plant

    def best_lag(self, cause: int, longest: int, instead: Term | None = None) -> tuple[float, int]:
        """Return the most squares that a cause would save, while all else adjusts, and its lag."""
        residual, columns = self.residual, self._solved[2]
        if instead:
            place = self.terms.index(instead)
            residual = residual + self.weights[place] * columns[:, place]
            columns = np.delete(columns, place, axis=1)
        axes = np.linalg.qr(np.hstack([columns, self.slopes]))[0]
        residual = residual - axes @ (axes.T @ residual)

        def best(lags: Collection[int]) -> tuple[float, int]:
            lags = [k for k in lags if (cause, k) == instead or (cause, k) not in self.terms]
            white = self.whitened([(cause, lag) for lag in lags]) if lags else axes[:, :0]
            left = np.sum(white**2, axis=0) - np.sum((axes.T @ white) ** 2, axis=0)
            gains = (residual @ white) ** 2 / left.clip(1e-300)
            return max(zip(gains.tolist(), lags, strict=True), default=(0.0, 1))

        first = int(not self.data.at_once[cause])
        coarse = np.r_[first:_EVERY_LAG, _EVERY_LAG * 1.15 ** np.arange(24)].astype(int)
        lag = best(coarse[coarse <= longest].tolist())[1]
        return best(range(max(first, int(lag / 1.15)), min(longest, int(lag * 1.15) + 1) + 1))

    def with_terms(self, terms: Sequence[Term]) -> "Plant":
        return replace(self, terms=tuple(terms)).fitted()

    def with_lag(self, rows: float) -> "Plant":
        """Add a second lag, for which later or repeated terms of a cause may have made up."""
        causes, lags = np.reshape(self.terms, (-1, 2)).T
        terms, sizes = [], abs(self.weights[:-1]) + 1e-300
        for cause in np.unique(causes).tolist():
            mean = np.average(lags[causes == cause], weights=sizes[causes == cause])
            terms.append((cause, max(round(mean - rows + 1), int(not self.data.at_once[cause]))))
        one, other = self.numbers[3], np.exp(-1 / rows)
        noise = self.numbers[:3] + 2 * np.log(1 - other) * np.array([0, 1, 1])
        return Plant(self.data, tuple(terms), np.r_[noise, one + other - one * other, one * other])

    def retimed(self, longest: int) -> "Plant":
        plant = self
        for _ in range(_ROUNDS):
            before = plant
            for term in before.terms:
                others = [own for own in plant.terms if own != term]
                if (lag := plant.best_lag(term[0], longest, term)[1]) != term[1]:
                    plant = _cheapest(plant, plant.with_terms([*others, (term[0], lag)]))
            if plant is before:
                break
        return plant

    def grown(self, sources: Sequence[int], longest: int) -> "Plant":
        plant = self
        while sources and len(plant.terms) < _MOST_TERMS:
            (gain, lag), cause = max((plant.best_lag(own, longest), own) for own in sources)
            if gain < _SIGNIFICANT / 2 * np.mean(plant.residual**2):
                break
            trial = plant.with_terms([*plant.terms, (cause, lag)]).retimed(longest)
            if trial.cost > plant.cost:
                break
            plant = trial
        return plant

    def pruned(self, longest: int) -> "Plant":
        for term in self.terms:
            trial = self.with_terms([own for own in self.terms if own != term])
            if any(cause == term[0] for cause, _ in trial.terms):
                trial = trial.retimed(longest)
            if trial.cost < self.cost:
                return trial.pruned(longest)
        return self


def _cheapest(*plants: Plant) -> Plant:
    return min(plants, key=lambda plant: plant.cost)


def find_plant(vocabulary: Vocabulary, state: int, actuators: Collection[int]) -> Plant | None:
    log, variables = vocabulary.log, vocabulary.scaling.variables
    tenth = int(np.median(log.age + log.left + 1)) // 10
    warmup = max(3, min(_LONGEST_WARMUP, tenth))
    rows = np.flatnonzero(log.age >= warmup)
    settled = np.flatnonzero(log.age[rows] >= min(_SETTLED, 4 * tenth))
    values = np.ascontiguousarray(log.filled[0].T)
    data = _Rows(values, log.age, state, rows, settled, vocabulary.at_once)
    if len(settled) < _LEAST_ROWS:
        return None
    sources = [
        own
        for own in vocabulary.sources(state)
        if own != state and not (variables[own].categories or variables[own].turn_rate)
    ]
    longest = vocabulary.max_lag
    # Without its main cause, an equation would fit the closed loop, far from the plant.
    likely = [own for own in sources if own in actuators] or sources
    delays = [lag for lag in _DELAYS if lag <= longest]
    starts = [Plant(data, ((own, lag),), _USUAL) for own in likely[:_MOST_STARTS] for lag in delays]
    starts = sorted((own.fitted(3) for own in starts), key=lambda own: own.cost)[:2]
    first = _cheapest(Plant(data, (), _USUAL), *(own.fitted().retimed(longest) for own in starts))
    if first.cost == np.inf:
        return None
    first = first.grown(sources, longest)
    second = _cheapest(*(first.with_lag(own).fitted(4) for own in _SECOND_LAGS))
    second = second.fitted().retimed(longest)
    if second.cost < np.inf and vocabulary.max_lag > 1:
        first = _cheapest(first.pruned(longest), second.grown(sources, longest).pruned(longest))
    return first


def with_plants(
    model: StateSpace, vocabulary: Vocabulary, measured: Mapping[int, Collection[int]]
) -> StateSpace:
    """Give a first model these equations of its `measured` states, each with its actuators."""
    for state in sorted({*measured} & {*model.states}):
        own = Regressor.line(state, state, 1)
        plant = None if own in model.fixed else find_plant(vocabulary, state, measured[state])
        # An exact equation has no disturbances, and a drive of next to nothing breaks the search.
        if plant is None or np.mean(plant.residual**2) < _EXACT:
            continue
        terms = [*((state, lag + 1) for lag in range(len(plant.numbers) - 3)), *plant.terms]
        regressors = [*(Regressor.line(state, *term) for term in terms), Regressor(state)]
        weights = dict(zip(regressors, [*plant.own, *plant.weights], strict=True))
        process, sensor, ceiling = model.process.copy(), model.sensor.copy(), np.copy(model.ceiling)
        drift, place = plant.sensor * np.exp(plant.numbers[1]), model.place[state]
        process[place], sensor[place] = plant.sensor * np.exp(plant.numbers[2]), plant.sensor
        ceiling[place] = np.inf
        weights = {**model.weights, **{k: w * (k not in model.fixed) for k, w in weights.items()}}
        model = replace(model, weights=weights, ceiling=ceiling).with_variances(process, sensor)
        model = model.with_drive(state, plant.keep, drift, drift / (1 - plant.keep**2))
    return model
