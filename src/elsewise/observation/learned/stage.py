"""A stage of the one training loop that learns from windows of a sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from elsewise.observation.learned.algebra import Weights
from elsewise.observation.learned.sample import Sample, Windows


@dataclass
class WindowStage:
    name: str
    steps: int
    learning_rate: float
    parameters: Weights
    # Told whether it is training, since held-out rows are judged without the penalties.
    error: Callable[[Windows, np.random.Generator, bool], Tensor]
    sample: Sample
    batch_rows: int = 512

    def loss(self, rng: np.random.Generator) -> Tensor:
        return self.error(self.sample.batch(rng, self.batch_rows), rng, True)

    def validate(self) -> Float[Tensor, " part"]:
        return self.error(self.sample.judged, np.random.default_rng(0), False).view(1)
