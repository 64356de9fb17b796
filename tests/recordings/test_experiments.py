import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elsewise.core.errors import ElsewiseError
from elsewise.recordings import read, read_like
from elsewise.recordings.video.experiments import paired

# No reader would accept these bytes as a table, an array or a video.
JUNK = b"\x00\xff"
TRUTH = ["do_op.txt", "COLORS.txt", "confounders.npy", "ab/states.npy", "cd/states.npy"]
TRUTH += ["cd/counterfactual_cubes.txt", "ab/depth.mp4", "cd/depth.mp4", "cd/segmentation.mp4"]


@pytest.fixture
def runs(tmp_path, clip):
    """Three experiments as the authors write them. The first frames show 2, 3, 10, 11, 20, 21."""
    for number in (2, 10, 20):
        clip(range(number, number + 3), f"runs/{number}/ab/rgb.mp4", codec="mpeg4")
        clip(range(number + 1, number + 4), f"runs/{number}/cd/rgb.mp4", codec="mpeg4")
        for name in TRUTH:
            (tmp_path / f"runs/{number}/{name}").write_bytes(JUNK)
    (tmp_path / "runs/truth").mkdir()
    (tmp_path / "runs/truth/centres.npz").write_bytes(JUNK)
    return tmp_path / "runs"


def test_only_the_colour_videos_are_read(runs, shown):
    episodes = read(runs)
    assert episodes.ids == ("2/ab", "2/cd", "10/ab", "10/cd", "20/ab", "20/cd")
    assert [shown(footage)[0] for footage in episodes.footage] == [2, 3, 10, 11, 20, 21]
    assert list(episodes.pairs) == [(0, 1), (2, 3), (4, 5)]
    assert episodes.layout.columns == episodes.warnings == ()
    assert episodes.layout.interval == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("part", "ids"),
    [
        ("10", ("10/ab", "10/cd")),
        ("10/cd", ("10/cd",)),
        ("10/ab/rgb.mp4", ("10/ab",)),
        ("10/ab/..", ("10/ab", "10/cd")),
    ],
)
def test_a_part_is_named_as_in_the_whole(runs, part, ids):
    for episodes in (read(runs / part), read_like(read(runs).layout, runs / part)):
        assert (episodes.ids, episodes.warnings) == (ids, ())


def test_the_working_folder_has_a_name_too(runs, monkeypatch):
    monkeypatch.chdir(runs / "2/ab")
    assert read(".").ids == read("rgb.mp4").ids == ("2/ab",)


def test_like_names_take_their_folders(runs, tmp_path):
    for part in ("train", "test"):
        shutil.copytree(runs / "2", tmp_path / "sets" / part / "2")
    (tmp_path / "sets/train.txt").write_text("2\n")
    episodes = read(tmp_path / "sets")
    assert episodes.ids == ("test/2/ab", "test/2/cd", "train/2/ab", "train/2/cd")
    assert list(episodes.pairs) == [(0, 1), (2, 3)]
    assert "skipped as not recordings: 'train.txt'" in episodes.warnings[0]


def test_a_users_own_runs_need_no_truth_and_no_set_names(clip, tmp_path):
    for name in ("ab/AB/take 1.MOV", "ab/Cd/x.mkv", "tall/ab/a.mp4", "tall/cd/a.avi", "intro.mp4"):
        clip(range(3), f"own/{name}")
    (tmp_path / "own/ab/notes.txt").write_bytes(JUNK)
    (tmp_path / "own/tall/ab/._a.mp4").write_bytes(JUNK)
    episodes = read(tmp_path / "own")
    assert episodes.ids == ("ab/ab", "ab/cd", "intro", "tall/ab", "tall/cd")
    assert list(episodes.pairs) == [(0, 1), (3, 4)]


def test_half_an_experiment_is_a_plain_clip(runs):
    shutil.rmtree(runs / "2/ab")
    for half in ("ab", "cd"):
        for video in (runs / "20" / half).glob("*.mp4"):
            video.unlink()
    episodes = read(runs)
    assert episodes.ids == ("2/cd", "10/ab", "10/cd")
    assert list(episodes.pairs) == [(1, 2)]
    (warning,) = episodes.warnings
    assert "plain clips" in warning and "'2/cd'" in warning


def test_several_videos_in_a_half_are_not_guessed_at(clip, tmp_path):
    for name in ("ab/left.mp4", "ab/right.mp4", "cd/front.mp4"):
        clip(range(3), f"own/tower/{name}")
    episodes = read(tmp_path / "own")
    assert episodes.ids == ("left", "right", "front")
    assert "several videos: 'tower'" in episodes.warnings[0]


def test_a_folder_that_is_merely_called_cd_is_read_as_any_other(clip, save, tmp_path):
    video = clip(range(3), "album/CD/song.mp4")
    assert (read(video).ids, read(video).warnings) == (("song",), ())
    save("level\n1\n2\n4\n", "album/CD/song.txt")
    assert read(tmp_path / "album").values.ravel().tolist() == [1, 2, 4]


def test_a_cut_off_half_is_refused_by_name(runs):
    video = runs / "10/cd/rgb.mp4"
    video.write_bytes(video.read_bytes()[:200])
    with pytest.raises(ElsewiseError, match=r"10/cd/rgb\.mp4 is not a readable video"):
        read(runs)


@given(st.permutations(["1/ab", "1/cd", "a/1/ab", "a/1/cd", "2/ab", "3/cd", "1", "1/abc"]))
def test_twins_are_found_in_any_order(ids):
    pairs = sorted((ids[observed], ids[changed]) for observed, changed in paired(ids))
    assert pairs == [("1/ab", "1/cd"), ("a/1/ab", "a/1/cd")]
