"""Factor analysis of weights that each episode shows only in part.

    weights[episode] = shift + parameters[episode] @ loadings

The parameters are standard normal, and each episode's log likelihood is a quadratic in its weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

_RIDGE, _STEPS, _SETTLED, _TURNS = 1e-10, 60, 0.05, 50
# A loading under this share of its weight's largest may be what a turn of the axes left.
_FAINT, _MANY = 0.15, 16
# An episode's halves agree on a parameter by 1. On a passing misfit they agree by up to this much,
# since the loadings were chosen for it. The shortfall must also be so many standard errors.
_AGREED, _SURE = 0.7, 2.0
# Room for misfits that are found before a faint parameter is.
_SPARE = 2


class Quadratics(NamedTuple):
    score: Float[np.ndarray, "episode weight"]
    information: Float[np.ndarray, "episode weight weight"]

    def at(self, weights: Float[np.ndarray, "... weight"]) -> "Quadratics":
        """Return the same functions, measured from other weights."""
        return self._replace(score=self.score - (self.information @ weights[..., None])[..., 0])

    def beside(self, loadings: Float[np.ndarray, "cause weight"]) -> "Quadratics":
        """Return what is left if standard normal causes also move each episode's weights."""
        shared = self.information @ loadings.T
        gain = shared @ np.linalg.inv(np.eye(len(loadings)) + loadings @ shared)
        score = self.score - (gain @ (self.score @ loadings.T)[..., None])[..., 0]
        return Quadratics(score, self.information - gain @ shared.mT)

    def take(self, episodes: np.ndarray) -> "Quadratics":
        return Quadratics(self.score[episodes], self.information[episodes])

    def summed(self, firsts: Int[np.ndarray, " group"]) -> "Quadratics":
        return Quadratics(*(np.add.reduceat(own, firsts) for own in self))

    def along(self, loadings: Float[np.ndarray, "cause weight"]) -> "Quadratics":
        return Quadratics(self.score @ loadings.T, loadings @ self.information @ loadings.T)

    def posterior(self) -> tuple[Float[np.ndarray, "episode weight"], np.ndarray]:
        """Return the mean and the covariance, under a standard normal prior."""
        covariance = np.linalg.inv(self.information + np.eye(self.score.shape[1]))
        return (covariance @ self.score[..., None])[..., 0], covariance


# Given a shift and loadings, it returns each episode's likelihood in the parameters of its first
# half, followed by those of its second.
Halves = Callable[[np.ndarray, np.ndarray], Quadratics]


