"""Every channel's recent past: how far back it goes, and the Gram matrix that all states share."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import linalg

from elsewise.core.channels import Series
from elsewise.core.errors import ElsewiseError, counted
from elsewise.graph.features import LaggedColumns, blocks
from elsewise.training.process_group import process_group

_RIDGE = 1e-10
_LEAST_BLOCK = 2048

Stack = Float[np.ndarray, "series place"]
# With one more row for an angle's change, twenty rows of history always suffice.
DEFAULT_MAX_LAG = 19
_LEAST_ROWS = 20
_PLENTY = 3000


class LinearPast:
    """All channels at lags 1 to `order`, made orthonormal lag by lag.

    A shorter history is then the leading axes, so one factorisation serves every state. The axes
    themselves are never held.
    """

    def __init__(self, features: LaggedColumns, order: int) -> None:
        self.features, self.n_channels, self.order = features, len(features.owner), order
        width = self.n_channels * order
        # These sums add up over blocks of rows, and so over processes.
        gram, sums = np.zeros((width, width)), np.zeros(width)
        for block in process_group().share(list(blocks(features.length, width, _LEAST_BLOCK))):
            columns = features.lagged(order, block)
            columns *= features.tested[block]
            gram += np.matmul(columns, columns.T)
            sums += columns.sum(axis=1)
        self.means = process_group().total(sums) / len(features)
        self.gram = process_group().total(gram) - len(features) * np.outer(self.means, self.means)
        self.gram[np.diag_indices(width)] += _RIDGE * len(features)
        # columns = mix @ axes
        self.mix = np.linalg.cholesky(self.gram)
        self.unmix = np.tril(linalg.lapack.dtrtri(self.mix, lower=1)[0])

    def coordinates(self, series: Stack, order: int) -> Float[np.ndarray, "series axis"]:
        """Return the coordinates of centred series on the axes of this many lags."""
        lines, back, width = self.features.lines, self.features.back, order * self.n_channels
        sums = [np.matmul(series, lines[:, back(lag)].T) for lag in range(1, order + 1)]
        return np.matmul(np.hstack(sums), self.unmix[:width, :width].T)

    def remove(self, series: Stack, coordinates: Float[np.ndarray, "series axis"]) -> Stack:
        """Take what has these coordinates out of `series`, in place."""
        features, width = self.features, coordinates.shape[1]
        weights = np.matmul(coordinates, self.unmix[:width, :width])
        for block in blocks(features.length, 4 * len(series), _LEAST_BLOCK // 2):
            part = series[:, block]
            for lag, own in enumerate(np.hsplit(weights, width // self.n_channels), 1):
                part -= np.matmul(own, features.lines[:, features.back(lag, block)])
        return features.centre(series)

    def unexplained(self, series: Stack, orders: Sequence[int] | np.ndarray) -> Stack:
        """Leave in each of the centred `series` what its number of lags does not explain."""
        for rows in np.split(np.arange(len(series)), np.flatnonzero(np.diff(orders)) + 1):
            if len(rows):
                alike = series[rows[0] : rows[-1] + 1]
                self.remove(alike, self.coordinates(alike, orders[rows[0]]))
        return series

    def best_orders(self, responses: Stack) -> Sequence[int]:
        """Choose each state's history by the Bayesian information criterion."""
        n, widths = len(self.features), self.n_channels * np.arange(1, self.order + 1)
        explained = np.cumsum(self.coordinates(responses, self.order) ** 2, axis=1)[:, widths - 1]
        total = np.einsum("sp,sp->s", responses, responses)[:, None]
        left = np.maximum(total - explained, 1e-12 * total + 1e-300)
        return (1 + np.argmin(n * np.log(left) + widths * np.log(n), axis=1)).tolist()


def choose_max_lag(series: Series, lags: int | None) -> int:
    """Return the longest lag that costs few of the rows; the user's `lags` if given."""
    channels = series.channels.shape[1]
    needed = max(_LEAST_ROWS, 2 * channels + 5)
    available = len(series.rows_after(lags or 1))
    if available < needed:
        remedy = "lower `lags`" if (lags or 1) > 1 else "leave out columns with `ignore`"
        raise ElsewiseError(
            f"Only {available} rows follow {counted(lags or 1, 'complete row')} of their episode, "
            f"and {len(series.scaling.variables)} variables need at least {needed}. "
            f"Record more or longer episodes, or {remedy}."
        )
    if lags is not None:
        return lags

    def affordable(max_lag: int) -> bool:
        left = len(series.rows_after(max_lag))
        share = 0.55 if max_lag <= 3 or left >= _PLENTY else 0.95
        return left >= max(needed, share * available)

    return next(max_lag for max_lag in range(DEFAULT_MAX_LAG, 0, -1) if affordable(max_lag))
