"""Minari, D4RL, robomimic and CausalVerse, and the outside recordings."""

import io
import json
import re
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
from PIL import Image

from elsewise import ElsewiseError, fit
from elsewise.recordings import read
from elsewise.recordings.robots.runs import checked_lengths
from tests.outside import DATA

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
outside = pytest.mark.skipif(not DATA.is_dir(), reason="needs ELSEWISE_DATA")


@pytest.fixture
def hdf5(tmp_path):
    def hdf5(arrays, name="set.hdf5"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(tmp_path / name, "w") as file:
            file.update(arrays)
        return tmp_path / name

    return hdf5


def jpegs(frames):
    for frame in frames:
        Image.fromarray(frame).save(buffer := io.BytesIO(), "JPEG")
        yield buffer.getvalue()


@pytest.mark.parametrize("last", [0, 1])
def test_minari_in_hdf5(hdf5, save, numbered, shown, tmp_path, last):
    arrays = {}
    for episode, start in ((10, 30), (2, 0)):
        numbers = np.arange(start, start + 4 + last)
        own = {
            "observations/arm/_index_0": numbers,
            "observations/arm/_index_1": np.column_stack([numbers**2, numbers**3]),
            "observations/even": [np.frombuffer(one, np.uint8) for one in jpegs(numbered([9] * 5))],
            "actions": [1, 0, 0, 2],
            "rewards": [0.0, 0.5, 0.0, 1.0],
            "terminations": [False, False, False, True],
        }
        arrays |= {f"episode_{episode}/{key}": value for key, value in own.items()}
    with h5py.File(hdf5(arrays, "sets/arm-v0/data/main_data.hdf5"), "a") as file:
        for episode, start in ((10, 30), (2, 0)):
            eye = file.create_dataset(
                f"episode_{episode}/observations/eye", (5,), h5py.vlen_dtype("u1")
            )
            for step, one in enumerate(jpegs(numbered(range(start, start + 5)))):
                eye[step] = np.frombuffer(one, np.uint8)
    save("{}", "sets/arm-v0/data/metadata.json")
    for folder in ("sets", "sets/arm-v0", "sets/arm-v0/data/main_data.hdf5"):
        episodes = read(tmp_path / folder, auxiliary="reward")
        assert episodes.ids == ("2", "10")
        assert episodes.layout.states == [f"observation.arm.{k}" for k in ("0", "1.0", "1.1")]
        assert episodes.values[3].tolist() == [3, 9, 27, 2, 1]
        assert shown(episodes.footage[1]) == [9] * 4
        assert shown(episodes.footage[1], -1) == [30, 31, 32, 33]


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_minari_in_arrow(save, numbered, shown, tmp_path, suffix):
    raw = {"type": "Box", "dtype": "uint8", "shape": [16, 24, 3]}
    space = {"type": "Dict", "subspaces": {"raw": raw}}
    save(json.dumps({"observation_space": json.dumps(space)}), "data/metadata.json")
    for episode in (0, 1):
        numbers = np.arange(4) + 10 * episode
        frames = numbered(numbers)
        seen = {"q": numbers[:, None] * 1.0, "raw": frames.reshape(4, -1), "eye": [*jpegs(frames)]}
        part = pl.DataFrame(
            {
                "observations": pl.DataFrame(seen).to_struct(),
                "actions": np.eye(4, 2),
                "rewards": 1.0,
            }
        )
        path = save('{"total_steps": 3}', f"data/{episode}/metadata.json").with_name(
            f"part-0.{suffix}"
        )
        (part.write_ipc if suffix == "arrow" else part.write_parquet)(path)
    episodes = read(tmp_path)
    assert episodes.layout.variables == ["observation.q.0", "action.0", "action.1"]
    assert episodes.values[3:].tolist() == [[10, 1, 0], [11, 0, 1], [12, 0, 0]]
    assert episodes.layout.cameras == ("observation.raw", "observation.eye")
    assert shown(episodes.footage[1]) == shown(episodes.footage[1], -1) == [10, 11, 12]


def test_d4rl_episodes_end_at_terminals_and_timeouts(hdf5):
    step = np.arange(9)
    flat = {"observations": step[:, None], "actions": -step[:, None], "rewards": step}
    episodes = read(hdf5(flat | {"terminals": step == 2, "timeouts": step == 6}))
    assert (episodes.ids, episodes.bounds.tolist()) == (("0", "1", "2"), [0, 3, 7, 9])
    assert episodes.layout.variables == ["observation.0", "action.0"]
    assert read(hdf5(flat), controls="observation").layout.states == ["action.0"]
    assert read(hdf5(flat)).terminated is None
    joint = read(hdf5(flat | {"terminals": step == 2, "episode_terminals": np.isin(step, [2, 6])}))
    for own in episodes, joint:
        assert (list(own.terminated), list(own.truncated)) == ([1, 0, 0], [0, 1, 0])


def test_robomimic(hdf5, numbered, shown):
    step = np.arange(5)
    demo = {"states": np.column_stack([step * 0.05, step**2]), "actions": np.cos(step)[:, None]}
    bare = read(hdf5({f"data/demo_0/{key}": value for key, value in demo.items()}))
    assert (bare.layout.states, bare.layout.interval) == (["state.0"], 0.05)
    assert bare.values[:, 0].tolist() == [0, 1, 4, 9, 16]

    demo |= {"obs/hand": step[:, None], "obs/depth": np.zeros((5, 40, 40, 1)), "dones": step == 4}
    demo |= {"obs/eye": numbered(step), "obs/planes": numbered(step + 9).transpose(0, 3, 1, 2)}
    episodes = read(hdf5({f"data/demo_{k}/{key}": demo[key] for key in demo for k in (10, 9)}))
    assert (episodes.ids, episodes.layout.states) == (("demo_9", "demo_10"), ["observation.hand.0"])
    assert shown(episodes.footage[0]) == [0, 1, 2, 3, 4]
    assert shown(episodes.footage[0], -1) == [9, 10, 11, 12, 13]
    demo["obs/eye"] = numbered(step[:4])
    with pytest.raises(ElsewiseError, match="shorter than episode 'demo_0'"):
        read(hdf5({f"data/demo_0/{key}": value for key, value in demo.items()}))


@pytest.mark.parametrize("kind", ["link", "soft link", "virtual", "raw file"])
def test_data_outside_an_hdf5_file_are_not_followed(hdf5, kind):
    other = str(hdf5({"x": np.ones(4)}, "other.h5"))
    with h5py.File(path := hdf5({"actions": np.ones(4)}), "a") as file:
        if kind == "link":
            file["observations"] = h5py.ExternalLink(other, "x")
        elif kind == "soft link":
            file.update(away=h5py.ExternalLink(other, "/"), observations=h5py.SoftLink("/away/x"))
        elif kind == "virtual":
            layout = h5py.VirtualLayout((4,), float)
            layout[:] = h5py.VirtualSource(other, "x", (4,))
            file.create_virtual_dataset("observations", layout)
        else:
            file.create_dataset("observations", (4,), "u1", external=[(other, 0, 4)])
    with pytest.raises(ElsewiseError, match="never followed"):
        read(path)


def test_huge_unknown_and_cut_off_hdf5_files_are_refused(hdf5):
    with h5py.File(path := hdf5({}), "a") as file:
        file.create_dataset("observations", (10**10, 4), float, chunks=True)
    with pytest.raises(ElsewiseError, match="the limit"):
        read(path)
    with pytest.raises(ElsewiseError, match="holds 'x', which is no known layout"):
        read(hdf5({"x": np.ones(400)}))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ElsewiseError, match=r"set\.hdf5 is not a readable HDF5"):
        read(path)


