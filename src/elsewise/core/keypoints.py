"""What a model says of its keypoints, and the sizes of the networks behind them."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, model_validator

from elsewise.core.episodes import Layout
from elsewise.core.limits import MAX_KEYPOINTS
from elsewise.core.record import Record

# A keypoint's numbers are x and y, its presence, and then its shape coefficients.
PRESENCE, SHAPE = 2, 3
# The steps from which a velocity is judged.
RECENT = 3
# The fewest rows from which anything is inferred, and the fewest that a run must have.
LEAST_OBSERVED = RECENT + 1
LEAST_ROWS = LEAST_OBSERVED + 2


class Recipe(Record):
    """Sizes and budgets. The defaults are those of stored models that name no others."""

    # Frames are brought to about this many pixels squared.
    side: int = Field(default=64, ge=8, le=512)
    width: int = Field(default=16, ge=1, le=256)
    coefficients: int = Field(default=4, ge=0, le=16)
    sampled_frames: int = 8000
    picture_steps: int = 1500
    units: int = Field(default=64, ge=4, le=1024)
    # Learned numbers for each keypoint that stay fixed through a run.
    confounders: int = Field(default=2, ge=0, le=64)
    # Steps of training on short runs, on longer ones, and on whole ones.
    motion_steps: tuple[int, int, int] = (600, 300, 250)
    longest_run: int = 64
    # Whether pixels say where their object's middle is. Otherwise it is the middle of a colour.
    votes: bool = False
    # Whether each keypoint's first confounder is its mass, by which two share a push.
    masses: bool = False
    # These serve the benchmark's ablations.
    sprites: bool = True
    learned_filters: bool = False
    state_encoder: bool = True

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        """Stored models may name the budget of a stage that is no longer trained."""
        if not isinstance(stored, dict):
            return stored
        return {name: value for name, value in stored.items() if name != "rest_steps"}


SMALL = Recipe(votes=True, masses=True, motion_steps=(1200, 600, 400))
LARGE = Recipe(
    votes=True,
    masses=True,
    side=112,
    width=64,
    sampled_frames=60_000,
    picture_steps=60_000,
    units=256,
    confounders=4,
    motion_steps=(40_000, 20_000, 10_000),
    longest_run=150,
)


class ObjectKind(Record):
    """Objects that look alike. Lengths are in pixels of the frames as they are worked on."""

    colour: tuple[int, int, int]
    count: int = Field(ge=1, le=MAX_KEYPOINTS)
    area: float = Field(gt=0)
    # How far an object's pixels reach from its centre.
    reach: float = Field(gt=0)


class OutcomeErrors(Record):
    """Mean squared errors of keypoints and coefficients, on held-out runs."""

    runs: int
    steps: int
    error: float
    # With the confounders of another run.
    swapped: float
    # Of holding the start still, and of repeating the observed run where runs are paired.
    still: float
    repeated: float | None

    @property
    def ratio(self) -> float:
        """The error as a share of the better copy's."""
        return self.error / max(min(self.still, self.repeated or self.still), 1e-12)


class Keypoints(Record):
    kind: Literal["keypoints"] = "keypoints"
    # How recordings are read.
    source: Layout
    # Of the fitted frames, in whose pixels the states are, and of those that the networks see.
    frame_size: tuple[int, int]
    size: tuple[int, int]
    recipe: Recipe
    kinds: tuple[ObjectKind, ...] = Field(min_length=1, max_length=MAX_KEYPOINTS)
    # Held-out PSNR of frames drawn from their keypoints, and of the empty scene.
    psnr: float
    empty_psnr: float

    @property
    def kind_of(self) -> list[int]:
        """The position of each keypoint's kind."""
        return [position for position, kind in enumerate(self.kinds) for _ in range(kind.count)]

    @property
    def numbers(self) -> int:
        return SHAPE + self.recipe.coefficients

    def as_states(
        self, points: Float[np.ndarray, "*row keypoint number"]
    ) -> Float[np.ndarray, "*row state"]:
        """List each keypoint's numbers in turn, with x and y in pixels of the fitted frames."""
        states = points.astype(float)
        states[..., :PRESENCE] = (states[..., :PRESENCE] + 1) / 2 * self.frame_size[::-1]
        return states.reshape(*points.shape[:-2], -1)

    def as_points(
        self, states: Float[np.ndarray, "*row state"]
    ) -> Float[np.ndarray, "*row keypoint number"]:
        points = states.astype(float).reshape(*states.shape[:-1], -1, self.numbers)
        points[..., :PRESENCE] = 2 * points[..., :PRESENCE] / self.frame_size[::-1] - 1
        return points
