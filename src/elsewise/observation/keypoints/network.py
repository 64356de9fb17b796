"""De-rendering: a frame as static features, keypoints and shape coefficients (Filtered-CoPhy).

Points hold x and y from -1 to 1, the presence, and the coefficients. Pictures are RGB from 0 to 1.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from elsewise.core.footage import Frame, Frames, Size
from elsewise.core.keypoints import PRESENCE, ObjectKind, Recipe
from elsewise.observation.keypoints.drawing import Refiner, Sprites, blurred, cell_centres, spread

Pictures = Float[Tensor, "batch 3 height width"]
Points = Float[Tensor, "batch keypoint number"]
# At half the picture's size.
Heat = Float[Tensor, "batch kind row column"]
# For each cell of that, the x and y in pixels at which it takes its object's middle to be.
Votes = Float[Tensor, "batch kind 2 row column"]

# An object is absent below the first share of its usual area, and present above the second.
_ABSENT, _PRESENT = 0.08, 0.22
# The window in which an object is sought, in units of its reach: alone, among its like, and
# among their votes.
_WINDOWS = 2.0, 1.25, 0.6
_CROP, _CROP_REACH = 12, 1.5
_SHIFTS = 2
Track = Float[np.ndarray, "time keypoint number"]

_BATCH = 64
# Matching what is there to what is not costs as much as a jump across a quarter of the picture.
_APPEARING = 0.25


class DeRenderer(nn.Module):
    scene: Tensor
    kind: Tensor
    reach: Tensor
    area: Tensor
    window: Tensor

    def __init__(self, size: Size, kinds: Sequence[ObjectKind], recipe: Recipe) -> None:
        super().__init__()
        self.size, width = size, recipe.width
        self.places = [(k, n) for k, kind in enumerate(kinds) for n in range(kind.count)]
        self.scene = nn.Parameter(torch.zeros(3, *size))
        constants = {
            "kind": [k for k, _ in self.places],
            "reach": [kind.reach for kind in kinds],
            "area": [kind.area for kind in kinds],
            "window": [
                kind.reach * _WINDOWS[(kind.count > 1) * (1 + recipe.votes)] for kind in kinds
            ],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.detector = nn.Sequential(
            nn.Conv2d(6, width, 2, stride=2),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, len(kinds), 1),
        )
        # It must see past an object, to tell where that ends and the next begins.
        spacing = max(1, round(max(kind.reach for kind in kinds) / 6))
        self.voter = recipe.votes and nn.Sequential(
            nn.Conv2d(6, width, 4, stride=2, padding=1),
            *(
                layer
                for gap in (spacing, 2 * spacing, spacing)
                for layer in (nn.ReLU(), nn.Conv2d(width, width, 3, padding=gap, dilation=gap))
            ),
            nn.ReLU(),
            nn.Conv2d(width, 2 * len(kinds), 1),
        )
        self.describer = recipe.coefficients > 0 and nn.Sequential(
            nn.Linear(3 * _CROP**2, 6 * width),
            nn.SiLU(),
            nn.Linear(6 * width, 4 * width),
            nn.SiLU(),
            nn.Linear(4 * width, len(kinds) * recipe.coefficients),
        )
        self.sprites = Sprites(len(kinds), recipe) if recipe.sprites else None
        self.refiner = Refiner(len(kinds), recipe)

    def logits(self, pictures: Pictures) -> Heat:
        """Say which kind of object, if any, each cell shows."""
        return 2 * self.detector(self._seen(pictures)) - 5

    def votes(self, pictures: Pictures) -> Votes:
        """Without a voter, each cell votes for itself."""
        down, across = (cell_centres(side // 2, pictures) * 2 for side in self.size)
        cells = torch.stack(torch.meshgrid(across, down, indexing="xy"))
        if not self.voter:
            return cells.expand(len(pictures), len(self.reach), -1, -1, -1)
        offsets = self.voter(self._seen(pictures)).unflatten(1, (-1, 2))
        return (cells + offsets * self.reach[:, None, None, None]).contiguous()

    def _seen(self, pictures: Pictures) -> Tensor:
        seen = torch.cat([pictures - 0.5, pictures - self.scene.detach()], dim=1)
        return 3 * seen.contiguous(memory_format=torch.channels_last)

    def locate(self, pictures: Pictures, heat: Heat) -> Points:
        """Place the keypoints. Those of one kind come in no fixed order."""
        found, votes = [], self.votes(pictures)
        for _ in range(1 + max(n for _, n in self.places)):
            centre, window = self._densest(heat.detach(), votes.detach())
            weights, heat = heat * window, heat * (1 - window)
            area = 4 * weights.sum(dim=(2, 3)) / self.area
            presence = ((area - _ABSENT) / (_PRESENT - _ABSENT)).clamp(0, 1)
            found.append(torch.cat([_centre(weights, votes, centre), presence[..., None]], dim=2))
        points = torch.stack([found[n][:, k] for k, n in self.places], dim=1)
        place = 2 * points[..., :PRESENCE] / points.new_tensor(self.size[::-1]) - 1
        return torch.cat([place, points[..., PRESENCE:], self._describe(pictures, place)], dim=2)

    def erased(self, sources: Pictures, heat: Heat) -> tuple[Pictures, Tensor]:
        """Return pictures without their objects, and the share of each pixel that is their own."""
        margin = 2 * round(float(self.reach.max()) / 4) + 3
        covered = max_pool2d(
            (3 * heat.amax(dim=1, keepdim=True)).clamp(max=1), margin, 1, margin // 2
        )
        own = 1 - interpolate(covered, self.size, mode="bilinear")
        difference = (sources - self.scene) * own
        # Behind an object is the scene, in the light that this picture has around it.
        around = blurred(torch.cat([difference, own], dim=1), 2 * float(self.reach.max()))
        return self.scene + difference + (1 - own) * around[:, :3] / (around[:, 3:] + 0.05), own

    def draw(self, points: Points, static: Pictures) -> tuple[Pictures, Tensor]:
        """Return pictures, and the share of each pixel that objects cover."""
        if self.sprites is None:
            colour, cover = self.refiner(points, self.kind, static).split([3, 1], dim=1)
            return static.lerp(colour + 0.5, cover := torch.sigmoid(4 * cover - 2)), cover
        colour, cover = self.sprites(points, self.kind, self.reach[self.kind], self.size)
        return static.lerp(colour, cover) + self.refiner(points, self.kind, static)[
            :, :3
        ] / 4, cover

    def _densest(self, heat: Heat, votes: Votes) -> tuple[Float[Tensor, "batch kind 2"], Heat]:
        """Return where most of each kind's votes fall, and a window on the cells that cast them."""
        down, across = (cell_centres(side // 2, heat) * 2 for side in self.size)
        x, y = (votes / 2).long().clamp(min=0).flatten(3).unbind(2)
        cells = y.clamp(max=len(down) - 1) * len(across) + x.clamp(max=len(across) - 1)
        tally = torch.zeros_like(cells).to(heat).scatter_add(2, cells, heat.flatten(2))
        deviation = float(self.reach.mean()) / (8 if self.voter else 4)
        peak = blurred(tally.view(heat.shape), deviation).flatten(2).argmax(dim=2)
        centre = torch.stack([across[peak % len(across)], down[peak // len(across)]], dim=2)
        for _ in range(_SHIFTS + 1):
            distance = torch.hypot(*(votes - centre[..., None, None]).unbind(2))
            window = ((self.window[:, None, None] - distance) / 2 + 0.5).clamp(0, 1)
            centre = _centre(heat * window, votes, centre)
        return centre, window

    def _describe(self, pictures: Pictures, place: Tensor) -> Float[Tensor, "batch keypoint shape"]:
        """Read the coefficients off a crop around each keypoint."""
        if not self.describer:
            return place[..., :0]
        rows, columns = spread(
            place.detach(), _CROP_REACH * self.reach[self.kind], _CROP, self.size
        )
        rows, columns = (w / (w.sum(dim=2, keepdim=True) + 0.01) for w in (rows, columns))
        crops = torch.einsum("bkyi,bcyx,bkxj->bkcij", rows, pictures - self.scene.detach(), columns)
        by_kind = self.describer(3 * crops.flatten(2)).unflatten(2, (len(self.reach), -1))
        return by_kind[:, torch.arange(len(self.kind)), self.kind].sigmoid()


def _centre(weights: Heat, votes: Votes, otherwise: Tensor) -> Float[Tensor, "batch kind 2"]:
    sums = (weights[:, :, None] * votes).sum(dim=(3, 4))
    return (sums + 0.01 * otherwise) / (weights.sum(dim=(2, 3))[..., None] + 0.01)


def as_pictures(frames: Frames, network: DeRenderer) -> Float[Tensor, "frame 3 height width"]:
    return torch.tensor(frames, device=network.scene.device).permute(0, 3, 1, 2).contiguous() / 255


def follow(network: DeRenderer, frames: Iterable[Frame], before: np.ndarray | None = None) -> Track:
    """Return each frame's keypoints, from that frame and earlier ones.

    Objects that look alike take the names that they have in the keypoints `before`.
    """
    stream, parts = iter(frames), []
    with torch.no_grad():
        while batch := list(islice(stream, _BATCH)):
            pictures = as_pictures(np.stack(batch), network)
            parts.append(network.locate(pictures, network.logits(pictures).sigmoid()).cpu().numpy())
    return _held(_named(np.concatenate(parts), [kind for kind, _ in network.places], before))


def _named(track: Track, kind_of: Sequence[int], before: np.ndarray | None) -> Track:
    for kind in np.flatnonzero(np.bincount(kind_of) > 1):
        alike = np.flatnonzero(np.equal(kind_of, kind))
        # Without a past, names go from left to right.
        first = track[0, alike]
        last = first[np.lexsort((first[:, 0], first[:, PRESENCE] < 0.5))]
        last = last if before is None else before[alike]
        place, step = last[:, :PRESENCE].copy(), np.zeros((len(alike), 2))
        known = seen = last[:, PRESENCE] >= 0.5
        for time, row in enumerate(track):
            there = row[alike, PRESENCE] >= 0.5
            apart = np.square((place + step)[:, None] - row[alike, :PRESENCE]).sum(axis=2)
            cost = there * np.where(known[:, None], apart, _APPEARING)
            # A changed start moves one object far, and not each a little.
            cost **= 1 if time else 0.25
            row[alike] = row[alike][order := linear_sum_assignment(cost)[1]]
            there, moved = there[order], row[alike, :PRESENCE] - place
            # What lies between `before` and the first frame is no motion.
            step = moved * (there & seen)[:, None] * (time > 0)
            place, known, seen = place + moved * there[:, None], known | there, there
    return track


def _held(track: Track) -> Track:
    """An absent keypoint keeps its last place and shape. Before it has any, they are 0."""
    there = track[..., PRESENCE] >= 0.5
    latest = np.maximum.accumulate(np.where(there, np.arange(len(track))[:, None], -1), axis=0)
    held = track[latest, np.arange(track.shape[1])] * (latest >= 0)[..., None]
    held[..., PRESENCE] = track[..., PRESENCE] * there
    return held
