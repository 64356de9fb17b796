"""Sparse least squares on a Gram matrix: add the best column, then drop those outgrown."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from jaxtyping import Float

# The price of a column that must stay.
KEEP = -1.0
# A column with less than this share of its variance left is a copy of chosen ones.
_COPY = 1e-9
# An error under this share of the response's variance is rounding.
_EXACT = 1e-12
# Pairs of selections that are averaged, and the price that a column of their mean must be worth.
_PAIRS, _NEGLIGIBLE = 10, 0.1


class Stepwise:
    """Weighted moments of candidate columns and one response, centred."""

    def __init__(
        self,
        columns: Float[np.ndarray, "column sample"],
        response: Float[np.ndarray, " sample"],
        weights: Float[np.ndarray, " sample"],
    ) -> None:
        """Take the moments. `columns` is overwritten, since it can be large."""
        self.n = len(response)
        self.means, self.mean = (
            columns @ weights / weights.sum(),
            np.average(response, None, weights),
        )
        columns -= self.means[:, None]
        columns *= np.sqrt(weights)
        response = (response - self.mean) * np.sqrt(weights)
        self.gram, self.cross = columns @ columns.T, columns @ response
        self.total = float(response @ response)
        # What noise of size one would add to `cross`, in opposite pairs.
        pulls = columns @ np.random.default_rng(0).standard_normal((self.n, _PAIRS))
        self.chance_pulls = np.hstack([pulls, -pulls])
        self.floor = _EXACT * self.total + 1e-300

    def solve(self, chosen: Sequence[int]) -> tuple[Float[np.ndarray, " chosen"], float]:
        """Return the chosen columns' weights, and the intercept."""
        weights = self._inverse(chosen) @ self.cross[chosen]
        return weights, float(self.mean - self.means[chosen] @ weights)

    def select(
        self, price: Float[np.ndarray, " column"], start: Sequence[int], most: int
    ) -> list[int]:
        """Grow `start` up to `most` columns, each worth its price in twice the log-likelihood."""
        chosen = list(start)
        for _ in range(3):
            grown = self._grow(chosen, price, most)
            chosen = self._prune(grown, price)
            if chosen == grown:
                break
        return chosen

    def averaged(
        self,
        chosen: list[int],
        price: Float[np.ndarray, " column"],
        start: Sequence[int],
        most: int,
    ) -> tuple["Stepwise", list[int]]:
        """Return moments whose response is the mean of many likely selections, and its columns.

        Several sparse forms fit noisy data equally well, and part ways where data are thin.
        Their mean is nearer the truth there than any one of them.
        """
        error = max(self.total - self.solve(chosen)[0] @ self.cross[chosen], 0.0)
        pulls = self.chance_pulls * np.sqrt(error / self.n)
        weights = np.zeros(len(self.cross))
        for pull in pulls.T:
            other = self._with_cross(self.cross + pull, chosen, error)
            columns = other.select(price, start, most)
            weights[columns] += other.solve(columns)[0] / len(pulls.T)
        mean = self._with_cross(self.gram @ weights, np.flatnonzero(weights).tolist(), error)
        return mean, mean.select(
            np.where(weights != 0, price.clip(max=_NEGLIGIBLE), np.inf), start, most
        )

    def _with_cross(self, cross: np.ndarray, fitted: list[int], error: float) -> "Stepwise":
        """Return the moments of another response, which `fitted` columns leave `error` of."""
        other = copy(self)
        other.cross = cross
        other.total = error + float(other.solve(fitted)[0] @ cross[fitted])
        return other

    def _inverse(self, chosen: Sequence[int]) -> np.ndarray:
        gram = self.gram[np.ix_(chosen, chosen)]
        return np.linalg.inv(gram + np.diag(1e-13 * gram.diagonal() + 1e-13 * self.n))

    def _grow(self, start: list[int], price: np.ndarray, most: int) -> list[int]:
        left, cross, error = self.gram.diagonal().copy(), self.cross.copy(), self.total
        least = _COPY * left + 1e-12 * self.n
        factor = np.zeros((max(most, len(start)), len(left)))
        chosen = list(start)
        for count in range(len(factor)):
            if count >= len(start):
                gain = np.where(left > least, cross**2 / np.maximum(left, least), 0).clip(0, error)
                worth = self.n * np.log((error + self.floor) / (error - gain + self.floor)) - price
                worth[chosen] = 0
                if not len(worth) or worth.max() <= 0:
                    break
                chosen.append(int(worth.argmax()))
            best = chosen[count]
            if left[best] > least[best]:
                factor[count] = (self.gram[best] - factor[:, best] @ factor) / np.sqrt(left[best])
                share = cross[best] / np.sqrt(left[best])
                left, cross = left - factor[count] ** 2, cross - share * factor[count]
                error = max(error - share**2, 0.0)
        return chosen

    def _prune(self, chosen: list[int], price: np.ndarray) -> list[int]:
        chosen = list(chosen)
        while chosen:
            inverse = self._inverse(chosen)
            weights = inverse @ self.cross[chosen]
            error = max(self.total - weights @ self.cross[chosen], 0) + self.floor
            loss = weights**2 / np.abs(inverse.diagonal())
            worth = self.n * np.log1p(loss / error) - price[chosen]
            if worth.min() > 0:
                break
            del chosen[int(worth.argmin())]
        return chosen
