"""The last steps of a search, each of which tries one change of form that it would not reach."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import product
from typing import Any

import networkx as nx
import numpy as np

from elsewise.statespace.information import Variance
from elsewise.statespace.model import Link, StateSpace
from elsewise.statespace.newton import maximise
from elsewise.statespace.proposals import free_part
from elsewise.statespace.search import Search
from elsewise.statespace.terms import Regressor, Shape
from elsewise.statespace.vocabulary import Vocabulary

# In standard errors: sensor noise that is kept, and a leak that tells a state from an integrator.
_NOISY, _LEAKY = 2.5, 2.5
_NEARLY_ALL, _SLUGGISH, _FORGETFUL = 0.98, 0.95, 0.35
# The deviance by which one direction of a same-step link must beat the other.
_DIRECTED = 5.0
# The most of a position's changes that its speed may leave.
_UNSUMMED = 0.01
_CANCELLED = 0.05


def challenge(search: Search, most: int, settled: Collection[int] = ()) -> None:
    """Search again without each part that an early, rough model may have chosen wrongly.

    The `settled` states had no rough model.
    """
    tried = set[tuple[Any, int]]()
    for _ in range(most):
        doubtful = [own for own in _doubtful(search.model, search.vocabulary) if own not in tried]
        doubtful = [own for own in doubtful if own[1] not in settled]
        if not doubtful or search.spent:
            return
        tried.add(part := doubtful[0])
        rival, model, state = copy(search), search.model, part[1]
        rival.refused = rival.barred = frozenset({part})
        with suppress(np.linalg.LinAlgError):
            if part[0] == "drive":
                rival.best = search.without_drive(model.drives[model.owners.index(state)])
                # A drift can stand in for a trend that a rough model did not show.
                if not (model.timed or search.vocabulary.log.overlapping) and rival.add_clock():
                    rival.drop_drives()
            else:
                rival.best = search.fit(_plainer(model, part), 6, 5)
            rival.grow(3, [state])
            # The clock's terms are still free of charge.
            margin = 1 + np.log(len(search.vocabulary.log)) * (rival.model.timed > model.timed)
            if search.cost(rival.best) < search.cost(search.best) - margin:
                search.best = rival.best
                search.grow(3)


def _doubtful(model: StateSpace, vocabulary: Vocabulary) -> list[tuple[Any, int]]:
    """List the edges and drives of intricate equations, the likeliest mistakes first."""
    terms = Counter(edge for own in model.weights for edge in model.edges(own))
    intricate = {effect for (_, effect), count in terms.items() if count > 1} | {*model.owners}
    late = {edge for own in model.weights for edge in model.edges(own) if own.bases[0].lag > 1}
    intricate |= {effect for _, effect in late}
    edges = [
        e
        for e in terms
        if e[0] != e[1] and e[1] in intricate and not vocabulary.knowledge.required[e]
    ]
    causes = {
        effect: {cause for cause, own in terms if own == effect != cause} for _, effect in terms
    }

    def suspicion(edge: tuple[int, int]) -> int:
        others = causes[edge[1]] - {edge[0]}
        roundabout = any(edge[0] in causes.get(other, ()) for other in others)
        roundabout |= edge in late and any(
            edge[0] in causes[own] for own in causes if own != edge[1]
        )
        return 2 * (edge[::-1] in terms and bool(others)) + roundabout

    ranked: list[tuple[Any, int]] = sorted(
        filter(suspicion, edges), key=lambda edge: -suspicion(edge)
    )
    return [*ranked, *(("drive", owner) for owner in dict.fromkeys(model.owners))]


def _plainer(model: StateSpace, edge: tuple[int, int]) -> StateSpace:
    """Take an edge out, and restart its effect's equation from one linear term for each cause."""
    state, weights, first = edge[1], dict(model.weights), dict[int, int]()
    for own in model.weights:
        if edge in model.edges(own) or (
            own.effect == state and model.edges(own) and own not in model.fixed
        ):
            del weights[own]
            for basis in own.bases:
                if basis.signal != edge[0] and basis.shape in (Shape.LINE, Shape.BOUNDED):
                    lag = basis.lag if basis.lag > model.warmup else min(basis.lag, 1)
                    first[basis.signal] = min(lag, first.get(basis.signal, lag))
    weights |= {Regressor.line(state, signal, lag): 0.0 for signal, lag in first.items()}
    if (own := Regressor.line(state, state, 1)) not in model.fixed:
        weights[own] = 0.8
    process = model.process.copy()
    process[model.place[state]] += 0.1
    return replace(model, weights=weights).with_variances(process, model.sensor)


def unbend(search: Search, most: int) -> None:
    """Try a drift in place of a state's own curves, which a few slow runs can feign."""
    if not search.vocabulary.log.overlapping:
        return
    model = search.model
    curves: dict[int, list[Regressor]] = {}
    for own in model.weights:
        if not own.linear and {basis.signal for basis in own.bases} == {own.effect}:
            curves.setdefault(own.effect, []).append(own)
    for state in sorted(curves.keys() - {*model.owners})[:most]:
        model, own = search.model, Regressor.line(state, state, 1)
        if model.weights[own] > _SLUGGISH:
            noise = model.process[model.place[state]]
            plainer = model.without(curves[state])
            search.offer(plainer.with_drive(state, 0.999, 1e-4 * noise, 0.05 * noise), 12)


