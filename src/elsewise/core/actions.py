"""What a model of actions is asked for, and what its fit found."""

from typing import Literal

from pydantic import Field

from elsewise.core.options import Seeded
from elsewise.core.record import Record

# The answer when nothing was done. Every model knows it.
NONE = "none"
# What one network reads of a pair: patches, the whole picture, or which way things went.
View = Literal["patches", "global", "motion"]


def label_key(label: str) -> str:
    """Labels that differ only in case or spaces are one."""
    return "".join(label.casefold().split())


class ActionOptions(Seeded):
    pooling: Literal["patches", "global"] = "patches"
    """patches (those that changed most) or global (the whole picture)."""
    size: int | None = Field(default=None, ge=16, le=448)
    """The side that pictures are brought to, in pixels. The default is 8 patches."""
    contrast: float = Field(default=2.0, ge=0, le=1000)
    """The weight of the loss that draws each action's embeddings together."""
    sparsity: float = Field(default=1.0, ge=0, le=1000)
    """The weight of the loss that keeps a change to few patches and few axes."""
    split: Literal["none", "systematic", "compositional"] = "none"
    """Leave out, and test on, whole objects (systematic) or some of their actions (compositional).
    Either needs a column called object."""


class ActionSettings(ActionOptions):
    patches: int = Field(default=16, ge=1, le=256)
    # How many of the backbone's blocks are trained.
    finetune: int = Field(default=0, ge=0)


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
    # Each view's share of the logits and of the embedding. Empty if `pooling` names the only one.
    shares: dict[View, float] = Field(default_factory=dict)
    # None if the pairs are too few to hold any out.
    familiar: ActionScores | None
    unfamiliar: ActionScores | None
