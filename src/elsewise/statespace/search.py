"""Finds the form of a state-space model: rounds of adding, refitting and pruning."""

from collections import Counter
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from elsewise.statespace.clock import missing_terms
from elsewise.statespace.information import Knob, Variance, moved
from elsewise.statespace.model import StateSpace
from elsewise.statespace.newton import Optimum, bounds, maximise
from elsewise.statespace.proposals import Proposal, free_part, present_values
from elsewise.statespace.smoother import Signals, Smoothing
from elsewise.statespace.stepwise import Tableau, select
from elsewise.statespace.terms import Regressor, Shape
from elsewise.statespace.vocabulary import Prices, Vocabulary

_MOST_FAILURES, _CLOCK_ROUNDS = 2, 4
# A drive that keeps no more of itself is better said by lags.
_FLEETING = 0.6
_MUCH_BETTER = 50.0
_FIRST_CEILING, _MOST_GROWTH = 0.1, 10.0
# In multiplications for each state, roughly: a few seconds of one core.
_BUDGET = 5e9
# The Newton steps, and the passes of pruning, that a search still takes once that is spent.
_HURRIED = 2


def first_model(vocabulary: Vocabulary, states: list[int], warmup: int) -> StateSpace:
    """Let each state follow its own last value, and any cause that the user requires."""
    log, weights, fixed, noise = vocabulary.log, dict[Regressor, float](), set[Regressor](), []
    follows = log.age[1:] > 0
    for state in states:
        series, own = log.filled[0][:, state], Regressor.line(state, state, 1)
        before, after = series[:-1][follows], series[1:][follows]
        keep = float(np.clip(before @ after / (before @ before + 1e-300), -0.99, 1))
        if vocabulary.scaling.variables[state].turn_rate is not None:
            keep, fixed = 1.0, fixed | {own}
        elif vocabulary.knowledge.forbidden[state, state]:
            keep, fixed = 0.0, fixed | {own}
        weights |= {own: keep, Regressor(state): 0.0}
        fixed |= {Regressor(state)} if vocabulary.from_rest else set()
        noise.append(np.mean((after - keep * before) ** 2) + 1e-12)
        for cause in np.flatnonzero(vocabulary.knowledge.required[:, state]).tolist():
            if cause != state:
                weights |= {Regressor(state, (b,)): 0.0 for b in vocabulary.channels(cause, 1)}
    process, sensor = np.multiply.outer([0.8, 0.1], np.array(noise))
    count = len(vocabulary.scaling.variables)
    # A state that is free of its sensor would serve as any hidden cause that others lack.
    ceiling = _FIRST_CEILING * log.seen[:, states].mean(axis=0)
    floor = vocabulary.floors[states]
    sizes = process, np.minimum(sensor, ceiling).clip(floor), np.zeros(0)
    return StateSpace(
        count, tuple(states), (), weights, {}, *sizes, warmup, frozenset(fixed), ceiling, floor
    )


