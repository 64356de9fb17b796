import subprocess
import sys

import numpy as np
import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.observation.backbones.registry import check_backbone, create_backbone
from elsewise.training.loop import Trainer
from tests.observation.clips import filmed, noise


@pytest.mark.parametrize(
    ("shape", "cameras", "size"),
    [
        ((20, 20), 1, (64, 64)),
        ((36, 64), 1, (48, 86)),
        ((9, 18), 2, (64, 128)),
        ((5, 60), 12, (32, 384)),
    ],
)
def test_pixels_keep_the_shape_and_grow_with_the_cameras(shape, cameras, size):
    episodes = filmed(noise(1, shape), cameras=tuple(map(str, range(cameras))))
    pixels = create_backbone("pixels", episodes, Trainer())
    assert (pixels.size, pixels.looks_back, pixels.arrays) == (size, 0, {})
    assert pixels.features(np.full((2, *size, 3), 51, np.uint8)) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pixel", "'pixel'` is not a known name or a folder. Use colours, flow, pixels"),
        ("", "not a known name"),
        ("/no/such/folder", "not a known name or a folder"),
        ("diffusion:latent", "':latents', ':denoiser', ':inversion'"),
        ("pixels:latents", "only diffusion models"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(name, message):
    with pytest.raises(ElsewiseError, match=message):
        check_backbone(name)


@pytest.mark.parametrize("name", ["diffusion", "dinov2"])
def test_a_missing_extra_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(ElsewiseError, match=rf"{name}.*pip install '\.\[vision\]'"):
        check_backbone(name)


def test_without_the_hub_the_name_and_remedy_come_before_any_heavy_import(tmp_path, monkeypatch):
    script = """
import sys
from elsewise.observation.backbones.registry import ElsewiseError, check_backbone
try:
    check_backbone("dinov2")
except ElsewiseError as error:
    print(error, {"torch", "transformers", "diffusers"} & set(sys.modules))
"""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.startswith("The backbone 'facebook/dinov2-small' cannot be used")
    assert said.endswith("give its folder as `backbone`. set()\n")
