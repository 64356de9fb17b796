"""The terms and coefficients of four textbook systems, read through noisy sensors."""

import itertools
import time
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
import sympy
from scipy.integrate import solve_ivp

import elsewise
from benchmarks.suites.suite import Bench, Job, Method, Scores, Suite, by_family, system_seeds

_EPISODES, _ROWS, _NOISE = 5, 1000, 0.05
Found = dict[str, sympy.Expr]


class Textbook(NamedTuple):
    rates: Mapping[str, str]
    period: float
    # The box in which episodes begin.
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def truth(self) -> Found:
        return {name: sympy.expand(sympy.sympify(own)) for name, own in self.rates.items()}

    def log(self, seed: int) -> pl.DataFrame:
        rng, times = np.random.default_rng(seed), self.period * np.arange(_ROWS)
        rates = sympy.lambdify([sympy.symbols([*self.rates])], [*self.truth.values()])
        runs = [
            solve_ivp(
                lambda _, x: rates(x), times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-9
            ).y.T
            for start in rng.uniform(self.low, self.high, (_EPISODES, len(self.low)))
        ]
        rows = np.concatenate(runs)
        rows += _NOISE * rows.std(axis=0) * rng.normal(size=rows.shape)
        keys = {"episode": np.arange(_EPISODES).repeat(_ROWS), "time": np.tile(times, _EPISODES)}
        return pl.DataFrame(keys | dict(zip(self.rates, rows.T, strict=True)))


TEXTBOOKS = {
    "lorenz": Textbook(
        {"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8*z/3"},
        0.01,
        (-10, -10, 15),
        (10, 10, 35),
    ),
    "van_der_pol": Textbook({"x": "v", "v": "2*(1 - x**2)*v - x"}, 0.02, (-3, -3), (3, 3)),
    "pendulum": Textbook({"a": "w", "w": "-9.81*sin(a) - 0.25*w"}, 0.02, (-2.5, -1), (2.5, 1)),
    "lotka_volterra": Textbook(
        {"x": "1.1*x - 0.4*x*y", "y": "0.1*x*y - 0.4*y"}, 0.05, (3, 1), (10, 5)
    ),
}


def _ours(system: Textbook, log: pl.DataFrame) -> Found:
    found = elsewise.fit(log).equations().expressions
    return {name: found.get(f"d{name}/dt", sympy.S.Zero) for name in system.rates}


def _weak_sindy(system: Textbook, log: pl.DataFrame) -> Found:
    """Its library, window and threshold are those that come nearest to the truth."""
    import pysindy

    names, times = [*system.rates], log["time"][:_ROWS].to_numpy()
    runs, fits = np.split(log[names].to_numpy(), _EPISODES), []
    degree = 3 if "v" in names else 2
    for reach in 10, 25, 60:
        functions = pysindy.PolynomialLibrary(degree, include_bias=False)
        functions = functions + pysindy.FourierLibrary() if "a" in names else functions
        np.random.seed(0)  # noqa: NPY002 - it draws its windows from the global state
        library = pysindy.WeakPDELibrary(
            functions,
            spatiotemporal_grid=times,
            K=200,
            H_xt=reach * system.period,
            include_bias=True,
        )
        model = pysindy.SINDy(feature_library=library).fit(runs, t=times, feature_names=names)
        words = [own.replace("^", "**").replace(" ", "*") for own in model.get_feature_names()]
        table = np.concatenate([np.asarray(library.transform([own])[0]) for own in runs])
        rates = np.concatenate([np.asarray(library.convert_u_dot_integral(own)) for own in runs])
        for threshold, ridge in itertools.product((0.02, 0.05, 0.1, 0.2, 0.5), (0, 1e-3)):
            weights = pysindy.STLSQ(threshold=threshold, alpha=ridge).fit(table, rates).coef_
            sums = (
                sum(w * sympy.sympify(t) for w, t in zip(own, words, strict=True) if w)
                for own in weights
            )
            fits.append(dict(zip(names, map(sympy.sympify, sums), strict=True)))
    return min(fits, key=lambda own: (-(s := _judged(system, own))["exact"], s["error"]))


def _judged(system: Textbook, found: Found) -> Scores:
    exact, errors = True, []
    for name, truth in system.truth.items():
        true, own = truth.as_coefficients_dict(), sympy.expand(found[name]).as_coefficients_dict()
        exact &= true.keys() == own.keys()
        errors += [abs(float(own.get(term, 0) / size) - 1) for term, size in true.items()]
    return {"exact": float(exact), "error": max(errors)}


def _measure(
    fit: Callable[[Textbook, pl.DataFrame], Found], job: Job, bench: Bench
) -> list[Scores]:
    system = TEXTBOOKS[job.family]
    log, began = system.log(int(job.instance)), time.process_time()
    with warnings.catch_warnings(action="ignore"):
        found = fit(system, log)
    return [_judged(system, found) | {"fit_seconds": time.process_time() - began}]


EQUATIONS = Suite(
    tuple(TEXTBOOKS),
    lambda *_: system_seeds(3),
    {
        "elsewise": Method(("elsewise",), _ours),
        "sindy": Method(("PySINDy's weak form, tuned on the truth",), _weak_sindy, "pysindy"),
    },
    _measure,
    tables={
        "Fits with the true terms and no other": by_family([*TEXTBOOKS], "exact", ".0%", False),
        "The worst coefficient's error": by_family([*TEXTBOOKS], "error", ".1%"),
    },
)