@dataclass(frozen=True, eq=False)
class Factors:
    shown: Quadratics
    # The shift, then each parameter's loadings.
    table: Float[np.ndarray, "one_and_parameter weight"]
    free: Bool[np.ndarray, "one_and_parameter weight"]

    @property
    def loadings(self) -> Float[np.ndarray, "parameter weight"]:
        return self.table[1:]

    @cached_property
    def posterior(self) -> tuple[Float[np.ndarray, "episode parameter"], np.ndarray]:
        return self.shown.at(self.table[0]).along(self.loadings).posterior()

    @property
    def weights(self) -> Float[np.ndarray, "episode weight"]:
        return self.table[0] + self.posterior[0] @ self.loadings

    @property
    def price(self) -> float:
        """That of one loading, in deviance. Among many weights, it is what chance reaches."""
        episodes, weights = np.log(self.shown.score.shape)
        return float(max(episodes + 2, 2 * weights))

    @cached_property
    def penalty(self) -> float:
        """What the parameters and the loadings add to the deviance of each episode's weights."""
        mean, covariance = self.posterior
        # Even chance has a best direction among the weights. Among many, the price covers that.
        paid = self.price * self.free[1:].sum() + 2 * self.loadings[:, :_MANY].size
        return float(np.sum(mean**2) - np.linalg.slogdet(covariance)[1].sum() + paid)

    @property
    def cost(self) -> float:
        both = self.shown.score + self.shown.at(self.weights).score
        return float(self.penalty - np.sum(both * self.weights))

    @cached_property
    def regression(self) -> tuple[np.ndarray, np.ndarray]:
        """The best table for this posterior, and the covariance of its entries."""
        mean, covariance = self.posterior
        ones = np.pad(mean, ((0, 0), (1, 0)), constant_values=1)
        moments = ones[:, :, None] * ones[:, None] + np.pad(covariance, ((0, 0), (1, 0), (1, 0)))
        gram = np.einsum("eab,eij->aibj", moments, self.shown.information, optimize=True)
        gram, free = gram.reshape(self.table.size, -1), self.free.ravel()
        scale = _unit_scales(gram) * free
        unit = gram * np.outer(scale, scale) + np.diag(np.where(scale > 0, _RIDGE, 1))
        inverse = np.linalg.inv(unit) * np.outer(scale, scale)
        return (inverse @ (ones.T @ self.shown.score).ravel()).reshape(self.table.shape), inverse

    @property
    def errors(self) -> Float[np.ndarray, "parameter weight"]:
        return self.regression[1].diagonal().reshape(self.table.shape)[1:] ** 0.5

    def doubt(self) -> Float[np.ndarray, "weight weight"]:
        """Return how far an episode's weights may be from what its parameters give.

        The loadings are unsure, and the runs may differ in one more way, too faint to keep.
        """
        blocks = self.regression[1].reshape(self.table.shape * 2)[1:, :, 1:]
        fuller = self.grown()
        apart = fuller.weights - self.weights
        wide, narrow = (
            own.loadings.T @ own.posterior[1].mean(axis=0) @ own.loadings for own in (fuller, self)
        )
        return np.einsum("aiaj->ij", blocks) + apart.T @ apart / len(apart) + wide - narrow

    def on(self, episodes: np.ndarray) -> "Factors":
        """Fit the table to some episodes alone, and keep what the parameters mean."""
        return replace(self, table=replace(self, shown=self.shown.take(episodes)).regression[0])

    def fitted(self) -> "Factors":
        """Expectation and maximisation, with the parameters standardised after each step."""
        found = self
        for _ in range(_STEPS):
            table, (mean, covariance) = found.regression[0].copy(), found.posterior
            table[0] += mean.mean(axis=0) @ table[1:]
            centred = mean - mean.mean(axis=0)
            spread = centred.T @ centred / len(mean) + covariance.mean(axis=0)
            # Mixing the parameters would undo the zeros among the loadings.
            spread = spread if self.free.all() else np.diag(spread.diagonal())
            table[1:] = np.linalg.cholesky(spread).T @ table[1:]
            before, found = found, replace(found, table=table)
            if abs(before.cost - found.cost) < _SETTLED:
                break
        return found

    def grown(self) -> "Factors":
        """Add the direction along which the episodes' scores scatter most."""
        information = self.shown.information.mean(axis=0)
        scale = _unit_scales(information)
        sizes, axes = np.linalg.eigh(information * np.outer(scale, scale))
        white = scale[:, None] * axes * (sizes.clip(0) + _RIDGE) ** -0.5
        left = self.shown.at(self.weights).score @ white
        sizes, axes = np.linalg.eigh(left.T @ left / len(left))
        table = np.vstack([self.table, white @ axes[:, -1] * sizes[-1] ** 0.5])
        return Factors(self.shown, table, np.ones(table.shape, bool)).fitted()

    def sparse(self) -> "Factors":
        """Turn the axes so that each weight follows few, and drop the loadings left idle."""
        whole = np.hypot(np.linalg.norm(self.loadings, axis=0), 3 * self.errors[0])
        sizes = self.loadings / whole.clip(1e-300)
        turn = np.eye(len(sizes))
        for _ in range(_TURNS * (len(sizes) > 1)):
            left, _, right = np.linalg.svd((turn @ sizes) ** 3 @ sizes.T)
            turn = left @ right
        found = replace(self, table=np.vstack([self.table[0], turn @ self.loadings])).pruned()
        faint = np.abs(found.loadings) < _FAINT * np.abs(found.loadings).max(axis=0, initial=0)
        return min(found, found.without(faint).pruned(), key=lambda own: own.cost)

    def ordered(self) -> "Factors":
        """Put the parameters that episodes show best first."""
        order = np.r_[0, 1 + np.argsort(self.posterior[1].mean(axis=0).diagonal())]
        return Factors(self.shown, self.table[order], self.free[order])

    def without(self, loadings: Bool[np.ndarray, "parameter weight"]) -> "Factors":
        free = self.free & ~np.pad(loadings, ((1, 0), (0, 0)))
        kept = free.any(axis=1)
        return Factors(self.shown, self.table[kept], free[kept]).fitted()

    def steady(self, halves: Halves) -> "Factors":
        """Drop the parameters on which an episode's halves do not agree.

        A model that misses a saturation errs for many rows at a time. That passes for a parameter
        of the episodes in which it happens, but does not last through them.
        """
        mean, covariance = halves(self.table[0], self.loadings).posterior()
        early, late = np.split(mean - mean.mean(axis=0), 2, axis=1)
        first, second = np.split(np.arange(mean.shape[1]), 2)
        # The means' covariance if the halves' values are unrelated, and if they are the same.
        unrelated = np.eye(mean.shape[1]) - covariance
        same = unrelated + unrelated[..., np.r_[second, first]] @ unrelated
        chance, due = (own[:, first, second].sum(axis=0) for own in (unrelated, same))
        variances = same[:, first, first] * same[:, second, second] + same[:, first, second] ** 2
        allowed = np.maximum((1 - _AGREED) * (due - chance), _SURE * variances.sum(axis=0) ** 0.5)
        fleeting = (due - np.sum(early * late, axis=0) > allowed)[:, None] & self.free[1:]
        return self.without(fleeting) if fleeting.any() else self

    def pruned(self) -> "Factors":
        """Wald's test, one loading at a time, while the others make up for it."""
        table, inverse = self.regression[0].flatten(), self.regression[1].copy()
        tested = np.flatnonzero(self.free[1:]) + self.table.shape[1]
        while len(tested):
            gains = table[tested] ** 2 / inverse.diagonal()[tested].clip(1e-300)
            if gains.min() > self.price:
                break
            weakest, tested = tested[gains.argmin()], np.delete(tested, gains.argmin())
            along = inverse[weakest] / max(inverse[weakest, weakest], 1e-300)
            table -= along * table[weakest]
            inverse -= np.outer(along, inverse[weakest])
        return self.without(~np.isin(np.arange(table.size), tested).reshape(self.table.shape)[1:])


