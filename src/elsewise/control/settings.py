"""What a planner is fitted with, and what it remembers of its logs."""

from typing import Literal

from pydantic import Field

from elsewise.core.channels import Scaling
from elsewise.core.limits import MAX_CONTEXT, MAX_HISTORY, MAX_HORIZON
from elsewise.core.options import Seeded
from elsewise.core.record import Record

Mode = Literal["plan", "states", "policy"]
# A stretch is judged by its discounted return, or by the value that it gains, or is just cloned.
Merit = Literal["return", "progress", "none"]
# The least and the most of some controls.
Limits = dict[str, tuple[float, float]]
DISCOUNT = 0.95


class PlanOptions(Seeded):
    context: int | None = Field(default=None, ge=0, le=MAX_CONTEXT)
    """Infer up to this many hidden quantities while acting. The default is 4, or none where a few
    episodes show nothing that the states do not."""
    history: int = Field(default=0, ge=0, le=MAX_HISTORY)
    """Also read this many earlier rows, where one row does not show the whole state."""
    horizon: int = Field(default=6, ge=1, le=MAX_HORIZON)
    """The steps in a plan."""
    chunk: int = Field(default=1, ge=1, le=MAX_HORIZON)
    """The actions to take from one plan before making the next."""
    denoiser: Literal["transformer", "unet"] = "transformer"
    """transformer or unet."""
    discount: float | None = Field(default=None, gt=0, lt=1)
    """How much less a reward counts for each row that it is later. The default is 0.95, or as much
    more as it takes to reach rewards that come late."""
    # Plans after an episode's first start warm, and take one fewer.
    passes: int = Field(default=3, ge=1, le=200)
    """Denoising passes for a plan. More are slower, and keep apart distinct ways to act."""
    refine: bool = False
    """Let each plan's imagined first step refine the context, as the paper does."""


class PlannerSettings(PlanOptions):
    context: int = Field(default=4, ge=0, le=MAX_CONTEXT)
    discount: float = Field(default=DISCOUNT, gt=0, lt=1)
    # A plan holds actions and their outcomes, the outcomes alone, or the actions alone.
    mode: Mode = "plan"
    goal: tuple[str, ...] = ()
    candidates: int = Field(default=1, ge=1, le=1024)

    # The rest are no options: --large and the benchmark's baselines change them.
    # The mode to go on in without a context that is in doubt. With None, any context is kept.
    fallback: Mode | None = None
    # At 0, the size of the logs decides.
    steps: int = 0
    batch: int = 128
    units: int = 192
    width: int = 48
    layers: int = 1
    noise: Literal["rising", "same", "independent"] = "rising"
    # Whether it is refined when acting too, and not only in training.
    zigzag: bool = True
    # Whether a policy also foresees its first outcome, from which the context is refined.
    glimpses: bool = False
    warm: bool = True
    # Whether held-out episodes choose the merit. Otherwise it is the discounted return.
    choosing: bool = False
    # The share of the logs' stretches that a plan is asked to outdo. At 0 it only imitates.
    target_quantile: float = 0.98
    # Scales the noise that a plan starts from.
    temperature: float = 0.2


# Demonstrations often take distinct ways, and cool noise would settle between them.
IMITATING = {"mode": "policy", "target_quantile": 0, "temperature": 1.0}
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
    # The range of each, where the user has narrowed any.
    limits: tuple[tuple[float, float], ...] = ()


class PlannerTraining(Record):
    episodes: int
    rows: int
    mean_return: float | None
    # The rows of the longest episode.
    longest: int
    # How many contexts were kept.
    context: int
    # How well plans are asked to do, beside stretches that began alike. The best of those is 1.
    target_value: float
    # The held-out squared error of a plan's first action, over that of the mean action.
    action_error: float = 1.0
    # What held-out episodes chose, where there was a choice.
    merit: Merit | None = None
