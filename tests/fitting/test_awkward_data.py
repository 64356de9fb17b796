"""Ordinary but awkward recordings, all the way from a fit to an answer."""

from unittest import mock

import numpy as np
import polars as pl
import pytest
from scipy import signal

import elsewise
from elsewise import ElsewiseError
from tests.scenes import shortened
from tests.systems import chain, edges, effect, series, simulate

pytestmark = pytest.mark.slow

CHAIN = {("u", "a"), ("a", "b"), ("v", "c")}


def warnings_of(model):
    return " ".join(model.fitted.manifest.warnings)


def test_constants_get_no_edges_and_keep_their_value(quick_fit):
    frame = chain().with_columns(locked=pl.lit(0.3), idle=pl.lit(7.0))
    model = quick_fit(frame, controls="u,v,idle")
    assert edges(model).keys() == CHAIN and "'locked'" in warnings_of(model)
    answer = model.forecast(frame, 20, steps=9, do="idle=8")
    np.testing.assert_allclose(answer.table.filter(variable="locked")["mean", "low", "high"], 0.3)
    assert any("'idle' never varied" in warning for warning in answer.warnings)
    assert not model.check(frame)["changed"].any()


def test_copies_and_sums_are_named_and_still_forecast(quick_fit):
    frame = chain().with_columns(twice=2 * pl.col("a"), both=pl.col("b") + pl.col("c"))
    model = quick_fit(frame, controls="u,v")
    assert edges(model).keys() >= CHAIN and "'twice'" in warnings_of(model)
    answer = model.whatif(frame, 20, steps=9, do="u+=1")
    np.testing.assert_allclose(effect(answer, "twice"), 2 * effect(answer, "a"), atol=0.01)


def test_scattered_empty_cells_and_short_episodes_lose_only_their_windows(quick_fit):
    rng = np.random.default_rng(0)
    frame = chain().with_columns(
        pl.when(pl.Series(rng.random(1800) > 0.01)).then(pl.col(name)) for name in "abu"
    )
    model = quick_fit(
        pl.concat([frame, frame.head(2).with_columns(episode=pl.lit("stub"))]), controls="u,v"
    )
    assert edges(model).keys() == CHAIN
    assert "Skipped 1 episode" in warnings_of(model) and "Empty" in warnings_of(model)


def test_answers_come_in_any_units(quick_fit, chain_model):
    def convert(frame):
        return frame.with_columns(
            a=pl.col("a") * 1e-6, b=pl.col("b") * 1e6 + 1e9, u=pl.col("u") + 5e4
        )

    new = chain(seed=1, rows=50, episodes=1)
    converted = quick_fit(convert(chain()), controls="u,v").whatif(convert(new), 20, do="u+=1")
    plain = chain_model.whatif(new, 20, do="u+=1")
    np.testing.assert_allclose(
        effect(converted, "b"), 1e6 * effect(plain, "b"), rtol=1e-5, atol=1e-3
    )


def test_an_angle_turns_through_its_wrap(quick_fit):
    def wheel(seed):
        def advance(past, draw):
            speed = 0.03 + 0.9 * past["speed"][-1] + 0.02 * past["u"][-1]
            return {
                "speed": speed + draw(),
                "angle": past["angle"][-1] + past["speed"][-1] + draw(),
            }

        frame = simulate(advance, ["angle", "speed"], "u", seed=seed, noise=0.001)
        return frame.with_columns(angle=(pl.col("angle") + np.pi) % (2 * np.pi) - np.pi)

    model, new = quick_fit(wheel(0), controls="u"), wheel(1)
    assert edges(model).keys() == {("u", "speed"), ("speed", "angle")}
    angle = series(model.forecast(new, 900, steps=50), "angle")
    assert np.abs(angle).max() <= np.pi
    assert np.abs(np.angle(np.exp(1j * (angle - new["angle"][900:950].to_numpy())))).max() < 0.2
    held = model.whatif(new, 900, steps=5, do="angle=1")
    np.testing.assert_allclose(series(held, "angle"), 1)
    with pytest.raises(ElsewiseError, match="angle that wraps"):
        model.whatif(new, 900, do="angle*=2")


@pytest.mark.parametrize(
    ("rows", "episodes", "columns"), [(25, 1, 1), (60, 1, 3), (3, 40, 2), (2, 300, 2)]
)
def test_tiny_recordings_fit_and_answer(rows, episodes, columns):
    values = np.random.default_rng(0).standard_normal((episodes, rows, columns)).cumsum(axis=1)
    answer = elsewise.fit(list(values)).forecast(list(values), rows, steps=3)
    assert len(answer) == episodes * 3 * columns and np.isfinite(answer["mean"].to_numpy()).all()


@shortened(0.1)
def test_switches_counters_and_rare_events_fit_with_all_parts():
    rng = np.random.default_rng(0)
    frame = chain(episodes=1, rows=1200).with_columns(
        switch=pl.col("a").shift(1, fill_value=0) > 0,
        odometer=pl.col("c").abs().cum_sum(),
        spike=pl.Series(np.arange(1200) == 700),
        level=pl.Series(rng.integers(3, size=1200)),
    )
    model = elsewise.fit(frame, controls="u,v")
    assert ("a", "switch") in edges(model)
    assert np.isfinite(model.forecast(frame, 20)["high"].to_numpy()).all()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (chain(rows=3, episodes=2), {}, "need at least 20"),
        (chain(rows=30, episodes=2), {"lags": 25}, "lower `lags`"),
        (chain(rows=1, episodes=50), {}, "two rows in a row"),
        (pl.DataFrame({"x": [1.0] * 50}), {}, "No state varies"),
        (chain(), {"lags": 0}, "`lags` should be greater than or equal to 1"),
        (chain(), {"minutes": -1}, "`minutes`"),
        (chain(), {"device": "tpu"}, "`device='tpu'` is not available"),
        (chain(), {"resume": True}, "`resume=True` needs"),
    ],
)
def test_what_cannot_be_fitted_says_why(frame, options, message):
    with pytest.raises(ElsewiseError, match=message):
        elsewise.fit(frame, **options)


def test_networks_train_on_a_wide_log_whose_noisy_states_are_too_entangled_to_search(quick_fit):
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal((1500, 1)) + 0.4 * rng.standard_normal((1500, 8))
    states = signal.lfilter([1], [1, -0.9], shocks, axis=0)
    stop = mock.patch("elsewise.fitting.pipeline.fit_systems", side_effect=KeyboardInterrupt)
    with stop as fit, pytest.raises(KeyboardInterrupt):
        quick_fit(states + 0.5 * rng.standard_normal(states.shape))
    problem = fit.call_args.args[0]
    assert not problem.examined.searched and problem.trains
