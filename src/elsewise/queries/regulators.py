"""Controllers that go on acting in a query, on standardised readings, one row at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.controllers import Controller

Batch = Float[Tensor, " batch"]
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class StandardLaw:
    controller: Controller
    output: int
    inputs: Tensor
    late: Tensor
    rests: Tensor
    gains: Float[Tensor, "3 input"]
    # The inputs that a change of gain scales.
    feedback: Tensor
    offset: float
    limits: tuple[float, float]
    noise: float
    # Of a curved policy. Each unit has its weights, then its bias and its size.
    units: Float[Tensor, "unit input_and_two"]

    @classmethod
    def of(cls, controller: Controller, names: Sequence[str], scaling: Scaling) -> "StandardLaw":
        output, given = names.index(controller.output), controller.inputs
        inputs, own = [names.index(one.name) for one in given], scaling.variables[output]
        relay, ends = controller.hysteresis is not None, (controller.low, controller.high)
        gains = np.array([(one.proportional, one.integral, one.derivative) for one in given]).T
        rests = np.array([one.rest for one in given]) - scaling.centre[inputs]
        unit = 1 if relay else own.scale
        low, high = (
            far if end is None else (end - own.centre) / own.scale
            for end, far in zip(ends, (-np.inf, np.inf), strict=True)
        )
        units = np.array([(*one.weights, one.bias, one.size) for one in controller.units])
        units = units.reshape(-1, len(inputs) + 2)
        return cls(
            controller,
            output,
            torch.tensor(inputs),
            torch.tensor([one.delay > 0 for one in given]),
            torch.as_tensor(rests / scaling.scale[inputs]),
            torch.as_tensor(gains * scaling.scale[inputs] / unit),
            torch.tensor([one.role in ("measured", "setpoint") for one in given]),
            (controller.offset - own.centre * (not relay and not controller.integrates)) / unit,
            (low, high),
            controller.noise / unit,
            torch.as_tensor(units * np.r_[scaling.scale[inputs], 1, 1 / unit]),
        )

    def limited(self, wish: Batch) -> Batch:
        if self.controller.hysteresis is None:
            return wish.clamp(*self.limits)
        return wish.new_tensor(self.limits)[(wish > 0).long()]

    def abduct(self, wish: Batch, output: Batch) -> Batch:
        """Return the least that must be added to a wish for it to give the `output`."""
        low, high = self.limits
        if self.controller.hysteresis is not None:
            on = output > (low + high) / 2
            return torch.where(on, (_TINY - wish).clamp(min=0), (-_TINY - wish).clamp(max=0))
        beyond = ((output >= high - _TINY) & (wish > high)) | (
            (output <= low + _TINY) & (wish < low)
        )
        return torch.where(beyond, 0, output - wish)


class Regulator:
    """One controller in a batch of runs. It has seen the `lead`, and gave the outputs in it."""

    def __init__(self, law: StandardLaw, lead: Float[Tensor, "batch row variable"]) -> None:
        self.law, self.errors = law, lead[:, 0, law.inputs] - law.rests
        self.last, self.terms = lead[:, 0, law.output], law.gains[0] * self.errors
        self.rates = torch.zeros_like(self.errors)
        for before, row in pairwise(lead.unbind(1)):
            self.residual = law.abduct(self.wish(before, row), row[:, law.output])
            self.last = row[:, law.output]

    def wish(
        self, before: Tensor, row: Float[Tensor, "batch variable"], factor: float = 1.0
    ) -> Batch:
        """Read the next row, and return the output before its limits. Then set `last`."""
        law, keep = self.law, self.law.controller.filter
        errors = torch.where(law.late, before[:, law.inputs], row[:, law.inputs]) - law.rests
        self.rates = keep * self.rates + (1 - keep) * (errors - self.errors)
        terms, factors = law.gains[0] * errors + law.gains[2] * self.rates, factor**law.feedback
        earlier, self.errors, self.terms = self.terms, errors, terms
        if (band := law.controller.hysteresis) is not None:
            return terms.sum(dim=1) + law.offset + band * (self.last - sum(law.limits) / 2).sign()
        if not law.controller.integrates:
            curve = torch.tanh(errors @ law.units[:, :-2].T + law.units[:, -2]) @ law.units[:, -1]
            return (factors * terms).sum(dim=1) + law.offset + factor * curve
        moves = factors * (terms - earlier + law.gains[1] * errors)
        return self.last + moves.sum(dim=1) + factor * law.offset
