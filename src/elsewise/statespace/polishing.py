"""Takes a model from the rows that were searched to all rows, and sizes its uncertainty."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.statespace.exact import Exact
from elsewise.statespace.identification import Identified
from elsewise.statespace.information import moved, scores
from elsewise.statespace.model import StateSpace
from elsewise.statespace.newton import Optimum, is_memory, newton_step
from elsewise.statespace.rivals import rivals_of
from elsewise.statespace.sensors import Raw, Sensors, as_log
from elsewise.statespace.switches import Switch
from elsewise.statespace.terms import Regressor

_PAIRS = 64
_DRIFTING = 0.98


def totals(sensors: Sensors, parts: Iterable[Raw], count: int) -> Float[np.ndarray, " total"]:
    """Return the rows, the deviance and the `count` scores. They add up over processes."""
    found, n_states = np.zeros(2 + count), sensors.scaling.n_states
    for raw in parts:
        faults = sensors.habits.faults(raw.values, raw.age, n_states)
        log = as_log(raw, faults > 0, sensors.scaling, sensors.habits)
        smoothing = Exact.of(sensors.model, log) or sensors.sifted(raw, faults)[0]
        found += np.r_[len(raw.age), smoothing.deviance, scores(smoothing)]
    return found


def stepped(optimum: Optimum, sums: Float[np.ndarray, " total"]) -> StateSpace:
    """From an estimate on a fair sample, one Newton step is as good as the maximum on all rows."""
    score = sums[2:] * len(optimum.smoothing.log) / sums[0]
    scaled = replace(optimum.quadratic, score=score, excess=np.ones(len(score)))
    return moved(optimum.model, newton_step(optimum.model, scaled)[0])


class Variants(NamedTuple):
    """Every term of the dynamics, with plausible weights. The first are the best estimate."""

    regressors: list[Regressor]
    # For a switch, the level whose log odds a term adds to, from 1. Otherwise 0.
    levels: list[int]
    weights: Float[np.ndarray, "variant term"]

    def switches(self) -> tuple[Switch, ...]:
        """Return the switches' forms and weights, to start another fit from."""
        found = []
        for state in {
            own.effect: None
            for own, level in zip(self.regressors, self.levels, strict=True)
            if level
        }:
            places = [k for k, own in enumerate(self.regressors) if own.effect == state]
            regressors = tuple(self.regressors[k] for k in places if self.levels[k] == 1)
            weights = self.weights[0, places].reshape(len(regressors), -1)
            found.append(Switch(state, regressors, weights, np.inf, np.eye(weights.size)))
        return tuple(found)


def variants_of(
    model: StateSpace, found: Identified, share: float, seed: int, doubting: bool = True
) -> Variants:
    """`model` has the form that was `found`, which was on this `share` of its rows.

    If `doubting`, the form of curved equations varies too.
    """
    rng, regressors = np.random.default_rng(seed), list(model.weights)
    weights = np.tile(np.array([*model.weights.values()], float), (1 + 2 * _PAIRS, 1))
    places = {own: k for k, own in enumerate(found.model.weights)}
    if free := [k for k, own in enumerate(found.parameters) if own in places]:
        assert found.covariance is not None
        columns = [places[found.parameters[k]] for k in free]  # type: ignore[index]
        weights[:, columns] += _draws(share * found.covariance[np.ix_(free, free)], rng)
        best = found.optimum if doubting else None
        if best and (rivals := rivals_of(best, found.vocabulary, found.parameters)):
            draws = _draws(rivals.covariance, rng)
            weights[:, columns] += draws @ rivals.offsets[free].T
            weights, regressors = np.hstack([weights, draws]), regressors + rivals.regressors
    # A filter would take another constant out of the drift again, but all variants share one.
    for drive in model.drives:
        slow = model.weights[Regressor.line(drive, drive, 1)] > _DRIFTING
        if slow and sum(own.effect == drive for own in model.weights) == 1:
            constant = regressors.index(Regressor(model.owner(drive)))
            weights[:, constant] = weights[0, constant]
    memories = [k for k, own in enumerate(regressors) if is_memory(model, own)]
    weights[:, memories] = weights[:, memories].clip(0, 1)
    parts, levels = [weights], [0] * len(regressors)
    for switch in found.switches:
        later = range(1, switch.weights.shape[1] + 1)
        regressors += [own for own in switch.regressors for _ in later]
        levels += [*later] * len(switch.regressors)
        shifts = _draws(np.linalg.inv(switch.information), rng)
        # A sharp rule leaves the scale of its weights open upwards, never as far down as zero.
        flat = switch.weights.ravel()
        along = shifts @ flat / (flat @ flat + 1e-300)
        parts.append(flat + shifts + np.outer(np.expm1(along.clip(-0.7, 0.7)) - along, flat))
    return Variants(regressors, levels, np.hstack(parts))


def widened(terms: Variants, doubt: Float[np.ndarray, "weight weight"], seed: int) -> Variants:
    """Add a covariance to that of the first weights."""
    more = _draws(doubt, np.random.default_rng([seed, 1]))
    return terms._replace(
        weights=terms.weights + np.pad(more, ((0, 0), (0, len(terms.levels) - len(doubt))))
    )


def _draws(covariance: np.ndarray, rng: np.random.Generator) -> Float[np.ndarray, "variant weight"]:
    """Return zero, then opposite pairs whose moments are as exact as so few allow."""
    count, scale = len(covariance), np.abs(covariance.diagonal()).clip(1e-300) ** 0.5
    sizes, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    left, _, right = np.linalg.svd(rng.standard_normal((_PAIRS, count)), full_matrices=False)
    white = left @ right * max(_PAIRS, count) ** 0.5
    draws = white * sizes.clip(0) ** 0.5 @ axes.T * scale
    return np.vstack([np.zeros(count), draws, -draws])
