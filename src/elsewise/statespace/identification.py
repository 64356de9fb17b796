"""From recordings to a state-space model: screens the readings, searches, and tests the edges."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from elsewise.core.graph import Graph, Kind
from elsewise.statespace.edges import Evidence, covariance_of
from elsewise.statespace.information import cycles
from elsewise.statespace.leftovers import something_left
from elsewise.statespace.log import Log
from elsewise.statespace.mediation import mediate
from elsewise.statespace.model import StateSpace
from elsewise.statespace.newton import Optimum, maximise
from elsewise.statespace.outliers import sift, tolerances
from elsewise.statespace.refinements import (
    challenge,
    drop_cancelling,
    integrate,
    orient,
    simplify,
    unbend,
)
from elsewise.statespace.search import Search, first_model
from elsewise.statespace.smoother import Signals, Smoothing
from elsewise.statespace.switches import Switch, SwitchSearch
from elsewise.statespace.terms import Regressor
from elsewise.statespace.vocabulary import Prices, Vocabulary

_CHALLENGES, _UNBENT, _ORIENTED, _MOST_DENSE = 4, 2, 6, 8
# A cycle that explains this much of a variable may be no more than that variable's own swing.
_ALL_CYCLE = 0.9
_MEMORIES = 8 * 2 ** np.arange(8)


@dataclass(frozen=True, eq=False)
class Identified:
    """A model of the rows that were searched."""

    model: StateSpace
    vocabulary: Vocabulary
    signals: Signals
    switches: tuple[Switch, ...]
    graph: Graph
    # None if nothing was maximised.
    optimum: Optimum | None = None
    parameters: Sequence[Hashable] = ()
    covariance: Float[np.ndarray, "parameter parameter"] | None = None
    # Whether a more flexible model might learn more.
    incomplete: bool = False
    # The deviance and the prices, by which models of one log compare.
    cost: float = 0.0
    # Whether the search ran out of work.
    spent: bool = False
    # The standard deviation of what each state's equation cannot foresee.
    surprise: Mapping[int, float] = field(default_factory=dict)


def identify(
    vocabulary: Vocabulary,
    log: Log,
    suspects: np.ndarray,
    warmup: int,
    progress: Callable[[int, int], None] = lambda *_: None,
    improved: Callable[[StateSpace, Vocabulary], StateSpace] | None = None,
) -> Identified:
    """`log` still has the `suspects`, which the vocabulary's own log leaves out.

    The search starts from each state following itself, or from that as it is `improved`.
    """
    variables = vocabulary.scaling.variables[: vocabulary.scaling.n_states]
    switching = vocabulary.scaling.switches
    states = [k for k, own in enumerate(variables) if not (own.levels or own.constant)]
    model, signals = first_model(vocabulary, states, warmup), Signals.guessed(vocabulary.log)
    evidence = Evidence(*vocabulary.knowledge.forbidden.shape)
    found = Identified(model, vocabulary, signals, (), _graph(evidence, vocabulary))
    if states:
        vocabulary = _with_prompt_switches(vocabulary, model, signals, switching)
        start = Smoothing(improved(model, vocabulary) if improved else model, signals)
        search = _search(vocabulary, start, log, suspects, progress)
        parameters, covariance = covariance_of(search.best)
        evidence.absent(search.missing)
        evidence.of_equations(search.best, parameters, covariance)
        screens = search.proposal(states, 1).equations
        incomplete = any(something_left(own) for own in screens if own.effect == own.state)
        model, signals = search.model, search.best.smoothing.signals
        found = Identified(
            model,
            vocabulary,
            signals,
            (),
            found.graph,
            search.best,
            parameters,
            covariance,
            incomplete,
            search.cost(search.best),
            search.spent,
            {own.state: 1 / own.weights.max() for own in screens if own.effect == own.state},
        )
    switches = tuple(_switch(state, found, evidence) for state in switching)
    price = Prices(vocabulary, model).term
    cost = found.cost + sum(own.deviance + price * own.weights.size for own in switches)
    return replace(found, switches=switches, cost=cost, graph=_graph(evidence, vocabulary))


def following(vocabulary: Vocabulary, graph: Graph) -> Identified:
    """Fit a linear term for each edge of a graph, behind exact sensors, to smooth with."""
    variables = vocabulary.scaling.variables[: vocabulary.scaling.n_states]
    states = [k for k, own in enumerate(variables) if not own.constant]
    model, signals = first_model(vocabulary, states, 1), Signals.guessed(vocabulary.log)
    lagged = (
        graph.selected & graph.across & ((graph.kind == Kind.LAGGED) | vocabulary.at_once[:, None])
    )
    terms = [
        Regressor(effect, (basis,))
        for cause, effect in np.argwhere(lagged).tolist()
        for basis in vocabulary.channels(cause, int(graph.lag[cause, effect]))
        if effect in states
    ]
    weights, process = {**dict.fromkeys(terms, 0.0), **model.weights}, model.process.copy()
    for place, state in enumerate(states):
        own = [term for term in weights if term.effect == state and term not in model.fixed]
        rows = vocabulary.log.age >= max(
            [1, *(basis.reach for term in own for basis in term.bases)]
        )
        last = Regressor.line(state, state, 1)
        response = signals.at(state, 0) - (last in model.fixed) * weights[last] * signals.at(
            state, 1
        )
        columns = np.array([signals.evaluate(term).value[rows] for term in own]).T
        found = np.linalg.lstsq(columns, response[rows], rcond=None)[0]
        weights |= dict(zip(own, found.tolist(), strict=True))
        process[place] = np.mean((response[rows] - columns @ found) ** 2) + 1e-12
    model = replace(model, weights=weights, ceiling=0.0, floor=0.0).with_variances(
        process, model.sensor
    )
    return Identified(model, vocabulary, signals, (), graph)


def tuned(
    earlier: StateSpace,
    switches: Sequence[Switch],
    vocabulary: Vocabulary,
    log: Log,
    suspects: np.ndarray,
    tolerance: np.ndarray,
) -> Identified:
    """Keep a model's form, and fit it to other rows. Its graph is left empty."""
    graph = _graph(Evidence(*vocabulary.knowledge.forbidden.shape), vocabulary)
    found = Identified(earlier, vocabulary, Signals.guessed(log.without(suspects)), (), graph)
    if earlier.states:
        loose = replace(earlier, ceiling=np.where(earlier.noisy, np.inf, 0))
        first = maximise(Smoothing(loose, found.signals).under(loose), 15)
        best = maximise(sift(first.model, log, suspects, tolerance).smoothing, 8, 0.3)
        found = Identified(
            best.model, vocabulary, best.smoothing.signals, (), graph, best, *covariance_of(best)
        )
    searches = (
        SwitchSearch(own.state, found.signals, vocabulary, earlier.warmup) for own in switches
    )
    return replace(
        found,
        switches=tuple(
            search.fit(own.regressors, own) for search, own in zip(searches, switches, strict=True)
        ),
    )


