"""Folders of pictures, and frames in memory."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from elsewise import ElsewiseError
from elsewise.recordings import footage_of, read, read_like


def test_folders_of_pictures_are_episodes(tmp_path, numbered, shown):
    for run in ("run10", "run2"):
        (tmp_path / run).mkdir()
        for number, frame in enumerate(numbered(range(12))):
            Image.fromarray(frame).save(tmp_path / run / f"f{number}.png")
    episodes = read(tmp_path)
    assert (episodes.ids, episodes.layout.interval) == (("run2", "run10"), None)
    assert shown(episodes.footage[1]) == list(range(12))
    assert shown(read(tmp_path / "run2", fps=30, resample=10).footage[0]) == [0, 3, 6, 9]
    timed = read(tmp_path / "run2", {"time_ms": np.arange(12) * 50, "u": np.arange(12)})
    assert timed.layout.interval == 0.05

    (tmp_path / "run2/f5.png").write_bytes((tmp_path / "run2/f5.png").read_bytes()[:50])
    with pytest.raises(ElsewiseError, match=r"f5\.png is not a readable picture"):
        shown(read(tmp_path).footage[0])


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("L", (6, 4), 70), [70] * 3),
        (Image.new("I;16", (6, 4), 70 * 257), [70] * 3),
        (Image.new("1", (6, 4), 1), [255] * 3),
        (Image.new("RGBA", (6, 4), (255, 0, 0, 51)), [255, 204, 204]),
        (Image.new("RGB", (6, 4), (9, 99, 199)).quantize(), [9, 99, 199]),
    ],
)
def test_every_kind_of_picture_becomes_rgb(tmp_path, image, colour):
    image.save(tmp_path / "0.png")
    assert next(read(tmp_path).footage[0].frames((2, 3))).tolist() == [[colour] * 3] * 2


def test_a_photo_is_turned_as_its_camera_says(tmp_path):
    image, exif = Image.new("L", (32, 16)), Image.Exif()
    image.paste(255, (0, 0, 8, 8))
    exif[0x0112] = 6
    image.save(tmp_path / "0.jpg", exif=exif)
    (footage,) = read(tmp_path).footage
    assert footage.size == (32, 16) and next(footage.frames((4, 2)))[0, 1].min() > 240


def test_frames_in_memory(numbered, shown):
    episodes = read([numbered(range(3)), numbered(range(5, 9))])
    assert (episodes.values.shape, episodes.warnings) == ((7, 0), ())
    assert [shown(footage) for footage in episodes.footage] == [[0, 1, 2], [5, 6, 7, 8]]
    assert footage_of(numbered(range(3)), "x").identity == episodes.footage[0].identity
    with pytest.raises(ElsewiseError, match="uint8"):
        footage_of(numbered(range(3)) / 255, "x")


@pytest.mark.parametrize("seed", range(3))
def test_frames_follow_their_rows_through_sorting(numbered, shown, seed):
    order = np.random.default_rng(seed).permutation(40)
    table = {"episode": order // 20, "time": order % 20, "u": order, "eye": numbered(order)}
    episodes = read(table, controls="u")
    assert [n for footage in episodes.footage for n in shown(footage)] == [*episodes.values[:, 0]]


def test_cameras_stand_side_by_side(tmp_path, numbered, shown):
    arrays = {
        "top": numbered(range(6), (8, 8)).reshape(2, 3, 8, 8, 3),
        "arm.wrist": numbered(range(20, 26), (16, 32)).reshape(2, 3, 16, 32, 3),
        "u": np.arange(6).reshape(2, 3),
    }
    np.savez(tmp_path / "a.npz", **arrays)
    both = read(tmp_path / "a.npz", controls="u")
    assert (both.layout.cameras, both.footage[1].size) == (("top", "arm.wrist"), (8, 24))
    assert (shown(both.footage[1]), shown(both.footage[1], -1)) == ([3, 4, 5], [23, 24, 25])
    assert shown(read(both, camera="wrist,top").footage[0]) == [20, 21, 22]

    layout = read(arrays, camera="wrist").layout
    assert shown(read_like(layout, arrays).footage[0]) == [20, 21, 22]
    assert shown(read_like(layout, {"u": [1, 2], "x": numbered([7, 8])}).footage[0]) == [7, 8]
    with pytest.raises(ElsewiseError, match="Did you mean 'top'"):
        read(arrays, camera="tip")
    with pytest.raises(ElsewiseError, match="same cameras"):
        read_like(both.layout, {"u": arrays["u"], "top": arrays["top"]})


def test_footage_of_another_make_can_be_read_again(numbered, shown):
    class Other(SimpleNamespace):
        def __len__(self):
            return 6

    ready = read(numbered(range(6)))
    other = Other(name="other", size=(16, 24), identity="1", frames=ready.footage[0].frames)
    assert shown(read(replace(ready, footage=(other,)), fps=2, resample=1).footage[0]) == [0, 2, 4]
