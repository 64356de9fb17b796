"""What a planner is fitted with, and what it remembers of its logs."""

from typing import Literal

from pydantic import Field

from elsewise.core.channels import Scaling
from elsewise.core.episodes import Record
from elsewise.core.limits import MAX_CONTEXT, MAX_HISTORY, MAX_HORIZON
from elsewise.core.settings import Flags

Mode = Literal["plan", "states", "policy"]


class PlannerSettings(Flags):
    # A plan holds actions and their outcomes, the outcomes alone, or the actions alone.
    mode: Mode = "plan"
    goal: tuple[str, ...] = ()
    context: int = Field(4, ge=0, le=MAX_CONTEXT)
    history: int = Field(0, ge=0, le=MAX_HISTORY)
    horizon: int = Field(6, ge=1, le=MAX_HORIZON)
    # The actions taken from one plan.
    chunk: int = Field(1, ge=1, le=MAX_HORIZON)
    denoiser: Literal["transformer", "unet"] = "transformer"
    discount: float = Field(0.95, gt=0, lt=1)
    # Denoising passes for an episode's first plan. Later ones start warm, and take one fewer.
    passes: int = Field(3, ge=1, le=200)
    candidates: int = Field(1, ge=1, le=1024)
    seed: int = Field(0, ge=0, lt=2**63)

    # The rest are no flags: --large and the benchmark's baselines change them.
    # At 0, the size of the logs decides.
    steps: int = 0
    batch: int = 128
    units: int = 192
    width: int = 48
    layers: int = 1
    noise: Literal["rising", "same", "independent"] = "rising"
    refine: bool = True
    zigzag: bool = True
    warm: bool = True
    # The share of the logs' stretches that a plan is asked to outdo. At 0 it only imitates.
    ambition: float = 0.98
    # Scales the noise that a plan starts from.
    temperature: float = 0.2


# Demonstrations often take distinct ways, and cool noise would settle between them.
IMITATING = {"mode": "policy", "ambition": 0, "temperature": 1.0}
LARGE = {"steps": 100_000, "batch": 256, "units": 512, "width": 256, "layers": 4}


class Interface(Record):
    """From the user's units to the networks', and back."""

    # Of the states and the controls.
    scaling: Scaling
    # The usual change of each standardised state in one row.
    pace: tuple[float, ...]
    # The mean and the standard deviation.
    reward: tuple[float, float] | None
    # For each control, the few values that it takes, if it takes few.
    levels: tuple[tuple[float, ...], ...]


class PlannerTraining(Record):
    episodes: int
    rows: int
    mean_return: float | None
    # The rows of the longest episode.
    longest: int
    # How many contexts were kept.
    context: int
    # The merit that plans are asked for.
    aim: float
    # The held-out squared error of a plan's first action, over that of the mean action.
    action_error: float = 1.0