def _graph(evidence: Evidence, vocabulary: Vocabulary) -> Graph:
    knowledge = vocabulary.knowledge
    return evidence.graph(knowledge.forbidden, knowledge.required, vocabulary.false_discovery_rate)


def _search(
    vocabulary: Vocabulary,
    start: Smoothing,
    log: Log,
    suspects: np.ndarray,
    progress: Callable[[int, int], None],
) -> Search:
    search = _grown(Search(vocabulary, start))
    progress(1, 4)
    if not search.spent and _all_cycle(search):
        search = min(
            search, _grown(search.anew(start, cyclic=False)), key=lambda own: search.cost(own.best)
        )
    small = len(start.model.states) <= _MOST_DENSE
    if search.intricate and small and not (search.spent or start.model.owners):
        rival = _grown(search.anew(start, cyclic=bool(cycles(search.model))), dense=True)
        search = min(search, rival, key=lambda own: search.cost(own.best))
    mediate(search)
    progress(2, 4)
    search.free_sensors()
    smoothing = search.best.smoothing
    sifted = sift(search.model, log, suspects, tolerances(smoothing), guess=smoothing.signals)
    if (sifted.spikes != suspects).any() or sifted.smoothing.shocks.any():
        search.refit(sifted.smoothing)
        search.grow(4)
    search.drop_drives()
    progress(3, 4)
    challenge(search, _CHALLENGES, start.model.owners)
    unbend(search, _UNBENT)
    orient(search, _ORIENTED)
    integrate(search)
    search.free_clock()
    drop_cancelling(search)
    simplify(search)
    return search