def orient(search: Search, most: int) -> None:
    """Make a link a same-step edge where one direction then needs fewer terms."""
    for link in sorted(search.model.links, key=lambda own: -abs(search.model.links[own]))[:most]:
        if link not in search.model.links or search.spent:
            continue
        rivals = []
        for effect, cause in link, link[::-1]:
            if (model := _directed(search, link, cause, effect)) is not None:
                with suppress(np.linalg.LinAlgError):
                    rivals.append(search.pruned(search.fit(model, 5)))
        costs = sorted(map(search.cost, rivals))
        clear = len(costs) == 1 or (len(costs) == 2 and costs[0] < costs[1] - _DIRECTED)
        if clear and costs[0] < search.cost(search.best) + 2:
            search.best = min(rivals, key=search.cost)


def _directed(search: Search, link: Link, cause: int, effect: int) -> StateSpace | None:
    model, variables = search.model, search.vocabulary.scaling.variables
    curved = (
        cause in model.catches
        or effect in model.catches
        or variables[cause].turn_rate
        or variables[effect].turn_rate
    )
    if curved or cause not in search.vocabulary.causes or _barred(search, cause, effect):
        return None
    process, size = model.process.copy(), model.links[link]
    if cause == link.effect:
        one, other = model.place[cause], model.place[effect]
        total = process[one] + size**2 * process[other]
        size, process[one], process[other] = (
            size * process[other] / total,
            total,
            process[one] * process[other] / total,
        )
    weights = {**model.weights, Regressor.line(effect, cause, 0): size}
    for own, weight in model.weights.items():
        allowed = all(b.signal <= model.clock for b in own.bases)
        allowed &= not any(
            search.vocabulary.knowledge.forbidden[k, effect] for k, _ in model.edges(own)
        )
        if (
            own.effect == cause
            and allowed
            and (taken := own._replace(effect=effect)) not in model.fixed
        ):
            weights[taken] = weights.get(taken, 0) - size * weight
    return replace(model.without([link]), weights=weights).with_variances(process, model.sensor)


def drop_cancelling(search: Search) -> None:
    """Try an equation without the clock if its terms cancel, so that none could go by itself."""
    for state in search.model.states:
        model, evaluated = search.model, search.best.smoothing.signals.evaluate
        clock = model.clock_terms
        terms = [own for own in model.weights if own.effect == state and own.bases in clock]
        parts = np.array([model.weights[own] * evaluated(own).value for own in terms])
        if len(terms) > 1 and parts.sum(axis=0).std() < _CANCELLED * parts.std(axis=1).max():
            search.offer(model.without(terms))


def integrate(search: Search) -> None:
    """Try a state as the sum of another's new values, where that one has stops or friction.

    Simulators step a position so, and no sum of earlier rows says when its speed was caught.
    """
    states, stopped = search.model.states, search.vocabulary.log.stopped
    caught = [own for own in states if stopped[:, own].any() or own in search.model.catches]
    for speed, position in product(caught, states):
        model, signals = search.model, search.best.smoothing.signals
        if position in (*model.catches, *model.owners) or _barred(search, speed, position):
            continue
        on = signals.log.age > 0
        rate, change = signals.at(speed, 0)[on], np.diff(signals.at(position, 0), prepend=0)[on]
        if not (rate.std() and change.std()):
            continue
        slope, constant = np.polyfit(rate, change, 1)
        if (left := np.var(change - slope * rate)) > _UNSUMMED * change.var():
            continue
        terms = [own for own in model.weights if own.effect == position]
        plain = model.without([*terms, *(own for own in model.links if position in own)])
        weights = {
            Regressor.line(position, position, 1): 1.0,
            Regressor.line(position, speed, 0): slope,
            Regressor(position): constant,
        }
        process = model.process.copy()
        process[model.place[position]] = left
        plain = replace(plain, weights={**plain.weights, **weights})
        search.offer(plain.with_variances(process, model.sensor))


def _barred(search: Search, cause: int, effect: int) -> bool:
    """Whether a same-step edge is forbidden, or would close a loop of such edges."""
    terms = search.model.weights
    within = nx.DiGraph([(b.signal, own.effect) for own in terms for b in own.bases if not b.lag])
    within.add_edge(cause, effect)
    forbidden = search.vocabulary.knowledge.forbidden[cause, effect]
    return bool(forbidden) or not nx.is_directed_acyclic_graph(within)


def simplify(search: Search) -> None:
    """Take sensors for exact, and states for integrators, where the data do not say otherwise."""
    model = search.model
    quadratic = free_part(model, search.best.quadratic)
    errors = dict(zip(quadratic.parameters, quadratic.covariance().diagonal() ** 0.5, strict=True))
    exact = np.array(
        [errors.get(Variance(True, k), np.inf) > 1 / _NOISY for k in range(len(model.states))]
    )
    # A state that nothing moves and that forgets itself is no different from its sensor's noise.
    for place, state in enumerate(model.states):
        terms = {
            own: size for own, size in model.weights.items() if own.effect == state and own.bases
        }
        exact[place] |= len(terms) == 1 and abs(terms[Regressor.line(state, state, 1)]) < _FORGETFUL
    # Where only the sum of the two variances is known, it must stay.
    process = model.process.copy()
    process[: len(exact)] += exact * model.sensor
    sums = {
        own
        for own in (Regressor.line(state, state, 1) for state in model.states)
        if abs(1 - model.weights[own]) < min(_LEAKY * errors.get(own, 0), 1 - _NEARLY_ALL)
    }
    weights = {own: 1.0 if own in sums else weight for own, weight in model.weights.items()}
    plainer = replace(
        model, weights=weights, fixed=model.fixed | sums, ceiling=np.where(exact, 0, np.inf)
    )
    with suppress(np.linalg.LinAlgError):
        found = maximise(
            search.best.smoothing.under(plainer.with_variances(process, model.sensor)),
            3 if search.spent else 8,
            0.3,
        )
        if (
            found.smoothing.deviance
            < search.best.smoothing.deviance + 3 * (exact.sum() + len(sums)) + 6
        ):
            search.best = found
