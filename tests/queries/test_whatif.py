import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from elsewise import ElsewiseError, ElsewiseWarning
from elsewise.sim.worlds import counterfactuals
from tests.systems import chain, edges, effect, series, simulate

NEW = chain(seed=1, rows=80, episodes=2)


def ask(model, do, **options):
    return model.whatif(NEW, 20, do=do, episode="run0", **options)


@pytest.mark.parametrize("do", [(), "u+=0", "a*=1"])
def test_no_change_returns_the_recording_with_no_band(chain_model, do):
    table = chain_model.whatif(NEW, 20, do=do).table
    assert len(table) == 2 * 60 * 3
    for column in ("mean", "low", "high"):
        assert table[column].equals(table["recorded"])
    assert series(ask(chain_model, do), "b", "recorded").tolist() == NEW["b"][20:80].to_list()


def test_a_pulse_has_the_known_response(chain_model):
    answer = ask(chain_model, "u+=1@22:23", steps=8)
    np.testing.assert_allclose(effect(answer, "a"), [0, 0, 0, 1, 0.5, 0.25, 0.125, 0.06], atol=0.02)
    np.testing.assert_allclose(effect(answer, "b"), [0, 0, 0, 0, 0, 0.8, 0.64, 0.39], atol=0.02)
    assert answer.notes == ("The other controls are held as recorded: 'v'.",)
    assert series(answer, "a", "low")[3] < series(answer, "a")[3] < series(answer, "a", "high")[3]


def test_a_state_is_forced_through_its_range_and_then_evolves(chain_model):
    answer = ask(chain_model, "a=2@20:23", steps=5)
    np.testing.assert_allclose(series(answer, "a")[:3], 2)
    assert effect(answer, "a")[3] == pytest.approx(0.5 * effect(answer, "a")[2], rel=0.05)


def test_shifts_and_scalings_act_on_the_record_and_never_compound(chain_model):
    np.testing.assert_allclose(effect(ask(chain_model, "a+=1"), "a"), 1)
    scaled = ask(chain_model, ["a*=2", "a+=1"])
    np.testing.assert_allclose(series(scaled, "a"), 2 * series(scaled, "a", "recorded") + 1)


@settings(max_examples=25)
@given(
    st.sampled_from("abcuv"),
    st.sampled_from(["=", "+=", "*="]),
    st.floats(-2, 2),
    st.integers(20, 40),
)
def test_only_what_used_edges_reach_moves_and_never_earlier(chain_model, name, sign, value, first):
    reached, used = {name}, edges(chain_model, "used")
    for _ in range(3):
        reached |= {effect for cause, effect in used if cause in reached}
    table = ask(chain_model, f"{name}{sign}{value}@{first}:", steps=30).table
    still = table.filter((pl.col("step") < first) | ~pl.col("variable").is_in(reached))
    for column in ("mean", "low", "high"):
        assert still[column].equals(still["recorded"])


@pytest.mark.slow
def test_answers_match_the_true_counterfactuals_of_a_nonlinear_system(greenhouse):
    world, model = greenhouse
    run = world.simulate(5, seed=1)
    for true in counterfactuals(run):
        question = true.question
        answer = model.whatif(run.episodes(), question.start, steps=question.steps, do=question.do)
        assert true.error(true.arrange(answer.table)) < 0.05
        assert not answer.confounded


def test_a_same_step_link_carries_a_change_one_way(quick_fit):
    a, noise = np.random.default_rng(0).laplace(size=(2, 2000))
    data = {"a": a, "b": 0.8 * a + noise}
    model = quick_fit(data)
    assert effect(model.whatif(data, 30, steps=1, do="a+=1"), "b") == pytest.approx(0.8, abs=0.05)
    assert effect(model.whatif(data, 30, steps=1, do="b+=1"), "a") == 0


def test_correlated_noise_carries_no_change_and_says_so(quick_fit):
    shared, a, b = np.random.default_rng(0).standard_normal((3, 3000))
    data = {"a": a + shared, "b": b + shared}
    with pytest.warns(ElsewiseWarning, match="not carried along that dependence"):
        answer = quick_fit(data).whatif(data, 30, steps=3, do="a+=1")
    assert not effect(answer, "b").any()


@pytest.mark.slow
def test_feedback_with_faint_dither_gives_no_value(thermostat):
    frame, model = thermostat
    answer = model.whatif(frame, 50, steps=5, do="fan+=0.1")
    assert answer.confounded and any("add random steps" in text for text in answer.warnings)
    assert answer.table.filter(pl.col("step") > 50, variable="co2")["mean"].is_null().all()


def test_a_change_outside_the_recorded_range_is_warned_of_by_name(chain_model):
    assert "'u' reaches 50" in ask(chain_model, "u=50").warnings[0]
    assert not ask(chain_model, "u=0.5").warnings


def test_empty_cells_do_not_spread(chain_model):
    holed = NEW.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then(pl.col("a")))
    answer = chain_model.whatif(holed, 20, do="u+=1", episode="run0")
    assert np.isfinite(answer["mean"].to_numpy()).all() and answer["recorded"].has_nulls()
    np.testing.assert_allclose(
        effect(answer, "b"), effect(ask(chain_model, "u+=1"), "b"), atol=1e-9
    )


def test_a_text_control_is_set_by_name(quick_fit):
    gears = np.random.default_rng(0).choice(["low", "mid", "high"], 900)
    push = np.select([gears == "low", gears == "mid"], [1.0, 5.0], 2.0)
    noise = simulate(lambda *_: {}, "n", rows=900)["n"].to_numpy()
    frame = pl.DataFrame({"speed": np.roll(push, 1) + 0.1 * noise, "gear": gears})
    answer = quick_fit(frame, controls="gear").whatif(frame, 30, steps=9, do="gear=mid")
    np.testing.assert_allclose(effect(answer, "speed")[1:], 5 - push[30:38], atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"from_": 0}, "earliest is `from_=2`"),
        ({"from_": 80}, "past the last row, step 79"),
        ({"from_": -1}, "0 or more"),
        ({"steps": 0}, "`steps` must be"),
        ({"episode": "run7"}, "Did you mean 'run"),
        ({"do": "u=1@5:30"}, "before `from_=20`"),
        ({"do": "u=1@500:600"}, "none of the steps"),
        ({"do": {"u": 1}}, "takes text"),
        ({"out": "answer.doc"}, "End it in one of"),
    ],
)
def test_mistakes_name_their_remedy(chain_model, options, message):
    with pytest.raises(ElsewiseError, match=message):
        chain_model.whatif(NEW, **{"from_": 20, "do": "u=1"} | options)


@pytest.mark.slow
def test_the_band_allows_for_a_coarse_sensors_rounding(quick_fit):
    u = np.random.default_rng(0).standard_normal(60).repeat(40)
    true, moved = (
        signal.lfilter([0, 0.03], [1, -0.97], u + k * (np.arange(2400) >= 900)) for k in (0, 0.5)
    )
    frame = pl.DataFrame({"y": (4 * true).round() / 4, "u": u})
    answer, read = (
        quick_fit(frame, controls="u").whatif(frame, 900, steps=100, do="u+=0.5"),
        (4 * moved[900:1000]).round() / 4,
    )
    assert (
        np.mean((series(answer, "y", "low") <= read) & (read <= series(answer, "y", "high"))) > 0.8
    )
