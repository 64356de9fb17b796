"""The observed run as a guide to its counterfactual.

No dynamics learned from pixels follows a run for long. But an object that the change has not yet
reached does just what it was seen to do, so it keeps its observed steps, as a what-if on a table
keeps its noise. With no change at all, what stays in view does as it was recorded.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.keypoints import PRESENCE, SHAPE

# In object radii: centres this near may touch, and places this far apart differ.
_TOUCHING, _DIFFERENT = 2.9, 0.15
OTHER_SHAPE = 0.4
FEATURES = 12


class FactualTrack(NamedTuple):
    """One row of the observed run, or with a second axis for time, all of them."""

    points: Float[Tensor, "batch ... keypoint number"]
    # The steps into that row and out of it. Those of place are in usual speeds.
    before: Float[Tensor, "batch ... keypoint 2"]
    after: Float[Tensor, "batch ... keypoint number"]
    # 0 where the observed run has ended, or there is none.
    known: Float[Tensor, "batch ... 1 1"]


class Deviation(NamedTuple):
    features: Float[Tensor, "batch keypoint feature"]
    # How far each keypoint, with those that touch it, has left the guide.
    strayed: Float[Tensor, "batch keypoint 1"]
    # 0 where there is no step to keep.
    known: Float[Tensor, "batch keypoint 1"]

    def share(self, logit: Float[Tensor, "batch keypoint 1"]) -> Tensor:
        """Return the share of its observed step that each keypoint keeps.

        The learned `logit` has no say while nothing has strayed.
        """
        say = (4 * self.strayed.amax(dim=1, keepdim=True)).clamp(max=1)
        logit = (4 - 16 * self.strayed).clamp(min=-4) + say * logit
        return self.known * (1.1 * torch.sigmoid(logit) - 0.05).clamp(0, 1)


@torch.no_grad()
def compare(guide: FactualTrack, points: Tensor, velocity: Tensor, radius: Tensor) -> Deviation:
    """Say how far each keypoint, and those that touch it in either run, have left the guide."""
    place, seen = points[..., :PRESENCE] / radius, guide.points[..., :PRESENCE] / radius
    there, was = (x[..., PRESENCE, None].clamp(0, 1) for x in (points, guide.points))
    offset, haste = (place - seen) * there * was, (velocity - guide.before) * there * was
    turned = (points - guide.points)[..., SHAPE:] * there * was
    apart = offset.norm(dim=2, keepdim=True) / _DIFFERENT / 4 + (there - was).abs()
    own = torch.tanh(apart + (turned.norm(dim=2, keepdim=True) / OTHER_SHAPE).square())
    others = 1 - torch.eye(place.shape[1], device=place.device)
    now, then = (
        torch.sigmoid(6 * (_TOUCHING - (at[:, :, None] - at[:, None]).norm(dim=3)))
        * others
        @ (own * present)
        for at, present in ((place, there), (seen, was))
    )
    jolt = guide.after[..., :PRESENCE] - guide.before
    parts = [torch.asinh(2 * offset), torch.tanh(2 * haste), guide.after[..., :PRESENCE], jolt]
    known = guide.known * was
    features = torch.cat([*parts, 2 * own, 2 * now, 2 * then, was], dim=2) * known
    # What is in neither run has nothing to keep, and what is gone from this one has strayed.
    return Deviation(features, own + now + then, known)