def _grown(search: Search, dense: bool = False) -> Search:
    # Where runs share the clock, a seeming trend is more often a slow answer to their start.
    overlapping = search.vocabulary.log.overlapping
    search.add_clock(trends=not overlapping)
    if dense:
        search.start_dense()
    settled = search.grow(8 if overlapping else 3)
    if search.add_clock() or not settled:
        search.grow(10)
    return search


def _all_cycle(search: Search) -> bool:
    waves = {own.bases: None for members in cycles(search.model).values() for own in members}
    if not waves:
        return False
    signals, values = search.best.smoothing.around, search.vocabulary.log.filled[0]
    columns = np.array([signals.evaluate(Regressor(0, bases)).value for bases in [(), *waves]]).T
    left = values - columns @ np.linalg.lstsq(columns, values, rcond=None)[0]
    return bool((left.var(axis=0) < (1 - _ALL_CYCLE) * values.var(axis=0)).any())


def _with_prompt_switches(
    vocabulary: Vocabulary, model: StateSpace, signals: Signals, switching: Sequence[int]
) -> Vocabulary:
    """Like a control, a switch may act within its row unless it answers the measured states."""
    at_once, prices = vocabulary.at_once.copy(), Prices(vocabulary, model)
    for state in switching:
        switch = SwitchSearch(state, signals, vocabulary, model.warmup).search(prices)[0]
        at_once[state] = not any(
            b.signal in model.states for own in switch.regressors for b in own.bases
        )
    return replace(vocabulary, at_once=at_once)


def _switch(state: int, found: Identified, evidence: Evidence) -> Switch:
    model, prices = found.model, Prices(found.vocabulary, found.model)
    search = SwitchSearch(state, found.signals, found.vocabulary, model.warmup)
    switch, worth = search.search(prices, model.clock_terms)
    ranked = sorted(worth, key=lambda own: worth[own] - prices.of(own))
    evidence.absent(
        {edge: (worth[own], own.bases[0].lag) for own in ranked for edge in model.edges(own)}
    )
    for cause in {cause for own in switch.regressors for cause, _ in model.edges(own)}:
        places = [
            k for k, own in enumerate(switch.regressors) if (cause, state) in model.edges(own)
        ]
        added = search.columns([switch.regressors[k] for k in places]) @ switch.weights[places]
        # A change of the log odds moves a chance by a quarter of it at most.
        strength, lag = (
            min(added.std(axis=0).max() / 4, 1.0),
            switch.regressors[places[0]].bases[0].lag,
        )
        evidence.present(
            (cause, state),
            search.saved_by(switch, cause),
            switch.weights[places].size,
            lag,
            strength,
        )
    return switch


def memory_of(optimum: Optimum) -> int:
    """Return the rows after which the filter is as sure of the states as it ever gets."""
    model, smoothing = optimum.model, optimum.smoothing
    last = int(smoothing.log.age.argmax())
    lengths = np.minimum(_MEMORIES, smoothing.log.age[last] + 1)
    rows = np.concatenate([np.arange(last + 1 - length, last + 1) for length in lengths])
    around = Signals(smoothing.log.take(rows), smoothing.signals.values[:, rows])
    spread = Smoothing(model, around).spread[np.cumsum(lengths) - 1]
    enough = (spread < 1.05 * spread[-1] + 1e-3 * model.process).all(axis=1)
    return int(2 * _MEMORIES[enough.argmax()])
