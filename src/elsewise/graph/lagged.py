"""Tests whether each variable's past tells of each state, given the past of all the others."""

from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.channels import Series
from elsewise.graph.evidence import deviate, log_tail, winsorise
from elsewise.graph.features import Features, Term
from elsewise.graph.regression import LinearPast, Regression
from elsewise.graph.search import Search

_LONGEST_ORDER = 6
_ROWS_PER_COLUMN = 10
# Shares of the variance of a state's change per step. A fit that leaves less than the first
# is exact, and the second is the least noise that a test assumes.
_EXACT = 1e-3
_NOISE_FLOOR = 3e-4


@dataclass(frozen=True)
class PairTests:
    """Evidence for each cause (first axis) of one or more effects (second axis)."""

    deviate: Float[np.ndarray, "cause effect"]
    # The share of the effect's otherwise unexplained variance that the cause explains.
    share: Float[np.ndarray, "cause effect"]
    # The standard deviation of what the cause adds to the standardised effect.
    strength: Float[np.ndarray, "cause effect"]
    lag: Int[np.ndarray, "cause effect"]
    # The cause is a control that also acts within the step.
    at_once: Bool[np.ndarray, "cause effect"]


def fit_regressions(
    series: Series, features: Features, reach: int, immediate: Bool[np.ndarray, " variable"]
) -> list[tuple[Regression, Search]]:
    """Fit each state from the shortest history that serves. `immediate` marks lag-0 causes."""
    rows, n_states = features.rows, series.scaling.n_states
    responses = series.responses(rows).T
    responses = responses - responses.mean(axis=1, keepdims=True)
    steps = series.values[rows, :n_states] - series.values[rows - 1, :n_states]
    # A steady ramp's steps vary by rounding alone, which is no yardstick.
    changes = steps.var(axis=0) + 1e-3 * steps.mean(axis=0) ** 2 + 1e-30
    affordable = len(rows) // (_ROWS_PER_COLUMN * len(features.owner))
    past = LinearPast(features, max(1, min(reach, _LONGEST_ORDER, affordable)))

    def fit(orders: dict[int, int], reach: int) -> dict[int, tuple[Regression, Search]]:
        search = Search(features, reach, immediate[features.owner])
        fits = {
            state: Regression(
                features, past, order, responses[state], _NOISE_FLOOR * changes[state]
            )
            for state, order in orders.items()
        }
        search.extend(list(fits.values()))
        return {state: (regression, search) for state, regression in fits.items()}

    def left(state: int, fits: dict[int, tuple[Regression, Search]]) -> float:
        return winsorise(fits[state][0].residual).var() / changes[state]

    fits = fit(dict(enumerate(past.best_orders(responses))), reach)
    # Without noise, a longer history of almost anything can stand in for the true causes.
    doubtful = [state for state in fits if left(state, fits) < 10 * _EXACT]
    for order in range(1, min(past.order, 3) + 1):
        short = fit(dict.fromkeys(doubtful, order), order)
        fits |= {state: short[state] for state in doubtful if left(state, short) < _EXACT}
        doubtful = [state for state in doubtful if fits[state] is not short[state]]
    return list(fits.values())


