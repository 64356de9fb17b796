"""Clocks and counters, found by what they do, with their units, dates and gaps."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import describe, read, read_like

pytestmark = pytest.mark.slow

N = 150
K = np.arange(N)
RANDOM = np.random.default_rng(0)
A, B, JITTER = RANDOM.normal(size=(3, N)).round(3)


def assert_clean(episodes, step, rows=N):
    """One unbroken episode of the two signals, in their own order."""
    assert (episodes.layout.states, len(episodes)) == (["a", "b"], 1)
    np.testing.assert_allclose(episodes.values, np.c_[A, B][:rows], atol=1e-9)
    assert episodes.layout.period == pytest.approx(step, rel=0.02)
    assert not episodes.after_pause.any()


def stamps(form, start, step, rows=N):
    return [(start + dt.timedelta(seconds=step * k)).strftime(form) for k in range(rows)]


MAY = dt.datetime(2024, 5, 6, 22, 58, 3)
CLOCKS = {
    "Zeit": (K / 10, 0.1),
    "Laufzeit [ms]": (K * 20, 0.02),
    "unix": (1_715_000_000 + 60 * K, 60),
    "epoch": (1_715_000_000_000 + 100 * K + (5 * JITTER).astype(int), 0.1),
    "aika": ((K / 30).round(3), 1 / 30),
    "host": (np.cumsum(0.1 + 0.004 * JITTER), 0.1),
    "TimeUS": (5_000_000 + 2500 * K, 0.0025),
    "uptime": (K * 5 + 1200, 5),
    "logged": (np.array(stamps("%Y%m%d%H%M%S", MAY, 30), dtype=np.int64), 30),
    "utc": (np.array(stamps("%H%M%S", MAY.replace(hour=11), 1), dtype=float), 1),
    "Uhrzeit": (stamps("%H:%M:%S", MAY, 60), 60),
    "elapsed": ([f"{k * 250} ms" for k in K], 0.25),
}


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("name", CLOCKS)
def test_a_clock_of_any_name_orders_the_rows(name, order):
    times, step = CLOCKS[name]
    episodes = read({name: times[::order], "a": A[::order], "b": B[::order]})
    assert episodes.layout.time_column == name
    assert_clean(episodes, step)


def test_a_clock_need_not_come_first():
    assert_clean(read({"a": A, "b": B, "third": 7.5 + K / 4}), 0.25)
    assert_clean(read({"Nr": K + 1, "a": A[::-1], "b": B[::-1], "x3": 1.7e9 - K}), 1)


@pytest.mark.parametrize("order", [1, -1])
def test_minute_stamps_keep_the_order_of_their_seconds(order):
    times = stamps("%d.%m.%Y %H:%M", MAY, 1)
    assert_clean(read({"time": times[::order], "a": A[::order], "b": B[::order]}), 1)


COUNTERS = {
    "Zähler": K + 17,
    "loop": 8 * K,
    "packet": (K + 200) % 256,
    "gps": 1_400_000_000 + K / 10,
    "board": 3000 + 100 * K + (2 * JITTER).astype(int),
    "minutes on": K / 600,
    "sample_time": K / 10 + 0.002 * JITTER,
    "LineNo": np.cumsum(RANDOM.integers(5, 20, N)),
    "record_id": RANDOM.permutation(N) * 7,
}


@pytest.mark.parametrize("name", COUNTERS)
def test_counters_and_spare_clocks_are_no_states(name):
    columns = {"time": K / 10, "a": A, name: COUNTERS[name], "b": B}
    assert_clean(read(columns), 0.1)
    assert name in read(columns, keep=name).layout.states


QUANTITIES = {
    "energy": np.cumsum(2 + np.sin(K / 9)),
    "draining": 5 * np.exp(-K / 400),
    "rain": np.cumsum(RANDOM.poisson(3, N)),
    "x": 0.3 * K,
    "travel (mm)": 5 * K,
    "setting": K // 30 * 10,
    "warming": 20 + K / 50 + 0.05 * JITTER,
}


@pytest.mark.parametrize("clock", [{}, {"time": K / 10}], ids=["no clock", "clock"])
@pytest.mark.parametrize("name", QUANTITIES)
def test_what_merely_rises_or_falls_is_a_state(name, clock):
    episodes = read(clock | {name: QUANTITIES[name], "a": A})
    assert (episodes.layout.states, len(episodes)) == ([name, "a"], 1)
    np.testing.assert_array_equal(episodes.values[:, 1], A)


def test_a_countdown_does_not_reverse_the_log():
    assert read({"remaining": N - K, "a": A}).values[:, -1].tolist() == A.tolist()


@pytest.mark.parametrize(
    "form",
    [
        *["%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S CEST %Y", "%a, %d %b %Y %H:%M:%S GMT"],
        *["%d.%m.%Y %H:%M:%S MESZ", "%Y-%m-%d %H:%M:%S JST", "%Y-%m-%d %H:%M:%S.%f UTC+02:00"],
        *["%Y%m%dT%H%M%S", "%Y%m%d_%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y年%m月%d日 %H:%M:%S"],
        *["%d%b%Y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0200", "%m/%d/%Y %I:%M:%S %p", "%I:%M:%S %p"],
        *["%Y-%m-%dT%H:%M:%S+02:00[Europe/Berlin]", "%d/%m/%Y %H:%M:%S:000", "%d-%m-%y %H:%M:%S"],
        *["1899-12-31 %H:%M:%S", "%A, %B %d, %Y at %I:%M:%S %p", "%d/%m/%Y %H.%M.%S"],
    ],
)
def test_rarer_spellings_of_dates(save, form):
    rows = zip(stamps(form, MAY, 45), A, B, strict=True)
    assert_clean(read(save("at;a;b\n" + "".join(f"{t};{a};{b}\n" for t, a, b in rows))), 45)


DURATIONS = {
    "minutes and seconds": (lambda s: f"{s // 60:02d}:{s % 60:02d}", 1),
    "past the hour": (lambda s: f"{s // 60}:{s % 60:02d}", 30),
    "starting again each hour": (lambda s: f"{(s + 3000) // 60 % 60:02d}:{s % 60:02d}.0", 20),
    "growing a field": (lambda s: str(dt.timedelta(seconds=s)).removeprefix("0:"), 30),
    "past a day": (lambda s: f"{s // 3600}:{s // 60 % 60:02d}:00", 900),
    "Python": (lambda s: str(dt.timedelta(seconds=s)), 900),
    "pandas": (lambda s: f"{s // 86400} days {s // 3600 % 24:02d}:{s // 60 % 60:02d}:00", 900),
    "ISO": (lambda s: f"PT{s // 60}M{s % 60}S", 7),
    "words": (lambda s: f"{s // 60}m {s % 60}s", 7),
    "hours and minutes": (lambda s: f"{(8 + s // 3600) % 24:02d}:{s // 60 % 60:02d}", 600),
    "a day from midnight": (lambda s: f"{s // 3600 % 24:02d}:{s // 60 % 60:02d}", 600),
}


@pytest.mark.parametrize(("spell", "step"), DURATIONS.values(), ids=DURATIONS)
def test_durations(spell, step):
    assert_clean(read({"time": [spell(int(k) * step) for k in K], "a": A, "b": B}), step)


def test_two_fields_mean_what_the_header_the_user_or_the_model_says():
    times = [f"{k // 60:02d}:{k % 60:02d}" for k in K]
    assert_clean(read({"time (hh:mm)": times, "a": A, "b": B}), 60)
    fitted = read({"time": times, "a": A, "b": B}, time_unit="min")
    assert_clean(fitted, 60)
    later = {"time": [f"{8 + k // 60:02d}:{k % 60:02d}" for k in K], "a": A, "b": B}
    for layout in fitted.layout, read({"time": times, "a": A, "b": B}).layout:
        assert read_like(layout, later).warnings == ()


def test_a_time_spread_over_columns():
    moments = [dt.datetime(2023, 12, 29) + dt.timedelta(minutes=30 * int(k)) for k in K]
    parts = {key: [getattr(m, key) for m in moments] for key in ("year", "month", "day")}
    hours = {key: [getattr(m, key) for m in moments] for key in ("hour", "minute")}
    assert_clean(read(parts | hours | {"a": A, "b": B}), 1800)
    dates = [moment.strftime("%d.%m.%Y") for moment in moments]
    assert_clean(read({"Datum": dates} | hours | {"a": A, "b": B}), 1800)
    clock = [moment.strftime("%H:%M") for moment in moments]
    assert_clean(read({"Datum": dates, "Uhrzeit": clock, "a": A, "b": B}), 1800)
    stamp = {"stamp.sec": 1_715_000_000 + K // 50, "stamp.nanosec": K % 50 * 20_000_000}
    assert_clean(read(stamp | {"a": A, "b": B}), 0.02)
    assert_clean(read(stamp | {"stamp.sec": K // 50, "a": A, "b": B}), 0.02)
    coarse = {"time": stamps("%H:%M:%S", MAY, 0.25), "msec": K % 4 * 250}
    assert_clean(read(coarse | {"a": A, "b": B}), 0.25)
    dotted = [own.replace(":", ".") + ".00" for own in clock]
    assert_clean(read({"date": dates, "time": dotted, "a": A, "b": B}), 1800)


@pytest.mark.parametrize("form", ["%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"])
def test_of_two_readings_the_even_one_is_taken(form):
    assert_clean(read({"time": stamps(form, MAY.replace(day=2), 3600), "a": A, "b": B}), 3600)
    months = [dt.datetime(2010 + k // 12, k % 12 + 1, 1).strftime(form) for k in K]
    assert_clean(read({"time": months, "a": A, "b": B}), 30.44 * 86400)


def test_flags_settle_dates_that_are_even_either_way():
    columns = {"date": [f"0{k}/01/2024" for k in range(1, 10)], "a": A[:9], "b": B[:9]}
    with pytest.raises(ElsewiseError, match="`day_first=True` or `month_first=True`"):
        read(columns)
    assert_clean(read(columns, day_first=True), 86400, 9)
    monthly = read(columns, month_first=True)
    assert_clean(monthly, 30.44 * 86400, 9)
    assert read_like(monthly.layout, columns).warnings == ()
    with pytest.raises(ElsewiseError, match="not both"):
        read(columns, day_first=True, month_first=True)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M %Z"])
@pytest.mark.parametrize("step", [60, 600, 3600])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        *[("Europe/Paris", (2023, 10, 29, 1)), ("Europe/London", (2024, 3, 31, 1))],
        *[("America/Denver", (2022, 11, 6, 8)), ("America/Chicago", (2021, 3, 14, 8))],
        ("Australia/Sydney", (2024, 4, 6, 16)),
    ],
)
def test_summer_time_starts_and_ends(zone, change, step, form):
    middle = dt.datetime(*change, tzinfo=dt.UTC)
    moments = [middle + dt.timedelta(seconds=step * (int(k) - 80)) for k in K]
    times = [moment.astimezone(ZoneInfo(zone)).strftime(form) for moment in moments]
    for order in 1, -1:
        assert_clean(read({"time": times[::order], "a": A[::order], "b": B[::order]}), step)


def test_an_hour_lost_on_another_day_is_a_pause_and_a_clock_set_back_starts_an_episode():
    times = stamps("%Y-%m-%d %H:%M", MAY, 600, N + 6)
    lost = read({"time": times[:70] + times[76:], "a": A})
    assert np.flatnonzero(lost.after_pause).tolist() == [70]
    back = read({"time": times[:70] + times[64 : N - 6], "a": A})
    assert (back.bounds.tolist(), back.values[:, 0].tolist()) == ([0, 70, N], A.tolist())


def test_the_unit_of_a_bare_clock_is_given_inferred_or_asked_for():
    columns = {"time": 9_000_000 + 1000 * K, "a": A, "b": B}
    assert read(columns).layout.period == 1000
    assert "1000 per second" in str(describe(read(columns, time_unit="us")))
    thinned = read(columns, resample="200Hz")
    assert (thinned.layout.period, thinned.values[:, 0].tolist()) == (0.005, A[::5].tolist())
    np.testing.assert_array_equal(read_like(thinned.layout, columns).values, thinned.values)
    with pytest.raises(ElsewiseError, match="`time_unit`"):
        read({"time": 60 * K, "a": A}, resample="1Hz")
    with pytest.raises(ElsewiseError, match="not one of"):
        read(columns, time_unit="weeks")


def test_files_and_later_recordings_may_count_in_other_units():
    fast, slow = {"time_ms": 100 * K, "a": A}, {"time (s)": K / 10, "b": B}
    assert_clean(joined := read(fast, slow, resample=True), 0.1)
    again = read_like(joined.layout, {"time (s)": K / 10, "a": A, "b": B})
    np.testing.assert_allclose(again.values, joined.values, atol=1e-9)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(seed=st.integers(0, 999), share=st.sampled_from([0.01, 0.05, 0.2]), jitter=st.booleans())
def test_a_missed_sample_is_an_empty_row(seed, share, jitter):
    logged = (np.random.default_rng(seed).random(N) > share) | (K % 4 == 0) | (K == N - 1)
    columns = {"time": (K + 0.03 * jitter * JITTER)[logged] / 10, "a": A[logged]}
    episodes = read(columns)
    np.testing.assert_array_equal(episodes.values[:, 0], np.where(logged, A, np.nan))
    assert not episodes.after_pause.any()
    np.testing.assert_array_equal(read_like(episodes.layout, columns).values, episodes.values)


def test_a_late_stamp_misses_nothing_and_a_long_gap_is_a_pause():
    assert_clean(read({"time": K + 0.7 * (K == 40), "a": A, "b": B}), 1)
    episodes = read({"time": K + 9 * (K >= 40), "a": A})
    assert (len(episodes.values), np.flatnonzero(episodes.after_pause).tolist()) == (N, [40])
