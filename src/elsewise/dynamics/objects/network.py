"""CoDy, the counterfactual dynamics of keypoints (Filtered-CoPhy, section 4.2).

A state encoder lifts the keypoints, a graph network and a GRU add a step to the lifted state, and a
decoder reads the keypoints off. Place and velocity stay explicit parts of the lifted state, so that
coasting need not be learned.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from elsewise.core.keypoints import PRESENCE, RECENT, SHAPE, Recipe
from elsewise.dynamics.objects.guide import FEATURES, FactualTrack, compare
from elsewise.dynamics.objects.messages import MessagePassing, Vectors

Points = Float[Tensor, "batch keypoint number"]
Tracks = Float[Tensor, "batch time keypoint number"]
Steady = Float[Tensor, "batch keypoint confounder"]

_POOLED = 3
# No object moves faster than this many usual speeds, or far out of the picture.
_FASTEST, _FARTHEST = 12.0, 1.5


class LiftedState(NamedTuple):
    points: Points
    # In usual speeds.
    velocity: Vectors
    lifted: Float[Tensor, "batch keypoint lifted"]
    memory: Float[Tensor, "batch keypoint unit"]
    # From 0 while a keypoint has only followed its guide, to 1.
    free: Float[Tensor, "batch keypoint 1"]


class Cody(nn.Module):
    kinds: Tensor
    # An object's radius across and down, in the units of x and y; and the usual step, in radii.
    radius: Tensor
    speed: Tensor
    # 1 if it was trained on pairs. Otherwise it never learned what a guide's features mean.
    paired: Tensor

    def __init__(self, kind_of: Sequence[int], n_controls: int, recipe: Recipe) -> None:
        super().__init__()
        units, numbers, count = recipe.units, SHAPE + recipe.coefficients, len(kind_of)
        self.n_steady, self.n_lifted = recipe.confounders, units // 4 * recipe.state_encoder
        self.register_buffer("kinds", one_hot(torch.tensor(kind_of)).float(), persistent=False)
        self.register_buffer("radius", torch.ones(2))
        self.register_buffer("speed", torch.ones(()))
        self.register_buffer("paired", torch.zeros(()))
        self.weighs = recipe.masses and self.n_steady > 0
        plain, half = numbers + self.kinds.shape[1], units // 2
        self.estimator = self.n_steady > 0 and _Estimator(
            count, plain + n_controls, half, self.n_steady
        )
        opening = plain + RECENT * numbers + 1
        self.encoder_messages = MessagePassing(count, opening, 1, half)
        self.encoder = nn.Sequential(
            nn.Linear(opening + half, units), nn.SiLU(), _quiet(units, self.n_lifted + 2 * RECENT)
        )
        features = plain + 2 + self.n_lifted + self.n_steady + n_controls + FEATURES
        self.messages = MessagePassing(count, features, 1, 3 * units // 4)
        self.first = nn.Linear(features + 3 * units // 4, 2 * units)
        self.recurrent = nn.GRUCell(units, half)
        self.last = _quiet(units + half, 5 + numbers + self.n_lifted)
        self.decoder = recipe.state_encoder and nn.Sequential(
            nn.Linear(self.n_lifted + numbers, half), nn.SiLU(), _quiet(half, numbers)
        )

    def steady(
        self, tracks: Tracks, controls: Float[Tensor, "batch time control"], known: Tensor
    ) -> Steady:
        """Infer the confounders from the rows that are `known`, which come first."""
        if not self.estimator:
            return tracks[:, 0, :, :0]
        steps = self.steps(tracks)[..., :PRESENCE]
        # The motion into each row and out of it: masses show in how it changes.
        motion = torch.stack([steps[:, :-1], 2 * steps.diff(dim=1)], dim=3).flatten(0, 1)
        points = tracks[:, 1:-1].flatten(0, 1)
        features = self._features(points, _each(controls[:, 1:-1].flatten(0, 1), points))
        place, presence = points[..., :PRESENCE] / self.radius, points[..., PRESENCE, None]
        there = (tracks[..., PRESENCE] * known[..., None]).amax(dim=1) > 0
        return self.estimator(features, place, motion, presence, known[:, 2:]) * there[..., None]

    def launch(self, tracks: Tracks) -> Vectors:
        """Return the velocity with which runs began. The median passes over an early impact."""
        steps = self.steps(tracks[:, : RECENT + 1])[..., :PRESENCE]
        middle = steps.median(dim=1, keepdim=True).values
        anchor = torch.where(
            (steps[:, :1] - middle).norm(dim=3, keepdim=True) > 1, steps[:, :1], middle
        )
        agrees = ((steps - anchor).norm(dim=3, keepdim=True) < 0.5) + 1e-6
        return (steps * agrees).sum(dim=1) / agrees.sum(dim=1)

    def steps(self, tracks: Tracks) -> Tracks:
        """Return the changes between rows, places in usual speeds. To appear is no motion."""
        changes, there = tracks.diff(dim=1), tracks[..., PRESENCE, None] > 0
        return (changes / self._units(tracks)).clamp(-_FASTEST, _FASTEST) * (
            there[:, 1:] & there[:, :-1]
        )

    def guide(self, tracks: Tracks, known: Float[Tensor, "batch time"]) -> FactualTrack:
        """Return a guide for each step between the rows of `tracks` after the first."""
        steps = self.steps(tracks)
        return FactualTrack(
            tracks[:, 1:-1], steps[:, :-1, :, :PRESENCE], steps[:, 1:], known[:, 2:, None, None]
        )

    def encode(
        self, points: Points, recent: Tracks, released: Float[Tensor, " batch"]
    ) -> LiftedState:
        """Lift keypoints and their `recent` steps, which a run that is just `released` borrows."""
        moved = recent[..., :PRESENCE].movedim(1, 3)
        features = self._features(
            points, recent.transpose(1, 2).flatten(2), _each(released[:, None], points)
        )
        received = self.encoder_messages(features, *self._pose(points, moved[..., -1]))
        lifted, shares = self.encoder(torch.cat([features, received.message], dim=2)).split(
            [self.n_lifted, 2 * RECENT], dim=2
        )
        velocity = moved[..., -1] + (shares.view_as(moved) * moved).sum(dim=3) + received.push
        memory = points.new_zeros(*points.shape[:2], self.recurrent.hidden_size)
        return LiftedState(points, velocity, lifted, memory, 0 * points[..., :1])

    def step(
        self,
        carry: LiftedState,
        steady: Steady,
        control: Float[Tensor, "batch control"],
        guide: FactualTrack | None = None,
    ) -> tuple[LiftedState, Float[Tensor, "batch receiver sender 1"]]:
        """Return the next carry, and how strongly each keypoint heard each other."""
        points, velocity, lifted, memory, free = carry
        hint = guide and compare(guide, points, velocity, self.radius)
        hinted = (
            hint.features * self.paired if hint else points.new_zeros(*points.shape[:2], FEATURES)
        )
        mass = 2 * steady[..., :1] if self.weighs else None
        features = self._features(points, velocity, lifted, steady, _each(control, points), hinted)
        received = self.messages(features, *self._pose(points, velocity), mass)
        one, other = self.first(torch.cat([features, received.message], dim=2)).chunk(2, dim=2)
        hidden = silu(one) * other
        memory = self.recurrent(hidden.flatten(0, 1), memory.flatten(0, 1)).view_as(memory)
        force, damping, nudge, keep, shape, lift = self.last(
            torch.cat([hidden, memory], dim=2)
        ).split([2, 2, 2, 1, points.shape[2] - PRESENCE, self.n_lifted], dim=2)
        velocity = velocity * (1 + damping) + 0.3 * force + received.push
        velocity = velocity.clamp(-_FASTEST, _FASTEST)
        change = torch.cat([velocity + nudge, shape], dim=2)
        kept = torch.zeros_like(keep)
        if guide and hint:
            kept = hint.share(4 * keep * self.paired)
            change = change.lerp(guide.after, kept)
            velocity = velocity.lerp(guide.after[..., :PRESENCE], kept)
        change = change * self._units(points) * ever_seen(points)
        points = (points + change).clamp(-_FARTHEST, _FARTHEST)
        lifted, free = (lifted + lift).clamp(-4, 4), free.maximum(1 - kept.detach())
        return LiftedState(points, velocity, lifted, memory, free), received.weight

    def decode(self, carry: LiftedState) -> Tensor:
        """The answer may hedge between outcomes, while the lifted state follows one."""
        points = carry.points
        if self.decoder:
            offset = self.decoder(torch.cat([points, carry.lifted], dim=-1))
            points = points + 0.1 * offset * carry.free * ever_seen(points)
        place, rest = points[..., :PRESENCE], points[..., PRESENCE:]
        # Gradients pass the bounds, or a presence that overshot could never return.
        return torch.cat([place, rest + (rest.clamp(0, 1) - rest).detach()], dim=-1)

    def run(
        self,
        carry: LiftedState,
        steady: Steady,
        controls: Float[Tensor, "batch step control"],
        guide: FactualTrack | None = None,
    ) -> Tracks:
        """Return the rows that follow the carry's. Each control moves the row after its own."""
        carries = [carry]
        for row, control in enumerate(controls.unbind(1)):
            now = guide and FactualTrack(*(part[:, row] for part in guide))
            carries.append(self.step(carries[-1], steady, control, now)[0])
        parts = zip(*carries[1:], strict=True)
        return self.decode(LiftedState(*(torch.stack(part, dim=1) for part in parts)))

    def _features(self, points: Points, *more: Tensor) -> Float[Tensor, "batch keypoint feature"]:
        plain = [3 * points[..., :PRESENCE], 4 * points[..., PRESENCE:] - 2]
        return torch.cat([*plain, self.kinds.expand(len(points), -1, -1), *more], dim=2)

    def _units(self, points: Tensor) -> Float[Tensor, " number"]:
        return nn.functional.pad(
            self.radius * self.speed, (0, points.shape[-1] - PRESENCE), value=0.1
        )

    def _pose(self, points: Points, velocity: Vectors) -> tuple[Tensor, Tensor, Tensor]:
        presence = points[..., PRESENCE, None].clamp(0, 1)
        return points[..., :PRESENCE] / self.radius, velocity[:, :, None], presence