def test_limits_are_checked_from_shapes_and_from_a_sample_of_episodes(hdf5, monkeypatch):
    for shape, limit in [
        ((9, 6000), "6,000 columns"),
        ((6_000_000, 32, 32, 3), "5,000,000 frames"),
        ((9, 4, 7000, 7000), "7,000 x 7,000 pixels"),
    ]:
        with h5py.File(path := hdf5({}), "a") as file:
            file.create_dataset("observations", shape, "u1", chunks=True)
        with pytest.raises(ElsewiseError, match=limit):
            read(path)
    lengths, seen = np.random.default_rng(0).integers(1, 2000, 10_000), []
    with pytest.raises(ElsewiseError, match="100,000,000 cells"):
        checked_lengths("set", lengths, lambda own: seen.append(own) or own, 13, False)
    assert len(seen) < 1000
    monkeypatch.setattr(
        "elsewise.recordings.robots.runs.check_size", lambda _, n, k: seen.append(n)
    )
    assert checked_lengths("set", lengths, int, 1, False) == lengths.tolist()
    assert seen[-2] < seen[-1] == lengths.sum()


def test_an_hdf5_file_among_tables_is_skipped(hdf5, save, tmp_path):
    hdf5({"weights": np.ones(3)})
    assert read(save("x\n1\n3\n").parent).values.tolist() == [[1], [3]]


