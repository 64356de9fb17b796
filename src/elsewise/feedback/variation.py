"""Hidden causes in the plant of many loops: its edges grow and shrink, and its levels shift.

Parameters do so from episode to episode, and a context from stretch to stretch. A drifting load
needs no cause of its own, since the long past already follows it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.hidden import ENOUGH_EPISODES_EACH
from elsewise.core.settings import Settings
from elsewise.feedback.autoregression import Regression, features
from elsewise.statespace.factors import Factors, Quadratics, find_factors, independent_halves
from elsewise.statespace.independence import untangled

STRETCH = 100
_ROUNDS, _MOST_EDGES, _MOST_ROWS, _ROUNDING = 4, 96, 60_000, 1e-8
# The context's correlation between stretches is taken to lie within these.
_KEPT = 0.3, 0.995
# In deviance. In short runs, a load that only wanders fits steady levels about as well.
_CLEARLY = 15


class Directions(NamedTuple):
    """The ways in which the weights may vary. Each is within one state's equation."""

    weights: Float[np.ndarray, "direction feature"]
    state: Int[np.ndarray, " direction"]

    @classmethod
    def of(cls, regression: Regression, score: Float[np.ndarray, "variable state"]) -> "Directions":
        """Return the strongest edges, and each state's lag and constant."""
        weights = regression.weights
        strongest = np.argsort(-score, axis=None)[:_MOST_EDGES]
        causes, states = np.unravel_index(strongest, score.shape)
        causes, states = (own[score[causes, states] > 0] for own in (causes, states))
        owner = np.r_[np.tile(regression.series.scaling.owner, regression.blocks), -1]
        edges = weights[:, states].T * (owner == causes[:, None])
        levels = np.tile(owner < 0, (weights.shape[1], 1))
        # The weights hold the filter that whitens a state's noise. So another lag is not a scale on
        # its own weights: it feeds the state back through those of its strongest cause.
        lags, single = [], np.bincount(owner[:-1], minlength=len(score)) == regression.blocks
        usable = single[causes] & single[states] & (causes != states)
        lagged, strongest = np.unique(states[usable], return_index=True)
        for state, cause in zip(lagged, causes[usable][strongest], strict=True):
            lags.append(np.zeros(len(owner)))
            at_once, *later = weights[owner == cause, state]
            lags[-1][owner == state] = 0, at_once + later[0], *later[1:]
        return cls(np.vstack([edges, *lags, levels]), np.r_[states, lagged, np.arange(len(levels))])

    def laid_out(
        self, sizes: Float[np.ndarray, "item direction"]
    ) -> Float[np.ndarray, "item feature state"]:
        return (sizes[:, None] * self.weights.T) @ self.into

    @property
    def into(self) -> Float[np.ndarray, "direction state"]:
        return np.eye(self.state.max() + 1)[self.state]


@dataclass(frozen=True, eq=False)
class Variation:
    # Of the average episode.
    regression: Regression
    directions: Directions
    # Those of the parameters and of the context, with the first row of each episode or stretch.
    factors: list[tuple[Factors, Int[np.ndarray, " group"]]]
    precision: Float[np.ndarray, "state state"]
    # The share of each context that is kept from row to row.
    keep: Float[np.ndarray, " context"]

    def loadings(
        self, within: Bool[np.ndarray, " row"]
    ) -> Float[np.ndarray, "cause feature state"]:
        """Fit them to the groups that begin `within`, and keep what the causes mean."""
        tables = [own.on(np.flatnonzero(within[first])).loadings for own, first in self.factors]
        return self.directions.laid_out(np.vstack(tables))


def find_variation(
    regression: Regression, score: np.ndarray, bounds: np.ndarray, settings: Settings
) -> Variation:
    """A long past can follow a steady load too, so a second search starts from each run's level."""
    series, rows = regression.series, regression.series.rows_after(regression.max_lag)
    episode = np.searchsorted(bounds, rows, "right") - 1
    lengths = np.bincount(episode)
    # Long recordings give the first rows of some episodes.
    most = _MOST_ROWS // min(len(lengths), ENOUGH_EPISODES_EACH)
    order = np.random.default_rng(settings.seed).permutation(len(lengths))
    chosen = order[lengths.clip(max=most)[order].cumsum() <= _MOST_ROWS]
    age = np.arange(len(rows)) - (lengths.cumsum() - lengths)[episode]
    kept = np.isin(episode, chosen) & (age < most)
    rows, age = rows[kept], age[kept]
    sample = _Sample(rows, age, features(series, rows, regression.blocks), series.responses(rows))
    cost, found = _alternate(regression, 0.0 * sample.responses, sample, score, settings)
    if not settings.parameters:
        return found
    levels = _levels(sample, regression)
    other = _alternate(regression.less(rows, levels), levels, sample, score, settings)
    return other[1] if other[0] < cost - _CLEARLY else found


