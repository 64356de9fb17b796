"""A fit whose states are keypoints. It learns to follow the objects, and then how they move."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.footage import fitted_size
from elsewise.core.graph import Graph
from elsewise.core.keypoints import LARGE, SMALL, Keypoints, Recipe
from elsewise.core.settings import Settings, StateSettings
from elsewise.dynamics.objects.runs import LEAST_ROWS
from elsewise.fitted.manifest import WorldManifest
from elsewise.fitting.objects import learn_motion, stretches, with_bands
from elsewise.fitting.states import learned_layout
from elsewise.fitting.structure import find_structure
from elsewise.model.keypoint_model import KeypointModel
from elsewise.model.restager import Restager
from elsewise.model.world import WorldModel
from elsewise.observation.backbones.flow import camera_moves
from elsewise.observation.keypoints.fitting import learn_keypoints
from elsewise.observation.sizes import usual_size
from elsewise.recordings import twins
from elsewise.report.keypoints import object_section
from elsewise.report.page import render_report
from elsewise.storage.codecs import pack
from elsewise.training.loop import Trainer
from elsewise.training.networks import pack_network
from elsewise.training.threads import one_thread, without_denormals

# One experiment or clip in this many is held out: of few, and of many.
_FEW, _MANY = 5, 10
# The graph's tests read about this many rows, at a place and the one before it.
_GRAPH_ROWS, _LAGS = 20_000, 2
# The networks halve a frame's sides twice.
_CELL = 4
# Under --minutes, the keypoints get this share of the time.
_PICTURE_SHARE = 0.4


def fit_keypoints(
    recordings: Episodes,
    settings: Settings,
    choices: StateSettings,
    trainer: Trainer,
    earlier: WorldModel | None,
) -> KeypointModel:
    start = earlier._restager if isinstance(earlier, KeypointModel) else None
    recipe = start.keypoints.recipe if start else LARGE if choices.large else SMALL
    if settings.parameters:
        recipe = recipe.model_copy(update={"confounders": settings.parameters})
    settings = settings.model_copy(update={"parameters": 0})
    held = held_rows(recordings)
    _check(recordings, held, settings.graph_only)
    hurried = trainer if settings.graph_only else trainer.sooner(_PICTURE_SHARE)
    restager = learn_objects(recordings, held, recipe, choices.keypoints, hurried, start)
    episodes = restager.as_states(recordings, restager.encode(recordings, trainer.progress))
    if not np.ptp(episodes.values[:, : len(restager.layout.states)], axis=0).any():
        raise ElsewiseError("No keypoint found an object. If they are tiny, crop the videos.")
    trainer.progress("graph", 0, 1)
    manifest, graph = _with_graph(episodes, settings)
    later = trainer.after(hurried)
    with one_thread(), without_denormals():
        if not settings.graph_only:
            restager = learn_motion(restager, episodes, held, later, start)
            graph = replace(graph, used=np.ones_like(graph.used))
        trainer.cut_short |= hurried.cut_short
        found = {
            "keypoints": restager.keypoints,
            "warnings": manifest.warnings + trainer.pause_if_late(),
        }
        manifest, arrays = manifest.model_copy(update=found), restager.arrays | pack(graph=graph)
        exhibits = None
        if not settings.graph_only:
            trainer.progress("bands", 0, 1)
            model = KeypointModel(manifest, arrays)
            manifest, arrays, exhibits = with_bands(model, episodes, held, trainer.cut_short)
    trainer.progress("report", 0, 1)
    objects = object_section(restager, recordings, episodes, manifest.scaling, held)
    return KeypointModel(
        manifest, arrays, render_report(manifest, arrays, exhibits, episodes, objects)
    )


def held_rows(recordings: Episodes) -> Bool[np.ndarray, " row"]:
    """Hold out whole experiments or clips, or of fewer than five, the end of each."""
    group, lengths = np.arange(len(recordings)), np.diff(recordings.bounds)
    for observed, changed in twins(recordings.ids):
        group[changed] = observed
    names, group = np.unique(group, return_inverse=True)
    if len(names) >= _FEW:
        every = _MANY if len(names) >= _MANY**2 else _FEW
        return np.repeat(group % every == _FEW // 2, lengths)
    left = recordings.bounds[1:].repeat(lengths) - np.arange(lengths.sum())
    ends = np.maximum(lengths // _FEW, LEAST_ROWS * (lengths >= 2 * LEAST_ROWS))
    return left <= ends.repeat(lengths)


def learn_objects(
    recordings: Episodes,
    held: Bool[np.ndarray, " row"],
    recipe: Recipe,
    count: int | None,
    trainer: Trainer,
    start: Restager | None = None,
) -> Restager:
    """Learn to find and draw the objects. Without a `count`, each gets one keypoint."""
    frame_size = usual_size(recordings)
    size = fitted_size(frame_size, min(recipe.side**2, frame_size[0] * frame_size[1]), _CELL)
    earlier = (start.derenderer, start.keypoints.kinds) if start else None
    with without_denormals():
        learned = learn_keypoints(recordings, held, size, recipe, count, trainer, earlier)
    keypoints = Keypoints(
        source=recordings.layout,
        frame_size=frame_size,
        size=size,
        recipe=recipe,
        kinds=learned.kinds,
        psnr=learned.psnr,
        empty_psnr=learned.empty_psnr,
    )
    layout = learned_layout(recordings.layout, len(keypoints.kind_of) * keypoints.numbers)
    return Restager(keypoints, layout, pack_network("derenderer", learned.network))


def _with_graph(episodes: Episodes, settings: Settings) -> tuple[WorldManifest, Graph]:
    scaling = Scaling.of(episodes)
    tested = episodes.select(range(0, len(episodes), -(-len(episodes.values) // _GRAPH_ROWS)))
    lags = settings.model_copy(update={"lags": settings.lags or _LAGS})
    structure = find_structure(Series.of(tested, scaling), tested, lags, hint=False)
    manifest = WorldManifest(
        format_version=4,
        settings=settings,
        layout=episodes.layout,
        scaling=scaling,
        episodes=len(episodes),
        rows=len(episodes.values),
        controls=structure.controls,
        warnings=(*episodes.warnings, *structure.warnings),
    )
    return manifest, structure.graph


def _check(recordings: Episodes, held: Bool[np.ndarray, " row"], graph_only: bool) -> None:
    """Refuse, before any long work, what keypoints cannot be learned from."""
    parts = [~held] if graph_only else [~held, held]
    if not all(len(stretches(recordings, part)) for part in parts):
        raise ElsewiseError(
            f"Keypoints need {_FEW} clips of {LEAST_ROWS} or more frames in a row, with their "
            f"controls filled in, or one clip of {2 * LEAST_ROWS}. Record more."
        )
    if camera_moves(recordings):
        raise ElsewiseError(
            "The camera seems to move in these videos, and keypoints need a fixed one. "
            "Record from a tripod, or use --perception video, which can follow a moving camera."
        )