def _unit_scales(information: Float[np.ndarray, "weight weight"]) -> Float[np.ndarray, " weight"]:
    """A weight that no episode shows gets 0, and so stays out."""
    diagonal = information.diagonal()
    return (diagonal > 0) * diagonal.clip(1e-300) ** -0.5


def independent_halves(halves: Quadratics) -> Halves:
    """For halves, given in turn, whose rows say nothing of each other's noise."""

    def along(shift: np.ndarray, loadings: np.ndarray) -> Quadratics:
        score, information = halves.at(shift).along(loadings)
        count, size = len(score) // 2, 2 * len(loadings)
        pairs = information.reshape(count, 2, *information.shape[1:])
        blocks = np.einsum("ehab,hg->ehagb", pairs, np.eye(2))
        return Quadratics(score.reshape(count, size), blocks.reshape(count, size, size))

    return along


def find_factors(shown: Quadratics, most: int, halves: Halves | None = None) -> Factors:
    """Return as many parameters as pay for themselves, the most needed first.

    With `halves`, they must also be steady.
    """
    shape = 1, shown.score.shape[1]
    kept = best = dense = Factors(shown, np.zeros(shape), np.ones(shape, bool)).fitted()
    for _ in range(min(most + _SPARE, shape[1])):
        if len(kept.loadings) >= most:
            break
        dense = dense.grown()
        if (found := dense.sparse()).cost >= best.cost or not len(found.loadings):
            break
        if len((steady := found if halves is None else found.steady(halves)).loadings) > most:
            break
        best, kept = found, steady
    return kept.ordered()
