import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from elsewise.core.errors import ElsewiseError
from elsewise.observation.backbones.registry import (
    check_backbone,
    create_backbone,
    restore_backbone,
)
from elsewise.training.loop import Trainer
from tests.observation.clips import assert_frozen, ball, filmed, noise

pytestmark = pytest.mark.slow

diffusers = pytest.importorskip("diffusers")
transformers = pytest.importorskip("transformers")

SMALL = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}
BLOCKS = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WEIGHTS = "diffusion_pytorch_model.safetensors"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Tiny random models: a pipeline on pixels, one on latents with a prompt, and a bare VAE."""
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(sample_size=16, **SMALL, **BLOCKS)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(root / "plain")
    parts = {
        "latent/vae": diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            **SMALL,
        ),
        "latent/unet": diffusers.UNet2DConditionModel(
            cross_attention_dim=6, attention_head_dim=2, **SMALL, **BLOCKS
        ),
        "latent/scheduler": diffusers.PNDMScheduler(beta_schedule="scaled_linear", steps_offset=1),
        "tiny": diffusers.AutoencoderTiny(
            encoder_block_out_channels=(8,) * 4, decoder_block_out_channels=(8,) * 4
        ),
    }
    for name, part in parts.items():
        part.save_pretrained(root / name)
    return root


def create(name, shape=(20, 30)):
    return create_backbone(str(name), filmed(noise(1, shape)), Trainer())


def from_hub(name):
    try:
        check_backbone(name)
    except ElsewiseError as error:
        if "hub did not give it" not in str(error):
            raise
        pytest.skip(str(error))
    return create(name, (20, 20))


def as_tensor(frames):
    return torch.tensor(frames).permute(0, 3, 1, 2) / 127.5 - 1


@pytest.mark.parametrize(
    ("name", "tap"),
    [
        ("plain:denoiser", "denoiser"),
        ("plain:inversion", "inversion"),
        ("plain:texture", "texture"),
        ("plain/unet:denoiser", "denoiser"),
        ("latent", "latents"),
        ("latent:denoiser", "denoiser"),
        ("latent:inversion", "inversion"),
        ("latent/vae", "latents"),
        ("tiny", "latents"),
    ],
)
def test_every_tap_of_a_diffusion_model_is_frozen_and_silent(saved, name, tap, capfd):
    backbone = create(saved / name)
    assert (backbone.spec.kind, backbone.spec.tap, backbone.arrays) == ("diffusers", tap, {})
    assert_frozen(backbone)
    assert capfd.readouterr() == ("", "")


def test_latents_are_the_scaled_mean_of_the_vae(saved):
    backbone = create(saved / "latent")
    frames = noise(2, backbone.size).pictures
    vae = diffusers.AutoencoderKL.from_pretrained(saved / "latent/vae").requires_grad_(False)
    expected = vae.encode(as_tensor(frames)).latent_dist.mean * 0.18215
    assert backbone.features(frames) == pytest.approx(expected.flatten(1).numpy(), abs=1e-5)


@pytest.mark.parametrize(
    "kind", ["dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "vit_mae", "deit"]
)
def test_a_vit_keeps_its_patches_in_their_places(kind, tmp_path, capfd):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"This release of transformers has no {kind}.")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, patch_size=8, image_size=32, **VIT)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    capfd.readouterr()
    backbone = create(tmp_path)
    assert backbone.size == (40, 56) and capfd.readouterr() == ("", "")
    assert_frozen(backbone)
    frames = np.zeros((2, 40, 56, 3), np.uint8)
    frames[1, 8:16, 32:40] = 255
    before, after = backbone.features(frames).reshape(2, 5 * 7, -1)
    assert np.abs(after - before).sum(axis=1).argmax() == 1 * 7 + 4
    before, after = create(f"{tmp_path}:texture").features(frames).reshape(2, 4, -1)
    assert np.abs(after - before).sum(axis=1).argmax() == 1


def test_dinov2_sees_where_a_ball_is():
    backbone = from_hub("dinov2")
    assert len(backbone.spec.revision) == 40 and 2000 < assert_frozen(backbone).shape[1] <= 4096
    frames = ball(np.array([[9, 9], [4.5 / 6, 1.5 / 6]]), side=84).pictures
    empty, shown = backbone.features(frames).reshape(2, 36, -1)
    assert np.abs(shown - empty).sum(axis=1).argmax() == 1 * 6 + 4


def test_the_real_ddpm_walks_back_from_its_inversion():
    backbone = from_hub("google/ddpm-cifar10-32:inversion")
    frames = ball(np.array([[0.3, 0.6]]), side=32, radius=0.2).pictures
    sample = inverted = torch.tensor(backbone.features(frames)).view(1, 3, 32, 32)
    scheduler = diffusers.DDIMScheduler(clip_sample=False, timestep_spacing="trailing")
    scheduler.set_timesteps(20)
    with torch.no_grad():
        for time in scheduler.timesteps[-5:]:
            sample = scheduler.step(backbone.unet(sample, time).sample, time, sample).prev_sample
    moved, missed = ((x - as_tensor(frames)).square().mean().sqrt() for x in (inverted, sample))
    assert missed < 0.05 and moved > 3 * missed


def test_the_real_ddpm_is_read_at_its_denoiser_if_asked():
    backbone = from_hub("google/ddpm-cifar10-32:denoiser")
    assert (backbone.size, assert_frozen(backbone).shape) == ((32, 32), (3, 4096))


def test_by_default_a_things_place_is_linear_in_the_real_ddpms_features():
    from_hub("google/ddpm-cifar10-32")
    places = np.random.default_rng(0).uniform(0.15, 0.85, (40, 2))
    backbone = create_backbone("google/ddpm-cifar10-32", filmed(ball(places[:20])), Trainer())
    assert backbone.spec.tap == "layout" and assert_frozen(backbone).shape == (3, 240)
    rows = backbone.features(ball(places).pictures)
    rows, places = rows - rows[:20].mean(axis=0), places - places[:20].mean(axis=0)
    weights = np.linalg.lstsq(rows[:20], places[:20], rcond=0.03)[0]
    assert np.abs(rows[20:] @ weights - places[20:]).mean() < 0.5 / 64


def test_a_changed_or_lost_backbone_is_noticed(saved, tmp_path):
    folder = shutil.copytree(saved / "tiny", tmp_path / "vae")
    spec = create(folder).spec
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(json.dumps(json.loads(config) | {"scaling_factor": 2}))
    with pytest.raises(ElsewiseError, match="it has changed"):
        restore_backbone(spec, {})
    (folder / "config.json").write_text(config)
    save_file({k: v + 1 for k, v in load_file(saved / "tiny" / WEIGHTS).items()}, folder / WEIGHTS)
    with pytest.raises(ElsewiseError, match=r"vae' cannot be used: it has changed.*fit again"):
        restore_backbone(spec, {})
    folder.rename(tmp_path / "moved")
    with pytest.raises(ElsewiseError, match="that folder is gone"):
        restore_backbone(spec, {})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda f: (f / WEIGHTS).rename(f / "diffusion_pytorch_model.bin"),
            "no weights in safetensors",
        ),
        (lambda f: (f / WEIGHTS).write_bytes(b"cut off"), "do not load.*fresh copy"),
        (lambda f: save_file({"other": torch.ones(1)}, f / WEIGHTS), "its weights lack"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is not readable"),
        (lambda f: (f / "config.json").unlink(), "no model's config"),
        (
            lambda f: (f / "config.json").write_text(json.dumps({"model_type": "bert"})),
            "'bert'.*dinov2",
        ),
        (
            lambda f: (f / "config.json").write_text(json.dumps({"_class_name": "VQModel"})),
            "'VQModel'",
        ),
    ],
)
def test_an_unusable_folder_is_refused_with_the_reason(saved, tmp_path, spoil, message):
    folder = shutil.copytree(saved / "tiny", tmp_path / "vae")
    spoil(folder)
    with pytest.raises(ElsewiseError, match=f"vae' cannot be used: .*{message}"):
        create(folder)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("plain:latents", "no VAE"),
        ("tiny:denoiser", "no UNet"),
        ("plain/unet:inversion", "no scheduler"),
    ],
)
def test_a_tap_that_the_model_lacks_is_refused(saved, name, message):
    with pytest.raises(ElsewiseError, match=message):
        check_backbone(str(saved / name))
