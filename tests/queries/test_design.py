"""Responses, linear models, plans, control and environments agree with the true plants."""

import control
import numpy as np
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from benchmarks import rigs
from benchmarks.loops import Change
from elsewise.statespace.steps import spectrum, traits_of
from tests.feedback.logs import logged
from tests.systems import chain, series, simulate

pytestmark = pytest.mark.slow

START, LEVEL = 1500, 50


@pytest.fixture(scope="module")
def looped(quick_fit):
    loop, drawn, frame = logged("lag")
    return loop, drawn, frame, quick_fit(frame, controls="sp,op")


def test_a_step_response_is_the_true_one_row_for_row(chain_model):
    found = chain_model.response(input="u", output="b", steps=12)
    true = control.step_response(control.tf(0.8, np.poly([0.5, 0.3, 0]), 1), np.arange(12)).outputs
    assert found.table.columns == ["step", "mean", "low", "high"]
    assert found["mean"].to_numpy() == pytest.approx(true, abs=0.05)
    assert found.gain == pytest.approx(0.8 / 0.35, rel=0.03) and found.dead_time == 2
    assert found.gain_band[0] < found.gain < found.gain_band[1]
    of_state = chain_model.response(input="a", output="b", steps=4)["mean"].to_numpy()
    assert of_state == pytest.approx([0, 0, 0.8, 1.04], abs=0.03)
    assert chain_model.response(input="v", output="b").gain == 0


def test_a_loop_is_opened_for_its_actuator_and_closed_for_its_setpoint(looped):
    loop, drawn, _, model = looped
    [path], found = loop.paths, model.response(input="op", output="pv")
    assert (found.gain, found.time_constant) == pytest.approx((path.gain, *path.lags), rel=0.12)
    assert found.dead_time == path.delay
    shifted, usual = loop.run(drawn, Change(START, {"sp": 1})), loop.run(drawn)
    for name in "pv", "op":
        closed = model.response(input="sp", output=name, steps=150)["mean"].to_numpy()
        assert closed == pytest.approx((shifted[name] - usual[name])[START : START + 150], abs=0.08)


def test_the_linear_model_and_the_frequency_response_are_the_same_system(looped):
    model = looped[3]
    linear, bode = model.linearize(), model.response(input="op", output="pv", frequency=True)
    assert (linear.input_labels, linear.output_labels) == (["op"], ["pv"])
    assert linear.nstates <= looped[0].paths[0].delay + 3
    steps = control.step_response(linear, np.arange(100)).outputs
    assert steps == pytest.approx(
        model.response(input="op", output="pv", steps=100)["mean"], abs=1e-6
    )
    found = bode["mean"].to_numpy() * np.exp(1j * np.radians(bode["phase"].to_numpy()))
    assert found == pytest.approx(
        linear(np.exp(2j * np.pi * bode["frequency"].to_numpy())), rel=1e-3
    )
    assert model.linearize(react="op").dcgain() == pytest.approx(1, abs=1e-3)


def test_a_plant_of_first_order_keeps_its_states_its_units_and_its_period(quick_fit):
    log = chain().drop("b").with_columns(time=0.5 * pl.int_range(pl.len()), a=10 * pl.col("a"))
    linear = quick_fit(log, controls="u,v").linearize()
    assert linear.state_labels == ["a", "c"] and linear.dt == 0.5
    assert np.diag(linear.A) == pytest.approx([0.5, 0.7], abs=0.02)
    assert np.diag(linear.B) == pytest.approx([10, -1], rel=0.03)


@settings(max_examples=20)
@given(st.floats(0.5, 1.01), st.integers(0, 20))
def test_traits_and_spectra_of_a_lag_an_integrator_or_a_runaway(keep, delay):
    step = np.r_[np.zeros(delay + 1), np.cumsum(keep ** np.arange(400))]
    turns = np.array([0.003, 0.05, 0.4])
    late = np.exp(-2j * np.pi * turns)
    assert spectrum(step, turns) == pytest.approx(late ** (delay + 1) / (1 - keep * late), rel=1e-4)
    assert traits_of(step).dead_time == delay
    assert keep < 0.995 or traits_of(step).gain is None


