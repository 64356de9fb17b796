"""Other weights that the recordings allow, for the bands of answers."""

from dataclasses import replace

import numpy as np
import torch

from elsewise.dynamics.mechanisms.judging import ROUNDING, one_step
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.rollout import rollout
from elsewise.training.windows import Windows

_PAIRS = 24
_BLOCKS = 48
_MOST_ROWS = 24_000
_RIDGE = 1e-9
_TRIAL_WINDOWS, _TRIAL_STEPS = 12, 64
# A variant with this many times the squared error is wild.
_WILD, _SHRINKINGS = 2.0, 5


def with_variants(mechanisms: Mechanisms, windows: Windows, seed: int) -> Mechanisms:
    """Bootstrap the response's weights over blocks of rows, which may depend on each other."""
    starts = windows.starts(1, _MOST_ROWS)
    pulls, gram = [], torch.zeros(())
    for block in np.array_split(starts, min(_BLOCKS, len(starts))):
        features, noise = one_step(mechanisms, windows, block)
        # A feature without weight is padding or was never needed, and stays without.
        features = features * (mechanisms.head[:, 0] != 0)[..., None]
        features = torch.cat([features, torch.ones_like(features[:, :1])], dim=1)
        gram = gram + features @ features.mT
        pulls.append(features @ noise.T[..., None])
    pull = torch.cat(pulls, dim=2)
    pull -= pull.mean(dim=2, keepdim=True)
    draws = torch.as_tensor(np.random.default_rng(seed).standard_normal((len(pulls), _PAIRS)))
    ridge = _RIDGE * len(starts) * torch.eye(gram.shape[1])
    shifts = torch.linalg.solve(gram + ridge, pull @ draws) * np.sqrt(
        len(starts) / len(windows.rows)
    )
    shifts = torch.cat([torch.zeros_like(shifts[..., :1]), shifts, -shifts], dim=2)
    return _tamed(replace(mechanisms, head_shifts=shifts), windows)


def _tamed(mechanisms: Mechanisms, windows: Windows) -> Mechanisms:
    """Draw in the variants that run much worse than the best estimate: the data rule them out."""
    n_states, variants = mechanisms.scaling.n_states, mechanisms.variants
    horizon = min(_TRIAL_STEPS, windows.longest())
    cut = windows.evenly(horizon, _TRIAL_WINDOWS)
    history, future = (part.repeat_interleave(variants, dim=0) for part in cut)
    variant = torch.arange(variants).repeat(len(cut[0]))
    for _ in range(_SHRINKINGS):
        runs = rollout(mechanisms, history, future[..., n_states:], variant=variant).states
        errors = (runs - future[..., :n_states]).square().mean(dim=1).view(-1, variants, n_states)
        errors = errors.mean(dim=0) + ROUNDING
        wild = ~(errors < _WILD * errors[0]).all(dim=1)
        if not wild.any():
            break
        mechanisms = replace(mechanisms, head_shifts=mechanisms.head_shifts / (1 + 2 * wild))
    return mechanisms
