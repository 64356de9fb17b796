"""Trainable changes to mechanisms, in coordinates where every direction matters alike.

Neighbouring lags of a smooth signal are all but equal, so plain gradient steps on their weights
go nowhere. Here a unit step in any direction moves a prediction by about its one-step error.
"""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.dynamics.mechanisms.judging import one_step
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.training.windows import Windows

_ROWS = 4000
# The head may use the finest differences between inputs; units should not read their noise.
_HEAD_RIDGE, _UNIT_RIDGE = 1e-7, 1e-2
# Memory cells vary less than units, so their weights move faster.
_MEMORY_PACE = 3.0


class Adjustment:
    """Parameters that start at no change to what `base` predicts."""

    def __init__(self, base: Mechanisms, windows: Windows, generator: torch.Generator) -> None:
        self.base = base
        features, noise = one_step(base, windows, windows.starts(1, _ROWS))
        n_states, width = base.inputs.shape
        cells, units = base.leak.shape[1], base.units.shape[1]
        live = torch.cat(
            [
                base.inputs >= 0,
                torch.zeros(n_states, cells, dtype=torch.bool),
                base.terms[0] > 0,
                torch.zeros(n_states, units, dtype=torch.bool),
            ],
            dim=1,
        )
        learned = torch.zeros(live.shape[1], dtype=torch.float64)
        learned[width : width + cells] = _MEMORY_PACE
        learned[live.shape[1] - units :] = 1
        self.mean = (features.mean(dim=2) * live)[..., None]
        self.error = noise.square().mean(dim=0).sqrt().clamp(min=1e-9)[:, None, None]
        self.to_response = _whitener(features, live, _HEAD_RIDGE) + learned.diag()
        soft = _whitener(features[:, :width], live[:, :width], _UNIT_RIDGE)
        self.to_units = torch.stack([torch.block_diag(one, torch.eye(cells)) for one in soft])
        self.to_drives = torch.stack(
            [
                torch.block_diag(
                    one, torch.zeros(2 * [base.terms.shape[2]]), 0.5 * torch.eye(units)
                )
                for one in self.to_units
            ]
        )
        self.seen = (base.parents >= 0).repeat_interleave(
            base.encoder.shape[2] // base.parents.shape[1], dim=1
        )[:, None]

        def random(like: Tensor, size: Tensor | float) -> Tensor:
            return torch.randn(like.shape, generator=generator, dtype=like.dtype) * size

        # Parts that have no say in the response yet start from random features.
        fan_in = (base.inputs >= 0).sum(dim=1).clamp(min=1)[:, None, None] ** -0.5
        idle_units = (base.units == 0).all(dim=2, keepdim=True)
        first_units = random(base.units, 1.5 * fan_in) * idle_units
        first_units[..., width:] = 0
        idle_cells = (base.head[:, 1:] == 0).all(dim=2, keepdim=True)
        start = {
            "response": torch.zeros_like(base.head[:, :1]),
            "drives": random(base.head[:, 1:], 0.3 * fan_in) * idle_cells,
            "head_bias": torch.zeros_like(base.head_bias),
            "units": first_units,
            "unit_bias": torch.zeros_like(base.unit_bias),
            "leak": torch.zeros_like(base.leak),
            "encoder": torch.zeros_like(base.encoder),
        }
        self.parameters = {name: value.requires_grad_() for name, value in start.items()}

    def to(self, device: torch.device) -> None:
        """Move the parameters, and all that `apply` reads, to `device`."""
        self.base = self.base.to(device, torch.float64)
        for name in ("mean", "error", "to_response", "to_units", "to_drives", "seen"):
            setattr(self, name, getattr(self, name).to(device))
        for name, parameter in self.parameters.items():
            self.parameters[name] = parameter.detach().to(device).requires_grad_()

    def apply(self) -> Mechanisms:
        """Return the adjusted mechanisms, differentiable in the parameters."""
        base, change = self.base, self.parameters
        response = self.error * change["response"] @ self.to_response
        bias = self.error * change["head_bias"][:, :1] - response @ self.mean
        return replace(
            base,
            head=base.head + torch.cat([response, change["drives"] @ self.to_drives], dim=1),
            head_bias=base.head_bias + torch.cat([bias, change["head_bias"][:, 1:]], dim=1),
            units=base.units + change["units"] @ self.to_units,
            unit_bias=base.unit_bias + change["unit_bias"],
            leak=torch.sigmoid(base.leak.logit() + 2 * change["leak"]),
            encoder=base.encoder + change["encoder"] * self.seen * 0.5,
        )


def _whitener(features: Tensor, live: Tensor, ridge: float) -> Float[Tensor, "state in out"]:
    """Return the inverse square root of the live features' covariance; zero elsewhere."""
    centred = (features - features.mean(dim=2, keepdim=True)) * live[..., None]
    sizes, axes = torch.linalg.eigh(centred @ centred.mT / features.shape[2])
    root = (axes * (sizes.clamp(min=0) + ridge).rsqrt()[:, None]) @ axes.mT
    return root * live[:, None] * live[..., None]
