"""Image motion since the previous frame, by coarse-to-fine iterated Lucas-Kanade."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frames, Size, fitted_size
from elsewise.observation.backbones.spec import Backbone, BackboneSpec, Rows, frame_size

Pairs = Float[Tensor, "frame 2 height width"]
Motion = Float[Tensor, "frame 2 row column"]

_PIXELS_PER_CELL = 64**2 / 12**2
# From coarse to fine: how far the frames shrink, and the iterations at that size.
_LEVELS = ((4, 2), (2, 2), (1, 1))
# The standard deviations of the blur and of a cell's window, in a level's own pixels.
_BLUR = 0.7
_WINDOW = 2.5
# A cell whose mean squared gradient is far below this has no texture, and so no motion.
_FAINT = (0.5 / 255) ** 2
# A camera moves if the median cell shifts by more than this many pixels a frame, and the
# median pixel changes by more than this many levels in this many frames.
_MOVING, _CHANGED, _SPAN = 0.25, 3, 3
# A surface is restless if following its motion leaves this share of its squared changes.
_RESTLESS = 0.35
_JUDGED_CLIPS, _JUDGED_FRAMES = 10, 300


@dataclass
class Flow(Backbone):
    """Rightward motion on a grid of cells, then downward motion, in pixels a frame."""

    spec: BackboneSpec
    looks_back: int = 1

    @property
    def cells(self) -> Size:
        return fitted_size(self.size, round(np.prod(self.size) / _PIXELS_PER_CELL), 1)

    def features(self, frames: Frames) -> Rows:
        grey = torch.from_numpy(frames @ np.full(3, 1 / (3 * 255), np.float32))
        motion = torch.zeros(len(frames), 2, *self.cells)
        for shrink, iterations in _LEVELS:
            down, across = (_averaging(n, max(2, n // shrink), _BLUR * shrink) for n in self.size)
            small = down @ grey @ across.T
            pairs = torch.stack([torch.cat([small[:1], small[:-1]]), small], dim=1)
            zoom = torch.tensor([len(x) / x.shape[1] for x in (across, down)]).view(2, 1, 1)
            for _ in range(iterations):
                motion = _refine(pairs, motion * zoom) / zoom
        return motion.flatten(1).numpy()


@cache
def _averaging(before: int, after: int, spread: float) -> Float[Tensor, "after before"]:
    """Return the weights of Gaussian means about `after` evenly spaced places."""
    centres = (torch.arange(after) + 0.5) * before / after
    distance = (torch.arange(before) + 0.5 - centres[:, None]) / spread
    # The far tails would be denormal numbers, which are slow.
    return (-(distance**2) / 2).masked_fill(distance.abs() > 4, -torch.inf).softmax(dim=1)


@cache
def _stretching(before: int, after: int) -> Float[Tensor, "before after"]:
    """Return linear interpolation as a matrix, which is several times faster to apply."""
    return interpolate(torch.eye(before)[None], after, mode="linear")[0]


def _refine(pairs: Pairs, motion: Motion) -> Motion:
    """Solve each cell's least squares again, linearised about `motion`."""
    (height, width), (rows, columns) = pairs.shape[2:], motion.shape[2:]
    dense = _stretching(rows, height).T @ (motion @ _stretching(columns, width))
    earlier, later, seen = _meet_halfway(pairs, dense)
    middle = pad((earlier + later).div_(4), (1, 1, 1, 1), mode="replicate")
    right = (middle[:, 1:-1, 2:] - middle[:, 1:-1, :-2]).mul_(seen)
    down = (middle[:, 2:, 1:-1] - middle[:, :-2, 1:-1]).mul_(seen)
    change = earlier.sub_(later).mul_(seen).addcmul_(right, dense[:, 0]).addcmul_(down, dense[:, 1])
    xx, xy, yy, xt, yt = (
        _averaging(height, rows, _WINDOW) @ ((a * b) @ _averaging(width, columns, _WINDOW).T)
        for a, b in [(right, right), (right, down), (down, down), (right, change), (down, change)]
    )
    xx, yy = xx + _FAINT, yy + _FAINT
    solved = torch.stack([yy * xt - xy * yt, xx * yt - xy * xt], dim=1)
    # The linearisation holds for about a pixel.
    return (solved / (xx * yy - xy**2)[:, None]).clamp(motion - 1, motion + 1)


def _meet_halfway(pairs: Pairs, dense: Pairs) -> tuple[Tensor, Tensor, Tensor]:
    """Warp both frames halfway, so that interpolation blurs them alike, and say where both show."""
    height, width = pairs.shape[2:]
    sides = torch.tensor([width, height], dtype=dense.dtype).view(2, 1, 1)
    places = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
    # grid_sample measures from -1 to 1 across the picture.
    places = (2 * places + 1) / sides - 1
    earlier, later = (
        grid_sample(
            pairs[:, k, None],
            places.addcmul(dense, sign / sides).permute(0, 2, 3, 1),
            padding_mode="border",
            align_corners=False,
        )[:, 0]
        for k, sign in enumerate((-1, 1))
    )
    margin = dense.abs().div_(-2).add_((1 - places.abs()) * sides / 2 - 1).clamp_(0, 1)
    return earlier, later, margin[:, 0] * margin[:, 1]


def camera_moves(episodes: Episodes) -> bool:
    """Say whether most of the picture usually moves, judging by a few stretches of frames."""
    shifts = []
    for frames, fields in _stretches(episodes):
        motion = fields.reshape(len(frames), 2, -1)[1:]
        # Motion spreads into a blank background, so most pixels must really change too.
        earlier = frames[(np.arange(1, len(frames)) - _SPAN).clip(0)]
        change = np.abs(frames[1:].astype(np.int16) - earlier).max(axis=-1)
        changed = np.median(change, axis=(1, 2)) > _CHANGED if len(change) else 0
        shifts += (changed * np.median(np.linalg.norm(motion, axis=1), axis=1)).tolist()
    return bool(shifts) and np.median(shifts).item() > _MOVING


def is_restless(episodes: Episodes) -> bool:
    """Say whether the picture changes in place, as foam or ripples do, more than it moves."""
    shares = []
    for frames, fields in _stretches(episodes):
        motion, sides = (
            torch.from_numpy(fields),
            zip(fields.shape[2:], frames.shape[1:3], strict=True),
        )
        down, across = (_stretching(*own) for own in sides)
        grey = torch.from_numpy(frames.mean(axis=3, dtype=np.float32))
        grey -= grey.mean(dim=(1, 2), keepdim=True)
        pairs = torch.stack([grey[:-1], grey[1:]], dim=1)
        earlier, later, seen = _meet_halfway(pairs, down.T @ motion[1:] @ across)
        left, whole = (
            (seen * own.square()).sum(dim=(1, 2)) for own in (earlier - later, grey.diff(dim=0))
        )
        shares += (left / (whole + 1e-6)).tolist()

    return bool(shares) and np.median(shares).item() > _RESTLESS


def _stretches(episodes: Episodes) -> Iterator[tuple[Frames, np.ndarray]]:
    """Yield the opening frames of a few clips, and their flow."""
    flow = Flow(BackboneSpec(kind="flow", size=frame_size(episodes, 64)))
    judged = episodes.footage[:: -(-len(episodes) // _JUDGED_CLIPS)]
    for footage in judged:
        frames = np.stack([*islice(footage.frames(flow.size), _JUDGED_FRAMES // len(judged))])
        yield frames, flow.features(frames).reshape(len(frames), 2, *flow.cells)
