"""Turns evidence into a graph: selects edges, and orients those within the step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from elsewise.core.graph import Graph, Kind
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.evidence import discoveries, log_tail, p_value
from elsewise.graph.knowledge import Knowledge

# Fast links and hidden causes show as same-step dependence, and fake weak edges besides. So an
# edge must explain this part of the share that the other states' innovations explain.
_ARTEFACT = 0.05
# In a long log, any misfit of the form is significant. So no share under this counts.
_NEGLIGIBLE = 0.001
# Sampling a noise-free flow gives every state a trace of its parents' parents. This share, of the
# least noise that the tests assume, is an edge that makes about 3% of a step's change.
_INTEGRATION = 0.7
# Noise levels under which the innovations are a misfit of the form, and under which they are none.
_QUIET, _ROUNDING = 4.0, 1e-6
# Deviates that orient a link by itself, and when the links as a whole show that direction can
# be read from these data.
_SURE, _LIKELY = 2.3, 0.9


@dataclass(frozen=True)
class Selection:
    """The graph, and what it lets each mechanism read."""

    graph: Graph
    lagged: Bool[np.ndarray, "variable state"]
    # Acyclic among the states.
    immediate: Bool[np.ndarray, "variable state"]
    # Unselected edges that a mechanism may take in if held-out forecasts need them.
    optional: Bool[np.ndarray, "variable state"]


def select_edges(
    evidence: EdgeTests, knowledge: Knowledge, rate: float, mixed: bool = False
) -> Selection:
    """Select lagged and same-step edges, each at the false-discovery `rate`.

    States that are `mixed` each hold a little of the others, which fakes weak edges.
    """
    plain, given, same = evidence.lagged, evidence.given_present, evidence.same_step
    n_variables, n_states = plain.lag.shape
    own = np.eye(n_variables, n_states, dtype=bool)
    allowed = ~knowledge.forbidden & evidence.distinct[:, None]
    floor = np.maximum(_NEGLIGIBLE, _ARTEFACT * same.explained)
    floor[mixed | (evidence.noise_level < _QUIET)] = _ARTEFACT
    floor[(evidence.noise_level > _ROUNDING) & (evidence.noise_level <= 1)] = _INTEGRATION

    # A cause that acts through another state's current value is no parent.
    deviate = np.where(own, plain.deviate, np.minimum(plain.deviate, given.deviate))
    lagged = _select(deviate, allowed & ~own, rate) & (np.minimum(plain.share, given.share) > floor)
    lagged |= _select(deviate, allowed & own, rate)

    # Estimated factors leave traces that look like weak links.
    link_deviate = same.deviate * np.where(same.through_factor, 0.5, 1)
    pairs = np.triu(np.ones_like(same.through_factor), 1)
    linked = _select(link_deviate, pairs, rate) & (same.share > np.maximum.outer(floor, floor))
    linked |= linked.T
    direction = _direction(evidence)
    known = knowledge.required[:n_states].astype(int) - knowledge.forbidden[:n_states]
    either_way = linked & (allowed[:n_states] | allowed[:n_states].T)
    readable = log_tail(np.sum(direction[linked] ** 2) / 2, linked.sum() / 2) < np.log(rate)
    ordered = direction + 100 * (known - known.T)
    oriented = _acyclic(either_way & (ordered > (_LIKELY if readable else _SURE)), ordered)
    unoriented = either_way & ~oriented & ~oriented.T
    dependent = _select(same.marginal, pairs, rate) & (same.correlation**2 > 0.01)
    dependent |= dependent.T

    def widen(among_states: np.ndarray) -> np.ndarray:
        return np.pad(among_states, ((0, n_variables - n_states), (0, 0)))

    # The shape of the noise splits a link's evidence more surely than the past does.
    link_score = widen(link_deviate * special.expit(3 * (direction + same.contrast)))
    links = widen(oriented | unoriented) & allowed
    lagged |= knowledge.required & ~links
    shared = widen(dependent & (same.through_factor | linked) & ~either_way) & ~lagged
    within = shared | (links & (~lagged | (link_score > deviate)))
    kind = np.select(
        [shared, within & widen(oriented), within, plain.lag == 0],
        [Kind.SHARED_CAUSE, Kind.SAME_STEP, Kind.UNORIENTED, Kind.SAME_STEP],
        Kind.LAGGED,
    )
    slope = np.sqrt(same.share) * evidence.innovation_size / evidence.innovation_size[:, None]
    immediate = widen(oriented) | (lagged & plain.at_once)
    graph = Graph(
        lag=np.where(within, 0, plain.lag),
        kind=kind,
        score=np.hypot(deviate * np.where(_shortcuts(deviate * lagged), 0.5, 1), link_score)
        * ~knowledge.forbidden,
        strength=np.where(within, widen(slope), plain.strength),
        p_value=p_value(np.where(within, widen(link_deviate), deviate)),
        selected=lagged | links,
        used=np.zeros_like(lagged),
        correlated=dependent & ~oriented & ~oriented.T & (linked | same.through_factor),
    )
    return Selection(graph, lagged, immediate, allowed & ~lagged)


def with_rates(selection: Selection, evidence: EdgeTests, rates: Mapping[int, int]) -> Selection:
    """Make each state that has a rate the sum of its last value and that rate, as it is defined."""
    graph, summed, causes = selection.graph, list(rates), list(rates.values())
    own, link = np.zeros((2, *graph.selected.shape), dtype=bool)
    own[summed, summed] = link[causes, summed] = True
    others = ~np.isin(np.arange(own.shape[1]), summed)
    graph = replace(
        graph,
        lag=np.where(link, 0, graph.lag),
        kind=np.where(link, Kind.SAME_STEP, graph.kind),
        score=np.where(link, evidence.lagged.deviate, graph.score * (others | own)),
        p_value=np.where(others | own, graph.p_value, ~link),
        selected=graph.selected & others | own | link,
    )
    lagged, immediate = selection.lagged & others | own, selection.immediate & others | link
    return Selection(graph, lagged, immediate, selection.optional & others)


def with_readouts(selection: Selection, readouts: Sequence[bool]) -> Selection:
    """Claim no causes for a function of the other states. Its mechanism still reads their past."""
    graph = selection.graph
    selected = graph.selected & ~(graph.across & np.array(readouts))
    return replace(selection, graph=replace(graph, selected=selected))


def _select(deviates: np.ndarray, family: np.ndarray, rate: float) -> np.ndarray:
    """Select within one family of tests, once the family as a whole shows something.

    That gate keeps the chance of any edge among unrelated series near `rate`, over both families.
    """
    selected, tested = np.zeros_like(family), deviates[family]
    few_strong = discoveries(p_value(tested), 0.35 * rate).any()
    many_weak = log_tail(np.sum(tested**2), len(tested)) < np.log(0.15 * rate)
    if few_strong or many_weak:
        selected[family] = discoveries(p_value(tested), rate)
    return selected


def _shortcuts(scores: Float[np.ndarray, "cause effect"]) -> Bool[np.ndarray, "cause effect"]:
    """Mark the edges beside a path of two stronger ones, whose noise they may only make up for."""
    n_states, found = scores.shape[1], np.zeros(scores.shape, bool)
    scores = scores * (1 - np.eye(len(scores), n_states))
    for cause, effect in np.argwhere(scores).tolist():
        weaker = np.minimum(scores[cause], scores[:n_states, effect])
        found[cause, effect] = weaker.max() > scores[cause, effect]
    return found


def _direction(evidence: EdgeTests) -> Float[np.ndarray, "cause effect"]:
    """Return antisymmetric evidence, roughly in deviates, for each way of a same-step link."""
    n_states = len(evidence.innovation_size)
    plain = evidence.lagged.deviate[:n_states]
    # A fast cause's past shows in its effect. Better still if its present then explains that away.
    explained = (plain - 2 * evidence.given_present.deviate[:n_states] - 3).clip(0)
    return (
        evidence.same_step.contrast
        + 1.2 * (plain - plain.T) / (plain + plain.T + 5)
        + 3 * (explained - explained.T) / (explained + explained.T + 4)
    )


def _acyclic(links: np.ndarray, direction: np.ndarray) -> Bool[np.ndarray, "cause effect"]:
    """Orient links, the surest first; one that would close a cycle stays unoriented."""
    oriented = np.zeros_like(links)
    so_far = nx.empty_graph(len(links), nx.DiGraph)
    sure = np.argwhere(links).tolist()
    for cause, effect in sorted(sure, key=lambda link: -direction[link[0], link[1]]):
        if not nx.has_path(so_far, effect, cause):
            so_far.add_edge(cause, effect)
            oriented[cause, effect] = True
    return oriented
