"""`track` against known places."""

import cv2
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from elsewise import ElsewiseError
from elsewise.cli import main
from elsewise.observation.tracks.coordinates import reduce_tracks
from elsewise.observation.tracks.regularities import regularities
from elsewise.recordings import write_video
from tests.outside import DATA
from tests.stages import SIZE, ball, film, rod, toss, wall


def places(tracked, name="object_0"):
    return tracked.table[f"{name}.x", f"{name}.y"].to_numpy()


def test_ten_frames_give_a_toss_in_pixels_or_in_metres_with_its_gravity(tmp_path, capsys):
    found = elsewise.track(frames := film(toss(10)))
    assert found.table.columns == [
        "episode",
        "step",
        "time",
        "object_0.x",
        "object_0.y",
        "object_0.angle",
    ]
    np.testing.assert_allclose(places(found), toss(10), atol=0.3)
    assert found["object_0.angle"].is_null().all() and found["time"].is_null().all()
    write_video(frames, clip := tmp_path / "toss.mp4", 10)
    flags = "--scale", "0,0,100,0=2", "--fps", "20", "--overlay", tmp_path / "seen.mp4"
    main(["track", str(clip), "--out", str(tmp_path / "t.csv"), *map(str, flags)])
    table = pl.read_csv(tmp_path / "t.csv")
    np.testing.assert_allclose(table["time"], np.arange(10) / 20, atol=1e-9)
    np.testing.assert_allclose(table["object_0.y"], (SIZE[0] - 1 - toss(10)[:, 1]) / 50, atol=0.01)
    said = float(capsys.readouterr().err.partition("object_0.y accelerates at ")[2].split()[0])
    assert said == pytest.approx(-1.5 / 50 * 20**2, rel=0.02)
    assert len(elsewise.read(tmp_path / "seen.mp4").values) == 10


def test_a_shaking_camera_and_a_changing_light_are_taken_out():
    rng, path = np.random.default_rng(0), toss()
    shake = np.cumsum(rng.normal(0, 1.2, (12, 2)) * (np.arange(12) > 0)[:, None], axis=0)
    frames = np.array(
        [
            cv2.convertScaleAbs(
                cv2.warpAffine(own, np.c_[np.eye(2), by], SIZE[::-1], borderMode=2), alpha=gain
            )
            for own, by, gain in zip(film(path), shake, np.linspace(1.1, 0.7, 12), strict=True)
        ]
    )
    np.testing.assert_allclose(places(elsewise.track(frames)), path, atol=0.5)
    shaken = elsewise.track(frames, point="it=15,70", stabilize=False)
    np.testing.assert_allclose(places(shaken, "it"), path + shake, atol=1)


def test_twins_keep_their_names_as_they_cross_and_a_hidden_one_has_no_place():
    time = np.arange(26)
    one, other = np.c_[10 + 4 * time, 20 + 2 * time], np.c_[10 + 4 * time, 55 - 2 * time]
    frames = film(one, other)
    frames[:, :, 76:96] = 40
    found = elsewise.track(frames, point=["one=10,20", "other=110,5@25"])
    hidden = (one[:, 0] > 80) & (one[:, 0] < 92)
    clear = (abs(one[:, 0] - 86) > 15) & (abs(one - other)[:, 1] > 6)
    for name, path in ("one", one), ("other", other):
        assert np.isnan(places(found, name)[hidden]).all()
        np.testing.assert_allclose(places(found, name)[clear], path[clear], atol=0.7)


def test_a_jointed_thing_gives_its_parts_and_a_point_turns_with_its_part():
    time, frames = np.arange(30), np.repeat(wall()[None], 30, axis=0)
    cart, angle = np.c_[64 + 20 * np.sin(time / 5), np.full(30, 70)], -1.6 + 0.9 * np.sin(time / 3)
    tips = cart + 45 * np.c_[np.cos(angle), np.sin(angle)]
    for frame, place, tip in zip(frames, cart, tips, strict=True):
        rod(rod(frame, *(place + np.array([[-12, 0], [12, 0]])), (230, 40, 30), 13), place, tip)
    found = elsewise.track(frames).table
    assert len(found.columns) == 9
    pole, base = sorted(("object_0", "object_1"), key=lambda own: found[f"{own}.y"].mean())
    np.testing.assert_allclose(found[f"{base}.x"], cart[:, 0], atol=1.5)
    assert np.abs(np.sin(found[f"{pole}.angle"].to_numpy() - angle)).max() < 0.04
    tip = elsewise.track(frames, point="tip={},{}".format(*tips[0]))
    assert np.median(np.linalg.norm(places(tip, "tip") - tips, axis=1)) < 1.5


def test_a_thing_that_touches_scenery_of_its_colour_is_told_from_it():
    scene = rod(wall(), (5, 79), (120, 79), (230, 40, 30), 7)
    frames = film(toss(), scene=scene)
    noisy = (frames + np.random.default_rng(0).normal(0, 3, frames.shape)).clip(0, 255).astype("u1")
    found = elsewise.track(noisy, point="it=15,70")
    np.testing.assert_allclose(places(found, "it"), toss(), atol=1.5)


