"""Finds what a short linear history misses: long delays, curved responses and products."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float

from elsewise.graph.evidence import log_tail
from elsewise.graph.features import N_CURVES, Shape, Term
from elsewise.graph.past import LinearPast
from elsewise.graph.regression import Regression
from elsewise.graph.scans import Products, largest, scan_lags

_PRODUCT_LAGS = 3
_SHORTLIST = 8
_ROUNDS = 4
_COLUMNS_AT_ONCE = 128
MOST_TERMS = 24
# The chance that a regression takes in a term that it does not need, per shape and round.
_FALSE_ENTRY = 0.01
# A term is tried exactly if a rough test on so many spare rows gets this far towards its bar.
_SPARE_ROWS, _NEAR = 500, 0.65


def tries(term: Term, max_lag: int, n_channels: int) -> int:
    """Count the terms of this shape that one channel had a chance to enter by."""
    return min(max_lag, _PRODUCT_LAGS) ** 2 * n_channels if term.shape == "product" else max_lag + 1


class Search:
    """The terms on offer: lags 1 to `max_lag`, and lag 0 for the channels in `immediate`."""

    def __init__(
        self, past: LinearPast, max_lag: int, immediate: Bool[np.ndarray, " channel"], n_states: int
    ) -> None:
        self.past, self.features, self.max_lag, self.immediate = (
            past,
            past.features,
            max_lag,
            immediate,
        )
        self.products = Products(past.features, min(max_lag, _PRODUCT_LAGS), n_states)
        self._sketches = {order: Sketch(past, order) for order in range(1, past.order + 1)}

    def extend(self, regressions: Sequence[Regression]) -> None:
        """Scan the residuals for promising terms, try these exactly, and repeat."""
        features = self.features
        for turn in range(_ROUNDS):
            orders = np.array([regression.order for regression in regressions])
            tamed = features.tame(np.stack([regression.residual for regression in regressions]))
            tamed = self.past.unexplained(tamed, orders)
            tamed /= np.linalg.norm(tamed, axis=1, keepdims=True) / len(features) ** 0.5 + 1e-300
            single = tamed.astype(np.float32)
            offered = zip(
                self._lags(single, orders),
                self.products.likeliest(single, 2 * _SHORTLIST, turn),
                strict=True,
            )
            shortlists = [
                self._sketches[fit.order].screen(self._bars(fit, lags + products), fit, residual)
                for fit, residual, (lags, products) in zip(
                    regressions, single, offered, strict=True
                )
            ]
            regressions = list(self._grown(regressions, shortlists))
            if not regressions:
                return

    def _grown(
        self, regressions: Sequence[Regression], shortlists: list[dict[Term, float]]
    ) -> Iterator[Regression]:
        """Try the terms exactly, and yield the regressions that took any."""
        widths = np.array([sum(term.width for term in terms) for terms in shortlists])
        groups = np.cumsum(widths) // _COLUMNS_AT_ONCE
        for group in np.split(np.arange(len(widths)), np.flatnonzero(np.diff(groups)) + 1):
            columns = self.features.columns([term for k in group for term in shortlists[k]])
            orders = [regressions[k].order for k in group]
            self.past.unexplained(columns, np.repeat(orders, widths[group]))
            for k, part in zip(group, np.split(columns, np.cumsum(widths[group])), strict=False):
                most = min(MOST_TERMS, regressions[k].degrees // (5 * N_CURVES))
                if regressions[k].grow(shortlists[k], part, most):
                    yield regressions[k]

    def _lags(self, residuals: np.ndarray, orders: np.ndarray) -> list[list[Term]]:
        """Return each state's most promising straight and curved terms."""
        lines, curves = scan_lags(self.features, residuals, self.max_lag)
        lines[:, 1:][np.arange(self.max_lag) < orders[:, None]] = 0
        lines[:, 0, ~self.immediate] = curves[:, 0, ~self.immediate] = 0
        found = [list[Term]() for _ in residuals]
        scans: dict[Shape, np.ndarray] = {"line": lines, "curve": curves}
        for shape, scan in scans.items():
            flat = scan.reshape(len(scan), -1)
            for terms, own, best in zip(found, flat, largest(flat, _SHORTLIST), strict=True):
                places = (divmod(k, len(self.immediate)) for k in best[own[best] > 0].tolist())
                terms += [Term(shape, ((channel, lag),)) for lag, channel in places]
        for terms in found:
            # A slow channel's lags look alike to the scan, so its nearest are always tried.
            terms += [Term("curve", ((t.inputs[0][0], 1),)) for t in terms if t.shape == "curve"]
            terms += [Term("line", ((k, 0),)) for k in np.flatnonzero(self.immediate).tolist()]
        return found

    def _bars(self, regression: Regression, terms: list[Term]) -> dict[Term, float]:
        """Return the log p-value that each new term must beat."""
        count = len(self.immediate)
        return {
            term: np.log(_FALSE_ENTRY / (tries(term, self.max_lag, count) * count))
            for term in sorted(set(terms) - set(regression.terms))
        }


class Sketch:
    """Tells from a few rows how much of a term is new, which is the costly part of its test."""

    def __init__(self, past: LinearPast, order: int) -> None:
        self.features, self.order = past.features, order
        stride = len(past.features) // (_SPARE_ROWS + 2 * order * past.n_channels)
        self.places = past.features.places[:: max(stride, 1)]

    @cached_property
    def _axes(self) -> Float[np.ndarray, "place axis"]:
        lagged = self.features.lagged(self.order, self.places)
        return np.linalg.qr(np.vstack([np.ones(len(self.places)), lagged]).T)[0]

    def screen(
        self, bars: dict[Term, float], regression: Regression, residual: np.ndarray
    ) -> dict[Term, float]:
        """Keep the terms that may come near their bars. `residual` has unit variance."""
        features, places = self.features, self.places
        if len(places) == len(features) or not bars:
            return bars
        sums = np.concatenate([features.rough(term) @ residual for term in bars])
        added = regression.added[:, places] * len(features) ** 0.5
        columns = np.concatenate([added, *(features.raw(term, places) for term in bars)])
        known = np.matmul(columns, self._axes)
        grams, old = columns @ columns.T - known @ known.T, len(added)
        if old:
            bridge = np.linalg.pinv(grams[:old, :old], 1e-9, hermitian=True) @ grams[:old, old:]
            grams = grams[old:, old:] - grams[old:, :old] @ bridge
        grams *= len(features) / (len(places) - self._axes.shape[1] - old)
        widths = np.array([term.width for term in bars])
        starts, statistics = np.cumsum(widths) - widths, np.empty(len(bars))
        for width in set(widths.tolist()):
            own = starts[widths == width, None] + np.arange(width)
            gram = grams[own[..., None], own[:, None]] + 1e-9 * len(features) * np.eye(width)
            solved = np.linalg.solve(gram, sums[own, None])[..., 0]
            statistics[widths == width] = np.sum(solved * sums[own], axis=1)
        hopes = zip(bars.items(), log_tail(statistics, widths), strict=True)
        return {term: bar for (term, bar), log_p in hopes if log_p < _NEAR * bar}
