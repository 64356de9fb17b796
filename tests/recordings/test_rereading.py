"""New recordings, read for a fitted model."""

import math

import numpy as np
import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import read, read_like

STEPS = np.arange(40)
FITTED = {
    "episode": STEPS // 20,
    "time": STEPS % 20 / 2,
    "x": np.sin(STEPS),
    "angle": 0.4 * STEPS % math.tau,
    "gear": ["low", "high"] * 20,
    "load": np.cos(STEPS),
}


@pytest.fixture(scope="module")
def layout():
    return read(FITTED, controls="gear", auxiliary="load").layout


def test_the_same_data_read_the_same(layout):
    first = read(FITTED, controls="gear", auxiliary="load")
    assert read_like(layout, first) is first
    for source in (FITTED, read(FITTED, auxiliary="gear")):
        again = read_like(layout, source)
        assert (again.layout, again.ids, again.warnings) == (layout, first.ids, ())
        np.testing.assert_array_equal(again.values, first.values)


def test_order_case_and_extra_columns_are_immaterial(layout, save):
    episodes = read_like(layout, save("GEAR,note,Angle,X,TIME\nLow,hi,1,2,0\nlow,,3,4,0.5\n"))
    assert episodes.layout == layout and len(episodes) == 1
    np.testing.assert_array_equal(episodes.values, [[2, 1, 1, np.nan], [4, 3, 1, np.nan]])


@pytest.mark.parametrize("gear", ["high", ""])
@pytest.mark.parametrize("known", [0, 1, 5])
def test_states_may_end_early(layout, save, known, gear):
    rows = [
        f"{label},{k / 2}," + ("1.5,2,low" if k < known else f",,{gear}")
        for label in "abcd"
        for k in range(150)
    ]
    episodes = read_like(layout, save("\n".join(["episode,time,x,angle,gear", *rows])))
    assert (episodes.bounds.tolist(), episodes.warnings) == ([0, 150, 300, 450, 600], ())
    assert np.isfinite(episodes.values[:, 0]).sum() == 4 * known


def test_rows_that_hold_only_their_episode_stay(layout, save):
    text = "episode,time,x,angle,gear\na,0,1,2,low\na,0.5,2,3,low\na,,,,\na,,,,\n"
    episodes = read_like(layout, save(text))
    assert len(episodes.values) == 4 and not episodes.after_pause.any()


def test_a_single_row_of_future_controls_stays(save):
    layout = read({"x": [1, 2, 4], "gear": list("aba")}, controls="gear").layout
    assert len(read_like(layout, save("gear,x\na,1\na,2\nb,\n")).values) == 3


def test_another_interval_is_said(layout):
    (warning,) = read_like(layout, FITTED | {"time": STEPS % 20}).warnings
    assert "1 apart" in warning and "0.5" in warning


def test_a_new_wrap_is_said(layout):
    (warning,) = read_like(layout, FITTED | {"x": FITTED["angle"]}).warnings
    assert "'x'" in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,angel,gear\n1,2,low\n", "'angle'.*Did you mean 'angel'"),
        ("x,angle,gear\n1,2,low\n1,2,reverse\n", "line 3: the model never saw 'reverse'"),
        ("x,angle,gear\n1,2,low\n1,2,low\n1,?!,low\n", r"line 4: '\?!' in column 'angle'"),
    ],
)
def test_refusals(layout, save, text, message):
    with pytest.raises(ElsewiseError, match=message):
        read_like(layout, save(text))


def test_resampling_is_repeated_and_keeps_the_future():
    ticks = np.arange(201)
    columns = {"time": ticks / 100, "x": ticks**2.0, "u": np.where(ticks % 20, np.nan, ticks)}
    first = read(columns, controls="u", resample="20Hz")
    columns["x"] = np.where(ticks <= 50, columns["x"], np.nan)
    logged = np.isfinite(columns["x"]) | np.isfinite(columns["u"])
    again = read_like(first.layout, {name: values[logged] for name, values in columns.items()})
    np.testing.assert_allclose(again.values[:11], first.values[:11])
    np.testing.assert_array_equal(again.values[:, 1], first.values[:, 1])
    assert np.isnan(again.values[11:, 0]).all() and not again.after_pause.any()
