"""A second device without the hardware: tensors that claim to be on `meta`, and compute on the CPU.

As on a GPU, they refuse NumPy and to be mixed with other tensors. So code that passes here puts its
tensors in the right places. That says nothing of speed, or of which operations a real GPU has.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE, aten = torch.device("meta"), torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_MAKERS = {torch.tensor, torch.as_tensor, torch.Tensor.new_tensor}


class Away(torch.Tensor):
    def __new__(cls, real):
        layout = {"strides": real.stride(), "storage_offset": real.storage_offset()}
        away = cls._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device=DEVICE, **layout
        )
        away.real_tensor = real
        return away

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("A tensor was left on the device.")


class _Operations(TorchDispatchMode):
    def __init__(self, doubles):
        super().__init__()
        self.doubles, self.count = doubles, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, tensors = kwargs or {}, []
        real, named = _each(lambda x: tensors.append(x) or _real(x), (args, [*kwargs.values()]))
        kwargs, given = dict(zip(kwargs, named, strict=True)), {id(_real(x)): x for x in tensors}
        away = any(isinstance(x, Away) for x in tensors)
        if func.overloadpacket in _INDEXING:
            # Indices may stay behind, but may not be further away than what they index.
            assert isinstance(args[0], Away) or not away, f"{func}: indices are on the device"
            tensors = [args[0], *args[2:3]]
        if away and func.overloadpacket not in (aten.copy_, aten._to_copy):
            assert all(isinstance(x, Away) or not x.dim() for x in tensors), f"{func} mixes devices"
        if kwargs.get("device") is not None:
            away, kwargs["device"] = kwargs["device"] == DEVICE, torch.device("cpu")
        result = func(*real, **kwargs)
        self.count += away

        def placed(x):
            if func._schema.is_mutable and id(x) in given:
                return given[id(x)]
            assert self.doubles or not away or x.dtype != torch.float64, f"{func} gives doubles"
            return Away(x) if away else x

        return _each(placed, result)


class _Functions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        away = bool(args) and isinstance(args[0], Away)
        if away and (func is torch.Tensor.tolist or kwargs.get("force")):
            return func(args[0].detach().cpu())
        if away and func is torch.gru:
            # It transposes in place, which `Away` cannot follow.
            here = [x.cpu() for x in args[:2]], [weight.cpu() for weight in args[2]]
            return tuple(x.to(DEVICE) for x in func(*here[0], here[1], *args[3:]))
        if away and func is torch.Tensor.__format__:
            return func(args[0].detach().cpu(), *args[1:])
        if func is torch.Tensor.new_tensor and away:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if func in _MAKERS and kwargs.get("device") == DEVICE:
            made = func(*args, **kwargs | {"device": None}).to(DEVICE)
            return made.detach().requires_grad_() if kwargs.get("requires_grad") else made
        if away and func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            # torch would turn these into empty tensors on `meta`.
            keys = args[1] if isinstance(args[1], tuple) else (args[1],)
            keys = (
                torch.tensor(k, dtype=None if len(k) else int) if _is_array(k) else k for k in keys
            )
            values = [torch.tensor(v) if isinstance(v, int | float) else v for v in args[2:]]
            args = args[0], tuple(keys), *values
        return func(*args, **kwargs)


def _each(function, x):
    """Map the tensors in nested sequences. torch's `tree_map` would be most of the time."""
    if isinstance(x, list | tuple):
        return type(x)([_each(function, part) for part in x])
    return function(x) if isinstance(x, torch.Tensor) else x


def _real(x):
    return x.real_tensor if isinstance(x, Away) else x


def _is_array(key):
    return not isinstance(key, torch.Tensor) and isinstance(key, list | np.ndarray)


@contextmanager
def pretend_gpu(doubles=True):
    """Make this the device for all but `cpu`. Yields what counts the operations there."""

    def choose(name, heavy=False, doubles=False):
        return torch.device("cpu") if name == "cpu" or not (heavy or name == "cuda") else DEVICE

    with (
        mock.patch("elsewise.training.devices.choose_device", choose),
        mock.patch.object(Away, "is_mps", not doubles),
        _Functions(),
        _Operations(doubles) as operations,
    ):
        yield operations
