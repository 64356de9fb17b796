"""Dynamics without the feedback that controllers gave between the rows of their log.

A row shows where an output began. A faster controller then moves it on with its measurement, and
the fit takes that for the plant. Over a row of n such moves, the output is on average the share
(n - 1) / 2n of the way to its next value. Taking that much away again leaves the plant alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.controllers import Controller
from elsewise.core.dynamics import Dynamics

# A log does not show n, so variants try a range. The best estimate takes the middle.
_MOVES = np.geomspace(2, 100, 9)[[4, 0, 8, 2, 6, 1, 7, 3, 5]]
_ROUNDS = 3


class OpenedCarry(NamedTuple):
    inner: Any
    control: Float[Tensor, "batch control"]
    share: Float[Tensor, "batch 1"]
    # The latest step of the states, as a first guess of the next.
    change: Float[Tensor, "batch state"]


@dataclass(frozen=True, eq=False)
class Opened:
    """It serves rollouts. All that has no carry is the inner dynamics' own."""

    inner: Dynamics
    gains: Float[Tensor, "state control"]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> OpenedCarry:
        shares = rows.new_tensor((1 - 1 / _MOVES) / 2)
        share = shares[0 if variant is None else variant % len(shares)].view(-1, 1)
        state, control = rows[:, -1, : sum(self.gains.shape)].split(self.gains.shape, dim=1)
        return OpenedCarry(self.inner.start(rows, variant), control, share, 0 * state)

    def step(
        self,
        carry: OpenedCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[OpenedCarry, Any]:
        """The step depends on what is taken away, and that on the step."""
        change = carry.change
        for _ in range(_ROUNDS):
            held = carry.control - carry.share * change @ self.gains.to(state)
            inner = self.inner.with_control(carry.inner, held)
            inner, prediction = self.inner.step(inner, state, control, hidden)
            change = self.inner.settle(prediction) - state
        return OpenedCarry(inner, control, carry.share, change), prediction

    def with_control(
        self, carry: OpenedCarry, control: Float[Tensor, "batch control"]
    ) -> OpenedCarry:
        return carry._replace(control=control)

    def flatten(self, carry: OpenedCarry) -> Float[Tensor, "batch carry"]:
        return torch.cat([carry.control, carry.change, self.inner.flatten(carry.inner)], dim=1)

    def unflatten(self, vector: Float[Tensor, "batch carry"], like: OpenedCarry) -> OpenedCarry:
        control, change, inner = vector.tensor_split(
            [self.gains.shape[1], sum(self.gains.shape)], 1
        )
        return OpenedCarry(self.inner.unflatten(inner, like.inner), control, like.share, change)


def opened(dynamics: Dynamics, controllers: Sequence[Controller], names: Sequence[str]) -> Dynamics:
    """Return the dynamics with these controllers switched off."""
    scale, n_states = dynamics.scaling.scale, dynamics.scaling.n_states
    gains = np.zeros((len(names), len(names)))
    for own in controllers:
        for read in own.inputs if own.between_rows else ():
            gains[names.index(read.name), names.index(own.output)] = read.proportional
    gains = (gains * scale[:, None] / scale)[:n_states, n_states:]
    return Opened(dynamics, torch.as_tensor(gains)) if gains.any() else dynamics
