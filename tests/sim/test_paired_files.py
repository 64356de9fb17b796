import errno
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import elsewise
from elsewise.cli import main
from elsewise.core.errors import ElsewiseError, ElsewiseWarning
from elsewise.core.locking import claim
from elsewise.sim.worlds import (
    PAIRED_WORLDS,
    Collision,
    holds_experiments,
    read_experiments,
    write_experiments,
)
from elsewise.sim.worlds.paired import writing

pytestmark = pytest.mark.slow

SMALL = {"episodes": 2, "steps": 2, "size": 16}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def painted(path):
    """Return which pixels are red, green, blue and yellow, as (time, colour, height, width)."""
    with av.open(path) as video:
        assert video.streams.video[0].average_rate == 25
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    red, green, blue = np.moveaxis(frames / frames.max(axis=-1, keepdims=True) > 0.6, -1, 0)
    colours = [
        red & ~green & ~blue,
        ~red & green & ~blue,
        ~red & ~green & blue,
        red & green & ~blue,
    ]
    return np.stack(colours, axis=1)


@pytest.fixture(scope="module")
def recorded(opengl, tmp_path_factory):
    return elsewise.simulate("collision", out=tmp_path_factory.mktemp("pairs"), **SMALL)


@pytest.fixture
def pairs(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "pairs")


@pytest.fixture
def theirs(tmp_path):
    """Lay out experiments as the benchmark's authors do."""
    told = {
        "0_10": "Moving ball\nRotate cylinder from up to down",
        "0_2": "Moving cylinder\nMove the cylinder of -0.41 in the z direction",
        "0_1": "Remove the blue cube",
    }
    for name, sentence in told.items():
        for run in ("ab", "cd"):
            (tmp_path / name / run).mkdir(parents=True)
            np.save(tmp_path / name / run / "states.npy", np.full((5, 2, 13), ord(run[0]) / 2))
        np.save(tmp_path / name / "confounders.npy", [10, 1])
        (tmp_path / name / "do_op.txt").write_text(sentence)
        (tmp_path / name / "COLORS.txt").write_text("['red', 'blue']")
    return tmp_path


def test_the_command_writes_the_benchmarks_layout(opengl, tmp_path, capsys):
    flags = ["--episodes", "1", "--steps", "3", "--size", "32", "--out", str(tmp_path)]
    main(["simulate", "Collision", *flags, "--resume"])
    told = capsys.readouterr().err
    assert "the first 3 may not reveal the masses" in told
    assert "--perception keypoints" in told
    runs = {f"0/{run}/{name}" for run in ("ab", "cd") for name in ("rgb.mp4", "states.npy")}
    others = {"0/confounders.npy", "0/do_op.txt", "truth/experiments.json"}
    assert set(contents(tmp_path)) == runs | others
    assert names(tmp_path) == ["0", "truth"]
    assert painted(tmp_path / "0/cd/rgb.mp4").shape == (3, 4, 32, 32)
    assert list(elsewise.read(tmp_path).ids) == ["0/ab", "0/cd"]


@pytest.mark.parametrize(
    ("name", "seed", "kind", "pixels"),
    [("balls", 5, "remove", 0.3), ("collision", 0, "shift", 0.6), ("blocktower", 0, "remove", 1.5)],
)
def test_centres_are_where_the_video_shows_the_objects(opengl, tmp_path, name, seed, kind, pixels):
    write_experiments(PAIRED_WORLDS[name](), tmp_path, 1, seed, filtered=False)
    [experiment] = read_experiments(tmp_path)
    assert experiment.kind == kind
    for run, centres in experiment.centres.items():
        masks = painted(tmp_path / "0" / run / "rgb.mp4")[:, : len(experiment.masses)]
        areas, present = masks.sum(axis=(2, 3)), experiment.states[run].any(axis=(0, 2))
        assert (~present).sum() == (run == "cd" and kind == "remove")
        assert np.isnan(centres[:, ~present]).all()
        # Where red meets green, a few pixels look yellow.
        assert areas[:, ~present].max(initial=0) < 20
        assert np.sqrt(np.median(areas[:, present]) / np.pi) == pytest.approx(
            experiment.radius, 0.2
        )
        sums = np.einsum("tohw,ahw->toa", masks, np.indices((64, 64))[::-1] + 0.5)
        errors = np.linalg.norm(sums / np.maximum(areas, 1)[..., None] - centres, axis=-1)
        assert np.nanmedian(errors) < pixels


