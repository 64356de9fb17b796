"""From a name to a backbone, and from a model folder back to the same one."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.footage import Size, fitted_size
from elsewise.core.split import Mask
from elsewise.observation.backbones.architectures import Architecture, recognise
from elsewise.observation.backbones.pixels import Pixels
from elsewise.observation.backbones.spec import Arrays, Backbone, BackboneSpec, Tap, frame_size
from elsewise.observation.backbones.weights import Pretrained, find_weights, refusal

if TYPE_CHECKING:
    import torch

    from elsewise.observation.backbones.patches import PatchBackbone
    from elsewise.training.loop import Trainer

_PLAIN = ("colours", "pixels", "flow", "textures")
_SHORT_NAMES = {
    "dinov2": "facebook/dinov2-small",
    "mae": "facebook/vit-mae-base",
    "clip": "laion/CLIP-ViT-B-32-laion2B-s34B-b79K",
}


def check_backbone(name: str) -> None:
    """Refuse a backbone that cannot be had, before any long work. This downloads its weights."""
    source, tap = _parse(name)
    if source == "diffusion":
        _require_extra(source)
    elif source not in _PLAIN:
        _locate(source, tap)


def is_network(name: str | None) -> bool:
    """Say whether this backbone would run on a GPU."""
    return name is not None and name not in _PLAIN


def backbone_folder(name: str | None) -> Path | None:
    """Return the folder that a backbone is read from, if it names one."""
    if name is None or name == "auto":
        return None
    return source if (source := Path(_parse(name)[0])).is_absolute() else None


def create_backbone(
    name: str,
    episodes: Episodes,
    trainer: "Trainer",
    device: str | None = None,
    held: Mask | None = None,
) -> Backbone:
    """Return the backbone of this name, sized for the footage, and trained on it if need be.

    It runs on the trainer's device, unless `device` names another. `auto` is a GPU if there is one.
    It learns nothing from the `held` rows.
    """
    source, tap = _parse(name)
    device = device or str(trainer.device)
    training = np.ones(len(episodes.values), bool) if held is None else ~held
    if source == "colours":
        from elsewise.observation.backbones.colours import learn_colours

        return learn_colours(episodes, training, trainer.seed, trainer.progress)
    if source in _PLAIN:
        spec = BackboneSpec.model_validate({"kind": source, "size": frame_size(episodes, 64)})
        return restore_backbone(spec, {})
    if source == "diffusion":
        _require_extra(source)
        from elsewise.observation.backbones.own_diffusion import train_diffusion

        return restore_backbone(
            *train_diffusion(tap or "latents", episodes, training, trainer, _device(device)), device
        )
    weights, architecture = _locate(source, tap)
    from elsewise.observation.backbones.pretrained import input_size, load_pretrained

    spec = BackboneSpec(
        kind=architecture.kind,
        size=input_size(weights, architecture, episodes),
        source=source,
        tap=architecture.tap,
        revision=weights.revision,
        digest=weights.digest(architecture.parts.values()),
    )
    network: Any = load_pretrained(spec, weights, architecture, _device(device))
    if spec.tap != "layout":
        return network
    from elsewise.observation.backbones.layout import learn_layout

    return learn_layout(network, episodes, training, trainer.seed, trainer.progress)


def restore_backbone(spec: BackboneSpec, arrays: Arrays, device: str = "cpu") -> Backbone:
    """Return the backbone that had this `spec` and these `arrays`."""
    if spec.kind == "colours":
        from elsewise.observation.backbones.colours import Colours

        return Colours(spec, **arrays)
    if spec.kind == "pixels":
        return Pixels(spec)
    if spec.kind == "patches" and not spec.source:
        from elsewise.observation.backbones.patches import PixelPatches

        return PixelPatches(spec)
    if spec.kind == "textures":
        from elsewise.observation.backbones.textures import Textures

        return Textures(spec)
    if spec.kind == "flow":
        from elsewise.observation.backbones.flow import Flow

        return Flow(spec)
    if spec.kind == "diffusion":
        _require_extra(spec.name)
        from elsewise.observation.backbones.own_diffusion import restore_diffusion

        return restore_diffusion(spec, arrays, _device(device))
    weights, architecture = _locate(spec.source, spec.tap, spec.revision)
    if weights.digest(architecture.parts.values()) != spec.digest:
        raise refusal(
            spec.source,
            "it has changed since the model was fitted. Put the earlier one back, or fit again.",
        )
    from elsewise.observation.backbones.pretrained import load_pretrained

    network: Any = load_pretrained(spec, weights, architecture, _device(device))
    if spec.tap != "layout":
        return network
    from elsewise.observation.backbones.layout import EarlyLayout

    return EarlyLayout(spec, network, **arrays)


def create_patches(name: str, shape: Size, side: int | None, device: str) -> "PatchBackbone":
    """Return a backbone of patches for pictures of this `shape`, at about `side` squared pixels."""
    from elsewise.observation.backbones.patches import PATCHES_A_SIDE, PIXEL_PATCH
    from elsewise.observation.backbones.pretrained import load_pretrained, patches_size

    source, tap = _parse(name)
    if source == "pixels":
        size = fitted_size(shape, (side or PATCHES_A_SIDE * PIXEL_PATCH) ** 2, PIXEL_PATCH)
        return restore_patches(BackboneSpec(kind="patches", size=size), {})
    if source in (*_PLAIN, "diffusion") or (found := _locate(source, tap))[1].kind != "vit":
        raise refusal(source, "actions need patches. Use dinov2, mae, clip, pixels or another ViT.")
    weights, architecture = found
    spec = BackboneSpec(
        kind="patches",
        size=patches_size(weights, shape, side),
        source=source,
        revision=weights.revision,
        digest=weights.digest(architecture.parts.values()),
    )
    return cast("PatchBackbone", load_pretrained(spec, weights, architecture, _device(device)))


def restore_patches(spec: BackboneSpec, tuned: Arrays) -> "PatchBackbone":
    """Return the backbone that had this `spec`, with any `tuned` parameters of its blocks."""
    backbone = cast("PatchBackbone", restore_backbone(spec, {}, "auto"))
    backbone.retune(tuned)
    return backbone


def _parse(name: str) -> tuple[str, Tap | None]:
    """Split a name into its source, with a folder made absolute, and its tap."""
    source, _, tap = name.rpartition(":")
    if tap not in get_args(Tap):
        source, tap = name, ""
    if source in _PLAIN and tap:
        raise refusal(source, f"only diffusion models have ':{tap}'. Leave that off.")
    if source == "diffusion" and tap in ("layout", "texture"):
        raise refusal(source, f"only pretrained models have ':{tap}'. Use google/ddpm-cifar10-32.")
    if source in (*_PLAIN, "diffusion", *_SHORT_NAMES):
        source = _SHORT_NAMES.get(source, source)
    elif source and os.path.isdir(folder := os.path.expanduser(source)):  # noqa: PTH111, PTH112
        source = str(Path(folder).resolve())
    elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise ElsewiseError(
            f"`backbone='{name}'` is not a known name or a folder. Use colours, flow, pixels, "
            "textures, diffusion, dinov2, mae, clip, a hub name such as google/ddpm-cifar10-32, "
            "or a model's folder. A diffusion model may end in one of "
            f"{listing(f':{t}' for t in get_args(Tap))}."
        )
    return source, cast(Tap, tap) or None


def _locate(
    source: str, tap: Tap | None, revision: str | None = None
) -> tuple[Pretrained, Architecture]:
    _require_extra(source)
    weights = find_weights(source, revision)
    architecture = recognise(weights, tap)
    weights.fetch(architecture.parts.values())
    return weights, architecture


def _require_extra(source: str) -> None:
    if not all(map(find_spec, ("diffusers", "transformers"))):
        raise refusal(source, "it needs an extra. In the clone: pip install '.[vision]'")


def _device(name: str) -> "torch.device":
    from elsewise.training.devices import choose_device

    return choose_device(name, heavy=True)
