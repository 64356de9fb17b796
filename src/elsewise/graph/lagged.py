"""Tests whether each variable's past tells of each state, given the past of all the others.

They are Wald tests, robust to uneven noise. Each is run on two responses at once: the state, and
what same-step links leave of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.graph.evidence import deviate, log_tail
from elsewise.graph.features import blocks
from elsewise.graph.past import LinearPast
from elsewise.graph.regression import Form, orthonormal
from elsewise.graph.search import tries

# One step of Huber's estimator, and its variance: 98% of rows keep their full pull.
_PULL = 0.98


@dataclass(frozen=True)
class PairTests:
    """Evidence for each cause (first axis) of each effect (second axis)."""

    deviate: Float[np.ndarray, "cause effect"]
    # The share of the effect's otherwise unexplained variance that the cause explains.
    share: Float[np.ndarray, "cause effect"]
    # The standard deviation of what the cause adds to the standardised effect.
    strength: Float[np.ndarray, "cause effect"]
    lag: Int[np.ndarray, "cause effect"]
    # The cause is a control that also acts within the step.
    at_once: Bool[np.ndarray, "cause effect"]

    @classmethod
    def of(cls, fields: Float[np.ndarray, "field cause effect"]) -> "PairTests":
        deviates, shares, strengths, lags, at_once = fields
        return cls(deviates, shares, strengths, lags.astype(int), at_once > 0)


class _Estimate(NamedTuple):
    """One state's coefficients: those of the linear past, then those of its terms."""

    coefficients: Float[np.ndarray, "column 2"]
    variance: Float[np.ndarray, " 2"]
    degrees: int
    # Their covariance, for unit noise, is the linear past's own plus spread @ spread.T.
    spread: Float[np.ndarray, "column added"]
    # The terms' columns' coordinates on the axes: those of the linear past, then the added ones.
    loadings: Float[np.ndarray, "axis term_column"]
    # How much larger the noise is where each of the terms' columns varies.
    unevenness: Float[np.ndarray, "term_column 2"]


