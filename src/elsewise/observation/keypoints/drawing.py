"""From keypoints back to a picture: a sprite for each, and the paper's refiner on top."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import conv2d, one_hot, pixel_shuffle

from elsewise.core.footage import Size
from elsewise.core.keypoints import PRESENCE, SHAPE, Recipe

# A sprite's half side, in units of its object's reach.
_SPRITE_REACH = 1.5
_BLOB, _FILTER, _CELL = 0.01, 5, 4


class Sprites(nn.Module):
    """Small pictures that move exactly with their keypoints, so no shape is learned twice."""

    def __init__(self, n_kinds: int, recipe: Recipe) -> None:
        super().__init__()
        self.n_kinds, self.side, units = n_kinds, recipe.side // 3, 6 * recipe.width
        self.network = nn.Sequential(
            nn.Linear(2 + recipe.coefficients + n_kinds, units),
            nn.SiLU(),
            nn.Linear(units, units),
            nn.SiLU(),
        )
        self.shape, self.looks = nn.Linear(units, 4 * self.side**2), nn.Linear(units, 4)

    def forward(
        self,
        points: Float[Tensor, "batch keypoint number"],
        kind: Int[Tensor, " keypoint"],
        reach: Float[Tensor, " keypoint"],
        size: Size,
    ) -> tuple[Float[Tensor, "batch 3 height width"], Float[Tensor, "batch 1 height width"]]:
        """Return the objects' colours, and how much of each pixel they cover."""
        place, kinds = points[..., :PRESENCE], one_hot(kind, self.n_kinds).to(points)
        # The place tells the perspective, which the coefficients then need not.
        seen = [place.detach(), 6 * points[..., SHAPE:] - 3, 2 * kinds.expand(len(points), -1, -1)]
        hidden = self.network(torch.cat(seen, dim=2))
        shading, outline = self.shape(hidden).unflatten(2, (4, self.side, -1)).split([3, 1], dim=2)
        tint, depth = self.looks(hidden)[..., None, None].split([3, 1], dim=2)
        offsets = (2 * cell_centres(self.side, points) / self.side - 1) * _SPRITE_REACH
        disc = 6 * (0.9 - torch.hypot(offsets, offsets[:, None]))
        cover = torch.sigmoid(3 * outline + disc) * points[..., PRESENCE, None, None, None]
        weight = cover * (2 * torch.tanh(depth)).exp()
        layers = torch.cat([weight * (0.5 + tint + shading / 2), weight, cover], dim=2)
        rows, columns = spread(place, _SPRITE_REACH * reach, self.side, size)
        rows, columns = (w / w.sum(dim=3, keepdim=True).clamp(min=1) for w in (rows, columns))
        wide = (layers @ columns.mT[:, :, None]).permute(0, 1, 3, 2, 4).flatten(3).flatten(1, 2)
        canvas = (rows.transpose(1, 2).flatten(2) @ wide).unflatten(2, (5, -1)).transpose(1, 2)
        return canvas[:, :3] / (canvas[:, 3:4] + 1e-3), canvas[:, 4:].clamp(max=1)


class Refiner(nn.Module):
    """Reads static features, and a blob at each keypoint that oriented filters deform."""

    bank: Tensor

    def __init__(self, n_kinds: int, recipe: Recipe) -> None:
        super().__init__()
        self.n_kinds, bank, width = n_kinds, oriented_filters(recipe.coefficients), recipe.width
        if recipe.learned_filters:
            self.bank = nn.Parameter(torch.rand_like(bank) * 2 / _FILTER**2)
        else:
            self.register_buffer("bank", bank, persistent=False)
        self.features = nn.Conv2d(3, width // 2, _CELL, stride=_CELL)
        self.network = nn.Sequential(
            nn.Conv2d(width // 2 + n_kinds * len(bank), 2 * width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(2 * width, 2 * width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(2 * width, 4 * _CELL**2, 1),
        )

    def forward(
        self,
        points: Float[Tensor, "batch keypoint number"],
        kind: Int[Tensor, " keypoint"],
        static: Float[Tensor, "batch 3 height width"],
    ) -> Float[Tensor, "batch 4 height width"]:
        features = self.features(static - 0.5)
        down, across = (2 * cell_centres(n, points) / n - 1 for n in features.shape[2:])
        x, y, presence = points[..., :SHAPE, None, None].unbind(2)
        squares = (across - x).square() + (down[:, None] - y).square()
        blobs = presence * (-squares / _BLOB).clamp(min=-20).exp()
        maps = conv2d(blobs.flatten(0, 1)[:, None], self.bank, padding=_FILTER // 2)
        maps = maps.unflatten(0, blobs.shape[:2])
        if points.shape[2] > SHAPE:
            maps = maps * points[..., SHAPE:, None, None]
        by_kind = maps.new_zeros(len(maps), self.n_kinds, *maps.shape[2:]).index_add(1, kind, maps)
        seen = torch.cat([features, 10 * by_kind.flatten(1, 2)], dim=1)
        return pixel_shuffle(
            self.network(seen.contiguous(memory_format=torch.channels_last)), _CELL
        )


def oriented_filters(count: int) -> Float[Tensor, "filter 1 side side"]:
    """Return lines through the middle at even angles, or for none a filter that changes nothing."""
    offsets = torch.arange(_FILTER) - _FILTER // 2.0
    angles = torch.arange(count)[:, None, None] * math.pi / max(count, 1)
    off_line = offsets[:, None] * angles.cos() - offsets * angles.sin()
    if not count:
        off_line = torch.hypot(offsets, offsets[:, None])[None]
    lines = (off_line.abs() < 0.5).float()
    return (lines / lines.sum(dim=(1, 2), keepdim=True))[:, None]


def spread(
    place: Float[Tensor, "batch keypoint 2"], reach: Tensor, side: int, size: Size
) -> tuple[Float[Tensor, "batch keypoint height side"], Float[Tensor, "batch keypoint width side"]]:
    """Return how pixels overlap the cells of a square of half side `reach` around each place."""
    cell = (2 * reach / side)[:, None, None]
    offsets = (cell_centres(side, place) - side / 2) * cell
    weights = []
    for middle, pixels in zip(place.flip(2).unbind(2), size, strict=True):
        middle = (middle[..., None, None] + 1) * pixels / 2
        apart = cell_centres(pixels, place)[:, None] - middle - offsets
        weights.append((1 - apart.abs() / cell.clamp(min=1)).clamp(min=0))
    return weights[0], weights[1]


def blurred(pictures: Float[Tensor, "... height width"], deviation: float) -> Tensor:
    def kernel(side: int) -> Tensor:
        centres = cell_centres(side, pictures)
        weights = (-((centres[:, None] - centres) / deviation).square() / 2).clamp(min=-20).exp()
        return weights / weights.sum(dim=1).max()

    return kernel(pictures.shape[-2]) @ pictures @ kernel(pictures.shape[-1])


def cell_centres(count: int, like: Tensor) -> Float[Tensor, " cell"]:
    return torch.arange(count, dtype=like.dtype, device=like.device) + 0.5
