"""`elsewise.fit`: checks what is asked, reads the recordings, runs the pipeline and saves."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, warn
from elsewise.core.hidden import require_attendable, require_objects
from elsewise.core.inputs import inputs_of
from elsewise.core.options import Reading, RunOptions, flat
from elsewise.core.ownership import check_destination
from elsewise.core.settings import FitOptions, Settings, StateSettings
from elsewise.core.storage import PathLike
from elsewise.fitted.identified import doubts
from elsewise.fitting.run import fingerprint, require_device, running, training_device
from elsewise.fitting.source import Source, choose_source, first_change, names_in
from elsewise.model.loading import load_world
from elsewise.model.stored import Page, inputs_for
from elsewise.model.world import WorldModel
from elsewise.observation.backbones.registry import backbone_folder, check_backbone
from elsewise.observation.learned.conditions import CLOCKS

if TYPE_CHECKING:
    from elsewise.fitting.pipeline import Fit


@flat
def fit(
    *data: Any,
    out: PathLike | None = None,
    reading: Reading,
    learning: StateSettings,
    asked: FitOptions,
    init: PathLike | WorldModel | None = None,
    options: RunOptions,
) -> WorldModel:
    """Learn the causal graph and the dynamics of recordings.

    Args:
        data: Tables, videos, robot data sets, or folders of them. In Python, all that `read` takes.
        out: The model folder to write, with report.html.
        init: A model to fine-tune on these data. Its columns and graph are kept.
    """
    if asked.objects and not asked.hidden:
        raise ElsewiseError("`objects` serves hidden causes. Add `parameters=K` or `context=K`.")
    require_objects(len(asked.objects))
    require_device(options.device)
    model = None if init is None else load_world(init)
    earlier = model.fitted if model else None
    inputs = (
        inputs_for(model, data) if model else inputs_of(data, backbone_folder(learning.backbone))
    )
    with running(options, asked.seed, out, inputs) as run:
        if earlier is None:
            recordings, clocks = _read(data, reading, learning)
            settings = Settings.of(asked, len(recordings))
            source, recordings = choose_source(recordings, learning, clocks, settings)
        else:
            from elsewise.recordings import read_like

            others = [name for name in learning.given + asked.given if name != "seed"]
            if option := first_change(reading, earlier.manifest.layout) or next(iter(others), ""):
                raise ElsewiseError(
                    f"`init` keeps the earlier model's columns and graph. Drop `{option}`."
                )
            settings = earlier.manifest.settings.model_copy(update={"seed": asked.seed})
            source = Source("keypoints" if earlier.manifest.keypoints else "kept", learning)
            recordings = read_like(earlier.manifest.source, *data)
        if settings.hidden and source.kind == "none":
            require_attendable(settings, len(recordings.layout.variables))
        trains = not settings.graph_only or settings.hidden or source.kind != "none"
        if out is not None and not trains:
            # Only a fit that trains checks that a checkpoint is its own, and may replace its model.
            check_destination(Path(out), options.overwrite, ())
        heavy = source.kind == "keypoints"
        device = options.device if heavy else training_device(run.device, settings, source, earlier)
        identity = partial(fingerprint, (settings, source), recordings, earlier)
        run.prepare(identity, device, heavy, not heavy)
        from elsewise.fitting.pipeline import fit_world

        found = fit_world(recordings, source, settings, run, earlier)
        model = run.finish(WorldModel, found.fitted, page_of(found, recordings))
    warn(found.fitted.manifest.warnings)
    if perception := found.fitted.manifest.perception:
        warn(doubts(perception, model.states, model.states))
    return model


def page_of(found: "Fit", recordings: Episodes) -> Page:
    """A page waits until it is saved, unless it shows frames, whose files may be gone by then."""
    fitted, episodes, held = found
    shown = recordings if fitted.manifest.keypoints else episodes

    def page() -> str:
        from elsewise.report.page import make_report

        return make_report(fitted, shown, episodes, held).html

    return page() if fitted.manifest.keypoints else page


def _read(
    data: tuple[Any, ...], reading: Reading, learning: StateSettings
) -> tuple[Episodes, list[str]]:
    """Return the recordings, and which of time and episode serve as auxiliary variables."""
    from elsewise.recordings.reading import read_with

    if learning.backbone is not None:
        check_backbone(learning.backbone)
    names = names_in(reading.auxiliary)
    if clocks := [clock for clock in CLOCKS if clock in map(str.casefold, names)]:
        columns = [name for name in names if name.casefold() not in CLOCKS]
        episodes = read_with(data, reading.model_copy(update={"auxiliary": columns}), sample="long")
        if learning.given or not episodes.layout.states:
            return episodes, clocks
    return read_with(data, reading, sample="long"), []
