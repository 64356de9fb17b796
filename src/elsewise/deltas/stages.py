"""Training: cross-entropy, a supervised contrast that groups each action, and sparsity."""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from elsewise.core.actions import ActionSettings
from elsewise.deltas.network import DeltaNetwork, PatchChanges
from elsewise.training.process_group import process_group

_CONTRAST_TEMPERATURE = 0.3
# The weight of sparsity among the patches, beside that of the L1 loss on the embedding.
_AMONG_PATCHES = 15.0
_DROPOUT = {"patches": 0.5, "global": 0.5, "motion": 0.2}
# Few cells of a flow show an action. This prices each that is read, for each of the pairs.
_CELL_PRICE = 10.0
_JUDGED, _MOST_PATCHES = 160, 24
_FROZEN = {"batch": 96, "epochs": 12, "least": 200, "most": 2000}
_TUNED = {"batch": 24, "epochs": 1.5, "least": 40, "most": 5000}


def supervised_contrast(
    embeddings: Float[Tensor, "pair width"], labels: Int[Tensor, " pair"]
) -> Tensor:
    """The loss of Khosla et al. (2020). A pair that is alone of its action adds nothing."""
    unit = functional.normalize(embeddings, dim=1, eps=1e-6)
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    chances = (unit @ unit.T / _CONTRAST_TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    alike = (labels[:, None] == labels) & ~itself
    return -((chances * alike).sum(1) / alike.sum(1).clamp(min=1)).sum() / max(len(unit), 1)


def patch_spread(deltas: Float[Tensor, "pair patch width"]) -> Tensor:
    """The L1 over the L2 norm of the patches' sizes, which is 1 if all change alike.

    An action changes one thing, and a camera or a light all. Unlike a plain L1 loss, this cannot
    be met by shrinking every delta.
    """
    sizes = functional.normalize(deltas.norm(dim=2), dim=1, eps=1e-3)
    return sizes.sum() / max(len(sizes), 1) / sizes.shape[1] ** 0.5


class DeltaStage:
    """Fits the network to the `rows`, with any `tuned` parameters of the backbone.

    Unless change is `widespread`, its size has already picked the patches that matter.
    """

    def __init__(
        self,
        name: str,
        network: DeltaNetwork,
        read: Callable[[Tensor], PatchChanges],
        labels: Int[Tensor, " pair"],
        rows: np.ndarray,
        settings: ActionSettings,
        widespread: bool,
        tuned: dict[str, Tensor] | None = None,
    ) -> None:
        self.name, self.network, self.read, self.settings = name, network, read, settings
        self.labels, self.rows, self.widespread = labels, rows, widespread
        self.parameters: dict[str, Tensor] = {**dict(network.named_parameters()), **(tuned or {})}
        plan = _TUNED if tuned else _FROZEN
        self.batch, self.learning_rate = int(plan["batch"]), 1e-4 if tuned else 2e-3
        self.steps = int(
            np.clip(plan["epochs"] * len(rows) / self.batch, plan["least"], plan["most"])
        )

    def loss(self, rng: np.random.Generator) -> Tensor:
        batch = rng.choice(self.rows, min(self.batch, len(self.rows)), replace=False)
        rows = torch.tensor(process_group().of_batch(batch, 12))
        tokens, patches, sizes = self.read(rows)
        if patches.shape[1] > _MOST_PATCHES:
            some = torch.tensor(rng.choice(patches.shape[1], _MOST_PATCHES, replace=False))
            tokens, patches, sizes = tokens[:, :, some], patches[:, some], sizes[:, some]
        # Both pictures lose the same channels, so that what did not change still cancels.
        lost = _DROPOUT[self.network.view]
        kept = rng.random((len(rows), 1, 1, tokens.shape[-1]), np.float32) >= lost
        mask = torch.tensor(kept, device=tokens.device) / (1 - lost)
        deltas = self.network.deltas(PatchChanges(tokens * mask, patches, sizes))
        labels, logits = (
            self.labels[rows].to(tokens.device),
            self.network.votes(deltas, sizes).mean(1),
        )
        embeddings, done = deltas.mean(1), labels < logits.shape[1] - 1
        loss = functional.cross_entropy(logits, labels)
        if self.network.view == "motion":
            read = self.parameters["projector.0.weight"].norm(dim=0).sum()
            loss = loss + _CELL_PRICE / len(self.rows) * read
        dense = embeddings.abs().mean()
        if self.widespread:
            dense = dense + _AMONG_PATCHES * patch_spread(deltas[done])
        return (
            loss
            + self.settings.contrast * supervised_contrast(embeddings[done], labels[done])
            + self.settings.sparsity * dense
        )

    def validate(self) -> Tensor:
        """Judge by training pairs, so that held-out ones are left to calibrate and to test."""
        rows = torch.tensor(self.rows[:: -(-len(self.rows) // _JUDGED)])
        batches = map(self.read, rows.split(32))
        parts = [self.network.votes(self.network.deltas(part), part.sizes) for part in batches]
        logits = torch.cat(parts).mean(1)
        return functional.cross_entropy(logits, self.labels[rows].to(logits.device))
