"""Chooses each state's linear equation: which parents it reads, and at which lags."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from elsewise.dynamics.mechanisms.dictionary import Input
from elsewise.dynamics.mechanisms.equations import Equation, EquationFitter
from elsewise.dynamics.mechanisms.stepwise import KEEP
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.selection import Selection

_MOST_OPTIONAL = 12
_MOST_INPUTS = 40
# The share by which held-out error must fall for an unselected edge to stay.
_NEEDED = 0.015
_STABLE = 1.01


@dataclass(frozen=True)
class LinearSearch:
    fitter: EquationFitter
    evidence: EdgeTests
    selection: Selection
    # The longest lag that each state's equation may read.
    max_lag: list[int]

    def equations(self) -> list[Equation]:
        """Return an equation per state that also holds up when its parents are forced.

        A smooth position is best predicted from many of its own lags and a speed that all but
        repeats them. That runs well, until a what-if forces the speed and it explodes. So every
        equation reads such a state at its last lag only, and gets its changes from the speed.
        """
        n_states = len(self.evidence.curved)
        longest = np.full(len(self.evidence.distinct), self.evidence.max_lag)
        chosen = [self._choose(state, longest) for state in range(n_states)]
        integrals = [
            state for state in range(n_states) if self._is_integral(chosen[state], longest)
        ]
        longest[integrals] = 1
        for state, equation in enumerate(chosen):
            read = {*equation.linked, *self.fitter.owner[[one.channel for one in equation.inputs]]}
            if read & {*integrals}:
                chosen[state] = self._choose(state, longest)
        return chosen

    def _choose(self, state: int, longest: Int[np.ndarray, " variable"]) -> Equation:
        """Choose lags of the selected causes, and of other causes that held-out rows need."""
        fitter, tests, selection = self.fitter, self.evidence.lagged, self.selection
        n_states, owner = len(self.evidence.curved), fitter.owner
        optional = np.flatnonzero(selection.optional[:, state])
        optional = optional[np.argsort(-tests.deviate[optional, state])][:_MOST_OPTIONAL]
        selected = np.flatnonzero(selection.lagged[:, state])
        immediate = selection.immediate[:, state]
        linked = np.flatnonzero(
            (immediate & (longest == self.evidence.max_lag))[:n_states]
        ).tolist()
        longest = longest.clip(max=self.max_lag[state])
        offered = [
            Input(channel, lag)
            for channel, cause in enumerate(owner.tolist())
            if cause in selected or cause in optional
            for lag in range(0 if cause >= n_states and immediate[cause] else 1, longest[cause] + 1)
        ]
        causes = owner[[one.channel for one in offered]]
        lags = np.array([one.lag for one in offered])
        # Far lags and unselected causes are many, so each must be worth more.
        price = np.log(len(fitter.rows)) + 2 * np.log(lags.clip(1)) + 6 * np.isin(causes, optional)
        strongest = np.minimum(tests.lag[:, state], longest)
        price[np.isin(causes, selected) & (lags == strongest[causes])] = KEEP
        price = np.concatenate([np.full(len(linked), KEEP), price])
        causes = np.concatenate([np.full(len(linked), -1), causes])

        pool = Equation(state, linked, offered, [])
        moments, start = fitter.moments(pool), np.flatnonzero(price == KEEP).tolist()
        chosen = moments.select(
            price, start, len(start) + min(_MOST_INPUTS, len(fitter.rows) // 10)
        )
        error = fitter.error(pool.narrowed(moments, chosen))
        for cause in optional[::-1]:
            without = [column for column in chosen if causes[column] != cause]
            if without != chosen:
                error_without = fitter.error(pool.narrowed(moments, without))
                if error_without < error * (1 + _NEEDED):
                    chosen, error = without, error_without
        return pool.narrowed(moments, chosen)

    def _is_integral(self, equation: Equation, longest: Int[np.ndarray, " variable"]) -> bool:
        """Say whether a state is unstable on its own lags, though one would do about as well."""
        if self._growth(equation) <= _STABLE or not self._has_rate(equation.state):
            return False
        fitter, state = self.fitter, equation.state
        short = self._choose(state, np.where(np.arange(len(longest)) == state, 1, longest))
        change = np.mean(np.abs(np.diff(fitter.series.values[:, state])[fitter.held_out - 1]))
        bearable = max(1.2 * fitter.error(equation), 0.15 * change)
        return self._growth(short) <= _STABLE and fitter.error(short) <= bearable

    def _has_rate(self, state: int) -> bool:
        """Say whether the other states' values tell most of a state's change."""
        fitter, rows = self.fitter, self.fitter.rows
        others = (fitter.owner != state) & (fitter.owner < len(self.evidence.curved))
        columns = np.c_[fitter.series.channels[rows - 1][:, others], np.ones(len(rows))]
        change = fitter.series.values[rows, state] - fitter.series.values[rows - 1, state]
        left = change - columns @ np.linalg.lstsq(columns, change, rcond=None)[0]
        return bool(left.var() < 0.5 * change.var())

    def _growth(self, equation: Equation) -> float:
        """Return the factor by which a state grows per step, left to its own lags."""
        turn_rate = self.fitter.series.scaling.variables[equation.state].turn_rate
        # Of an angle's channels, the last is its change, and only that can run away.
        channel = np.flatnonzero(self.fitter.owner == equation.state)[-1:]
        polynomial = np.zeros(1 + self.evidence.max_lag)
        for one, weight in zip(
            equation.inputs, equation.weights[len(equation.linked) :], strict=True
        ):
            if one.channel in channel:
                polynomial[one.lag] = -weight / (turn_rate or 1)
        polynomial[0] = 1
        return float(np.abs(np.roots(polynomial)).max(initial=0))
