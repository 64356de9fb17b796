"""Pairs made ready for training, and the networks that are fitted to some of them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from elsewise.core.actions import ActionSettings
from elsewise.core.footage import Frame
from elsewise.deltas.classifier import (
    Classification,
    DeltaClassifier,
    in_twos,
    joined,
    pair_features,
)
from elsewise.deltas.network import DeltaNetwork, PatchChanges
from elsewise.deltas.stages import DeltaStage
from elsewise.observation.backbones.cache import extract
from elsewise.observation.backbones.patches import PatchBackbone
from elsewise.recordings import footage_of, resized
from elsewise.recordings.pairs import PairFootage, Pairs
from elsewise.training.loop import Trainer, seeded

_MADE_UP = (16, 500)
_SCALED_ON = 200
# The largest standard deviations: in picture widths, as shares, and in grey levels.
_SHIFT, _WARP, _LIGHT, _NOISE = 0.012, 0.006, 0.04, 6.0


class PairDataset:
    """The user's pairs, and after them made-up ones in which nothing was done."""

    def __init__(
        self,
        pairs: Pairs,
        actions: Sequence[str],
        backbone: PatchBackbone,
        settings: ActionSettings,
        trainer: Trainer,
        usable: np.ndarray,
    ) -> None:
        """Only the `usable` pairs set the scale of the features."""
        self.pairs, self.actions, self.backbone, self.settings = pairs, actions, backbone, settings
        # No seed enters here, so that every fit of these pairs shares their features.
        rng, count = np.random.default_rng(0), np.clip(len(pairs) // len(actions), *_MADE_UP)
        models = np.resize(rng.permutation(len(pairs)), count)
        shots = (resized(pairs.picture(row, int(rng.integers(2))), backbone.size) for row in models)
        self.made_up = np.array([copy for shot in shots for copy in retaken(shot, rng)])
        # The pair that each row is, or was made from. It is held out with that pair.
        self.origin = np.concatenate([np.arange(len(pairs)), models])
        self.real = np.arange(len(self.origin)) < len(pairs)
        position = {action: k for k, action in enumerate(actions)}
        labels = [position[action] for action in pairs.table["action"]]
        self.labels = np.array(labels + [len(actions) - 1] * count)

        features = pair_features(backbone, pairs, trainer.progress)
        self.sources = features, extract(backbone, [footage_of(self.made_up)], trainer.progress)
        sample = in_twos(len(pairs))[usable][:: -(-usable.sum() // _SCALED_ON)]
        channels = features.width // (1 + int(np.prod(backbone.grid)))
        patches = torch.from_numpy(features.take(sample)).view(2 * len(sample), -1, channels)[:, 1:]
        spread, self.centre = torch.std_mean(patches, (0, 1))
        self.scale = spread + 0.05 * spread.mean() + 1e-6
        self.changes = self._select(trainer)

    def train(self, name: str, chosen: np.ndarray, trainer: Trainer) -> DeltaClassifier:
        """Fit a new network to the `chosen` pairs, on the frozen backbone."""
        network, rows = self._network(trainer), np.flatnonzero(chosen[self.origin])
        usual = self.changes.sizes[: len(chosen)][chosen].mean(1).median()
        network.usual_size.copy_(usual.clamp(min=1e-3))

        def read(rows: Tensor) -> PatchChanges:
            return self.changes.take(rows).to(trainer.device)

        labels = torch.tensor(self.labels)
        trainer.train(DeltaStage(name, network, read, labels, rows, self.settings), _adam)
        return DeltaClassifier(self.backbone, network)

    def finetune(self, classifier: DeltaClassifier, chosen: np.ndarray, trainer: Trainer) -> None:
        """Go on with the backbone's last blocks free too. They change in place."""
        tuned = {
            name: x.requires_grad_()
            for name, x in tuned_parameters(self.backbone, self.settings).items()
        }
        rows, labels = np.flatnonzero(chosen[self.origin]), torch.tensor(self.labels)

        def read(rows: Tensor) -> PatchChanges:
            return classifier.network.select(self._fresh_tokens(rows))

        stage = DeltaStage(
            "fine-tuning", classifier.network, read, labels, rows, self.settings, tuned
        )
        trainer.train(stage, _adam)
        self.backbone.blocks.requires_grad_(False)

    def read(self, classifier: DeltaClassifier, rows: np.ndarray, tuned: bool) -> Classification:
        """Read these rows from the cache, or with a `tuned` backbone from their pictures."""
        readings = []
        for part in torch.tensor(rows).split(32):
            if tuned:
                changes = classifier.network.select(self._fresh_tokens(part))
            else:
                changes = self.changes.take(part).to(classifier.network.centre.device)
            readings.append(classifier.read(changes))
        return joined(readings)

    @torch.no_grad()
    def read_afresh(self, classifier: DeltaClassifier, rows: np.ndarray) -> Classification:
        """Read a few of the user's pairs from their files."""
        pictures = np.stack([*PairFootage(self.pairs.select(rows)).frames(self.backbone.size)])
        tokens = self.backbone.tokens(torch.from_numpy(pictures)).unflatten(0, (-1, 2))
        tokens = tokens.to(classifier.network.centre.device)
        return classifier.read(classifier.network.select(tokens), tokens)

    def _network(self, trainer: Trainer) -> DeltaNetwork:
        with seeded(trainer.seed):
            sizes = self.backbone.grid, len(self.centre), len(self.actions)
            network = DeltaNetwork(self.settings, *sizes)
        network.centre, network.scale = self.centre, self.scale
        return network.to(trainer.device)

    def _select(self, trainer: Trainer) -> PatchChanges:
        """Hold what the network reads of every row, in half precision."""
        classifier, held, done = DeltaClassifier(self.backbone, self._network(trainer)), None, 0
        for features in self.sources:
            for part in classifier.tokens(features, in_twos(len(features) // 2)):
                tokens, patches, sizes = classifier.network.select(part)
                held = held or PatchChanges(
                    torch.empty(len(self.origin), *tokens.shape[1:], dtype=torch.half),
                    torch.empty(len(self.origin), patches.shape[1], dtype=torch.long),
                    torch.empty(len(self.origin), patches.shape[1]),
                )
                rows, done = slice(done, done + len(part)), done + len(part)
                held.tokens[rows], held.patches[rows] = tokens.clamp(-1e4, 1e4), patches
                held.sizes[rows] = sizes
                trainer.progress("choosing patches", done, len(self.origin))
        assert held is not None
        return held

    @cached_property
    def _pictures(self) -> Tensor:
        own = np.stack(list(PairFootage(self.pairs).frames(self.backbone.size)))
        return torch.from_numpy(np.concatenate([own, self.made_up])).unflatten(0, (-1, 2))

    def _fresh_tokens(self, rows: Tensor) -> Tensor:
        return self.backbone.tokens(self._pictures[rows].flatten(0, 1)).unflatten(0, (-1, 2))


def tuned_parameters(backbone: PatchBackbone, settings: ActionSettings) -> dict[str, Tensor]:
    """Return the parameters of the blocks that `finetune` frees."""
    blocks = list(enumerate(backbone.blocks))[len(backbone.blocks) - settings.finetune :]
    return {f"{k}.{name}": x for k, block in blocks for name, x in block.named_parameters()}


def _adam(parameters: list[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, weight_decay=0.05, fused=parameters[0].is_cpu or None)


def retaken(picture: Frame, rng: np.random.Generator) -> list[Frame]:
    """Return two copies that differ by camera shake, exposure and sensor noise."""
    from scipy import ndimage

    shake, light, noise = rng.random(3) * (rng.random(3) < 0.7)
    middle, copies = np.array(picture.shape[:2]) / 2, []
    for _ in range(2):
        zoom, turn = rng.normal(0, _WARP * shake, 2)
        warp = np.array([[1 + zoom, -turn], [turn, 1 + zoom]])
        offset = middle - warp @ middle + rng.normal(0, _SHIFT * shake, 2) * 2 * middle
        planes = [
            ndimage.affine_transform(plane, warp, offset, mode="nearest", output=np.float32)
            for plane in np.moveaxis(picture, 2, 0)
        ]
        copy = np.stack(planes, 2) * rng.normal(1, _LIGHT * light)
        copy += rng.normal(0, _NOISE * noise, copy.shape)
        copies.append(copy.round().clip(0, 255).astype(np.uint8))
    return copies
