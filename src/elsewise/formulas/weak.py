"""Differential equations from noisy readings, by the weak form.

Integrating against a smooth bump moves each derivative onto the bump (Messenger and Bortz, 2021).
The misfits are then weighed by the covariance that sensor noise gives them (Bortz et al., 2023).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.polynomial import Polynomial
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from elsewise.core.formulas import Factor, Formula, Term
from elsewise.formulas.library import Product, best_subset, complexity, least_squares, value_of

Signal = tuple[str, int]
_BUMP = Polynomial([1, 0, -1]) ** 5
# A bump reaches this many times as far as a state stays this much like itself.
_REACH, _ALIKE, _NARROWEST, _WIDEST = 2.0, 0.7, 6, 150
# What jumps about by more than this share of its spread may well be a system of steps.
_ROUGH = 0.25
_MOST_CELLS, _LEAST_WINDOWS = 120_000, 24
_MOST_TERMS, _BEAM, _ROUNDS = 8, 24, 2
# About this many windows share their noise, until they are whitened.
_OVERLAP = 3
# This share is added to each window's variance, so that the quadrature's own error does not count.
_SLACK = 0.01
# In deviance, for a term and for each of its factors; and the least share that a term explains.
_PRICE, _FACTOR_PRICE, _LEAST_SHARE = 16.0, 1.0, 2e-5
# Shares of a derivative: what all terms together may leave, and what sensor noise may be.
_HOPELESS, _MOST_NOISE = 0.15, 0.3


def noise_of(series: Float[np.ndarray, " row"], whole: Int[np.ndarray, " row"]) -> float:
    """Return a sensor's noise, which is nearly all that sixth differences leave."""
    left = np.diff(series, 6)[whole[6:] > 6]
    return float(np.mean(abs(left)) * (np.pi / 2 / 924) ** 0.5) if len(left) else 0.0


def half_width(series: np.ndarray, whole: Int[np.ndarray, " row"], noise: float) -> int | None:
    """Return a bump's reach in rows, or None if the rows are too far apart for derivatives."""
    usable = int(np.quantile(whole, 0.8)) // 3
    if usable < _NARROWEST or noise > _ROUGH * np.nanstd(series):
        return None
    variance = np.nanvar(series) - noise**2
    for lag in np.unique(np.geomspace(1, _WIDEST / _REACH, 24).round().astype(int)).tolist():
        moves = (series[lag:] - series[:-lag])[whole[lag:] > lag]
        if not len(moves) or np.mean(moves**2) / 2 - noise**2 > (1 - _ALIKE) * variance:
            break
    return min(max(int(_REACH * lag), _NARROWEST), usable) if lag > 2 else None


