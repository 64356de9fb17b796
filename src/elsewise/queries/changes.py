"""Interventions laid out over steps, in standardised units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.errors import ElsewiseError
from elsewise.core.intervention import Intervention


@dataclass(frozen=True)
class Changes:
    """Where `active`, a variable becomes gain * reference + offset.

    The reference is the run without any change, so shifts and scalings never compound.
    """

    active: Bool[Tensor, "step variable"]
    gain: Float[Tensor, "step variable"]
    offset: Float[Tensor, "step variable"]
    turning: Bool[Tensor, " variable"]

    @classmethod
    def of(
        cls, do: Sequence[Intervention], names: Sequence[str], scaling: Scaling, steps: range
    ) -> "Changes":
        shape = (len(steps), len(names))
        active, gain, offset = np.zeros(shape, dtype=bool), np.ones(shape), np.zeros(shape)
        for change in do:
            column = names.index(change.variable)
            variable, during = scaling.variables[column], change.active(np.array(steps))
            _check(change, steps, during, turning=variable.turn_rate is not None)
            times, plus = {
                "=": (0.0, change.value - variable.centre),
                "+=": (1.0, change.value),
                "*=": (change.value, (change.value - 1) * variable.centre),
            }[change.operation]
            active[during, column] = True
            gain[during, column] *= times
            offset[during, column] = times * offset[during, column] + plus / variable.scale
        turning = np.array([variable.turn_rate is not None for variable in scaling.variables])
        return cls(*map(torch.as_tensor, (active, gain, offset, turning)))

    def controls(
        self, recorded: Float[Tensor, "batch step control"]
    ) -> Float[Tensor, "batch step control"]:
        """Return the controls as changed."""
        columns = slice(len(self.turning) - recorded.shape[2], None)
        return self._apply(recorded, slice(recorded.shape[1]), columns, recorded)

    def forced(
        self, step: int, reference: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"] | None:
        """Return the states that are forced on this step, and NaN for the others."""
        columns = slice(reference.shape[1])
        if not self.active[step, columns].any():
            return None
        return self._apply(reference, step, columns, torch.nan)

    def _apply(
        self, reference: Tensor, steps: int | slice, columns: slice, free: Tensor | float
    ) -> Tensor:
        gain = self.gain[steps, columns]
        changed = gain * reference + self.offset[steps, columns]
        # An angle is set to the turn nearest to where it would have been.
        turns = torch.round((changed - reference) / (2 * torch.pi)) * (
            self.turning[columns] & (gain == 0)
        )
        return torch.where(self.active[steps, columns], changed - 2 * torch.pi * turns, free)


def _check(change: Intervention, steps: range, during: np.ndarray, turning: bool) -> None:
    name = change.variable
    if change.first is not None and change.first < steps.start:
        raise ElsewiseError(
            f"--do changes '{name}' from step {change.first}, before --from {steps.start}. "
            f"Use --from {change.first}, or start the change later."
        )
    if not during.any():
        raise ElsewiseError(
            f"--do changes '{name}' on none of the steps {steps.start} to {steps.stop - 1} that "
            "are asked for. Its range after '@' counts the episode's rows from 0."
        )
    if turning and change.operation == "*=":
        raise ElsewiseError(f"'{name}' is an angle that wraps, so it has no scale. Use = or +=.")
