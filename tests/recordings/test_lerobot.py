"""LeRobot data sets. In each, the first state is the number of the row's frame."""

import io
import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

from elsewise import ElsewiseError
from elsewise.recordings import read, read_like

TOP, WRIST = "observation.images.top", "observation.images.wrist"


def rows(episode, numbers):
    steps = np.arange(len(numbers))
    return pl.DataFrame(
        {
            "observation.state": [[float(k), np.sin(k)] for k in numbers],
            "action": np.column_stack([np.cos(numbers), np.cos(3 * steps)]),
            "timestamp": (steps / 10).astype(np.float32),
            "frame_index": steps,
            "episode_index": episode,
            "task_index": episode,
            "next.reward": steps / 2,
            "next.done": steps == steps[-1],
        }
    )


@pytest.fixture
def store(tmp_path, save):
    """Describe a data set with wrong templates, and return a writer of its Parquet files."""
    features = {
        TOP: {"dtype": "video"},
        WRIST: {"dtype": "video"},
        "observation.state": {"dtype": "float32", "names": None},
        "action": {"dtype": "float32", "names": {"motors": ["elbow.pos", "gripper.pos"]}},
    }
    info = {"fps": 10, "features": features, "data_path": "{x}", "video_path": "../{y}.mp4"}
    save(json.dumps(info), "meta/info.json")
    return lambda frame, name: frame.write_parquet(tmp_path / name, mkdir=True)


def assert_in_step(episodes, shown, column=0):
    seen = [number for footage in episodes.footage for number in shown(footage, column)]
    assert seen == episodes.values[:, 0].tolist()


def test_v2(store, save, clip, shown, tmp_path):
    save(
        '{"task_index": 0, "task": "push"}\n{"task_index": 1, "task": "lift"}\n', "meta/tasks.jsonl"
    )
    for episode, numbers in enumerate([range(5), range(20, 27)]):
        store(rows(episode, numbers), f"data/chunk-000/episode_{episode:06d}.parquet")
        clip(numbers, f"videos/chunk-000/{TOP}/episode_{episode:06d}.mp4")
    episodes = read(tmp_path, auxiliary="reward,task")
    layout = episodes.layout
    assert layout.states == ["observation.state.0", "observation.state.1"]
    assert layout.controls == ["action.elbow.pos", "action.gripper.pos"]
    assert (episodes.ids, layout.cameras, round(layout.interval, 6)) == (("0", "1"), (TOP,), 0.1)
    assert episodes.values[6, -2:].tolist() == [0.5, layout.columns[-1].categories.index("lift")]
    assert f"no frames of: '{WRIST}'" in episodes.warnings[0]
    assert_in_step(episodes, shown)
    assert_in_step(read_like(layout, tmp_path), shown)
    assert read(tmp_path, controls="action.1").layout.controls == ["action.1"]
    with pytest.raises(ElsewiseError, match=f"no video from '{WRIST}'"):
        read(tmp_path, camera="wrist")

    video = clip(range(6), f"videos/chunk-000/{TOP}/episode_000001.mp4")
    with pytest.raises(ElsewiseError, match=r"000001\.mp4 is shorter than episode '1'"):
        read(tmp_path)
    video.unlink()
    with pytest.raises(ElsewiseError, match="for episodes '1'"):
        read(tmp_path)
    # A model of the bare Parquet files knows the columns by position, and needs no video.
    plain = read(tmp_path / "data", controls="action")
    np.testing.assert_array_equal(read_like(plain.layout, tmp_path).values, plain.values)


@pytest.mark.parametrize("placed", [True, False])
def test_v3_episodes_share_files(store, clip, shown, tmp_path, placed):
    spans = [range(25), range(25, 48), range(48, 59)]
    store(pl.concat(rows(*pair) for pair in enumerate(spans)), "data/chunk-000/file-000.parquet")
    store(
        pl.DataFrame({"task_index": [0, 1, 2], "__index_level_0__": [*"abc"]}), "meta/tasks.parquet"
    )
    places = {"episode_index": [0, 1, 2]}
    for camera in (TOP, WRIST):
        clip(range(59), f"videos/{camera}/chunk-000/file-000.mp4", g="7")
    if placed:
        clip(range(48, 59), f"videos/{WRIST}/chunk-000/file-001.mp4")
        for camera, files, starts in (
            (TOP, [0, 0, 0], [0, 2.5, 4.8]),
            (WRIST, [0, 0, 1], [0, 2.5, 0]),
        ):
            own = {"chunk_index": 0, "file_index": files, "from_timestamp": starts}
            places |= {f"videos/{camera}/{key}": values for key, values in own.items()}
    store(pl.DataFrame(places, strict=False), "meta/episodes/chunk-000/file-000.parquet")
    episodes = read(tmp_path, auxiliary="task")
    assert (episodes.layout.cameras, episodes.footage[0].size) == ((TOP, WRIST), (16, 48))
    assert episodes.layout.columns[-1].categories == ("a", "b", "c")
    assert_in_step(episodes, shown, 0)
    assert_in_step(episodes, shown, -1)


