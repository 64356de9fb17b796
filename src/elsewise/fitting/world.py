"""From recordings to a model and its report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, warn
from elsewise.core.hidden import require_attendable, require_objects
from elsewise.core.inputs import inputs_of
from elsewise.core.settings import Settings, StateSettings
from elsewise.core.storage import PathLike
from elsewise.fitted.identified import doubts
from elsewise.fitting.flags import first_change, names_in
from elsewise.fitting.placement import require_device, training_device
from elsewise.fitting.training import Training, deadline_after, fingerprint
from elsewise.model.loading import load_world
from elsewise.model.perceiver import Perceiver
from elsewise.model.world import WorldModel
from elsewise.observation.learned.conditions import CLOCKS
from elsewise.storage.destination import model_destination
from elsewise.storage.ownership import check_destination
from elsewise.training.process_group import process_group
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from collections.abc import Sequence

    Names = str | Sequence[str]


def fit(
    *data: Any,
    out: PathLike | None = None,
    controls: "Names" = (),
    auxiliary: "Names" = (),
    ignore: "Names" = (),
    episode_column: str | None = None,
    time_column: str | None = None,
    fps: float | None = None,
    resample: bool | float | str | None = None,
    camera: "Names" = (),
    keep: "Names" = (),
    name_column: "Names" = (),
    time_unit: str | None = None,
    day_first: bool = False,
    month_first: bool = False,
    encoding: str | None = None,
    topics: "Names" = (),
    states: int | None = None,
    perception: str = "auto",
    backbone: str | None = None,
    objective: str = "gcl",
    plain: bool = False,
    keypoints: int | None = None,
    large: bool = False,
    parameters: int = 0,
    context: int = 0,
    objects: "Sequence[Names]" = (),
    lags: int | None = None,
    false_discovery_rate: float = 0.05,
    forbid: "Names" = (),
    require: "Names" = (),
    graph_only: bool = False,
    seed: int = 0,
    minutes: float | None = None,
    device: str = "auto",
    resume: bool = False,
    init: PathLike | WorldModel | None = None,
    overwrite: bool = False,
) -> WorldModel:
    """Learn the causal graph and the dynamics of recordings.

    Args:
        data: Tables, videos, robot data sets, folders, data frames or arrays, as for `read`.
        out: The model folder to write, with `report.html`.
        controls: Columns that were set from outside, such as motor commands.
        auxiliary: Columns that describe the conditions, or time or episode. They help learn states.
        ignore: Columns to leave out. Every other column of numbers is a state.
        episode_column: The column that labels episodes, if its name is not obvious.
        time_column: The column that holds the time, if its name is not obvious.
        fps: The true number of rows per second.
        resample: Aligns sensors to one rate: rows per second, 50Hz or 20ms. Alone, it picks one.
        camera: The cameras to use; all by default. 'none' reads no frames.
        keep: Columns that are states as recorded, though they look like counters or hold codes.
        name_column: In a long table, the column that names each row's signal, if it is not found.
        time_unit: What the time column counts: ns, us, ms, s, min, h or d.
        day_first: 01/02/2024 is the first of February.
        month_first: 01/02/2024 is the second of January.
        encoding: That of text files which are not Unicode, such as cp1250.
        topics: The topics to read from a bag or a flight log, as a,b.
        states: Learn this many states from the frames, or else from the columns.
        perception: The states' source: auto, video, keypoints, channels or none (the columns).
        backbone: For frames: colours, flow, pixels, diffusion, dinov2, a hub name or a folder.
        objective: The contrast that aligns learned states: gcl, tcl or infonce.
        plain: Learn states by contrast alone, without the help of their dynamics.
        keypoints: How many keypoints follow objects. By default there is one for each.
        large: With keypoints, train at the paper's scale. That takes a GPU, or days.
        parameters: Learn up to this many hidden quantities that differ between episodes.
        context: Learn up to this many hidden quantities that drift within an episode.
        objects: The columns of one of several like objects, as x1,vx1. Give each object's.
        lags: The longest delay to consider, in rows. By default the data choose, up to 19.
        false_discovery_rate: The share of selected edges that may be chance.
        forbid: An edge to rule out, as 'cause->effect'. A star stands for all other columns.
        require: An edge to keep whatever the test says, as 'cause->effect'.
        graph_only: Find the graph, and skip the dynamics.
        seed: The same seed gives the same model.
        minutes: Stop training after this long, and keep the best model so far.
        device: Where to train: auto, cpu, cuda or mps.
        resume: Go on from the checkpoint that a cut-off fit left in `out`.
        init: A model to fine-tune on these data. Its columns and graph are kept.
        overwrite: Replace the model in `out`.
    """
    from elsewise.fitting.states import choose_source
    from elsewise.observation.backbones.registry import backbone_folder

    deadline = deadline_after(minutes)
    settings = Settings.checked(
        lags=lags,
        false_discovery_rate=false_discovery_rate,
        forbid=(forbid,) if isinstance(forbid, str) else forbid,
        require=(require,) if isinstance(require, str) else require,
        graph_only=graph_only,
        seed=seed,
        parameters=parameters or 0,
        context=context or 0,
        objects=[
            group if isinstance(group, str) else ",".join(group)
            for group in ([objects] if isinstance(objects, str) else objects)
        ],
    )
    if settings.objects and not settings.hidden:
        raise ElsewiseError("--objects serves hidden causes. Add --parameters K or --context K.")
    require_objects(len(settings.objects))
    learning = StateSettings.checked(
        perception=perception,
        states=states,
        backbone=backbone,
        objective=objective,
        plain=plain,
        keypoints=keypoints,
        large=large,
    )
    require_device(device)
    reading: dict[str, Any] = {
        "controls": controls,
        "auxiliary": auxiliary,
        "ignore": ignore,
        "episode_column": episode_column,
        "time_column": time_column,
        "fps": fps,
        "resample": resample,
        "camera": camera,
        "keep": keep,
        "name_column": name_column,
        "time_unit": time_unit,
        "day_first": day_first,
        "month_first": month_first,
        "encoding": encoding,
        "topics": topics,
    }
    earlier = None if init is None else load_world(init)._on(device)
    inputs = earlier._inputs(data) if earlier else inputs_of(data, backbone_folder(backbone))
    with model_destination(out, resume, overwrite, inputs) as destination:
        if earlier is None:
            episodes, clocks = _read(data, reading, learning)
            source, episodes = choose_source(episodes, learning, settings)
        else:
            given = reading | learning.model_dump(exclude_defaults=True)
            _refuse_changes_to(earlier, settings, given)
            settings = earlier._manifest.settings.model_copy(update={"seed": seed})
            (source, episodes), clocks = _read_as(earlier, data), []
        if settings.hidden and source == "none":
            require_attendable(settings, len(episodes.layout.variables))
        if out is not None and settings.graph_only and not settings.hidden and source == "none":
            # Only a fit that trains checks that a checkpoint is its own, and may replace its model.
            check_destination(Path(out), overwrite, ())
        heavy = source == "keypoints"
        trains_on = (
            device if heavy else training_device(device, settings, learning, source, earlier)
        )
        with progress_bar() as progress:
            training = Training(seed, trains_on, deadline, destination, progress, heavy, not heavy)
            model = _learn(episodes, source, settings, learning, clocks, earlier, training, device)
        training.finish(model)
    manifest = model._manifest
    warn(manifest.warnings)
    if manifest.perception:
        warn(doubts(manifest.perception, model.states, model.states))
    return model


def _learn(
    episodes: Episodes,
    source: str,
    settings: Settings,
    learning: StateSettings,
    clocks: list[str],
    earlier: WorldModel | None,
    training: Training,
    backbone_device: str,
) -> WorldModel:
    from elsewise.fitting.pipeline import build_model
    from elsewise.fitting.states import learn_states

    asked = f"{settings.identity} {learning.identity} {episodes.layout!r} {clocks}"
    if process_group().size > 1:
        process_group().require_same(fingerprint(asked, episodes, earlier))
    if source == "keypoints":
        from elsewise.fitting.keypoints import fit_keypoints

        trainer = training.trainer_for(fingerprint(asked, episodes, earlier))
        return fit_keypoints(episodes, settings, learning, trainer, earlier)
    perceiver = (
        earlier._perceiver if earlier and isinstance(earlier._perceiver, Perceiver) else None
    )
    if source != "none":
        trainer, drawn = training.trainer_for(fingerprint(asked, episodes)), not settings.graph_only
        learned = learn_states(episodes, learning, clocks, trainer, backbone_device, drawn)
        episodes, perceiver = learned.episodes, learned.perceiver
    return build_model(
        episodes, settings, perceiver, earlier, training.trainer_for, training.progress
    )


def _read_as(earlier: WorldModel, data: tuple[Any, ...]) -> tuple[str, Episodes]:
    """Return the source of the states that are still to be learned, and the recordings."""
    from elsewise.recordings import read_like

    if followed := earlier._manifest.keypoints:
        return "keypoints", read_like(followed.source, *data)
    return "none", earlier._read(*data)


def _read(
    data: tuple[Any, ...], reading: dict[str, Any], learning: StateSettings
) -> tuple[Episodes, list[str]]:
    """Return the recordings, and which of time and episode serve as auxiliary variables."""
    from elsewise.recordings import read

    if learning.backbone is not None:
        from elsewise.observation.backbones.registry import check_backbone

        check_backbone(learning.backbone)
    names = names_in(reading["auxiliary"])
    if clocks := [clock for clock in CLOCKS if clock in map(str.casefold, names)]:
        columns = [name for name in names if name.casefold() not in CLOCKS]
        without: dict[str, Any] = reading | {"auxiliary": columns}
        episodes = read(*data, **without)
        if learning.model_dump(exclude_defaults=True) or not episodes.layout.states:
            return episodes, clocks
    return read(*data, **reading), []


def _refuse_changes_to(earlier: WorldModel, settings: Settings, reading: dict[str, Any]) -> None:
    """Fine-tuning keeps columns and graph, so options that would change them are mistakes."""
    given = reading | dict.fromkeys(settings.model_dump(exclude_defaults=True, exclude={"seed"}), 1)
    flags = {"--" + name.replace("_", "-"): value for name, value in given.items()}
    if flag := first_change(flags, earlier.controls):
        raise ElsewiseError(f"--init keeps the earlier model's columns and graph. Drop {flag}.")
