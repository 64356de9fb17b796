"""Forecasts: many runs with fresh noise, summed up as a centre and a band."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.queries.changes import Changes
from elsewise.queries.hidden_changes import NOTHING, HiddenPaths

SAMPLES = 192
# Runs times states in one batch; more would only spill out of the processor's cache.
BATCH_CELLS = 30_000
# For normal noise, a 90% band reaches this many standard, and mean, deviations to each side.
NORMAL_90 = 1.645
_NORMAL_REACH = NORMAL_90 * (np.pi / 2) ** 0.5


@dataclass(frozen=True)
class NoiseModel:
    """Recorded noise to draw from, and what held-out forecasts showed about using it."""

    # Whole stretches keep the noise's shape, and its dependence across states and steps.
    stretches: Float[np.ndarray, "stretch step state"]
    # Factors on the band's width; the last row serves all later steps.
    widening: Float[np.ndarray, "step state"]
    # Whether the mean of the noisy runs forecasts a state better than the run without noise.
    averaged: np.ndarray


class Spread(NamedTuple):
    """Summaries of the runs of each case."""

    noiseless: Float[Tensor, "case step state"]
    mean: Float[Tensor, "case step state"]
    below: Float[Tensor, "case step state"]
    above: Float[Tensor, "case step state"]

    def band(self, noise: NoiseModel) -> Float[np.ndarray, "3 case step state"]:
        """Return the centre, and the lower and upper end of the 90% band."""
        centre = np.where(noise.averaged, self.mean.numpy(), self.noiseless.numpy())
        widening = noise.widening[np.arange(centre.shape[1]).clip(max=len(noise.widening) - 1)]
        below, above = widening * self.below.numpy(), widening * self.above.numpy()
        return np.stack([centre, centre - below, centre + above])


def sample_runs(
    dynamics: Dynamics,
    stretches: Float[np.ndarray, "stretch step state"],
    history: Float[Tensor, "case history variable"],
    controls: Float[Tensor, "case step control"],
    changes: Changes | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
    unseen: HiddenPaths = NOTHING,
) -> Spread:
    """Run each case `samples` times. All cases get the same draws, so batching changes nothing."""
    bank, rng = torch.tensor(stretches), np.random.default_rng(seed)
    n_cases, n_states, trimmed = len(history), bank.shape[2], round(samples / 64)

    def each_sample(values: Tensor) -> Tensor:
        return values.repeat_interleave(samples + 1, dim=0)

    # Run 0 of each case has the best weights and no noise.
    variant = (torch.arange(samples + 1) % dynamics.variants).repeat(n_cases)
    carry = plain_carry = dynamics.start(each_sample(history), variant)
    state = plain = each_sample(history[:, -1, :n_states])
    changed = controls if changes is None else changes.controls(controls)
    forces_states = changes is not None and bool(changes.active[:, :n_states].any())
    spread = torch.empty(4, n_cases, controls.shape[1], n_states, dtype=history.dtype)
    for step, (hidden, changed_hidden) in zip(range(controls.shape[1]), unseen, strict=False):
        if step % bank.shape[1] == 0:
            drawn = bank[rng.integers(len(bank), size=samples + 1)]
            drawn[0] = 0
        noise, forced = drawn[:, step % bank.shape[1]].repeat(n_cases, 1), None
        if changes is not None and forces_states:
            plain_carry, prediction = dynamics.step(
                plain_carry, plain, each_sample(controls[:, step]), hidden
            )
            plain = dynamics.settle(prediction, noise)
            forced = changes.forced(step, plain)
        carry, prediction = dynamics.step(
            carry, state, each_sample(changed[:, step]), changed_hidden
        )
        state = dynamics.settle(prediction, noise, forced)
        runs = state.view(n_cases, samples + 1, n_states)
        ranked = runs[:, 1:].sort(dim=1).values
        middle = ranked[:, samples // 2, None]
        # A few runs may stray without dragging the answer along.
        offsets = ranked[:, trimmed : samples - trimmed] - middle
        above, shift = offsets.clamp(min=0).mean(dim=1), offsets.mean(dim=1)
        spread[:, :, step] = torch.stack([runs[:, 0], middle[:, 0] + shift, above - shift, above])
    spread[2:] = 2 * _NORMAL_REACH * spread[2:].clamp(min=0)
    return Spread(*spread)
