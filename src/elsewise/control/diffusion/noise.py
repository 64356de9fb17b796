"""A noise level for each step of a plan, from 0 (clean) to 1 (nothing but noise).

Denoising runs through *phases*, from 1 down. At phase 0 the first step is clean, and under rising
noise step i of n is at i / n. Below that, the later steps come clean one by one.
"""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.control.settings import PlannerSettings

Levels = Float[Tensor, "batch step"]
Plans = Float[Tensor, "batch step number"]

_OFFSET = 0.008


def shares(levels: Levels) -> tuple[Float[Tensor, "batch step 1"], Float[Tensor, "batch step 1"]]:
    """Weigh signal and noise by the cosine schedule (Nichol and Dhariwal, 2021)."""
    angles = (levels[..., None] + _OFFSET) / (1 + _OFFSET) * np.pi / 2
    signal = (angles.cos() / np.cos(_OFFSET / (1 + _OFFSET) * np.pi / 2)).clamp(0, 1)
    return signal, (1 - signal.square()).sqrt()


def noised(clean: Plans, white: Plans, levels: Levels) -> Plans:
    signal, noise = shares(levels)
    return signal * clean + noise * white


def lowered(noisy: Plans, clean: Plans, levels: Levels, lower: Levels) -> Plans:
    """Take a DDIM step, given an estimate of the clean plan."""
    signal, noise = shares(levels)
    return noised(clean, (noisy - signal * clean) / noise.clamp(min=1e-4), lower)


def levels_at(phase: Float[Tensor, " batch"], settings: PlannerSettings) -> Levels:
    phase = phase[:, None].expand(-1, settings.horizon)
    if settings.noise == "same":
        return phase.clamp(min=0)
    stairs = torch.arange(settings.horizon).to(phase) / settings.horizon
    return (stairs + phase * torch.where(phase > 0, 1 - stairs, 1)).clamp(0, 1)


def last_phase(settings: PlannerSettings) -> float:
    """Return the phase at which all the actions that will be taken are clean."""
    return 0.0 if settings.noise == "same" else -(settings.chunk - 1) / settings.horizon


def draw_levels(rng: np.random.Generator, count: int, settings: PlannerSettings) -> Levels:
    """Draw levels to train on. Every first plan starts from pure noise, so that comes up often."""
    pure = rng.random(count) < (1 if settings.passes == 1 else 0.2)
    phase = np.where(pure, 1, rng.uniform(last_phase(settings), 1, count))
    if settings.noise != "independent":
        return levels_at(torch.tensor(phase).float(), settings)
    return torch.tensor(np.where(pure[:, None], 1, rng.random((count, settings.horizon)))).float()
