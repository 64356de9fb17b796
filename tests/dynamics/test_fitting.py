import numpy as np
import polars as pl
import pytest
from scipy import signal

import elsewise
from tests.scenes import shortened, without_sensors
from tests.systems import edges, effect, series, simulate

pytestmark = pytest.mark.slow


def free_run_error(model, frame, variable, start=20):
    forecast = series(model.forecast(frame, start), variable)
    return np.sqrt(np.mean((forecast - frame[variable].to_numpy()[start:]) ** 2))


def test_a_noise_free_cubic_oscillator_is_exact(quick_fit):
    def advance(past, _):
        y, before = past["y"][-1], past["y"][-2]
        return {"y": 1.3 * y - 0.8 * before - 0.05 * y**3 + 0.2 * past["u"][-1]}

    model = quick_fit(simulate(advance, "y", "u"), controls="u")
    assert free_run_error(model, simulate(advance, "y", "u", 500, seed=1), "y") < 1e-4


@shortened(0.12)
@without_sensors()
def test_training_on_free_runs_beats_the_closed_form_on_a_hidden_stage(quick_fit):
    def tanks(seed):
        rng = np.random.default_rng(seed)
        u = np.repeat(rng.standard_normal(100), 12)
        upper = signal.lfilter([0, 0.1], [1, -0.9], u)
        lower = signal.lfilter([0, 0.15], [1, -0.85], np.tanh(2 * upper))
        return pl.DataFrame({"y": lower + 0.02 * rng.standard_normal(len(u)), "u": u})

    learned, closed = elsewise.fit(tanks(0), controls="u"), quick_fit(tanks(0), controls="u")
    assert "training on free runs" in repr(learned)
    assert free_run_error(learned, tanks(1), "y") < 0.7 * free_run_error(closed, tanks(1), "y")
    unchanged = learned.whatif(tanks(1), 20, do="u+=0").table
    assert unchanged["mean"].equals(unchanged["recorded"])


@shortened(0.4)
def test_jacobians_find_three_causes_that_act_only_together():
    def advance(past, draw):
        return {"y": past["a"][-1] * past["b"][-2] * past["c"][-1] + draw()}

    frame = simulate(advance, "yabcd", rows=4000, noise=0.5)
    assert not edges(elsewise.fit(frame, graph_only=True))
    model = elsewise.fit(frame)
    lags = {cause: lag for (cause, to), (lag, _) in edges(model).items() if to == "y"}
    assert lags == {"a": 1, "b": 2, "c": 1}
    b, c = frame["b"].to_numpy(), frame["c"].to_numpy()
    moved = effect(model.whatif(frame, 50, steps=30, do="a+=0.5"), "y")[1:]
    np.testing.assert_allclose(moved, 0.5 * b[49:78] * c[50:79], atol=0.1)


def test_forcing_a_derived_speed_moves_the_position_by_its_integral(quick_fit):
    rng = np.random.default_rng(0)
    position = signal.sosfilt(signal.butter(4, 0.03, output="sos"), rng.standard_normal(6000))
    position += 1e-6 * rng.standard_normal(6000)
    speed = signal.savgol_filter(position, 7, 3, deriv=1)
    model = quick_fit({"p": position, "v": speed})
    answer = model.whatif({"p": position, "v": speed}, 500, steps=41, do="v+=0.001")
    assert effect(answer, "p")[-1] == pytest.approx(0.04, rel=0.1)


def test_an_unstable_system_stays_finite_and_warns(quick_fit):
    def advance(past, draw):
        return {"x": 1.2 * past["x"][-1] + draw()}

    frame = simulate(advance, "x", rows=15, episodes=60, noise=0.05)
    answer = quick_fit(frame).forecast(frame, 10, steps=5000, episode="run0")
    assert np.isfinite(answer.table["mean", "low", "high"].to_numpy()).all()
    assert "outside the recorded range" in answer.warnings[0]


def test_a_state_stops_where_it_was_seen_to_rest(quick_fit):
    def advance(past, draw):
        return {"level": min(2.0, 0.9 * past["level"][-1] + 0.15 + 0.3 * past["u"][-1] + draw())}

    frame = simulate(advance, ["level"], "u", noise=0.02)
    answer = quick_fit(frame, controls="u").forecast(frame, 30, steps=30, do="u=2")
    assert series(answer, "level").max() == pytest.approx(1.999, abs=0.001)


@pytest.mark.parametrize("searched", [True, False])
def test_what_a_stop_held_back_is_not_replayed_as_noise(quick_fit, monkeypatch, searched):
    def advance(past, draw):
        return {"level": min(2.0, 0.9 * past["level"][-1] + 0.15 + 0.3 * past["u"][-1] + draw())}

    if not searched:
        monkeypatch.setattr("elsewise.fitting.pipeline.has_sensors", lambda *_: False)
    model = quick_fit(simulate(advance, ["level"], "u", noise=0.02), controls="u")
    full = pl.DataFrame({"level": [2.0] * 50, "u": 1.5})
    assert series(model.whatif(full, 30, do="u=0"), "level")[-1] == pytest.approx(1.57, abs=0.1)


def test_strength_is_what_the_cause_adds_in_standard_deviations(chain_model):
    # a = 0.5 a + u + 0.2 noise has variance 1.04 / 0.75.
    strength = chain_model.graph().table.filter(cause="u")["strength"].item()
    assert strength == pytest.approx((0.75 / 1.04) ** 0.5, rel=0.08)


def test_sine_and_cosine_columns_stay_on_their_circle(quick_fit):
    def swings(seed):
        def advance(past, draw):
            speed = 0.98 * past["speed"][-1] + 0.75 * past["sin"][-1] + 0.15 * past["u"][-1]
            angle = past["angle"][-1] + 0.05 * speed
            return {"angle": angle, "speed": speed, "sin": np.sin(angle), "cos": np.cos(angle)}

        names = ["angle", "cos", "sin", "speed"]
        return simulate(advance, names, "u", 150, seed, episodes=30).drop("angle")

    model = quick_fit(swings(0), controls="u")
    assert {cause for cause, to in edges(model) if to == "speed"} == {"sin", "u"}
    check = model.check(swings(1))
    assert (check["error"] < 0.2 * check["baseline_error"]).all()
