"""What `model.json` holds."""

from typing import Literal

from pydantic import Field

from elsewise.core.assessment import Assessment
from elsewise.core.channels import Scaling
from elsewise.core.episodes import Layout, Record
from elsewise.core.graph import ControlUse
from elsewise.core.settings import Settings

FORMAT_VERSION = 1


class DynamicsSummary(Record):
    """What the arrays of the dynamics do not say themselves."""

    kind: Literal["mechanisms"] = "mechanisms"
    slots: int
    warmup: int
    # What held-out free runs kept on top of linear equations.
    parts: tuple[str, ...]
    held_out: Assessment
    # Training stopped at the --minutes cap.
    cut_short: bool = False


class Manifest(Record):
    format_version: Literal[1] = 1
    kind: Literal["world-model"] = "world-model"
    settings: Settings
    layout: Layout
    scaling: Scaling
    episodes: int
    rows: int
    controls: tuple[ControlUse, ...]
    warnings: tuple[str, ...]
    # None after --graph-only.
    dynamics: DynamicsSummary | None = None
    # Names the file of arrays, and shows whether that is whole.
    weights_sha256: str = Field(default="", pattern="^[0-9a-f]*$")
