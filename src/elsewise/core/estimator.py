"""The interface to what was not recorded: parameters and context."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series

if TYPE_CHECKING:
    from torch import Tensor

# Each step's (case, run, cause), from the row before the first predicted one.
Paths = Iterator["Tensor"]
Rows = Int[np.ndarray, " case"]
Bounds = Int[np.ndarray, " episode_and_one"]


class Gaussian(NamedTuple):
    mean: Float[Tensor, "item cause"]
    # Deviations are `root @ white`.
    root: Float[Tensor, "item cause white"]

    @property
    def std(self) -> Float[Tensor, "item cause"]:
        return self.root.norm(dim=2)

    def draws(self, items: np.ndarray | slice, white: Float[Tensor, "run white"]) -> Tensor:
        return self.mean[items, None] + white @ self.root[items].mT


class Posterior:
    """The hidden causes of some recordings. Rows count through all episodes."""

    def __init__(self, bounds: Bounds) -> None:
        self.spans = np.stack([bounds[:-1], bounds[1:]], axis=1)
        self.episode = np.repeat(np.arange(len(self.spans)), np.diff(bounds))

    @property
    def parameters(self) -> Gaussian:
        """Each episode's, from all its rows."""
        return certain(np.zeros((len(self.spans), 0)))

    @property
    def context(self) -> Gaussian:
        """Each row's, which moves the next row, from the rows around it."""
        return certain(np.zeros((len(self.episode), 0)))

    @property
    def filtered_context(self) -> Gaussian:
        """Each row's, from that row and earlier ones."""
        return self.context

    def smoothed(self, last: Rows, runs: int) -> Paths:
        """Yield the causes as they were from the rows `last` on. Run 0 is the best estimate."""
        values = self.parameters.mean[self.episode[last], None].repeat(1, runs, 1)
        while True:
            yield values

    def predicted(self, last: Rows, runs: int) -> Paths:
        """Yield the causes as the rows up to `last` lead one to expect them."""
        return self.smoothed(last, runs)


class Estimator(Protocol):
    def infer(self, series: Series, bounds: Bounds) -> Posterior: ...


class FullyObserved:
    """The estimator of dynamics that read nothing hidden."""

    def infer(self, series: Series, bounds: Bounds) -> Posterior:
        return Posterior(bounds)


def certain(values: Float[np.ndarray | Tensor, "item cause"]) -> Gaussian:
    import torch

    mean = torch.as_tensor(values)
    return Gaussian(mean, mean.new_zeros(*mean.shape, 0))
