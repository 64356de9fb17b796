"""Drawing keypoints into one picture's scene, at that picture's size and with its detail.

The networks draw small and smooth. What they miss of the picture stays where it is in the scene,
and travels with each object while that keeps its shape. So what does not move stays as it was.
"""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import interpolate, pad

from elsewise.core.footage import Frame, Frames
from elsewise.core.keypoints import PRESENCE, SHAPE
from elsewise.observation.keypoints.drawing import blurred, cell_centres
from elsewise.observation.keypoints.kinds import UNLIKE
from elsewise.observation.keypoints.network import DeRenderer, Pictures, Points, as_pictures

Patch = Float[Tensor, "3 height width"]

# In an object's reach: how far its detail extends, and the way over which half of it fades.
_EXTENT, _FADING = 1.7, 3.0
# Coefficients this far from the picture's show another shape.
_OTHER_SHAPE = 0.25
# Scenes differ if their mean difference passes the noise by this share of their own contrast, or
# if their light differs by this much.
_NOISE, _SHARE, _LIGHT = 0.006, 0.3, 0.25


class Compositor:
    """`small` is `source` at the size that the networks see."""

    def __init__(self, network: DeRenderer, source: Frame, small: Frame) -> None:
        self.network, self.size = network, source.shape[:2]
        picture = as_pictures(small[None], network)
        heat = network.logits(picture).sigmoid()
        self.static, self.start = network.erased(picture, heat)[0], network.locate(picture, heat)[0]
        drawn, self.covered = self._plain(self.start[None])
        missed = as_pictures(source[None], network)[0] - drawn[0]
        self.pixels = torch.tensor(self.size[::-1]) / 2
        self.reach = network.reach[network.kind] * self.size[0] / network.size[0]
        self.patches, self.detail = self._shared_out(missed)

    def draw(self, points: Points) -> Pictures:
        pictures, cover = self._plain(points)
        pictures += self.detail * (1 - (cover - self.covered).clamp(0, 1))
        # Objects of one kind may have other names in `points`, so each takes the nearest's detail.
        moved = (points[:, :, None, :PRESENCE] - self.start[:, :PRESENCE]) * self.pixels
        turned = (points[:, :, None, SHAPE:] - self.start[:, SHAPE:]).norm(dim=3) / _OTHER_SHAPE
        kept = (-turned.square()).exp() / (1 + moved.norm(dim=3) / (_FADING * self.reach))
        kept *= (self.network.kind[:, None] == self.network.kind) * (self.start[:, PRESENCE] >= 0.5)
        shares, lenders = kept.max(dim=2)
        shares *= points[..., PRESENCE]
        for frame, keypoint in (shares > 0.05).nonzero().tolist():
            lender = lenders[frame, keypoint]
            corner, patch = self.patches[lender]
            _paste(
                pictures[frame],
                shares[frame, keypoint] * patch,
                corner + moved[frame, keypoint, lender],
            )
        return pictures

    def _plain(self, points: Points) -> tuple[Pictures, Tensor]:
        both = torch.cat(self.network.draw(points, self.static.expand(len(points), -1, -1, -1)), 1)
        if both.shape[2:] != self.size:
            both = interpolate(both, self.size, mode="bicubic")
        return both[:, :3], both[:, 3:]

    def _shared_out(self, missed: Patch) -> tuple[list[tuple[Tensor, Patch]], Patch]:
        """Return each object's part with its top left corner, and what is left for the scene."""
        centres = (self.start[:, :PRESENCE] + 1) * self.pixels
        down, across = (cell_centres(side, missed) for side in self.size)
        patches, left = [], missed.clone()
        for keypoint, (centre, reach) in enumerate(zip(centres, self.reach, strict=True)):
            corner = (centre - _EXTENT * reach).floor().clamp(min=0)
            stop = (centre + _EXTENT * reach).ceil()
            columns, rows = (slice(int(a), int(b)) for a, b in zip(corner, stop, strict=True))
            x, y = centres.T[..., None, None]
            apart = (
                torch.hypot(across[columns] - x, down[rows, None] - y) / self.reach[:, None, None]
            )
            claims = (1 - apart / _EXTENT).clamp(min=0) ** 3 * (
                self.start[:, PRESENCE, None, None] >= 0.5
            )
            patch = missed[:, rows, columns] * claims[keypoint] / (claims.sum(dim=0) + 0.002)
            left[:, rows, columns] -= patch
            patches.append((corner, patch))
        return patches, left


def _paste(picture: Patch, patch: Patch, corner: Float[Tensor, "2"]) -> None:
    """Add a patch whose corner may lie between pixels, or outside the picture."""
    (left, top), (right, down) = corner.floor().long().tolist(), (corner % 1).tolist()
    patch = pad(patch, (0, 1)).lerp(pad(patch, (1, 0)), right)
    patch = pad(patch, (0, 0, 0, 1)).lerp(pad(patch, (0, 0, 1, 0)), down)[
        :, max(0, -top) :, max(0, -left) :
    ]
    place = picture[:, max(0, top) :, max(0, left) :][:, : patch.shape[1], : patch.shape[2]]
    place += patch[:, : place.shape[1], : place.shape[2]]


def other_scene(network: DeRenderer, frame: Frame, reference: Frame | None = None) -> bool:
    """Without a `reference`, compare with the scene that was fitted."""
    return bool(_differs(network, frame[None], reference)[0])


def camera_drifts(network: DeRenderer, frames: Frames) -> bool:
    """A hand that passes through spoils a few frames; a camera that moves spoils many."""
    return bool(_differs(network, frames, frames[0]).float().mean() > 0.3)


def strangers(network: DeRenderer, frame: Frame, reference: Frame) -> bool:
    """Say whether a frame shows something of an object's size that is none, nor in `reference`."""
    difference = _scenes(network, frame[None]) - _scenes(network, reference[None])
    difference = difference - difference.flatten(2).median(dim=2).values[..., None, None]
    return bool((difference.norm(dim=1) > 1.5 * UNLIKE).sum() > network.area.min() / 3)


def _differs(
    network: DeRenderer, frames: Frames, reference: Frame | None
) -> Bool[Tensor, " frame"]:
    scene = network.scene[None] if reference is None else _scenes(network, reference[None])
    # Slightly blurred, so that a camera's noise and a shiver of under a pixel pass.
    scenes, scene = (blurred(x, 0.7).flatten(2) for x in (_scenes(network, frames), scene))
    light = (scenes - scene).median(dim=2, keepdim=True).values
    contrast = (scene - scene.median(dim=2, keepdim=True).values).abs().mean()
    mismatch = (scenes - scene - light).abs().clamp(max=UNLIKE).mean(dim=(1, 2))
    return (mismatch > _NOISE + _SHARE * contrast) | (light.abs().amax(dim=(1, 2)) > _LIGHT)


def _scenes(network: DeRenderer, frames: np.ndarray) -> Float[Tensor, "frame 3 height width"]:
    with torch.no_grad():
        pictures = as_pictures(frames, network)
        return network.erased(pictures, network.logits(pictures).sigmoid())[0]
