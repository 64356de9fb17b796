"""Whether frames show one scene from one place, judged where they show no object."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.footage import Frame, Frames
from elsewise.observation.keypoints.drawing import blurred
from elsewise.observation.keypoints.kinds import UNLIKE
from elsewise.observation.keypoints.network import DeRenderer
from elsewise.observation.keypoints.tracking import as_pictures

# Scenes differ if their mean difference passes the noise by this share of their own contrast, or
# if their light differs by this much.
_NOISE, _SHARE, _LIGHT = 0.006, 0.3, 0.25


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
