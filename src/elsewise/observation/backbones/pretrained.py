"""Loading a pretrained network as a backbone."""

from importlib import import_module
from typing import Any

import numpy as np
import torch

from elsewise.core.episodes import Episodes
from elsewise.core.footage import Size, fitted_size
from elsewise.observation.backbones.architectures import CLIPS, Architecture
from elsewise.observation.backbones.patches import PATCHES_A_SIDE, VitPatches, depth_read
from elsewise.observation.backbones.spec import Backbone, BackboneSpec, frame_size
from elsewise.observation.backbones.weights import Pretrained, refusal

_PATCHES_A_SIDE = 6
_LATENTS_A_SIDE = 16
_LARGEST_SIDE = 128


def input_size(weights: Pretrained, architecture: Architecture, episodes: Episodes) -> Size:
    """Return a small size of the footage's shape that the networks can halve often enough."""
    parts = architecture.parts
    configs = {role: weights.config(part) for role, part in parts.items()}
    with weights.loading():
        if "vit" in configs:
            patch = _vision_config(weights).patch_size
            return frame_size(episodes, _PATCHES_A_SIDE * patch, patch)
        shrink = {"vae": 1, "unet": 1}
        for role, config in configs.items():
            blocks = config.get("encoder_block_out_channels") or config["block_out_channels"]
            shrink[role] = 2 ** (len(blocks) - 1)
        multiple = shrink["vae"] * shrink["unet"]
        own = int(np.min(configs.get("unet", {}).get("sample_size") or _LARGEST_SIDE))
        side = _LATENTS_A_SIDE * shrink["vae"] if "vae" in configs else min(own, 64)
        # One layer is cheap, and places things more finely at twice the size.
        side *= 1 + (architecture.tap in ("layout", "texture"))
        return frame_size(episodes, max(min(side, _LARGEST_SIDE), multiple), multiple)


def patches_size(weights: Pretrained, shape: Size, side: int | None) -> Size:
    """Return `shape` in whole patches, with about `side` squared pixels."""
    with weights.loading():
        patch = _vision_config(weights).patch_size
    return fitted_size(shape, (side or PATCHES_A_SIDE * patch) ** 2, patch)


def load_pretrained(
    spec: BackboneSpec, weights: Pretrained, architecture: Architecture, device: torch.device
) -> Backbone:
    library, load = (
        ("diffusers", _load_diffusers) if spec.kind == "diffusers" else ("transformers", _load_vit)
    )
    with weights.loading(import_module(f"{library}.utils.logging")):
        backbone = load(spec, weights, architecture.parts, device)
        # A network that needs more than pictures fails here, and not in the middle of a fit.
        backbone.features(np.zeros((1, *spec.size, 3), np.uint8))
    return backbone


def _load_vit(
    spec: BackboneSpec, weights: Pretrained, parts: dict[str, str], device: torch.device
) -> Backbone:
    from transformers import AutoModel, CLIPVisionModel

    from elsewise.observation.backbones.patches import Vit

    config = _vision_config(weights)
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0
    if spec.kind == "patches":
        config.num_hidden_layers = depth_read(config.num_hidden_layers)
    kind = CLIPVisionModel if config.model_type in CLIPS else AutoModel
    # Left open, a config could name an attention kernel to download and run.
    options = {"trust_remote_code": False, "attn_implementation": "sdpa"}
    network = _load(kind, weights, "", config=config, **options).to(device)
    return (VitPatches if spec.kind == "patches" else Vit)(spec, network, weights.preprocessor)


def _vision_config(weights: Pretrained) -> Any:
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(weights.folder, trust_remote_code=False)
    return getattr(config, "vision_config", config)


def _load_diffusers(
    spec: BackboneSpec, weights: Pretrained, parts: dict[str, str], device: torch.device
) -> Backbone:
    import diffusers

    from elsewise.observation.backbones.diffusion import Diffusion, Pictures

    networks = {}
    for role, part in parts.items():
        kind = getattr(diffusers, weights.config(part)["_class_name"])
        networks[role] = _load(kind, weights, part, low_cpu_mem_usage=False).to(device)

    def encode(pictures: Pictures) -> Pictures:
        if (vae := networks.get("vae")) is None:
            return pictures
        coded = vae.encode(pictures)
        latents = coded.latent_dist.mode() if "latent_dist" in coded else coded.latents
        return (latents - (vae.config.get("shift_factor") or 0)) * vae.config.scaling_factor

    return Diffusion(spec, device, encode, networks.get("unet"), weights.scheduler)


def _load(kind: Any, weights: Pretrained, part: str, **options: Any) -> Any:
    network, found = kind.from_pretrained(
        weights.folder / part, use_safetensors=True, output_loading_info=True, **options
    )
    # The libraries fill these with random numbers. A ViT's pooler is never read.
    if missing := sorted(key for key in found["missing_keys"] if not key.startswith("pooler.")):
        raise refusal(weights.source, f"its weights lack '{missing[0]}'. Get a fresh copy.")
    return network.float().eval()
