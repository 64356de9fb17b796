"""Plain networks."""

from itertools import pairwise
from typing import TypeVar

from torch import nn

Network = TypeVar("Network", bound=nn.Module)


def perceptron(*sizes: int, last: float = 1.0) -> nn.Sequential:
    """Return layers of these sizes. `last` scales the final one's first weights."""
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    for weights in layers[-1].parameters():
        weights.data *= last
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.SiLU())][:-1])


def frozen(network: Network) -> Network:
    """Return a trained network as answers use it: on the processor, and without gradients."""
    return network.cpu().requires_grad_(False)