def test_a_plan_reaches_its_goal_in_the_true_plant(looped):
    loop, _, frame, model = looped
    goal, steps = frame["pv"][START + 200] - 2, 240
    found = model.solve(frame, START, goal=f"pv={goal}", using="op", limit="op=45:56", steps=steps)
    assert (
        found.reached and found.table.columns == model.whatif(frame, START, steps=2).table.columns
    )
    moves = np.diff(series(found, "op") - series(found, "op", "recorded"), prepend=0)
    effect = np.convolve(moves, rigs.of_loop(loop).steps(steps)[:, 0, 0])[:steps]
    assert (series(found, "pv", "recorded") + effect)[-48:].mean() == pytest.approx(goal, abs=0.15)
    assert series(found, "op").min() >= 45 and series(found, "op").max() <= 56


def test_a_setpoint_is_planned_through_its_controller(looped):
    _, _, frame, model = looped
    found = model.solve(frame, len(frame), goal={"pv": 51}, using="sp", steps=200, forecast=True)
    assert found.reached and "recorded" not in found.table.columns
    assert series(found, "pv")[-40:].mean() == pytest.approx(51, abs=0.1)
    assert np.ptp(series(found, "op")) > 0.1


def test_a_goal_out_of_reach_gets_the_nearest(chain_model):
    found = chain_model.solve(
        chain(), 50, goal="b=3", using="u", limit="u=:0.5", steps=40, episode="run0"
    )
    assert not found.reached and "The nearest is 1." in found.warnings[0]
    assert series(found, "u")[:35] == pytest.approx(0.5)


def test_a_plan_says_when_its_band_is_wider_than_its_way(chain_model):
    asked = {"using": "u", "steps": 30, "episode": "run0", "forecast": True}
    calm = chain().with_columns(u=0.0)
    near, far = (chain_model.solve(calm, 50, goal={"a": own}, **asked) for own in (0.2, 2))
    ends = map(float, near.warnings[0].rstrip(".").split("runs from ")[1].split(" to "))
    # The noise of a has a standard deviation of 0.2 / 0.75**0.5.
    assert near.reached and [*ends] == pytest.approx([-0.18, 0.58], abs=0.05)
    assert far.reached and not far.warnings


def test_a_state_keeps_its_limit_and_later_controls_stay_as_recorded(chain_model):
    asked = {"using": "u", "steps": 30, "episode": "run0"}
    found = chain_model.solve(chain(), 50, goal="b=2@60", **asked)
    assert series(found, "b")[10] == pytest.approx(2, abs=0.02)
    assert series(found, "u")[11:] == pytest.approx(series(found, "u", "recorded")[11:])
    limited = chain_model.solve(chain(), 50, goal="b=3@60", limit="a=:1", **asked)
    assert not limited.reached and series(limited, "a", "high")[1:].max() < 1.02


def test_an_on_off_control_is_only_ever_on_or_off(quick_fit):
    def advance(past, draw):
        return {"a": 0.9 * past["a"][-1] + past["on"][-1] + draw(), "on": float(draw() > 0)}

    log = simulate(advance, ["a", "on"], noise=0.05)
    model = quick_fit(log, controls="on")
    found = model.solve(log, 100, goal="a=4", using="on", steps=100)
    assert {*series(found, "on")} == {0, 1}
    assert series(found, "a")[-20:].mean() == pytest.approx(4, abs=0.2)
    assert model.controller("a=4").act([4.0])[0] in (0, 1)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"goal": "bb=1"}, "Did you mean 'b'"),
        ({"using": "v"}, "No edge leads from 'v' to 'b'. Try `using` 'u'"),
        ({"limit": "u=2:1"}, "contradict"),
        ({"limit": ["u=0:1", "u=2:3"]}, "contradict"),
        ({"limit": "b=:0"}, "contradicts its limits"),
        ({"limit": "u=50:60"}, "outside its recorded range"),
        ({"limit": "u=low"}, "not a limit"),
        ({"limit": "v=0:1"}, "Add it to `using`"),
        ({"goal": ["b=1", "b=2@60"]}, "at both 1 and 2"),
        ({"goal": "b+=1"}, "should give a value"),
        ({"goal": "b=1@10:20"}, "before `from_=50`"),
        ({"using": "b"}, "both the goal"),
    ],
)
def test_a_mistake_gets_one_message(chain_model, asked, words):
    with pytest.raises(elsewise.ElsewiseError, match=words):
        chain_model.solve(chain(), 50, **{"goal": "b=1", "using": "u"} | asked)


