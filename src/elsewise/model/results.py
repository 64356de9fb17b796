"""What a model's methods return: a table, with its diagnostics, that prints and saves itself."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.core.extras import import_extra
from elsewise.core.inputs import Inputs
from elsewise.core.storage import PathLike, format_of, write_text
from elsewise.model.video import VIDEOS, VideoAnswer
from elsewise.storage.ownership import check_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLES, _PICTURES = (".csv", ".tsv", ".parquet", ".json"), (".png", ".svg")
_PRINTED_ROWS = 60


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A Polars `table`. `warnings` give reasons to doubt it, and `notes` what it assumes."""

    table: pl.DataFrame
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # What was read for it, which saving spares.
    _inputs: Inputs = field(default=(), kw_only=True)

    _suffixes: ClassVar[tuple[str, ...]] = _TABLES

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, key: Any) -> Any:
        return self.table[key]

    def __repr__(self) -> str:
        return self._text(_PRINTED_ROWS)

    def to_pandas(self) -> Any:
        """Return the table as a pandas frame."""
        pandas = import_extra("pandas", "pandas")
        return pandas.DataFrame({column.name: column.to_numpy() for column in self.table})

    def save(self, path: PathLike) -> None:
        """Write the result in the format that the suffix names, but never over its inputs."""
        self._check(path, self._inputs)
        self._write(path)

    @classmethod
    def _check(cls, out: PathLike | None, inputs: Inputs) -> None:
        """Refuse, before any work, a file that the result must not or cannot go to."""
        if out is not None:
            check_output(out, inputs)
            cls._suffix_of(out)

    def _delivered(self, inputs: Inputs, out: PathLike | None = None) -> Self:
        result = replace(self, _inputs=inputs)
        if out is not None:
            result.save(out)
        return result

    def _write(self, path: PathLike) -> None:
        from elsewise.recordings import write_table

        suffix = self._suffix_of(path)
        if suffix in _TABLES:
            write_table(self.table, path)
        elif suffix in _PICTURES:
            from elsewise.figures.style import save_figure

            save_figure(self._figure, path)
        else:
            write_text(path, self._document(suffix))

    @classmethod
    def _suffix_of(cls, path: PathLike) -> str:
        suffix = format_of(path)
        if suffix not in cls._suffixes:
            raise ElsewiseError(
                f"--out {path} names no format for this result. "
                f"End it in one of {', '.join(cls._suffixes)}."
            )
        return suffix

    def _text(self, rows: int) -> str:
        """Lay the table out; -1 prints every row."""
        with pl.Config(
            tbl_rows=rows,
            tbl_cols=-1,
            tbl_width_chars=-1,
            fmt_str_lengths=200,
            tbl_formatting="NOTHING",
            tbl_hide_column_data_types=True,
            tbl_hide_dataframe_shape=True,
        ):
            shown = self.table.with_columns(
                pl.Series(c.name, ["" if x is None else f"{x:.6g}" for x in c], dtype=pl.String)
                for c in self.table
                if c.dtype.is_float()
            )
            return "\n".join(line.rstrip() for line in str(shown).splitlines())

    @property
    def _printed_rows(self) -> int:
        return len(self)

    def _figure(self) -> "Figure":
        raise NotImplementedError

    def _document(self, suffix: str) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Edges(Result):
    """Edges of the graph, the best supported first."""

    _states: tuple[str, ...] = ()
    _controls: tuple[str, ...] = ()
    _hidden: tuple[str, ...] = ()

    _suffixes = (*_TABLES, *_PICTURES, ".dot", ".graphml")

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

    _suffixes = (*_TABLES, *_PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.timeline import draw_timeline

        return draw_timeline(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Causes(Result):
    """The parameters of each episode, or the context of each row."""

    _suffixes = (*_TABLES, *_PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.hidden import draw_context, draw_parameters

        return (draw_context if "step" in self.table else draw_parameters)(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Answer(Result):
    """A forecast or a what-if. It is `confounded` if it changes something in closed-loop logs."""

    confounded: bool = False
    _film: VideoAnswer | None = None

    _suffixes = (*_TABLES, *_PICTURES, *VIDEOS)

    def _write(self, path: PathLike) -> None:
        if self._is_video(path, self._film) and self._film:
            self._film.write(self.table, path)
        else:
            super()._write(path)

    @classmethod
    def _is_video(cls, path: PathLike, film: VideoAnswer | None) -> bool:
        if cls._suffix_of(path) in VIDEOS and film is None:
            raise ElsewiseError(
                f"--out {path} asks for video, and this model was not fitted on frames. "
                f"End it in one of {', '.join((*_TABLES, *_PICTURES))}."
            )
        return cls._suffix_of(path) in VIDEOS

    def _figure(self) -> "Figure":
        from elsewise.figures.trajectories import draw_answer

        return draw_answer(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Outcome(Result):
    """The keypoints that follow a changed first frame, beside those that were recorded."""

    _film: VideoAnswer | None = None

    _suffixes = (*_TABLES, *VIDEOS)

    def _write(self, path: PathLike) -> None:
        if self._suffix_of(path) in VIDEOS and self._film:
            self._film.write(self.table, path)
        else:
            super()._write(path)


@dataclass(frozen=True, eq=False, repr=False)
class Check(Result):
    """How each state's mechanism does on new recordings."""

    _suffixes = (*_TABLES, *_PICTURES)

    def _figure(self) -> "Figure":
        from elsewise.figures.errors import draw_errors

        return draw_errors(self.table)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """How a planner did, with 90% intervals. `returns` has each episode's own."""

    returns: tuple[float, ...] = ()
    _draw: Callable[[], "Figure"] | None = None

    _suffixes = (*_TABLES, *_PICTURES)

    def _figure(self) -> "Figure":
        assert self._draw is not None
        return self._draw()
