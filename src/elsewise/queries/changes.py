"""Interventions laid out over steps, in standardised units."""

from collections.abc import Callable, Mapping, Sequence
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

    The reference is the run without any change, so shifts and scalings never compound. For a
    variable that is `reacting`, it is what its mechanism gives in the changed run.
    """

    active: Bool[Tensor, "step variable"]
    gain: Float[Tensor, "step variable"]
    # A search gives each run its own.
    offset: Float[Tensor, "*batch step variable"]
    turning: Bool[Tensor, " variable"]
    reacting: Bool[Tensor, " variable"]

    @classmethod
    def of(
        cls,
        do: Sequence[Intervention],
        names: Sequence[str],
        scaling: Scaling,
        steps: range,
        lent: Mapping[str, Float[np.ndarray, "row variable"]] | None = None,
        react: Sequence[str] = (),
    ) -> "Changes":
        """`lent` has the rows of each episode that a value is borrowed from."""
        shape = (len(steps), len(names))
        active, gain, offset = np.zeros(shape, dtype=bool), np.ones(shape), np.zeros(shape)
        for change in do:
            column = names.index(change.variable)
            variable, during = scaling.variables[column], change.active(np.array(steps))
            check_change(change, steps, turning=variable.turn_rate is not None)
            value = np.array(change.course or change.value)
            value = _borrowed(change, lent, column, steps) if lent and change.lender else value
            times, plus = {
                "=": (0.0, value - variable.centre),
                "+=": (1.0, change.value),
                "*=": (change.value, (change.value - 1) * variable.centre),
            }[change.operation]
            active[during, column] = True
            gain[during, column] *= times
            offset[during, column] = times * offset[during, column] + plus / variable.scale
        turning = np.array([variable.turn_rate is not None for variable in scaling.variables])
        reacting = np.array([name in react for name in names])
        return cls(*map(torch.as_tensor, (active, gain, offset, turning, reacting)))

    def controls(
        self, recorded: Float[Tensor, "batch step control"]
    ) -> Float[Tensor, "batch step control"]:
        """Return the controls as changed."""
        columns = slice(len(self.turning) - recorded.shape[2], None)
        return self._apply(recorded, slice(recorded.shape[1]), columns, recorded)

    def forced(
        self, step: int, reference: Float[Tensor, "batch state"], free: Callable[[], Tensor]
    ) -> Float[Tensor, "batch state"] | None:
        """Return the states that are forced on this step, and NaN for the others.

        `free` gives the states of the changed run as their mechanisms would have them.
        """
        columns = slice(reference.shape[1])
        if not self.active[step, columns].any():
            return None
        if (self.active[step] & self.reacting)[columns].any():
            reference = torch.where(self.reacting[columns], free(), reference)
        return self._apply(reference, step, columns, torch.nan)

    def one(self, step: int, variable: int, reference: Tensor) -> Float[Tensor, " batch"]:
        return self.gain[step, variable] * reference + self.offset[..., step, variable]

    def _apply(
        self, reference: Tensor, steps: int | slice, columns: slice, free: Tensor | float
    ) -> Tensor:
        gain = self.gain[steps, columns]
        changed = gain * reference + self.offset[..., steps, columns]
        # An angle is set to the turn nearest to where it would have been.
        turns = torch.round((changed - reference) / (2 * torch.pi)) * (
            self.turning[columns] & (gain == 0)
        )
        return torch.where(self.active[steps, columns], changed - 2 * torch.pi * turns, free)


def _borrowed(
    change: Intervention, lent: Mapping[str, np.ndarray], column: int, steps: range
) -> Float[np.ndarray, " step"]:
    recorded, wanted = lent[str(change.lender)][:, column], np.array(steps)
    values = np.append(recorded, np.nan)[wanted[change.active(wanted)].clip(max=len(recorded))]
    if np.isnan(values).any():
        raise ElsewiseError(
            f"`do` borrows '{change.variable}' from episode '{change.lender}', which has no value "
            f"at step {wanted[change.active(wanted)][np.isnan(values)][0]}. Limit the change with "
            "'@', or ask for fewer `steps`."
        )
    return values


def check_change(
    change: Intervention, steps: range, turning: bool = False, flag: str = "do"
) -> None:
    name = change.variable
    said = f"`do` changes '{name}'" if flag == "do" else f"`{flag}` holds for '{name}'"
    if change.first is not None and change.first < steps.start:
        raise ElsewiseError(
            f"{said} from step {change.first}, before `from_={steps.start}`. "
            f"Use `from_={change.first}`, or start the change later."
        )
    if not change.active(np.array(steps)).any():
        raise ElsewiseError(
            f"{said} on none of the steps {steps.start} to {steps.stop - 1} that "
            "are asked for. Its range after '@' counts the episode's rows from 0."
        )
    if turning and change.operation == "*=":
        raise ElsewiseError(f"'{name}' is an angle that wraps, so it has no scale. Use = or +=.")