def test_states_have_w_last_and_spin_about_the_worlds_axes(mujoco, tmp_path):
    write_experiments(Collision(), tmp_path, 2, filmed=False)
    states = np.concatenate([each.states["ab"] for each in read_experiments(tmp_path)], axis=1)
    assert not list(tmp_path.rglob("*.mp4"))
    after, before = (
        Rotation.from_quat(part.reshape(-1, 4))
        for part in (states[1:, :, 3:7], states[:-1, :, 3:7])
    )
    rates = np.hstack(
        [np.diff(states[..., :3], axis=0).reshape(-1, 3), (after * before.inv()).as_rotvec()]
    )
    stored = ((states[1:] + states[:-1]) / 2)[..., 7:].reshape(-1, 6)
    assert np.abs(stored).mean() > 0.2
    assert np.quantile(np.abs(25 * rates - stored), 0.9) < 0.1


def test_workers_breaks_and_growth_do_not_change_the_result(opengl, tmp_path, monkeypatch):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "from elsewise.sim.worlds import Collision, paired, write_experiments\n"
        "paired.writing._BATCH = 2\n"
        "write_experiments(Collision(), 'parallel', 3, steps=2, size=16)\n"
    )
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, capture_output=True)

    def fill_disk(frames, path, rate, quality):
        raise OSError(errno.ENOSPC, "No space left on device")

    out = elsewise.simulate("collision", out=tmp_path / "serial", **SMALL)
    kept = (out / "0/ab/rgb.mp4").stat().st_mtime_ns
    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_video", fill_disk)
        with pytest.raises(ElsewiseError, match=r"No space left.*`resume=True`"):
            elsewise.simulate("collision", out=out, resume=True, **SMALL | {"episodes": 3})
    assert names(out) == ["0", "1", "truth"]
    (out / "1/cd/rgb.mp4").unlink()
    elsewise.simulate("collision", out=out, resume=True, **SMALL | {"episodes": 3})
    assert (out / "0/ab/rgb.mp4").stat().st_mtime_ns == kept
    assert contents(out) == contents(tmp_path / "parallel")
    assert names(out) == ["0", "1", "2", "truth"]


@pytest.mark.parametrize(
    ("world", "options", "message"),
    [
        ("collision", {}, "already holds truth"),
        ("collision", {"resume": True, "seed": 1}, r"started with `seed=0` \(not 1\)"),
        ("collision", {"resume": True, "size": 32}, r"`size=16` \(not 32\)"),
        ("collision", {"resume": True, "episodes": 1}, r"`episodes=2` \(not 1\)"),
        ("balls", {"resume": True}, r"the world collision \(not balls\)"),
        ("balls", {"resume": True, "overwrite": True}, "Pass one of them"),
        ("balls", {"overwrite": True, "system_seed": 2}, "`system_seed` has nothing to pick"),
        ("balls", {"overwrite": True, "size": 33}, "`size` must be even"),
        ("balls", {"overwrite": True, "size": 10**5}, "`size` must be at most 1,024"),
        ("balls", {"overwrite": True, "steps": 1}, "`steps` must be at least 2"),
        ("balls", {"overwrite": True, "episodes": 10**9}, "`episodes` must be at most"),
        ("balls", {"overwrite": True, "seed": -1}, "`seed` must be at least 0"),
        ("fall", {"overwrite": True}, "`size` serves only 'blocktower', 'balls', 'collision'"),
        ("wind", {"resume": True, "size": None}, "`resume=True` serves only"),
    ],
)
def test_a_refusal_leaves_the_recording_alone(recorded, world, options, message):
    before = contents(recorded)
    with pytest.raises(ElsewiseError, match=message):
        elsewise.simulate(world, out=recorded, **SMALL | options)
    assert contents(recorded) == before
    assert names(recorded) == ["0", "1", "truth"]


