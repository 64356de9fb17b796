"""Plants with more loops than a search can follow, against their exact responses."""

import numpy as np
import polars as pl
import pytest
from scipy import signal

import elsewise
from tests.model.questions import LOOPED, VARYING

pytestmark = pytest.mark.slow

ROWS, STEPS, LOOPS = 2000, 30, 7
CONTROLS = [f"{kind}{k}" for kind in ("sp", "op") for k in range(LOOPS)]


def tanks(seed=0, idle=0, gain=0.1, third=(1,)):
    """A row of tanks under PI control. Each spills into the next, and has a hidden load."""
    rng = np.random.default_rng(seed)
    setpoints = rng.normal(size=(ROWS // 50, LOOPS)).repeat(50, axis=0)
    level, load, total, rows = np.zeros(LOOPS), np.zeros(LOOPS), np.zeros(LOOPS), []
    for setpoint, factor in zip(setpoints, np.resize(third, ROWS), strict=True):
        output_gain = np.where(np.arange(LOOPS) == 2, factor, 1)
        read = level + 0.03 * rng.standard_normal(LOOPS)
        total = total + setpoint - read
        rows.append(np.r_[read, setpoint, output := 2 * (setpoint - read) + 0.2 * total])
        load = 0.99 * load + 0.03 * rng.standard_normal(LOOPS)
        level = 0.9 * level + gain * (output_gain * output + load) + 0.05 * np.r_[0, level[:-1]]
    frame = pl.DataFrame(np.array(rows), [f"pv{k}" for k in range(LOOPS)] + CONTROLS)
    return frame.with_columns(**{f"idle{k}": rng.standard_normal(ROWS) for k in range(idle)})


@pytest.fixture(scope="module", params=[0, 27], ids=["with sensors", "too wide for them"])
def fitted(request, quick_fit):
    frame = tanks(idle=request.param)
    return frame, quick_fit(frame, controls=CONTROLS)


def effect(model, frame, name, **asked):
    rows = model.whatif(frame, 1000, steps=STEPS, **asked).table.filter(variable=name)
    return (rows["mean"] - rows["recorded"]).to_numpy()


def test_an_actuator_has_its_open_loop_response_and_a_setpoint_acts_through_it(fitted):
    frame, model = fitted
    assert model.fitted.dynamics.kind == "autoregression"
    true = 1 - 0.9 ** np.arange(STEPS)
    assert effect(model, frame, "pv2", do="op2+=1") == pytest.approx(true, abs=0.08)
    assert not effect(model, frame, "pv2", do="sp2+=1").any()
    assert effect(model, frame, "pv2", do="sp2+=1", react="op2")[-1] == pytest.approx(1, abs=0.05)


def test_the_report_promises_no_rate_of_false_edges(fitted):
    said = " ".join(fitted[1].report(fitted[0]).table.row(by_predicate=pl.nth(0) == "The graph"))
    assert "make up for the sensors' noise" in said and "chance" not in said


def test_the_graph_has_every_loop_and_spill_and_little_else(fitted):
    edges = fitted[1].graph().table.filter(pl.col("cause") != pl.col("effect"))
    laws = {(f"{kind}{k}", f"op{k}") for kind in ("sp", "pv") for k in range(LOOPS)}
    plant = {(f"op{k}", f"pv{k}") for k in range(LOOPS)}
    plant |= {(f"pv{k - 1}", f"pv{k}") for k in range(1, LOOPS)}
    assert set(edges.filter(kind="controller")["cause", "effect"].rows()) == laws
    found = set(edges.filter(pl.col("kind") != "controller")["cause", "effect"].rows())
    assert plant <= found and len(found - plant) <= len(plant) / 2


@pytest.mark.parametrize("fitted", [0], indirect=True)
def test_the_model_is_saved_reported_and_fine_tuned(fitted, tmp_path, quick_fit):
    frame, model = fitted
    model.save(tmp_path)
    one, other = (
        own.forecast(frame, 1000, steps=5, react="op0").table
        for own in (model, elsewise.load(tmp_path))
    )
    assert one.equals(other) and "PI control of pv0" in (tmp_path / "report.html").read_text(
        "utf-8"
    )
    weaker = tanks(1, gain=0.06)
    with pytest.raises(elsewise.ElsewiseError, match="rows"):
        quick_fit(weaker.with_columns(episode=pl.int_range(pl.len()) // 40), init=model)
    tuned = quick_fit(weaker, init=model)
    assert effect(tuned, weaker, "pv2", do="op2+=1")[-1] == pytest.approx(0.57, abs=0.08)


@pytest.mark.parametrize(("stored", "last"), [(LOOPED, -2.5052183), (VARYING, 54.9297545)])
def test_a_stored_plant_answers_as_it_did(stored, last):
    answer = stored.load().whatif(stored.data, stored.start, steps=4, do=stored.do)
    assert answer["mean"][-1] == pytest.approx(last, abs=stored.tolerance)


def test_of_two_actuators_that_move_as_one_neither_is_said_to_do_nothing(quick_fit):
    frame = tanks()
    twin = frame["op2"] + 1e-3 * np.random.default_rng(1).standard_normal(ROWS)
    frame = frame.with_columns(twin=twin)
    model = quick_fit(frame, controls=[*CONTROLS, "twin"])
    row = model.whatif(frame, 1000, steps=STEPS, do="op2+=1").table.filter(variable="pv2")[-1]
    mean, low, high = ((row[own] - row["recorded"]).item() for own in ("mean", "low", "high"))
    assert mean is None and low < 0.95 < high


def varying(gains, seed, idle=0):
    """Each of the `gains` is that of the third tank in one episode."""
    frames = (tanks(seed + k, idle, third=gain)[: len(gain)] for k, gain in enumerate(gains))
    return pl.concat(own.with_columns(episode=k) for k, own in enumerate(frames))


@pytest.mark.parametrize("idle", [0, 27], ids=["with sensors", "too wide for them"])
def test_each_episode_is_answered_with_its_own_plant(quick_fit, tmp_path, idle):
    gains = np.random.default_rng(0).uniform(0.6, 1.4, (14, 1)).repeat(500, axis=1)
    quick_fit(varying(gains[:10], 0, idle), controls=CONTROLS, parameters=2, out=tmp_path)
    model, log = elsewise.load(tmp_path), varying(gains[10:], 10, idle)
    assert model.fitted.manifest.hidden.names == ("parameter_0",)
    assert model.graph().table.filter(cause="parameter_0")["effect"].to_list() == ["pv2"]
    rows = model.whatif(log, 400, steps=STEPS, do="op2+=1").table.filter(variable="pv2")
    found = (rows["mean"] - rows["recorded"]).to_numpy().reshape(4, -1)
    assert found == pytest.approx(gains[10:, :1] * (1 - 0.9 ** np.arange(STEPS)), abs=0.08)
    one, other = (
        model.forecast(log, 400, steps=STEPS, do=f"op2={k}").table.filter(variable="pv2")["mean"]
        for k in (0, 1)
    )
    assert (other - one).to_numpy().reshape(4, -1) == pytest.approx(found, abs=0.03)
    tuned = quick_fit(varying(gains[6:], 20, idle), init=model)
    assert abs(np.corrcoef(tuned.parameters(log)["parameter_0"], gains[10:, 0])[0, 1]) > 0.99


def test_a_gain_that_drifts_is_the_context(quick_fit):
    gains = 1 + 0.4 * np.sin(np.arange(ROWS) / 150 + np.arange(3)[:, None] * 2)
    model, log = (
        quick_fit(varying(gains[:2], 0), controls=CONTROLS, context=2),
        varying(gains[2:], 2),
    )
    assert model.fitted.manifest.hidden.names == ("context_0",)
    for online, least in (False, 0.95), (True, 0.85):
        found = model.context(log, online=online)["context_0"]
        assert abs(np.corrcoef(found, gains[2])[0, 1]) > least
    early = model.context(log[:700], online=True)["context_0"]
    np.testing.assert_allclose(early, found[:700], atol=1e-6)


def test_a_plant_that_never_changes_gets_no_hidden_cause(quick_fit):
    model = quick_fit(varying(np.ones((8, 500)), 0), controls=CONTROLS, parameters=2, context=2)
    assert not model.fitted.manifest.hidden.causes
    assert model.fitted.dynamics.kind == "autoregression"


def test_what_answers_an_analyser_is_not_its_cause(quick_fit):
    """The trim's fading kick tells when the next sample is due, and how far off the last was."""
    rng = np.random.default_rng(1)
    analyser = rng.standard_normal(ROWS // 10).repeat(10)
    trim = signal.lfilter([1], [1, -0.8], analyser) + 0.01 * rng.standard_normal(ROWS)
    frame = tanks(idle=27).with_columns(analyser=analyser, trim=trim)
    edges = quick_fit(frame, controls=[*CONTROLS, "trim"]).graph().table
    assert edges.filter(cause="trim", effect="analyser").is_empty()


def test_a_gain_that_both_differs_and_drifts_is_one_parameter_and_one_context(quick_fit):
    rng = np.random.default_rng(3)
    drift = 0.25 * np.sin(np.arange(900) / 120 + rng.uniform(0, 6, (12, 1)))
    log = varying(rng.uniform(0.6, 1.4, (12, 1)) + drift, 40)
    model = quick_fit(log, controls=CONTROLS, parameters=2, context=2)
    assert model.fitted.manifest.hidden.names == ("parameter_0", "context_0")


def test_a_steady_load_is_a_parameter_although_the_long_past_could_follow_it(quick_fit):
    loads = np.random.default_rng(0).normal(0, 2, 30)
    frames = (tanks(k)[:800].with_columns(pl.col("op2") + own) for k, own in enumerate(loads))
    log = pl.concat(own.with_columns(episode=k) for k, own in enumerate(frames))
    model = quick_fit(log, controls=CONTROLS, parameters=2)
    assert model.fitted.manifest.hidden.names == ("parameter_0",)
    assert abs(np.corrcoef(loads, model.parameters(log)["parameter_0"])[0, 1]) > 0.95
