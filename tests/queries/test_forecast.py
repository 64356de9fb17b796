import numpy as np
import polars as pl
import pytest

from elsewise import ElsewiseError
from tests.systems import chain, series, simulate

NEW = chain(seed=1, rows=40, episodes=120)
ONE = NEW.filter(episode="run0")


def test_later_states_are_never_read(chain_model):
    early = pl.int_range(pl.len()) < 20
    blank = ONE.with_columns(pl.when(early).then(pl.col(*"abc")))
    spoilt = ONE.with_columns(pl.when(early).then(pl.col(*"abc")).otherwise(99.0))
    plain = chain_model.forecast(ONE, 20).table
    assert plain.columns == ["episode", "step", "variable", "mean", "low", "high"]
    assert plain["step"].unique().sort().to_list() == list(range(20, 40))
    for frame in (blank, spoilt):
        assert chain_model.forecast(frame, 20).table.equals(plain)


def test_the_first_step_has_the_known_mean_and_band(chain_model):
    first = chain_model.forecast(ONE, 20, steps=1).table.row(0, named=True)
    assert first["mean"] == pytest.approx(0.5 * ONE["a"][19] + ONE["u"][19], abs=0.05)
    assert first["high"] - first["low"] == pytest.approx(2 * 1.645 * 0.2, rel=0.25)


def test_bands_hold_nine_in_ten_on_new_episodes(chain_model):
    table = chain_model.forecast(NEW, 20).table
    actual = NEW.select(*"abc").to_numpy().reshape(120, 40, 3)[:, 20:].ravel()
    assert (
        0.85
        < np.mean((table["low"].to_numpy() < actual) & (actual < table["high"].to_numpy()))
        < 0.95
    )


def test_an_episode_gets_the_same_answer_in_any_company(chain_model):
    ragged = NEW.filter(pl.int_range(pl.len()).over("episode") < 40 - pl.int_range(pl.len()) // 300)
    together = chain_model.forecast(ragged, 20).table.filter(episode="run77")
    alone = chain_model.forecast(ragged, 20, episode="run77").table
    np.testing.assert_allclose(together["mean", "low", "high"], alone["mean", "low", "high"])


def test_past_the_last_row_every_control_must_be_set(chain_model):
    with pytest.raises(ElsewiseError, match="later values of 'v' are unknown"):
        chain_model.forecast(ONE, 40, steps=30, do=["u=1", "v+=1"])
    answer = chain_model.forecast(ONE, 40, steps=30, do=["u=1", "v=0"])
    assert series(answer, "a")[-1] == pytest.approx(2, abs=0.1)


def test_a_shifted_state_follows_the_plain_forecast(chain_model):
    plain, shifted = (chain_model.forecast(ONE, 20, do=do) for do in ((), "a+=1"))
    np.testing.assert_allclose(series(shifted, "a"), series(plain, "a") + 1)


def test_short_episodes_are_left_out_and_named(chain_model):
    answer = chain_model.forecast(pl.concat([ONE, NEW.filter(episode="run1").head(9)]), 20)
    assert set(answer["episode"]) == {"run0"} and "left out: 'run1'" in answer.warnings[0]


def test_rows_before_a_pause_are_not_history(chain_model):
    timed = ONE.with_columns(time=pl.int_range(pl.len()) + 500 * (pl.int_range(pl.len()) >= 19))
    spoilt = timed.with_columns(a=pl.when(pl.col("time") < 19).then(50.0).otherwise("a"))
    answer = chain_model.forecast(timed, 20)
    assert answer.table.equals(chain_model.forecast(spoilt, 20).table)
    assert answer["step"][0] == 20 and "pause" in answer.warnings[-1]


def test_the_mean_includes_what_noise_adds_through_a_square(quick_fit):
    frame = simulate(
        lambda past, draw: {"y": past["x"][-1] ** 2 + draw()}, "xy", rows=2000, noise=0.2
    )
    assert series(quick_fit(frame).forecast(frame, 20, steps=30), "y")[2:].mean() == pytest.approx(
        1, abs=0.15
    )


@pytest.mark.parametrize("seed", range(3))
def test_check_passes_the_same_system(chain_model, seed):
    table = chain_model.check(chain(seed=seed + 5, episodes=3)).table
    assert not table["changed"].any() and (table["error"] < table["baseline_error"] / 2).all()


@pytest.mark.parametrize("gain", [0.75, 0.2])
def test_check_flags_only_the_mechanism_that_changed(chain_model, gain):
    result = chain_model.check(chain(seed=5, gain=gain))
    assert result.table.filter("changed")["variable"].to_list() == ["b"]
    assert "mechanism of 'b' has changed" in result.warnings[0]


def test_check_refuses_too_few_rows(chain_model):
    with pytest.raises(ElsewiseError, match="at least 10 rows"):
        chain_model.check(ONE.head(12))


@pytest.mark.slow
def test_the_band_of_a_slow_system_holds_in_a_run_far_past_the_tested_horizon(quick_fit):
    rng, runs = np.random.default_rng(0), []
    for episode in range(16):
        # Each run loses heat at a rate of its own, which a short forecast hardly shows.
        u, loss, x = (
            rng.uniform(1, 2, 6).repeat(100),
            rng.uniform(0.007, 0.013),
            [rng.uniform(0, 2)],
        )
        for push in u[:-1]:
            x.append(x[-1] + 0.01 * push - loss * x[-1])
        read = x + 0.005 * rng.standard_normal(600)
        runs.append(pl.DataFrame({"episode": episode, "x": read, "u": u}))
    model, new = quick_fit(pl.concat(runs[:8]), controls="u"), pl.concat(runs[8:])
    late = model.forecast(new, 20).table.filter(pl.col("step") >= 300)
    actual = new.filter(pl.int_range(pl.len()).over("episode") >= 300)["x"]
    assert len(model.fitted.system().noise.widening) > 200
    assert ((late["low"] <= actual) & (actual <= late["high"])).mean() > 0.75


@pytest.mark.slow
def test_where_errors_grow_with_the_motion_a_calm_run_gets_a_narrower_band(quick_fit):
    def swings(sizes, seed):
        rng, time = np.random.default_rng(seed), np.arange(200)
        for episode, size in enumerate(sizes):
            u, x = size * np.sin(time / 4 + episode), [0.0]
            for push in u[:-1] + 0.1 * size * rng.standard_normal(199):
                x.append(0.7 * x[-1] + push)
            yield pl.DataFrame({"episode": episode, "x": x, "u": u})

    model = quick_fit(pl.concat(swings(np.geomspace(0.2, 2, 40), 0)), controls="u")
    for size in 0.3, 1.5:
        new = pl.concat(swings([size] * 20, 1))
        answer = model.forecast(new, 170).table
        actual = new.filter(pl.int_range(pl.len()).over("episode") >= 170)["x"]
        assert 0.8 < ((answer["low"] <= actual) & (actual <= answer["high"])).mean() < 0.98
    first = model.forecast(new, 170, steps=1).table
    assert first.equals(answer.filter(step=170))
