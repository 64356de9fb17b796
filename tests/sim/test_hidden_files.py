import json
import os
import subprocess
import sys
from unittest import mock

import av
import numpy as np
import polars as pl
import pytest

import elsewise
from elsewise.cli import main
from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds import Fall, Mixture, Walker, read_truth
from elsewise.sim.worlds.camera import camera

pytestmark = pytest.mark.slow


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def falls(opengl, tmp_path):
    return elsewise.simulate("fall", out=tmp_path, episodes=3, steps=6, seed=4)


def test_videos_log_and_truth_tell_of_the_same_episodes(falls):
    world, truth, log = Fall(), read_truth(falls), pl.read_csv(falls / "data.csv")
    assert log.columns == ["episode", "time", "gravity", "condition"]
    assert log["time"].to_numpy() == pytest.approx(np.tile(np.arange(6) / 60, 3))
    assert (truth.data, truth.auxiliaries) == (falls, ("gravity", "condition"))
    assert (truth.independent, truth.edges) == (world.states, world.graph())
    take = world.play(*world.setting(4, 2), 6)
    assert np.array_equal(truth.values[2], take.states)
    with av.open(falls / "videos/2.mp4") as video, camera(world.model) as film:
        stored = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()])
        drawn = np.array(list(film(take.poses)), dtype=float)
    assert stored.shape == (6, 128, 128, 3)
    errors = np.square(stored[:, None] - drawn).mean(axis=(2, 3, 4))
    assert errors.argmin(axis=1).tolist() == list(range(6))
    episodes = elsewise.read(truth.data, auxiliary=truth.auxiliaries)
    assert [len(footage) for footage in episodes.footage] == [6, 6, 6]


def test_an_episode_does_not_depend_on_how_many_there_are(tmp_path):
    few, many, other = (
        elsewise.simulate("mixture", out=tmp_path / str(k), episodes=count, steps=9, seed=seed)
        for k, (count, seed) in enumerate([(2, 0), (23, 0), (2, 1)])
    )
    log = pl.read_csv(many / "data.csv")
    assert log.columns == ["episode", "time", "condition", *Mixture.channels]
    assert log.head(18).equals(pl.read_csv(few / "data.csv"))
    assert np.array_equal(read_truth(many).values[:2], read_truth(few).values)
    assert not np.isin(read_truth(other).values, read_truth(few).values).any()
    assert elsewise.read(few, auxiliary="condition").values.shape == (18, 33)


def test_the_walkers_folder_holds_its_measured_graph_and_responses(opengl, tmp_path, capsys):
    main(["simulate", "walker", "--episodes", "2", "--steps", "45", "--out", str(tmp_path)])
    advice = "--states 6 --controls forward,sideways,yaw --auxiliary condition"
    assert advice in capsys.readouterr().err
    truth = read_truth(tmp_path)
    edges = {edge[:2] for edge in truth.edges}
    assert edges >= {("forward", "vx"), ("sideways", "vy"), ("yaw", "wz"), ("vx", "wy")}
    assert edges >= {(state, state) for state in truth.states}
    assert not edges & {("forward", "vy"), ("sideways", "vx"), ("vz", "wz")}
    levels = []
    for response, made in zip(truth.responses, Walker().responses(2, 45, 0), strict=True):
        assert np.array_equal(response.effect, made.effect)
        assert (response.start, response.effect.shape) == (20, (2, 25, 6))
        assert response.baseline_do == ("forward=0", "sideways=0", "yaw=0")
        levels.append(sum(float(change.split("=")[1]) for change in response.do))
        answer = response.effect[..., truth.states.index(response.state)] / levels[-1]
        assert not response.effect[:, 0].any() and (answer[:, 1:] > 0).all()
        assert answer[:, 10:].mean() == pytest.approx(1, abs=0.35)
    assert levels == [0.2, -0.2, 0.15, -0.15]
    assert Walker().responses(2, 44, 0) == ()


def test_an_overwrite_removes_our_stale_files_and_none_of_the_users(falls):
    own = {"videos/7.mp4": b"mine", "videos/holiday.mp4": b"mine", "truth/notes.txt": b"mine"}
    for name, content in own.items():
        (falls / name).write_bytes(content)
    with pytest.raises(ElsewiseError, match="`overwrite=True`"):
        elsewise.simulate("fall", out=falls, episodes=1)
    with pytest.raises(ElsewiseError, match=r"7\.mp4 is not from an earlier simulation"):
        elsewise.simulate("fall", out=falls, episodes=8, overwrite=True)
    always = {"data.csv", "truth/graph.csv", "truth/world.json", *own}
    for world, steps, names in [
        ("arm", 2, {"videos/0.mp4", "truth/states.csv"}),
        ("greenhouse", 80, {"truth/counterfactuals.csv"}),
        ("mixture", 2, {"truth/states.csv"}),
    ]:
        elsewise.simulate(world, out=falls, episodes=1, steps=steps, overwrite=True)
        assert contents(falls).keys() == always | names
        assert contents(falls).items() >= own.items()


def test_an_interrupted_overwrite_leaves_the_earlier_recording(falls):
    before = contents(falls)
    with (
        mock.patch.object(Fall, "graph", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        elsewise.simulate("fall", out=falls, episodes=2, overwrite=True)
    assert contents(falls) == before


def test_a_table_worlds_folder_is_as_it_always_was(tmp_path):
    data = elsewise.simulate("greenhouse", out=tmp_path, episodes=1, steps=5)
    assert "hidden" not in json.loads((tmp_path / "truth/world.json").read_text())
    truth = read_truth(tmp_path)
    assert (truth.data, truth.values, truth.independent) == (data, None, truth.states)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: text.index("\n1,")], "has 5 whole rows where 10 belong"),
        (lambda text: text.replace("source2", "other"), "source2"),
        (lambda text: text.rstrip() + "x\n", "states.csv"),
    ],
)
def test_damaged_states_are_named(tmp_path, damage, message):
    path = elsewise.simulate("mixture", out=tmp_path, episodes=2, steps=5) / "truth/states.csv"
    path.write_text(damage(path.read_text()))
    with pytest.raises(ElsewiseError, match=message):
        read_truth(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 25}, "`steps` must be at most 24"),
        ({"episodes": 0}, "`episodes` must be at least 1"),
        ({"episodes": 10**9}, "Lower `episodes`"),
        ({"seed": -1}, "`seed`"),
    ],
)
def test_impossible_sizes_are_refused_before_anything_is_written(
    mujoco, tmp_path, options, message
):
    with pytest.raises(ElsewiseError, match=message):
        elsewise.simulate("fall", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_only_the_filmed_worlds_need_mujoco(tmp_path):
    with mock.patch.dict(sys.modules, mujoco=None):
        with pytest.raises(ElsewiseError, match=r"pip install '\.\[sim\]'"):
            elsewise.simulate("arm", out=tmp_path)
        elsewise.simulate("mixture", out=tmp_path, episodes=1)
    assert read_truth(tmp_path).values.shape == (1, 200, 6)


@pytest.mark.parametrize("backend", ["disable", "crayon"])
def test_opengl_that_does_not_start_gets_a_remedy(mujoco, tmp_path, backend):
    command = [sys.executable, "-m", "elsewise", "simulate", "fall", "--out", str(tmp_path)]
    result = subprocess.run(
        command, env=os.environ | {"MUJOCO_GL": backend}, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"MUJOCO_GL={backend}" in result.stderr and "apt install libosmesa6" in result.stderr
    assert contents(tmp_path) == {}