def test_a_loop_without_excitation_gets_no_number(quick_fit):
    frame = logged("lag", moves=0.0)[2]
    model = quick_fit(frame, controls="sp,op")
    response = model.response(input="op", output="pv")
    plan = model.solve(frame, START, goal="pv=50.1", using="op", steps=50)
    assert (
        response.gain is None and response["mean"].is_null().all() and plan["mean"].is_null().all()
    )
    assert "add random steps" in response.warnings[0] and "add random steps" in plan.warnings[-1]
    for ask in model.linearize, model.env, lambda: model.controller("pv=50"):
        with pytest.raises(elsewise.ElsewiseError, match="add random steps"):
            ask()


def test_the_controller_holds_its_goal_though_the_plant_has_changed(looped):
    loop, _, _, model = looped
    controller, rig = (
        model.controller({"pv": 51.5}, "op", {"op": (46, 55)}),
        rigs.of_loop(loop).rig(0),
    )
    seen, rows = next(rig), []
    for step in range(500):
        action = controller.act(LEVEL + seen[0] if step % 7 else [np.nan])
        seen = rig.send(1.3 * (action - LEVEL) - 0.5)
        rows.append([*action, LEVEL + seen[1][0]])
    actions, values = np.array(rows).T
    assert actions.min() >= 46 and actions.max() <= 55
    assert values[250:].mean() == pytest.approx(51.5, abs=0.2)
    controller.reset(goal=49)
    assert controller.act({"pv": 52.0})[0] < controller.act([52.0], goal="pv=54")[0]


def test_the_controller_keeps_a_states_limit(chain_model):
    controller, a, b = chain_model.controller("b=3", "u", "a=:1"), [0.0, 0.0], 0.0
    for _ in range(30):
        [u] = controller.act([a[-1], b, 0])
        b, a = 0.3 * b + 0.8 * a[-2], [*a, 0.5 * a[-1] + u]
    assert max(a) < 1.05 and b == pytest.approx(0.8 / 0.7, abs=0.05)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_the_environment_passes_the_checker_and_moves_as_the_plant_does(chain_model):
    env = chain_model.env(reward=lambda seen, action: seen["a"] - action[0], steps=300)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step([1, 0.5]) for _ in range(300)]
    seen = np.array([own[0] for own in steps])
    assert seen[20:].mean(axis=0) == pytest.approx([2, 1.6 / 0.7, -0.5 / 0.3], abs=0.2)
    assert seen[20:, 0].std() == pytest.approx(0.2 / 0.75**0.5, rel=0.25)
    assert (
        steps[5][1] == pytest.approx(seen[5, 0] - 1)
        and [own[3] for own in steps].index(True) == 299
    )


def swing(torques, angle):
    """A pendulum as simulators step one: the angle adds the new speed, which has a limit."""
    rows = [(angle, 0.0)]
    for torque in torques[:-1]:
        speed = np.clip(rows[-1][1] + 0.75 * np.sin(rows[-1][0]) + 0.15 * torque, -7.5, 7.5)
        rows.append(((rows[-1][0] + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi, speed))
    return pl.DataFrame(rows, ["angle", "speed"], orient="row").with_columns(torque=torques)


def test_a_pendulum_with_a_top_speed_gets_its_own_law_and_exact_plans(quick_fit):
    rng = np.random.default_rng(0)
    runs = [swing(rng.uniform(-2, 2, 30).repeat(5), rng.uniform(-1, 1)) for _ in range(12)]
    model = quick_fit([*runs], controls="torque")
    assert model.equations()["equation"].to_list() == [
        "angle_lag1 + 0.05*speed",
        "Min(7.5, Max(-7.5, speed_lag1 + 0.15*torque_lag1 + 0.75*sin(angle_lag1)))",
    ]
    run = swing(np.full(60, -1.0), -0.2)
    assert run["speed"].min() == -7.5
    plan = model.solve(run, 5, goal="angle=3@59", using="torque")
    replayed = swing(np.r_[run["torque"][:5], series(plan, "torque")], -0.2)
    assert plan.reached and replayed["angle"][-1] == pytest.approx(3, abs=0.02)
