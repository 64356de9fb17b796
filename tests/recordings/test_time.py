"""Clocks, order, pauses and resampling."""

import datetime as dt
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import read


def timed(times, name="time", **options):
    """Read a log whose only state is each row's place in the file."""
    return read({name: times, "x": np.arange(len(times))}, **options)


def pauses(episodes):
    return np.flatnonzero(episodes.after_pause).tolist()


@pytest.mark.parametrize("name", ["Time", "timestamp", "t", "time (s)", "time_ms", "step", "Date"])
def test_the_clock_is_found(name):
    layout = timed([0, 2, 4, 6], name).layout
    assert (layout.time_column, layout.interval, layout.states) == (name, 2, ["x"])


@pytest.mark.parametrize(
    ("name", "values"),
    [("T", [20, 20.9, 21.7, 22.4, 23]), ("step", [0, 0, 1, 1, 1]), ("rise_time", [1, 2, 3, 4, 5])],
)
def test_a_quantity_is_not_a_clock(name, values):
    assert timed(values, name).layout.states == [name, "x"]


def test_counters_are_not_states():
    columns = {"index": [0, 1, 2], "time": [0, 0.1, 0.2], "step": [5, 6, 7], "n": [3, 1, 7]}
    assert read(columns).layout.states == ["n"]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(order=st.permutations(range(24)))
def test_the_order_of_rows_is_immaterial(order):
    frame = pl.DataFrame({"episode": [0] * 12 + [1] * 12, "time": [*range(12)] * 2, "x": range(24)})
    episodes = read(frame[list(order)])
    assert sorted(episodes.ids) == ["0", "1"]
    for position, label in enumerate(episodes.ids):
        expected = np.arange(12) + 12 * int(label)
        np.testing.assert_array_equal(episodes.values[episodes.rows(position), 0], expected)


@pytest.mark.parametrize("times", [np.r_[50:100, 0:50], np.r_[99:-1:-1], np.r_[0:5, 70, 5:70]])
def test_rows_out_of_order_are_one_episode(times):
    episodes = timed(times)
    assert len(episodes) == 1 and "sorted" in episodes.warnings[0]
    np.testing.assert_array_equal(episodes.values[:, 0], np.argsort(times))


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_a_clock_that_restarts_begins_an_episode(jitter):
    times = np.r_[0:50, 0:8, 0:30] + np.random.default_rng(0).uniform(-jitter, jitter, 88)
    episodes = timed(times)
    assert (episodes.ids, episodes.bounds.tolist()) == (("0", "1", "2"), [0, 50, 58, 88])
    assert "starts again 2 times" in episodes.warnings[0]


def test_jitter_is_no_pause():
    times = np.r_[0:500, 520:1000] + np.random.default_rng(0).uniform(-0.3, 0.3, 980)
    episodes = timed(times / 100)
    assert pauses(episodes) == [500]
    assert episodes.layout.interval == pytest.approx(0.01, rel=0.01)


def test_repeated_times():
    stalled = timed([0, 1, 2, 2, 4, 5, 6])
    assert (len(stalled.values), pauses(stalled)) == (7, [])
    assert "repeats" in stalled.warnings[0]
    copied = read({"time": [0, 1, 1, 2, 3], "x": [5, 6, 6, 8, 7]})
    assert copied.values[:, 0].tolist() == [5, 6, 8, 7]


