"""The regressors that an equation may hold, and the evidence that each kind needs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from elsewise.core.channels import Scaling
from elsewise.graph.knowledge import Knowledge
from elsewise.statespace.log import Log
from elsewise.statespace.model import Link, StateSpace
from elsewise.statespace.terms import Basis, Regressor, Shape

# Powers follow an input this far past its recorded range, as a share of it, then level off.
_MARGIN = 0.3
_KNOTS = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)
_MULTIPLIED, _CUBED = 6, 3
# In a long log any misfit is significant, so a term must explain this share of the noise.
_NEGLIGIBLE = 0.001


@dataclass(frozen=True, eq=False)
class Vocabulary:
    log: Log
    scaling: Scaling
    knowledge: Knowledge
    # The variables that may be causes, and those that may act on their own row.
    causes: Sequence[int]
    at_once: Bool[np.ndarray, " variable"]
    max_lag: int
    false_discovery_rate: float
    # The least variance of each sensor.
    floors: Float[np.ndarray, " variable"]
    # The log is measured from rest, so every term must be zero there.
    from_rest: bool = False
    # Whether trends and cycles of the clock may be causes.
    timed: bool = True
    # For each state, the (variable, lag) pairs in which regressions have found curves.
    leads: Sequence[Sequence[tuple[int, int]]] = ()

    def zero(self, variable: int) -> float:
        scale = self.scaling.variables[variable]
        return 0.0 if self.from_rest else -scale.centre / scale.scale

    def channels(self, variable: int, lag: int) -> list[Basis]:
        """Return the bases by which a variable acts linearly."""
        scale = self.scaling.variables[variable]
        if scale.turn_rate is not None:
            circle = [Basis(variable, lag, shape, 1.0, 1.0) for shape in (Shape.SINE, Shape.COSINE)]
            return [*circle, Basis(variable, lag, Shape.TURN, 1 / scale.turn_rate)]
        if scale.categories:
            return [Basis(variable, lag, Shape.LEVEL, k, 1.0) for k in range(1, scale.categories)]
        if len(scale.levels) > 2 and lag:
            levels = [(level - scale.centre) / scale.scale for level in scale.levels]
            sharpness = float(1 / np.diff(levels).min())
            return [Basis(variable, lag, Shape.LEVEL, level, sharpness) for level in levels[1:]]
        return [Basis(variable, lag)]

    def sources(self, state: int) -> list[int]:
        return [cause for cause in self.causes if not self.knowledge.forbidden[cause, state]]

    @cached_property
    def _ranges(self) -> np.ndarray:
        return np.quantile(self.log.filled[0], (0, *_KNOTS, 1), axis=0).T

    def factor(self, basis: Basis) -> Basis:
        """Return a basis as it may stand in a product."""
        if basis.shape != Shape.LINE:
            return basis
        low, *_, high = self._ranges[basis.signal].tolist()
        margin = _MARGIN * (high - low)
        return basis._replace(shape=Shape.BOUNDED, a=low - margin, b=high + margin)

    def curves(self, basis: Basis) -> Iterator[tuple[Basis, ...]]:
        """Yield the saturations, dead bands, steps and kinks of one input."""
        if basis.shape != Shape.LINE or self.log.discrete[basis.signal]:
            return
        low, *knots, high = self._ranges[basis.signal].tolist()
        knots = sorted({*knots} - {low, high})
        ends = [(-np.inf, knot) for knot in knots] + [(knot, np.inf) for knot in knots]
        ends += zip(knots[: len(knots) // 2], knots[::-1], strict=False)
        ends = [(a, b) for a, b in ends if a < 0 < b or not self.from_rest]
        for shape in Shape.SATURATION, Shape.DEAD_BAND:
            yield from ((basis._replace(shape=shape, a=a, b=b),) for a, b in ends)
        if self.from_rest:
            return
        steps = [(2.0, knot) for knot in knots[1::2]] + [(0.7, (low + high) / 2)]
        # Friction and backlash change sign where the quantity itself does.
        if low < (zero := self.zero(basis.signal)) < high:
            steps += [(gain, zero) for gain in (1.0, 4.0, 16.0)]
            yield self.factor(basis), basis._replace(shape=Shape.STEP, a=4.0, b=zero)
        yield from ((basis._replace(shape=Shape.STEP, a=a, b=b),) for a, b in steps)

    def nonlinear(self, effect: int, state: int, inputs: Sequence[Basis]) -> Iterator[Regressor]:
        """Yield curves and products of an equation's `inputs`, and a few of all other sources."""
        factors = [self.factor(basis) for basis in inputs[:_MULTIPLIED]]
        offered: list[Iterable[Basis]] = [*combinations_with_replacement(factors, 2)]
        offered += combinations_with_replacement(factors[:_CUBED], 3)
        offered += [curve for basis in inputs[:_MULTIPLIED] for curve in self.curves(basis)]
        leads = [
            own for own in (self.leads[state] if self.leads and effect == state else ()) if own[1]
        ]
        led = [
            b
            for k, lag in dict.fromkeys(leads)
            if k in self.sources(state)
            for b in self.channels(k, lag)
        ][:_MULTIPLIED]
        offered += combinations_with_replacement(map(self.factor, led), 2)
        offered += [curve for basis in led if basis not in inputs for curve in self.curves(basis)]
        for cause in {*self.sources(state)} - {basis.signal for basis in inputs}:
            for new in map(self.factor, self.channels(cause, 1)):
                offered += [(new, other) for other in (new, *factors[:2])]
        yield from (Regressor(effect, tuple(sorted(bases))) for bases in offered)


