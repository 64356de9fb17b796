"""Writes a result table in the format that its suffix names."""

import io

import polars as pl

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike, atomic_file, format_of

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def write_table(frame: pl.DataFrame, path: PathLike) -> None:
    """Write `frame` atomically as CSV, TSV, Parquet or JSON."""
    suffix = format_of(path)
    if suffix not in (*_SEPARATORS, ".parquet", ".json"):
        raise ElsewiseError(
            f"Cannot tell a table format from the name {path}. "
            "End it in .csv, .tsv, .parquet or .json."
        )
    with atomic_file(path) as draft, draft.open("wb") as file:
        if suffix == ".json":
            frame.write_json(file)
        elif suffix == ".parquet":
            # Polars reports a full disk here as an error of its own, so Python does the writing.
            buffer = io.BytesIO()
            frame.write_parquet(buffer)
            file.write(buffer.getbuffer())
        else:
            separator = _SEPARATORS[suffix]
            # As a row of its own, the header may hold names that become equal once guarded.
            header = _as_text(pl.Series(frame.columns, dtype=pl.String)).to_frame().transpose()
            header.write_csv(file, separator=separator, include_header=False)
            guarded = pl.DataFrame([_as_text(column) for column in frame])
            guarded.write_csv(file, separator=separator, include_header=False)


def _as_text(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    text = cells.cast(pl.String)
    runs = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(runs, text).alias(cells.name)
