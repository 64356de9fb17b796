"""A small conditional latent diffusion model, trained on the user's clips and then frozen."""

from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DModel
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import mse_loss, pixel_unshuffle

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import Frames, Size
from elsewise.core.split import Mask
from elsewise.observation.backbones.diffusion import Diffusion, Pictures, as_pictures
from elsewise.observation.backbones.spec import Arrays, BackboneSpec, Tap, digest_of, frame_size
from elsewise.observation.frames import Picks, SampleStage, pick_rows, read_frames
from elsewise.training.loop import Trainer, seeded

AUTOENCODER_STEPS = 1600
DENOISER_STEPS = 600
_SAMPLED_PAIRS = 2000
# Squares of this many pixels a side become channels, so that no layer runs at full size.
_PATCH = 4
_LATENT_CHANNELS = 8
_KL_WEIGHT = 1e-4
_SCHEDULE = {
    "num_train_timesteps": 1000,
    "beta_schedule": "linear",
    "prediction_type": "v_prediction",
}
_SMALL = {"layers_per_block": 1, "norm_num_groups": 4, "block_out_channels": (32, 32)}


class Autoencoder(nn.Module):
    """A VAE of how a picture differs from the mean one, which spends nothing on a still scene."""

    mean: Tensor
    spread: Tensor
    latent_spread: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3, *size))
        self.register_buffer("spread", torch.ones(1))
        self.register_buffer("latent_spread", torch.ones(1))
        self.vae: Any = AutoencoderKL(
            in_channels=3 * _PATCH**2,
            out_channels=3 * _PATCH**2,
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
            latent_channels=_LATENT_CHANNELS,
            mid_block_add_attention=False,
            **_SMALL,
        )

    def patches(self, pictures: Pictures) -> Pictures:
        return pixel_unshuffle((pictures - self.mean) / self.spread, _PATCH)

    def encode(self, pictures: Pictures) -> Pictures:
        return self.vae.encode(self.patches(pictures)).latent_dist.mode() / self.latent_spread

    def error(self, pictures: Pictures, rng: np.random.Generator) -> Tensor:
        patches = self.patches(pictures)
        posterior = self.vae.encode(patches).latent_dist
        latents = posterior.mean + posterior.std * _noise(posterior.mean, rng)
        divergence = posterior.kl().mean() / latents[0].numel()
        return mse_loss(self.vae.decode(latents).sample, patches) + _KL_WEIGHT * divergence


def train_diffusion(
    tap: Tap, episodes: Episodes, training: Mask, trainer: Trainer, device: torch.device
) -> tuple[BackboneSpec, Arrays]:
    """Train as much of the model as `tap` reads."""
    size, rng = frame_size(episodes, 64, 4 * _PATCH), np.random.default_rng(trainer.seed)
    picked = pick_rows(episodes, training, _SAMPLED_PAIRS, rng)
    starts = episodes.bounds[episodes.episode_of(picked)]
    rows, pairs = np.unique([picked, np.maximum(picked - 1, starts)], return_inverse=True)
    frames = read_frames(episodes, rows, size, trainer.progress)
    conditions = _conditions(
        picked - starts, episodes.values[picked, len(episodes.layout.variables) :]
    )
    with seeded(trainer.seed):
        networks = _networks(size, tap, 2 * _LATENT_CHANNELS + conditions.shape[1])
    networks.to(device)
    latents = _train_autoencoder(networks["autoencoder"], frames, trainer)
    if tap != "latents":
        now, before = latents[pairs.reshape(2, -1)]
        planes = conditions.to(now)[..., None, None].expand(-1, -1, *now.shape[2:])
        _train_denoiser(networks["unet"], now, torch.cat([before, planes], dim=1), trainer)
    arrays = {name: value.cpu().numpy().copy() for name, value in networks.state_dict().items()}
    return BackboneSpec(kind="diffusion", size=size, tap=tap, digest=digest_of(arrays)), arrays


