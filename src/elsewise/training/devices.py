"""Which processor does the work, on how many threads, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from elsewise.core.errors import ElsewiseError


def choose_device(name: str, heavy: bool = False, doubles: bool = False) -> torch.device:
    """Return the device of this name. For `heavy` work, `auto` is a GPU if there is one.

    Light work is thousands of tiny steps, each of which costs more to launch than to do. Work that
    needs `doubles` cannot run on Apple's GPUs, which have none.
    """
    numbered = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    gpus = [*["cuda"][: len(numbered)], *numbered, *["mps"] * torch.backends.mps.is_available()]
    if name not in (offered := ["auto", "cpu", *gpus]):
        raise ElsewiseError(f"`device='{name}'` is not available here. Use {' or '.join(offered)}.")
    able = [gpu for gpu in gpus if not (doubles and gpu == "mps")]
    if name == "auto":
        return torch.device(able[0] if heavy and able else "cpu")
    if name not in ("cpu", *able):
        raise ElsewiseError(
            f"`device='{name}'` has no double precision, which this fit trains in. Use cpu."
        )
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware multiplies in bfloat16. Emulating it is several times slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def without_denormals() -> Iterator[None]:
    """Shut gates give numbers next to zero, which processors handle very slowly."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