@pytest.mark.parametrize("step", [0.092, 0.104])
@pytest.mark.parametrize("places", ["video", "starts only", "last frames", "rows"])
def test_row_k_shows_frame_k_when_the_counts_agree(store, clip, shown, tmp_path, step, places):
    spans = [range(25), range(25, 48), range(48, 59)]
    both = pl.concat(rows(*pair) for pair in enumerate(spans))
    store(
        both.with_columns(timestamp=both["frame_index"] * step), "data/chunk-000/file-000.parquet"
    )
    clip(range(59), f"videos/{TOP}/chunk-000/file-000.mp4")
    edges = np.array([0, 25, 48, 59]) * (step if places == "rows" else 0.1)
    own = {"from_timestamp": edges[:-1], "chunk_index": 0, "file_index": 0}
    if places != "starts only":
        own["to_timestamp"] = edges[1:] - 0.1 * (places == "last frames")
    named = {f"videos/{TOP}/{key}": values for key, values in own.items()}
    store(pl.DataFrame({"episode_index": [0, 1, 2]} | named), "meta/episodes/chunk-000/a.parquet")
    assert_in_step(read(tmp_path), shown)


def test_rows_that_skip_frames_go_by_time(store, clip, shown, tmp_path):
    sparse = rows(0, range(0, 20, 2)).with_columns(pl.col("timestamp") * 2)
    store(sparse, "data/chunk-000/episode_000000.parquet")
    clip(range(20), f"videos/chunk-000/{TOP}/episode_000000.mp4")
    assert_in_step(read(tmp_path), shown)


def test_labels_and_flags_are_no_states(store, tmp_path):
    step = np.arange(6)
    labels = {
        "annotation.human.validity": [[k] for k in step % 3],
        "annotations.progress": np.sqrt(step),
        "intervention": step % 2 == 0,
        "observation.is_intervention": [[float(k % 2)] for k in step],
        "action.intervened": step > 3,
        "complementary_info.discrete_penalty": np.sin(step),
        "operator": step % 4,
        "valid": (step > 1) * 1.0,
        "language_persistent": [[{"role": "user", "timestamp": k / 7}] for k in step**2],
    }
    measured = {"observation.contact": step % 3 == 0, "force": np.cos(2 * step)}
    frame = rows(0, step).hstack(pl.DataFrame(labels | measured))
    store(frame, "data/chunk-000/episode_000000.parquet")
    layout = read(tmp_path).layout
    assert layout.states == ["observation.state.0", "observation.state.1", *measured]
    assert layout.controls == ["action.elbow.pos", "action.gripper.pos"]
    assert read(tmp_path, auxiliary="intervention").values[:2, -1].tolist() == [1, 0]
    # A model that took them for states still finds them.
    plain = read(tmp_path / "data", controls="action")
    assert "intervention" in plain.layout.states
    np.testing.assert_array_equal(read_like(plain.layout, tmp_path).values, plain.values)


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("range", {"info": {"is_depth_map": True}}),
        ("range", {"info": {"video.is_depth_map": True}}),
        ("range", {"video_info": {"video.is_depth_map": True}}),
        ("top_depth", {"info": {"video.is_depth_map": False}}),
    ],
)
def test_depth_is_seen_only_when_asked_for(store, save, clip, tmp_path, name, marks):
    depth, grid = f"observation.images.{name}", {"dtype": "uint16", "shape": [80, 80]}
    features = {TOP: {"dtype": "video"}, depth: {"dtype": "video"} | marks, "observation.z": grid}
    save(json.dumps({"features": features}), "meta/info.json")
    frame = rows(0, range(4)).with_columns(pl.Series("observation.z", np.ones((4, 80, 80), "u2")))
    store(frame, "data/chunk-000/episode_000000.parquet")
    for camera in (TOP, depth):
        clip(range(4), f"videos/chunk-000/{camera}/episode_000000.mp4")
    episodes = read(tmp_path)
    assert (episodes.layout.cameras, len(episodes.layout.states)) == ((TOP,), 2)
    assert f"depth maps: '{depth}'" in episodes.warnings[1]
    both = read(tmp_path, camera=["top", name]).layout
    assert both.cameras == (TOP, depth)
    assert read_like(both, tmp_path).footage[0].size == (16, 48)


@pytest.mark.skipif(not hasattr(pl, "Extension"), reason="this Polars reads them as plain types")
def test_matrices_and_json_in_arrows_extension_types(store, tmp_path):
    matrices = pl.Series("observation.k", [[[k, -k]] for k in np.arange(4.0) ** 2])
    calls = pl.Series(["{}"] * 4).ext.to(pl.Extension("arrow.json", pl.String))
    frame = rows(0, range(4)).with_columns(
        matrices.ext.to(pl.Extension("datasets.Array2DExtensionType", matrices.dtype)),
        language_events=calls,
    )
    store(frame, "data/chunk-000/episode_000000.parquet")
    episodes = read(tmp_path)
    assert episodes.layout.states[2:] == ["observation.k.0.0", "observation.k.0.1"]
    assert episodes.values[3, 2:4].tolist() == [9, -9]


def test_pictures_inside_parquet(store, numbered, shown, tmp_path):
    cells = []
    for frame in numbered(range(9)):
        Image.fromarray(frame).save(buffer := io.BytesIO(), "PNG")
        cells.append({"bytes": buffer.getvalue(), "path": "frame.png"})
    both = pl.concat([rows(0, range(4)), rows(1, range(4, 9))]).with_columns(pl.Series(TOP, cells))
    store(both.sample(fraction=1, shuffle=True, seed=0), "data/chunk-000/file-000.parquet")
    episodes = read(tmp_path)
    assert episodes.values[:, 0].tolist() == list(range(9))
    assert_in_step(episodes, shown)


@pytest.mark.parametrize("name", ["meta/info.json", "data/a.parquet", "meta/tasks.jsonl"])
def test_a_damaged_part_is_named(store, save, tmp_path, name):
    store(rows(0, range(4)), "data/a.parquet")
    save("[1, 2", name)
    with pytest.raises(ElsewiseError, match=name):
        read(tmp_path)
