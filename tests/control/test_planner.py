import json
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from elsewise import ElsewiseError, ElsewiseWarning
from elsewise.cli import main
from elsewise.control.diffusion.policy import _foretold
from elsewise.storage.codecs import encode
from elsewise.training.loop import Trainer
from tests.acting import brief_planner, run_tank, tank

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "model/stored"
TANK = {"controls": "push", "reward": "gain"}
GUSTS = np.repeat([0.4, -0.4], 20)


@pytest.fixture(scope="module")
def planner():
    return brief_planner(tank(), steps=250, **TANK)


def offsets(levels):
    return [levels[10:20].mean() - 100, levels[30:].mean() - 100]


def test_it_cancels_a_wind_that_turns_unannounced_and_a_memoryless_one_cannot(planner):
    blind = brief_planner(tank(), context=0, **TANK)
    ours, theirs = (np.abs(offsets(run_tank(own, GUSTS, 100))) for own in (planner, blind))
    assert ours.max() < 2.5 and ours.mean() < theirs.mean() / 1.5


def test_it_finds_a_hidden_target_from_rewards_and_follows_when_that_moves():
    planner = brief_planner(tank(100, windy=False, aimed=True), steps=260, **TANK)
    levels = run_tank(planner, 0, np.repeat([112, 88], 20))
    assert offsets(levels) == pytest.approx([12, -12], abs=6)


def test_the_context_while_acting_is_the_one_that_training_saw(planner):
    import torch

    from elsewise.control.logs import PlannerLogs

    rng, rows, reward = np.random.default_rng(0), [], None
    planner.reset()
    for level in rng.normal(100, 3, 25):
        [push], reward = planner.act([level], reward), -rng.random()
        rows.append((level, push, reward))
    log = pl.DataFrame(rows, ["level", "push", "gain"], orient="row")
    episodes, policy = elsewise.read(log, controls="push", auxiliary="gain"), planner.fitted.parts
    logs = PlannerLogs.of(
        episodes, policy.networks.units, policy.networks.settings, torch.device("cpu")
    )
    prior = policy.context_filter.prior(
        policy.context_filter.track(logs.steps, logs.ahead > 0), np.array([[0, 24]])
    )
    np.testing.assert_allclose(planner.context, prior.mean[0], atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [{"mode": "states"}, {"mode": "policy", "chunk": 2}, {"denoiser": "unet", "history": 2}],
)
def test_every_mode_steers_back_to_the_target(options):
    planner = brief_planner(tank(windy=False), steps=120, context=0, **TANK | options)
    planner.reset()
    assert planner.act([112])[0] < -0.25
    assert abs(run_tank(planner, 0, [100] * 20)[8:] - 100).max() < 4


def test_without_rewards_it_imitates_and_keeps_two_ways_apart():
    rng = np.random.default_rng(0)
    turn = rng.choice([-1, 1], 1500) + rng.normal(0, 0.05, 1500)
    log = pl.DataFrame({"x": rng.normal(size=1500), "turn": turn})
    planner, turns = brief_planner(log, controls="turn", context=0, horizon=1, passes=8), []
    for seed in range(20):
        planner.reset(seed=seed)
        turns += planner.act([0.0]).tolist()
    assert np.median(np.abs(turns)) > 0.75 and 4 <= np.greater(turns, 0).sum() <= 16


def test_it_goes_to_a_goal_that_may_change():
    log = tank(windy=False, aimed=True).drop("gain")
    planner, level = brief_planner(log, controls="push", goal="Level", context=0), 100
    with pytest.raises(ElsewiseError, match="needs a goal for 'level'"):
        planner.reset()
    planner.reset(goal={"level": 100})
    for goal in (112, 90):
        for _ in range(12):
            level += 10 * planner.act([level], goal=[goal])[0]
        assert level == pytest.approx(goal, abs=5)


def test_actions_come_in_the_order_and_units_of_the_logs():
    x = np.random.default_rng(0).uniform(-1, 1, 600)
    log = pl.DataFrame({"rpm": 3000 + 500 * x, "x": x, "valve": 1 * (x > 0), "fixed": 7.0})
    planner = brief_planner(log, steps=200, controls="fixed,valve,rpm", context=0, horizon=1)
    assert (planner.observed, planner.controls) == (["x"], ["rpm", "valve", "fixed"])
    assert planner.act([0.6]).tolist() == [pytest.approx(3300, abs=100), 1, 7]


