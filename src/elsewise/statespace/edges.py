"""The graph that a state-space model implies, with tests that allow for its misfit."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import networkx as nx
import numpy as np
from jaxtyping import Float

from elsewise.core.graph import Graph, Kind
from elsewise.graph.evidence import deviate, log_tail, p_value
from elsewise.statespace.factors import Factors
from elsewise.statespace.information import End, Frequency, Knob, Quadratic, block_scores
from elsewise.statespace.model import Link
from elsewise.statespace.newton import Optimum
from elsewise.statespace.proposals import free_part
from elsewise.statespace.terms import Regressor

_BLOCKS, _LEAST_BLOCK = 40, 40
# Blocks overstate a variance by this much now and then, even where the model is right.
_CHANCE = 1.25
_WEAK_LINK = 0.2


def covariance_of(
    optimum: Optimum,
) -> tuple[list[Hashable], Float[np.ndarray, "parameter parameter"]]:
    """Return the parameters and their covariance, for the shapes as they are.

    Where the scores of blocks of rows scatter more than the model expects, it is that much larger.
    """
    model, rows = optimum.model, len(optimum.smoothing.log)
    quadratic = free_part(model, optimum.quadratic)
    quadratic = quadratic.take(
        np.array([not isinstance(p, Knob | End | Frequency) for p in quadratic.parameters])
    )
    factors = (
        _inflation(
            optimum,
            quadratic.take(np.array([not isinstance(p, Link) for p in quadratic.parameters])),
        )
        if rows > 8 * _LEAST_BLOCK
        else {}
    )
    scale = np.array([factors.get(own, 1.0) for own in quadratic.parameters]) ** 0.5
    return quadratic.parameters, quadratic.covariance() * np.outer(scale, scale)


def _inflation(optimum: Optimum, quadratic: Quadratic) -> dict[Hashable, float]:
    rows = len(optimum.smoothing.log)
    width = max(rows / _BLOCKS, _LEAST_BLOCK)
    # The squares of these overlapping tapers add up to one in every row.
    taper = np.cos(
        np.pi / 2 * (np.arange(rows) / width - np.arange(rows / width + 1)[:, None]).clip(-1, 1)
    )
    scores, covariance = block_scores(optimum.smoothing, taper), quadratic.covariance()
    moves = covariance @ np.array([scores[own] for own in quadratic.parameters])
    ratios = np.sum(moves**2, axis=1) / covariance.diagonal() / _CHANCE
    return dict(zip(quadratic.parameters, ratios.clip(1, 25).tolist(), strict=True))


class Evidence:
    """Collects each pair's test, and makes the graph."""

    def __init__(self, n_variables: int, n_states: int) -> None:
        shape = n_variables, n_states
        self.deviate, self.strength, self.lag = (
            np.zeros(shape),
            np.zeros(shape),
            np.ones(shape, int),
        )
        self.used, self.kind = np.zeros(shape, bool), np.full(shape, Kind.LAGGED.value)
        self.unoriented, self.correlated = np.zeros(shape, bool), np.zeros((n_states,) * 2, bool)

    def absent(self, gains: Mapping[tuple[int, int], tuple[float, int]]) -> None:
        """Note what edges would gain that no equation has, and at which lag."""
        for edge, (gain, lag) in gains.items():
            # It is the best of several lags and shapes.
            self.deviate[edge], self.lag[edge] = deviate(log_tail(min(gain, 12), 1), 4), lag

    def present(
        self, edge: tuple[int, int], gain: float, terms: int, lag: int, strength: float
    ) -> None:
        self.deviate[edge] = deviate(log_tail(gain, terms), 1 + lag)
        self.used[edge], self.lag[edge], self.strength[edge] = True, lag, strength
        self.kind[edge] = Kind.LAGGED if lag else Kind.SAME_STEP

    def of_equations(
        self, optimum: Optimum, parameters: Sequence[Hashable], covariance: np.ndarray
    ) -> None:
        model, smoothing = optimum.model, optimum.smoothing
        place = {own: k for k, own in enumerate(parameters)}
        members: dict[tuple[int, int], list[Regressor]] = defaultdict(list)
        for own in model.weights:
            for edge in model.edges(own) if own in place else ():
                members[edge].append(own)
        for edge, terms in members.items():
            weights, own_places = (
                np.array([model.weights[own] for own in terms]),
                [place[own] for own in terms],
            )
            block = covariance[np.ix_(own_places, own_places)]
            sizes = block.diagonal() ** 0.5
            gain = (
                weights
                / sizes
                @ np.linalg.pinv(block / np.outer(sizes, sizes), 1e-12)
                @ (weights / sizes)
            )
            clearest = terms[int(np.argmax(np.abs(weights / sizes)))]
            lag = min(basis.lag for basis in clearest.bases if basis.signal == edge[0])
            added = weights @ np.array([smoothing.evaluated[own].value for own in terms])
            self.present(edge, gain, len(terms), lag, added.std())
        for own in model.fixed:
            if model.weights[own] and own.effect == own.bases[0].signal < model.clock:
                self.present((own.effect, own.effect), len(smoothing.log), 1, 1, 1.0)
        self._of_links(
            optimum,
            {
                own: model.links[own] ** 2 / covariance[place[own], place[own]]
                for own in model.links
                if own in place
            },
        )

    def of_factors(self, factors: Factors, first: int, effects: np.ndarray) -> None:
        """Note hidden causes from row `first` on. `effects` has the state of each weight."""
        loadings, errors = factors.loadings, factors.errors
        for cause, place in np.argwhere(loadings).tolist():
            own = (loadings[cause] != 0) & (effects == effects[place])
            gain = np.max((loadings[cause, own] / errors[cause, own]) ** 2)
            size = float(np.linalg.norm(loadings[cause, own]))
            self.present((first + cause, effects[place]), gain, own.sum(), 1, size)

    def _of_links(self, optimum: Optimum, gains: Mapping[Link, float]) -> None:
        """A lone pair may be cause and effect. A cluster or a shared gap points to a third."""
        model, gappy = optimum.model, ~np.asarray(optimum.smoothing.log.seen.all(axis=0))
        ties = nx.Graph(list(gains))
        for link, gain in gains.items():
            effect, other = (model.process[model.place[end]] for end in link)
            strong = model.links[link] ** 2 * other > _WEAK_LINK**2 * effect
            shared = (self.used[:, link].all(axis=1) & gappy).any() or gappy[list(link)].any()
            lone = strong and not shared and not any(nx.common_neighbors(ties, *link))
            self.correlated[link] = self.correlated[link[::-1]] = strong
            for edge in link, link[::-1]:
                if not (self.used[edge] or self.used[edge[::-1]]):
                    self.kind[edge] = Kind.UNORIENTED if lone else Kind.SHARED_CAUSE
                    self.unoriented[edge], self.lag[edge] = lone, 0
                    self.deviate[edge] = max(self.deviate[edge], gain**0.5 / 2 * lone)
                    self.strength[edge] = abs(model.links[link]) * other**0.5

    def graph(self, forbidden: np.ndarray, required: np.ndarray, rate: float) -> Graph:
        """The search has kept to the `rate`. What fails the cautious test is only used."""
        chance = p_value(self.deviate)
        selected = (self.used & (chance < rate / 4) | self.unoriented) & ~forbidden | required
        score = self.deviate * ~forbidden
        return Graph(
            self.lag, self.kind, score, self.strength, chance, selected, self.used, self.correlated
        )

    def below(self, plant: Graph, rate: float) -> Graph:
        """Add the rows of hidden causes to a plant's graph."""
        none = np.zeros_like(self.used)
        return plant.with_causes(len(plant.used), self.graph(none, none, rate))
