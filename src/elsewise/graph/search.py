"""Finds what a short linear history misses: long delays, curved responses and products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from elsewise.graph.evidence import log_tail, winsorise
from elsewise.graph.features import N_CURVES, Features, Shape, Term
from elsewise.graph.regression import Regression

_PRODUCT_LAGS = 3
# Multiplications that one scan of all products may take; past it, the scan thins its rows.
_PRODUCT_WORK = 2e10
_SHORTLIST = 8
_ROUNDS = 4
_MOST_TERMS = 24
# The chance that a regression takes in a term that it does not need, per shape and round.
_FALSE_ENTRY = 0.01


@dataclass(frozen=True)
class Search:
    """The terms on offer: lags 1 to `reach`, and lag 0 for the channels in `immediate`."""

    features: Features
    reach: int
    immediate: Bool[np.ndarray, " channel"]

    @property
    def product_lags(self) -> int:
        return min(self.reach, _PRODUCT_LAGS)

    def tries(self, term: Term) -> int:
        """Count the terms of this shape that one channel had a chance to enter by."""
        if term.shape == "product":
            return self.product_lags**2 * len(self.immediate)
        return self.reach + 1

    def extend(self, regressions: Sequence[Regression]) -> None:
        """Scan the residuals for promising terms, try these exactly, and repeat."""
        for _ in range(_ROUNDS):
            if not regressions:
                return
            residuals = winsorise(np.stack([regression.residual for regression in regressions]))
            residuals /= residuals.std(axis=1, keepdims=True) + 1e-300
            lines, curves = self._scan_lags(residuals)
            products = self._scan_products(residuals)
            regressions = [
                regression
                for k, regression in enumerate(regressions)
                if regression.grow(
                    self._shortlist(regression, lines[k], curves[k], products[k]),
                    most=min(_MOST_TERMS, regression.degrees // (5 * N_CURVES)),
                )
            ]

    def _scan_lags(self, residuals: Float[np.ndarray, "state sample"]) -> tuple[np.ndarray, ...]:
        """Return rough log p-values (state, lag, channel) of straight and of curved terms."""
        features, n = self.features, residuals.shape[1]
        table = np.concatenate([features.lines[:, None], features.curves], axis=1)
        table = np.ascontiguousarray(table.reshape(-1, table.shape[-1]).T, dtype=np.float32)
        single = residuals.astype(np.float32)
        sums = np.stack([single @ table[features.rows - lag] for lag in range(self.reach + 1)], 1)
        squares = sums.reshape(*sums.shape[:2], -1, 1 + N_CURVES).astype(float) ** 2 / n
        squares[:, 0, ~self.immediate] = 0
        return log_tail(squares[..., 0], 1), log_tail(squares[..., 1:].sum(axis=-1), N_CURVES)

    def _scan_products(self, residuals: Float[np.ndarray, "state sample"]) -> list[list[Term]]:
        """Return, per state, the products of two inputs that go best with its residual."""
        width = self.product_lags * len(self.immediate)
        stride = int(np.ceil(residuals.size * width**2 / _PRODUCT_WORK))
        rows = self.features.rows[::stride]
        lags = range(1, self.product_lags + 1)
        inputs = np.concatenate([self.features.clipped[:, rows - lag] for lag in lags])
        inputs = inputs.astype(np.float32)
        sizes = inputs**2 @ (inputs**2).T - (inputs @ inputs.T) ** 2 / len(rows)
        upper = np.triu_indices(width, 1)
        sizes, n_channels = sizes[upper].clip(1e-3), len(self.immediate)

        def likeliest(residual: np.ndarray) -> list[Term]:
            squares = ((inputs * residual) @ inputs.T)[upper] ** 2 / sizes
            best = np.argsort(-squares)[: 2 * _SHORTLIST]
            return [
                Term("product", tuple((k % n_channels, 1 + k // n_channels) for k in pair))
                for pair in zip(upper[0][best].tolist(), upper[1][best].tolist(), strict=True)
            ]

        return [likeliest(residual) for residual in residuals[:, ::stride].astype(np.float32)]

    def _shortlist(
        self, regression: Regression, lines: np.ndarray, curves: np.ndarray, products: list[Term]
    ) -> dict[Term, float]:
        """Return the most promising terms, each with the log p-value that it must beat."""
        n_channels = len(self.immediate)
        lines[1 : regression.order + 1] = 0
        terms = []
        scans: dict[Shape, np.ndarray] = {"line": lines, "curve": curves}
        for shape, scan in scans.items():
            for index in np.argsort(scan, axis=None)[:_SHORTLIST]:
                lag, channel = divmod(int(index), n_channels)
                if scan[lag, channel] < -1e-9:
                    terms.append(Term(shape, ((channel, lag),)))
        # A slow channel's lags look alike to the scan, so its nearest are always tried.
        nearest = {(term.inputs[0][0], 1) for term in terms if term.shape == "curve"}
        terms += [Term("curve", (inputs,)) for inputs in sorted(nearest)]
        terms += products
        immediate = np.flatnonzero(self.immediate).tolist()
        terms += [Term("line", ((channel, 0),)) for channel in immediate]
        return {
            term: np.log(_FALSE_ENTRY / (self.tries(term) * n_channels))
            for term in terms
            if term not in regression.terms
        }
