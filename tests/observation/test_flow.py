import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.observation.backbones.registry import restore_backbone
from elsewise.observation.backbones.spec import BackboneSpec


def texture(points):
    """Waves of many lengths and directions, which can be drawn exactly at any complex point."""
    rng = np.random.default_rng(0)
    waves = np.geomspace(0.1, 1.3, 60) * np.exp(2j * np.pi * rng.random(60))
    grey = 128 + 7 * np.sin((points[..., None] * waves).real + 7 * rng.random(60)).sum(axis=-1)
    return np.repeat(grey.round().clip(0, 255).astype(np.uint8)[..., None], 3, axis=-1)


def centres(size, counts):
    down, right = ((np.arange(n) + 0.5 - n / 2) * s / n for s, n in zip(size, counts, strict=True))
    return right + 1j * down[:, None]


def measured(frames):
    flow = restore_backbone(BackboneSpec(kind="flow", size=frames.shape[1:3]), {})
    rows = flow.features(frames).reshape(len(frames), 2, *flow.cells)
    return rows[:, 0] + 1j * rows[:, 1]


def errors(shift=0, turn=1, size=(64, 64)):
    points = centres(size, size)
    first, second = measured(np.stack([texture(points), texture((points - shift) / turn)]))
    assert not first.any()
    # Motion is measured halfway along its path.
    start = (2 * centres(size, second.shape) - shift) / (1 + turn)
    return np.abs(second - (start * (turn - 1) + shift))


@settings(max_examples=20)
@given(st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([(64, 64), (48, 86)]))
def test_a_shift_is_found_to_a_small_part_of_a_pixel(right, down, size):
    error = errors(right + 1j * down, size=size)
    assert error.mean() < 0.06 and error.max() < 0.3


@pytest.mark.parametrize("turn", [np.exp(0.06j), np.exp(-0.01j), 1.06, 0.97 * np.exp(0.03j)])
def test_rotations_and_zooms_are_found(turn):
    assert errors(0.5, turn)[1:-1, 1:-1].mean() < 0.1


def test_cells_without_texture_stand_still():
    points = centres((64, 64), (64, 64))
    frames = np.stack([texture(points), texture(points - 1j)])
    frames[:, :, 24:] = np.random.default_rng(0).normal(100, 0.7, (2, 64, 40, 3)).round()
    motion = measured(frames)[1]
    assert np.abs(motion[:, 8:]).mean() < 0.1
    assert motion[:, :3].mean() == pytest.approx(1j, abs=0.03)


@pytest.mark.parametrize("size", [(2, 2048), (64, 64)])
def test_unrelated_frames_give_bounded_motion(size):
    frames = np.random.default_rng(0).integers(256, size=(4, *size, 3), dtype=np.uint8)
    frames[2] = 0
    assert np.abs(measured(frames)).max() < 32