def test_a_coarse_clock_keeps_every_row():
    episodes = read({"time": np.arange(7, 200) // 10, "x": np.arange(7, 200) // 3})
    assert (len(episodes.values), pauses(episodes)) == (193, [])
    assert episodes.layout.interval == pytest.approx(0.1)


def test_rows_without_a_time_stay_in_place():
    episodes = timed([np.nan, 1, 2, np.nan, 4, 5, np.nan, np.nan])
    assert episodes.values[:, 0].tolist() == list(range(8))
    assert (episodes.layout.interval, pauses(episodes)) == (1, [])


def test_calendars_are_not_shredded():
    days = np.arange("2023-01-01", "2025-01-01", dtype="datetime64[D]")
    working = timed(days[np.is_busday(days)])
    assert (working.layout.interval, pauses(working)) == (86400, [])
    assert pauses(timed(np.unique(days.astype("datetime64[M]")).astype(str))) == []


def test_an_episode_at_another_rate_is_named_and_not_shredded():
    episodes = read(
        {"episode": ["a"] * 90 + ["b"] * 6, "time": np.r_[0:90, 0:60:10], "x": range(96)}
    )
    assert pauses(episodes) == [] and "'b'" in episodes.warnings[0]


def test_nanoseconds_since_1970_lose_nothing(save):
    text = "time,x\n" + "".join(f"{1_700_000_000_000_000_001 + 100 * k},{k}\n" for k in range(9))
    assert read(save(text)).layout.interval == 100
    assert read(save(text), resample="200ns").values[:, 0].tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(
    "form",
    [
        *["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M+02:00", "%Y/%m/%d %H:%M"],
        *["%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M"],
        *["%B %d, %Y %H:%M", "%H:%M:%S"],
    ],
)
def test_date_spellings(form):
    moments = [dt.datetime(2024, 1, 31) + dt.timedelta(hours=k) for k in range(30)]
    episodes = timed([moment.strftime(form) for moment in moments])
    assert (episodes.layout.interval, episodes.warnings) == (3600, ())


def test_dates_without_separators_zones_and_split_columns():
    assert pauses(timed([20240130, 20240131, 20240201, 20240202], "date")) == []
    zoned = ["2024-10-27T02:30+02:00", "2024-10-27T02:00+01:00", "2024-10-27T02:30+01:00"]
    assert timed(zoned, "logged").layout.interval == 1800
    split = {"Date": ["2024-01-02", "2024-01-01"], "Time": ["06:00", "06:00"], "x": [2, 1]}
    assert read(split).values[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/02/2024", "03/02/2024"], "'01/02/2024'.*day or the month"),
        (["2024-02-28", "2024-02-30", "2024-03-01"], "row 1: '2024-02-30'.*not a time"),
        (["0", "1", "soon"], "row 2: 'soon'.*not a time"),
    ],
)
def test_doubtful_times_are_refused(times, message):
    with pytest.raises(ElsewiseError, match=message):
        timed(times)


def test_fps_sets_the_rate_and_the_clock_still_orders():
    episodes = timed([1, 0, 2, 3], fps=50)
    assert (episodes.layout.seconds, episodes.values[:, 0].tolist()) == (0.02, [1, 0, 2, 3])
    assert episodes.layout.interval == 1
    assert timed(range(7), fps=100, resample="50Hz").layout.seconds == pytest.approx(0.02)
    assert timed(range(7), fps=100, resample="50Hz").values[:, 0].tolist() == [0, 2, 4, 6]


def two_rates(ticks):
    time = ticks / 100
    return {"time": time, "fast": 2 * time, "slow": np.where(ticks % 10 == 0, 3 * time, np.nan)}


@pytest.mark.parametrize(
    ("rate", "step"), [(True, 0.1), (50, 0.02), ("50 Hz", 0.02), ("20ms", 0.02)]
)
def test_sensors_at_two_rates(rate, step):
    columns = two_rates(np.arange(106))
    assert np.isfinite(read(two_rates(np.arange(306))).values).sum(axis=0).tolist() == [306, 31]
    episodes = read(columns, resample=rate)
    assert episodes.layout.resampled and episodes.layout.interval == pytest.approx(step)
    np.testing.assert_allclose(episodes.values, np.outer(np.arange(0, 1.001, step), [2, 3]))


def test_resampling_never_crosses_a_pause():
    episodes = read(two_rates(np.r_[0:101, 500:601]), resample=10)
    assert pauses(episodes) == [11]
    np.testing.assert_allclose(episodes.values[:, 1], 0.3 * np.r_[0:11, 50:61])


def test_angles_go_the_short_way_and_controls_are_held():
    time = np.arange(40.0)
    command = np.where(time % 10 == 0, time, np.nan)
    episodes = read(
        {"time": time, "a": 0.4 * time % math.tau, "u": command}, controls="u", resample=2
    )
    grid = np.arange(79) / 2
    np.testing.assert_allclose(episodes.values.T, [0.4 * grid % math.tau, grid // 10 * 10])


def test_files_of_one_run_are_joined(save, tmp_path):
    for run in ("a", "b"):
        save("time,x\n" + "".join(f"{k / 10},{k}\n" for k in range(41)), f"{run}/imu.csv")
        save("timestamp,y\n" + "".join(f"{k + 0.05},{k}\n" for k in range(4)), f"{run}/gps.csv")
    with pytest.raises(ElsewiseError, match="`resample`"):
        read(tmp_path)
    episodes = read(tmp_path, resample=True)
    assert (episodes.ids, episodes.layout.states) == (("a", "b"), ["y", "x"])
    np.testing.assert_allclose(episodes.values[:4], [[0, 0.5], [1, 10.5], [2, 20.5], [3, 30.5]])
