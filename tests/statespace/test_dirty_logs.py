"""The default answers on logs as real sensors give them."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import signal, special

import elsewise
from tests.model.questions import NOISY, WORLDS
from tests.systems import edges, effect, series, simulate

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::elsewise.ElsewiseWarning")]
CHAIN, ROWS = {("u", "a"), ("a", "b"), ("b", "c")}, np.arange(2000)


def _chain(past, draw):
    return {
        "a": 0.7 * past["a"][-1] + 0.6 * past["u"][-1] + draw(),
        "b": 0.7 * past["b"][-1] + 0.5 * past["a"][-1] + draw(),
        "c": 0.8 * past["c"][-1] + 0.4 * past["b"][-1] + draw(),
        "d": 0.8 * past["d"][-1] + draw(),
    }


# There, u+=1 moves b by 10 / 3.
TRUTH = simulate(_chain, "abcd", "u", 2000, noise=0.2).drop("episode").to_numpy()
SPREAD = TRUTH[:, :4].std(axis=0)


def frame(values):
    return pl.DataFrame(values, list("abcdu"), orient="row").fill_nan(None)


def noisy(log, rng):
    log[:, :4] += 0.3 * SPREAD * rng.standard_normal((len(log), 4))


def spiky(log, rng):
    log[[300, 900, 1500], [0, 1, 2]] += [10, -10, 10] * SPREAD[:3]


def dropped(log, rng):
    log[500:512] = 0


def stuck(log, rng):
    log[700:800, 1] = log[700, 1]


def empty(log, rng):
    log[rng.random(log.shape) < 0.1] = np.nan


def slow(log, rng):
    log[ROWS % 10 > 0, 1] = np.nan


def held(log, rng):
    log[:, 1] = log[ROWS // 10 * 10, 1]


def spoiled(*faults):
    log, rng = TRUTH.copy(), np.random.default_rng(1)
    for fault in faults:
        fault(log, rng)
    return frame(log)


def moved(model, data, do, variable, start=1000, steps=60):
    changed, same = (model.whatif(data, start, steps=steps, do=own) for own in (do, ()))
    return (series(changed, variable) - series(same, variable))[-1]


@pytest.fixture(scope="module")
def dirty(quick_fit, tmp_path_factory):
    start = datetime(2024, 5, 1)
    data = spoiled(noisy, spiky, dropped, stuck, empty).with_columns(
        time=pl.Series([start + timedelta(minutes=int(k)) for k in ROWS])
    )
    return quick_fit(data, controls="u", out=tmp_path_factory.mktemp("dirty") / "model"), data


@pytest.mark.parametrize("fault", [noisy, spiky, dropped, stuck, empty, slow, held])
def test_each_fault_leaves_the_graph_and_the_effect(quick_fit, fault):
    model = quick_fit(data := spoiled(fault), controls="u")
    assert edges(model).keys() == CHAIN
    assert moved(model, data, "u+=1", "b") == pytest.approx(10 / 3, rel=0.1)


def test_mixed_faults_leave_them_too_and_the_noise_is_measured(dirty):
    model, data = dirty
    assert edges(model).keys() == CHAIN
    assert moved(model, data, "u+=1", "b") == pytest.approx(10 / 3, rel=0.1)
    np.testing.assert_allclose(model.fitted.manifest.sensors.noise, 0.3 * SPREAD, rtol=0.25)


def test_smoothing_beats_the_readings_and_its_band_holds_the_states(dirty, tmp_path):
    table = dirty[0].smooth(dirty[1], out=tmp_path / "states.png").table
    assert table.columns == [
        "episode",
        "step",
        "variable",
        "mean",
        "low",
        "high",
        "recorded",
        "rejected",
    ]
    mean, low, high, rejected = (
        table[k].to_numpy().reshape(-1, 4) for k in ("mean", "low", "high", "rejected")
    )
    assert ((mean - TRUTH[:, :4]).std(axis=0)[:3] < 0.75 * 0.3 * SPREAD[:3]).all()
    assert 0.85 < np.mean((low < TRUTH[:, :4]) & (TRUTH[:, :4] < high)) < 0.95
    bad = np.zeros_like(rejected)
    bad[[300, 900, 1500], [0, 1, 2]] = bad[500:512] = bad[701:800, 1] = True
    read = table["recorded"].is_not_null().to_numpy().reshape(-1, 4)
    assert np.sum(rejected != (bad & read)) <= 2


def test_the_report_lists_bad_readings_with_their_times(dirty):
    page = dirty[0].report(dirty[1]).html
    assert "<td>stuck</td>" in page and "<td>dropout</td>" in page
    assert "<td>2024-05-01 15:00:00</td>" in page


def test_no_change_returns_even_the_bad_readings(dirty):
    answer = dirty[0].whatif(dirty[1], 480, steps=60, do="u+=0").table.drop_nulls()
    np.testing.assert_array_equal(answer["mean"], answer["recorded"])


def test_a_forecast_reads_no_later_state_and_shrugs_off_a_spike(dirty):
    model, data = dirty
    row = pl.int_range(pl.len())
    cut = data.with_columns(pl.when(row < 1200).then(pl.col(*"abcd")))
    spiked = data.with_columns(b=pl.when(row == 1199).then(40).otherwise("b"))
    plain, blind, hit = (model.forecast(own, 1200, steps=10).table for own in (data, cut, spiked))
    assert plain.equals(blind)
    assert (plain["mean"] - hit["mean"]).abs().max() < 0.5


def test_a_saved_model_answers_alike_and_can_be_fine_tuned(dirty, quick_fit, tmp_path):
    model, data = dirty
    model.save(tmp_path / "model")
    loaded = elsewise.load(tmp_path / "model")
    assert loaded.forecast(data, 900, steps=5).table.equals(
        model.forecast(data, 900, steps=5).table
    )
    doubled = data.with_columns(pl.col("u") / 2)
    tuned = quick_fit(doubled, init=loaded)
    assert moved(tuned, doubled, "u+=1", "b") == pytest.approx(20 / 3, rel=0.1)


def test_a_clean_log_is_smoothed_to_itself_and_its_gaps_are_bridged(quick_fit):
    model = quick_fit(frame(TRUTH), controls="u")
    table = model.smooth(frame(TRUTH)).table
    assert table["mean"].equals(table["recorded"]) and not table["rejected"].any()
    bridged = series(model.smooth(spoiled(empty)), "b")
    assert np.std(bridged - TRUTH[:, 1]) < 0.1


def test_a_real_jolt_is_not_rejected(quick_fit):
    def advance(past, draw):
        kick = 6 * (len(past["a"]) % 400 == 0)
        return {
            "a": 0.2 * past["a"][-1] + kick + draw(),
            "b": 0.8 * past["b"][-1] + past["a"][-1] + draw(),
        }

    data = simulate(advance, "ab", rows=2000, noise=0.2)
    assert not quick_fit(data).smooth(data)["rejected"].any()


@pytest.mark.parametrize(
    ("shared", "said"),
    [(np.sin(ROWS * 2 * np.pi / 96), r"cycle of 9(6|5\.9)"), (ROWS / 400, "trend")],
)
def test_the_clock_is_a_cause_of_its_own_and_is_forecast(quick_fit, shared, said):
    def advance(past, draw):
        return {name: 0.7 * past[name][-1] + draw() for name in "xyz"}

    data = simulate(advance, "xyz", rows=2000, noise=0.2).with_columns(pl.col(*"xyz") + shared)
    model = quick_fit(data.head(1700))
    assert not edges(model) and pl.Series([repr(model)]).str.contains(said).all()
    answer = model.forecast(data, 1700)
    assert np.abs(series(answer, "x") - shared[1700:])[20:].max() < 0.25


def test_a_long_dead_time_is_found(quick_fit):
    u, noise = np.random.default_rng(0).standard_normal((2, 2000))
    y = np.convolve(np.roll(u, 180) + noise / 3, 0.8 ** np.arange(60))[:2000]
    model = quick_fit(data := {"y": y, "u": u}, controls="u")
    assert edges(model) == {("u", "y"): (180, "lagged")}
    found = effect(model.whatif(data, 1000, steps=240, do="u+=1"), "y")
    assert not found[:180].any() and found[-1] == pytest.approx(5, rel=0.05)


def test_a_slow_path_takes_back_what_a_fast_one_gives(quick_fit):
    rng = np.random.default_rng(0)
    u, lags = rng.standard_normal(100).repeat(20), np.arange(2000)
    response = 3 * 0.5 * 0.5**lags - 2 * 0.015 * 0.985**lags
    y = np.convolve(np.r_[0, u], response)[:2000] + 0.02 * rng.standard_normal(2000)
    model = quick_fit(data := {"y": y, "u": u}, controls="u")
    assert moved(model, data, "u+=1", "y", steps=500) == pytest.approx(1, abs=0.1)


def test_an_on_off_state_is_answered_with_its_chance_of_being_on(quick_fit):
    def advance(past, draw):
        opened = float(past["p"][-1] + draw() > 0.5)
        return {"p": 0.8 * past["p"][-1] + 0.4 * past["u"][-1] + draw(), "open": opened}

    model = quick_fit(data := simulate(advance, ["p", "open"], "u", noise=0.1), controls="u")
    assert edges(model).keys() == {("u", "p"), ("p", "open")}
    answer = model.whatif(data, 100, steps=200, do="u+=0.5").table.filter(variable="open")
    low, chance, high, was = answer["low", "mean", "high", "recorded"].to_numpy().T.round(9)
    assert np.all((low >= 0) & (low <= chance) & (chance <= high) & (high <= 1))
    # Given that it stayed shut at one pressure, this is its chance to open at a higher one.
    pressure = data["p"].to_numpy()[99:299]
    raised = pressure + 1 - 0.8 ** (np.arange(200) - 1).clip(0)
    shut, still = (special.log_ndtr((0.5 - own) / 0.1) for own in (pressure, raised))
    assert np.abs(chance - np.where(was, 1, -np.expm1(still - shut))).mean() < 0.02


def test_runs_that_begin_at_rest_stay_there_while_the_controls_are_off(quick_fit):
    rng, lags, runs = np.random.default_rng(0), np.arange(300), []
    for episode, room in enumerate(rng.uniform(18, 26, 6)):
        heater = rng.uniform(0, 100, 6).repeat(50)
        warmer = np.convolve(np.r_[0, heater], 0.012 * 0.98**lags)[:300]
        read = (room + warmer + 0.05 * rng.standard_normal(300)).round(1)
        runs.append(pl.DataFrame({"episode": episode, "T": read, "heater": heater}))
    model = quick_fit(pl.concat(runs), controls="heater")
    for room in 19.0, 25.0:
        rest = {"T": np.full(10, room), "heater": np.zeros(10)}
        assert (
            np.abs(
                model.forecast(rest, 10, steps=300, do="heater=0")["mean"].to_numpy() - room
            ).max()
            < 0.2
        )


def test_a_log_without_sound_readings_is_refused_by_column_and_step():
    log = TRUTH[:300].copy()
    log[8:, :4] = np.nan
    with pytest.raises(elsewise.ElsewiseError, match=r"a is empty in 292 rows from step 8 "):
        elsewise.fit(frame(log), controls="u")


def test_a_model_of_hidden_causes_says_why_it_cannot_smooth():
    with pytest.raises(elsewise.ElsewiseError, match="takes its readings for the states"):
        WORLDS[3].load().smooth(WORLDS[3].data)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_fit_streams_the_rows_that_it_does_not_keep(suffix, tmp_path, monkeypatch, quick_fit):
    monkeypatch.setattr("elsewise.recordings.sampling.LONG", 5000)
    monkeypatch.setattr("elsewise.recordings.sampling._MOST_ROWS", 2000)
    monkeypatch.setattr("elsewise.recordings.sampling._BATCH_CELLS", 8000)
    u, noise = np.random.default_rng(0).standard_normal((2, 20_000))
    # The stretches that are kept have a gain of 1, and the other nine tenths one of 1.05.
    gain = np.where(np.arange(20_000) // 1000 % 10, 1.05, 1)
    y = np.convolve(np.r_[0, gain * u][:-1] + noise / 2, 0.5 ** np.arange(40))[:20_000]
    data, path = pl.DataFrame({"y": y, "u": u}), tmp_path / f"log{suffix}"
    data.write_csv(path, separator=";") if suffix == ".csv" else data.write_parquet(path)
    model = quick_fit(path, controls="u")
    assert model.fitted.manifest.rows == 2000 and len(elsewise.read(path).values) == 20_000
    assert moved(model, data, "u+=1", "y", steps=2) == pytest.approx(1.045, abs=0.012)


def test_a_stored_model_of_sensors_answers_as_it_did():
    model, data = NOISY.load(), NOISY.data
    found = [
        model.forecast(data, 20, steps=12)["mean"][-2],
        model.whatif(data, 20, steps=12, do=NOISY.do)["high"][-2],
        model.smooth(data)["mean"][31],
    ]
    assert found == pytest.approx([-1.63733, 0.30114, 0.58857], abs=1e-4)


def test_a_slow_state_keeps_its_place_between_its_cause_and_its_effect():
    log = TRUTH.copy()
    log[:, :4] += 0.1 * SPREAD * np.random.default_rng(2).standard_normal((len(log), 4))
    log[ROWS % 10 > 0, 0] = np.nan
    assert edges(elsewise.fit(frame(log), controls="u", graph_only=True)).keys() == CHAIN


def test_a_cycle_in_the_readings_does_not_bend_a_curve():
    def advance(past, draw):
        drive = past["u"][-1] * (1 + 0.5 * past["a"][-1])
        return {"a": 0.8 * past["a"][-1] + 3 * draw(), "y": 0.6 * past["y"][-1] + drive + draw()}

    clean = simulate(advance, "ay", "u", 1200, noise=0.1)
    data = clean.with_columns(pl.col("a", "y") + 2 * np.sin(ROWS[:1200] / 15) + ROWS[:1200] / 500)
    answer = elsewise.fit(data, controls="u").whatif(data, 600, steps=40, do="u+=1")
    true = signal.lfilter([0, 1], [1, -0.6], 1 + 0.5 * clean["a"][600:640].to_numpy())
    np.testing.assert_allclose(effect(answer, "y"), true, atol=0.15)


def test_a_band_allows_for_curves_that_the_data_leave_open(quick_fit):
    def advance(past, draw):
        return {"y": 0.7 * past["y"][-1] + np.arcsinh(2 * past["u"][-1]) + draw()}

    clean = simulate(advance, "y", "u", 1000, noise=0.1)
    data = clean.with_columns(pl.col("y") + np.random.default_rng(0).normal(0, 0.1, 1000))
    table = quick_fit(data, controls="u").whatif(data, 100, steps=800, do="u+=1").table
    u = clean["u"][100:900].to_numpy()
    true = signal.lfilter([0, 1], [1, -0.7], np.arcsinh(2 * u + 2) - np.arcsinh(2 * u))
    true += table["recorded"].to_numpy()
    assert np.mean((table["low"].to_numpy() <= true) & (true <= table["high"].to_numpy())) > 0.75


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_cause_that_acts_only_between_the_kept_rows_is_found(
    suffix, tmp_path, monkeypatch, quick_fit
):
    monkeypatch.setattr("elsewise.recordings.sampling.LONG", 5000)
    monkeypatch.setattr("elsewise.recordings.sampling._MOST_ROWS", 3000)
    monkeypatch.setattr("elsewise.recordings.sampling._BATCH_CELLS", 24_000)
    u, noise, purge = np.random.default_rng(0).standard_normal((3, 30_000))
    purge *= abs(np.arange(30_000) - 14_400) < 150
    y = np.convolve(np.r_[0, u + 2 * purge][:-1] + noise / 2, 0.5 ** np.arange(40))[:30_000]
    data, path = pl.DataFrame({"y": y, "u": u, "purge": purge}), tmp_path / f"log{suffix}"
    data.write_csv(path) if suffix == ".csv" else data.write_parquet(path)
    model = quick_fit(path, controls="u,purge")
    assert set(edges(model)) == {("u", "y"), ("purge", "y")}
    assert moved(model, data, "purge+=1", "y", steps=2) == pytest.approx(2, abs=0.1)
    assert not [text for text in model.fitted.manifest.warnings if "never varied" in text]
