import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import elsewise
from elsewise.core.keypoints import Keypoints, ObjectKind
from elsewise.fitting.keypoints import learn_objects
from elsewise.observation.keypoints.drawing import oriented_filters
from elsewise.observation.keypoints.kinds import guess_kinds
from elsewise.observation.keypoints.network import DeRenderer, _held, _named
from elsewise.training.loop import Trainer
from tests.billiards import BLUE, BRIEF, RADIUS, RED, SIZE, draw

BALL = ObjectKind(colour=RED, count=1, area=np.pi * RADIUS**2, reach=RADIUS)


def scattered(count, seed=0):
    return np.random.default_rng(seed).uniform(4, np.subtract(SIZE[::-1], 4), (120, count, 2))


@pytest.mark.parametrize(
    ("colours", "counts"), [((RED, BLUE), {RED: 1, BLUE: 1}), ((RED, RED, BLUE), {RED: 2, BLUE: 1})]
)
def test_objects_are_counted_by_colour_and_cleared_from_the_scene(colours, counts):
    guess = guess_kinds(draw(scattered(len(colours)), colours), np.random.default_rng(0))
    assert {kind.colour: kind.count for kind in guess.kinds} == counts
    assert np.abs(255 * guess.scene - draw(np.full((1, 1, 2), np.nan))[0]).max() < 2


def test_an_object_that_mostly_stands_in_one_place_is_no_scenery():
    centres = scattered(2)
    centres[:100, 1] = 24, 12
    guess = guess_kinds(draw(centres), np.random.default_rng(0))
    assert {kind.colour for kind in guess.kinds} == {RED, BLUE}


def test_an_object_that_is_never_seen_alone_is_still_counted():
    centres = scattered(2)
    centres[:, 1] = centres[:, 0] + [5, 0]
    centres[::3, 1] = np.nan
    guess = guess_kinds(draw(centres), np.random.default_rng(0))
    assert {kind.colour: kind.count for kind in guess.kinds} == {RED: 1, BLUE: 1}


def test_the_filters_are_lines_at_even_angles():
    across, rising, down, falling = oriented_filters(4)[:, 0] > 0
    assert across[2].all() and down[:, 2].all() and across.sum() == down.sum() == 5
    assert rising.diagonal().all() and falling.flip(0).diagonal().all()


@settings(max_examples=20)
@given(st.floats(8, 40), st.floats(8, 16))
def test_a_sprite_is_drawn_where_its_keypoint_is(x, y):
    network = DeRenderer(SIZE, [BALL], BRIEF).requires_grad_(False)
    network.sprites.shape.weight.zero_(), network.sprites.shape.bias.zero_()
    points = torch.tensor([[[2 * x / SIZE[1] - 1, 2 * y / SIZE[0] - 1, 1, 0.5, 0.5]]])
    cover = network.draw(points, network.scene[None])[1][0, 0].numpy()
    centre = ((np.indices(SIZE) + 0.5) * cover).sum(axis=(1, 2)) / cover.sum()
    assert centre == pytest.approx([y, x], abs=0.05)


@settings(max_examples=20)
@given(st.lists(st.booleans(), min_size=12, max_size=12))
def test_like_objects_keep_their_names_as_they_pass(swaps):
    x = np.linspace(-0.6, 0.6, 12)
    true = np.stack(
        [np.stack([sign * x, 0 * x + sign * 0.05, 0 * x + 1], 1) for sign in (1, -1)], 1
    )
    shuffled = np.where(np.reshape(swaps, (-1, 1, 1)), true[:, ::-1], true)
    assert np.array_equal(_named(shuffled.copy(), [0, 0], None), true)
    assert np.array_equal(_named(shuffled.copy(), [0, 0], true[0, ::-1]), true[:, ::-1])


def test_an_absent_keypoint_waits_where_it_was_last_seen():
    track = np.array([[[0.9, 0.9, 0.1]], [[0.2, 0.3, 1]], [[-0.7, 0.5, 0.2]]])
    assert _held(track)[:, 0].tolist() == [[0, 0, 0], [0.2, 0.3, 1], [0.2, 0.3, 0]]


def test_states_are_pixels_of_the_fitted_frames():
    keypoints = Keypoints.model_construct(frame_size=(100, 200), recipe=BRIEF)
    points = np.array([[[-1, 1, 1, 0.2, 0.3], [0, -0.5, 0, 0.4, 0.5]]])
    states = keypoints.as_states(points)
    assert states.tolist() == [[0, 100, 1, 0.2, 0.3, 100, 25, 0, 0.4, 0.5]]
    assert np.array_equal(keypoints.as_points(states), points)


def mostly_touching(count, seed):
    """Three balls in a row, of which the last comes off in a tenth of the frames."""
    rng = np.random.default_rng(seed)
    way = np.exp(1j * rng.normal(0, 0.5, (count, 3))) * 1.9 * RADIUS
    way[::10, 2] *= 1.7
    places = way.cumsum(axis=1) + rng.uniform(2, 18, (count, 1)) + 12j
    return np.stack([places.real, places.imag.clip(4, 20)], axis=2)


def test_like_objects_that_mostly_touch_are_counted_by_the_one_that_comes_off():
    (kind,) = guess_kinds(draw(mostly_touching(200, 0), [RED] * 3), np.random.default_rng(0)).kinds
    assert kind.count == 3 and kind.area == pytest.approx(BALL.area, rel=0.3)


@pytest.mark.slow
def test_like_objects_that_touch_are_each_found_at_their_middle():
    clips = np.split(draw(mostly_touching(400, 0), [RED] * 3), 10)
    recordings, recipe = elsewise.read(clips), BRIEF.model_copy(update={"picture_steps": 200})
    observation = learn_objects(recordings, np.arange(400) >= 360, recipe, None, Trainer())
    true = mostly_touching(40, 1)
    found = (observation.track(draw(true, [RED] * 3))[..., :2] + 1) / 2 * SIZE[::-1]
    nearest = np.linalg.norm(true[:, :, None] - found[:, None], axis=3).argmin(axis=2)
    errors = (np.take_along_axis(found, nearest[..., None], axis=1) - true).reshape(-1, 2)
    # The decoder makes up for a shift that all points share, so that one varies by processor.
    assert errors.std(axis=0).max() < 0.2 and np.linalg.norm(errors.mean(axis=0)) < RADIUS / 3


def test_a_colourless_object_that_always_stands_near_one_place_is_no_scenery():
    rng, frames = np.random.default_rng(0), np.full((60, 48, 48, 3), 150, np.uint8)
    for frame, left in zip(frames, rng.integers(18, 23, len(frames)), strict=True):
        frame[30:38, left : left + 8] = 20
    np.testing.assert_allclose(guess_kinds(frames, rng).scene, 150 / 255, atol=0.01)
