"""Pairs made ready for training, and the networks that are fitted to some of them."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.actions import ActionSettings, View
from elsewise.core.footage import Frame
from elsewise.deltas import motion
from elsewise.deltas.classifier import (
    Classification,
    DeltaClassifier,
    in_blocks,
    joined,
    read,
    seen_pairs,
    tokens_of,
)
from elsewise.deltas.network import DeltaNetwork, PatchChanges, Seen
from elsewise.deltas.stages import DeltaStage
from elsewise.observation.backbones.cache import extract
from elsewise.observation.backbones.patches import PatchBackbone
from elsewise.recordings import footage_of, resized
from elsewise.recordings.pairs import PairFootage, Pairs
from elsewise.training.loop import Trainer, seeded

_MADE_UP = (16, 500)
_SCALED_ON = 200
# Where the usual patch changes by this share of the most that any does, all are read.
_WIDESPREAD, _ALL_PATCHES = 0.2, 256
# The patches of all pairs that are then held in memory: as many as of the largest table.
_MOST_HELD = 800_000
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

        self.footage = [*in_blocks(pairs), footage_of(self.made_up)]
        # A tuned backbone would change under a second network that reads it.
        whole = settings.pooling != "global" and not settings.finetune
        others: list[View] = ["global", "motion"] if whole else ["motion"]
        self.views: list[View] = [settings.pooling, *others]
        features = extract(backbone, self.footage[:-1], trainer.progress)
        rows = np.flatnonzero(usable)[:: -(-usable.sum() // _SCALED_ON)]
        patches = tokens_of(backbone, features, 2 * rows[:, None] + [0, 1])[:, :, 1:]
        spread, self.centre = torch.std_mean(patches, (0, 1, 2))
        self.scale = spread + 0.05 * spread.mean() + 1e-6
        self.widespread = _widespread(patches / self.scale)
        if self.widespread and "patches" not in settings.model_fields_set:
            held = np.clip(_MOST_HELD // len(pairs), settings.patches, _ALL_PATCHES)
            self.settings = settings.model_copy(update={"patches": int(held)})
        self.changes = self._select(trainer)

    def train(self, name: str, chosen: np.ndarray, trainer: Trainer) -> DeltaClassifier:
        """Fit new networks to the `chosen` pairs, on the frozen backbone."""
        networks, rows = self._networks(trainer), np.flatnonzero(chosen[self.origin])
        for view, network in networks.items():
            usual = self.changes[view].sizes[: len(chosen)][chosen].mean(1).median()
            network.usual_size.copy_(usual.clamp(min=1e-3))
            given = partial(self._held, network), torch.tensor(self.labels), rows, self.settings
            trainer.train(DeltaStage(f"{name}, {view}", network, *given, self.widespread), _adam)
        return DeltaClassifier(self.backbone, networks, dict.fromkeys(networks, 1 / len(networks)))

    def finetune(self, classifier: DeltaClassifier, chosen: np.ndarray, trainer: Trainer) -> None:
        """Go on with the backbone's last blocks free too. They change in place."""
        tuned = {
            name: x.requires_grad_()
            for name, x in tuned_parameters(self.backbone, self.settings).items()
        }
        rows, labels = np.flatnonzero(chosen[self.origin]), torch.tensor(self.labels)
        given = (
            partial(self._fresh, classifier.main),
            labels,
            rows,
            self.settings,
            self.widespread,
            tuned,
        )
        trainer.train(DeltaStage("fine-tuning", classifier.main, *given), _adam)
        self.backbone.blocks.requires_grad_(False)

    def read(
        self, classifier: DeltaClassifier, rows: np.ndarray, tuned: bool
    ) -> dict[View, Classification]:
        """Read these rows from the cache, or with a `tuned` backbone from their pictures."""
        readings, parts = {}, torch.tensor(rows).split(32)
        for view, network in classifier.networks.items():
            changes = self._fresh if tuned and network is classifier.main else self._held
            readings[view] = joined([read(network, changes(network, part)) for part in parts])
        return readings

    @torch.no_grad()
    def read_afresh(self, classifier: DeltaClassifier, rows: np.ndarray) -> Classification:
        """Read a few of the user's pairs from their files."""
        pictures = np.stack([*PairFootage(self.pairs.select(rows)).frames(self.backbone.size)])
        tokens = self.backbone.tokens(torch.from_numpy(pictures)).unflatten(0, (-1, 2))
        return classifier.read(Seen(tokens, self.changes["motion"].tokens[rows, 1, 0]))

    def _networks(self, trainer: Trainer) -> dict[View, DeltaNetwork]:
        networks, sizes = {}, (self.settings.patches, self.backbone.grid)
        for view in self.views:
            channels = motion.WIDTH if view == "motion" else len(self.centre)
            with seeded(trainer.seed):
                networks[view] = DeltaNetwork(view, *sizes, channels, len(self.actions))
            if view != "motion":
                networks[view].centre, networks[view].scale = self.centre, self.scale
        return {view: own.to(trainer.device) for view, own in networks.items()}

    def _select(self, trainer: Trainer) -> dict[View, PatchChanges]:
        """Hold what each network reads of every row, in half precision."""
        networks, done = self._networks(trainer), 0
        held: dict[View, PatchChanges] = {}
        for seen in seen_pairs(self.backbone, self.footage, True, trainer.progress):
            rows, done = slice(done, done + len(seen.tokens)), done + len(seen.tokens)
            for view, network in networks.items():
                tokens, *others = network.select(seen)
                parts = tokens.clamp(-1e4, 1e4).half(), *others
                if view not in held:
                    empty = (
                        x.new_empty(len(self.origin), *x.shape[1:], device="cpu") for x in parts
                    )
                    held[view] = PatchChanges(*empty)
                for whole, part in zip(held[view], parts, strict=True):
                    whole[rows] = part
            trainer.progress("choosing patches", done, len(self.origin))
        return held

    def _held(self, network: DeltaNetwork, rows: Tensor) -> PatchChanges:
        return self.changes[network.view].take(rows).to(network.centre.device)

    def _fresh(self, network: DeltaNetwork, rows: Tensor) -> PatchChanges:
        tokens = self.backbone.tokens(self._pictures[rows].flatten(0, 1)).unflatten(0, (-1, 2))
        return network.select(Seen(tokens, torch.zeros(len(rows), 0)))

    @cached_property
    def _pictures(self) -> Tensor:
        own = np.stack(list(PairFootage(self.pairs).frames(self.backbone.size)))
        return torch.from_numpy(np.concatenate([own, self.made_up])).unflatten(0, (-1, 2))


def _widespread(patches: Float[Tensor, "pair 2 patch channel"]) -> bool:
    """Whether most of a picture changes, as with the camera, so that size does not tell where."""
    sizes = patches.diff(dim=1).square().mean(dim=(1, 3))
    return bool((sizes.median(dim=1).values > _WIDESPREAD * sizes.amax(dim=1)).float().mean() > 0.5)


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
