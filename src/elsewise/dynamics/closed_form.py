"""The closed-form start: for each state, a sparse equation in its parents' past."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series
from elsewise.dynamics.dictionary import Dictionary, Input, Product
from elsewise.dynamics.stepwise import Stepwise
from elsewise.graph.discovery import Evidence
from elsewise.graph.selection import Selection

_MOST_ROWS = 25_000
_MOST_OPTIONAL = 12
_MOST_LINES = 40
_MOST_PRODUCTS = 30
_MOST_AVERAGED = 20
_CURVED_INPUTS = 14
_KEEP = -1.0
# The share by which held-out error must fall for an unselected edge to stay, and by which it may
# rise, by chance, for products that the training rows call for.
_EDGE_NEEDED, _PRODUCTS_FORGIVEN = 0.015, 0.005

Rows = Int[np.ndarray, " sample"]


@dataclass(frozen=True)
class Equation:
    """response = bias + weights @ (same-step parents' responses, inputs, products)"""

    linked: list[int]
    inputs: list[Input]
    products: list[Product]
    weights: Float[np.ndarray, " column"]
    bias: float = 0.0

    def reads(self) -> list[Input]:
        """Return the inputs, then any others that the products read."""
        factors = [factor.input for product in self.products for factor in product]
        return list(dict.fromkeys([*self.inputs, *factors]))


class EquationFitter:
    """Fits equations on `rows`, and judges doubtful parts on `held_out`."""

    def __init__(self, series: Series, rows: Rows, held_out: Rows) -> None:
        self.series, self.dictionary = series, Dictionary(series)
        self.rows = rows[:: int(np.ceil(len(rows) / _MOST_ROWS))]
        self.held_out = held_out[:_MOST_ROWS]
        self.owner = series.scaling.owner

    def linear(self, state: int, evidence: Evidence, selection: Selection) -> Equation:
        """Choose lags of the selected causes, and of other causes that held-out rows need."""
        n_states = self.series.scaling.n_states
        optional = np.flatnonzero(selection.optional[:, state])
        optional = optional[np.argsort(-evidence.lagged.deviate[optional, state])][:_MOST_OPTIONAL]
        linked = np.flatnonzero(selection.immediate[:n_states, state]).tolist()
        selected = np.flatnonzero(selection.lagged[:, state])
        at_once = selection.immediate[:, state] & (np.arange(len(selection.lagged)) >= n_states)
        offered = [
            Input(channel, lag)
            for channel in np.flatnonzero(np.isin(self.owner, [*selected, *optional])).tolist()
            for lag in range(1 - at_once[self.owner[channel]], evidence.reach + 1)
        ]
        causes = self.owner[[one.channel for one in offered]]
        lags = np.array([one.lag for one in offered])
        strongest = np.isin(causes, selected) & (lags == evidence.lagged.lag[causes, state])
        kept = [*range(len(linked)), *(len(linked) + np.flatnonzero(strongest)).tolist()]
        # Far lags and unselected causes are many, so each must be worth more.
        price = np.log(len(self.rows)) + 2 * np.log(lags.clip(1)) + 6 * np.isin(causes, optional)
        price = np.concatenate([np.zeros(len(linked)), price])
        price[kept] = _KEEP
        pool = Equation(linked, offered, [], np.empty(0))
        moments = self._moments(state, pool, np.ones(len(self.rows)))
        chosen = moments.select(price, kept, len(kept) + min(_MOST_LINES, len(self.rows) // 10))

        causes = np.concatenate([np.full(len(linked), -1), causes])
        error = self.error(state, _take(pool, moments, chosen))
        for cause in optional[::-1]:
            without = [column for column in chosen if causes[column] != cause]
            if without != chosen:
                error_without = self.error(state, _take(pool, moments, without))
                if error_without < error * (1 + _EDGE_NEEDED):
                    chosen, error = without, error_without
        return _take(pool, moments, chosen)

    def curved(self, state: int, linear: Equation, hints: list[tuple[int, int]]) -> Equation:
        """Choose again with products on offer; `hints` are (variable, lag) known to act so."""
        nearest = {}
        for channel, lag in sorted(linear.inputs, reverse=True):
            nearest[channel] = Input(channel, min(lag, 1))
        by_entry = [nearest[one.channel] for one in linear.inputs]
        own = [one for one in by_entry if self.owner[one.channel] == state]
        hinted = [
            Input(channel, lag)
            for variable, lag in hints
            for channel in nearest
            if self.owner[channel] == variable and lag >= nearest[channel].lag
        ]
        shortlist = list(dict.fromkeys([*own, *hinted[:4], *by_entry, *hinted, *linear.inputs]))
        inputs = list(dict.fromkeys([*linear.inputs, *shortlist[:_CURVED_INPUTS]]))
        pool = replace(
            linear, inputs=inputs, products=self.dictionary.products(shortlist[:_CURVED_INPUTS])
        )
        n_linear = len(linear.linked) + len(inputs)
        price = np.log(len(self.rows)) + np.repeat([0, 6], [n_linear, len(pool.products)])
        price[: len(linear.linked)] = _KEEP
        first = {self.owner[one.channel]: place for place, one in reversed([*enumerate(inputs)])}
        first = {parent: len(linear.linked) + place for parent, place in first.items()}
        start = [*range(len(linear.linked)), *first.values()]
        most = len(start) + min(len(linear.inputs) + _MOST_PRODUCTS, len(self.rows) // 10)
        moments = self._moments(state, pool, self._weights(state, linear))
        chosen = moments.select(price, start, most)
        # A long equation is chasing structure, not noise, and averaging would blur it.
        if max(chosen, default=0) >= n_linear and len(chosen) <= _MOST_AVERAGED:
            moments, chosen = moments.averaged(chosen, price, start, most)
        # A parent that no chosen term reads keeps its first input, so that its edge stays.
        read = {self.owner[one.channel] for one in _take(pool, moments, chosen).reads()}
        chosen += [place for parent, place in first.items() if parent not in read]
        curved = _take(pool, moments, chosen)
        better = self.error(state, curved) < (1 + _PRODUCTS_FORGIVEN) * self.error(state, linear)
        return curved if better else linear

    def refit(self, state: int, equation: Equation) -> Equation:
        """Keep an equation's form, and fit its weights on this fitter's rows."""
        moments = self._moments(state, equation, self._weights(state, equation))
        return _take(equation, moments, list(range(len(equation.weights))))

    def error(self, state: int, equation: Equation) -> float:
        """Return the mean absolute one-step error on held-out rows."""
        return float(np.mean(np.abs(self._residual(state, equation, self.held_out))))

    def _columns(self, state: int, equation: Equation, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        responses = self.series.responses(rows).T
        columns = self.dictionary.columns(equation.inputs, equation.products, rows)
        if equation.linked:
            columns = np.concatenate([responses[equation.linked], columns])
        return columns, responses[state]

    def _moments(self, state: int, equation: Equation, weights: np.ndarray) -> Stepwise:
        return Stepwise(*self._columns(state, equation, self.rows), weights)

    def _residual(self, state: int, equation: Equation, rows: Rows) -> np.ndarray:
        columns, response = self._columns(state, equation, rows)
        return response - equation.weights @ columns - equation.bias

    def _weights(self, state: int, equation: Equation) -> Float[np.ndarray, " sample"]:
        """Weigh down the rows that fit worst, so that no term is chosen for a glitch."""
        size = np.abs(self._residual(state, equation, self.rows)) + 1e-12
        return np.minimum(1, np.quantile(size, 0.98) / size) ** 2


def _take(pool: Equation, moments: Stepwise, chosen: list[int]) -> Equation:
    """Return the equation in the chosen columns of `pool`; inputs stay in their order of entry."""
    first_input, first_product = len(pool.linked), len(pool.linked) + len(pool.inputs)
    inputs = [column for column in chosen if first_input <= column < first_product]
    products = [column for column in chosen if column >= first_product]
    return Equation(
        pool.linked,
        [pool.inputs[column - first_input] for column in inputs],
        [pool.products[column - first_product] for column in products],
        *moments.solve([*range(first_input), *inputs, *products]),
    )
