"""The commands that question a saved model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from elsewise.cli.printing import show

if TYPE_CHECKING:
    from elsewise.model.world import WorldModel

Model = Annotated[Path, Parameter(help="A folder that fit wrote.")]
Data = Annotated[
    Path, Parameter(help="Recordings like those that were fitted: a file or a folder.")
]
Do = Annotated[
    tuple[str, ...],
    Parameter(
        help="A change, which may be repeated: `fan=0.8`, `fan+=0.1`, `fan*=2`, or for steps 10 "
        "to 19 only, `fan=0.8@10:20`. `parameter_0=episode:7` borrows another episode's value.",
        show_default=False,
    ),
]

_FROM = Parameter(
    name="--from", help="The first step to answer for. Each episode's rows count from 0."
)


@Parameter(name="*")
@dataclass(kw_only=True)
class Span:
    steps: int | None = None
    "How many steps. By default, up to the episode's end."
    episode: str | None = None
    "Answer for this episode only."
    out: Path | None = None
    "Write csv, tsv, parquet, json, png, svg, mp4 or gif instead of printing."


def graph(
    model: Model,
    data: Path | None = None,
    /,
    *,
    all: bool = False,
    episode: str | None = None,
    step: int | None = None,
    out: Path | None = None,
) -> None:
    """List the selected edges, or the edges that are open at each step of recordings.

    Args:
        data: Recordings whose local graphs to list.
        all: List every cause against every state.
        episode: With recordings, this episode only.
        step: With recordings, only the edges by which this step moves the next.
        out: Write csv, tsv, parquet, json, png, svg, dot or graphml instead of printing.
    """
    show(_open(model).graph(data, all=all, episode=episode, step=step, out=out), out)


def parameters(
    model: Model, data: Data, /, *, spread: bool = False, out: Path | None = None
) -> None:
    """List the hidden parameters of every episode.

    Args:
        spread: Add their standard deviations.
        out: Write csv, tsv, parquet, json, png or svg instead of printing.
    """
    show(_open(model).parameters(data, spread=spread, out=out), out)


def context(
    model: Model,
    data: Data,
    /,
    *,
    online: bool = False,
    spread: bool = False,
    out: Path | None = None,
) -> None:
    """List the hidden context of every row.

    Args:
        online: Read no later rows, as a forecast would.
        spread: Add its standard deviations.
        out: Write csv, tsv, parquet, json, png or svg instead of printing.
    """
    show(_open(model).context(data, online=online, spread=spread, out=out), out)


def encode(model: Model, data: Data, /, *, out: Path | None = None) -> None:
    """List the states of every row or frame.

    Args:
        out: Write csv, tsv, parquet or json instead of printing.
    """
    show(_open(model).encode(data, out=out), out)


def forecast(
    model: Model,
    data: Data,
    /,
    *,
    from_: Annotated[int, _FROM],
    span: Span | None = None,
    do: Do = (),
) -> None:
    """Predict the states from a step on, with a 90% band."""
    span = span or Span()
    show(_open(model).forecast(data, from_, do=do, **asdict(span)), span.out)


def whatif(
    model: Model,
    data: Data,
    /,
    *,
    from_: Annotated[int | None, _FROM] = None,
    start: Path | None = None,
    span: Span | None = None,
    do: Do = (),
) -> None:
    """Replay recordings with their own noise and something changed.

    Args:
        start: In place of --from, another first frame for a video. It needs a model of keypoints.
    """
    options: dict[str, Any] = asdict(span or Span()) | {"from_": from_, "start": start}
    show(_open(model).whatif(data, do=do, **options), options["out"])


def check(model: Model, data: Data, /, *, out: Path | None = None) -> None:
    """Measure forecasts on new recordings, and flag mechanisms that have changed.

    Args:
        out: Write csv, tsv, parquet, json, png or svg instead of printing.
    """
    show(_open(model).check(data, out=out), out)


def _open(model: Path) -> "WorldModel":
    from elsewise.model.loading import load_world

    return load_world(model)
