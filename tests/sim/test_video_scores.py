import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from elsewise.sim import metrics

GONE = [np.nan, np.nan]


def grey(*levels, side=8):
    return np.broadcast_to(np.uint8(levels)[:, None, None, None], (len(levels), side, side, 3))


def on_a_line(*frames):
    """Return places whose x is given and whose y is 0, or NaN with x."""
    x = np.array(frames, dtype=float)
    return np.stack([x, 0 * x], axis=-1)


def test_psnr_is_averaged_over_frames_in_decibels():
    errors = metrics.picture_errors(grey(0, 255), grey(255, 204))
    assert errors == pytest.approx([1, 0.04])
    assert metrics.psnr(errors) == pytest.approx((0 + 13.9794) / 2, abs=1e-4)


def test_identical_frames_count_as_one_grey_level_apart():
    same, near = (metrics.picture_errors(grey(7), grey(level)) for level in (7, 8))
    assert metrics.psnr(same) == metrics.psnr(near) == pytest.approx(48.1308, abs=1e-4)


def test_a_mask_alone_is_judged_and_an_empty_one_is_left_out():
    drawn, masks = grey(255, 255).copy(), np.zeros((2, 8, 8), dtype=bool)
    drawn[0, :2], masks[0, :2] = 51, True
    errors = metrics.picture_errors(grey(0, 0), drawn, masks)
    assert errors == pytest.approx([0.04, np.nan], nan_ok=True)
    assert metrics.psnr(errors) == pytest.approx(13.9794, abs=1e-4)
    assert np.isnan(metrics.psnr(errors[1:]))


def test_a_block_that_stands_still_is_foreground_on_either_floor():
    rng = np.random.default_rng(0)
    floors = [rng.integers(low, low + 100, (20, 20, 3), dtype=np.uint8) for low in (0, 100)]
    frames = np.stack([floors[number % 2] for number in range(16)])
    for number, frame in enumerate(frames):
        frame[5:8, number + 1 : number + 4] = 255, 255, 0
    scenes = metrics.empty_scenes(frames)
    assert np.array_equal(scenes, floors)
    for number in (4, 9):
        expected = np.zeros((3, 20, 20), dtype=bool)
        expected[:, 4:9, number : number + 5] = True
        assert np.array_equal(metrics.foreground(frames[[number] * 3], scenes), expected)


def test_a_block_that_never_leaves_the_middle_is_foreground_too():
    floor = np.repeat(np.uint8([20] * 10 + [220] * 10), 60).reshape(20, 20, 3)
    frames = np.stack([floor] * 9)
    for frame, (top, left) in zip(frames, np.ndindex(3, 3), strict=True):
        frame[5 + top : 11 + top, 6 + left : 12 + left] = 255, 0, 0
    scenes = metrics.empty_scenes(frames)
    assert set(np.unique(scenes)) == {20, 220}
    mask = metrics.foreground(frames[:1], scenes)[0]
    assert mask[4:12, 5:13].all() and mask.sum() == 64


def test_keypoint_error_weighs_every_number_alike():
    predicted = np.zeros((2, 1, 4))
    predicted[0, 0, 0], predicted[1, 0, 3] = 1, -0.5
    assert metrics.keypoint_mse(np.zeros((2, 1, 4)), predicted) == 1.25 / 8


def test_objects_share_a_keypoint_only_when_there_are_too_few():
    assert metrics.match_keypoints(np.array([[1, 2, 9], [2, 8, 9.0]])).tolist() == [1, 0]
    assert metrics.match_keypoints(np.array([[1, 9], [9, 1], [5, 4.0]])).tolist() == [0, 1, 1]


def test_clear_mot_counts_each_kind_of_mistake():
    centres = on_a_line([0, 10], [0, 10], [0, 10], [0, np.nan])
    places = on_a_line([1, 10], [10, 0], [10, 5], [10, 0])
    tracking = metrics.clear_mot(centres, places, reach=2)
    counts = tracking.matches, tracking.misses, tracking.false_alarms, tracking.switches
    assert counts == (6, 1, 2, 2)
    assert (tracking.mota, tracking.motp) == pytest.approx((1 - 5 / 7, 1 / 6))


def test_a_match_is_kept_while_it_holds_and_remembered_over_a_gap():
    centres = on_a_line([0], [0], [0], [0])
    places = on_a_line([0, np.nan], [2, 0], [np.nan, np.nan], [np.nan, 0])
    tracking = metrics.clear_mot(centres, places, reach=2)
    assert (tracking.switches, tracking.distance) == (1, 2)


def test_no_object_gives_no_score():
    tracking = metrics.clear_mot(on_a_line([np.nan]), on_a_line([0]), reach=1)
    assert np.isnan([tracking.mota, tracking.motp]).all()


@hypothesis_settings(max_examples=20)
@given(st.integers(0, 1000), st.permutations(range(3)))
def test_the_true_centres_in_any_order_track_perfectly(seed, order):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, 20, (6, 3, 2))
    centres[3:, seed % 3] = GONE
    tracking = metrics.clear_mot(centres, centres[:, order], reach=5)
    assert (tracking.mota, tracking.motp) == (1, 0)


def test_clear_mot_agrees_with_motmetrics():
    rng = np.random.default_rng(0)
    centres, places = rng.uniform(0, 9, (60, 3, 2)), rng.uniform(0, 9, (60, 4, 2))
    centres[rng.random((60, 3)) < 0.2], places[rng.random((60, 4)) < 0.2] = GONE, GONE
    # What motmetrics 1.4.0 gives for these.
    expected = (-0.31292517, 2.27745609)
    ours = metrics.clear_mot(centres, places, reach=4)
    assert (ours.mota, ours.motp) == pytest.approx(expected)


@pytest.fixture
def masses():
    return np.random.default_rng(0).choice([1.0, 10.0], (300, 3))


def test_the_probe_reads_ratios_whatever_the_common_level(masses):
    rng = np.random.default_rng(1)
    levels = np.log10(masses) + rng.normal(0, 1, (300, 1))
    masses[::2, 2] = np.nan
    confounders = np.stack([levels, rng.normal(size=(300, 3)), 0 * levels], axis=-1)
    assert metrics.mass_probe(confounders, masses) == pytest.approx((1, 1 / 3), abs=0.01)


@pytest.mark.parametrize("numbers", [1, 100])
def test_noise_scores_chance_however_wide(masses, numbers):
    noise = np.random.default_rng(1).normal(size=(300, 3, numbers))
    assert metrics.mass_probe(noise, masses).accuracy == pytest.approx(1 / 3, abs=0.06)


def test_a_constant_scores_chance_and_too_few_experiments_nothing(masses):
    assert metrics.mass_probe(np.ones((300, 3, 2)), masses).accuracy == pytest.approx(1 / 3)
    assert np.isnan(metrics.mass_probe(np.ones((6, 3, 2)), masses[:6]).accuracy)
