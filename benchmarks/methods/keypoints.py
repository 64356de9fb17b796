"""elsewise on paired experiments, whole or with one part changed."""

import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import elsewise
from elsewise.core.keypoints import LARGE, SMALL
from elsewise.core.settings import Settings
from elsewise.model.keypoint_model import KeypointModel
from elsewise.training.loop import Trainer, choose_device
from elsewise.workflows.keypoints import Followed, follow_objects, held_rows, model_objects

# These keep the whole model's keypoints, so that only the dynamics differ.
MOTION: dict[str, dict[str, Any]] = {
    "no_confounders": {"confounders": 0},
    "no_state_encoder": {"state_encoder": False},
}
PICTURES: dict[str, dict[str, Any]] = {
    "no_coefficients": {"coefficients": 0},
    "learned_filters": {"learned_filters": True},
    "no_sprites": {"sprites": False},
    "double_keypoints": {},
}


def fitted(train: Path, seed: int, large: bool) -> tuple[elsewise.WorldModel, dict[str, float]]:
    cpu = time.process_time()
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        model = elsewise.fit(
            train, perception="keypoints", large=large, seed=seed, device=_device()
        )
    return model, {"fit_cpu_seconds": time.process_time() - cpu}


def varied(train: Path, seed: int, large: bool, variant: str, whole: Any) -> KeypointModel:
    """Fit as the model `whole` was fitted, but for one part."""
    recordings, trainer = elsewise.read(train), Trainer(seed, choose_device(_device()))
    recipe = (LARGE if large else SMALL).model_copy(update=(MOTION | PICTURES)[variant])
    held, restager = held_rows(recordings), whole._restager
    if variant in MOTION:
        keypoints = restager.keypoints.model_copy(update={"recipe": recipe})
        drawing = {name: x for name, x in restager.arrays.items() if name.startswith("derenderer.")}
        restager = replace(restager, keypoints=keypoints, arrays=drawing)
        followed = Followed(restager, whole._read(recordings), held)
    else:
        count = 2 * len(restager.keypoints.kind_of) if variant == "double_keypoints" else None
        followed = follow_objects(recordings, held, recipe, count, trainer)
    return model_objects(recordings, followed, Settings(seed=seed), trainer)


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
