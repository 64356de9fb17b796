"""Long tables, event logs, stacked runs, and headers of several lines."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import read, read_like

N = 60
RANDOM = np.random.default_rng(1)
VALUES = (np.cumsum(RANDOM.normal(size=(N, 3)), axis=0) + np.array([5, 50, -20])).round(2)
NAMES = ["pump", "flow", "head"]
WIDE = pl.DataFrame(VALUES, NAMES).with_columns(time=pl.int_range(N) * 2)


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def assert_wide(episodes, names=NAMES, step=2):
    assert (episodes.layout.states, len(episodes), episodes.layout.period) == (names, 1, step)
    np.testing.assert_allclose(episodes.values, VALUES)


def long(name="tag", value="value"):
    return WIDE.unpivot(index="time", variable_name=name, value_name=value)


@pytest.mark.parametrize("by_time", [True, False])
@pytest.mark.parametrize(
    ("name", "value"),
    [("TagName", "Value"), ("entity_id", "state"), ("Messstelle", "Zahl"), ("variable", "level")],
)
def test_a_long_table_reads_like_the_wide_one(save, name, value, by_time):
    table = long(name, value)
    table = table.sort("time", maintain_order=True) if by_time else table
    episodes = read(path := save(table.write_csv()))
    assert_wide(episodes)
    assert_wide(read_like(episodes.layout, path))
    assert_wide(read_like(episodes.layout, WIDE))
    assert read(path, controls="PUMP").layout.controls == ["pump"]


@settings(derandomize=True, max_examples=10, deadline=None)
@given(seed=st.integers(0, 99))
def test_the_order_of_a_long_tables_rows_is_immaterial(seed):
    episodes = read(long().sample(fraction=1, shuffle=True, seed=seed))
    order = [episodes.layout.states.index(name) for name in NAMES]
    np.testing.assert_array_equal(episodes.values[:, order], VALUES)


def test_units_quality_and_other_columns_of_a_historian():
    table = long().with_columns(
        id=pl.int_range(3 * N),
        unit=pl.col("tag").replace({"pump": "%", "flow": "l/s", "head": "m"}),
        quality=pl.when(pl.int_range(3 * N) == 7).then(pl.lit("Bad")).otherwise(pl.lit("Good")),
        site=pl.lit("north"),
    )
    episodes = read(table)
    assert episodes.layout.units == {"pump": "%", "flow": "l/s", "head": "m"}
    assert np.argwhere(np.isnan(episodes.values)).tolist() == [[7, 0]]


def test_signals_named_by_two_columns_by_numbers_or_with_several_values():
    two = pl.concat(long("metric").with_columns(host=pl.lit(host)) for host in "ab")
    assert read(two).layout.states == [f"{name}.{host}" for host in "ab" for name in NAMES]
    coded = long("sensor_id").with_columns(pl.col("sensor_id").replace_strict(NAMES, [7, 8, 12]))
    assert_wide(read(coded), ["7", "8", "12"])
    axes = pl.concat(WIDE.with_columns(sensor=pl.lit(name)) for name in ("acc", "gyro"))
    assert read(axes).layout.states[2:4] == ["acc.head", "gyro.pump"]


def test_flags_say_whether_labels_are_columns_or_episodes():
    assert read(long("city", "warmth"), episode_column="city").ids == tuple(NAMES)
    assert read(long("trial", "force")).ids == tuple(NAMES)
    forced = read(long("trial", "force"), name_column="Trial")
    assert_wide(forced)
    assert_wide(read_like(forced.layout, long("trial", "force")))


def test_long_files_are_episodes_unless_each_has_its_own_signal(save):
    assert len(read([save(long().write_csv(), f"{k}.csv") for k in "ab"])) == 2
    files = [save(own.write_csv(), f"{own[0, 'tag']}.csv") for own in long().partition_by("tag")]
    assert_wide(read(files))
    runs = pl.concat(long().with_columns(run=k) for k in (1, 2))
    assert (read(runs).ids, read(runs).layout.states) == (("1", "2"), NAMES)


@pytest.mark.parametrize("mode", [["idle"] * 30 + ["busy"] * 30, RANDOM.choice(["a", "b"], N)])
def test_a_status_beside_one_measurement_is_not_a_name(mode):
    episodes = read({"time": range(N), "mode": mode, "value": VALUES[:, 0]})
    assert (episodes.layout.states, len(episodes)) == (["value"], 1)


def test_signals_with_their_own_times_are_aligned():
    rows = [
        (k + delay, n, (k + delay) ** 2) for k in range(N) for n, delay in (("a", 0), ("b", 0.3))
    ]
    rows += [(0, "rare", 5.0), (40, "rare", 7.0)]
    episodes = read(pl.DataFrame(rows, ["secs", "tag", "value"], orient="row", strict=False))
    grid = np.arange(N - 1) + 0.3
    np.testing.assert_allclose(episodes.values[:, :2].T, [grid**2] * 2, atol=0.25)
    np.testing.assert_array_equal(episodes.values[:, 2], np.where(grid < 40, 5, 7))


@settings(derandomize=True, max_examples=10, deadline=None)
@given(seed=st.integers(0, 99))
def test_a_log_of_changes_gives_back_the_sampled_signals(seed):
    random = np.random.default_rng(seed)
    moves = random.random((400, 3)) < 0.1
    moves[[0, -1]] = True
    counts = np.cumsum(moves, axis=0)
    signals = np.c_[counts[:, 0] % 2, counts[:, 1] % 3, random.normal(size=401)[counts[:, 2]]]
    words = [
        ["OFF", "ON"][int(v)] if k == 0 else str(v) for row in signals for k, v in enumerate(row)
    ]
    start = dt.datetime(2024, 2, 1)
    log = pl.DataFrame(
        {
            "when": [start + dt.timedelta(seconds=k // 3 / 2) for k in range(1200)],
            "signal": ["valve", "gear", "speed"] * 400,
            "value": words,
        }
    ).filter(moves.ravel())
    episodes = read(log)
    assert (episodes.layout.period, episodes.after_pause.any()) == (0.5, False)
    np.testing.assert_array_equal(episodes.values, signals)
    np.testing.assert_array_equal(read_like(episodes.layout, log).values, signals)


def runs(label, labels, clock):
    parts = [
        WIDE.select(pl.lit(own).alias(label), *["time"] * clock, pl.col(NAMES) + 100 * k)
        for k, own in enumerate(labels)
    ]
    return pl.concat(parts)


def assert_runs(episodes, ids):
    assert (episodes.ids, episodes.layout.states) == (ids, NAMES)
    np.testing.assert_allclose(episodes.values, np.vstack([VALUES + 100 * k for k in range(3)]))


@pytest.mark.parametrize(
    ("label", "labels", "clock", "mixed"),
    [
        ("Run", [4, 9, 2], False, False),
        ("prova", [1, 2, 3], False, False),
        ("prova", [1, 2, 3], True, False),
        ("particle", [17, 3, 8], True, True),
        ("who", ["ann", "bo", "cy"], True, False),
        ("marker", [11, 25, 40], True, True),
    ],
)
def test_stacked_runs_become_episodes(label, labels, clock, mixed):
    table = runs(label, labels, clock)
    table = table.sort("time", maintain_order=True) if mixed else table
    assert_runs(episodes := read(table), ids := tuple(map(str, labels)))
    assert_runs(read_like(episodes.layout, table), ids)
    assert_runs(read_like(read(WIDE if clock else WIDE.drop("time")).layout, table), ids)


def test_two_columns_label_a_run_together():
    table = runs("subject", ["a", "a", "b"], True).with_columns(trial=np.repeat([1, 2, 1], N))
    for episodes in read(table), read(table, episode_column="subject,trial"):
        assert_runs(episodes, ("a/1", "a/2", "b/1"))
        assert_runs(read_like(episodes.layout, table), episodes.ids)


def test_a_setting_or_a_switch_is_not_a_label():
    assert read(runs("load", [20, 50, 35], True)).layout.states == ["load", *NAMES]
    assert len(read(WIDE.with_columns(run=(pl.col("time") > 50).cast(int)))) == 1


ROWS = [[2 * k, *row] for k, row in enumerate(VALUES)]
BARE = [row[1:] for row in ROWS]
HEAD = "time,pump,flow,head\n"
SUMS = VALUES.sum(axis=0).round(2).tolist()
UNITS = {"pump": "%", "flow": "l/s", "head": "m"}
TEXTS = {
    "units": (HEAD + "s,%,l/s,m\n" + lines(ROWS), UNITS),
    "units above": (",[%],[l/s],[m]\n" + HEAD + lines(ROWS), UNITS),
    "units among settings": ("Gain,1,1,2\nUnits,%,l/s,m\nEnd\n" + HEAD + lines(ROWS), UNITS),
    "widths of fields": (HEAD + "8n,14n,14n,14n\n" + lines(ROWS), {}),
    "a header in comments": ("% Model: m\n% time pump flow head\n" + lines(ROWS, " "), {}),
    "names again": (HEAD + "Time,Pump speed,Flow rate,Head\n" + lines(ROWS), {}),
    "units in cells": (
        HEAD + lines([t, f"{a}%", f"{b} l/s", f"{c}m"] for t, a, b, c in ROWS),
        UNITS,
    ),
    "row names": (
        '"time" "pump" "flow" "head"\n' + lines(([f'"{r[0] + 1}"', *r] for r in ROWS), " "),
        {},
    ),
    "words as row names": (HEAD + lines([f"r{row[0]}", *row] for row in ROWS), {}),
    "totals in another language": (HEAD + lines([*ROWS, ["Gesamt", *SUMS]]), {}),
    "totals without a label": (HEAD + lines([*ROWS, ["", *SUMS]]), {}),
    "statistics": (
        HEAD + lines([*ROWS, ["Min", 1, 2, 3], ["Max:", 4, 5, 6], ["Std dev", 1, 1, 1]]),
        {},
    ),
    "a cut-off line": (HEAD + lines(ROWS) + "120,5.", {}),
    "a stated rate": ("# Sampling rate: 0.5 Hz\npump,flow,head\n" + lines(BARE), {}),
    "a stated step": ("Model,X2\nSample Interval (ms),2000\n\npump,flow,head\n" + lines(BARE), {}),
    "a step and a counter": (
        "dt = 2 s\nsample,pump,flow,head\n" + lines([k, *r] for k, r in enumerate(BARE)),
        {},
    ),
    "a step among the names": (
        "pump,flow,head,Start,Increment\n%,l/s,m,0,2\n" + lines(BARE),
        UNITS,
    ),
}


@pytest.mark.parametrize(("text", "units"), TEXTS.values(), ids=TEXTS)
def test_what_surrounds_the_data(save, text, units):
    episodes = read(save(text))
    assert_wide(episodes)
    assert episodes.layout.units == units


@pytest.mark.parametrize(
    "header",
    [
        ",arm,,leg\ntime,x,y,x\n",
        "time,arm,,leg\n,x,y,x\ns,mm,mm,mm\n",
        "model,m1,m1,m1\npart,arm,arm,leg\ntime,x,y,x\n",
        ",arm,arm,leg\n,x,y,x\ntime,,,\n",
    ],
)
def test_a_line_of_groups_completes_the_names(save, header):
    assert_wide(read(save(header + lines(ROWS))), ["arm.x", "arm.y", "leg.x"])


def test_a_model_finds_columns_by_the_lower_line_of_names_too(save):
    fitted = read(save("time,x,y,x\n" + lines(ROWS)))
    assert_wide(
        read_like(fitted.layout, save(",arm,,leg\ntime,x,y,x\n" + lines(ROWS))), ["x", "y", "x_2"]
    )


def test_channels_named_by_numbers_above_their_units(save):
    episodes = read(save("axis,1,2,3\nsecond,Volt,Volt,Volt\n" + lines(ROWS)))
    assert_wide(episodes, ["1", "2", "3"])
    assert (episodes.layout.time_unit, episodes.layout.units["2"]) == (1, "Volt")


def test_a_column_answers_to_its_code_above_its_description(save):
    episodes = read(
        save(HEAD + "Elapsed,Speed,Outlet,Tank\ns,%,l/s,m\n" + lines(ROWS)), controls="pump"
    )
    assert (episodes.layout.variables, episodes.layout.columns[-1].unit) == (
        ["Outlet", "Tank", "pump"],
        "%",
    )


def test_settings_to_the_left_of_the_first_rows(save):
    notes = [["Points", 60], ["Probe", "10X"], ["", ""], ["Coupling", "DC"]] + [["", ""]] * N
    text = lines([*note, "", *row] for note, row in zip(notes, ROWS, strict=False))
    assert_wide(read(save(text)), ["x1", "x2", "x3"])


def test_a_line_that_lacks_a_cell_gives_no_value(save):
    episodes = read(save(HEAD + lines([*ROWS[:20], [40, *ROWS[20][2:]], *ROWS[21:]])))
    assert np.isnan(episodes.values[20]).all() and not episodes.after_pause.any()
    np.testing.assert_array_equal(np.delete(episodes.values, 20, 0), np.delete(VALUES, 20, 0))
    assert "line 22" in episodes.warnings[0]


def test_a_header_that_lacks_its_last_name_is_refused(save):
    with pytest.raises(ElsewiseError, match="line 2 has more cells"):
        read(save("time,pump,flow\n" + lines(ROWS)))


def test_tables_that_describe_a_recording_are_skipped(save, tmp_path):
    save(HEAD + lines(ROWS), "data.csv")
    save("key,value\nmodel,X2\nserial,77\nfirmware,1.0.3\n", "about/device.csv")
    save("who,what\nann,filled the tank\nbo,drained it\n", "about/diary.csv")
    assert_wide(episodes := read(tmp_path))
    assert "device.csv" in episodes.warnings[0] and "diary.csv" in episodes.warnings[0]
