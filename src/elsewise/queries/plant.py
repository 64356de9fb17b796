"""A system as a map from one vector to the next, for questions that come without a recording."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.core.graph import controllers_of
from elsewise.core.system import System
from elsewise.dynamics.opened import opened
from elsewise.queries.regulators import Regulator, StandardLaw

Vectors = Float[Tensor, "batch vector"]


def operating_point(system: System, at: Mapping[str, float]) -> Float[np.ndarray, " variable"]:
    """Return the standardised means, but for the values `at`. An angle is at 0."""
    names, scaling = system.layout.variables, system.scaling
    point = np.array([at.get(name, mean) for name, mean in zip(names, scaling.centre, strict=True)])
    for law in controllers_of(system.controls):
        for own in law.inputs if law.integrates else ():
            if own.of and own.name not in at:
                point[names.index(own.name)] = point[names.index(own.of)]
    return scaling.standardise(point)


@dataclass(frozen=True, eq=False)
class Plant:
    """The vector holds the carry, the last two rows, and the memory of each controller that acts.

    An action is picked on seeing the latest states. It is that row's controls, or the next row's
    where controls act within their row.
    """

    dynamics: Dynamics
    laws: Sequence[StandardLaw]
    point: Float[Tensor, " variable"]
    # One for each vector of a batch, if they are not all the best estimate.
    variant: Int[Tensor, " batch"] | None = None
    _likes: dict[int, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        system: System,
        react: Collection[str] = (),
        at: Mapping[str, float] | None = None,
        dynamics: Dynamics | None = None,
    ) -> "Plant":
        """All controllers are switched off, but those that `react`."""
        names, laws = system.layout.variables, controllers_of(system.controls)
        return cls(
            opened(dynamics or system.causal, [c for c in laws if c.output not in react], names),
            [StandardLaw.of(c, names, system.scaling) for c in laws if c.output in react],
            torch.as_tensor(operating_point(system, at or {})),
        )

    @property
    def n_states(self) -> int:
        return self.dynamics.scaling.n_states

    @cached_property
    def feedthrough(self) -> bool:
        return self.dynamics.feedthrough

    @cached_property
    def free(self) -> Bool[Tensor, " control"]:
        """The controls that an action sets."""
        outputs = [law.output for law in self.laws]
        return torch.as_tensor(~np.isin(np.arange(self.n_states, len(self.point)), outputs))

    @cached_property
    def _sizes(self) -> list[int]:
        carry = self.dynamics.flatten(self.dynamics.start(self._steady(self.point[None])))
        return [carry.shape[1], *[len(self.point)] * 2, *(3 * len(c.inputs) for c in self.laws)]

    @cached_property
    def latest(self) -> Int[np.ndarray, " variable"]:
        """Where a vector has the latest row."""
        return sum(self._sizes[:2]) + np.arange(len(self.point))

    def start(self, row: Float[Tensor, "batch variable"]) -> Vectors:
        """Return the vector of a plant that has long been at this row."""
        carry = self.dynamics.flatten(self.dynamics.start(self._steady(row)))
        memories = [_memory(Regulator(law, row[:, None])) for law in self.laws]
        return torch.cat([carry, row, row, *memories], dim=1)

    def advance(
        self,
        vectors: Vectors,
        action: Float[Tensor, "batch control"],
        noise: Float[Tensor, "batch state"] | None = None,
        hidden: Float[Tensor, "batch cause"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Vectors:
        flat, before, row, *memories = vectors.split(self._sizes, dim=1)
        regulators = [
            _regulator(law, own, before, row) for law, own in zip(self.laws, memories, strict=True)
        ]
        n = self.n_states

        def acted(row: Tensor) -> Tensor:
            return torch.cat([row[:, :n], torch.where(self.free, action, row[:, n:])], dim=1)

        row = _regulated(regulators, before, row if self.feedthrough else acted(row), False)
        control = _regulated(regulators, row, acted(row), True)[:, n:]
        carry = self.dynamics.unflatten(flat, self._like(len(vectors)))
        carry = self.dynamics.with_control(carry, row[:, n:])
        carry, prediction = self.dynamics.step(carry, row[:, :n], control, hidden)
        state = self.dynamics.settle(prediction, noise, forced)
        parts = [self.dynamics.flatten(carry), row, state, control, *map(_memory, regulators)]
        return torch.cat(parts, dim=1)

    def linearised(
        self,
        vector: Float[Tensor, " vector"],
        action: Float[Tensor, " control"],
        noise: Float[Tensor, " state"],
        hidden: Float[Tensor, " cause"],
        nudge: float,
    ) -> tuple[Float[np.ndarray, " vector"], Float[np.ndarray, "vector argument"]]:
        """Return the next vector, and its slopes along all arguments, end to end."""
        arguments = vector, action, noise, hidden
        sizes, centre = list(map(len, arguments)), torch.cat(arguments)
        nudges = nudge * torch.eye(len(centre), dtype=centre.dtype)
        tried = torch.cat([centre[None], centre + nudges, centre - nudges]).split(sizes, dim=1)
        ahead = self.advance(tried[0], tried[1], tried[2], tried[3] if len(hidden) else None)
        up, down = ahead[1:].chunk(2)
        return ahead[0].numpy(), ((up - down) / (2 * nudge)).T.numpy()

    def _steady(self, row: Float[Tensor, "batch variable"]) -> Tensor:
        return row[:, None].expand(-1, self.dynamics.history, -1)

    def _like(self, batch: int) -> Any:
        if batch not in self._likes:
            rows = self._steady(self.point.expand(batch, -1))
            self._likes[batch] = self.dynamics.start(rows, self.variant)
        return self._likes[batch]


def _regulator(law: StandardLaw, memory: Tensor, before: Tensor, row: Tensor) -> Regulator:
    regulator = Regulator(law, (row if law.controller.prompt else before)[:, None])
    regulator.errors, regulator.rates, regulator.terms = memory.chunk(3, dim=1)
    return regulator


def _memory(regulator: Regulator) -> Tensor:
    return torch.cat([regulator.errors, regulator.rates, regulator.terms], dim=1)


def _regulated(
    regulators: Sequence[Regulator], before: Tensor, row: Tensor, prompt: bool
) -> Float[Tensor, "batch variable"]:
    row = row.clone()
    for own in regulators:
        if own.law.controller.prompt == prompt:
            row[:, own.law.output] = own.law.limited(own.wish(before, row))
    return row
