"""Each variable's formula: in continuous time if the readings allow, and else from row to row."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from elsewise.core.channels import Series, VariableScale
from elsewise.core.episodes import Column, ages_of
from elsewise.core.formulas import Factor, Formula, Term
from elsewise.core.graph import controllers_of
from elsewise.core.limits import MAX_SMOOTHED_STATES
from elsewise.core.split import Mask
from elsewise.core.system import System
from elsewise.dynamics.equations import Equations
from elsewise.dynamics.rollout import recorded_noise
from elsewise.formulas.exact import law_formula, own_formulas
from elsewise.formulas.library import best_subset, complexity, least_squares, products, value_of
from elsewise.formulas.weak import Equation, WeakForm, half_width, jointly, noise_of, rates
from elsewise.training.windows import Windows

# The variables that are multiplied with each other in one equation, and the most that it reads.
_CURVED, _READ = 6, 24
# An extreme with more readings than this is a stop.
_RESTS = 10
# With more unexplained, the disturbances that a state answers would bias its differential equation.
_ADEQUATE, _ADEQUATE_IN_LOOP = 0.03, 0.002
_EXACT = 1e-8
_ROWS, _SCANNED, _LAGS, _MOST_TERMS = 2000, 200_000, 4, 12
# The least share of a state's moves that a term must explain, and its price in deviance.
_LEAST_SHARE, _PRICE = 1e-3, 12.0


def find_formulas(system: System, readings: Series, states: Windows, held: Mask) -> list[Formula]:
    """The `readings` lack the bad ones, and the `states` are the best estimates."""
    layout, dynamics, steps = system.layout, system.causal, _Stepwise(system, states, held)
    continuous = list(_continuous(system, readings, held))
    groups = (continuous[k : k + _CURVED] for k in range(0, len(continuous), _CURVED))
    found = {own.variable: own for group in groups for own in jointly(group)}
    if isinstance(dynamics, Equations) and _outdone(found, system, dynamics, steps):
        found = {}
    rest = [k for k, name in enumerate(layout.states) if name not in found]
    if isinstance(dynamics, Equations) and rest:
        stepwise = list(own_formulas(dynamics, layout.variables, steps.unexplained))
    else:
        stepwise = [steps.formula(state) for state in rest]
    formulas = [*found.values(), *(own for own in stepwise if own.variable not in found)]
    # A drive is listed only for an equation that reads it.
    logged = [own for own in formulas if own.variable in layout.states]
    read = {factor.name for own in logged for term in own.terms for factor in term.factors}
    return [
        *sorted(logged, key=lambda own: layout.states.index(own.variable)),
        *(
            law_formula(own)
            for own in controllers_of(system.controls)
            if own.law not in ("policy", "on/off")
        ),
        *(own for own in formulas if own.variable in read - {*layout.states}),
    ]


def _outdone(
    continuous: Mapping[str, Formula], system: System, dynamics: Equations, steps: "_Stepwise"
) -> bool:
    """Whether the model's own equations are exact and no longer, as a stepped simulator's are."""
    if not continuous or steps.unexplained.max() > _EXACT:
        return False
    own = own_formulas(dynamics, system.layout.variables, steps.unexplained)
    stepwise = [one for one in own if one.variable in continuous]

    def length(formulas: Iterable[Formula]) -> int:
        return sum(bool(term.factors) for one in formulas for term in one.terms)

    # A state's own last value is what a derivative has for free.
    return length(stepwise) - len(stepwise) <= length(continuous.values())


def _parents(system: System, state: int) -> list[int]:
    """Return the state itself, then what its mechanism reads, the best supported first."""
    count, graph = len(system.layout.variables), system.graph
    ranked = np.argsort(-graph.score[:count, state], kind="stable").tolist()
    return [state, *(k for k in ranked if graph.used[k, state] and k != state)][:_READ]


def _described(system: System, variable: int, lag: int) -> tuple[Column, VariableScale, int]:
    return system.layout.columns[variable], system.scaling.variables[variable], lag


def _continuous(system: System, readings: Series, held: Mask) -> Iterator[Equation]:
    scaling, layout, n = system.scaling, system.layout, system.scaling.n_states
    if n > MAX_SMOOTHED_STATES:
        return
    values, whole = scaling.restore(readings.values[:_SCANNED]), readings.run_lengths[:_SCANNED]
    names, scales = layout.variables, scaling.variables
    varying = [k for k, own in enumerate(scales) if not (own.constant or own.categories)]
    varying = [k for k in varying if not layout.columns[k].setpoint]
    smooth = [k for k in varying if k < n and not (scales[k].levels or scales[k].on_off)]
    # No equation holds for a state while it rests at a stop.
    ends = np.array([(scales[k].low, scales[k].high) for k in smooth]).reshape(-1, 2).T[:, None]
    resting = abs(values[:, smooth] - ends) < 1e-9 * scaling.scale[smooth]
    stopped = (resting & (resting.sum(axis=1, keepdims=True) > _RESTS)).any(axis=(0, 2))
    whole = np.minimum(whole, ages_of(stopped) + (stopped.cumsum() == 0))
    closed = any(own.reacts for own in system.controls)
    adequate = _ADEQUATE_IN_LOOP if closed else _ADEQUATE
    noise = {names[k]: noise_of(values[:, k], whole) for k in smooth}
    for state in smooth:
        if (reach := half_width(values[:, state], whole, noise[names[state]])) is None:
            continue
        late = (system.graph.lag * system.graph.used)[:n, state] * (np.arange(n) != state)
        if late.max() > reach / 2:
            continue
        # A controller read backwards fits as well as the plant does, and only the graph tells.
        read = varying if len(varying) <= _CURVED and not closed else _parents(system, state)
        read, series, delays = [k for k in read if k in varying][:_CURVED], {}, {}
        for k in read:
            lag = int(system.graph.lag[k, state]) if system.graph.used[k, state] else 1
            delays[k] = 0 if k < n else max(lag - 1, 0)
            # A control holds from its row to the next, so at a row it is halfway between two.
            shifts = (0, 0) if k < n else (lag - 1, lag)
            series[names[k], delays[k]] = np.mean([np.roll(values[:, k], own) for own in shifts], 0)
        usable = np.where(np.roll(whole, -1) > whole, whole - max(delays.values()) - 1, 0)
        usable = usable if max(read) >= n else whole
        form = WeakForm(
            names[state], series, noise, usable, held[:_SCANNED], reach, layout.period or 1.0
        )
        library = products([_described(system, k, delays[k]) for k in read])
        others = [names[k] for k in read if k in smooth]
        second = library + rates(names[state], others, not layout.columns[state].wraps)
        if found := form.equation(library, 1, adequate) or form.equation(second, 2, adequate):
            yield found


@dataclass(frozen=True, eq=False)
class _Stepwise:
    """A sample of rows in the user's units, with what the model predicts of each."""

    system: System
    windows: Windows
    held: Mask

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.windows.starts(1, _ROWS)

    @cached_property
    def _rows(self) -> tuple[Float[np.ndarray, "sample lag variable"], np.ndarray]:
        """Each sample's rows, the latest first, and the noise in that one."""
        history, future = self.windows.cut(self._starts, 1)
        noise = recorded_noise(self.system.causal, history, future)[:, 0].numpy()
        rows = np.concatenate([history.numpy(), future.numpy()], axis=1)[:, ::-1]
        return self.system.scaling.restore(rows), noise * self.system.scaling.scale[
            : noise.shape[1]
        ]

    def _moves(self, samples: Mask | slice = slice(None)) -> Float[np.ndarray, " state"]:
        """The variance to explain: that of each change, or of the level if that is less."""
        states = self._rows[0][samples, :2, : self.system.scaling.n_states]
        return np.minimum(np.mean((states[:, 0] - states[:, 1]) ** 2, 0), states[:, 0].var(axis=0))

    @property
    def unexplained(self) -> Float[np.ndarray, " state"]:
        """The share of the model's own equations. Smoothed states lack most of their noise."""
        scaling = self.system.scaling
        noise = (
            self.system.noise.stretches.var(axis=(0, 1)) * scaling.scale[: scaling.n_states] ** 2
        )
        noise[scaling.switches] = np.nan
        states = self._rows[0][..., : scaling.n_states]
        for k in scaling.switches:
            # A switch's noise is a quantile, so its share is judged by the flips that it made.
            history, future = self.windows.cut(self._starts, 1)
            dynamics = self.system.causal
            step = dynamics.step(
                dynamics.start(history),
                history[:, -1, : scaling.n_states],
                future[:, 0, scaling.n_states :],
            )
            expected = scaling.restore(dynamics.settle(step[1]).numpy())
            noise[k] = np.mean((states[:, 0, k] - expected[:, k]) ** 2)
        return (noise / (self._moves() + 1e-300)).clip(0, 1)

    def formula(self, state: int) -> Formula:
        """Return the few terms that come nearest to a mechanism that has no formula of its own."""
        system, (rows, noise) = self.system, self._rows
        names, graph, parents = system.layout.variables, system.graph, _parents(system, state)
        main = {k: int(graph.lag[k, state]) if k != state else 1 for k in parents}
        main = {k: min(lag, rows.shape[1] - 1) for k, lag in main.items()}
        library = products([_described(system, k, main[k]) for k in parents[: _CURVED // 2]])
        for k, lag in main.items():
            lags = {
                *range(1, _LAGS),
                *range(max(lag - 1, 1), lag + 3),
                *(2**n for n in range(8)),
                lag,
            }
            if not system.layout.columns[k].categories:
                library += [
                    (Factor(name=names[k], lag=own),) for own in sorted(lags) if own < rows.shape[1]
                ]
        library = list(dict.fromkeys(library))
        series = {(names[k], lag): rows[:, lag, k] for k in parents for lag in range(rows.shape[1])}
        actual, moves = rows[:, 0, state], self._moves()[state]
        table = np.column_stack([value_of(own, series, {}) + 0 * actual for own in library])
        expected, size = actual - noise[:, state], noise[:, state].var()
        price = max(_PRICE * size, _LEAST_SHARE * moves * len(actual))
        prices = price * np.array([0.9 + 0.1 * complexity(own) for own in library[1:]])
        centred = table[:, 1:] - table[:, 1:].mean(axis=0), expected - expected.mean()
        chosen = [0, *(k + 1 for k in best_subset(*centred, prices, _MOST_TERMS, 2))]
        weights, errors = least_squares(table[:, chosen], expected)
        held = self.held[self._starts] | ~self.held[self._starts].any()
        # The held-out rows may be calmer or wilder than the rest.
        left = float(np.mean((actual - table[:, chosen] @ weights)[held] ** 2))
        moves = self._moves(held)[state]
        return Formula(
            variable=names[state],
            terms=tuple(
                Term(factors=library[k], coefficient=weight, error=error * left**0.5)
                for k, weight, error in zip(chosen, weights.tolist(), errors.tolist(), strict=True)
            ),
            unexplained=min(left / moves, 1) if moves else 0.0,
        )
