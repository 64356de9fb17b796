"""Learns keypoints that follow the objects in videos."""

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import fitted_size
from elsewise.core.keypoints import LARGE, LEAST_ROWS, SMALL, Keypoints, Recipe
from elsewise.core.observation import Observation, learned_layout
from elsewise.core.settings import Settings, StateSettings
from elsewise.core.split import Mask
from elsewise.dynamics.objects.runs import stretches
from elsewise.observation.backbones.flow import camera_moves
from elsewise.observation.backbones.spec import usual_size
from elsewise.observation.keypoints.fitting import learn_keypoints
from elsewise.observation.keypoints.observation import KeypointObservation
from elsewise.training.devices import without_denormals
from elsewise.training.loop import Trainer
from elsewise.training.networks import frozen

# The networks halve a frame's sides twice.
_CELL = 4
# Under --minutes, the keypoints get this share of the time.
_PICTURE_SHARE = 0.4


def follow_objects(
    recordings: Episodes,
    held: Mask,
    choices: StateSettings,
    settings: Settings,
    trainer: Trainer,
    earlier: Observation | None,
) -> tuple[KeypointObservation, Episodes]:
    """Return the observation model, which may be an `earlier` one fine-tuned, and the states."""
    start = earlier if isinstance(earlier, KeypointObservation) else None
    recipe = start.spec.recipe if start else LARGE if choices.large else SMALL
    if settings.parameters and "parameters" not in settings.auto:
        recipe = recipe.model_copy(update={"confounders": settings.parameters})
    _check(recordings, held, settings.graph_only)
    hurried = trainer if settings.graph_only else trainer.sooner(_PICTURE_SHARE)
    observation = learn_objects(recordings, held, recipe, choices.keypoints, hurried, start)
    episodes = observation.encode(recordings)
    if not np.ptp(episodes.values[:, : len(observation.layout.states)], axis=0).any():
        raise ElsewiseError("No keypoint found an object. If they are tiny, crop the videos.")
    return observation, episodes


def learn_objects(
    recordings: Episodes,
    held: Mask,
    recipe: Recipe,
    count: int | None,
    trainer: Trainer,
    start: KeypointObservation | None = None,
) -> KeypointObservation:
    """Learn to find and draw the objects. Without a `count`, each gets one keypoint."""
    frame_size = usual_size(recordings)
    size = fitted_size(frame_size, min(recipe.side**2, frame_size[0] * frame_size[1]), _CELL)
    earlier = (start.network, start.spec.kinds) if start else None
    with without_denormals():
        learned = learn_keypoints(recordings, held, size, recipe, count, trainer, earlier)
    keypoints = Keypoints(
        source=recordings.layout,
        frame_size=frame_size,
        size=size,
        recipe=learned.recipe,
        kinds=learned.kinds,
        psnr=learned.psnr,
        empty_psnr=learned.empty_psnr,
    )
    layout = learned_layout(recordings.layout, len(keypoints.kind_of) * keypoints.numbers)
    return KeypointObservation(keypoints, layout, frozen(learned.network))


def _check(recordings: Episodes, held: Mask, graph_only: bool) -> None:
    """Refuse, before any long work, what keypoints cannot be learned from."""
    parts = [~held] if graph_only else [~held, held]
    if not all(len(stretches(recordings, part)) for part in parts):
        raise ElsewiseError(
            f"Keypoints need 5 clips of {LEAST_ROWS} or more frames in a row, with their "
            f"controls filled in, or one clip of {2 * LEAST_ROWS}. Record more."
        )
    if camera_moves(recordings):
        raise ElsewiseError(
            "The camera seems to move in these videos, and keypoints need a fixed one. "
            "Record from a tripod, or use `perception='video'`, which can follow a moving camera."
        )
