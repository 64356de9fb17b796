"""Roles, labels, angles and the warnings about values."""

import math

import numpy as np
import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import describe, read


def noise(seed, rows=200):
    return np.random.default_rng(seed).normal(size=rows)


def warning(episodes, word):
    (found,) = [note for note in episodes.warnings if word in note]
    return found


def test_roles_match_in_any_case_and_states_keep_their_order():
    columns = {name: noise(k) for k, name in enumerate(["z", "Fan", "a", "x, y", "load", "junk"])}
    episodes = read(columns, controls=["fan", "x, y"], auxiliary="LOAD", ignore="junk, ")
    assert episodes.layout.states == ["z", "a"]
    assert episodes.layout.controls == ["Fan", "x, y"]
    np.testing.assert_array_equal(episodes.values[:, -1], columns["load"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": "Fan"}, r"`controls` names 'Fan', which .*flight\.csv lacks.*'fan_speed'"),
        ({"controls": "x", "ignore": "X"}, "Both `controls` and `ignore` name 'x'"),
        ({"controls": "x,fan_speed"}, "left to be a state"),
        ({"time_column": "x,fan_speed"}, "Name one"),
        ({"fps": 0}, "`fps` must be"),
        ({"fps": math.nan}, "`fps` must be"),
        ({"resample": "fast", "fps": 1}, "not a rate"),
        ({"resample": -5, "fps": 1}, "not a rate"),
        ({"resample": "5Hz"}, "needs to know the recorded rate"),
        ({"resample": 1e12, "fps": 1}, "past the limit"),
        ({"resample": "1h", "fps": 1}, "higher rate"),
    ],
)
def test_bad_options(save, options, message):
    with pytest.raises(ElsewiseError, match=message):
        read(save("x,fan_speed\n1,2\n3,5\n", "flight.csv"), **options)


def test_episode_ids_are_labels(save):
    episodes = read(save("Episode,x\n007,1\n7,2\n007,3\n7,4\n7,5\n"))
    assert (episodes.ids, episodes.bounds.tolist()) == (("007", "7"), [0, 2, 5])
    assert episodes.values[:, 0].tolist() == [1, 3, 2, 4, 5]
    assert read({"episode_id": [7.0, 7.0, 2.0], "x": [1, 2, 3]}).ids == ("7", "2")


def test_an_empty_label_continues_the_one_above(save):
    episodes = read(save("episode,x\na,1\n,2\nb,3\n,5\n"))
    assert episodes.bounds.tolist() == [0, 2, 4]
    assert "2 rows" in warning(episodes, "label above")


def test_text_is_left_out_unless_given_a_role(save):
    path = save("x,gear,on\n1,low,TRUE\n2,high,false\n4,,True\n3,low,false\n")
    assert read(path).layout.states == ["x", "on"]
    assert "'gear'" in warning(read(path), "hold text")
    episodes = read(path, controls="gear")
    assert episodes.layout.columns[-1].categories == ("high", "low")
    np.testing.assert_array_equal(episodes.values.T[1:], [[1, 0, 1, 0], [1, 0, np.nan, 1]])


def test_gears_mix_numbers_and_letters():
    episodes = read({"x": noise(0, 20), "gear": list("N1232" * 4)}, controls="gear")
    assert episodes.layout.columns[1].categories == ("1", "2", "3", "N")


def test_categories_that_look_alike_or_are_too_many():
    episodes = read({"x": noise(0, 3), "gear": ["low", "Low.", "high"]}, controls="gear")
    assert "'low', 'Low.'" in warning(episodes, "look alike")
    with pytest.raises(ElsewiseError, match="50 different texts"):
        read({"x": noise(0, 50), "note": [f"n{k}" for k in range(50)]}, controls="note")


