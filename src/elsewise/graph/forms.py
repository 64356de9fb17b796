"""Settles each state's regression: the shortest history that serves, and its further terms."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float

from elsewise.core.channels import Series
from elsewise.graph.features import LaggedColumns, blocks
from elsewise.graph.past import LinearPast, Stack
from elsewise.graph.regression import Form, Regression
from elsewise.graph.search import Search

_LONGEST_ORDER = 6
_ROWS_PER_COLUMN = 10
# Shares of the variance of a state's change per step. A fit that leaves less than the first
# is exact, and the second is the least noise that a test assumes.
_EXACT = 1e-3
_NOISE_FLOOR = 3e-4
# The places, over all states, that are worked on at once.
_BATCH = 2_500_000


class Regressions:
    """What all states' regressions share. `immediate` marks the variables that act at lag 0."""

    def __init__(
        self, series: Series, features: LaggedColumns, immediate: Bool[np.ndarray, " variable"]
    ) -> None:
        self.features, self.immediate = features, immediate[features.owner]
        rows, n_states = features.rows, series.scaling.n_states
        self.responses: Stack = np.zeros((n_states, features.length))
        moments = np.zeros((2, n_states))
        for block in blocks(len(rows), n_states):
            own = rows[block]
            self.responses[:, features.places[block]] = series.responses(own).T
            steps = series.values[own, :n_states] - series.values[own - 1, :n_states]
            moments += np.array([steps.sum(axis=0), np.square(steps).sum(axis=0)]) / len(rows)
        features.centre(self.responses)
        # A steady ramp's steps vary by rounding alone, which is no yardstick.
        self.changes = moments[1] - (1 - 1e-3) * moments[0] ** 2 + 1e-30
        self.noise_floors: Float[np.ndarray, " state"] = _NOISE_FLOOR * self.changes
        affordable = len(rows) // (_ROWS_PER_COLUMN * len(features.owner))
        self.past = LinearPast(features, max(1, min(features.max_lag, _LONGEST_ORDER, affordable)))
        self._searches: dict[int, Search] = {}

    def batches(self, states: Sequence[int]) -> list[list[int]]:
        """Cut `states` into as few parts as memory allows."""
        count = -(-len(states) // max(1, _BATCH // self.features.length))
        return [part.tolist() for part in np.array_split(states, count)] if count else []

    def settle(self, states: list[int]) -> Iterator[tuple[int, Form, Regression]]:
        """Yield each of these states with its fit, in no order."""
        orders: dict[int, int] = {}
        for part in self.batches(states):
            orders |= zip(part, self.past.best_orders(self.responses[part]), strict=True)
        for part in self.batches(sorted(states, key=orders.__getitem__)):
            fits = self._fit({state: orders[state] for state in part}, self.features.max_lag)
            # Without noise, a longer history of almost anything can stand in for the true causes.
            doubtful = [state for state in part if self._left(state, fits[state][1]) < 10 * _EXACT]
            for order in range(1, min(self.past.order, 3) + 1):
                short = self._fit(dict.fromkeys(doubtful, order), order)
                exact = {k: fit for k, fit in short.items() if self._left(k, fit[1]) < _EXACT}
                fits, doubtful = fits | exact, [state for state in doubtful if state not in exact]
            yield from ((state, *fit) for state, fit in fits.items())

    def _fit(self, orders: dict[int, int], max_lag: int) -> dict[int, tuple[Form, Regression]]:
        if not orders:
            return {}
        if max_lag not in self._searches:
            self._searches[max_lag] = Search(
                self.past, max_lag, self.immediate, len(self.responses)
            )
        residuals = self.past.unexplained(self.responses[list(orders)], list(orders.values()))
        fits = {
            state: Regression(self.past, order, residual, self.noise_floors[state])
            for (state, order), residual in zip(orders.items(), residuals, strict=True)
        }
        self._searches[max_lag].extend(list(fits.values()))
        return {k: (Form(fit.order, max_lag, tuple(fit.terms)), fit) for k, fit in fits.items()}

    def _left(self, state: int, regression: Regression) -> float:
        tamed = self.features.tame(regression.residual)
        return tamed @ tamed / len(self.features) / self.changes[state]
