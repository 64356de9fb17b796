"""A backbone and networks together: from pictures to logits and embeddings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.actions import View
from elsewise.core.footage import Footage
from elsewise.deltas.motion import Motions, Stacked, motion_between
from elsewise.deltas.network import DeltaNetwork, PatchChanges, Seen
from elsewise.observation.backbones.cache import Features, extract
from elsewise.observation.backbones.patches import PatchBackbone
from elsewise.observation.backbones.pixels import Pixels
from elsewise.observation.backbones.spec import BackboneSpec
from elsewise.recordings.pairs import PairFootage, Pairs
from elsewise.training.progress import Progress

# Pairs are cached in blocks, so that a table that grows, or a run that is cut off, loses little.
_BLOCK = 128
_AT_ONCE = 64


class Classification(NamedTuple):
    # Before the temperature divides them.
    logits: Float[np.ndarray, "pair action"]
    embeddings: Float[np.ndarray, "pair width"]
    # What each patch adds to the logit of the likeliest action other than none.
    evidence: Float[np.ndarray, "pair row column"]

    def take(self, rows: np.ndarray) -> "Classification":
        return Classification(*(part[rows] for part in self))


FramePairs = Int[np.ndarray, "pair 2"]
# Reads the change from each first frame to its second.
Compare = Callable[[FramePairs], Classification]


def joined(readings: list[Classification]) -> Classification:
    return Classification(*map(np.concatenate, zip(*readings, strict=True)))


def mixed(readings: Mapping[View, Classification], shares: Mapping[View, float]) -> Classification:
    """The evidence is the first view's."""
    logits, embeddings = (
        sum(share * readings[view][part] for view, share in shares.items()) for part in (0, 1)
    )
    return Classification(logits, embeddings, next(iter(readings.values())).evidence)  # type: ignore[arg-type]


def in_blocks(pairs: Pairs) -> list[Footage]:
    blocks = np.split(np.arange(len(pairs)), range(_BLOCK, len(pairs), _BLOCK))
    return [PairFootage(pairs.select(rows)) for rows in blocks]


def tokens_of(backbone: PatchBackbone, features: Features, frames: FramePairs) -> Tensor:
    return torch.from_numpy(features.take(frames)).unflatten(-1, (1 + np.prod(backbone.grid), -1))


def seen_pairs(
    backbone: PatchBackbone, footage: Sequence[Footage], moving: bool, progress: Progress
) -> Iterator[Seen]:
    """Frames 2k and 2k + 1 are pair k's. Motions are measured if `moving`."""
    features = extract(backbone, footage, progress)
    motions = extract(Motions(backbone.size), [*map(Stacked, footage)] * moving, progress)
    count = len(features) // 2
    for rows in np.split(np.arange(count), range(_AT_ONCE, count, _AT_ONCE)):
        motion = torch.from_numpy(motions.take(rows)) if moving else torch.zeros(len(rows), 0)
        yield Seen(tokens_of(backbone, features, 2 * rows[:, None] + [0, 1]), motion)


@torch.no_grad()
def read(network: DeltaNetwork, changes: PatchChanges, seen: Seen | None = None) -> Classification:
    """A global view has no patches to vote, so its evidence is the change in what is `seen`."""
    deltas = network.deltas(changes)
    votes = network.votes(deltas, changes.sizes)
    likeliest = votes.mean(1)[:, :-1].argmax(1)
    own = votes.take_along_dim(likeliest[:, None, None], 2)[..., 0]
    evidence = own.new_zeros(len(own), len(network.places)).scatter(1, changes.patches, own)
    if network.whole and seen is not None:
        evidence = (seen.tokens[:, :, 1:].to(own).diff(dim=1)[:, 0] / network.scale).norm(dim=-1)
    parts = votes.mean(1), deltas.mean(1), evidence.unflatten(1, network.grid)
    return Classification(*(part.cpu().numpy() for part in parts))


@dataclass(frozen=True)
class DeltaClassifier:
    backbone: PatchBackbone
    # The view that `pooling` names comes first.
    networks: dict[View, DeltaNetwork]
    shares: dict[View, float]

    @property
    def main(self) -> DeltaNetwork:
        return next(iter(self.networks.values()))

    def read(self, seen: Seen) -> Classification:
        views = {view: read(own, own.select(seen), seen) for view, own in self.networks.items()}
        return mixed(views, self.shares)

    def read_pairs(self, pairs: Pairs, progress: Progress) -> Classification:
        seen = seen_pairs(self.backbone, in_blocks(pairs), "motion" in self.shares, progress)
        return joined([*map(self.read, seen)])

    def comparing(self, footage: Footage, progress: Progress) -> Compare:
        features, moving = extract(self.backbone, [footage], progress), "motion" in self.shares
        pixels = Pixels(BackboneSpec(kind="pixels", size=self.backbone.size))
        pictures = extract(pixels, [footage] * moving, progress)

        def seen(frames: FramePairs) -> Seen:
            motion = torch.zeros(len(frames), 0)
            if moving:
                both = np.rint(255 * pictures.take(frames)).astype(np.uint8)
                both = both.reshape(len(frames), 2, *pixels.size, 3)
                motion = torch.tensor(np.array([motion_between(*own) for own in both]))
            return Seen(tokens_of(self.backbone, features, frames), motion)

        def compare(frames: FramePairs) -> Classification:
            parts = np.split(frames, range(_AT_ONCE, len(frames), _AT_ONCE))
            return joined([self.read(seen(part)) for part in parts])

        return compare


def peaks(evidence: Float[np.ndarray, "pair row column"]) -> Float[np.ndarray, "pair 2"]:
    """Return the middle of each strongest patch, as shares of the width and the height."""
    grid = evidence.shape[1:]
    row, column = np.unravel_index(evidence.reshape(len(evidence), -1).argmax(1), grid)
    return np.column_stack([(column + 0.5) / grid[1], (row + 0.5) / grid[0]])
