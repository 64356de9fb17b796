"""The table of controls and auxiliary values that goes with videos."""

import numpy as np
import polars as pl
import pytest

from elsewise import ElsewiseError
from elsewise.recordings import read, read_like


def said(episodes, words):
    return any(words in warning for warning in episodes.warnings)


@pytest.fixture
def simulated(clip, save, tmp_path):
    """Episodes 2 and 10, in which the control is the number of the frame."""
    rows = [f"{e},{k / 10},{e + k},g{e}" for e in (10, 2) for k in range(6)]
    save("\n".join(["episode,time,push,gravity", *reversed(rows)]), "run/data.csv")
    save("junk", "run/truth/2.mp4")
    for episode in (2, 10):
        clip(range(episode, episode + 6), f"run/videos/{episode}.mp4")
    return tmp_path / "run"


def test_a_folder_of_videos_and_their_table(simulated, shown):
    episodes = read(simulated, controls="push", auxiliary="gravity")
    assert (episodes.ids, episodes.layout.states) == (("2", "10"), [])
    assert (episodes.layout.cameras, episodes.layout.interval) == (("video",), 0.1)
    seen = [number for footage in episodes.footage for number in shown(footage)]
    assert seen == episodes.values[:, 0].tolist() == [*range(2, 8), *range(10, 16)]
    assert episodes.values[:, 1].tolist() == [0] * 6 + [1] * 6


def test_resampling_keeps_controls_with_their_frames(simulated, shown):
    episodes = read(simulated, controls="push", resample=3.5)
    assert shown(episodes.footage[0]) == episodes.values[:2, 0].tolist() == [2, 5]
    again = read_like(episodes.layout, simulated)
    assert [shown(footage) for footage in again.footage] == [[2, 5], [10, 13]]
    bare = read_like(episodes.layout, simulated / "videos", need_controls=False)
    assert np.isnan(bare.values).all() and shown(bare.footage[1]) == [10, 13]


@pytest.mark.parametrize(
    ("heading", "labels", "stems"),
    [
        ("episode", ["7", "10"], ["007", "010"]),
        ("episode", ["7", "10"], ["episode_007", "episode_10"]),
        ("episode", ["episode_7", "episode_10"], ["7", "10"]),
        ("episode", ["Left", "RIGHT"], ["left", "right"]),
        ("episode", ["1", "2"], ["1/cam", "2/cam"]),
        ("file", ["clips/a.mp4", "clips/b.mp4"], ["a", "b"]),
    ],
)
def test_one_row_per_episode_is_matched_by_name(clip, save, heading, labels, stems):
    videos = [clip(range(3), f"{stem}.mp4") for stem in stems]
    table = save(f"{heading},mass\n{labels[1]},2.5\n{labels[0]},1.5\n")
    assert read(videos, table, auxiliary="mass").values[:, 0].tolist() == [1.5] * 3 + [2.5] * 3


@pytest.mark.parametrize("names", [("{}.mp4", "{}.csv"), ("{}/video.mp4", "{}/log.csv")])
def test_one_table_per_video(clip, save, tmp_path, names):
    for run, text in (("a", "u\n1\n2\n3\n"), ("b", "u\n7\n")):
        clip(range(3), names[0].format(run))
        save(text, names[1].format(run))
    episodes = read(tmp_path, controls="u")
    assert (episodes.ids, episodes.values[:, 0].tolist()) == (("a", "b"), [1, 2, 3, 7, 7, 7])


@pytest.mark.parametrize(
    ("clock", "scale", "start"), [("time", 1, 0), ("time_ms", 1000, 0), ("time", 1, 1.7e9)]
)
def test_a_faster_log_is_aligned_by_time(clip, clock, scale, start):
    times = np.arange(25) * 0.04
    table = {clock: start + times * scale, "u": np.arange(25), "x": 3 * times}
    episodes = read(clip(range(10)), table, controls="u")
    np.testing.assert_allclose(episodes.values[:, 0], 0.3 * np.arange(10), atol=1e-5)
    assert episodes.values[:, 1].tolist() == [0, 2, 5, 7, 10, 12, 15, 17, 20, 22]
    assert episodes.layout.interval == 0.1


def test_changes_are_held_from_their_time_or_frame(clip, save):
    video = clip(range(8), rate=2)
    for text in ("time,u\n1,5\n3,6\n", "frame,u\n2,5\n6,6\n"):
        values = read(video, save(text), controls="u").values[:, 0]
        np.testing.assert_array_equal(values, [np.nan, np.nan, 5, 5, 5, 5, 6, 6])


