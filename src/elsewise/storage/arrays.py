"""One fitted part as arrays named `part.field`, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import under

if TYPE_CHECKING:
    from torch import Tensor, nn

Arrays = dict[str, np.ndarray]
Network = TypeVar("Network", bound="nn.Module")


def pack(**parts: Any) -> Arrays:
    """Name the arrays of dataclasses, networks and mappings. A part may be None."""
    return {
        f"{name}.{key}": value.numpy(force=True) if hasattr(value, "numpy") else np.asarray(value)
        for name, part in parts.items()
        if part is not None
        for key, value in _members(part).items()
        if hasattr(value, "shape")
    }


def optional(kind: Any, part: str, arrays: Arrays) -> Any:
    """Return the dataclass of arrays that is stored as `part`, or None."""
    return kind(**stored) if (stored := under(f"{part}.", arrays)) else None


def tensors(part: str, arrays: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.tensor(array) for name, array in under(f"{part}.", arrays).items()}


def load_weights(network: Network, part: str, arrays: Arrays) -> Network:
    """Return `network`, frozen, with the stored weights."""
    # Storage gives a single number one axis.
    shapes = {name: x.shape for name, x in network.state_dict().items()}
    stored: dict[str, Tensor] = tensors(part, arrays)
    sizes = {name: x.numel() for name, x in stored.items()}
    if unlike := sizes.items() ^ {name: shape.numel() for name, shape in shapes.items()}.items():
        raise ElsewiseError(
            f"The model's model.json no longer fits its weights: it gives "
            f"'{part}.{min(unlike)[0]}' another size. Undo the edit, or fit again."
        )
    network.load_state_dict({name: x.reshape(shapes[name]) for name, x in stored.items()})
    return network.requires_grad_(False)


def _members(part: Any) -> Mapping[str, Any]:
    if isinstance(part, Mapping):
        return part
    if hasattr(part, "state_dict"):
        return part.state_dict()
    return {field.name: getattr(part, field.name) for field in fields(part)}
