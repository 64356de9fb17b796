"""A picture as soft ellipses before a still background. A small network places and colours them."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import silu

from elsewise.core.footage import Size

# Down and right from the picture's middle, in units of half its mean side.
Points = Float[Tensor, "frame point 2"]

_BLOBS = 48
_WIDTH = 192
# Each blob's centre (2), shape (3), strength (1) and colour (3).
_NUMBERS = (2, 3, 1, 3)
_FIRST_RADIUS = 0.15


@dataclass(frozen=True)
class Blobs:
    centres: Float[Tensor, "frame blob 2"]
    # The logarithms of the inverse radii, and a shear.
    shapes: Float[Tensor, "frame blob 3"]
    strengths: Float[Tensor, "frame blob 1"]
    colours: Float[Tensor, "frame blob 3"]

    def log_density(self, points: Points) -> Float[Tensor, "frame point"]:
        """Read the blobs as a mixture of Gaussians. Unlike their colours, that pulls from afar."""
        return self._logits(points, self.shapes[..., :2].sum(dim=-1)).logsumexp(dim=1)

    def over(self, background: Tensor, points: Points) -> Float[Tensor, "frame point 3"]:
        """Return the colours at `points`. The blobs and the background compete for each."""
        logits = self._logits(points, self.strengths[..., 0])
        shares = torch.cat([logits.clamp(min=-20), torch.zeros_like(logits[:, :1])], dim=1).softmax(
            dim=1
        )
        return (self.colours.mT @ shares[:, :-1]).mT + shares[:, -1, :, None] * background

    def _logits(self, points: Points, peaks: Tensor) -> Float[Tensor, "frame blob point"]:
        # Expanded into monomials, all distances are one product of matrices.
        tall, wide, shear = (
            self.shapes[..., 0].exp(),
            self.shapes[..., 1].exp(),
            self.shapes[..., 2],
        )
        yy, xy, xx = tall**2, tall * wide * shear, wide**2 * (1 + shear**2)
        cy, cx = self.centres.unbind(-1)
        by, bx = yy * cy + xy * cx, xy * cy + xx * cx
        terms = [-yy / 2, -xy, -xx / 2, by, bx, peaks - (by * cy + bx * cx) / 2]
        y, x = points.unbind(-1)
        monomials = [y * y, x * y, x * x, y, x, torch.ones_like(x)]
        return torch.stack(terms, dim=2) @ torch.stack(monomials, dim=1)


def first_weights(states: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return a network that starts with faint round blobs near the middle. Last rows are biases."""
    outputs = (_BLOBS + 1) * sum(_NUMBERS)
    weights = {
        "first": rng.normal(0, (states + 1) ** -0.5, (states + 1, _WIDTH)),
        "second": rng.normal(0, _WIDTH**-0.5, (_WIDTH + 1, _WIDTH)),
        "third": rng.normal(0, _WIDTH**-0.5, (_WIDTH + 1, _WIDTH)),
        "last": np.zeros((_WIDTH + 1, outputs)),
    }
    weights["last"][-1] = rng.normal(0, 0.3, outputs)
    return weights


def place(weights: dict[str, Tensor], states: Float[Tensor, "frame state"]) -> Blobs:
    def layer(name: str, inputs: Tensor) -> Tensor:
        return torch.addmm(weights[name][-1], inputs, weights[name][:-1])

    hidden = silu(layer("first", states))
    for name in ("second", "third"):
        hidden = hidden + silu(layer(name, hidden))
    numbers = layer("last", hidden / 10).view(len(states), _BLOBS + 1, -1)
    # All blobs share one part, so that they can learn to move as one object.
    centres, shapes, strengths, colours = (numbers[:, 1:] + numbers[:, :1]).split(_NUMBERS, dim=-1)
    shapes = 3 * (shapes / 3).tanh() - shapes.new_tensor([1, 1, 0]) * np.log(_FIRST_RADIUS)
    return Blobs(centres / 4, shapes, 4 * strengths - 2, 0.5 + colours / 2)


def pixel_points(size: Size) -> Float[Tensor, "pixel 2"]:
    places = torch.cartesian_prod(*(torch.arange(side) - (side - 1) / 2 for side in size))
    return 2 * places / (size[0] * size[1]) ** 0.5
