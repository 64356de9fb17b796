"""What a model's methods return: a table, with its diagnostics, that prints and saves itself."""

from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import polars as pl

from elsewise.core.errors import ElsewiseError, warn
from elsewise.core.extras import import_extra
from elsewise.core.inputs import Inputs
from elsewise.core.ownership import check_output
from elsewise.core.storage import PathLike, format_of, write_text
from elsewise.results.video import VIDEOS, VideoAnswer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLES, PICTURES = (".csv", ".tsv", ".parquet", ".json"), (".png", ".svg")
PAGES = ".html", ".htm"
_PRINTED_ROWS, _LEADING_RANKS = 60, 5


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a question returns. It prints as its table, and `len` and indexing are the table's.

    Attributes:
        table: A Polars frame.
        warnings: Reasons to doubt it.
        notes: What it assumes.
    """

    table: pl.DataFrame
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # What was read for it, which saving spares.
    _inputs: Inputs = field(default=(), kw_only=True)
    _video: VideoAnswer | None = field(default=None, kw_only=True)
    _page: Callable[[], str] | None = field(default=None, kw_only=True)

    suffixes: ClassVar[tuple[str, ...]] = TABLES

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, key: Any) -> Any:
        return self.table[key]

    def __repr__(self) -> str:
        return self.to_text(_PRINTED_ROWS)

    def _repr_html_(self) -> str:
        """A notebook shows the warnings, any figure, and the table."""
        parts = [f"<p>{escape(line)}</p>" for line in (*self.warnings, *self.notes)]
        if PICTURES[0] in self.suffixes:
            from elsewise.figures.style import render

            picture = b64encode(render(self._figure, "png")).decode()
            parts.append(f'<img src="data:image/png;base64,{picture}" style="max-width:100%">')
        return "".join([*parts, f"<pre>{escape(repr(self))}</pre>"])

    @property
    def shown(self) -> pl.DataFrame:
        """The table that is printed."""
        return self.table

    def to_pandas(self) -> Any:
        """Return the table as a pandas frame."""
        pandas = import_extra("pandas", "pandas")
        return pandas.DataFrame({column.name: column.to_numpy() for column in self.table})

    def save(self, path: PathLike) -> None:
        """Write the result, but never over what was read for it.

        Args:
            path: Its suffix names the format.
        """
        check_out(type(self), path, self._inputs)
        self._write(path)

    def _write(self, path: PathLike) -> None:
        from elsewise.recordings import write_table

        suffix = _suffix(type(self), path)
        if suffix in TABLES:
            write_table(self.table, path)
        elif suffix in PICTURES:
            from elsewise.figures.style import save_figure

            save_figure(self._figure, path)
        elif suffix in VIDEOS:
            require_frames(path, self._video is not None)
            assert self._video is not None
            self._video.write(self.table, path)
        else:
            write_text(path, self._document(suffix))

    def to_text(self, rows: int = -1) -> str:
        """Lay the table out.

        Args:
            rows: At most this many. -1 is all.
        """
        with pl.Config(
            tbl_rows=rows,
            tbl_cols=-1,
            tbl_width_chars=-1,
            fmt_str_lengths=200,
            tbl_formatting="NOTHING",
            tbl_hide_column_data_types=True,
            tbl_hide_dataframe_shape=True,
        ):
            shown = self.shown.with_columns(
                pl.Series(c.name, ["" if x is None else f"{x:.6g}" for x in c], dtype=pl.String)
                for c in self.shown
                if c.dtype.is_float()
            )
            return "\n".join(line.rstrip() for line in str(shown).splitlines())

    def _figure(self) -> "Figure":
        raise NotImplementedError

    def _document(self, suffix: str) -> str:
        assert self._page is not None
        return self._page()


@dataclass(frozen=True, eq=False, repr=False)
class Edges(Result):
    """Edges of the graph, the best supported first."""

    _states: tuple[str, ...] = ()
    _controls: tuple[str, ...] = ()
    _hidden: tuple[str, ...] = ()

    suffixes = (*TABLES, *PICTURES, ".dot", ".graphml")

    def _figure(self) -> "Figure":
        from elsewise.figures.graph import draw_graph

        return draw_graph(self.table, self._states, self._controls, self._hidden)

    def _document(self, suffix: str) -> str:
        from elsewise.figures.graph_files import to_dot, to_graphml

        write = to_dot if suffix == ".dot" else to_graphml
        return write(self.table, self._states, self._controls, self._hidden)


@dataclass(frozen=True, eq=False, repr=False)
class LocalEdges(Result):
    """The edges that are open at each step."""

    suffixes = (*TABLES, *PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.timeline import draw_timeline

        return draw_timeline(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Causes(Result):
    """The parameters of each episode, or the context of each row."""

    suffixes = (*TABLES, *PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.hidden import draw_context, draw_parameters

        return (draw_context if "step" in self.table else draw_parameters)(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Result):
    """A forecast or a what-if.

    Attributes:
        confounded: It changes something in closed-loop logs.
    """

    confounded: bool = False

    suffixes = (*TABLES, *PICTURES, *PAGES, *VIDEOS)

    def _figure(self) -> "Figure":
        from elsewise.figures.trajectories import draw_answer

        return draw_answer(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Smoothed(Result):
    """The states behind a log's readings."""

    suffixes = (*TABLES, *PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.trajectories import draw_smoothed

        return draw_smoothed(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Tracked(Result):
    """Each thing's place and angle in every frame.

    Attributes:
        scaled: Places are in metres with y upward, and not in pixels from the top left.
    """

    scaled: bool = False

    suffixes = (*TABLES, *PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.tracks import draw_tracks

        return draw_tracks(self.table, self.scaled)


@dataclass(frozen=True, eq=False, repr=False)
class Outcome(Result):
    """The keypoints that follow a changed first frame, beside those that were recorded."""

    suffixes = (*TABLES, *VIDEOS)


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    """How each state's mechanism does on new recordings."""

    suffixes = (*TABLES, *PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.trajectories import draw_errors

        return draw_errors(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class RootCauses(Result):
    """Each episode's variables, the likeliest root cause first. Only the first few are printed."""

    suffixes = (*TABLES, *PICTURES, *PAGES)

    def __repr__(self) -> str:
        leading = (pl.col("rank") <= _LEADING_RANKS) | (pl.col("kind") != "none")
        return Result(self.table.filter(leading)).to_text(_PRINTED_ROWS)

    def _figure(self) -> "Figure":
        from elsewise.figures.causes import draw_root_causes

        return draw_root_causes(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """How a planner did, with 90% intervals.

    Attributes:
        returns: Each episode's return.
    """

    returns: tuple[float, ...] = ()
    _draw: Callable[[], "Figure"] | None = None

    suffixes = (*TABLES, *PICTURES)

    def _figure(self) -> "Figure":
        assert self._draw is not None
        return self._draw()


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result):
    """A model's report. Its table is the verdict: each topic, how far to trust it, and why.

    Attributes:
        html: The whole page, which fetches nothing.
    """

    html: str = ""

    suffixes = PAGES

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width:100%;height:48rem;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'

    def _document(self, suffix: str) -> str:
        return self.html


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Result):
    """The action at every frame of a video.

    Attributes:
        events: One row for each action, which is what is printed.
    """

    events: pl.DataFrame | None = None

    @property
    def shown(self) -> pl.DataFrame:
        return self.table if self.events is None else self.events


AnyResult = TypeVar("AnyResult", bound=Result)


def check_out(kind: type[Result], out: PathLike | None, inputs: Inputs) -> None:
    """Refuse, before any work, a file that a result must not or cannot go to."""
    if out is not None:
        check_output(out, inputs)
        _suffix(kind, out)


def require_frames(out: PathLike | None, draws: bool) -> None:
    if out is not None and format_of(out) in VIDEOS and not draws:
        raise ElsewiseError(
            f"`out='{out}'` asks for video, and this model was not fitted on frames. "
            f"End it in one of {', '.join((*TABLES, *PICTURES))}."
        )


def deliver(result: AnyResult, inputs: Inputs, out: PathLike | None = None) -> AnyResult:
    """Hand a result to the user: it remembers its inputs, is saved, and issues its warnings."""
    result = replace(result, _inputs=inputs)
    if out is not None:
        result.save(out)
    warn(result.warnings)
    return result


def _suffix(kind: type[Result], path: PathLike) -> str:
    if (suffix := format_of(path)) not in kind.suffixes:
        raise ElsewiseError(
            f"`out='{path}'` names no format for this result. "
            f"End it in one of {', '.join(kind.suffixes)}."
        )
    return suffix
