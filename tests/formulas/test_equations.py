"""Equations have the true terms, in the user's names and units, with errors that hold."""

import numpy as np
import polars as pl
import pytest
import sympy

import elsewise
from benchmarks.suites.equations import TEXTBOOKS
from elsewise.core.controllers import Controller, ControllerInput
from elsewise.core.episodes import Column, Layout
from elsewise.core.formulas import Factor, Formula, Term
from elsewise.formulas.exact import law_formula
from elsewise.formulas.library import best_subset
from elsewise.results.formulas import tabulate_formulas
from tests.feedback.logs import logged
from tests.systems import chain, simulate

pytestmark = pytest.mark.slow


def coefficients(found, name):
    [text] = found.table.filter(variable=name)["equation"]
    terms = sympy.expand(sympy.sympify(text)).as_coefficients_dict()
    return {str(term): float(size) for term, size in terms.items()}


@pytest.fixture(scope="module")
def oscillator():
    return TEXTBOOKS["van_der_pol"].log(0)[:2000]


def test_noisy_readings_give_the_differential_equation(quick_fit, oscillator, tmp_path):
    quick_fit(oscillator).save(tmp_path / "model")
    found = elsewise.load(tmp_path / "model").equations(out=tmp_path / "found.csv")
    assert found["gives"].to_list() == ["dx/dt", "dv/dt"] and found["unexplained"].max() < 0.01
    assert coefficients(found, "x") == pytest.approx({"v": 1}, rel=0.03)
    assert coefficients(found, "v") == pytest.approx({"v": 2, "x": -1, "v*x**2": -2}, rel=0.03)
    sizes, errors = found.terms["coefficient", "error"].to_numpy().T
    assert (abs(sizes - sizes.round()) < 4 * errors).all() and errors.max() < 0.03
    assert pl.read_csv(tmp_path / "found.csv")["equation"].equals(found["equation"])


def test_without_the_speed_it_is_of_second_order(quick_fit, oscillator):
    found = quick_fit(oscillator.drop("v")).equations()
    assert found["gives"].to_list() == ["d2x/dt2"]
    assert coefficients(found, "x") == pytest.approx(
        {"x_dot": 2, "x": -1, "x**2*x_dot": -2}, rel=0.08
    )


def test_a_system_of_steps_gets_its_lags_in_the_users_units(quick_fit):
    found = quick_fit(chain().with_columns(b=100 * pl.col("b") + 70), controls="u,v").equations()
    assert coefficients(found, "b") == pytest.approx(
        {"b_lag1": 0.3, "a_lag2": 80, "1": 49}, rel=0.04
    )
    assert found.table.filter(variable="b")["unexplained"].item() == pytest.approx(0.04, abs=0.02)


def test_mechanisms_are_distilled(quick_fit, monkeypatch):
    def advance(past, draw):
        return {"a": 0.5 * past["a"][-1] + past["u"][-1] * past["w"][-1] + draw()}

    monkeypatch.setattr("elsewise.fitting.structure.has_sensors", lambda *_: False)
    model = quick_fit(simulate(advance, "a", "uw", noise=0.1), controls="u,w")
    found = coefficients(model.equations(), "a")
    assert model.fitted.dynamics.kind == "mechanisms" and abs(found.pop("1")) < 0.02
    assert found == pytest.approx({"a_lag1": 0.5, "u_lag1*w_lag1": 1}, rel=0.03)


def test_a_controllers_formula_gives_its_recorded_output():
    loop, _, frame = logged("two_lags")
    pid = loop.controllers[0]
    gains = {"proportional": pid.gain, "integral": pid.gain / pid.integral}
    inputs = (
        ControllerInput(name="sp", role="setpoint", delay=0, rest=50, **gains),
        ControllerInput(
            name="pv",
            role="measured",
            delay=0,
            rest=50,
            derivative=-pid.gain * pid.derivative,
            **{name: -own for name, own in gains.items()},
        ),
    )
    keep = pid.derivative / (pid.derivative + 8)
    terms = law_formula(Controller(output="op", inputs=inputs, offset=0, filter=keep)).terms
    total = sum(
        own.coefficient * np.prod([np.roll(frame[f.name], f.lag) for f in own.factors], axis=0)
        for own in terms
    )
    assert total[5:] == pytest.approx(frame["op"].to_numpy()[5:], abs=0.01)


def test_a_name_is_never_run(quick_fit, capsys):
    name = "print('run')"
    found = quick_fit(chain().rename({"a": name, "c": "b_lag1"}), controls="u,v").equations()
    assert {own.name for own in found.expressions["b"].free_symbols} == {f"{name}_lag2", "b_lag1_"}
    assert not capsys.readouterr().out


def test_the_search_passes_over_a_term_that_alone_fits_best():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    table = np.column_stack([a + b + 0.5 * noise, a, b])
    assert best_subset(table, a + b, np.full(3, 1.0), 3, 4) == [1, 2]


@pytest.mark.parametrize(("shape", "values"), [("clip", [-9, 2]), ("beyond", [0, 3])])
def test_a_limit_may_have_one_end(shape, values):
    term = Term(factors=[Factor(name="x", shape=shape, a=-np.inf, b=2)], coefficient=1, error=None)
    layout = Layout(columns=[Column(name="x", role="state")])
    found = tabulate_formulas([Formula(variable="x", terms=[term], unexplained=0)], layout, None)
    expression = sympy.sympify(found["equation"][0])
    assert [float(expression.subs("x", own)) for own in (-9, 5)] == values
