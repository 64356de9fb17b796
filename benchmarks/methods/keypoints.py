"""elsewise on paired experiments, whole or with one part changed."""

import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import elsewise
from elsewise.core.settings import Settings
from elsewise.fitting import objects
from elsewise.fitting.holding_out import held_rows
from elsewise.fitting.keypoints import learn_objects
from elsewise.fitting.structure import find_structure
from elsewise.observation.keypoints.observation import KeypointObservation
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.training.devices import choose_device, one_thread
from elsewise.training.loop import Trainer

# These keep the whole model's keypoints, so that only the dynamics differ.
MOTION: dict[str, dict[str, Any]] = {
    "no_confounders": {"confounders": 0},
    "no_state_encoder": {"state_encoder": False},
}
KEYPOINTS: dict[str, dict[str, Any]] = {
    "no_coefficients": {"coefficients": 0},
    "double_keypoints": {},
}
# These change only how keypoints are drawn, so they get no dynamics.
DRAWING: dict[str, dict[str, Any]] = {
    "learned_filters": {"learned_filters": True},
    "no_sprites": {"sprites": False},
}


def fitted(train: Path, seed: int, large: bool) -> tuple[elsewise.WorldModel, dict[str, float]]:
    cpu = time.process_time()
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        model = elsewise.fit(
            train, perception="keypoints", large=large, seed=seed, device=_device()
        )
    return model, {"fit_cpu_seconds": time.process_time() - cpu}


def varied(
    train: Path, seed: int, variant: str, whole: KeypointObservation
) -> tuple[KeypointObservation, KeypointPredictor | None]:
    """Learn as `whole` was learned, but for one part."""
    recordings, trainer = elsewise.read(train), Trainer(seed, choose_device(_device()))
    recipe = whole.spec.recipe.model_copy(update=(MOTION | KEYPOINTS | DRAWING)[variant])
    held = held_rows(recordings, Settings(), keypoints=True)
    if variant in MOTION:
        observation = replace(whole, spec=whole.spec.model_copy(update={"recipe": recipe}))
    else:
        count = 2 * len(whole.spec.kind_of) if variant == "double_keypoints" else None
        observation = learn_objects(recordings, held, recipe, count, trainer)
    if variant in DRAWING:
        return observation, None
    problem = find_structure(observation, observation.encode(recordings), held, Settings())
    with one_thread():
        return observation, KeypointPredictor.of(objects.fit(problem, trainer).system)


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
