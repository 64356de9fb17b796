"""The commands that read recordings for the first time, or write a model."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import elsewise
from elsewise.cli.printing import tell


@Parameter(name="*", group="Reading", show_default=False)
@dataclass(kw_only=True)
class Reading:
    controls: list[str] = field(default_factory=list)
    "Columns that were set from outside, as a,b."
    auxiliary: list[str] = field(default_factory=list)
    "Columns that describe the conditions, or time or episode. They help learn states."
    ignore: list[str] = field(default_factory=list)
    "Columns to leave out. Every other column of numbers is a state."
    episode_column: str | None = None
    "The column that labels episodes, if its name is not obvious."
    time_column: str | None = None
    "The column that holds the time, if its name is not obvious."
    fps: float | None = None
    "The true number of rows per second."
    resample: str | None = None
    "Align sensors to one rate, such as 50Hz or 20ms. Alone, it picks the rate."
    camera: list[str] = field(default_factory=list)
    "The cameras to use, as a,b; all by default. none reads no frames."
    keep: list[str] = field(default_factory=list)
    "Columns that are states as recorded, though they look like counters or hold codes."
    name_column: list[str] = field(default_factory=list)
    "In a long table, the column that names each row's signal, if it is not found."
    time_unit: str | None = None
    "What the time column counts: ns, us, ms, s, min, h or d."
    day_first: bool = False
    "01/02/2024 is the first of February."
    month_first: bool = False
    "01/02/2024 is the second of January."
    encoding: str | None = None
    "That of text files which are not Unicode, such as cp1250."
    topics: list[str] = field(default_factory=list)
    "The topics to read from a bag or a flight log, as a,b."

    def options(self) -> dict[str, Any]:
        return {k: ",".join(v) or () if isinstance(v, list) else v for k, v in asdict(self).items()}


def inspect(*data: Path, reading: Reading | None = None) -> None:
    """Show what was read: episodes, columns and roles, rate, gaps and warnings.

    Args:
        data: Tables, videos, robot data sets, or folders of them.
    """
    from elsewise.recordings import describe

    print(describe(elsewise.read(*data, **(reading or Reading()).options())))


def fit(
    *data: Path,
    out: Path,
    reading: Reading | None = None,
    states: int | None = None,
    perception: str = "auto",
    backbone: str | None = None,
    objective: str = "gcl",
    plain: bool = False,
    keypoints: int | None = None,
    large: bool = False,
    parameters: int = 0,
    context: int = 0,
    objects: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    lags: int | None = None,
    false_discovery_rate: float = 0.05,
    forbid: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    require: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    graph_only: bool = False,
    seed: int = 0,
    minutes: float | None = None,
    device: str = "auto",
    resume: bool = False,
    init: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Learn the graph and the dynamics, and write a model folder with report.html.

    Args:
        data: Tables, videos, robot data sets, or folders of them.
        out: The model folder to write.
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
        resume: Go on from the checkpoint that a cut-off fit left.
        init: A model to fine-tune on these data. Its columns and graph are kept.
        overwrite: Replace the model in --out.
    """
    flags = {name: value for name, value in locals().items() if name not in ("data", "reading")}
    model = elsewise.fit(*data, **flags, **(reading or Reading()).options())
    print(model)
    tell("wrote", out / "report.html")


def name(
    model: Path,
    measurements: Path,
    /,
    *,
    data: Path | None = None,
    state: str | None = None,
    out: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Give learned states the names and units of a few measurements.

    Args:
        model: A folder that fit wrote.
        measurements: A table with episode, step, and a column for each quantity: 'height (m)'.
        data: The recordings that were measured, if not those that were fitted.
        state: The state that a single quantity names, where the measurements leave it open.
        out: The model folder to write. By default the model is replaced.
        overwrite: Replace another model in --out.
    """
    out, overwrite = (model, True) if out is None else (out, overwrite)
    named = elsewise.name(model, measurements, data=data, state=state, out=out, overwrite=overwrite)
    print(f"states     {', '.join(named.states)}")
    tell("wrote", out / "report.html")
