"""Which objects stay at rest after a changed start.

A network never predicts exactly no motion, and the least drift blurs what should stand still.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from elsewise.core.keypoints import PRESENCE
from elsewise.dynamics.objects.guide import OTHER_SHAPE
from elsewise.dynamics.objects.network import Points, Tracks

_UNITS, _ROUNDS = 32, 3
# In object radii: what is still rest, and what is no change at all.
_RESTING, _UNCHANGED = 0.4, 0.05
# The observed run is read at these shares of a usual run. Early motion is magnified.
_MOMENTS, _GAINS = (0.12, 0.25, 0.4, 0.65, 1), (8, 4, 2, 1, 1)


def at_rest(
    predicted: Tracks,
    start: Points,
    observed: Tracks,
    radius: Tensor,
    stored: "StaticObjectClassifier | None" = None,
) -> Tracks:
    """Keep what hardly moves as it starts. An unchanged start is left to the guide."""
    moved = ((predicted - start[:, None])[..., :PRESENCE] / radius).norm(dim=3).amax(dim=1)
    turned = (predicted - start[:, None])[..., PRESENCE:].norm(dim=3).amax(dim=1)
    resting = (
        stored.resting(start, observed) if stored else (moved < _RESTING) & (turned < OTHER_SHAPE)
    )
    changed = (start - observed[:, 0]).abs().amax(dim=(1, 2)) > _UNCHANGED * radius.min()
    resting &= changed[:, None] & (start[..., PRESENCE] > 0)
    return torch.where(resting[:, None, :, None], start[:, None], predicted)


class StaticObjectClassifier(nn.Module):
    """Stored models that have one learned their dynamics beside it, and sag without."""

    kinds: Tensor
    radius: Tensor
    # The rows of a usual run.
    length: Tensor

    def __init__(self, kind_of: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("kinds", one_hot(torch.tensor(kind_of)).float(), persistent=False)
        self.register_buffer("radius", torch.ones(2))
        self.register_buffer("length", torch.ones(()))
        self.first = nn.Linear(2 * len(_MOMENTS) + 5 + self.kinds.shape[1], _UNITS)
        self.rounds = nn.ModuleList(_Round() for _ in range(_ROUNDS))
        self.last = nn.Linear(_UNITS, 1)

    def resting(self, start: Points, observed: Tracks) -> Bool[Tensor, "batch keypoint"]:
        return self(*self.read(start, observed)) < 0

    def read(
        self, start: Points, observed: Tracks
    ) -> tuple[Float[Tensor, "batch keypoint vector 2"], Float[Tensor, "batch keypoint 2"]]:
        """Return both first places, the change and the observed motion; and both presences."""
        now, then = start[..., :PRESENCE] / self.radius, observed[..., :PRESENCE] / self.radius
        rows = [
            min(round(share * (float(self.length) - 1)), then.shape[1] - 1) for share in _MOMENTS
        ]
        moved = (then[:, rows] - then[:, :1]).transpose(1, 2) * start.new_tensor(_GAINS)[:, None]
        there = torch.stack([start[..., PRESENCE], observed[:, 0, :, PRESENCE]], dim=2)
        change = 2 * (now - then[:, 0]) * there.prod(dim=2, keepdim=True)
        return torch.cat([torch.stack([now, then[:, 0], change], dim=2), moved.asinh()], 2), there

    def forward(self, vectors: Tensor, there: Tensor) -> Float[Tensor, "batch keypoint"]:
        """Return the log odds of moving."""
        count = there.shape[1]
        own = [vectors[:, :, 2:].flatten(2), there, torch.full_like(there[..., :1], 0.25)]
        hidden = silu(self.first(torch.cat([*own, self.kinds.expand(len(there), -1, -1)], dim=2)))
        both = there[:, :, None] * there[:, None]
        apart = (vectors[:, :, None, :2] - vectors[:, None, :, :2]) * both[..., None]
        pairs = torch.cat([apart.flatten(3), both], dim=3)
        heard = there.amax(dim=2)[:, None, :, None] * (1 - torch.eye(count).to(there)[..., None])
        for one in self.rounds:
            hidden = one(hidden, pairs, heard)
        return self.last(hidden)[..., 0]


class _Round(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ends, self.between = nn.Linear(_UNITS, 2 * _UNITS), nn.Linear(6, _UNITS)
        self.message, self.update = nn.Linear(_UNITS, _UNITS), nn.Linear(2 * _UNITS, _UNITS)

    def forward(self, hidden: Tensor, pairs: Tensor, heard: Tensor) -> Tensor:
        receiver, sender = self.ends(hidden).chunk(2, dim=2)
        sent = silu(
            self.message(silu(self.between(pairs) + receiver[:, :, None] + sender[:, None]))
        )
        return hidden + silu(self.update(torch.cat([hidden, (sent * heard).sum(dim=2)], dim=2)))
