"""What to add to a model next: the best of the screened offers, weighed jointly."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np

from elsewise.statespace.information import Quadratic, Variance, expand, link_scores
from elsewise.statespace.model import Link, StateSpace
from elsewise.statespace.newton import bounds
from elsewise.statespace.screening import EquationScreen, Offer, Screen, SlowMode
from elsewise.statespace.smoother import Smoothing
from elsewise.statespace.stepwise import Tableau, select
from elsewise.statespace.terms import Regressor
from elsewise.statespace.vocabulary import Prices, Vocabulary

# For each equation and round: the offers of each kind that are weighed, and those that enter.
_LINEAR, _OTHERS, _ADDED = 4, 2, 3
# Beside a much larger gain, a small one is mostly an echo of it.
_ECHO, _CLEARLY = 0.08, 1.4
_MOST_TERMS, _MOST_DRIVES, _MOST_LINKS = 24, 2, 3
# An equation with less noise than this is exact.
_EXACT = 1e-9


class Proposal:
    """One round of the search. `refused` is what earlier ones tried in vain."""

    def __init__(
        self,
        smoothing: Smoothing,
        vocabulary: Vocabulary,
        prices: Prices,
        refused: Collection[Hashable],
        curved: bool,
        states: Collection[int],
    ) -> None:
        self.model, self.prices = smoothing.model, prices
        self.smoothing, self.refused, self.curved = smoothing, refused, curved
        screen, model = Screen(smoothing, vocabulary), smoothing.model
        noise = model.process[: len(model.states)] + model.sensor
        self.equations = [
            EquationScreen(screen, signal)
            for signal in model.latent
            if model.owner(signal) in states and noise[model.place[model.owner(signal)]] > _EXACT
            if smoothing.on[:, model.place[signal]].sum() > 10
        ]
        # The most that an edge which the model lacks would gain, less the price of its form.
        self.missing: dict[tuple[int, int], tuple[float, int]] = {}
        # The most that any offer gains for each state.
        self.leading = dict.fromkeys(model.states, 0.0)
        self.added: list[Hashable] = []

    def grown(self) -> StateSpace | None:
        """Return the model with the chosen offers, which have no weight yet."""
        offers = [offer for own in self.equations for offer in self._shortlist(own)]
        model, links = self.model, self._links() if self.curved else []
        if offers or links:
            quadratic = expand(self.smoothing, {own.parameter: own.column for own in offers}, links)
            model = self._with_best(quadratic, {own.parameter: own for own in offers})
        busy = {self._state(own) for own in self.added if not isinstance(own, Link)}
        for own in self.equations:
            if (
                self.curved
                and own.effect == own.state
                and own.state not in busy
                and self._has_room(own.state)
            ):
                gain, keep, variance = own.drift()
                if gain > self.prices.drive and (name := ("drift", own.state)) not in self.refused:
                    model = model.with_drive(own.state, keep, variance * (1 - keep**2), variance)
                    self.added.append(name)
        return model if self.added else None

    def _has_room(self, state: int) -> bool:
        return (
            self.model.owners.count(state) < _MOST_DRIVES and ("drive", state) not in self.refused
        )

    def _state(self, own: Hashable) -> int:
        if isinstance(own, Regressor | Link):
            return self.model.owner(own.effect)
        return own.state if isinstance(own, SlowMode) else -1

    def _shortlist(self, equation: EquationScreen) -> list[Offer]:
        if (
            sum(own.bases[0].signal != self.model.clock for own in equation.own if own.bases)
            > _MOST_TERMS
        ):
            return []
        near = equation.offers(equation.near())
        next_row = [own for own in near if _lag(own) <= 1]
        later = [own for own in near if _lag(own) > 1]
        plain = [(next_row, _LINEAR)]
        subtle = [
            (later, _OTHERS),
            (equation.offers([*equation.far(not self.curved), *equation.shifted()]), _OTHERS),
        ]
        hidden = []
        if self.curved:
            curves = equation.vocabulary.nonlinear(equation.effect, equation.state, equation.inputs)
            subtle.append((equation.offers([*curves]), _LINEAR))
            if equation.effect == equation.state and self._has_room(equation.state):
                hidden.append((equation.slow_modes(), 1))
        # A rough model makes the wrong term look right, so a less plain one must be clearly better.
        listed, best = dict[Hashable, Offer](), 0.0
        for kinds in plain, subtle, hidden:
            bar = _CLEARLY * best
            for offers, count in kinds:
                ranked = self._ranked(offers)[:count]
                if ranked and (ranked[0][0] > bar or not bar):
                    listed |= {own.parameter: own for _, own in ranked}
                    best = max(best, ranked[0][0])
            if kinds is plain and not best:
                # The screen knows nothing of the variances, which often stand in for this lag.
                second = Regressor.line(equation.state, equation.state, 2)
                listed |= {
                    own.parameter: own for own in later if own.parameter == second and own.gain > 2
                }
        self.leading[equation.state] = max(self.leading[equation.state], 0.7 * best)
        return [own for own in listed.values() if own.parameter not in self.refused]

    def _ranked(self, offers: Sequence[Offer]) -> list[tuple[float, Offer]]:
        """Return the offers that come near their price, with what they gain beyond it."""
        found = []
        for offer in offers:
            self._note(offer, price := self._price(offer.parameter))
            barred = {offer.parameter, *self.prices.groups(as_regressor(offer.parameter))}
            if offer.gain > 0.6 * price and barred.isdisjoint(self.refused):
                found.append((offer.gain - price, offer))
        return sorted(found, key=lambda own: -own[0])

    def _note(self, offer: Offer, price: float) -> None:
        if isinstance(own := offer.parameter, Regressor):
            found = offer.gain - (price - self.prices.term), max(basis.lag for basis in own.bases)
            for edge in self.model.edges(own):
                self.missing[edge] = max(found, self.missing.get(edge, (0.0, 1)))

    def _price(self, own: Hashable) -> float:
        if isinstance(own, SlowMode):
            return self.prices.drive + self.prices.term
        return self.prices.of(own)

    def _links(self) -> list[Link]:
        """Links go to the earlier state, which keeps them acyclic."""
        smoothing, model, n = self.smoothing, self.model, len(self.model.states)
        sizes = np.sum(smoothing.force[:n] ** 2, axis=1)
        scores = (link_scores(smoothing)[:n, :n] / (model.process[:n] + 1e-300)) ** 2
        gains = np.tril(scores * len(smoothing.log) / (np.outer(sizes, sizes) + 1e-300), -1)
        joined = {
            frozenset((own.effect, b.signal))
            for own in model.weights
            for b in own.bases
            if not b.lag
        }
        links, searched = [], {own.effect for own in self.equations}
        for effect, row in zip(model.states, gains, strict=True):
            offered = [
                Link(effect, model.states[k])
                for k in np.argsort(-row)
                if row[k] > 0.6 * self.prices.term
            ]
            new = [
                own
                for own in offered
                if searched & {*own} and own not in model.links and frozenset(own) not in joined
            ]
            links += [own for own in new if own not in self.refused][:_MOST_LINKS]
        return links

    def _with_best(self, quadratic: Quadratic, offers: dict[Hashable, Offer]) -> StateSpace:
        model, quadratic = self.model, free_part(self.model, quadratic)
        parameters, now = quadratic.parameters, present_values(self.model, quadratic)
        present = {*model.weights, *model.links}
        new = np.array(
            [p in offers or (isinstance(p, Link) and p not in present) for p in parameters]
        )
        states = np.array([self._state(own) for own in parameters])
        slow = np.array([isinstance(own, SlowMode) for own in parameters])
        largest = np.zeros(model.clock + 1)

        def admits(chosen: np.ndarray, gains: np.ndarray) -> np.ndarray:
            np.maximum.at(largest, states, gains)
            counts, modes = (
                np.bincount(states[own], minlength=len(largest))
                for own in (chosen & new, chosen & slow)
            )
            room = (counts[states] < _ADDED) & ~(slow & (modes[states] > 0))
            return room & ((gains > _ECHO * largest[states]) | ~new)

        tableau = Tableau(quadratic, now, ~new)
        groups = [self.prices.groups(as_regressor(own)) for own in parameters]
        select(
            tableau, np.array([*map(self._price, parameters)]), groups, self.prices.of_group, admits
        )
        self.added = [parameters[k] for k in np.flatnonzero(tableau.chosen & new)]
        for own, weight in zip(self.added, tableau.estimates[tableau.chosen & new], strict=True):
            if isinstance(own, SlowMode):
                power = weight**2 * np.mean(offers[own].column.value ** 2)
                model = model.with_drive(
                    own.state, own.keep, 1e-3 * power * (1 - own.keep**2), power
                )
                reads = Regressor(model.drives[-1], (own.basis,))
                model = replace(model, weights={**model.weights, reads: weight / 10})
            elif isinstance(own, Link):
                model = replace(model, links={**model.links, own: 0.0})
            elif isinstance(own, Regressor):
                model = replace(model, weights={**model.weights, own: 0.0})
        return model


def as_regressor(own: Hashable) -> Hashable:
    return Regressor(own.state, (own.basis,)) if isinstance(own, SlowMode) else own


def _lag(offer: Offer) -> int:
    assert isinstance(offer.parameter, Regressor)
    return max(basis.lag for basis in offer.parameter.bases)


def free_part(model: StateSpace, quadratic: Quadratic) -> Quadratic:
    """Leave out the variances that rest at their bounds, where they only pull further."""
    variances = [isinstance(own, Variance) for own in quadratic.parameters]
    resting = variances & (quadratic.information.diagonal() < 0.1) & (quadratic.score < 0)
    resting |= variances & (bounds(model, quadratic)[1] < 0.01)
    settled = replace(quadratic, score=np.where(variances, 0, quadratic.score))
    return settled.take(~resting & (quadratic.information.diagonal() > 0))


def present_values(model: StateSpace, quadratic: Quadratic) -> np.ndarray:
    values: dict[Hashable, float] = {**model.weights, **model.links}  # type: ignore[dict-item]
    return np.array([values.get(own, 0.0) for own in quadratic.parameters])
