"""Adam in the eigenbasis of each matrix's gradients (SOAP; Vyas et al., arXiv:2409.11321).

Small networks that must fit to the noise reach it in far fewer steps than with Adam.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.98
_TURN_EVERY = 20
# Turning a longer side costs more than it saves.
_WIDEST = 256


class Soap(torch.optim.Optimizer):
    """Turns stacks of matrices (three axes). For other tensors it is Adam."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                update = _update(self.state[parameter], self._stacked(parameter.grad))
                parameter.sub_(update.view(parameter.shape), alpha=self.param_groups[0]["lr"])

    def _stacked(self, gradient: Tensor) -> Tensor:
        return gradient


class LayerSoap(Soap):
    """Takes each linear or convolutional layer's weights as one matrix."""

    def _stacked(self, gradient: Tensor) -> Tensor:
        return gradient.reshape(1, len(gradient), -1) if gradient.dim() > 1 else gradient


def _update(state: dict[str, Tensor], gradient: Tensor) -> Tensor:
    if not state:
        state |= {
            "step": torch.zeros((), device="cpu"),
            "mean": 0 * gradient,
            "square": 0 * gradient,
        }
    step = int(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    turned = gradient.dim() == 3 and min(gradient.shape[1:]) > 1
    left = right = None
    if turned and gradient.shape[1] <= _WIDEST:
        left = _axes(state, "left", gradient @ gradient.mT, step)
    if turned and gradient.shape[2] <= _WIDEST:
        right = _axes(state, "right", gradient.mT @ gradient, step)
    if left is not None:
        gradient, mean = left.mT @ gradient, left.mT @ mean
    if right is not None:
        gradient, mean = gradient @ right, mean @ right
    square = state["square"].lerp_(gradient.square(), 1 - _MEMORY)
    size = (square / (1 - _MEMORY**step)).sqrt_().add_(1e-8).mul_(1 - _MOMENTUM**step)
    update = mean / size if left is None else left @ (mean / size)
    return update if right is None else update @ right.mT


def _axes(state: dict[str, Tensor], side: str, gram: Tensor, step: int) -> Tensor:
    """Track one side's eigenvectors. Power steps keep their order, which `square` relies on."""
    gram = state.setdefault(side, gram).lerp_(gram, 1 - _MEMORY)
    if step == 1 or step % _TURN_EVERY == 0:
        # Apple's GPUs have no double precision.
        device, home = gram.device, "cpu" if gram.is_mps else gram.device
        gram = gram.to(home).double() / (gram.amax(dim=(1, 2), keepdim=True).to(home) + 1e-30)
        gram.diagonal(dim1=1, dim2=2).add_(1e-7)
        if step <= _TURN_EVERY:
            axes = torch.linalg.eigh(gram).eigenvectors.flip(2)
        else:
            axes = torch.linalg.qr(gram @ state[f"{side}_axes"].to(home).double()).Q
        state[f"{side}_axes"] = axes.float().contiguous().to(device)
    return state[f"{side}_axes"]
