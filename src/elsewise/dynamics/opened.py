"""Dynamics without the feedback that controllers gave between the rows of their log.

A row shows where an output began. A faster controller then moves it on with its measurement, and
the fit takes that for the plant. Over a row of n such moves, the output is on average the share
(n - 1) / 2n of the way to its next value. Taking that much away again leaves the plant alone.

If setpoints too move between rows, the plant seems to answer up to half a row early.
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

# A log shows neither, so variants try a range of both. The best estimate takes the middle.
_MOVES = np.geomspace(2, 100, 9)[[4, 0, 8, 2, 6, 1, 7, 3, 5]]
_EARLY = np.linspace(0, 0.5, 5)[[2, 0, 4, 1, 3]]
_ROUNDS = 3


class OpenedCarry(NamedTuple):
    inner: Any
    control: Float[Tensor, "batch control"]
    before: Float[Tensor, "batch control"]
    share: Float[Tensor, "batch 1"]
    delay: Float[Tensor, "batch control"]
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
        share, early = (
            rows.new_tensor(own)[0 if variant is None else variant % len(own)].view(-1, 1)
            for own in ((1 - 1 / _MOVES) / 2, _EARLY)
        )
        states, controls = rows[..., : sum(self.gains.shape)].split(self.gains.shape, dim=2)
        return OpenedCarry(
            self.inner.start(rows, variant),
            controls[:, -1],
            controls[:, -2:][:, 0],
            share,
            early * self.gains.any(dim=0),
            torch.zeros_like(states[:, -1]),
        )

    def step(
        self,
        carry: OpenedCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[OpenedCarry, Any]:
        """The step depends on what is taken away, and that on the step."""
        change, late = carry.change, carry.control.lerp(carry.before, carry.delay)
        for _ in range(_ROUNDS):
            held = late - carry.share * change @ self.gains.to(state)
            inner = self.inner.with_control(carry.inner, held)
            inner, prediction = self.inner.step(inner, state, control, hidden)
            change = self.inner.settle(prediction) - state
        carry = carry._replace(inner=inner, control=control, before=carry.control, change=change)
        return carry, prediction

    def with_control(
        self, carry: OpenedCarry, control: Float[Tensor, "batch control"]
    ) -> OpenedCarry:
        return carry._replace(control=control)


def opened(dynamics: Dynamics, controllers: Sequence[Controller], names: Sequence[str]) -> Dynamics:
    """Return the dynamics with these controllers switched off."""
    scale, n_states = dynamics.scaling.scale, dynamics.scaling.n_states
    gains = np.zeros((len(names), len(names)))
    for own in controllers:
        for read in own.inputs if own.between_rows else ():
            gains[names.index(read.name), names.index(own.output)] = read.proportional
    gains = (gains * scale[:, None] / scale)[:n_states, n_states:]
    return Opened(dynamics, torch.as_tensor(gains)) if gains.any() else dynamics
