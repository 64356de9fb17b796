"""Which objects never move after a changed start.

Whether a tower stands is decided at once, and shows only much later. Step by step, the dynamics
learn that poorly, and let every tower sag. So a small graph network is asked directly.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, silu

from elsewise.core.keypoints import PRESENCE
from elsewise.dynamics.objects.network import Points, Tracks
from elsewise.dynamics.objects.runs import Runs

_UNITS, _ROUNDS, _BATCH, _MOST_PAIRS = 32, 3, 64, 20_000
# In object radii: what is still rest, what is no change at all, and the noise on what is read.
_RESTING, _UNCHANGED, _SHAKE = 0.3, 0.05, 0.07
# The observed run is read at these shares of a usual run. Early motion is magnified.
_MOMENTS, _GAINS = (0.12, 0.25, 0.4, 0.65, 1), (8, 4, 2, 1, 1)


class StaticObjectClassifier(nn.Module):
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

    def hold(self, predicted: Tracks, start: Points, observed: Tracks) -> Tracks:
        """Keep what will not move as it starts. An unchanged start is left to the guide."""
        logits = self(*self.read(start, observed), start.new_ones(len(start), 1, 1))
        changed = (start - observed[:, 0]).abs().amax(dim=(1, 2)) > _UNCHANGED * self.radius.min()
        resting = (logits < 0) & changed[:, None] & (start[..., PRESENCE] > 0)
        return torch.where(resting[:, None, :, None], start[:, None], predicted)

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

    def forward(
        self, vectors: Tensor, there: Tensor, side: Float[Tensor, "batch 1 1"]
    ) -> Float[Tensor, "batch keypoint"]:
        """Return the log odds of moving. A `side` of -1 mirrors the scene, and says so."""
        vectors = vectors * torch.stack([side, torch.ones_like(side)], dim=3)
        count = there.shape[1]
        own = [vectors[:, :, 2:].flatten(2), there, side.expand(-1, count, 1) / 4]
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


@dataclass
class StaticObjectStage:
    """Learns from the keypoints of each run that has a twin."""

    steps: int
    network: StaticObjectClassifier
    training: Runs
    held_out: Runs
    name: str = "rest"
    learning_rate: float = 0.006

    def __post_init__(self) -> None:
        self.parameters: dict[str, Tensor] = dict(self.network.named_parameters())
        self._taught = self._examples(self.training)
        self._judged = self._examples(self.held_out) if self.held_out.paired else self._taught

    def loss(self, rng: np.random.Generator) -> Tensor:
        picks = rng.integers(len(self._taught[0]), size=_BATCH)
        vectors, there, moves = (part[picks] for part in self._taught)
        shaken = vectors + torch.as_tensor(rng.normal(0, _SHAKE, vectors.shape)).to(vectors)
        side = torch.as_tensor(rng.choice([-1, 1], (_BATCH, 1, 1))).to(vectors)
        return self._error(shaken, there, moves, side)

    def validate(self) -> Float[Tensor, " part"]:
        vectors, there, moves = self._judged
        return self._error(vectors, there, moves, torch.ones_like(there[:, :1, :1]))[None]

    def _examples(self, runs: Runs) -> tuple[Tensor, Tensor, Bool[Tensor, "run keypoint"]]:
        length = int(self.network.length)
        questions = runs.whole(_MOST_PAIRS, length)
        spans = np.stack([questions.start[:, 0], questions.stop], axis=1)
        observed, true = (runs.cut(own, length)[0] for own in (questions.observed, spans))
        moved = ((true - true[:, :1])[..., :PRESENCE] / self.network.radius).norm(dim=3).amax(dim=1)
        return *self.network.read(true[:, 0], observed), moved > _RESTING

    def _error(self, vectors: Tensor, there: Tensor, moves: Tensor, side: Tensor) -> Tensor:
        logits = self.network(vectors, there, side)
        return binary_cross_entropy_with_logits(logits, moves.float(), there[..., 0])
