"""What a model of actions is asked for, and what its fit found."""

from typing import Literal

from pydantic import Field

from elsewise.core.episodes import Record
from elsewise.core.settings import Flags

# The answer when nothing was done. Every model knows it.
NONE = "none"


def label_key(label: str) -> str:
    """Labels that differ only in case or spaces are one."""
    return "".join(label.casefold().split())


class ActionSettings(Flags):
    pooling: Literal["patches", "global"] = "patches"
    patches: int = Field(16, ge=1, le=256)
    contrast: float = Field(2.0, ge=0, le=1000)
    sparsity: float = Field(1.0, ge=0, le=1000)
    # How many of the backbone's blocks are trained.
    finetune: int = Field(0, ge=0)
    size: int | None = Field(None, ge=16, le=448)
    split: Literal["none", "systematic", "compositional"] = "none"
    seed: int = Field(0, ge=0, lt=2**63)


class ActionScores(Record):
    """How pairs that were not trained on were named. Axes follow the model's actions."""

    # Counts, with the true action first. Made-up pairs without a change are among them.
    confusion: tuple[tuple[int, ...], ...]
    # The rest is over the user's own pairs.
    pairs: int
    accuracy: float
    # Of always naming the commonest action of the training pairs.
    baseline: float
    calibration_error: float
    # Between the actions' mean embeddings. An action without pairs has None.
    cosines: tuple[tuple[float | None, ...], ...]
    # What was held out, where that is objects or their combinations with actions.
    held_out: tuple[str, ...] = ()


class ActionTraining(Record):
    pairs: int
    commonest: str
    # Divides the logits.
    temperature: float
    # None if the pairs are too few to hold any out.
    familiar: ActionScores | None
    unfamiliar: ActionScores | None