def test_a_log_beside_slow_motion_counts_true_time(clip):
    video, table = clip(range(8)), {"time": [0, 0.02, 0.04, 0.06], "u": [1, 2, 3, 4]}
    first = read(video, table, controls="u", fps=100)
    for episodes in (first, read_like(first.layout, video, table)):
        assert episodes.values[:, 0].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]


def test_a_pause_in_the_log_of_an_unbroken_video(clip):
    table = {"time": np.arange(12) / 10 + 60 * (np.arange(12) >= 7), "u": np.arange(12)}
    episodes = read(clip(range(12)), table, controls="u")
    assert (np.flatnonzero(episodes.after_pause).tolist(), episodes.layout.interval) == ([7], 0.1)


def test_a_video_shorter_than_its_table_or_missing_is_named(simulated, clip):
    path = clip(range(5), "run/videos/10.mp4")
    with pytest.raises(ElsewiseError, match=r"10\.mp4 is shorter than episode '10'"):
        read(simulated)
    path.unlink()
    with pytest.raises(ElsewiseError, match=r"no video for these episodes of .*: '10'"):
        read(simulated, controls="push")


@pytest.mark.parametrize(
    ("rows", "message"), [(9, "6 frames for 9 rows"), (3, "add a time column")]
)
def test_rows_without_times_must_fit(clip, rows, message):
    with pytest.raises(ElsewiseError, match=message):
        read(clip(range(6)), {"u": np.arange(rows)}, controls="u")


def test_unrelated_videos_and_plots_leave_tables_as_they_were(clip, save, tmp_path):
    table = save("time,x\n0,1\n1,4\n2,2\n3,5\n", "lab/lab.csv")
    for add in (
        lambda: [save("junk", f"lab/{name}.png") for name in "ab"],
        lambda: clip(range(9), "lab/demo.mp4"),
        lambda: save("junk", "lab/broken.mp4"),
    ):
        add()
        episodes = read(table.parent)
        assert episodes.layout == read(table).layout and not episodes.footage
        assert said(episodes, "do not seem to go with the tables")


def test_a_lone_video_as_long_as_the_table_beside_it_is_used(clip, save, tmp_path):
    save("x\n1\n4\n2\n")
    clip(range(3))
    assert len(read(tmp_path).footage[0]) == 3
    assert read(tmp_path, camera="none").footage == ()


def test_new_recordings_for_a_model_of_video(simulated, clip, shown):
    layout = read(simulated, controls="push", auxiliary="gravity").layout
    one = read_like(layout, simulated / "videos/10.mp4", simulated / "data.csv")
    assert (one.layout, one.ids, one.values[0].tolist()) == (layout, ("10",), [10, 1])
    assert said(one, "no video: episodes '2'")

    video = clip(range(4), "new.mp4", rate=20)
    bare = read_like(layout, video, need_controls=False)
    assert np.isnan(bare.values).all() and shown(bare.footage[0]) == [0, 1, 2, 3]
    assert said(bare, "sampling interval is 0.1")
    unseen = read_like(layout, video, {"push": [1], "gravity": ["moon"]})
    np.testing.assert_array_equal(unseen.values, [[1, np.nan]] * 4)
    with pytest.raises(ElsewiseError, match="needs the control 'push'"):
        read_like(layout, video)
    with pytest.raises(ElsewiseError, match="fitted on video"):
        read_like(layout, simulated / "data.csv")


def test_a_model_of_columns_reads_no_frames(simulated):
    layout = read(simulated / "data.csv").layout
    assert read_like(layout, simulated).footage == ()
    with pytest.raises(ElsewiseError, match="fitted on columns"):
        read_like(layout, simulated / "videos")


def test_ready_episodes_keep_their_footage(simulated, shown):
    first = read(simulated, controls="push", auxiliary="gravity")
    bare = read(simulated / "videos")
    for episodes in (
        read(first, ignore="gravity"),
        read(first.select([0]), first.select([1])),
        read_like(bare.layout, first),
        read_like(first.layout, bare, need_controls=False),
    ):
        assert (episodes.ids, episodes.layout.interval) == (("2", "10"), 0.1)
        assert shown(episodes.footage[1]) == [*range(10, 16)]
    assert shown(read(bare, resample=5).footage[0]) == [2, 4, 6]


def test_an_auxiliary_may_hold_hundreds_of_labels():
    table = pl.DataFrame({"x": np.sin(np.arange(600)), "task": [f"t{k // 2}" for k in range(600)]})
    assert read(table, auxiliary="task").values[:, 1].tolist() == [k // 2 for k in range(600)]