@given(st.floats(-1e20, 1e20), st.floats(-1e20, 1e20))
@settings(max_examples=8)
def test_any_finite_input_gives_an_action_within_the_logs_range(planner, level, reward):
    planner.reset()
    actions = [planner.act([100.0]), planner.act([level], reward), planner.act([100.0], 0.0)]
    assert np.abs(actions).max() <= 1


@pytest.mark.parametrize(
    ("observation", "reward", "message"),
    [
        ([100, 1], 0, r"shaped \(2,\).*1 number in one row: 'level'"),
        ([[100]], 0, r"shaped \(1, 1\)"),
        ([np.nan], 0, "NaN.* in 'level'"),
        (["high"], 0, "not an array of numbers"),
        ({"level": 1}, 0, "not an array of numbers"),
        ([100], None, "last_reward is None"),
        ([100], np.inf, "last_reward is NaN, infinite"),
    ],
)
def test_a_bad_observation_is_refused_and_leaves_no_trace(planner, observation, reward, message):
    actions = []
    for refused in (True, False):
        planner.reset()
        planner.act([100.0])
        if refused:
            with pytest.raises(ElsewiseError, match=message):
                planner.act(observation, reward)
        actions.append(planner.act([103.0], -0.1))
    assert actions[0] == actions[1]


def test_an_observation_in_other_units_gets_a_warning(planner):
    planner.reset()
    with pytest.warns(ElsewiseWarning, match="far outside the logs' range.*'level'"):
        planner.act([100_000.0])


def test_saving_changes_no_action_and_other_commands_say_what_it_is(planner, tmp_path, capsys):
    planner.save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_bytes())["format_version"] == 7
    before, after = (run_tank(own, GUSTS[:6], 100) for own in (planner, elsewise.load(tmp_path)))
    assert np.array_equal(before, after)
    with pytest.raises(SystemExit, match="2"):
        main(["graph", str(tmp_path)])
    assert "is a planner, which only acts" in capsys.readouterr().err
    with pytest.raises(ElsewiseError, match="is a world model, which does not act"):
        elsewise.planner.evaluate(STORED / "format-1", env="point-wind")


@pytest.mark.parametrize("folder", [".", "in-format-7"])
def test_a_stored_planner_still_gives_its_actions(folder):
    levels = run_tank(elsewise.load(STORED / folder / "format-5"), GUSTS[14:26], 100)
    np.testing.assert_allclose(levels, pl.read_csv(STORED / "levels.csv")["level"], atol=0.02)


@pytest.mark.parametrize("cut", [6, 10, 18], ids=["context", "critic", "plans"])
def test_a_fit_that_was_cut_off_resumes_to_the_whole_one(tmp_path, cut):
    log, options, calls = tank(15), TANK | {"steps": 10}, iter(range(10**6))

    def late(trainer):
        trainer.late = trainer.late or next(calls) == cut
        return trainer.late

    with mock.patch.object(Trainer, "out_of_time", late):
        capped = brief_planner(log, out=tmp_path, **options)
    assert "`resume=True`" in capped.fitted.manifest.warnings[0]
    assert encode(capped.fitted)["planner.log_spread"].std() > 0, (
        "The plans got no share of the time."
    )
    with pytest.raises(ElsewiseError, match="other data or settings"):
        brief_planner(log, out=tmp_path, resume=True, seed=1, **options)
    resumed = brief_planner(log, out=tmp_path, resume=True, **options)
    for name, array in encode(brief_planner(log, **options).fitted).items():
        np.testing.assert_allclose(encode(resumed.fitted)[name], array, atol=1e-5, err_msg=name)
    assert not (tmp_path / "checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controls": ()}, "Name them with `controls`"),
        ({"reward": "gian"}, "`reward` names 'gian'.*Did you mean 'gain'"),
        ({"reward": "push"}, "Both `controls` and `reward`"),
        ({"reward": "note"}, "Only actions may be words, but 'note'"),
        ({"limit": "push=1"}, "is no range"),
        ({"limit": "push=1:0"}, "is no range"),
        ({"limit": "level=0:1"}, "list of controls"),
        ({"reward": "blank"}, "no numbers there"),
        ({"goal": "push"}, "`goal` names 'push'"),
        ({"mode": "dream"}, "`mode` should be"),
        ({"horizon": 999}, "`horizon` should be"),
        ({"chunk": 7}, "`horizon=7`"),
        ({"candidates": 4}, "needs `world`"),
        ({"resume": True}, "`resume=True` needs"),
        ({"world": STORED / "format-1"}, "Drop `controls`"),
        ({}, "at least 200 complete rows.*have 145"),
    ],
)
def test_mistakes_are_refused_before_training(options, message):
    log = tank(5).with_columns(note=pl.Series(["a", "b"] * 75), blank=np.nan)
    with pytest.raises(ElsewiseError, match=message):
        elsewise.planner.fit(log, **TANK | options)


