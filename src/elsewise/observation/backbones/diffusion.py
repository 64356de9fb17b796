"""Places to read a frozen diffusion model. None of them draws noise."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from diffusers import DDIMInverseScheduler
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad

from elsewise.core.footage import Frames, fitted_size
from elsewise.observation.backbones.spec import Arrays, Backbone, BackboneSpec, Rows
from elsewise.observation.backbones.textures import textures

Pictures = Float[Tensor, "frame channel height width"]

_MOST_FEATURES = 4096
_MOST_CELLS = 64
# The denoiser is read at this share of its timesteps, where pictures are nearly clean.
_TIME = 0.05
# Inversion takes the first few steps of a schedule of twenty. Pure noise would keep no layout.
_SCHEDULE_STEPS = 20
_INVERSION_STEPS = 5


class _Enough(Exception):
    pass


@dataclass
class Diffusion(Backbone):
    spec: BackboneSpec
    device: torch.device
    # From pictures in -1..1 to what the UNet works on.
    encode: Callable[[Pictures], Pictures]
    unet: Any = None
    # The config of the model's scheduler.
    schedule: dict[str, Any] = field(default_factory=dict)
    trained: Arrays = field(default_factory=dict)

    @property
    def arrays(self) -> Arrays:
        return self.trained

    @torch.inference_mode()
    def features(self, frames: Frames) -> Rows:
        if self.spec.tap == "texture":
            return textures(self.early(frames))
        tapped = self.encode(as_pictures(frames, self.device))
        if self.spec.tap == "denoiser":
            tapped = self._activations(tapped)
        elif self.spec.tap == "inversion":
            tapped = self._inverted(tapped)
        return tapped.flatten(1).cpu().numpy()

    @torch.inference_mode()
    def early(self, frames: Frames) -> Float[np.ndarray, "frame height width channel"]:
        """Return the UNet's first layer after its stem. The rest does not run."""
        caught = []

        def stop(_: Any, __: Any, output: Tensor) -> None:
            caught.append(output)
            raise _Enough

        with self.unet.down_blocks[0].resnets[0].register_forward_hook(stop), suppress(_Enough):
            self._denoise(self.encode(as_pictures(frames, self.device)), self._time)
        return caught[0].permute(0, 2, 3, 1).cpu().numpy()

    @property
    def _time(self) -> int:
        return round(_TIME * self.schedule.get("num_train_timesteps", 1000))

    def _activations(self, latents: Pictures) -> Pictures:
        """Return the first layer of the UNet's second upward block, pooled to a small grid."""
        caught = []
        blocks = self.unet.up_blocks
        layer = blocks[min(1, len(blocks) - 1)].resnets[0]
        with layer.register_forward_hook(lambda _, __, output: caught.append(output)):
            self._denoise(latents, self._time)
        _, channels, height, width = caught[0].shape
        cells = min(_MOST_CELLS, height * width, max(16, _MOST_FEATURES // channels))
        return adaptive_avg_pool2d(caught[0], fitted_size((height, width), cells, 1))

    def _inverted(self, latents: Pictures) -> Pictures:
        # Clipping would lose what inversion is meant to keep.
        own = {"clip_sample": False, "timestep_spacing": "trailing"}
        scheduler = DDIMInverseScheduler.from_config(self.schedule | own)
        scheduler.set_timesteps(_SCHEDULE_STEPS)
        for time in scheduler.timesteps[:_INVERSION_STEPS].tolist():
            latents = scheduler.step(self._denoise(latents, time), time, latents).prev_sample
        return latents

    def _denoise(self, latents: Pictures, time: int) -> Pictures:
        """Run the UNet with zeros for every condition: a prompt, or further input channels."""
        config, channels = self.unet.config, latents.shape[1]
        prompt = {}
        if width := config.get("cross_attention_dim"):
            prompt["encoder_hidden_states"] = latents.new_zeros(len(latents), 1, width)
        padded = pad(latents, (0, 0, 0, 0, 0, config.in_channels - channels))
        # Further output channels hold a learned variance.
        return self.unet(padded, time, **prompt).sample[:, :channels]


def as_pictures(frames: Frames, device: torch.device) -> Pictures:
    """Bring frames to the range -1..1 and the layout that networks take."""
    return torch.from_numpy(frames / np.float32(127.5) - 1).to(device).permute(0, 3, 1, 2)