class _Estimator(nn.Module):
    """A graph network reads each row, and a GRU for each keypoint gathers what they show."""

    def __init__(self, count: int, n_features: int, units: int, n_steady: int) -> None:
        super().__init__()
        self.messages = MessagePassing(count, n_features + 4, 2, units)
        self.row = nn.Sequential(nn.Linear(n_features + 4 + units, units), nn.SiLU())
        self.recurrent = nn.GRU(units, units, batch_first=True)
        self.last = nn.Linear(2 * units, n_steady)

    def forward(
        self, features: Tensor, place: Vectors, motion: Tensor, presence: Tensor, known: Tensor
    ) -> Steady:
        features = torch.cat([features, motion.flatten(2)], dim=2)
        heard = self.messages(features, place, motion, presence).message
        rows = self.row(torch.cat([features, heard], dim=2)) * presence
        rows = rows.unflatten(0, known.shape) * known[..., None, None]
        rows = nn.functional.pad(rows.transpose(1, 2), (0, 0, 0, -rows.shape[1] % _POOLED))
        pooled = rows.unflatten(2, (-1, _POOLED)).sum(dim=3).flatten(0, 1)
        last = ((known.sum(dim=1).long() - 1).clamp(min=0) // _POOLED).repeat_interleave(
            rows.shape[1]
        )
        gathered = self.recurrent(pooled)[0][torch.arange(len(last)), last]
        # An impact is over in a row or two. The sum hands it on before the GRU has learned to.
        total = torch.asinh(pooled.sum(dim=1) / 4)
        return self.last(torch.cat([gathered, total], dim=1)).unflatten(0, rows.shape[:2])


def ever_seen(points: Tensor) -> Bool[Tensor, "... keypoint 1"]:
    """The numbers of an object that a run has not shown are 0, but for rounding."""
    return points.abs().amax(dim=-1, keepdim=True) > 1e-4


def _quiet(n_in: int, n_out: int) -> nn.Linear:
    """Return a layer that starts by adding nothing."""
    layer = nn.Linear(n_in, n_out)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _each(values: Float[Tensor, "batch value"], points: Points) -> Tensor:
    return values[:, None].expand(-1, points.shape[1], -1)
