"""From episodes whose columns are the states to a model and its report."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.settings import Settings
from elsewise.fitted.manifest import WorldManifest
from elsewise.fitting.structure import Structure, find_structure, keep_structure
from elsewise.fitting.training import fingerprint
from elsewise.model.perceiver import PARTS, Perceiver
from elsewise.model.world import WorldModel
from elsewise.storage.codecs import pack, pack_recordings
from elsewise.storage.folder import Arrays
from elsewise.training.progress import Progress

if TYPE_CHECKING:
    from elsewise.report.exhibits import ReportData
    from elsewise.training.loop import Trainer

_HIDDEN_SHARE = 0.7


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
    series = (
        _series(episodes) if earlier is None else Series.of(episodes, earlier._manifest.scaling)
    )
    if settings.hidden:
        from elsewise.fitting.attention import check_recordings

        check_recordings(episodes, series, settings)
    if earlier is None:
        structure = find_structure(series, episodes, settings, perception, progress=progress)
    else:
        structure = keep_structure(series, episodes, earlier)
    manifest = WorldManifest(
        format_version=3 if settings.hidden else 2 if perception else 1,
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
    if settings.hidden or not settings.graph_only:
        description = manifest.model_dump_json(exclude={"warnings"})
        trainer = trainer_for(fingerprint(description, episodes, earlier))
        manifest, arrays, exhibits = _train(manifest, arrays, episodes, structure, trainer)
    if perceiver is not None:
        arrays |= {k: array for k, array in perceiver.arrays.items() if k.split(".")[0] in PARTS}
        arrays |= pack_recordings(episodes)
    if not settings.hidden and (exhibits is None or perceiver is None):
        # Such a page needs no recordings, so it can wait until the model is saved.
        return WorldModel(manifest, arrays, partial(_render, manifest, arrays, exhibits, None))
    progress("report", 0, 1)
    return WorldModel(manifest, arrays, _render(manifest, arrays, exhibits, episodes))


def _render(*parts: Any) -> str:
    from elsewise.report.page import render_report

    return render_report(*parts)


def _train(
    manifest: WorldManifest,
    arrays: Arrays,
    episodes: Episodes,
    structure: Structure,
    trainer: "Trainer",
) -> tuple[WorldManifest, Arrays, "ReportData | None"]:
    from elsewise.fitting.attention import find_causes, with_causes
    from elsewise.fitting.mechanisms import learn_dynamics
    from elsewise.training.threads import one_thread
    from elsewise.training.windows import Split

    settings, source = manifest.settings, structure.source
    split = Split.of(structure.series, episodes.bounds, structure.max_lag)
    inputs = manifest, episodes, structure, split, trainer
    attending = isinstance(source, WorldModel) and source._dynamics.kind == "attention"
    with one_thread():
        # Under a cap, the plain mechanisms keep some time: they may be the ones to answer.
        hurried = trainer if settings.graph_only or attending else trainer.sooner(_HIDDEN_SHARE)
        learned = find_causes(*inputs[:-1], hurried) if settings.hidden else None
        plain = (
            (manifest, arrays, None)
            if settings.graph_only or attending
            else learn_dynamics(*inputs)
        )
        trainer.cut_short |= hurried.cut_short
        return with_causes(learned, plain, episodes, split, trainer) if learned else plain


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
