"""Decoding, timing and writing videos."""

import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest

from elsewise import ElsewiseError
from elsewise.recordings import describe, read, write_video
from elsewise.recordings.video.decoding import open_video

pytestmark = pytest.mark.slow

RED, BLUE = (220, 30, 40), (20, 60, 200)


def only_frames(path):
    (footage,) = read(path).footage
    return np.stack(list(footage.frames(footage.size)))


def noise(count, size=(32, 32)):
    return np.random.default_rng(0).integers(0, 256, (count, *size, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.MOV", "libx265", "yuv420p10le"),
        ("a.mkv", "libx264", "yuv444p"),
        ("a.mp4", "libsvtav1", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mts", "libx264", "yuv420p"),
    ],
)
def test_each_frame_is_a_row(clip, numbered, shown, name, codec, pixels):
    frames = numbered(range(0, 60, 5), (64, 64))
    path = clip(frames, name, 25, codec=codec, tune=lambda s: setattr(s, "pix_fmt", pixels))
    episodes = read(path)
    assert (episodes.ids, episodes.values.shape, episodes.warnings) == (("a",), (12, 0), ())
    assert episodes.layout.interval == pytest.approx(0.04)
    assert shown(episodes.footage[0]) == list(range(0, 60, 5))


@pytest.mark.parametrize(("degrees", "corner"), [(90, (-1, 0)), (-90, (0, -1)), (180, (-1, -1))])
def test_a_turned_clip_is_upright(clip, degrees, corner):
    frames = np.zeros((2, 16, 32, 3), dtype=np.uint8)
    frames[:, :8, :8] = 255
    first = only_frames(clip(frames, tune=lambda stream: stream.set_display_rotation(degrees)))[0]
    assert first.shape == ((16, 32, 3) if degrees == 180 else (32, 16, 3))
    assert first[corner].min() > 240 and first[0, 0].max() < 15


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("axis", [0, 1])
def test_a_mirrored_clip_is_shown_as_players_show_it(clip, name, turns, axis):
    frames = np.zeros((2, 16, 32, 3), dtype=np.uint8)
    frames[:, :8, :8] = 255
    flips = {"vflip": axis == 0, "hflip": axis == 1}
    path = clip(frames, name, tune=lambda s: s.set_display_rotation(90 * turns, **flips))
    expected = np.flip(np.rot90(frames[0], turns), axis)
    np.testing.assert_allclose(only_frames(path)[0], expected, atol=15)


def test_a_mirrored_clip_does_not_share_cached_features(clip):
    flipped = clip(range(2), "b.mp4", tune=lambda s: s.set_display_rotation(0, vflip=True))
    assert open_video(clip(range(2))).identity != open_video(flipped).identity


def test_odd_sizes_and_wide_pixels(clip):
    def widen(stream):
        stream.pix_fmt, stream.codec_context.sample_aspect_ratio = "yuv444p", Fraction(2)

    assert only_frames(clip(noise(2, (15, 21)), tune=widen)).shape == (2, 15, 42, 3)


def test_scaling_averages(clip):
    stripes = np.zeros((2, 32, 32, 3), dtype=np.uint8)
    stripes[:, :, ::4] = 240
    small = next(read(clip(stripes)).footage[0].frames((8, 8)))
    np.testing.assert_allclose(small[:, 1:-1], 60, atol=4)


@pytest.mark.parametrize("seed", range(3))
def test_dropped_frames_are_no_pause_but_a_stop_is(clip, shown, seed):
    steps = np.random.default_rng(seed).choice([1, 1, 1, 2, 3], 50) / 30
    steps[20] = 4
    times = np.cumsum(steps) - steps[0]
    path = clip(range(50), times=times)
    episodes = read(path)
    assert np.flatnonzero(episodes.after_pause).tolist() == [20]
    assert episodes.layout.interval == pytest.approx(np.delete(steps, [0, 20]).mean())
    assert shown(episodes.footage[0]) == list(range(50))
    assert any("1 pause" in warning for warning in episodes.warnings)

    even = read(path, resample="11Hz")
    grid = np.concatenate(
        [np.arange(times[a], times[b] + 1e-6, 1 / 11) for a, b in [(0, 19), (20, 49)]]
    )
    assert shown(even.footage[0]) == np.abs(grid[:, None] - times).argmin(axis=1).tolist()
    assert even.after_pause.sum() == 1


def test_fps_sets_the_true_rate_of_slow_motion(clip, shown):
    path = clip(range(20), rate=30)
    assert "Rate: 240 frames per second" in str(describe(read(path, fps=240)))
    assert "Frame size: 24 x 16" in str(describe(read(path)))
    thinned = read(path, fps=240, resample=60)
    assert shown(thinned.footage[0]) == [0, 4, 8, 12, 16]
    assert thinned.layout.seconds == pytest.approx(1 / 60)
    assert "frames repeat" in read(path, resample=60).warnings[-1]


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi", "cut.gif"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.9])
def test_a_cut_off_video_is_named(clip, tmp_path, name, kept):
    path = tmp_path / name
    write_video(noise(20), path, 10) if name == "cut.gif" else clip(noise(20), name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ElsewiseError, match=name):
        read(path)


def test_a_cut_between_two_frames_is_seen(clip):
    path = clip(noise(20), bf="0")
    with av.open(path) as container:
        last = [packet.pos for packet in container.demux() if packet.size][-1]
    path.write_bytes(path.read_bytes()[:last])
    with pytest.raises(ElsewiseError, match=r"clip\.mp4"):
        read(path)


def test_damage_in_the_middle_is_named_when_it_is_reached(clip):
    path = clip(noise(30))
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4000] = bytes(4000)
    path.write_bytes(content)
    with pytest.raises(ElsewiseError, match=r"clip\.mp4 is not a readable video"):
        only_frames(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_too_many_frames_are_refused_before_all_are_counted(clip, monkeypatch, name):
    path, counts = clip(noise(60), name, bf="0"), []
    monkeypatch.setattr("elsewise.recordings.video.decoding._FORETELLING", 10)
    monkeypatch.setattr("elsewise.recordings.video.decoding.MAX_FRAMES", 50)
    monkeypatch.setattr(
        "elsewise.recordings.video.decoding.check_frame_count", lambda _, n: counts.append(n)
    )
    open_video(path)
    assert max(counts[:12]) == pytest.approx(60)


def test_a_playlist_is_not_followed(clip, save):
    clip(range(5), "other.mp4")
    with pytest.raises(ElsewiseError, match=r"list\.mp4 is not a readable video"):
        read(save("ffconcat version 1.0\nfile other.mp4\n", "list.mp4"))


def test_identity_follows_the_frames_and_not_the_name(clip):
    first, twin = (read(clip(range(9), name)).footage[0] for name in ("a.mp4", "b %d:.mp4"))
    thinned = read(clip(range(9), "c.mp4"), resample=5).footage[0]
    other = read(clip(range(1, 11), "a.mp4")).footage[0]
    assert first.identity == twin.identity
    assert len({first.identity, thinned.identity, other.identity}) == 3
    with pytest.raises(ElsewiseError, match="has changed"):
        next(first.frames((4, 4)))


@pytest.mark.parametrize(("suffix", "size"), [(".mp4", (32, 48)), (".gif", (31, 47))])
def test_written_colours_and_rate_come_back(tmp_path, suffix, size):
    frames = (np.full((31, 47, 3), colour, dtype=np.uint8) for colour in [RED, BLUE] * 5)
    write_video(frames, tmp_path / f"out{suffix}", 12.5)
    back = only_frames(tmp_path / f"out{suffix}")
    assert back.shape == (10, *size, 3)
    assert np.abs(back - np.array([RED, BLUE] * 5)[:, None, None]).max() <= 3
    assert read(tmp_path / f"out{suffix}").layout.interval == pytest.approx(0.08)


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_a_long_video_is_never_held(tmp_path, suffix):
    path = tmp_path / f"long{suffix}"
    write_video(noise(1), path, 25)
    only_frames(path)
    tracemalloc.start()
    write_video((np.full((96, 96, 3), k % 256, dtype=np.uint8) for k in range(300)), path, 25)
    count = sum(1 for _ in read(path).footage[0].frames((96, 96)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 300 and peak < 300 * 96 * 96 * 3 / 8


@pytest.mark.parametrize(
    ("frames", "name", "rate", "message"),
    [
        ([*noise(2), *noise(1, (8, 8))], "a.mp4", 10, "Frame 2"),
        (noise(2) / 255, "a.mp4", 10, "uint8"),
        ([], "a.mp4", 10, "no frames"),
        (noise(2), "a.mp4", 0, "frames per second"),
        (noise(2), "a.avi", 10, r"\.mp4 or \.gif"),
    ],
)
def test_a_failed_write_leaves_the_old_file(save, frames, name, rate, message):
    path = save("old", name)
    with pytest.raises(ElsewiseError, match=message):
        write_video(frames, path, rate)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts", "a.avi"])
@pytest.mark.parametrize("spacing", [10, 1000])
def test_frames_that_are_sought_are_those_that_are_played(clip, name, spacing):
    frames = noise(400, (16, 16)) // 4 + np.arange(400, dtype=np.uint16)[:, None, None, None] % 190
    video = open_video(clip(frames.astype(np.uint8), name, g=str(spacing), sc_threshold="0"))
    played = np.stack([*video.read(np.arange(400), (16, 16))])
    for picks in [0, 399], [170, 171, 171, 290, 398], [399, 3, 200]:
        assert np.array_equal([*video.read(np.array(picks), (16, 16))], played[picks])
