"""Random coefficients: a state-space model whose weights follow each episode's parameters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.statespace.factors import Factors, Halves, Quadratics, find_factors
from elsewise.statespace.independence import untangled
from elsewise.statespace.information import variates_of
from elsewise.statespace.log import Log
from elsewise.statespace.model import StateSpace
from elsewise.statespace.newton import is_memory, maximise
from elsewise.statespace.smoother import Signals, Smoothing
from elsewise.statespace.terms import Regressor

# Episodes are numbered from 0, in the order of their rows.
Numbers = Int[np.ndarray, " row"]
Loadings = Float[np.ndarray, "parameter weight"]
_ROUNDS, _STEPS, _LONGEST_STEP, _SHORTER = 8, 12, 2.0, 0.75
# In deviance, and in standard deviations of the posterior.
_SETTLED, _NEAR = 5.0, 0.1


class HiddenTerms(NamedTuple):
    """How hidden causes enter a model's equations."""

    # What a unit of each parameter adds to each of its weights, in their order.
    loadings: Loadings
    # The drives that are the context, with their means and standard deviations.
    drives: Int[np.ndarray, " context"]
    centre: Float[np.ndarray, " context"]
    scale: Float[np.ndarray, " context"]


def shifted(model: StateSpace, offsets: Float[np.ndarray, "... weight"]) -> StateSpace:
    """Add to the weights. With offsets for each row, a weight that varies becomes an array."""
    pairs = zip(model.weights.items(), offsets.T, strict=True)
    return replace(model, weights={own: w + by if by.any() else w for (own, w), by in pairs})


def varying(model: StateSpace) -> Int[np.ndarray, " free"]:
    """Return the places of the weights that may differ between episodes."""
    return np.flatnonzero(
        [not (own in model.fixed or is_memory(model, own)) for own in model.weights]
    )


def free_drives(model: StateSpace) -> list[int]:
    """Return the drives that nothing logged moves."""
    read = {own.effect for own in model.weights if not is_memory(model, own)}
    return [drive for drive in model.drives if drive not in read]


def along(smoothing: Smoothing, loadings: Loadings) -> Float[np.ndarray, "row latent parameter"]:
    """Return how each parameter would move the whitened process noise, at the guess."""
    terms, used = [*smoothing.evaluated.values()], np.flatnonzero(loadings.any(axis=0))
    parts = [[terms[k]._replace(slopes=())] for k in used]
    return variates_of(smoothing, parts) @ loadings[:, used].T


def quadratics(smoothing: Smoothing, loadings: Loadings, episode: Numbers) -> Quadratics:
    """Return each episode's likelihood, with the information of Gauss and Newton."""
    terms, used = [*smoothing.evaluated.values()], np.flatnonzero(loadings.any(axis=0))
    firsts = np.flatnonzero(np.diff(episode, prepend=-1))
    scores = np.add.reduceat([smoothing.row_scores(terms[k]) for k in used], firsts, axis=1)
    variates = variates_of(smoothing, [[terms[k]] for k in used]) @ loadings[:, used].T
    gram = _grams(smoothing, variates, variates, firsts)
    return Quadratics((loadings[:, used] @ scores).T, (gram + gram.mT) / 2)


def _grams(
    smoothing: Smoothing, few: np.ndarray, others: np.ndarray, firsts: np.ndarray
) -> Float[np.ndarray, "episode few other"]:
    """Return the products of two sets of variates, less what the latent signals can take up."""
    left = few - smoothing.push(smoothing.solve(smoothing.pull(few)))
    pairs = zip(np.split(left, firsts[1:]), np.split(others, firsts[1:]), strict=True)
    return np.array([np.tensordot(one, other, ((0, 1), (0, 1))) for one, other in pairs])


def _halves(smoothing: Smoothing, offsets: np.ndarray, episode: Numbers) -> Halves:
    """The latent signals tie an episode's halves together. It was smoothed at its `offsets`."""
    every = [*smoothing.evaluated.values()]
    terms = [every[k] for k in varying(smoothing.model)]
    variates = variates_of(smoothing, [[own] for own in terms])
    scores = np.array([smoothing.row_scores(own) for own in terms]).T
    firsts = np.flatnonzero(np.diff(episode, prepend=-1))
    early = np.arange(len(episode)) - firsts[episode] < np.bincount(episode)[episode] / 2

    def along(shift: np.ndarray, loadings: np.ndarray) -> Quadratics:
        within = np.c_[early, ~early].repeat(len(loadings), axis=1)
        parts = np.tile(variates @ loadings.T, 2) * within[:, None]
        moved = variates @ (offsets - shift)[episode, :, None]
        gram = _grams(smoothing, parts, np.concatenate([parts, moved], axis=2), firsts)
        score = np.add.reduceat(np.tile(scores @ loadings.T, 2) * within, firsts)
        return Quadratics(score + gram[..., -1], gram[..., :-1])

    return along


