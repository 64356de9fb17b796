import numpy as np
import pytest
from scipy import ndimage

import elsewise
from benchmarks.surfaces import SURFACES, film, foam
from elsewise.observation.backbones.flow import is_restless
from elsewise.observation.backbones.registry import restore_backbone
from elsewise.observation.backbones.spec import BackboneSpec


@pytest.mark.parametrize("name", SURFACES)
def test_a_surface_that_changes_in_place_is_restless_and_a_pan_over_it_is_not(name):
    frames = film(SURFACES[name], 10, np.random.default_rng(0))[0]
    shifts = ((0, 2.5 * step, 0) for step in range(10))
    pan = np.stack([ndimage.shift(frames[0], own, order=1, mode="grid-wrap") for own in shifts])
    assert is_restless(elsewise.read(frames)) and not is_restless(elsewise.read(pan))


def test_textures_tell_the_grain_and_not_the_exposure_or_where_each_bubble_is():
    noise = np.random.default_rng(0).standard_normal((2, 3, 96, 96))
    pictures = [foam(0.2, 0.5, noise[0]), 0.7 * foam(0.2, 0.5, noise[1]), foam(0.8, 0.5, noise[0])]
    backbone = restore_backbone(BackboneSpec(kind="textures", size=(96, 96)), {})
    first, alike, coarse = backbone.features((255 * np.stack(pictures)).astype(np.uint8))
    assert np.linalg.norm(first - alike) < 0.4 * np.linalg.norm(first - coarse)


@pytest.mark.slow
def test_the_states_of_foam_are_learned_from_its_texture(quick_fit, tmp_path):
    rng = np.random.default_rng(0)
    clips, truth = zip(*(film(foam, 50, rng) for _ in range(10)), strict=True)
    quick_fit([*clips[:8]], states=2, graph_only=True, out=tmp_path)
    model = elsewise.load(tmp_path)
    assert model.fitted.manifest.perception.backbone.name == "textures"
    plane = np.c_[model.encode([*clips[8:]]).table.select(model.states), np.ones(100)]
    true = np.concatenate(truth[8:])
    assert (np.linalg.lstsq(plane, true)[1] < 0.3 * 100 * true.var(axis=0)).all()
