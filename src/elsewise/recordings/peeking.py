"""Refuses a large file that is past a limit by its first rows or its shapes, before it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from elsewise.core.errors import ElsewiseError, PastLimit
from elsewise.core.limits import MAX_VARIABLES
from elsewise.core.options import Names
from elsewise.recordings.arrays import largest_width
from elsewise.recordings.files import TEXT, file_tables
from elsewise.recordings.opening import Opening, count_rows, reading, scan
from elsewise.recordings.robots.demonstrations import is_hdf5, observed_width
from elsewise.recordings.roles import check_count, claim_columns, mentioned, refuse_by_first_rows
from elsewise.recordings.table import Stack

_LARGE_BYTES = 2**23
_NOT_VARIABLES = ("`ignore`", "`auxiliary`")


def refuse_early(paths: Sequence[Path], opening: Opening, options: Mapping[str, Names]) -> None:
    try:
        if path := next(filter(_is_large, paths), None):
            _peek(path, opening, options)
    except PastLimit:
        raise
    except ElsewiseError:
        # Only the whole file can show whether this is a mistake.
        return


def _is_large(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix.lower() == ".parquet":
        # It is packed, so its size says little.
        with reading(path, "Parquet"):
            return len(scan(path).collect_schema()) * count_rows(scan(path)) > _LARGE_BYTES // 8
    return path.stat().st_size > _LARGE_BYTES


def _peek(path: Path, opening: Opening, options: Mapping[str, Names]) -> None:
    suffix = path.suffix.lower()
    if suffix in (*TEXT, ".parquet"):
        stack = Stack(file_tables(path, [], opening=replace(opening, peek=True)))
        refuse_by_first_rows(stack, claim_columns(stack, options))
    elif mentioned(*map(options.get, _NOT_VARIABLES)):
        return
    elif is_hdf5(path):
        check_count(str(path), observed_width(path))
    # A clock and the episode's number may be among the columns.
    elif suffix in (".npy", ".npz", ".mat") and (width := largest_width(path)) - 2 > MAX_VARIABLES:
        check_count(str(path), width)