def test_causalverse(save, clip, shown, tmp_path):
    for key, start, gravity in (("a_1", 0, -9.8), ("b_2", 20, -1.6)):
        save(json.dumps({"Global": {"Scene": {"gravity": gravity}}}), f"meta/{key}_meta.json")
        np.savez(tmp_path / f"meta/{key}.npz", position=np.arange(24.0).reshape(2, 4, 3) + start)
        for view in ("front_color", "front_depth", "eye_in_hand"):
            clip(range(start, start + 4), f"video/{key}_{view}.mp4")
    episodes = read(tmp_path, auxiliary="Scene.gravity")
    assert (episodes.ids, episodes.layout.cameras) == (("a_1", "b_2"), ("eye_in_hand", "front"))
    assert (episodes.values[:, 0].tolist(), episodes.layout.states) == ([-9.8] * 4 + [-1.6] * 4, [])
    assert (shown(episodes.footage[1]), episodes.layout.interval) == ([20, 21, 22, 23], 0.1)
    assert read(tmp_path, camera="none").values[1].tolist() == [3, 4, 5, 15, 16, 17]
    clip(range(3), "video/b_2_front_color.mp4")
    with pytest.raises(ElsewiseError, match=r"front_color\.mp4 is shorter than episode 'b_2'"):
        read(tmp_path)


@outside
@pytest.mark.parametrize(
    ("name", "episodes", "rows", "states", "controls", "size"),
    [
        ("robots/lerobot_v20_gr1_sim", 5, 2096, 44, 44, (256, 256)),
        ("robots/lerobot_v3_droid", 1, 722, 8, 2, (360, 640)),
        ("robots/minari_door_human", 25, 6729, 39, 28, None),
        ("robots/robosuite_lift", 3, 1384, 31, 7, None),
        ("robots/bridge_steps", 25, 250, 14, 0, (64, 64)),
        ("videos/blocktower_real", 15, 300, 0, 0, (160, 160)),
        ("videos/pendulum/redapple.mov", 1, 1299, 0, 0, (360, 640)),
        ("videos/awkward/apple_variable_rate_321x181.mp4", 1, 177, 0, 0, (181, 321)),
        ("videos/awkward/iphone14_hevc10bit_rotated_black.mov", 1, 40, 0, 0, (1920, 1080)),
        ("videos/awkward/screen_nonsquare_pixels.mp4", 1, 46, 0, 0, (1080, 1920)),
        ("videos/awkward/screen_rotated_8.8fps.mp4", 1, 44, 0, 0, (640, 480)),
        ("videos/awkward/towers_1000x200.gif", 1, 20, 0, 0, (200, 1000)),
    ],
)
def test_outside_recordings(name, episodes, rows, states, controls, size):
    found = read(DATA / name)
    assert (len(found), len(found.values), found.after_pause.any()) == (episodes, rows, False)
    assert (len(found.layout.states), len(found.layout.controls)) == (states, controls)
    assert {footage.size for footage in found.footage} == ({size} if size else set())
    assert all(next(footage.frames((6, 8))).shape == (6, 8, 3) for footage in found.footage[:1])
    if states:
        edges = fit(found, graph_only=True).graph(all=True).table
        assert (edges["kind"] != "controller").sum() == states * (states + controls)


@outside
def test_the_pendulum_obeys_its_law_from_row_to_row():
    episodes = read(DATA / "robots/d4rl_like_pendulum")
    _, sine, speed, torque = episodes.values.T
    expected = np.clip(speed + 0.75 * sine + 0.15 * torque, -8, 8)
    later = np.flatnonzero(episodes.run_lengths >= 2)
    np.testing.assert_allclose(speed[later], expected[later - 1], atol=1e-4)


@outside
def test_the_manuals_recipe_for_droid(monkeypatch):
    (recipe,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/robots.md").read_text(), re.DOTALL)
    monkeypatch.chdir(DATA / "robots")
    exec(recipe, scope := {})
    episodes = scope["episodes"]
    recorded = json.loads(Path("droid/annotation/train/2.json").read_text())
    rows = episodes.values[episodes.rows(episodes.ids.index("2"))]
    assert (len(episodes), len(episodes.footage), episodes.layout.interval) == (11, 11, 0.2)
    np.testing.assert_allclose(rows[:, :3], np.array(recorded["states"])[:, :3], atol=1e-6)
    np.testing.assert_allclose(rows[:, 6:], recorded["action.joint_velocity"][::3])
