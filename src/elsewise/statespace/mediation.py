"""A slowly logged state that lies between two others.

A search sees little of it, and so gives its effect a second lag and its causes instead. Neither
equation can be mended alone.
"""

from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from elsewise.statespace.model import StateSpace
from elsewise.statespace.search import Search
from elsewise.statespace.smoother import Signals, Smoothing
from elsewise.statespace.terms import Regressor

_SLOW, _MOST_TRIES, _LEAST_ROWS, _KEEP = 0.5, 2, 20, 0.7


def mediate(search: Search) -> None:
    """Try each slow state as the cause of a state that it has a cause in common with."""
    for slow, effect in _bypassed(search)[:_MOST_TRIES]:
        rival, model, smoothing = copy(search), search.model, search.best.smoothing
        rival.work, rival.refused, values = [0.0], frozenset(), smoothing.signals.values
        for drive in reversed(model.drives):
            if model.owner(drive) in (slow, effect):
                model, values = model.without_drive(drive), np.delete(values, drive, axis=0)
        around = Signals(smoothing.log, values)
        model = _through(model, around, search.vocabulary.knowledge.forbidden, slow, effect)
        with suppress(np.linalg.LinAlgError):
            rival.refit(Smoothing(model, around, smoothing.shocks))
            rival.grow(4, [slow, effect])
            if search.cost(rival.best) < search.cost(search.best) - 1:
                search.best = rival.best


def _causes(model: StateSpace, state: int) -> dict[int, int]:
    """Return each other variable that an equation reads, with its shortest lag."""
    bases = (b for own in model.weights if model.owner(own.effect) == state for b in own.bases)
    ranked = sorted(bases, key=lambda basis: -basis.lag)
    return {b.signal: b.lag for b in ranked if state != b.signal < model.clock}


def _bypassed(search: Search) -> list[tuple[int, int]]:
    model, vocabulary = search.model, search.vocabulary
    seen, causes = vocabulary.log.seen, {own: _causes(model, own) for own in model.states}
    plain = [own for own in model.states if not vocabulary.scaling.variables[own].turn_rate]
    pairs = [
        (slow, effect)
        for slow in plain
        for effect in plain
        if _LEAST_ROWS / len(seen) < seen[:, slow].mean() < _SLOW < seen[:, effect].mean()
        if slow not in causes[effect] and not vocabulary.knowledge.forbidden[slow, effect]
        if effect in causes[slow] or causes[slow].keys() & causes[effect].keys()
    ]
    return sorted(pairs, key=lambda pair: pair[1] not in causes[pair[0]])


def _through(
    model: StateSpace, around: Signals, forbidden: np.ndarray, slow: int, effect: int
) -> StateSpace:
    """Restart both equations from linear terms, with the effect's causes acting on `slow` too."""
    log, own_causes, later = around.log, _causes(model, slow), _causes(model, effect)
    clocked = [Regressor(state, bases) for state in (slow, effect) for bases in model.clock_terms]
    kept = {
        own: weight * (own.effect not in (slow, effect) or own in model.fixed)
        for own, weight in model.weights.items()
        if own.effect not in (slow, effect) or not own.bases or own in model.fixed
    }

    def lines(state: int, lags: dict[int, int]) -> list[Regressor]:
        near = {cause: 1 if lag <= model.warmup else lag for cause, lag in lags.items()}
        return [
            Regressor.line(state, cause, lag)
            for cause, lag in near.items()
            if not forbidden[cause, state]
        ]

    terms = lines(effect, {k: lag for k, lag in later.items() if k not in own_causes})
    terms += [*lines(effect, {effect: 1, slow: 1}), *(t for t in clocked if t.effect == effect)]
    rows = log.seen[log.back(1), slow] & (log.age > 0)
    columns = np.array([around.evaluate(own).value[rows] for own in terms]).T
    found = np.linalg.lstsq(columns, response := around.at(effect, 0)[rows], rcond=None)[0]
    weights = dict.fromkeys([*clocked, *lines(slow, later | own_causes)], 0.0)
    weights |= {
        **dict(zip(terms, found.tolist(), strict=True)),
        **dict.fromkeys(lines(slow, {slow: 1}), _KEEP),
    }
    process, sensor = model.process.copy(), model.sensor.copy()
    process[model.place[slow]], sensor[model.place[slow]] = 0.1, 0.01
    process[model.place[effect]] = np.var(response - columns @ found)
    catches = {k: own for k, own in model.catches.items() if k not in (slow, effect)}
    plainer = replace(model, weights=weights | kept, catches=catches)
    return plainer.with_variances(process, sensor)
