"""Backbones that keep patches apart. A row is the whole picture's token, then theirs."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from elsewise.core.footage import Frames
from elsewise.observation.backbones.spec import Arrays, Backbone, BackboneSpec, Rows, digest_of
from elsewise.observation.backbones.textures import textures
from elsewise.training.devices import has_bfloat16

_FEATURES = 4096
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
Tokens = Float[Tensor, "... token channel"]
PIXEL_PATCH, PATCHES_A_SIDE = 14, 8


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
        tokens = tokens[:, -self.patches :].cpu().numpy()
        if self.spec.tap == "texture":
            rows = self.size[0] // self.network.config.patch_size
            return textures(tokens.reshape(len(frames), rows, -1, tokens.shape[2]))
        return (tokens @ self.projection).reshape(len(frames), -1)


def depth_read(blocks: int) -> int:
    """Later blocks tell what a thing is, which misleads on things never seen, and cost time."""
    return max(1, blocks // 2)


class PatchBackbone(Backbone):
    spec: BackboneSpec
    patch: int
    # Those that can be fine-tuned.
    blocks: nn.ModuleList

    @property
    def grid(self) -> tuple[int, int]:
        return self.size[0] // self.patch, self.size[1] // self.patch

    def tokens(self, frames: UInt8[Tensor, "frame height width 3"]) -> Tokens:
        raise NotImplementedError

    def hasten(self, wanted: bool) -> None:
        """Compute in bfloat16, where the hardware has it."""

    def retune(self, tuned: Arrays) -> None:
        """Take these parameters of the blocks. The spec changes, so the cache keeps them apart."""
        for name, array in tuned.items():
            self.blocks.get_parameter(name).data.copy_(torch.tensor(array))
        if tuned:
            self.spec = self.spec.model_copy(update={"digest": self.spec.digest + digest_of(tuned)})

    def features(self, frames: Frames) -> Rows:
        with torch.inference_mode():
            return self.tokens(torch.tensor(frames)).flatten(1).cpu().numpy()


class PixelPatches(PatchBackbone):
    """Each patch with a margin, at half the resolution."""

    def __init__(self, spec: BackboneSpec) -> None:
        self.spec, self.patch, self.blocks = spec, PIXEL_PATCH, nn.ModuleList()

    def tokens(self, frames: UInt8[Tensor, "frame height width 3"]) -> Tokens:
        side, functional = self.patch // 2 + 4, nn.functional
        small = functional.avg_pool2d(frames.permute(0, 3, 1, 2) / 255, 2)
        padded = functional.pad(small, (2,) * 4, mode="replicate")
        patches = functional.unfold(padded, side, stride=self.patch // 2).mT
        whole = functional.adaptive_avg_pool2d(small, side).flatten(1)
        return torch.cat([whole[:, None], patches], 1)


class VitPatches(PatchBackbone):
    """The outputs of two blocks of a vision transformer that ends at `depth_read`."""

    def __init__(self, spec: BackboneSpec, network: Any, preprocessing: dict[str, Any]) -> None:
        self.spec, self.network = spec, network.requires_grad_(False)
        self.patch, depth = network.config.patch_size, network.config.num_hidden_layers
        self.mean, self.scale = (
            torch.tensor(values, device=network.device) for values in pixel_scale(preprocessing)
        )
        lists = (part for part in network.modules() if isinstance(part, nn.ModuleList))
        self.blocks = next(part for part in lists if len(part) == depth)
        self._seen: list[Tensor] = []
        # What `hidden_states` holds differs between models, and between releases.
        for index in sorted({max(0, 2 * depth // 3 - 1), depth - 1}):
            self.blocks[index].register_forward_hook(self._note)

    def hasten(self, wanted: bool) -> None:
        self.precision = "bfloat16" if wanted and has_bfloat16(self.network.device) else ""

    def tokens(self, frames: UInt8[Tensor, "frame height width 3"]) -> Tokens:
        device, patches = self.network.device, int(np.prod(self.grid))
        pictures = ((frames.to(device) - self.mean) / self.scale).permute(0, 3, 1, 2)
        self._seen.clear()
        with torch.autocast(device.type, torch.bfloat16, enabled=bool(self.precision)):
            self.network(pictures, **patch_options(self.network, len(frames), patches))
        tokens = torch.cat(self._seen, -1).float()
        # Any register tokens lie between the class token and the patches.
        return torch.cat([tokens[:, :1], tokens[:, -patches:]], 1)

    def _note(self, block: nn.Module, inputs: Any, output: Any) -> None:
        self._seen.append(output[0] if isinstance(output, tuple) else output)