class Search:
    """Keeps the best model so far. A copy may try another way, and win."""

    def __init__(self, vocabulary: Vocabulary, start: Smoothing, cyclic: bool = True) -> None:
        self.vocabulary, self.cyclic, self.timed = vocabulary, cyclic, True
        self.best = maximise(start, 4, 10)
        self.refused = self.barred = frozenset[Hashable]()
        self.missing: dict[tuple[int, int], tuple[float, int]] = {}
        self.rounds = 0
        # Copies share it.
        self.work = [0.0]

    def anew(self, start: Smoothing, cyclic: bool) -> "Search":
        other = Search(self.vocabulary, start, cyclic)
        other.work = self.work
        return other

    @property
    def spent(self) -> bool:
        """Whether the search has done all that it may. No time is measured, so it repeats."""
        return self.work[0] > _BUDGET * (len(self.model.states) + 2)

    @property
    def intricate(self) -> bool:
        """Whether the model has more than one term for an edge, or anything hidden."""
        model = self.model
        terms = Counter(edge for own in model.weights if own.linear for edge in model.edges(own))
        gappy = self.vocabulary.log.seen[:, model.states].mean(axis=0).min() < 0.5
        return bool(gappy or model.owners or max(terms.values(), default=0) > 1)

    def fit(self, model: StateSpace, steps: int, tolerance: float = 2.0) -> Optimum:
        return self._maximise(self.best.smoothing.under(model), steps, tolerance)

    def _maximise(self, smoothing: Smoothing, steps: int, tolerance: float) -> Optimum:
        found = maximise(smoothing, min(steps, _HURRIED) if self.spent else steps, tolerance)
        width, count = smoothing.size * smoothing.span, len(found.quadratic.score)
        self.work[0] += (
            found.steps
            * len(smoothing.log)
            * smoothing.size
            * (count + 2 * width)
            * (count + 8 * width + 300)
        )
        return found

    @property
    def model(self) -> StateSpace:
        return self.best.model

    def cost(self, optimum: Optimum) -> float:
        return optimum.smoothing.deviance + Prices(self.vocabulary, self.model).total(optimum.model)

    def proposal(self, states: Collection[int], span: int) -> Proposal:
        smoothing = self.best.smoothing
        if (span := min(span, self.model.warmup)) > smoothing.span:
            smoothing = smoothing.under(self.model, span)
        prices = Prices(self.vocabulary, self.model, self.timed)
        return Proposal(smoothing, self.vocabulary, prices, self.refused, self.rounds > 0, states)

    def add_clock(self, trends: bool = True) -> bool:
        """Give all equations each trend and cycle that one of them needs."""
        before = self.best
        for _ in range(
            _CLOCK_ROUNDS if self.vocabulary.timed and not self.vocabulary.from_rest else 0
        ):
            proposal = self.proposal(self.model.states, 1)
            equations = [own for own in proposal.equations if own.effect == own.state]
            found = missing_terms(equations, proposal.prices.term, self.cyclic) if equations else []
            found = [bases for bases in found if trends or bases[0].shape != Shape.BOUNDED]
            terms = {Regressor(state, bases) for state in self.model.states for bases in found}
            if not terms - {*self.model.weights} or (self.spent and self.model.timed):
                break
            weights = {**dict.fromkeys(sorted(terms), 0.0), **self.model.weights}
            self.best = self.fit(replace(self.model, weights=weights), 6, 10)
        return self.best is not before

    def free_sensors(self) -> None:
        reached = (self.model.sensor > 0.9 * self.model.ceiling).any()
        smoothing = self.best.smoothing.under(replace(self.model, ceiling=np.inf))
        self.best = (
            self.pruned(self._maximise(smoothing, 12, 1))
            if reached
            else self.best._replace(smoothing=smoothing)
        )
        if reached:
            self.grow(4)

    def free_clock(self) -> None:
        """Let each equation lose what it does not need of the clock."""
        self.timed, before = False, self.best
        self.best = self.pruned(before)

    def start_dense(self) -> None:
        """Let every state read every cause's last row, and prune. No first choice then misleads."""
        vocabulary, model = self.vocabulary, self.model
        weights = dict(model.weights)
        for state in model.states:
            for cause in vocabulary.sources(state):
                for basis in vocabulary.channels(cause, 1):
                    weights.setdefault(Regressor(state, (basis,)), 0.0)
        # Alone, a state may have put all its surprises down to its sensor.
        total = model.process + model.sensor
        self.offer(replace(model, weights=weights).with_variances(total, total / 20), 10)

    def grow(self, rounds: int, states: Collection[int] | None = None) -> bool:
        """Add what pays, and say whether nothing more does."""
        failures = 0
        for _ in range(rounds):
            if self.spent and self.rounds > 1:
                return True
            proposal = self.proposal(states or self.model.states, self.model.order + 1)
            grown, before, self.rounds = proposal.grown(), self.best, self.rounds + 1
            self.missing = {**self.missing, **proposal.missing} if states else proposal.missing
            if proposal.curved and not self.spent:
                self._try_catches(proposal)
            if self.best is not before:
                continue
            if grown is None:
                if proposal.curved:
                    return True
                continue
            self.offer(grown)
            self.drop_drives(_FLEETING)
            lost = {*proposal.added} - {*self.model.weights, *self.model.links}
            # Once the model is a better one, what failed before gets another try.
            better = self.cost(self.best) < self.cost(before) - _MUCH_BETTER
            self.refused = self.barred | lost if better else self.refused | lost
            if self.best is before and (failures := failures + 1) >= _MOST_FAILURES:
                return True
        return False

    def _try_catches(self, proposal: Proposal) -> None:
        for equation in proposal.equations:
            state, old = equation.state, self.model.catches.get(equation.state)
            if equation.effect != state or self.vocabulary.scaling.variables[state].turn_rate:
                continue
            gain, catch = max(equation.catches())
            if gain < max(2 * proposal.prices.drive, proposal.leading[state]):
                continue
            if (name := (state, catch.friction, catch.a == -np.inf)) in self.refused:
                continue
            self.refused |= {name}
            if old and not (old.friction or catch.friction):
                catch = catch._replace(a=max(old.a, catch.a), b=min(old.b, catch.b))
            self.offer(
                replace(self.model, catches={**self.model.catches, state: catch}),
                margin=proposal.leading[state],
            )

    def offer(self, model: StateSpace, steps: int = 8, margin: float = 0.0) -> None:
        """Fit and prune another form, and keep it if it pays its price."""
        with suppress(np.linalg.LinAlgError):
            found = self.pruned(self.fit(model, steps))
            if self.cost(found) < self.cost(self.best) - margin:
                self.best = found

    def refit(self, smoothing: Smoothing) -> None:
        self.best = self.pruned(self._maximise(smoothing, 12, 1))

    def pruned(self, optimum: Optimum) -> Optimum:
        for _ in range(_HURRIED if self.spent else 4):
            model, prices = optimum.model, Prices(self.vocabulary, optimum.model, self.timed)
            quadratic = free_part(model, optimum.quadratic)
            # A shape is judged as it is. With its knobs free, it could shrink to a line.
            quadratic = quadratic.take(
                np.array([not isinstance(own, Knob) for own in quadratic.parameters])
            )
            parameters, now = quadratic.parameters, present_values(model, quadratic)
            tableau = Tableau(
                replace(quadratic, score=quadratic.score * 0), now, np.ones(len(now), bool)
            )
            groups = [prices.groups(own) for own in parameters]
            select(
                tableau,
                np.array([*map(prices.of, parameters)]),
                groups,
                prices.of_group,
                lambda chosen, _: ~chosen,
            )
            dropped = {parameters[k] for k in np.flatnonzero(~tableau.chosen)}
            dropped |= {
                own
                for own in model.weights
                if own not in {*parameters, *model.fixed} and prices.of(own) > 0
            }
            if not dropped:
                break
            step = (tableau.estimates - now).clip(*bounds(model, quadratic))
            # No line search checks this step, and a vanishing variance may ask for any factor.
            variances = [isinstance(own, Variance) for own in parameters]
            step[variances] = step[variances].clip(max=_MOST_GROWTH)
            smaller = moved(
                model.without(dropped), dict(zip(parameters, step.tolist(), strict=True))
            )
            optimum = self._maximise(optimum.smoothing.under(smaller), 6, 2)
        return optimum

    def without_drive(self, drive: int) -> Optimum:
        smoothing = self.best.smoothing
        around = Signals(smoothing.log, np.delete(smoothing.signals.values, drive, axis=0))
        return self._maximise(
            Smoothing(self.model.without_drive(drive), around, smoothing.shocks), 4, 2
        )

    def drop_drives(self, keeping: float = 1.0) -> None:
        """Try the model without each drive that keeps at most this share of itself."""
        for drive in reversed(self.model.drives):
            if (
                self.model.weights[Regressor.line(drive, drive, 1)] <= keeping + 1e-9
                and not self.spent
            ):
                with suppress(np.linalg.LinAlgError):
                    if self.cost(found := self.without_drive(drive)) < self.cost(self.best):
                        self.best = self.pruned(found)
