import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import elsewise
from elsewise.deltas.learning import fit_weights
from elsewise.deltas.motion import motion_between

SIDE, WAYS = 84, {"left": (0, -5), "right": (0, 5), "up": (-5, 0), "none": (0, 0)}


def scene(seed):
    blurred = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(200, 200)), 2)
    return (128 + 400 * blurred).clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)


def view(picture, down=0, across=0):
    """What is seen after the scene has gone so far."""
    return picture[50 - down :, 80 - across :][:SIDE, :SIDE].copy()


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 99), st.integers(2, 8), st.integers(-8, 8))
def test_a_shift_is_measured_and_swapping_the_pictures_reverses_it(seed, down, across):
    before, after = view(scene(seed)), view(scene(seed), down, across)
    found = motion_between(before, after)
    assert np.array_equal(found, -motion_between(after, before))
    pixels = SIDE / 2 * 0.05 * np.sinh(found[2:4] / 3)
    assert pixels == pytest.approx([across, down], abs=0.3)


@pytest.mark.parametrize("shape", [(14, 14), (14, 140), (84, 84)])
def test_a_blank_pair_has_no_motion(shape):
    assert not motion_between(*np.zeros((2, *shape, 3), np.uint8)).any()


def test_a_view_that_only_guesses_gets_no_weight():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    logits = rng.normal(size=(2, 600, 3))
    logits[0] += 2 * np.eye(3)[labels]
    knowing, guessing = fit_weights(logits, labels)
    assert knowing == pytest.approx(2, rel=0.15) and guessing < 0.2


@pytest.mark.slow
def test_a_moving_cameras_actions_are_named_in_new_scenes_and_found_in_a_video(tmp_path):
    rows = []
    for number, action in enumerate([*WAYS] * 20):
        rows.append((f"{number}a.png", f"{number}b.png", action))
        for name, way in zip(rows[-1], ((0, 0), WAYS[action]), strict=False):
            Image.fromarray(view(scene(number), *way)).save(tmp_path / name)
    pl.DataFrame(rows, ["before", "after", "action"], orient="row").write_csv(
        tmp_path / "pairs.csv"
    )
    elsewise.actions.fit(
        tmp_path / "pairs.csv", backbone="pixels", size=SIDE, patches=4, out=tmp_path / "model"
    )
    model = elsewise.load(tmp_path / "model")
    assert model.fitted.manifest.training.shares["motion"] > 0.5
    moves = np.repeat([0, 1, 0, -1, 0], [15, 12, 15, 12, 15])
    frames = np.stack([view(scene(500), 0, across) for across in moves.cumsum()])
    events = model.scan(frames, fps=10, window=0.4, events=True).table
    assert events["action"].to_list() == ["right", "left"]
    true = np.array([[1.4, 2.6], [4.1, 5.3]])
    assert events["start", "end"].to_numpy() == pytest.approx(true, abs=0.3)
