"""Controllers are found with their true gains, and nothing else is taken for one."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import elsewise
from benchmarks.loops import Path, Pid
from elsewise.core.settings import Settings
from elsewise.fitting.loops import close_loops
from elsewise.queries.caveats import loop_caveats
from elsewise.queries.unsettled import too_wide
from tests.feedback.logs import logged


def controllers(frame, controls=(), **options):
    episodes = elsewise.read(frame, controls=list(controls))
    return {own.output: own for own in close_loops(episodes, Settings(**options), None)[1]}


def assert_gains(found, pid, rel=0.02):
    (measured,) = (own for own in found.inputs if own.role == "measured")
    true = pid.gain * np.array([1, 1 / pid.integral, pid.derivative])
    gains = measured.proportional, measured.integral, measured.derivative
    assert measured.name == pid.measured and gains == pytest.approx(-true, rel=rel)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("kind", ["two_lags", "proportional", "saturating", "coupled", "cascade"])
def test_gains_and_setpoints_are_found_whether_or_not_the_output_is_listed(kind, listed):
    loop, _, frame = logged(kind)
    found = controllers(frame, loop.setpoints + loop.outputs * listed)
    assert found.keys() == {*loop.outputs}
    for pid in loop.controllers:
        own = found[pid.output]
        assert_gains(own, pid)
        assert [(one.name, one.of) for one in own.inputs if one.of] == [
            (pid.setpoint, pid.measured)
        ]
        assert own.listed == listed and own.excitation.enough
        assert own.high == (None if pid.limit == np.inf else pytest.approx(50 + pid.limit))


def test_a_relay_has_its_hysteresis_and_excites_its_own_plant():
    loop, _, frame = logged("relay", moves=0.0)
    (own,) = controllers(frame).values()
    assert own.law == "on/off" and own.hysteresis == pytest.approx(0.5, abs=0.03)
    assert own.high - own.low == pytest.approx(2 * loop.controllers[0].limit, abs=1e-3)
    assert own.excitation.enough


@pytest.mark.parametrize(
    ("kind", "instrument"), [("dithered", "dither"), ("manual", "manual spells")]
)
def test_instruments_are_found_in_the_data(kind, instrument):
    loop, _, frame = logged(kind, rows=6000)
    own = controllers(frame, ["op"])["op"]
    assert_gains(own, loop.controllers[0], rel=0.25)
    assert instrument in own.excitation.instruments and own.excitation.enough


@settings(max_examples=8)
@given(st.sampled_from(["lag", "two_lags", "integrator", "proportional"]), st.integers(0, 1000))
def test_a_loop_that_nothing_excites_is_known_for_that(kind, seed):
    frame = logged(kind, seed, moves=0.0)[2]
    assert not controllers(frame, ["op"])["op"].excitation.enough


def test_gaps_spikes_rounding_and_a_late_reading_leave_the_gains():
    loop, _, frame = logged("lag")
    rng, values = np.random.default_rng(0), frame.to_numpy().round(2)
    values[rng.choice(len(values), 5), 0] += 30
    values[rng.random(values.shape) < 0.05] = np.nan
    dirty = pl.DataFrame(values, frame.columns, nan_to_null=True).with_columns(pl.col("op").shift())
    own = controllers(dirty, ["sp", "op"])["op"]
    assert_gains(own, loop.controllers[0], rel=0.05)
    assert {one.delay for one in own.inputs} == {1}


def test_sums_rates_lags_lamps_and_prompt_effects_are_no_controllers():
    rng = np.random.default_rng(0)
    u, v = rng.standard_normal(2000), rng.standard_normal(100).repeat(20)
    x, lagged = np.zeros((2, 2000))
    for row in range(1, 2000):
        x[row] = 0.9 * x[row - 1] + 0.1 * v[row] + 0.3 * u[row] + 0.01 * rng.standard_normal()
        lagged[row] = 0.8 * lagged[row - 1] + 0.2 * x[row]
    columns = {
        "x": x,
        "lagged": lagged,
        "rate": np.diff(x, prepend=0) * 50,
        "total": x.cumsum() / 50,
    }
    columns |= {
        "error": v - x,
        "lamp": (x > 0.5) * 1.0,
        "readback": 2 * v,
        "copy": u,
        "u": u,
        "v": v,
    }
    assert not controllers(pl.DataFrame(columns), ["u", "v"])


def test_a_control_in_proportion_to_a_noisy_reading_may_be_its_controller():
    level = 50 + np.random.default_rng(0).standard_normal(500)
    own = controllers(pl.DataFrame({"level": level, "valve": 3 * level - 112}), ["valve"])["valve"]
    assert own.law == "P" and not own.excitation.enough
    assert "only reads valve back" in loop_caveats([own])[0]


@pytest.mark.parametrize("controls", [["target", "torque"], ["target"]])
def test_a_measured_speed_is_not_taken_for_the_output_of_the_law_that_reads_it(controls):
    rng, angle, speed, rows = np.random.default_rng(0), 0.0, 0.0, []
    for target in rng.uniform(-1, 1, 40).repeat(50):
        read = angle + 0.002 * rng.standard_normal(), speed + 0.02 * rng.standard_normal()
        rows.append((*read, target, torque := 30 * (target - read[0]) - 8 * read[1]))
        speed += 0.02 * (torque - 5 * np.sin(angle))
        angle += 0.02 * speed
    frame = pl.DataFrame(rows, ["angle", "speed", "target", "torque"], orient="row")
    ((name, own),) = controllers(frame, controls).items()
    gains = {one.name: one.proportional for one in own.inputs}
    assert name == "torque" and gains == pytest.approx({"angle": -30, "speed": -8, "target": 30})


def paths(count, keep):
    """Commands that glide, and the joints that lag them."""
    rng = np.random.default_rng(0)
    commands = lfilter([1], np.poly([0.97] * 2), rng.standard_normal((count, 2000))) / 100
    return commands, lfilter([0, 1 - keep], [1, -keep], commands), rng


def test_a_joint_that_trails_its_command_is_no_controller_of_the_joint_that_pulls_on_it():
    (u, v), (x, y), rng = paths(2, 0.8)
    x += 0.01 * rng.standard_normal(len(x))
    y += 0.2 * (u - x) + 5e-4 * rng.standard_normal(len(y))
    assert "y" not in controllers(pl.DataFrame({"x": x, "y": y, "u": u, "v": v}), ["u", "v"])


def test_a_joint_that_many_others_fix_is_no_controller_of_them():
    (u, *_), joints, rng = paths(5, 0.8)
    joints += 0.01 * rng.standard_normal(joints.shape)
    columns = {f"joint_{k}": own for k, own in enumerate(joints)}
    columns |= {"u": u, "wrist": [-0.5, 0.3, -0.8, 1.3, 2] @ joints + 0.5 * u}
    assert not controllers(pl.DataFrame(columns), ["u"])


def test_a_forbidden_input_is_not_read():
    loop, _, frame = logged("lag")
    assert not controllers(frame, loop.setpoints, forbid=("pv->op",))


def test_a_setpoint_need_not_be_listed_either():
    loop, _, frame = logged("lag")
    own = controllers(frame)["op"]
    assert_gains(own, loop.controllers[0])
    assert own.excitation.instruments == ("sp",)


def test_an_effect_that_runs_away_does_not_excuse_the_wide_bands_before_it():
    effect, reach = np.array([[1, 2, 3, 100.0], [0.2, 0.9, 5, 200]])
    marked = too_wide(np.stack([effect, effect - reach, effect + reach])[..., None])
    assert marked[:, 0].tolist() == [False, False, True, True]


@pytest.mark.parametrize("kind", ["lag", "integrator", "dithered"])
@pytest.mark.parametrize("digits", [1, 5])
def test_a_controller_acts_between_rows_only_if_its_integral_shows_that(kind, digits):
    frame = logged(kind, rows=9000)[2]
    rounded = frame[:3000].with_columns(pl.col("pv").round(digits))
    assert not controllers(rounded, ["sp", "op"])["op"].between_rows
    assert controllers(frame[::6], ["sp", "op"])["op"].between_rows == (kind != "dithered")


def test_the_kicks_of_a_tight_controller_excite_its_plant():
    tight = {"paths": (Path("op", "pv", 1, 0, (20.0,)),), "noise": 0.003, "horizon": 30}
    frame = logged("lag", controllers=(Pid("op", "pv", "sp", 8, 10),), **tight)[2]
    assert controllers(frame, ["sp", "op"])["op"].excitation.enough
