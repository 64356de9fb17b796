from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise import ElsewiseError
from elsewise.sim.worlds import TASKS, read_truth
from elsewise.sim.worlds.tasks.logs import record
from elsewise.sim.worlds.tasks.practice import practise
from elsewise.training.checkpoint import Checkpoint
from elsewise.training.loop import Trainer

pytestmark = pytest.mark.slow

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("mujoco")


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize("name", [name for name in TASKS if name != "point-maze"])
def test_our_worlds_pass_gymnasiums_checks(name):
    from gymnasium.utils.env_checker import check_env

    env = elsewise.planner.environment(name, steps=3)
    check_env(env, skip_render_check=True, skip_close_check=True)
    env.reset(seed=0)
    steps = [env.step(env.action_space.sample()) for _ in range(3)]
    assert [step[3] for step in steps] == [False, False, True]
    assert len(steps[0][4]["context"]) == len(TASKS[name].context)


def test_the_cheetah_is_gymnasiums_and_the_wind_is_a_force():
    task, original = TASKS["cheetah-wind-step"](), gymnasium.make("HalfCheetah-v5").unwrapped
    original.reset(seed=0)
    body, action = original.state_vector()[None], np.linspace(-1, 1, 6)[None]
    seen, *_, info = original.step(action[0])
    moved, reward = task.advance(body, action, np.zeros((1, 1)))
    np.testing.assert_allclose(task.observe(moved)[0], seen, atol=1e-6)
    assert reward[0] == pytest.approx(-abs(info["x_velocity"] - 1.5) - 0.05 * np.sum(action**2))
    # In the air, 14 N add 0.05 m/s to its 14 kg in a step. The trunk leads, as the legs swing back.
    body[0, 1] = 2
    calm, windy = (task.advance(body, 0 * action, np.full((1, 1), f))[0][0, 9] for f in (0, 14))
    assert 0.05 < windy - calm < 0.075


def test_the_ants_reward_is_its_speed_along_the_direction():
    task = TASKS["ant-direction"]()
    body = np.concatenate([task.model.qpos0, [2.0], np.zeros(13)])
    body[2] = 3
    directions = np.array([[1, 0], [0, 1], [-1, 0]])
    rewards = task.advance(np.tile(body, (3, 1)), np.zeros((3, 8)), directions)[1]
    assert rewards == pytest.approx([2, 0, -2], abs=0.1)
    names = [task.model.joint(int(joint)).name for joint in task.model.actuator_trnid[:, 0]]
    assert task.controls == tuple(f"torque_{name}" for name in names)


def test_the_mazes_teacher_reaches_goals_in_the_original():
    pytest.importorskip("gymnasium_robotics")
    task, env = TASKS["point-maze"](), elsewise.planner.environment("point-maze")
    teacher = task.teacher(None)
    for seed in range(3):
        (seen, _), ended, cut = env.reset(seed=seed), False, False
        while not (ended or cut):
            body = seen["observation"][None]
            action = teacher(body, seen["desired_goal"][None]).clip(-1, 1)
            seen, _, ended, cut, _ = env.step(action[0])
            moved = task.advance(body, action, None)[0][0]
            np.testing.assert_allclose(moved, seen["observation"], atol=1e-5)
        assert ended


def test_logs_are_of_mixed_quality_and_an_episode_depends_on_no_other():
    task = TASKS["point-wind"]()
    few, many = (record(task, task.teacher(None), count, 100, 0) for count in (3, 40))
    assert np.array_equal(few.rows, many.rows[:3])
    best, worst = np.quantile(-many.rows[..., -1].sum(axis=1), [0.1, 0.9])
    assert worst > 3 * best
    velocity, thrust = many.rows[..., 2:4], many.rows[..., 4:6]
    gusts = velocity[:, 1:] - (0.9 * velocity + 0.3 * (thrust + many.context))[:, :-1]
    assert gusts.std() == pytest.approx(0.05, rel=0.05)


def test_a_teacher_improves_and_resumes_to_the_same_one():
    task, checkpoint = TASKS["point-wind"](), Checkpoint()
    # The reward is for cancelling the wind, which takes little practice.
    task.advance = lambda bodies, actions, wind: (bodies, -np.square(actions + wind).sum(axis=1))

    def teacher(checkpoint, progress=lambda *_: None):
        trainer = Trainer(checkpoint=checkpoint, progress=progress)
        return practise(task, lambda bodies: 0 * bodies[:, 0], 20, trainer)

    def stop(stage, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with mock.patch("elsewise.training.loop._SAVE_SECONDS", -1), pytest.raises(KeyboardInterrupt):
        teacher(checkpoint, stop)
    wind = np.array([[0.5, 0], [0, -0.5]])
    resumed, whole = (teacher(own)(np.zeros((2, 4)), wind) for own in (checkpoint, Checkpoint()))
    np.testing.assert_allclose(resumed, whole, atol=1e-4)
    np.testing.assert_allclose(whole, -wind, atol=0.25)


def test_logs_keep_the_truth_apart_and_resume_only_as_they_began(tmp_path):
    def simulate(**options):
        return elsewise.simulate("point-wind", out=tmp_path, steps=5, **{"episodes": 2} | options)

    elsewise.simulate("unrelated", out=tmp_path, steps=20)
    log = pl.read_csv(simulate(overwrite=True))
    assert " ".join(log.columns) == "episode time x y vx vy thrust_x thrust_y reward"
    assert pl.read_csv(tmp_path / "truth/context.csv").shape == (10, 4)
    assert not (tmp_path / "truth/graph.csv").exists()
    with pytest.raises(ElsewiseError, match="Give the same settings"):
        simulate(resume=True, seed=1)
    assert pl.read_csv(simulate(resume=True, episodes=3))[:10].equals(log)
    with pytest.raises(ElsewiseError, match="planner evaluate"):
        read_truth(tmp_path)
