"""The model's own equations and its controllers' laws, multiplied out in the user's units."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod

import numpy as np
from jaxtyping import Float

from elsewise.core.controllers import Controller
from elsewise.core.formulas import Factor, Formula, Stops, Term
from elsewise.dynamics.equations import Equations
from elsewise.formulas.library import Product
from elsewise.statespace.model import Catch
from elsewise.statespace.terms import Basis, Shape

# A signal's name, and the centre and scale that standardise it.
Signal = tuple[str, float, float]
# In standard deviations, what is left of a constant that is zero.
_ROUNDING = 1e-7


def own_formulas(
    dynamics: Equations, names: list[str], unexplained: Float[np.ndarray, " state"]
) -> Iterator[Formula]:
    """Yield each state's, one for each level of a switch, and each drive's."""
    sensors, scaling, model = dynamics.sensors, dynamics.scaling, dynamics.sensors.model
    rest = sensors.baseline.rest.centre if sensors.baseline.rest else 0
    signals = list(zip(names, scaling.centre + rest * scaling.scale, scaling.scale, strict=True))
    signals.append((_unused("t", signals), 0.0, sensors.clock.span))
    for owner in model.owners:
        signals.append((_unused(f"{names[owner]}_hidden", signals), 0.0, scaling.scale[owner]))
    sums = defaultdict[tuple[int, int], dict[Product, np.ndarray]](dict)
    terms = dynamics.terms
    for own, level, weights in zip(terms.regressors, terms.levels, terms.weights.T, strict=True):
        total = sums[own.effect, level]
        for parts in product(*(_parts(basis, signals[basis.signal]) for basis in own.bases)):
            key = tuple(sorted((factor for factor, _ in parts if factor), key=str))
            total[key] = total.get(key, 0) + prod(size for _, size in parts) * weights
    ones = np.ones(dynamics.variants)
    for drive, owner in zip(model.drives, model.owners, strict=True):
        sums[owner, 0][(Factor(name=signals[drive][0]),)] = ones / signals[drive][2]
    for state in range(scaling.n_states):
        if not scaling.variables[state].levels:
            sums.setdefault((state, 0), {})
    for (signal, level), total in sorted(sums.items()):
        name, centre, scale = signals[signal]
        left = float(unexplained[signal]) if signal < scaling.n_states else None
        if level:
            value = scaling.variables[signal].levels[level]
            yield Formula(variable=name, level=value, terms=_terms(total), unexplained=left)
            continue
        total = {key: scale * own for key, own in total.items()}
        total[()] = total.get((), 0) + centre * ones
        if abs(total[()][0]) < _ROUNDING * scale:
            del total[()]
        seen = sensors.habits.stops[:, signal] if signal < scaling.n_states else (-np.inf, np.inf)
        stops = _stops(model.catches.get(signal), signals[signal], *seen)
        yield Formula(variable=name, terms=_terms(total), stops=stops, unexplained=left)


def _stops(catch: Catch | None, signal: Signal, low: float, high: float) -> Stops | None:
    """A state was seen to rest at `low` and `high`, and its equation may have found others."""
    (_, centre, scale), still = signal, None
    if catch and catch.friction:
        low, high, still = (centre + scale * own for own in (catch.a, catch.b, catch.rest))
    elif catch:
        low, high = max(low, centre + scale * catch.a), min(high, centre + scale * catch.b)
    ends = [float(end) if np.isfinite(end) else None for end in (low, high)]
    return None if ends == [None, None] else Stops(low=ends[0], high=ends[1], rest=still)


def law_formula(law: Controller) -> Formula:
    """The filter's and the integral's denominators are multiplied out, as lags of the output."""
    summed, filtered = [1, -1] if law.integrates else [1], [1, -law.filter]
    total: dict[Product, float] = {}
    constant = law.offset
    for own in law.inputs:
        direct = own.proportional * np.array(filtered) + own.derivative * (
            1 - law.filter
        ) * np.array([1, -1])
        weights = np.convolve(direct, summed)
        weights[:2] += own.integral * np.array(filtered)
        constant -= own.rest * (own.integral if law.integrates else own.proportional)
        for lag, weight in enumerate(weights, own.delay):
            total[(Factor(name=own.name, lag=lag),)] = weight
    for lag, weight in enumerate(np.convolve(summed, filtered)[1:], 1):
        total[(Factor(name=law.output, lag=lag),)] = -weight
    total[()] = constant * (1 - law.filter)
    return Formula(
        variable=law.output,
        terms=tuple(Term(factors=key, coefficient=w, error=None) for key, w in total.items() if w),
        stops=None if law.low is None and law.high is None else Stops(low=law.low, high=law.high),
        unexplained=min(max(1 - law.explained, 0), 1),
    )


def _terms(total: Mapping[Product, Float[np.ndarray, " variant"]]) -> tuple[Term, ...]:
    return tuple(
        Term(factors=key, coefficient=own[0], error=float(np.mean((own - own[0]) ** 2) ** 0.5))
        for key, own in total.items()
        if own[0]
    )


def _parts(basis: Basis, signal: Signal) -> list[tuple[Factor | None, float]]:
    """Return a basis as a sum of factors, where None is 1."""
    (name, centre, scale), (_, lag, shape, a, b) = signal, basis
    line, low, high = Factor(name=name, lag=lag), centre + scale * a, centre + scale * b

    def through(shape: str, a: float, b: float) -> Factor:
        return line.model_copy(update={"shape": shape, "a": float(a), "b": float(b)})

    match shape:
        case Shape.SATURATION:
            return [(through("clip", low, high), 1 / scale), (None, -centre / scale)]
        case Shape.DEAD_BAND:
            return [(through("beyond", low, high), 1 / scale)]
        case Shape.STEP:
            return [(through("tanh", a / scale, high), 1)]
        case Shape.SINE | Shape.COSINE:
            return [(through("sin" if shape == Shape.SINE else "cos", a * b / scale, centre), 1)]
        case Shape.TURN:
            return [(line, a / scale), (Factor(name=name, lag=lag + 1), -a / scale)]
        case Shape.LEVEL:
            return [(through("level", round(low, 9), 0), 1)]
    # Bounds only level a term off outside the recorded range.
    return [(line, 1 / scale), (None, -centre / scale)]


def _unused(name: str, signals: list[Signal]) -> str:
    return _unused(f"{name}_", signals) if any(name == own[0] for own in signals) else name
