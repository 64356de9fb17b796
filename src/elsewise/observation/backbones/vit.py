"""A pretrained vision transformer's patch tokens, kept in their places."""

from typing import Any

import numpy as np
import torch

from elsewise.core.footage import Frames
from elsewise.observation.backbones.spec import Backbone, BackboneSpec, Rows

_FEATURES = 4096
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


def pixel_scale(preprocessing: dict[str, Any]) -> list[np.ndarray]:
    """Return the mean and the spread that a network expects of each colour, in grey levels."""
    return [255 * np.array(preprocessing.get(*entry), np.float32) for entry in _IMAGENET.items()]


def patch_options(network: Any, frames: int, patches: int) -> dict[str, Any]:
    """Return what makes a network keep its patches in order, at any size of picture."""
    kind = network.config.model_type
    options: dict[str, Any] = {} if "dino" in kind else {"interpolate_pos_encoding": True}
    if kind == "vit_mae":
        # It sorts its tokens by this noise, even in evaluation.
        options["noise"] = torch.arange(patches, device=network.device).expand(frames, -1)
    return options


class Vit(Backbone):
    """Every token is shortened by the same random projection."""

    def __init__(self, spec: BackboneSpec, network: Any, preprocessing: dict[str, Any]) -> None:
        self.spec, self.network, config = spec, network, network.config
        self.mean, self.scale = pixel_scale(preprocessing)
        self.patches = (spec.size[0] // config.patch_size) * (spec.size[1] // config.patch_size)
        shape = config.hidden_size, min(config.hidden_size, max(1, _FEATURES // self.patches))
        # Unlike the newer generators, this one promises the same numbers in every release.
        projection = np.random.RandomState(0).standard_normal(shape) / shape[0] ** 0.5
        self.projection = projection.astype(np.float32)

    @torch.inference_mode()
    def features(self, frames: Frames) -> Rows:
        pictures = torch.from_numpy((frames - self.mean) / self.scale).permute(0, 3, 1, 2)
        options = patch_options(self.network, len(frames), self.patches)
        tokens = self.network(pictures.to(self.network.device), **options).last_hidden_state
        # Class and register tokens come first.
        return (tokens[:, -self.patches :].cpu().numpy() @ self.projection).reshape(len(frames), -1)
