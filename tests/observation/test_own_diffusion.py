from dataclasses import replace

import numpy as np
import pytest

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError
from elsewise.observation.backbones.registry import create_backbone, restore_backbone
from elsewise.training.checkpoint import Checkpoint
from elsewise.training.loop import Trainer
from tests.observation.clips import assert_frozen, ball, filmed

pytestmark = pytest.mark.slow

pytest.importorskip("diffusers")

PLACES = np.random.default_rng(0).uniform(0.2, 0.8, (24, 2))


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("elsewise.observation.backbones.own_diffusion.AUTOENCODER_STEPS", 2)
    monkeypatch.setattr("elsewise.observation.backbones.own_diffusion.DENOISER_STEPS", 2)


def train(name="diffusion", **options):
    episodes = filmed(ball(PLACES[:23]), ball(PLACES[23:]))
    columns = tuple(Column(name=name, role="auxiliary") for name in ("patchy", "constant"))
    layout = episodes.layout.model_copy(update={"columns": columns})
    values = np.column_stack([np.where(PLACES[:, 0] > 0.5, PLACES[:, 0], np.nan), np.ones(24)])
    return create_backbone(
        name, replace(episodes, layout=layout, values=values), Trainer(**options)
    )


@pytest.mark.parametrize("tap", ["denoiser", "inversion"])
def test_both_networks_learn_and_are_then_frozen(tap):
    checkpoint = Checkpoint()
    backbone = train(f"diffusion:{tap}", checkpoint=checkpoint)
    untrained = train(f"diffusion:{tap}", deadline=0).arrays
    for name in ("autoencoder.vae.encoder.conv_in.weight", "unet.conv_in.weight"):
        assert not np.array_equal(backbone.arrays[name], untrained[name])
    assert checkpoint.stage("denoiser")["best.error"].isfinite()
    assert_frozen(backbone)


def test_the_seed_decides_the_weights_even_across_a_break():
    def interrupt(stage, done, total):
        if stage == "autoencoder":
            raise KeyboardInterrupt

    checkpoint = Checkpoint()
    whole = train(checkpoint=checkpoint)
    assert whole.spec.tap == "latents" and assert_frozen(whole).shape == (3, 512)
    assert train(checkpoint=checkpoint, progress=interrupt).spec == whole.spec
    assert train().spec == whole.spec != train(seed=1).spec
    with pytest.raises(ElsewiseError, match="not those that it was fitted with"):
        restore_backbone(whole.spec, whole.arrays | {"autoencoder.spread": np.ones(1, "f4")})