class _Sample(NamedTuple):
    rows: Int[np.ndarray, " row"]
    # The rows of its episode before each.
    age: Int[np.ndarray, " row"]
    table: Float[np.ndarray, "row feature"]
    responses: Float[np.ndarray, "row state"]


def _levels(sample: _Sample, regression: Regression) -> Float[np.ndarray, "row state"]:
    """Return each episode's constant in a regression with fixed effects, less their mean."""
    firsts, both = np.flatnonzero(sample.age == 0), np.hstack([sample.table, sample.responses])
    lengths = np.diff(firsts, append=len(both))
    means = (np.add.reduceat(both, firsts) / lengths[:, None]).repeat(lengths, axis=0)
    moments, split = (both - means).T @ (both - means), sample.table.shape[1]
    levels = means[:, split:]
    for state, (places, *_) in enumerate(regression.equations):
        sums = moments[np.ix_(places, places)], moments[places, split + state]
        levels[:, state] -= means[:, places] @ np.linalg.lstsq(*sums, _ROUNDING)[0]
    return levels - levels.mean(axis=0)


def _alternate(
    regression: Regression,
    explained: Float[np.ndarray, "row state"],
    sample: _Sample,
    score: np.ndarray,
    settings: Settings,
) -> tuple[float, Variation]:
    """Fit in turn the causes, and the average weights that had made up for their lack.

    Also return the deviance, with the causes' price.
    """
    rows, age, table, responses = sample
    edges = np.r_[np.flatnonzero(age % STRETCH == 0), len(rows)]
    opens, drift = age[edges[:-1]] == 0, None
    bounds = np.r_[np.flatnonzero(age == 0), len(rows)]
    middles = np.sort(np.r_[bounds, (bounds[:-1] + bounds[1:]) // 2])
    for _ in range(_ROUNDS):
        directions = Directions.of(regression, score)
        left, terms = responses - table @ regression.weights, table @ directions.weights.T
        precision = _precision(left - explained)
        shown = _quadratics(terms, left, precision, directions.state, edges)
        # What drifts would otherwise differ between episodes too, and pass for a parameter.
        steady = shown if drift is None else shown.beside(drift.loadings)
        halves = independent_halves(_quadratics(terms, left, precision, directions.state, middles))
        fixed = find_factors(steady.summed(np.flatnonzero(opens)), settings.parameters, halves)
        weights = fixed.weights[opens.cumsum() - 1]
        drift = find_factors(shown.at(weights), settings.context)
        sizes = weights - fixed.table[0] + drift.weights - drift.table[0]
        explained = (terms * sizes.repeat(np.diff(edges), axis=0)) @ directions.into
        if not (explained.any() or regression.known):
            break
        regression = regression.less(rows, explained)
    assert drift is not None
    means, firsts = drift.posterior[0], rows[edges[:-1]]
    products = (means[1:] * means[:-1])[~opens[1:]].sum(axis=0)
    squares = (means**2).mean(axis=0) ** 2 * max(np.sum(~opens), 1)
    keep = np.clip(products / squares, *_KEPT) ** (1 / STRETCH)
    factors = [(untangled(fixed, fixed.posterior[0]), firsts[opens]), (drift, firsts)]
    left = responses - table @ regression.weights - explained
    cost = fixed.penalty + drift.penalty - len(rows) * np.linalg.slogdet(_precision(left))[1]
    # The rows before the first that is fitted show a long past its level for free. Likewise here.
    mean, covariance = fixed.posterior
    shown = regression.max_lag * len(mean) / len(rows) * (1 / covariance.diagonal(0, 1, 2) - 1)
    cost -= np.sum(np.log1p(shown) + mean**2 * shown / (1 + shown))
    return cost, Variation(regression, directions, factors, precision, keep)


def _precision(noise: Float[np.ndarray, "row state"]) -> Float[np.ndarray, "state state"]:
    """Noise that states share would otherwise pass for a cause that they share."""
    covariance = noise.T @ noise / len(noise)
    return np.linalg.inv(covariance + np.diag(1e-3 * covariance.diagonal() + _ROUNDING))


def _quadratics(
    terms: Float[np.ndarray, "row direction"],
    left: Float[np.ndarray, "row state"],
    precision: Float[np.ndarray, "state state"],
    state: Int[np.ndarray, " direction"],
    edges: Int[np.ndarray, " group_and_one"],
) -> Quadratics:
    grams = np.array([own.T @ own for own in np.split(terms, edges[1:-1])])
    by_row = terms * (left @ precision)[:, state]
    scores = np.array([own.sum(axis=0) for own in np.split(by_row, edges[1:-1])])
    return Quadratics(scores, grams * precision[np.ix_(state, state)])
