"""What kind of pretrained model a configuration describes. No model is loaded to tell."""

from dataclasses import dataclass
from typing import Literal

from elsewise.observation.backbones.spec import Tap
from elsewise.observation.backbones.weights import Pretrained, refusal

CLIPS = ("clip", "clip_vision_model")
_VITS = ("dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "vit_mae", "deit", *CLIPS)
_DIFFUSERS = {
    "vae": ("AutoencoderKL", "AutoencoderTiny"),
    "unet": ("UNet2DModel", "UNet2DConditionModel"),
}


@dataclass(frozen=True)
class Architecture:
    kind: Literal["diffusers", "vit"]
    tap: Tap | None
    # The subfolder of each network that the tap needs: `vit`, or `vae` and `unet`.
    parts: dict[str, str]


def recognise(weights: Pretrained, tap: Tap | None) -> Architecture:
    """Choose the networks to load, or say why there are none."""
    if "model_type" in (config := weights.config()):
        if config["model_type"] not in _VITS:
            raise _unsupported(weights, f"it is a '{config['model_type']}' model")
        if tap not in (None, "texture"):
            raise refusal(weights.source, f"only diffusion models have ':{tap}'. Leave that off.")
        return Architecture("vit", tap, {"vit": ""})
    parts = _diffusers_parts(weights)
    if not parts:
        found = config.get("_class_name")
        raise _unsupported(weights, f"it is a '{found}'" if found else "it has no model's config")
    tap = tap or ("latents" if "vae" in parts else "layout")
    if tap == "latents" and "vae" not in parts:
        raise refusal(weights.source, "it has no VAE. Use ':denoiser' or ':inversion'.")
    if tap != "latents" and "unet" not in parts:
        raise refusal(weights.source, "it has no UNet. Use ':latents'.")
    if tap == "inversion" and not weights.scheduler:
        raise refusal(weights.source, "it has no scheduler to invert. Use ':denoiser'.")
    parts = {"vae": parts["vae"]} if tap == "latents" else parts
    for role, part in parts.items():
        found = weights.config(part).get("_class_name")
        if found not in _DIFFUSERS[role]:
            raise _unsupported(weights, f"its {role} is a '{found}'")
    return Architecture("diffusers", tap, parts)


def _diffusers_parts(weights: Pretrained) -> dict[str, str]:
    # A bare network lies at the top, and so does the UNet of an early pipeline.
    top = weights.config().get("_class_name")
    parts = {role: "" for role, classes in _DIFFUSERS.items() if top in classes}
    for role, part in [("vae", "vqvae"), ("vae", "vae"), ("unet", "unet")]:
        if weights.config(part):
            parts[role] = part
    return parts


def _unsupported(weights: Pretrained, found: str) -> Exception:
    known = ", ".join([*_VITS, *_DIFFUSERS["vae"], *_DIFFUSERS["unet"]])
    return refusal(weights.source, f"{found}. Give `backbone` a model of one of these: {known}.")
