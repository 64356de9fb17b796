"""A backbone and a network together: from pictures to logits and embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int

from elsewise.deltas.network import DeltaNetwork, PatchChanges
from elsewise.observation.backbones.cache import Features, extract
from elsewise.observation.backbones.patches import PatchBackbone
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


def joined(readings: list[Classification]) -> Classification:
    return Classification(*map(np.concatenate, zip(*readings, strict=True)))


def pair_features(backbone: PatchBackbone, pairs: Pairs, progress: Progress) -> Features:
    """Rows 2k and 2k + 1 are pair k's."""
    blocks = np.split(np.arange(len(pairs)), range(_BLOCK, len(pairs), _BLOCK))
    return extract(backbone, [PairFootage(pairs.select(rows)) for rows in blocks], progress)


def in_twos(pairs: int) -> Int[np.ndarray, "pair 2"]:
    return np.arange(2 * pairs).reshape(-1, 2)


@dataclass(frozen=True)
class DeltaClassifier:
    backbone: PatchBackbone
    network: DeltaNetwork

    def tokens(
        self, features: Features, frames: Int[np.ndarray, "pair 2"]
    ) -> Iterator[torch.Tensor]:
        for first in range(0, len(frames), _AT_ONCE):
            rows = torch.from_numpy(features.take(frames[first : first + _AT_ONCE]))
            yield rows.unflatten(-1, (-1, len(self.network.centre))).to(self.network.centre.device)

    def compare(self, features: Features, frames: Int[np.ndarray, "pair 2"]) -> Classification:
        """Read the change from each first frame to its second."""
        parts = self.tokens(features, frames)
        return joined([self.read(self.network.select(part), part) for part in parts])

    @torch.no_grad()
    def read(self, changes: PatchChanges, tokens: torch.Tensor | None = None) -> Classification:
        """A global model has no patches to vote, so its evidence is the change in `tokens`."""
        network, (rows, columns) = self.network, self.backbone.grid
        deltas = network.deltas(changes)
        votes = network.votes(deltas, changes.sizes)
        likeliest = votes.mean(1)[:, :-1].argmax(1)
        own = votes.take_along_dim(likeliest[:, None, None], 2)[..., 0]
        evidence = own.new_zeros(len(own), rows * columns).scatter(1, changes.patches, own)
        if network.whole and tokens is not None:
            evidence = ((tokens[:, 1, 1:] - tokens[:, 0, 1:]) / network.scale).norm(dim=-1)
        parts = votes.mean(1), deltas.mean(1), evidence.view(-1, rows, columns)
        return Classification(*(part.cpu().numpy() for part in parts))


def peaks(evidence: Float[np.ndarray, "pair row column"]) -> Float[np.ndarray, "pair 2"]:
    """Return the middle of each strongest patch, as shares of the width and the height."""
    grid = evidence.shape[1:]
    row, column = np.unravel_index(evidence.reshape(len(evidence), -1).argmax(1), grid)
    return np.column_stack([(column + 0.5) / grid[1], (row + 0.5) / grid[0]])