def test_a_world_model_picks_the_plans_that_lead_to_reward(quick_fit, tmp_path):
    import torch

    from elsewise.control.diffusion.network import Situation

    log = tank(windy=False)
    world = quick_fit(log, controls="push", ignore="gain")
    brief_planner(log, steps=120, world=world, reward="Gain", context=0, out=tmp_path)
    planner = elsewise.load(tmp_path)
    assert abs(run_tank(planner, 0, [100] * 12)[4:] - 100).max() < 4
    planner.reset()
    planner.act([110.0])
    pilot, plans = planner._session, torch.zeros(3, 6, 3)
    plans[:, :, :1] = pilot.units.actions(np.outer([0, -1, 1], np.eye(6)[0])[..., None])
    states = pilot.units.states(np.array([[110.0]]))
    situation = Situation(states, pilot.belief, pilot.history, states).take(torch.zeros(3).long())
    assert pilot.ranker.scores(situation, plans).argsort().tolist() == [2, 0, 1]
    with pytest.raises(ElsewiseError, match="`ignore='gain'`"):
        elsewise.planner.fit(log, world=quick_fit(log, controls="push"), reward="gain")


def test_words_and_numbers_are_learned_side_by_side_and_limits_hold(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.uniform(-1, 1, 1500)
    # In the order of their codes, the mean of the outer two would be the middle one.
    gear = np.where(level > 0, rng.choice(["back", "on"], 1500, p=[0.6, 0.4]), "hold")
    logs = pl.DataFrame({"level": level, "gear": gear, "push": 2 * level})
    options = {"context": 0, "horizon": 1, "passes": 1, "limit": "PUSH=:1"}
    brief_planner(logs, controls="gear,push", out=tmp_path, **options)
    planner = elsewise.load(tmp_path)
    low, high = ([planner.act([x]) for x in sign * np.linspace(0.6, 0.9, 9)] for sign in (-1, 1))
    assert [own[0] for own in low] == ["hold"] * 9 and [own[1] for own in high] == [1.0] * 9
    assert [own[1] for own in low] == pytest.approx(np.linspace(-1.2, -1.8, 9), abs=0.2)
    assert "hold" not in [own[0] for own in high]
    with pytest.raises(ElsewiseError, match="'gear' as words"):
        elsewise.planner.evaluate(planner, env=Level)


class Level(gymnasium.Env):
    observation_space, action_space = (gymnasium.spaces.Box(-2, 2, (k,)) for k in (1, 2))


def test_a_reward_that_never_varies_and_a_limit_outside_the_logs_are_refused():
    with pytest.raises(ElsewiseError, match="the logs never have it"):
        brief_planner(tank(), limit="push=5:", **TANK)
    with pytest.raises(ElsewiseError, match="is -1 in every row"):
        brief_planner(tank().with_columns(gain=-1.0), **TANK)


def test_a_context_that_the_states_of_a_few_episodes_foretell_is_kept_only_if_asked_for():
    logs = tank(30)
    with mock.patch("elsewise.control.diffusion.policy._foretold", wraps=_foretold) as judge:
        assert brief_planner(logs, steps=60, **TANK).fitted.manifest.settings.context == 4
        judge.side_effect = lambda batches: 0.9
        doubted = brief_planner(logs, steps=5, **TANK).fitted.manifest
        asked = brief_planner(logs, steps=5, context=2, **TANK).fitted.manifest
    assert (doubted.training.context, doubted.settings.mode) == (0, "policy")
    assert "add `context=4`" in " ".join(doubted.warnings) and asked.settings.context == 2
