"""Zig-zag sampling: denoising a plan, and refining the context by what the plan foresees."""

from typing import NamedTuple

import numpy as np
import torch

from elsewise.control.diffusion.network import Situation
from elsewise.control.diffusion.noise import Plans, last_phase, levels_at, lowered, noised
from elsewise.control.diffusion.policy import DiffusionPolicy

# Kept whole, a plan's way would outlast the reason for it.
_KEPT = 0.4


class Drawn(NamedTuple):
    plans: Plans
    # How each departs from the mean plan, as by passing an obstacle on the left.
    bent: Plans

    def moved_on(self) -> "Drawn":
        return Drawn(*(torch.cat([part[:, 1:], part[:, -1:]], dim=1) for part in self))


def sample(
    policy: DiffusionPolicy, situation: Situation, white: Plans, bent: Plans | None = None
) -> Drawn:
    """Return plans whose first steps are clean. The later ones are the estimates so far.

    With the last plans' `bent`, the first pass is spared: they keep their way, from the new state.
    """
    networks, context_filter, settings = (
        policy.networks,
        policy.context_filter,
        policy.networks.settings,
    )
    return_quantile = torch.full((len(white),), policy.target_value)
    phases = np.linspace(1, last_phase(settings), settings.passes + 1)
    levels = [levels_at(torch.full((len(white),), phase), settings) for phase in phases]
    sketch = networks.sketch(situation, return_quantile)
    if bent is None or settings.passes == 1:
        plans = networks.denoise(sketch, white, levels[0])
    else:
        plans = sketch[1] + _KEPT * bent
    noisy = noised(plans, white, levels[1])
    for before, now, after in zip(levels, levels[1:-1], levels[2:], strict=False):
        if settings.zigzag and networks.foresees and context_filter and context_filter.drift:
            refined = networks.imagined(situation, plans, before[:, 0], context_filter)
            sketch = networks.sketch(situation._replace(belief=refined), return_quantile)
        plans = networks.denoise(sketch, noisy, now)
        noisy = lowered(noisy, plans, now, after)
    return Drawn(plans, plans - sketch[1])
