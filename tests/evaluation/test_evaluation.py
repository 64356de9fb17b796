from unittest import mock

import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from elsewise.evaluation.adapter import EnvAdapter
from tests.acting import brief_planner
from tests.outside import DATA

pytestmark = pytest.mark.slow

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces
DOOR = DATA / "robots/minari_door_human"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("point")
    log = elsewise.simulate("point-wind", out=root / "logs", episodes=60, steps=50)
    brief_planner(log, steps=250, controls="thrust_x,thrust_y", reward="reward", out=root / "model")
    return root / "model"


def measures(table):
    return dict(table["measure", "value"].rows())


class Lever(gymnasium.Env):
    """It pays for the lever that the lamp points to, and ends after as many steps as its seed."""

    observation_space = spaces.Dict(
        {"extra": spaces.Box(-9, 9, (2,)), "lamp": spaces.Box(-9, 9, (1,))}
    )
    action_space = spaces.Discrete(2, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = seed + 1
        return self.seen(), {}

    def seen(self):
        self.lamp = self.np_random.choice([-1.0, 1.0])
        return {"extra": np.zeros(2), "lamp": np.array([self.lamp])}

    def step(self, action):
        assert self.action_space.contains(action) and self.left > 0
        right, self.left = action == 3 + (self.lamp > 0), self.left - 1
        return self.seen(), float(right), not self.left, False, {"is_success": right}


def test_a_planner_beats_its_logs_and_infers_the_wind(folder):
    result = elsewise.planner.evaluate(folder, env="point-wind", steps=50)
    found = measures(result.table)
    assert found["return"] > found["return of the logs"] > found["return of random actions"]
    assert found["return"] == pytest.approx(np.mean(result.returns)) and not result.notes
    assert found["context error, in hindsight"] < found["context error, online"] < 0.6


def test_playing_side_by_side_gives_what_a_users_own_loop_does(folder):
    planner, env = elsewise.load(folder), elsewise.planner.environment("point-wind", steps=8)
    planner.reset(seed=6)
    (seen, _), rewards = env.reset(seed=6), [None]
    for _ in range(8):
        seen, reward, *_ = env.step(planner.act(seen, rewards[-1]))
        rewards.append(reward)
    for given in ("point-wind", env):
        result = elsewise.planner.evaluate(planner, env=given, episodes=2, steps=8, seed=5)
        assert result.returns[1] == pytest.approx(sum(rewards[1:]), abs=1e-3)


def test_the_command_writes_a_picture_and_a_video(folder, tmp_path, capsys):
    flags = ["--env", "Point-Wind", "--episodes", "5", "--steps", "6"]
    files = ["--out", str(tmp_path / "returns.png"), "--video", str(tmp_path / "run.mp4")]
    main(["planner", "evaluate", str(folder), *flags, *files])
    assert "up to 50 steps, and these 6" in capsys.readouterr().err
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")
    assert len(elsewise.read(tmp_path / "run.mp4").footage[0]) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "Pendulum-v1"}, "shows 3 numbers, but the planner observes 4"),
        ({"env": "CartPole-v1"}, "takes 1 number as an action, but the planner gives 2"),
        ({"env": "point-wnid"}, "Cannot make the environment.*'point-wind'"),
        ({"env": "no_such_module:Thing-v0"}, "Cannot make the environment"),
        ({"env": 3}, "env should be a name"),
        ({"episodes": 0}, "`episodes` must be at least 1"),
        ({"video": "run.avi"}, "run.avi'` names no format"),
        ({"out": "returns.doc"}, "names no format"),
    ],
)
def test_an_environment_that_does_not_match_is_refused(folder, options, message):
    with pytest.raises(ElsewiseError, match=message):
        elsewise.planner.evaluate(folder, **{"env": "point-wind"} | options)


def test_actions_in_other_units_are_refused(folder):
    env = elsewise.planner.environment("point-wind")
    env.action_space = spaces.Box(100, 200, (2,))
    with pytest.raises(ElsewiseError, match="takes 'thrust_x' from 100 to 200"):
        EnvAdapter(elsewise.load(folder), env, "big")


def test_nested_observations_discrete_actions_and_early_ends():
    lamp = np.random.default_rng(0).choice([-1.0, 1.0], 400)
    log = pl.DataFrame({"observation.lamp.0": lamp, "lever": 3 + (lamp > 0)})
    planner = brief_planner(log, steps=150, controls="lever", context=0, horizon=1)
    result = elsewise.planner.evaluate(planner, env=Lever, episodes=4)
    assert result.returns == (1, 2, 3, 4) and measures(result.table)["success"] == 1


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            "observation.desired_goal.0 observation.achieved_goal.0 observation.observation.0",
            [2, 1, 3],
        ),
        ("observation.observation observation.desired_goal", [3, 2]),
        ("a b c", [1, 2, 3]),
        ("a", [3]),
    ],
)
def test_the_parts_of_an_observation_follow_the_logs_columns(folder, columns, expected):
    seen = {"achieved_goal": [1], "desired_goal": [2], "observation": [3]}
    env = elsewise.planner.environment("point-wind")
    env.observation_space = spaces.Dict({key: spaces.Box(0, 9, (1,)) for key in seen})
    with mock.patch.object(elsewise.Planner, "observed", columns.split()):
        assert (
            EnvAdapter(elsewise.load(folder), env, "").observation(env, seen).tolist() == expected
        )


@pytest.mark.skipif(not DOOR.is_dir(), reason="needs the Minari door demonstrations")
def test_minari_demonstrations_run_in_their_own_environment(tmp_path, capsys):
    pytest.importorskip("gymnasium_robotics")
    planner = brief_planner(DOOR, steps=10, context=0, out=tmp_path)
    assert (len(planner.observed), len(planner.controls)) == (39, 28)
    flags = ["--env", "AdroitHandDoor-v1", "--episodes", "1", "--steps", "3"]
    main(["planner", "evaluate", str(tmp_path), *flags])
    assert "success of random actions" in capsys.readouterr().out
