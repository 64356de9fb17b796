"""The delta embedding: one projector for both pictures, and the difference of what it gives."""

from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from elsewise.core.actions import View
from elsewise.training.networks import perceptron

WIDTH = 32
_HIDDEN = 128
# The L1 loss keeps embeddings small, so logits need a gain.
_GAIN = 8.0


class Seen(NamedTuple):
    # The whole picture's comes first.
    tokens: Float[Tensor, "pair 2 token channel"]
    # Without numbers if no view reads it.
    motion: Float[Tensor, "pair number"]


class PatchChanges(NamedTuple):
    """The tokens that a model reads of each pair, and their positions among the patches."""

    tokens: Float[Tensor, "pair 2 patch channel"]
    patches: Int[Tensor, "pair patch"]
    # The root mean square of each one's change.
    sizes: Float[Tensor, "pair patch"]

    def take(self, rows: Tensor) -> "PatchChanges":
        return PatchChanges(*(part[rows] for part in self))

    def to(self, device: torch.device) -> "PatchChanges":
        return PatchChanges(*(part.to(device) for part in self))


class DeltaNetwork(nn.Module):
    """The last action is none, which is all that an embedding of zero can mean."""

    centre: Tensor
    scale: Tensor
    places: Tensor
    usual_size: Tensor

    def __init__(
        self, view: View, patches: int, grid: tuple[int, int], channels: int, actions: int
    ) -> None:
        super().__init__()
        self.view, self.whole, self.grid = view, view == "global", grid
        self.kept = min(patches, grid[0] * grid[1]) if view == "patches" else 1
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("usual_size", torch.ones(()))
        places = torch.cartesian_prod(*(torch.linspace(-3, 3, side) for side in grid))
        self.register_buffer("places", places, persistent=False)
        self.projector = perceptron(channels * (1 + self.whole) + 2, _HIDDEN, WIDTH)
        self.signed = nn.Linear(WIDTH, actions - 1, bias=False)
        # An action that is its own reverse, such as stirring, has no direction to go by.
        self.unsigned = nn.Linear(WIDTH, actions - 1, bias=False)
        self.stillness = nn.Parameter(torch.tensor([0.15, 0.35]))

    def select(self, seen: Seen) -> PatchChanges:
        """Keep the patches that changed most, or the whole picture's token and their mean.

        A motion is one patch, which goes from its opposite to itself.
        """
        if self.view == "motion":
            patches = torch.stack([-seen.motion, seen.motion], 1)[:, :, None].to(self.centre)
        else:
            tokens = (seen.tokens.to(self.centre) - self.centre) / self.scale
            patches = tokens[:, :, 1:]
        if self.whole:
            patches = torch.cat([tokens[:, :, :1], patches.mean(2, keepdim=True)], -1)
        moves = (patches[:, 1] - patches[:, 0]).detach()
        sizes, chosen = (moves.norm(dim=-1) / moves.shape[-1] ** 0.5).topk(self.kept)
        return PatchChanges(patches.take_along_dim(chosen[:, None, :, None], 2), chosen, sizes)

    def deltas(self, changes: PatchChanges) -> Float[Tensor, "pair patch width"]:
        """The mean of these over the patches is the pair's embedding."""
        first = self.projector[0]
        assert isinstance(first, nn.Linear)
        placed = self.places[changes.patches] @ first.weight[:, -2:].T + first.bias
        sums = changes.tokens.float() @ first.weight[:, :-2].T + placed[:, None]
        projected = self.projector[1:](sums)
        return projected[:, 1] - projected[:, 0]

    def votes(
        self, deltas: Float[Tensor, "pair patch width"], sizes: Float[Tensor, "pair patch"]
    ) -> Float[Tensor, "pair patch action"]:
        """The mean of these over the patches is the pair's logits."""
        # A large change that is like no action is still not none. So size never speaks against
        # an action, and always against none.
        done = _GAIN * (self.signed(deltas) + deltas.abs() @ self.unsigned.weight.abs().T)
        level, slope = 2 * _GAIN * self.stillness.abs()
        return torch.cat([done, (1 + level - slope * sizes / self.usual_size)[..., None]], -1)