class CauseTests:
    """Wald tests of each cause's columns in one regression, robust to uneven noise."""

    def __init__(self, regression: Regression, search: Search, n_variables: int) -> None:
        features, past, width = regression.features, regression.past, len(regression.basis)
        self.regression, self.search, self.n_variables = regression, search, n_variables
        blocks = [features.columns(term) for term in regression.terms]
        extra = np.concatenate([regression.added[:0], *blocks])
        self.axes = np.concatenate([regression.basis, regression.added])
        # Column k of `loadings` holds the coordinates of regressor k on the axes.
        self.loadings = np.hstack([np.zeros((len(self.axes), width)), self.axes @ extra.T])
        self.loadings[:width, :width] = past.mix[:width, :width].T
        # Row k of `duals` maps coordinates on the axes to the coefficient of column k.
        lower = past.unmix[:width, :width].T
        own = np.linalg.pinv(self.loadings[width:, width:], rcond=1e-7)
        self.duals = np.block(
            [
                [lower, -lower @ self.loadings[:width, width:] @ own],
                [np.zeros((len(extra), width)), own],
            ]
        )
        self.dual_series = self.duals @ self.axes
        self.groups: dict[Term, np.ndarray] = {}
        edges = width + np.cumsum([0, *map(len, blocks)])
        for term, first, stop in zip(regression.terms, edges, edges[1:], strict=False):
            self.groups[term] = np.arange(first, stop)
        self.owner = np.tile(features.owner, regression.order)
        self.lag = np.repeat(np.arange(1, regression.order + 1), len(features.owner))

    def run(self, response: Float[np.ndarray, " sample"]) -> PairTests:
        """Test each cause against `response`: the state, or what same-step links leave of it."""
        coordinates = self.axes @ response
        residual = response - coordinates @ self.axes
        tamed = winsorise(residual)
        # One step of Huber's estimator, and its variance: 98% of rows keep their full pull.
        coordinates = coordinates + self.axes @ tamed / 0.98
        coefficients = self.duals @ coordinates
        variance = self.regression.variance(tamed) / 0.98**2
        degrees, power = self.regression.degrees, tamed**2 / (np.mean(tamed**2) + 1e-300)

        def wald(columns: np.ndarray) -> tuple[float, float]:
            sizes, axes = np.linalg.eigh(self.duals[columns] @ self.duals[columns].T)
            real = sizes > 1e-12 * sizes[-1]
            whiten = (axes[:, real] / np.sqrt(sizes[real])).T
            gain = np.sum((whiten @ coefficients[columns]) ** 2) / variance
            leverage = np.sum((whiten @ self.dual_series[columns]) ** 2, axis=0)
            gain /= max(1.0, leverage @ power / len(whiten))
            # The likelihood-ratio form keeps to its chi-square on few rows too.
            statistic = (degrees + len(whiten) / 2 - 1) * np.log1p(gain / degrees)
            return float(log_tail(statistic, len(whiten))), gain / (gain + degrees)

        deviates, shares, strengths = np.zeros((3, self.n_variables))
        lags = np.ones(self.n_variables, dtype=int)
        tests = PairTests(deviates, shares, strengths, lags, at_once=lags < 0)
        owner = self.regression.features.owner
        for cause in np.unique(owner):
            linear = np.flatnonzero(self.owner == cause)
            found = [t for t in self.groups if any(owner[c] == cause for c, _ in t.inputs)]
            columns = np.concatenate([linear, *(self.groups[term] for term in found)])
            added = self.loadings[:, columns] @ coefficients[columns]
            tests.strength[cause] = np.linalg.norm(added) / np.sqrt(len(response))
            log_p, share = wald(linear)
            if found:
                joint, joint_share = wald(columns)
                # The search chose these terms among many, which the p-value pays for.
                joint += sum(np.log(self.search.tries(term)) for term in found)
                log_p, share = min(log_p, joint), max(share, joint_share)
            tests.deviate[cause], tests.share[cause] = deviate(log_p, 2), share
            parts = [(lag, linear[self.lag[linear] == lag]) for lag in np.unique(self.lag)]
            parts += [
                (lag, self.groups[term])
                for term in found
                for channel, lag in term.inputs
                if owner[channel] == cause
            ]
            tests.at_once[cause] = any(lag == 0 for lag, _ in parts)
            if len(parts) > 1:
                parts.sort(key=lambda part: wald(part[1])[0])
            tests.lag[cause] = parts[0][0]
        return tests


def side_by_side(columns: list[PairTests]) -> PairTests:
    """Join single effects' tests into one matrix."""
    parts = (field.name for field in fields(PairTests))
    return PairTests(*(np.stack([getattr(one, part) for one in columns], axis=1) for part in parts))
