import numpy as np

import elsewise
from elsewise.observation.backbones.colours import learn_colours
from elsewise.observation.backbones.flow import camera_moves
from elsewise.observation.backbones.registry import restore_backbone
from tests.scenes import disc


def test_a_colours_centre_follows_the_object_to_a_small_part_of_a_pixel():
    x, y = np.random.default_rng(0).uniform(8, 32, (2, 60))
    episodes = elsewise.read(disc(x, y))
    backbone = learn_colours(episodes, np.ones(len(episodes.values), bool), 0, lambda *_: None)
    frames = np.stack([*episodes.footage[0].frames(backbone.size)])
    features = backbone.features(frames)
    by_colour = features.reshape(60, 24, -1)
    largest = by_colour[:, by_colour[..., 0].mean(axis=0).argmax()]
    for found, true in (largest[:, 1], x), (largest[:, 2], y):
        assert np.std(np.polyval(np.polyfit(found, true, 1), found) - true) < 0.15
    restored = restore_backbone(backbone.spec, backbone.arrays)
    assert np.array_equal(restored.features(frames[7:8]), features[7:8])


def test_a_panning_camera_is_told_from_a_moving_object():
    rows, columns = np.indices((48, 48))
    waves = [np.sin((columns + t) / 3) + np.cos((rows + columns + t) / 4) for t in range(20)]
    panning = np.repeat((128 + 50 * np.array(waves))[..., None], 3, axis=-1).astype(np.uint8)
    assert camera_moves(elsewise.read(panning))
    assert not camera_moves(elsewise.read(disc(10.0 + np.arange(20), np.full(20, 20))))
    # In time this one sweeps over most of the picture.
    large = disc(
        24 + 14 * np.sin(np.arange(200) / 7), 20 + 12 * np.cos(np.arange(200) / 5), radius=9
    )
    assert not camera_moves(elsewise.read(large))
