"""The curves that a search nearly chose. A band from the chosen ones alone would be too sure."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.statespace.information import expand, knobs
from elsewise.statespace.newton import Optimum
from elsewise.statespace.screening import EquationScreen, Screen
from elsewise.statespace.terms import Regressor
from elsewise.statespace.vocabulary import Vocabulary

_EACH, _MOST = 4, 40
# A term that the data leave open is given weights of about this size.
_PRIOR = 0.3
# In deviance.
_SUGGESTIVE = 10.0


class Rivals(NamedTuple):
    """Terms whose best weight is zero, with the spread of their weights."""

    regressors: list[Regressor]
    covariance: Float[np.ndarray, "rival rival"]
    # How each of the model's own parameters makes up for them.
    offsets: Float[np.ndarray, "parameter rival"]


def rivals_of(optimum: Optimum, vocabulary: Vocabulary, own: Sequence[Hashable]) -> Rivals | None:
    """They read only what their equations read already, so they add no edge.

    Equations that are linear, and hardly improved by any curve, have none.
    """
    smoothing, model = optimum.smoothing, optimum.model
    screen, offered = Screen(smoothing, vocabulary), list[Regressor]()
    doubted = model.curved
    for term in model.weights:
        for knob in knobs(term):
            offered += [term.reshaped(**{knob.name: getattr(term.bases[0], knob.name) + knob.unit})]
    for place, state in enumerate(model.states):
        if smoothing.on[:, place].sum() > 10:
            equation = EquationScreen(screen, state)
            read = {basis[:2] for term in equation.own for basis in term.bases}
            curves = vocabulary.nonlinear(state, state, equation.inputs)
            offers = equation.offers([c for c in curves if {b[:2] for b in c.bases} <= read])
            doubted |= any(offer.gain > _SUGGESTIVE for offer in offers)
            best = dict[tuple[Hashable, ...], Regressor]()
            for _, curve, _ in sorted(offers, key=lambda offer: -offer.gain):
                assert isinstance(curve, Regressor)
                best.setdefault(tuple(basis[:3] for basis in curve.bases), curve)
            offered += [*best.values()][:_EACH]
    offered = [term for term in dict.fromkeys(offered) if term not in model.weights][:_MOST]
    if not (doubted and offered):
        return None
    quadratic = expand(smoothing, {term: screen.column(term) for term in offered})
    old, new = ([quadratic.parameters.index(key) for key in keys] for keys in (own, offered))
    between = quadratic.information[np.ix_(old, new)]
    offsets = -quadratic.take(np.array(old)).solve(between)
    information = quadratic.information[np.ix_(new, new)] + between.T @ offsets
    covariance = np.linalg.inv(information + np.eye(len(new)) / _PRIOR**2)
    step = covariance @ (quadratic.score[new] + offsets.T @ quadratic.score[old])
    return Rivals(offered, covariance + np.outer(step, step), offsets)
