"""Linear dynamics that read the means of ever longer blocks of each channel's past."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.dynamics import FAR
from elsewise.feedback.autoregression import ENDS


class AutoregressionCarry(NamedTuple):
    # Running totals of the channels, the latest first. They stop short of the `newest` row.
    totals: tuple[Float[Tensor, "batch channel"], ...]
    before: Float[Tensor, "batch variable"]
    control: Float[Tensor, "batch control"]
    # Each row's place in a table of rows by variant.
    variant: Int[Tensor, " batch"] | None
    turn: Int[Tensor, " batch"] | None


@dataclass(frozen=True, eq=False)
class Autoregression:
    scaling: Scaling
    # Features are each block's channels, and then a constant.
    weights: Float[Tensor, "variant feature state"]
    # What a unit of each hidden cause adds to them.
    loadings: Float[Tensor, "cause feature state"] | None = None

    @cached_property
    def _ends(self) -> tuple[int, ...]:
        return 0, *ENDS[: self.weights.shape[1] // len(self.scaling.owner) - 1]

    @property
    def feedthrough(self) -> bool:
        return bool(self.weights[0, : len(self.scaling.owner)].any())

    @property
    def history(self) -> int:
        return self._ends[-1] + 1

    @property
    def warmup(self) -> int:
        """Further back than a recording goes, its signals are taken to have been steady."""
        return min(self._ends[-1], 4)

    @property
    def variants(self) -> int:
        return len(self.weights)

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> AutoregressionCarry:
        previous = torch.cat([rows[:, :1], rows[:, :-2]], dim=1)
        totals = self.scaling.channels(rows[:, :-1], previous, torch).cumsum(dim=1).unbind(1)
        turn = None
        if variant is not None:
            turn = (
                torch.nn.functional.one_hot(variant).cumsum(dim=0).gather(1, variant[:, None])[:, 0]
                - 1
            )
        control = rows[:, -1, self.scaling.n_states :]
        return AutoregressionCarry(
            totals[::-1][: self._ends[-1]], rows[:, -2], control, variant, turn
        )

    def _features(
        self, carry: AutoregressionCarry, state: Tensor, control: Tensor
    ) -> tuple[AutoregressionCarry, Float[Tensor, "batch feature"]]:
        latest = torch.cat([state, carry.control], dim=1)
        totals = carry.totals[0] + self.scaling.channels(latest, carry.before, torch), *carry.totals
        blocks = [self.scaling.channels(torch.cat([state, control], dim=1), latest, torch)]
        blocks += [(totals[a] - totals[b]) / (b - a) for a, b in pairwise(self._ends)]
        features = torch.cat([*blocks, torch.ones_like(state[:, :1])], dim=1)
        return carry._replace(totals=totals[:-1], before=latest, control=control), features

    def step(
        self,
        carry: AutoregressionCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[AutoregressionCarry, Float[Tensor, "batch state"]]:
        carry, features = self._features(carry, state, control)
        base, weights = state * state.new_tensor(self.scaling.carried), self.weights.to(state)
        base = base + self._varied(features, hidden).sum(dim=1)
        if carry.variant is None or carry.turn is None:
            return carry, base + features @ weights[0]
        table = features.new_zeros(self.variants, int(carry.turn.max()) + 1, features.shape[1])
        places = carry.variant, carry.turn
        return carry, base + (table.index_put(places, features) @ weights)[places]

    def _varied(
        self, features: Tensor, hidden: Tensor | None
    ) -> Float[Tensor, "batch cause state"]:
        if self.loadings is None:
            return features.new_zeros(len(features), 0, self.scaling.n_states)
        along = (features @ self.loadings.to(features)).transpose(0, 1)
        return along * (0 if hidden is None else hidden[..., None])

    def with_control(
        self, carry: AutoregressionCarry, control: Float[Tensor, "batch control"]
    ) -> AutoregressionCarry:
        return carry._replace(control=control)

    def flatten(self, carry: AutoregressionCarry) -> Float[Tensor, "batch carry"]:
        return torch.cat([*carry.totals, carry.before, carry.control], dim=1)

    def unflatten(
        self, vector: Float[Tensor, "batch carry"], like: AutoregressionCarry
    ) -> AutoregressionCarry:
        sizes = [own.shape[1] for own in (*like.totals, like.before, like.control)]
        *totals, before, control = vector.split(sizes, dim=1)
        return like._replace(totals=tuple(totals), before=before, control=control)

    def settle(
        self,
        prediction: Float[Tensor, "batch state"],
        noise: Float[Tensor, "batch state"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Float[Tensor, "batch state"]:
        far = prediction.new_tensor(np.where(self.scaling.carried, 1e30, FAR))
        state = (prediction if noise is None else prediction + noise).clamp(-far, far)
        return state if forced is None else torch.where(forced.isnan(), state, forced)

    def abduct(
        self, prediction: Float[Tensor, "batch state"], observed: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"]:
        return observed - prediction

    def influence(
        self,
        carry: AutoregressionCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> Float[Tensor, "batch variable_and_cause state"]:
        features, owner = self._features(carry, state, control)[1], self.scaling.owner
        causes = torch.as_tensor(np.tile(owner, len(self._ends)))
        total = state.new_zeros(len(state), len(self.scaling.variables), state.shape[1])
        total.index_add_(1, causes, features[:, :-1, None] * self.weights[0, :-1].to(state))
        return torch.cat([total, self._varied(features, hidden)], dim=1)