class CauseTests:
    """The tests of the states whose linear past has this `order`."""

    def __init__(self, past: LinearPast, order: int, n_variables: int) -> None:
        self.past, self.features, self.order = past, past.features, order
        self.n_variables, self.width = n_variables, order * past.n_channels
        self.duals = past.unmix[: self.width, : self.width].T
        self.inverse = np.matmul(self.duals, self.duals.T)
        owner = np.tile(self.features.owner, order)
        self.linear = {cause: np.flatnonzero(owner == cause) for cause in np.unique(owner).tolist()}
        # Causes with equally many columns are tested in one go.
        alike = [
            [cause for cause, own in self.linear.items() if len(own) == size]
            for size in {len(own) for own in self.linear.values()}
        ]
        self.groups = [(causes, np.array([self.linear[k] for k in causes])) for causes in alike]
        self.leverage = self._leverage()

    def run(
        self,
        forms: Sequence[Form],
        responses: Float[np.ndarray, "state 2 place"],
        floors: np.ndarray,
    ) -> Float[np.ndarray, "2 field cause state"]:
        """Return the fields of `PairTests` for each response. This uses up `responses`."""
        past, features, n = self.past, self.features, len(self.features)
        columns = features.columns([term for form in forms for term in form.terms])
        edges = np.cumsum([sum(term.width for term in form.terms) for form in forms])[:-1]
        loadings = past.coordinates(columns, self.order)
        news = np.split(past.remove(columns, loadings), edges)
        flat = responses.reshape(-1, features.length)
        coordinates = past.coordinates(flat, self.order)
        past.remove(flat, coordinates)
        added = [orthonormal(new, n) for new in news]
        further = [axes @ own.T for axes, own in zip(added, responses, strict=True)]
        for own, axes, along in zip(responses, added, further, strict=True):
            own[:] = features.tame(own - along.T @ axes)
        coordinates += past.coordinates(flat, self.order) / _PULL
        energy = np.einsum("srp,srp->sr", responses, responses)
        powers = (np.square(responses) * (n / (energy[..., None] + 1e-300))).astype(np.float32)
        uneven = np.matmul(self.leverage, powers.reshape(len(flat), -1).T)
        linear = np.matmul(self.duals, coordinates.T)

        fields = []
        for k, (form, known) in enumerate(zip(forms, np.split(loadings, edges), strict=True)):
            both, on_added = slice(2 * k, 2 * k + 2), added[k] @ news[k].T
            own = np.linalg.pinv(on_added, rcond=1e-7)
            spread = np.vstack([-self.duals @ known.T @ own, own])
            coefficients = spread @ (further[k] + added[k] @ responses[k].T / _PULL)
            coefficients[: self.width] += linear[:, both]
            degrees = max(n - self.width - len(added[k]) - 1, 1)
            leverage = np.square(own @ added[k], dtype=np.float32)
            estimate = _Estimate(
                coefficients,
                variance=(energy[k] / degrees + floors[k]) / _PULL**2,
                degrees=degrees,
                spread=spread,
                loadings=np.vstack([known.T, on_added]),
                unevenness=leverage @ powers[k].T / (leverage.sum(1, keepdims=True) + 1e-30),
            )
            fields.append(self._test(form, estimate, uneven[:, both]))
        return np.stack(fields, axis=-1).transpose(2, 0, 1, 3)

    def _test(self, form: Form, estimate: _Estimate, uneven: np.ndarray) -> np.ndarray:
        """Return (field, cause, response)."""
        fields = np.zeros((5, self.n_variables, 2))
        log_p, shares, strengths, lags, at_once = fields
        strongest, coefficients = np.zeros_like(log_p), estimate.coefficients
        lags += 1
        for causes, columns in self.groups:
            log_p[causes], shares[causes] = self._wald(estimate, columns, uneven[causes])
            gram, own = self.past.gram[columns[..., None], columns[:, None]], coefficients[columns]
            strengths[causes] = np.sum(own * (gram @ own), axis=1).clip(0) ** 0.5
            by_lag = columns.reshape(len(causes), self.order, -1)
            parts = self._wald(estimate, by_lag, uneven[causes, None])[0]
            lags[causes], strongest[causes] = 1 + parts.argmin(axis=1), parts.min(axis=1)

        # For each cause, the terms that read it, their columns, and at which lags.
        found: dict[int, dict[int, tuple[np.ndarray, list[int]]]] = {}
        edges = self.width + np.cumsum([0, *(term.width for term in form.terms)])
        for k, term in enumerate(form.terms):
            for channel, lag in term.inputs:
                terms = found.setdefault(int(self.features.owner[channel]), {})
                terms.setdefault(k, (np.arange(*edges[k : k + 2]), []))[1].append(lag)
        for cause, terms in found.items():
            linear, extra = self.linear[cause], np.concatenate([own for own, _ in terms.values()])
            columns, beyond = np.concatenate([linear, extra]), extra - self.width
            blend = (len(linear) * uneven[cause] + estimate.unevenness[beyond].sum(0)) / len(
                columns
            )
            joint, share = self._wald(estimate, columns, blend)
            # The search chose these terms among many, which the p-value pays for.
            chances = [tries(form.terms[k], form.max_lag, self.past.n_channels) for k in terms]
            log_p[cause] = np.minimum(log_p[cause], joint + np.log(chances).sum())
            shares[cause] = np.maximum(shares[cause], share)
            part = estimate.loadings[:, beyond] @ coefficients[extra]
            part[: self.width] += self.past.mix[linear, : self.width].T @ coefficients[linear]
            strengths[cause] = np.linalg.norm(part, axis=0)
            for own, its_lags in terms.values():
                alone = self._wald(estimate, own, estimate.unevenness[own - self.width].mean(0))[0]
                lags[cause, alone < strongest[cause]] = its_lags[0]
                strongest[cause] = np.minimum(strongest[cause], alone)
                at_once[cause] += 0 in its_lags
        tested = list(self.linear)
        log_p[tested] = deviate(log_p[tested], 2)
        strengths /= len(self.features) ** 0.5
        return fields

    def _wald(
        self, estimate: _Estimate, columns: Int[np.ndarray, "*group column"], uneven: np.ndarray
    ) -> tuple[Float[np.ndarray, "*group 2"], Float[np.ndarray, "*group 2"]]:
        """Return the log p-value of each group of columns, and the share that it explains."""
        spread, linear = estimate.spread[columns], columns < self.width
        places = columns * linear
        own = self.inverse[places[..., None], places[..., None, :]]
        covariance = own * (linear[..., None] & linear[..., None, :]) + spread @ spread.mT
        whiten, rank = _whitening(covariance)
        gain = np.sum((whiten @ estimate.coefficients[columns]) ** 2, axis=-2)
        gain /= estimate.variance * np.maximum(uneven, 1)
        # The likelihood-ratio form keeps to its chi-square on few rows too.
        degrees, rank = estimate.degrees, rank[..., None]
        statistic = (degrees + rank / 2 - 1) * np.log1p(gain / degrees)
        return log_tail(statistic, rank), gain / (gain + degrees)

    def _leverage(self) -> Float[np.ndarray, "cause place"]:
        """Return the weight of each place in each cause's test. A row adds up to 1."""
        features = self.features
        leverage = np.zeros((self.n_variables, features.length), np.float32)
        for causes, columns in self.groups:
            whiten, rank = _whitening(self.inverse[columns[..., None], columns[:, None]])
            weights = (whiten @ self.inverse[columns] / rank[:, None, None] ** 0.5).reshape(
                -1, self.width
            )
            offset = weights @ self.past.means[: self.width, None]
            for block in blocks(features.length, self.width, 1024):
                series = np.matmul(weights, features.lagged(self.order, block))
                series -= offset
                series = series.reshape(*columns.shape, -1)
                leverage[causes, block] = np.einsum("gcp,gcp->gp", series, series)
        return leverage


def _whitening(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices that whiten, with rows of zeros beyond each one's rank, and those ranks."""
    sizes, axes = np.linalg.eigh(covariance)
    real = sizes > 1e-12 * sizes[..., -1:]
    return (axes * (real / np.sqrt(sizes.clip(1e-300)))[..., None, :]).mT, real.sum(axis=-1)
