import numpy as np
import polars as pl
import pytest

from elsewise import ElsewiseWarning
from tests.systems import drives, edges, effect, series

pytestmark = pytest.mark.slow

NEW = drives(seed=1, episodes=20, windy=True)
STEP = pl.int_range(pl.len()).over("episode")


def explained(table):
    learned = table["context_0"].to_numpy().reshape(NEW.wind.shape)
    return np.corrcoef(learned[:, 3:-1].ravel(), NEW.wind[:, 3:-1].ravel())[0, 1] ** 2


def test_the_context_follows_the_wind_and_better_with_hindsight(windy):
    smoothed, online = (windy.context(NEW.frame, online=flag).table for flag in (False, True))
    assert smoothed.columns == ["episode", "step", "context_0"]
    assert len(smoothed) == len(online) == len(NEW.frame)
    assert explained(smoothed) > 0.93
    assert 0.8 < explained(online) < explained(smoothed) - 0.03


def test_the_parameter_and_the_context_each_keep_to_their_own(windy):
    learned = windy.parameters(NEW.frame).table["parameter_0"]
    assert abs(np.corrcoef(learned, NEW.gain)[0, 1]) > 0.97
    # Beside a context, a weak edge between the states may stay.
    found = {edge for edge in edges(windy) if edge[0] not in windy.states}
    assert found == {("u", "a"), ("u", "b"), ("parameter_0", "a"), ("context_0", "b")}


@pytest.mark.parametrize("rows", [1, 2, 11, 27])
def test_the_online_context_reads_no_later_row(windy, rows):
    whole = windy.context(NEW.frame, online=True, spread=True).table.filter(pl.col("step") < rows)
    early = windy.context(NEW.frame.filter(rows > STEP), online=True, spread=True).table
    np.testing.assert_allclose(early.drop("episode"), whole.drop("episode"), atol=1e-4)


def test_its_spread_is_the_size_of_its_error(windy):
    table = windy.context(NEW.frame, spread=True).table
    learned, true = table["context_0"].to_numpy(), NEW.wind.ravel()
    errors = learned - np.polyval(np.polyfit(true, learned, 1), true)
    assert 0.7 < np.std(errors / table["sd_context_0"].to_numpy()) < 1.4


def test_another_episodes_wind_gives_the_true_counterfactual(windy):
    answer = windy.whatif(NEW.frame, 20, do="context_0=episode:3")
    true = (NEW.replay(20, wind=NEW.wind[[3]]) - NEW.states)[1, :, 20:]
    assert np.linalg.norm(effect(answer, "b") - true.ravel()) < 0.4 * np.linalg.norm(true)
    assert np.linalg.norm(effect(answer, "a")) < 0.05 * np.linalg.norm(true)


def test_a_lender_that_ends_too_soon_is_named(windy):
    short = NEW.frame.filter((pl.col("episode") != 3) | (STEP < 25))
    with pytest.warns(ElsewiseWarning, match="'3' ends at step 24"):
        windy.whatif(short, 20, do="context_0=episode:3", episode=0)


def test_a_forecast_carries_the_wind_on_and_its_band_widens(windy):
    answer = windy.forecast(NEW.frame, 25, steps=10)
    mean, low, high = (
        series(answer, "b", column).reshape(20, 10) for column in ("mean", "low", "high")
    )
    actual = NEW.states[1, :, 25:35]
    assert np.mean((mean - actual)[:, :3] ** 2) < 0.2 * np.var(actual)
    assert np.mean((high - low)[:, -1]) > 2 * np.mean((high - low)[:, 0])
    changed = NEW.frame.with_columns(b=pl.when(STEP < 25).then("b").otherwise(0.0))
    assert windy.forecast(changed, 25, steps=10).table.equals(answer.table)
