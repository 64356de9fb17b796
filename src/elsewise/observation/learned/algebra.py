"""Small tools that the steps of an alignment share."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import silu

Weights = dict[str, Tensor]


def moments(values: Float[Tensor, "*sample width"]) -> Float[Tensor, "width width"]:
    """Return the mean products of the columns: their covariance, if they are centred."""
    rows = values.flatten(0, -2)
    return rows.T @ rows / len(rows)


def centred(values: Float[Tensor, "*sample width"]) -> Tensor:
    return values - values.flatten(0, -2).mean(dim=0)


def standard(values: Float[Tensor, "*sample width"]) -> Tensor:
    values = centred(values)
    return values / (values.square().flatten(0, -2).mean(dim=0) + 1e-12).sqrt()


def regress(inputs: Tensor, outputs: Tensor, ridge: float = 1e-7) -> Tensor:
    """Return the weights of a ridge regression of rows on rows."""
    with torch.no_grad():
        wide = inputs.double()
        gram = moments(wide) + ridge * eye(inputs.shape[1], wide)
        return torch.linalg.solve(gram, wide.T @ outputs.double() / len(wide)).to(inputs.dtype)


def eye(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def normal(rng: np.random.Generator, like: Tensor, *shape: int) -> Tensor:
    return like.new_tensor(rng.normal(size=shape))


def affine(values: Tensor, layer: Float[Tensor, "before_and_one after"]) -> Tensor:
    """Apply a layer whose last row is its bias."""
    return values @ layer[:-1] + layer[-1]


def new_network(name: str, widths: list[int], rng: np.random.Generator, like: Tensor) -> Weights:
    """Return three layers from `widths[0]` to `widths[3]`. The last starts small."""
    return {
        f"{name}{k}": normal(rng, like, before + 1, after) * gain / (3 * before) ** 0.5
        for k, (before, after, gain) in enumerate(
            zip(widths[:-1], widths[1:], (1, 1, 0.1), strict=True)
        )
    }


def run_network(name: str, weights: Weights, values: Tensor) -> Tensor:
    for k in range(2):
        values = silu(affine(values, weights[f"{name}{k}"]))
    return affine(values, weights[f"{name}2"])


def trainable(weights: Weights) -> Weights:
    return {name: value.detach().clone().requires_grad_() for name, value in weights.items()}
