"""The state of an unfinished fit, in one safetensors file."""

from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from elsewise.core.errors import ElsewiseError
from elsewise.core.ownership import FINGERPRINT
from elsewise.core.storage import atomic_file, under
from elsewise.training.process_group import process_group


@dataclass
class Checkpoint:
    """Each stage's latest state. Without a path, it is kept in memory only."""

    path: Path | None = None
    # Identifies the data and settings, so that a fit never resumes from another's state.
    fingerprint: str = ""
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def resume(self) -> None:
        """Take up what an earlier run left, if it left anything."""
        if self.path is None or not self.path.exists():
            return
        remedy = "Run without `resume=True` to start afresh."
        try:
            with safe_open(self.path, "pt") as stored:
                fingerprint = (stored.metadata() or {}).get(FINGERPRINT)
                tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        except (SafetensorError, OSError) as error:
            raise ElsewiseError(f"The checkpoint {self.path} is damaged. {remedy}") from error
        if fingerprint != self.fingerprint:
            raise ElsewiseError(f"{self.path} is from other data or settings. {remedy}")
        self.tensors = tensors

    def stage(self, name: str) -> dict[str, Tensor]:
        return under(f"{name}/", self.tensors)

    def save(self, name: str, state: dict[str, Tensor]) -> None:
        self.tensors |= {f"{name}/{key}": value.cpu().contiguous() for key, value in state.items()}
        self.write()

    def write(self) -> None:
        if self.path is not None and process_group().is_main:
            with atomic_file(self.path) as draft:
                draft.write_bytes(save(self.tensors, {FINGERPRINT: self.fingerprint}))