@dataclass(frozen=True, eq=False)
class WeakForm:
    state: str
    series: Mapping[Signal, Float[np.ndarray, " row"]]
    noise: Mapping[str, float]
    # The complete rows in a row that end at each row.
    whole: Int[np.ndarray, " row"]
    held: Bool[np.ndarray, " row"]
    reach: int
    period: float

    @cached_property
    def _rows(self) -> Int[np.ndarray, "window offset"]:
        width = 2 * self.reach + 1
        ends = np.flatnonzero(
            (self.whole >= width) & ((self.whole - width) % (self.reach // 2) == 0)
        )
        if len(ends) * width > _MOST_CELLS:
            runs = np.arange(len(ends)) // 16
            ends = ends[runs % -(-len(ends) * width // _MOST_CELLS) == 0]
        return ends[:, None] + np.arange(1 - width, 1)

    @cached_property
    def _used(self) -> tuple[dict[Signal, np.ndarray], Int[np.ndarray, "window offset"]]:
        """The series in the rows that any window has, and the windows' places among these."""
        rows, places = np.unique(self._rows, return_inverse=True)
        return {k: own[rows] for k, own in self.series.items()}, places.reshape(self._rows.shape)

    def _bump(self, order: int) -> Float[np.ndarray, " offset"]:
        points = np.linspace(-1, 1, 2 * self.reach + 1)
        bump = _BUMP.deriv(order)(points) / (-self.reach * self.period) ** order
        # Sampled, a derivative must still make nothing of a constant.
        return bump - _BUMP(points) * bump.sum() / _BUMP(points).sum() if order else bump

    def _pointwise(self, product: Product, series: Mapping[Signal, np.ndarray]) -> np.ndarray:
        """A power of the state times its rate is the rate of the next power, over its exponent."""
        rated = _is_rate(product)
        plain = (
            tuple(own.model_copy(update={"shape": "line"}) for own in product) if rated else product
        )
        ones = np.ones(len(series[self.state, 0]))
        return ones * value_of(plain, series, self.noise) / (len(product) if rated else 1)

    def _column(self, product: Product) -> Float[np.ndarray, " window"]:
        series, places = self._used
        return self._pointwise(product, series)[places] @ self._bump(_is_rate(product))

    def _spread(self, weights: Float[np.ndarray, "window offset"]) -> sparse.csr_array:
        """Lay each window's weights out over all rows."""
        starts = np.arange(0, self._rows.size + 1, self._rows.shape[1])
        shape = len(self._rows), len(self.whole)
        return sparse.csr_array((weights.ravel(), self._rows.ravel(), starts), shape, copy=True)

    def _sensed(self, terms: Mapping[Product, float], order: int) -> sparse.csr_array:
        """Return what each sensor's noise in each row, of size 1, adds to the windows' misfits."""
        (series, places), parts = self._used, []
        for name, size in self.noise.items():
            weights = 0.0 * places - size * self._bump(order) * (name == self.state)
            for own, weight in terms.items():
                if any(factor.name == name for factor in own):
                    moved = {**series, (name, 0): series[name, 0] + 1e-3 * size}
                    slope = 1e3 * (self._pointwise(own, moved) - self._pointwise(own, series))
                    weights += weight * slope[places] * self._bump(_is_rate(own))
            parts.append(self._spread(weights))
            parts[-1].eliminate_zeros()
        return sparse.hstack(parts, "csr")

    def equation(
        self, library: Sequence[Product], order: int, adequate: float
    ) -> "Equation | None":
        """Return the state's derivative of this order, if a few terms leave an `adequate` share."""
        if len(self._rows) < max(_LEAST_WINDOWS, 2 * len(library)):
            return None
        table = np.column_stack([self._column(own) for own in library])
        target = self._used[0][self.state, 0][self._used[1]] @ self._bump(order)
        size, whole = np.mean((target - table @ least_squares(table, target)[0]) ** 2), target.var()
        floor = self.noise[self.state] ** 2 * np.sum(self._bump(order) ** 2)
        if floor > _MOST_NOISE * whole or size - floor >= _HOPELESS * whole:
            return None
        prices = _PRICE + _FACTOR_PRICE * np.array([complexity(own) for own in library])
        size += _LEAST_SHARE * whole * len(target) / _PRICE
        chosen = best_subset(table, target, _OVERLAP * size * prices, _MOST_TERMS, _BEAM)
        weights = least_squares(table[:, chosen], target)[0]
        # What no term explains is taken for a white force.
        forced = self._spread(0.0 * self._rows + self._bump(0) / np.linalg.norm(self._bump(0)))
        for turn in range(_ROUNDS + 1):
            terms = {library[k]: weight for k, weight in zip(chosen, weights, strict=True)}
            sensed = self._sensed(terms, order)
            excess = (target - table[:, chosen] @ weights) ** 2 - (sensed * sensed).sum(axis=1)
            unknown = (max(excess.mean(), 0) + 1e-12 * whole) * forced @ forced.T
            if turn < _ROUNDS:
                white = _whitened(sensed @ sensed.T + unknown, np.column_stack([table, target]))
                columns, wanted = white[:, :-1], white[:, -1]
                size = np.mean((wanted - columns[:, chosen] @ weights) ** 2)
                size = max(size, _LEAST_SHARE * wanted @ wanted / _PRICE)
                chosen = best_subset(columns, wanted, size * prices, _MOST_TERMS, _BEAM)
                weights = least_squares(columns[:, chosen], wanted)[0]
        held = self.held[self._rows[:, self.reach]]
        held = held if held.sum() >= _LEAST_WINDOWS else held | True
        unexplained = max(excess[held].mean(), 0) / (np.mean(target[held] ** 2) + 1e-300)
        if not (0 < len(chosen) < _MOST_TERMS and unexplained <= adequate):
            return None
        given = table[:, chosen], target, sensed, unknown
        return Equation(self.state, order, [*terms], unexplained, *given)


class Equation(NamedTuple):
    state: str
    order: int
    terms: list[Product]
    unexplained: float
    table: Float[np.ndarray, "window term"]
    target: Float[np.ndarray, " window"]
    sensed: sparse.csr_array
    # The covariance of the rest of its misfit.
    unknown: sparse.csr_array


def jointly(equations: Sequence[Equation]) -> Iterator[Formula]:
    """Fit all coefficients at once, since one reading's noise is in several equations' misfits."""
    sensed = sparse.vstack([own.sensed for own in equations], "csr")
    covariance = sensed @ sensed.T + sparse.block_diag([own.unknown for own in equations])
    covariance += sparse.diags_array(_SLACK * covariance.diagonal())
    table = linalg.block_diag(*(own.table for own in equations))
    target, sizes = np.concatenate([own.target for own in equations]), np.linalg.norm(table, axis=0)
    weighed = splu(covariance.tocsc()).solve(np.column_stack([table / sizes, target]))
    inverse = np.linalg.pinv((table / sizes).T @ weighed[:, :-1])
    weights = inverse @ weighed[:, :-1].T @ target
    left = (target - table / sizes @ weights) @ (weighed[:, -1] - weighed[:, :-1] @ weights)
    errors = np.sqrt(inverse.diagonal() * max(left / len(target), 1))
    found = zip((weights / sizes).tolist(), (errors / sizes).tolist(), strict=True)
    for own in equations:
        terms = zip(own.terms, found, strict=False)
        yield Formula(
            variable=own.state,
            order=own.order,
            terms=tuple(Term(factors=t, coefficient=w, error=error) for t, (w, error) in terms),
            unexplained=own.unexplained,
        )


def rates(state: str, others: Sequence[str], powers: bool) -> list[Product]:
    """Return the further terms of an equation of second order."""
    found: list[Product] = [
        (Factor(name=name, shape="rate"),) for name in {state: 0, **dict.fromkeys(others)}
    ]
    return found + [(*[Factor(name=state)] * n, *found[0]) for n in (1, 2)] * powers


def _is_rate(product: Product) -> bool:
    return any(factor.shape == "rate" for factor in product)


def _whitened(covariance: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """Windows overlap only their neighbours, so the covariance is banded."""
    rows, others = covariance.nonzero()
    bands = [np.pad(covariance.diagonal(-k), (0, k)) for k in range((rows - others).max() + 1)]
    bands[0] = bands[0] * (1 + _SLACK)
    root = linalg.cholesky_banded(bands, lower=True)
    return linalg.solve_banded((len(bands) - 1, 0), root, columns)
