"""Plain networks, and their way into a model folder and back."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import under

Network = TypeVar("Network", bound=nn.Module)


def perceptron(*sizes: int, last: float = 1.0) -> nn.Sequential:
    """Return layers of these sizes. `last` scales the final one's first weights."""
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    for weights in layers[-1].parameters():
        weights.data *= last
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.SiLU())][:-1])


def pack_network(part: str, network: nn.Module) -> dict[str, np.ndarray]:
    return {
        f"{part}.{name}": x.numpy(force=True).copy() for name, x in network.state_dict().items()
    }


def load_weights(network: Network, part: str, arrays: Mapping[str, np.ndarray]) -> Network:
    """Return `network`, frozen, with the weights that `pack_network` gave."""
    # Storage gives a single number one axis.
    shapes = {name: x.shape for name, x in network.state_dict().items()}
    stored = {name: torch.tensor(array) for name, array in under(f"{part}.", arrays).items()}
    sizes = {name: x.numel() for name, x in stored.items()}
    if unlike := sizes.items() ^ {name: shape.numel() for name, shape in shapes.items()}.items():
        raise ElsewiseError(
            f"The model's model.json no longer fits its weights: it gives "
            f"'{part}.{min(unlike)[0]}' another size. Undo the edit, or fit again."
        )
    network.load_state_dict({name: x.reshape(shapes[name]) for name, x in stored.items()})
    return network.requires_grad_(False)