def infer_parameters(
    model: StateSpace, loadings: Loadings, log: Log, episode: Numbers
) -> tuple[Float[np.ndarray, "episode parameter"], np.ndarray]:
    """Return the mode of each episode's posterior, and the covariance about it."""
    found, guess = np.zeros((episode[-1] + 1, len(loadings))), Signals.guessed(log)
    covariance, moving = np.zeros((*found.shape, len(loadings))), np.ones(len(found), bool)
    for turn in range(_STEPS):
        smoothing = Smoothing(shifted(model, found[episode] @ loadings), guess)
        mean, spread = quadratics(smoothing, loadings, episode).at(-found).posterior()
        # Each episode stops by itself, so that the others do not change its answer.
        step, covariance[moving] = (mean - found) * moving[:, None], spread[moving]
        length = np.linalg.norm(step, axis=1, keepdims=True) / (_LONGEST_STEP * _SHORTER**turn)
        found, guess = found + step / length.clip(1), smoothing.signals
        moving &= (step**2 > _NEAR**2 * covariance.diagonal(axis1=1, axis2=2)).any(axis=1)
        if not moving.any():
            break
    return found, covariance


class Variation(NamedTuple):
    # Of the average episode.
    model: StateSpace
    # Over its `varying` weights.
    factors: Factors

    @property
    def loadings(self) -> Loadings:
        return self.factors.loadings @ _axes(self.model)

    @property
    def doubt(self) -> Float[np.ndarray, "weight weight"]:
        return _axes(self.model).T @ self.factors.doubt() @ _axes(self.model)

    def on(self, episodes: np.ndarray) -> "Variation":
        return self._with(self.factors.on(episodes))

    def untangled(self, log: Log, episode: Numbers) -> "Variation":
        values = infer_parameters(self.model, self.loadings, log, episode)[0]
        return self._with(untangled(self.factors, values))

    def _with(self, factors: Factors) -> "Variation":
        moved = shifted(self.model, (factors.table[0] - self.factors.table[0]) @ _axes(self.model))
        return Variation(moved, factors)


def _axes(model: StateSpace) -> Loadings:
    return np.eye(len(model.weights))[varying(model)]


def find_variation(model: StateSpace, log: Log, episode: Numbers, most: int) -> Variation | None:
    """Alternate between the parameters, and the noise that had made up for their lack."""
    axes, guess, found = _axes(model), Signals.guessed(log), None
    offsets = np.zeros((episode[-1] + 1, len(axes)))
    model = replace(model, ceiling=np.where(model.noisy, np.inf, 0))
    smoothing = maximise(Smoothing(model, guess).under(model), 4).smoothing
    alike = smoothing.deviance
    for _ in range(_ROUNDS):
        shown = quadratics(smoothing, axes, episode).at(-offsets)
        factors = find_factors(shown, most, _halves(smoothing, offsets, episode))
        if not len(factors.loadings):
            return None
        # The quadratics may promise what the likelihood does not keep, above all for the average
        # of weights that make up for each other. That is then left to the likelihood.
        before, centred = smoothing, factors.weights - factors.table[0]
        for weights in factors.weights, centred:
            moved = shifted(before.model, (weights - offsets)[episode] @ axes)
            if (smoothing := maximise(before.under(moved), 4).smoothing).deviance < alike:
                break
        else:
            break
        offsets = centred
        found = Variation(averaged(smoothing.model, offsets[episode] @ axes), factors)
        if abs(before.deviance - smoothing.deviance) < _SETTLED:
            break
    return found


def averaged(model: StateSpace, offsets: Float[np.ndarray, "row weight"]) -> StateSpace:
    """Undo `shifted`."""
    pairs = zip(model.weights.items(), offsets.T, strict=True)
    weights: dict[Regressor, float] = {own: float(np.mean(w - by)) for (own, w), by in pairs}
    return replace(model, weights=weights)