class Prices:
    """What each part of a model must gain in deviance. An edge is paid for once."""

    def __init__(self, vocabulary: Vocabulary, model: StateSpace, timed: bool = False) -> None:
        """While a model is `timed`, it keeps all that it has of the clock."""
        self.model, self.required, self.timed = model, vocabulary.knowledge.required, timed
        self.angles = [own.turn_rate is not None for own in vocabulary.scaling.variables]
        rows, rate = len(vocabulary.log), vocabulary.false_discovery_rate
        self.term = max(np.log(rows), _NEGLIGIBLE * rows)
        pairs = max(1, len(model.states) * (len(vocabulary.causes) - 1))
        found = len({edge for own in model.weights for edge in self.groups(own)})
        # The level of Benjamini and Hochberg's rule, with room for the other lags that are tried.
        needed = special.chdtri(1, min(0.5, 0.4 * rate * max(found, 1) / pairs))
        self.edge = max(needed - self.term, 1.0)
        self.cycle, self.drive = 2 * np.log(rows) + 8, 2 * self.term

    def of(self, own: Hashable) -> float:
        if isinstance(own, Link):
            return self.term + self.edge - 1
        if not isinstance(own, Regressor) or not own.bases:
            return -np.inf
        first = own.bases[0]
        if first.signal == self.model.clock:
            return -np.inf if self.timed else 0.8 * self.term * len(own.bases) ** 0.7
        # A state's own last value is always kept, so that no neighbour stands in for it.
        if own == Regressor.line(own.effect, own.effect, 1):
            return -np.inf
        if (
            first.lag == 1
            and own.linear
            and any(self.required[edge] for edge in self.model.edges(own))
        ):
            return -np.inf
        lags = 3 * np.log(max(1, *(basis.lag for basis in own.bases)))
        plain = own.linear or (len(own.bases) == 1 and self.angles[first.signal])
        return self.term + lags + (0 if plain else 3 + 4 * len({*own.bases}) + self.term / 2)

    def groups(self, own: Hashable) -> set[Hashable]:
        """Return the edges and the cycles that a regressor belongs to."""
        if not isinstance(own, Regressor):
            return set()
        clock = [basis for basis in own.bases if basis.signal == self.model.clock]
        waves = {basis.a for basis in clock if basis.shape in (Shape.SINE, Shape.COSINE)}
        return {edge for edge in self.model.edges(own) if edge[0] != edge[1]} | waves

    def of_group(self, group: Hashable) -> float:
        return self.edge if isinstance(group, tuple) else self.cycle

    def total(self, model: StateSpace) -> float:
        self.model = model
        parts = [own for own in (*model.weights, *model.links) if own not in model.fixed]
        groups = Counter(group for own in parts for group in self.groups(own))
        price = sum(max(self.of(own), 0) for own in parts) + sum(map(self.of_group, groups))
        return price + self.drive * (len(model.owners) + len(model.catches))
