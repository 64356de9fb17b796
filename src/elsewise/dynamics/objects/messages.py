"""A graph network over keypoints, which reads each pair in terms of one another."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import silu

Vectors = Float[Tensor, "batch keypoint 2"]

# Messages start out faint beyond this distance, in object radii. Training may extend it.
_NEAR = 3.5


class Received(NamedTuple):
    message: Float[Tensor, "batch keypoint unit"]
    # Pushes along and across the lines to the other keypoints, summed.
    push: Vectors
    weight: Float[Tensor, "batch receiver sender 1"]


class MessagePassing(nn.Module):
    others: Tensor

    def __init__(self, n_keypoints: int, n_features: int, n_vectors: int, units: int) -> None:
        super().__init__()
        self.ends = nn.Linear(n_features, 2 * units)
        self.between = nn.Linear(5 + 4 * n_vectors, units, bias=False)
        self.middle, self.last = nn.Linear(units, units), nn.Linear(units, 3)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)
        self.register_buffer("others", 1 - torch.eye(n_keypoints)[..., None], persistent=False)

    def forward(
        self,
        features: Float[Tensor, "batch keypoint feature"],
        place: Vectors,
        motion: Float[Tensor, "batch keypoint vector 2"],
        presence: Float[Tensor, "batch keypoint 1"],
        mass: Float[Tensor, "batch keypoint 1"] | None = None,
    ) -> Received:
        """`place` is in object radii, `motion` in usual speeds, and `mass` a logarithm."""
        apart = place[:, :, None] - place[:, None]
        distance = (apart.square().sum(dim=3, keepdim=True) + 0.01).sqrt()
        along = apart / distance
        axes = torch.stack([along, along.flip(3) * along.new_tensor([-1, 1])], dim=4)
        # An impact depends on both motions as seen along and across the line between the two.
        both = torch.cat(torch.broadcast_tensors(motion[:, :, None], motion[:, None]), dim=3)
        seen = (both[..., None] * axes[..., None, :, :]).sum(dim=4).flatten(3)
        near = torch.tanh(distance - 2)
        pair = torch.cat([2 * along, 3 * near, near * along, seen], dim=3)
        receiver, sender = self.ends(features).chunk(2, dim=2)
        hidden = silu(
            self.middle(silu(self.between(pair) + receiver[:, :, None] + sender[:, None]))
        )
        logit, push = self.last(hidden).split([1, 2], dim=3)
        weight = torch.sigmoid(2 * (logit + _NEAR - distance.clamp(max=_NEAR + 2)))
        weight = weight * (presence[:, None] * self.others)
        if mass is not None:
            # Momentum is kept, so each of two gives way by the other's share of their mass.
            push = push * 2 * torch.sigmoid(mass[:, None] - mass[:, :, None])
        pushes = (axes * (weight * push)[..., None, :]).sum(dim=(2, 4))
        return Received((weight * hidden).sum(dim=2), pushes, weight)
