"""From recordings to a model and its report."""

import hashlib
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing, warn
from elsewise.core.settings import Settings
from elsewise.core.storage import PathLike
from elsewise.model.folder import CHECKPOINT, check_destination, read_model
from elsewise.model.manifest import Manifest
from elsewise.model.parts import pack
from elsewise.model.world_model import WorldModel
from elsewise.training.progress import progress_bar

if TYPE_CHECKING:
    from collections.abc import Sequence

    Names = str | Sequence[str]


def load(folder: PathLike) -> WorldModel:
    """Open a saved model. Nothing in the folder is run as code."""
    return WorldModel(*read_model(Path(folder)))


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
        data: Files, folders, data frames or arrays, as for `read`.
        out: The model folder to write, with `report.html`.
        controls: Columns that were set from outside, such as motor commands.
        auxiliary: Columns that describe the conditions, and are not modelled.
        ignore: Columns to leave out. Every other column of numbers is a state.
        episode_column: The column that labels episodes, if its name is not obvious.
        time_column: The column that holds the time, if its name is not obvious.
        fps: The true number of rows per second.
        resample: Aligns sensors to one rate: rows per second, 50Hz or 20ms. Alone, it picks one.
        lags: The longest delay to consider, in rows. By default the data choose, up to 19.
        false_discovery_rate: The share of selected edges that may be chance.
        forbid: An edge to rule out, as 'cause->effect'. A star stands for all other columns.
        require: An edge to keep whatever the test says, as 'cause->effect'.
        graph_only: Find the graph, and skip the dynamics.
        seed: The same seed gives the same model.
        minutes: Stop training after this long, and keep the best model so far.
        device: Where to train: auto, cpu or cuda.
        resume: Go on from the checkpoint that a cut-off fit left in `out`.
        init: A model to fine-tune on these data. Its columns and graph are kept.
        overwrite: Replace the model in `out`.
    """
    from elsewise.recordings import read, read_like
    from elsewise.report.page import render_report

    if minutes is not None and not minutes > 0:
        raise ElsewiseError(f"--minutes should be greater than 0, not {minutes!r}.")
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    settings = Settings.checked(
        lags=lags,
        false_discovery_rate=false_discovery_rate,
        forbid=(forbid,) if isinstance(forbid, str) else forbid,
        require=(require,) if isinstance(require, str) else require,
        graph_only=graph_only,
        seed=seed,
    )
    checkpoint = None if out is None else Path(out) / CHECKPOINT
    if checkpoint is not None:
        overwrite = overwrite or (resume and checkpoint.exists() and not graph_only)
        check_destination(checkpoint.parent, overwrite)
    elif resume:
        raise ElsewiseError("--resume needs the --out folder of the fit that was cut off.")
    reading: dict[str, Any] = {
        "controls": controls,
        "auxiliary": auxiliary,
        "ignore": ignore,
        "episode_column": episode_column,
        "time_column": time_column,
        "fps": fps,
        "resample": resample,
    }
    if init is None:
        earlier, episodes = None, read(*data, **reading)
    else:
        earlier = init if isinstance(init, WorldModel) else load(init)
        _refuse_changes_to(earlier, settings, reading)
        episodes = read_like(earlier._manifest.layout, *data)

    from elsewise.workflows.structure import find_structure, keep_structure

    with progress_bar() as progress:
        progress("graph", 0, 1)
        if earlier is None:
            series = _series(episodes)
            structure = find_structure(series, episodes, settings)
        else:
            settings = earlier._manifest.settings.model_copy(update={"seed": seed})
            series = Series.of(episodes, earlier._manifest.scaling)
            structure = keep_structure(series, episodes, earlier)
        manifest = Manifest(
            settings=settings,
            layout=episodes.layout,
            scaling=series.scaling,
            episodes=len(episodes),
            rows=len(episodes.values),
            controls=structure.controls,
            warnings=(*episodes.warnings, *structure.warnings),
        )
        arrays, exhibits = pack(graph=structure.graph), None
        if not settings.graph_only:
            from elsewise.training.checkpoint import Checkpoint
            from elsewise.training.loop import Trainer, choose_device
            from elsewise.training.threads import one_thread
            from elsewise.workflows.learning import learn_dynamics

            trainer = Trainer(
                seed,
                choose_device(device),
                deadline,
                Checkpoint(checkpoint, _fingerprint(manifest, episodes, earlier)),
                progress,
            )
            if resume:
                trainer.checkpoint.resume()
            with one_thread():
                manifest, arrays, exhibits = learn_dynamics(manifest, episodes, structure, trainer)
        progress("report", 0, 1)
        model = WorldModel(manifest, arrays, render_report(manifest, arrays, exhibits))
    if checkpoint is not None:
        model.save(checkpoint.parent, overwrite=overwrite)
        if not (manifest.dynamics and manifest.dynamics.cut_short):
            checkpoint.unlink(missing_ok=True)
    warn(manifest.warnings)
    return model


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


def _refuse_changes_to(earlier: WorldModel, settings: Settings, reading: dict[str, Any]) -> None:
    """Fine-tuning keeps columns and graph, so options that would change them are mistakes."""
    controls = reading["controls"]
    named = controls.split(",") if isinstance(controls, str) else controls
    same_controls = {n.strip().casefold() for n in named} == {
        n.casefold() for n in earlier.controls
    }
    given = [
        name
        for name, value in reading.items()
        if value and (name, same_controls) != ("controls", True)
    ]
    given += settings.model_dump(exclude_defaults=True, exclude={"seed"})
    if given:
        flag = "--" + given[0].replace("_", "-")
        raise ElsewiseError(f"--init keeps the earlier model's columns and graph. Drop {flag}.")


def _fingerprint(manifest: Manifest, episodes: Episodes, earlier: WorldModel | None) -> str:
    digest = hashlib.sha256(manifest.model_dump_json(exclude={"warnings"}).encode())
    for array in (
        episodes.values,
        episodes.run_lengths,
        *(earlier._arrays.values() if earlier else ()),
    ):
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