def test_a_thing_that_rests_for_most_of_the_clip_is_followed_all_the_same():
    path = np.c_[30 + 5 * (np.arange(30) - 21).clip(0), np.full(30, 40)]
    for point, name in ((), "object_0"), ("it=31,39", "it"):
        np.testing.assert_allclose(
            places(elsewise.track(film(path), point=point), name), path, atol=0.6
        )


@pytest.mark.parametrize(
    ("frames", "options", "said"),
    [
        (film(np.full((12, 2), 40)), {}, "Nothing moves"),
        (
            np.vstack(
                [
                    film(toss(6)),
                    film(
                        toss(6), scene=255 - wall(1) // 2 * np.tri(*SIZE, dtype="u1")[..., None] * 3
                    ),
                ]
            ),
            {},
            "another scene at step 6",
        ),
        (film(toss(2)), {}, "fewer than 3 frames"),
        (film(toss()), {"point": "it=129,5"}, "128 pixels wide and 96 high"),
        (film(toss()), {"point": "it=5,5@12"}, "past the last step"),
        (film(toss()), {"point": "5,5"}, "as in ball=320,240"),
        (film(toss()), {"point": ["it=5,5", "IT=6,6"]}, "twice"),
        (film(toss()), {"scale": "1,1,1,1=2"}, "two different pixels"),
        (film(toss()), {"overlay": "seen.png"}, "must end in .mp4 or .gif"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_what_cannot_be_followed_is_refused_with_its_cause(frames, options, said):
    with pytest.raises(ElsewiseError, match=said):
        elsewise.track(frames, **options)


@settings(max_examples=8)
@given(length=st.floats(20, 80), seed=st.integers(0, 99))
def test_what_a_joint_settles_is_no_state_and_comes_back(length, seed):
    rng = np.random.default_rng(seed)
    x, angle = np.cumsum(rng.normal(size=(2, 200)) * [[3], [0.1]], axis=1)
    table = np.c_[
        x, 0 * x + 50, np.nan * x, x + length * np.cos(angle), 50 + length * np.sin(angle), angle
    ]
    kept, reduction = reduce_tracks(table, np.array([1, 1, 1, 1, 1, 1 / length]))
    assert kept == [0, 5]
    restored = reduction.restored(reduction.states(table, kept), kept)
    np.testing.assert_allclose(restored[:, [0, 1, 3, 4]], table[:, [0, 1, 3, 4]], atol=1e-4)


def test_a_curve_settles_a_coordinate_only_if_it_is_passed_again_and_again():
    for phase, kept in (np.linspace(0, 20, 200), [0]), (np.linspace(-1.5, 1.5, 200), [0, 1]):
        angle = 0.5 * np.sin(phase)
        table = np.c_[200 * np.sin(angle), 200 * np.cos(angle), np.nan * angle]
        assert reduce_tracks(table, np.array([1, 1, 0.1]))[0] == kept


def test_a_fading_swing_has_its_period_and_a_random_walk_nothing():
    time, walk = np.arange(300) / 30, np.cumsum(np.random.default_rng(0).normal(size=300))
    table = np.c_[np.exp(-time / 9) * np.sin(2 * np.pi * time / 1.37), walk]
    (found,) = regularities(time, table, ["swing", "walk"], ["m", "m"])
    assert (found.name, found.kind) == ("swing", "period") and found.value == pytest.approx(1.37)


@pytest.mark.skipif(not (DATA / "videos/marked").exists(), reason="needs outside data")
def test_a_real_toss_is_where_its_author_marked_it():
    clip = DATA / "videos/marked/ball_toss.mp4"
    marks = pl.read_csv(clip.with_suffix(".csv"))
    found = places(elsewise.track(clip, point="ball=131,208@2"), "ball")[marks["step"]]
    assert np.linalg.norm(found - marks["x", "y"].to_numpy(), axis=1).max() < 3


@pytest.mark.parametrize("colour", [(255, 75, 65), (255, 90, 80), (190, 10, 0)])
def test_a_hidden_twin_is_not_put_on_the_other_under_a_new_light(colour):
    time = np.arange(24)
    one = np.c_[20 + 3 * time, np.full(24, 40)]
    other = np.c_[one[:, 0].clip(max=48), (70 - 3 * time).clip(50) + 3 * (time - 14).clip(0)]
    frames = film(one, other)
    for frame, first, second in zip(frames[3:], one[3:], other[3:], strict=True):
        ball(ball(frame, first, colour), second, colour)
    frames[:, :, 56:100] = 40
    found = elsewise.track(frames, point=["one=20,40", "other=20,70"])
    assert np.isnan(places(found, "one")[14:]).all()
    np.testing.assert_allclose(places(found, "other"), other, atol=1)


@pytest.mark.parametrize("radius", [2, 14])
def test_a_point_in_large_frames_is_followed_finely_whatever_the_things_size(radius):
    path, frames = 4 * toss() + [0.3, 0.6], np.repeat(wall(size=(360, 640))[None], 12, axis=0)
    for frame, place in zip(frames, path, strict=True):
        ball(frame, place, radius=radius)
    found = elsewise.track(frames, point="it=60,280")
    np.testing.assert_allclose(places(found, "it"), path, atol=0.6)
