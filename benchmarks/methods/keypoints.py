"""elsewise on paired experiments, whole or with one part changed."""

import time
import warnings
from pathlib import Path
from typing import Any

import elsewise
from elsewise.fitting.keypoints import held_rows, learn_objects
from elsewise.fitting.objects import learn_motion
from elsewise.model.restager import Restager
from elsewise.training.devices import choose_device
from elsewise.training.loop import Trainer
from elsewise.training.threads import one_thread, without_denormals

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


def varied(train: Path, seed: int, variant: str, whole: Restager) -> Restager:
    """Learn as `whole` was learned, but for one part."""
    recordings, trainer = elsewise.read(train), Trainer(seed, choose_device(_device()))
    recipe = whole.keypoints.recipe.model_copy(update=(MOTION | KEYPOINTS | DRAWING)[variant])
    held = held_rows(recordings)
    if variant in MOTION:
        drawing = {name: x for name, x in whole.arrays.items() if name.startswith("derenderer.")}
        restager = Restager(
            whole.keypoints.model_copy(update={"recipe": recipe}), whole.layout, drawing
        )
    else:
        count = 2 * len(whole.keypoints.kind_of) if variant == "double_keypoints" else None
        restager = learn_objects(recordings, held, recipe, count, trainer)
    if variant in DRAWING:
        return restager
    episodes = restager.as_states(recordings, restager.encode(recordings))
    with one_thread(), without_denormals():
        return learn_motion(restager, episodes, held, trainer)


def _device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"