def test_two_simulations_do_not_share_a_folder(pairs):
    with claim(pairs), pytest.raises(ElsewiseError, match="or simulation is writing"):
        elsewise.simulate("collision", out=pairs, resume=True, **SMALL)


def test_overwriting_removes_earlier_simulations_and_nothing_else(pairs):
    mine = {"notes.txt": b"a", "1/ab/notes.txt": b"b", "2/ab/rgb.mp4": b"c"}
    for name, content in mine.items():
        (pairs / name).parent.mkdir(parents=True, exist_ok=True)
        (pairs / name).write_bytes(content)
    before = contents(pairs)
    with pytest.raises(ElsewiseError, match=r"notes\.txt is not from an earlier simulation"):
        elsewise.simulate("collision", out=pairs, overwrite=True, **SMALL)
    assert contents(pairs) == before

    elsewise.simulate("mixture", out=pairs, episodes=1, steps=5, overwrite=True)
    assert not holds_experiments(pairs)
    assert names(pairs) == ["1", "2", "data.csv", "notes.txt", "truth"]
    for seed in (1, 0):
        elsewise.simulate(
            "collision", out=pairs, overwrite=True, seed=seed, **SMALL | {"episodes": 1}
        )
    after = contents(pairs)
    assert after.pop("truth/experiments.json")
    assert after == mine | {name: before[name] for name in before if name.startswith("0/")}


def test_a_linked_experiment_is_not_followed(pairs, tmp_path):
    (pairs / "1").rename(tmp_path / "kept")
    (pairs / "1").symlink_to(tmp_path / "kept")
    write_experiments(Collision(), pairs, 1, filmed=False)
    assert len(contents(tmp_path / "kept")) == 6


def test_a_short_recording_warns(mujoco, tmp_path):
    with pytest.warns(ElsewiseWarning, match="Pass `steps=50` or more"):
        write_experiments(Collision(), tmp_path, 1, steps=10, filmed=False)


def test_an_object_outside_the_picture_has_no_centre(pairs):
    states = np.load(pairs / "0/ab/states.npy")
    states[1, 0, 0], states[1, 1, 1:3] = 9, (-20, 30)
    np.save(pairs / "0/ab/states.npy", states)
    centres = read_experiments(pairs)[0].centres["ab"]
    assert np.isfinite(centres[0]).all()
    assert np.isnan(centres[1]).all()


def test_the_authors_folders_open(theirs):
    assert holds_experiments(theirs)
    experiments = read_experiments(theirs)
    kinds = [(each.name, each.kind) for each in experiments]
    assert kinds == [("0_1", "remove"), ("0_2", "shift"), ("0_10", "rotate")]
    first = experiments[0]
    assert (first.masses.tolist(), first.centres, first.radius) == ([10, 1], None, None)
    assert [first.states[run].mean() for run in ("ab", "cd")] == [48.5, 49.5]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("confounders.npy", None, "it is missing"),
        ("confounders.npy", np.array([{}, {}]), "Python objects"),
        ("confounders.npy", np.array([0, 1]), "one positive mass"),
        ("cd/states.npy", np.zeros((5, 3, 13)), r"not \(frames, 2, 13\)"),
        ("cd/states.npy", np.full((5, 2, 13), np.nan), "finite numbers"),
        ("ab/states.npy", b"", "EOF"),
        ("do_op.txt", b"Moving ball", "none of Remove, Move and Rotate"),
    ],
)
def test_a_damaged_experiment_is_named(theirs, name, content, reason):
    path = theirs / "0_2" / name
    path.unlink()
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(ElsewiseError, match=f"0_2.{name}: .*{reason}"):
        read_experiments(theirs)


def test_other_folders_hold_no_experiments(tmp_path):
    (tmp_path / "data.csv").write_text("x\n1\n")
    for folder in (tmp_path, tmp_path / "data.csv", tmp_path / "absent"):
        assert not holds_experiments(folder)
        with pytest.raises(ElsewiseError, match="holds no experiment"):
            read_experiments(folder)