def restore_diffusion(spec: BackboneSpec, arrays: Arrays, device: torch.device) -> Diffusion:
    if digest_of(arrays) != spec.digest:
        raise ElsewiseError(
            f"The model's weights for its backbone '{spec.name}' are not those that it was "
            "fitted with. Fit it again."
        )
    inputs = arrays["unet.conv_in.weight"].shape[1] if spec.tap != "latents" else 0
    with seeded(0):
        networks = _networks(spec.size, spec.tap, inputs)
    networks.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    parts = dict(networks.to(device).eval().items())
    return Diffusion(
        spec, device, parts["autoencoder"].encode, parts.get("unet"), _SCHEDULE, arrays
    )


def _networks(size: Size, tap: Tap | None, unet_inputs: int) -> Any:
    networks: Any = nn.ModuleDict({"autoencoder": Autoencoder(size)})
    if tap != "latents":
        networks["unet"] = UNet2DModel(
            in_channels=unet_inputs,
            out_channels=_LATENT_CHANNELS,
            down_block_types=("DownBlock2D",) * 2,
            up_block_types=("UpBlock2D",) * 2,
            **_SMALL,
        )
    return networks


def _conditions(steps: Picks, auxiliaries: np.ndarray) -> Float[Tensor, "frame condition"]:
    """Standardise time and the auxiliaries, after a 1 that says that conditions are given."""
    values = np.ma.masked_invalid(np.column_stack([steps, auxiliaries]))
    standard = ((values - values.mean(axis=0)) / values.std(axis=0)).filled(0)
    return torch.tensor(np.column_stack([np.ones(len(steps)), standard]))


def _train_autoencoder(autoencoder: Autoencoder, frames: Frames, trainer: Trainer) -> Pictures:
    """Return the latents of `frames`."""
    device = autoencoder.mean.device
    some = as_pictures(frames[:: max(1, len(frames) // 500)], device)
    autoencoder.mean.copy_(some.mean(dim=0))
    autoencoder.spread.fill_((some - autoencoder.mean).std().clamp(min=0.01))

    def error(picks: Picks, rng: np.random.Generator) -> Tensor:
        return autoencoder.error(as_pictures(frames[picks], device), rng)

    weights = dict(autoencoder.named_parameters())
    trainer.train(
        SampleStage("autoencoder", AUTOENCODER_STEPS, 3e-3, weights, error, 8, *_split(len(frames)))
    )
    with torch.no_grad():
        batches = np.split(frames, range(64, len(frames), 64))
        latents = torch.cat([autoencoder.encode(as_pictures(batch, device)) for batch in batches])
    autoencoder.latent_spread.fill_(latents.std())
    return latents / autoencoder.latent_spread


def _train_denoiser(unet: Any, latents: Pictures, given: Pictures, trainer: Trainer) -> None:
    scheduler: Any = DDPMScheduler(**_SCHEDULE)

    def error(picks: Picks, rng: np.random.Generator) -> Tensor:
        clean = latents[picks]
        noise = _noise(clean, rng)
        times = torch.tensor(rng.integers(len(scheduler), size=len(picks)), device=clean.device)
        # Half go without their conditions, as all do when features are read from frames alone.
        kept = torch.tensor(rng.integers(2, size=(len(picks), 1, 1, 1))).to(clean)
        noisy = torch.cat([scheduler.add_noise(clean, noise, times), given[picks] * kept], dim=1)
        return mse_loss(unet(noisy, times).sample, scheduler.get_velocity(clean, noise, times))

    weights = dict(unet.named_parameters())
    trainer.train(
        SampleStage("denoiser", DENOISER_STEPS, 3e-3, weights, error, 16, *_split(len(latents)))
    )


def _split(count: int) -> list[Picks]:
    return np.split(np.arange(count), [count - count // 20])


def _noise(like: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.standard_normal(like.shape, np.float32)).to(like.device)
