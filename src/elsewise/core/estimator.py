"""The interface to what was not recorded: parameters, context, and states behind their sensors."""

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
# For normal noise, a 90% band reaches this many standard deviations to each side.
NORMAL_90 = 1.645


class Gaussian(NamedTuple):
    mean: Float[Tensor, "item cause"]
    # Deviations are `root @ white`.
    root: Float[Tensor, "item cause white"]

    @property
    def std(self) -> Float[Tensor, "item cause"]:
        return self.root.norm(dim=2)

    def draws(self, items: np.ndarray | slice, white: Float[Tensor, "run white"]) -> Tensor:
        return self.mean[items, None] + white @ self.root[items].mT

    def opposed(self, items: np.ndarray | slice, runs: int) -> Float[Tensor, "item run cause"]:
        """Return the mean, and then opposite pairs of draws. They are the same in every call."""
        white = np.random.default_rng(1).standard_normal((runs // 2, self.root.shape[2]))
        white = np.vstack([np.zeros((1, white.shape[1])), white, -white])[:runs]
        return self.draws(items, self.root.new_tensor(white))


class Posterior:
    """The hidden causes and the states of some recordings. Rows count through all episodes.

    Unless a subclass knows better, the states are the readings. Of draws, the first is the best
    estimate. Rows that are `checked` are windows of `states`.
    """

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

    @property
    def sensor_noise(self) -> Float[np.ndarray, " state"] | None:
        return None

    def readings(self, series: Series) -> Series:
        """Return the recordings without the readings that are rejected."""
        return series

    def states(self, series: Series) -> Series:
        return series

    def process_noise(self, rows: Rows, found: np.ndarray) -> Float[np.ndarray, "row state"]:
        """Return the noise that moved `rows`, given what was `found` between the `states`."""
        return found

    def history(
        self, last: Rows, given: Float[Tensor, "case history variable"], checked: bool = False
    ) -> Float[Tensor, "case draw history column"]:
        """Return what dynamics start from, in the light of the rows up to `last` alone."""
        return given[:, None]

    def replayed(
        self, last: Rows, history: Tensor, future: Tensor, checked: bool = False
    ) -> tuple[Tensor, Float[Tensor, "case draw step variable"]]:
        """Return the same, and the rows after `last`, in the light of all rows."""
        return history[:, None], future[:, None]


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


def for_runs(draws: Float[Tensor, "case draw ..."], runs: int) -> Float[Tensor, "case_and_run ..."]:
    """Give run 0 the best estimate, and the other runs the other draws in turn."""
    others = draws.shape[1] - 1
    order = [0, *(1 + run % others if others else 0 for run in range(runs - 1))]
    return draws[:, order].flatten(0, 1)