def test_constant_and_empty_columns():
    columns = {"x": noise(0), "locked": np.full(200, 0.1), "u": np.ones(200)}
    episodes = read(columns | {"void": np.full(200, np.nan)}, controls="u")
    assert episodes.layout.variables == ["x", "locked", "u"]
    assert "'locked'" in warning(episodes, "Constant")
    assert "'u'" in warning(episodes, "never varied")
    assert "'void'" in warning(episodes, "are empty")
    assert len(episodes.warnings) == 3


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_collinear_groups_are_named_in_any_unit(scale):
    a, b, c, d = (noise(k) for k in range(4))
    columns = {"a": a, "b": b, "sum": (a + b + 1e6) * scale, "c": c, "copy": c * scale, "d": d}
    assert "'a', 'b', 'sum'; 'c', 'copy'." in warning(read(columns), "collinear")


def test_a_leak_is_told_from_a_control_that_tracks_a_slow_state():
    x = np.cumsum(noise(0))
    leaky = read({"x": x[:-1], "u": x[1:]}, controls="u")
    assert "'u' equals the next 'x'" in warning(leaky, "leaks")
    slow = np.sin(np.arange(2000) / 300)
    assert read({"x": slow, "u": slow + 0.002 * noise(1, 2000)}, controls="u").warnings == ()


STEPS = np.arange(400)
MOTIONS = {
    "spinning": 0.13 * STEPS,
    "spinning fast": 1.1 * STEPS,
    "wandering": np.cumsum(0.3 * noise(1, 400)),
    "gusty": np.cumsum(0.6 * noise(1, 400)),
    "swinging": 4 * np.sin(STEPS / 15),
    "hovering at the edge": 0.02 * noise(2, 400),
    "crossing once": np.linspace(-0.3, 0.3, 400) + 0.001 * noise(3, 400),
}


@pytest.mark.parametrize("motion", MOTIONS.values(), ids=MOTIONS)
@pytest.mark.parametrize("wraps", [(-math.pi, math.pi), (0, math.tau), (-180, 180), (0, 360)])
def test_an_angle_is_known_by_its_values(motion, wraps):
    low, high = wraps
    turned = motion * (high - low) / math.tau
    recorded = low + turned % (high - low)
    episodes = read({"x": recorded})
    assert episodes.layout.columns[0].wraps == wraps
    np.testing.assert_array_equal(episodes.values[:, 0], recorded)
    np.testing.assert_allclose(np.diff(episodes.variables[:, 0]), np.diff(turned), atol=1e-9)


SQUARE = np.sign(np.sin(STEPS / 9 + 0.1))
NOT_ANGLES = {
    "uniform": np.random.default_rng(0).uniform(-math.pi, math.pi, 400),
    "normal": np.clip(noise(0, 400), -3.1, 3.1),
    "square": math.pi * SQUARE,
    "noisy square": 3.05 * SQUARE + 0.01 * noise(0, 400),
    "held levels": np.repeat(np.random.default_rng(0).uniform(0, 360, 20), 20),
    "weekday": STEPS % 7,
    "sawtooth": STEPS % 300,
    "sine": 3.14 * np.sin(STEPS / 10),
    "floods": 10 + 340 * 0.6 ** (STEPS % 90),
    "spikes": np.where(STEPS % 50 == 25, 6, 0.1 + 0.01 * noise(0, 400)),
}


@pytest.mark.parametrize("values", NOT_ANGLES.values(), ids=NOT_ANGLES)
def test_neither_a_name_nor_a_range_makes_an_angle(values):
    assert read({"angle": values}).layout.columns[0].wraps is None


def test_the_overview():
    columns = {"episode": ["a"] * 4 + ["b\x1b"] * 2, "time": [0, 0.5, 1, 9, 0, 0.5]}
    columns |= {"x": [1, np.nan, 3, -2, 0, 1], "gear": list("llhhlh")}
    overview = describe(read(columns, controls="gear"))
    assert (overview.lengths, overview.rate) == ({"a": 4, "b\x1b": 2}, 2)
    assert overview.pauses == (("a", 3),)
    lines = str(overview).splitlines()
    assert lines[0] == "2 episodes, 6 rows, labelled by 'episode'"
    assert "x       state    16.7%    -2 to 3" in lines
    assert "gear    control  0%       'h', 'l'" in lines
    assert "\x1b" not in str(overview)
