"""CoDy as a `Dynamics`, and keypoints as the states of a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.channels import Scaling
from elsewise.core.keypoints import PRESENCE, RECENT, Keypoints
from elsewise.dynamics.objects.network import Cody, LiftedState, Points, ever_seen
from elsewise.dynamics.objects.static import StaticObjectClassifier

# A step this many usual ones off course is not motion: the keypoint was put there.
_LEAP = 5.0
# A message below this weight counts as a closed edge.
_HEARD = 0.1


class ObjectCarry(NamedTuple):
    carry: LiftedState
    # What the last step predicted, and the control of that row.
    expected: Points
    control: Float[Tensor, "batch control"]


class ObjectPrediction(NamedTuple):
    mean: Float[Tensor, "batch state"]
    # 0 for the states of a keypoint that is not in the run.
    shaken: Float[Tensor, "batch state"]


@dataclass(frozen=True, eq=False)
class KeypointScaling:
    """Between standardised rows and keypoints, and between parameters and confounders."""

    keypoints: Keypoints
    scaling: Scaling
    # Of the steady confounders of each keypoint in turn, and then of the launches.
    centre: Float[Tensor, " parameter"]
    scale: Float[Tensor, " parameter"]

    def points(self, rows: Float[Tensor, "... variable"]) -> Float[Tensor, "... keypoint number"]:
        gain, offset = self._line
        return (rows[..., : offset.numel()].unflatten(-1, offset.shape) * gain + offset).float()

    def states(self, points: Float[Tensor, "... keypoint number"]) -> Float[Tensor, "... state"]:
        gain, offset = self._line
        return ((points - offset) / gain).flatten(-2)

    def parameters(self, confounders: Float[Tensor, "run keypoint number"]) -> Tensor:
        return (flattened(confounders).double() - self.centre) / self.scale

    def confounders(self, parameters: Float[Tensor, "run parameter"]) -> Tensor:
        count, values = len(self.keypoints.kind_of), (parameters * self.scale + self.centre).float()
        parts = values.split([values.shape[1] - 2 * count, 2 * count], dim=1)
        return torch.cat([part.view(len(part), count, part.shape[1] // count) for part in parts], 2)

    @cached_property
    def _line(self) -> tuple[Tensor, Tensor]:
        count = self.scaling.n_states
        offset = self.keypoints.as_points(self.scaling.centre[:count])
        gain = self.keypoints.as_points((self.scaling.centre + self.scaling.scale)[:count]) - offset
        return torch.as_tensor(gain), torch.as_tensor(offset)


def flattened(confounders: Float[Tensor, "run keypoint number"]) -> Float[Tensor, "run parameter"]:
    return torch.cat([confounders[..., :-2].flatten(1), confounders[..., -2:].flatten(1)], dim=1)


@dataclass(frozen=True, eq=False)
class ObjectDynamics:
    """Whatever a given row adds to the prediction also changes the keypoints' velocities."""

    network: Cody
    units: KeypointScaling
    # Only in some stored models.
    static: StaticObjectClassifier | None = None

    warmup = history = RECENT + 1
    variants, feedthrough = 1, False

    @property
    def scaling(self) -> Scaling:
        return self.units.scaling

    def start(
        self,
        rows: Float[Tensor, "batch history variable"],
        variant: Int[Tensor, " batch"] | None = None,
    ) -> ObjectCarry:
        tracks = self.units.points(rows[:, -self.history :])
        points = tracks[:, -1]
        carry = self.network.encode(
            points, self.network.steps(tracks), points.new_zeros(len(points))
        )
        return ObjectCarry(carry, points, rows[:, -1, self.units.scaling.n_states :].float())

    def step(
        self,
        carry: ObjectCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> tuple[ObjectCarry, ObjectPrediction]:
        following, _ = self._advance(carry, state, hidden)
        expected = self.network.decode(following)
        shaken = ever_seen(expected).expand_as(expected).flatten(1)
        return ObjectCarry(following, expected, control.float()), ObjectPrediction(
            self.units.states(expected), shaken
        )

    def with_control(
        self, carry: ObjectCarry, control: Float[Tensor, "batch control"]
    ) -> ObjectCarry:
        return carry._replace(control=control.float())

    def flatten(self, carry: ObjectCarry) -> Float[Tensor, "batch carry"]:
        return torch.cat([part.flatten(1) for part in (*carry.carry, *carry[1:])], dim=1)

    def unflatten(self, vector: Float[Tensor, "batch carry"], like: ObjectCarry) -> ObjectCarry:
        shapes = [part.shape for part in (*like.carry, *like[1:])]
        pieces = vector.float().split([shape[1:].numel() for shape in shapes], dim=1)
        *lifted, expected, control = map(Tensor.reshape, pieces, shapes)
        return ObjectCarry(LiftedState(*lifted), expected, control)

    def settle(
        self,
        prediction: ObjectPrediction,
        noise: Float[Tensor, "batch state"] | None = None,
        forced: Float[Tensor, "batch state"] | None = None,
    ) -> Float[Tensor, "batch state"]:
        state = prediction.mean if noise is None else prediction.mean + noise * prediction.shaken
        return state if forced is None else torch.where(forced.isnan(), state, forced)

    def abduct(
        self, prediction: ObjectPrediction, observed: Float[Tensor, "batch state"]
    ) -> Float[Tensor, "batch state"]:
        return (observed - prediction.mean) * prediction.shaken

    def influence(
        self,
        carry: ObjectCarry,
        state: Float[Tensor, "batch state"],
        control: Float[Tensor, "batch control"],
        hidden: Float[Tensor, "batch cause"] | None = None,
    ) -> Float[Tensor, "batch variable_and_cause state"]:
        hidden = self._given(hidden, state)
        parts = state, carry.control.double(), hidden
        causes = torch.cat(parts, dim=1).requires_grad_()
        with torch.enable_grad():
            now, held, given = causes.split([part.shape[1] for part in parts], dim=1)
            following, weight = self._advance(carry._replace(control=held.float()), now, given)
            mean = self.units.states(self.network.decode(following))
            slopes = [torch.autograd.grad(x, causes, retain_graph=True)[0] for x in mean.sum(dim=0)]
        count = weight.shape[1]
        # One more sender stands for the controls, which every keypoint hears.
        heard = (weight[..., 0] > _HEARD) | torch.eye(count, dtype=torch.bool)
        heard = torch.nn.functional.pad(heard, (0, 1), value=True)
        owner = np.arange(count).repeat(self.units.keypoints.numbers)
        steady, launches = (np.arange(count).repeat(n) for n in (self.network.n_steady, 2))
        sender = np.concatenate([owner, np.full(held.shape[1], count), steady, launches])
        return (
            torch.stack(slopes, dim=2)
            * causes.detach()[..., None]
            * heard[:, owner][..., sender].mT
        )

    def _advance(
        self, running: ObjectCarry, state: Tensor, hidden: Tensor | None
    ) -> tuple[LiftedState, Tensor]:
        network, (carry, expected, control) = self.network, running
        innovation = self.units.points(state) - expected
        jolt = innovation[..., :PRESENCE] / (network.radius * network.speed)
        jolt = jolt * ((jolt.norm(dim=2, keepdim=True) < _LEAP) & ever_seen(expected))
        carry = carry._replace(points=carry.points + innovation, velocity=carry.velocity + jolt)
        steady = self.units.confounders(self._given(hidden, state))[..., :-2]
        return network.step(carry, steady, control)

    def _given(self, hidden: Tensor | None, state: Tensor) -> Tensor:
        return state.new_zeros(len(state), len(self.units.centre)) if hidden is None else hidden
