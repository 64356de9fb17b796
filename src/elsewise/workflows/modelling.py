"""From episodes whose columns are the states to a model and its report."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.settings import Settings
from elsewise.model.manifest import Manifest
from elsewise.model.parts import pack, pack_recordings
from elsewise.model.perceiver import PARTS, Perceiver
from elsewise.model.world_model import WorldModel
from elsewise.report.page import render_report
from elsewise.training.progress import Progress
from elsewise.workflows.structure import find_structure, keep_structure

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer


def build_model(
    episodes: Episodes,
    settings: Settings,
    perceiver: Perceiver | None,
    earlier: WorldModel | None,
    trainer_for: Callable[[str], "Trainer"],
    progress: Progress,
) -> WorldModel:
    """Find or keep the graph, and fit the dynamics. `trainer_for` is given a fingerprint."""
    progress("graph", 0, 1)
    perception = perceiver.perception if perceiver else None
    if earlier is None:
        series = _series(episodes)
        structure = find_structure(series, episodes, settings, perception)
    else:
        series = Series.of(episodes, earlier._manifest.scaling)
        structure = keep_structure(series, episodes, earlier)
    manifest = Manifest(
        format_version=2 if perception else 1,
        settings=settings,
        layout=episodes.layout,
        scaling=series.scaling,
        episodes=len(episodes),
        rows=len(episodes.values),
        controls=structure.controls,
        warnings=(*episodes.warnings, *structure.warnings),
        perception=perception,
    )
    arrays, exhibits = pack(graph=structure.graph), None
    if not settings.graph_only:
        from elsewise.training.threads import one_thread
        from elsewise.workflows.learning import learn_dynamics

        description = manifest.model_dump_json(exclude={"warnings"})
        trainer = trainer_for(fingerprint(description, episodes, earlier))
        with one_thread():
            manifest, arrays, exhibits = learn_dynamics(manifest, episodes, structure, trainer)
    if perceiver is not None:
        arrays |= {k: array for k, array in perceiver.arrays.items() if k.split(".")[0] in PARTS}
        arrays |= pack_recordings(episodes)
    progress("report", 0, 1)
    return WorldModel(manifest, arrays, render_report(manifest, arrays, exhibits))


def fingerprint(description: str, episodes: Episodes, earlier: WorldModel | None = None) -> str:
    """Identify a fit, so that it never resumes from another's checkpoint."""
    digest = hashlib.sha256(description.encode())
    for array in (
        episodes.values,
        episodes.run_lengths,
        *(earlier._arrays.values() if earlier else ()),
    ):
        digest.update(np.ascontiguousarray(array).tobytes())
    digest.update("".join(ascii(footage.identity) for footage in episodes.footage).encode())
    return digest.hexdigest()


def _series(episodes: Episodes) -> Series:
    if not (episodes.run_lengths >= 2).any():
        raise ElsewiseError(
            "No episode has two complete rows in a row. Check the episode column, "
            "or leave out columns with many empty cells with --ignore."
        )
    scaling = Scaling.of(episodes)
    if all(variable.constant for variable in scaling.variables[: scaling.n_states]):
        raise ElsewiseError(
            f"No state varies ({listing(episodes.layout.states)}), so there is nothing to explain."
        )
    return Series.of(episodes, scaling)
