"""Brings tables of any layout to one: a row for each time, and a column for each quantity."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from elsewise.core.episodes import Spelling
from elsewise.core.errors import match_name
from elsewise.recordings.clocks import counts_rows, find_time_column
from elsewise.recordings.joining import renamed
from elsewise.recordings.keys import find_episode_column
from elsewise.recordings.labels import as_labels
from elsewise.recordings.long_tables import widened
from elsewise.recordings.numbers import parse_numbers
from elsewise.recordings.table import Stack, Table, like_tables
from elsewise.recordings.times import stated_unit

# The clock of a table whose header gives the time between its rows.
_STATED_CLOCK = "time (s)"
_LABEL_JOINT = "/"


def tidied(
    tables: Sequence[Table],
    spelling: Spelling,
    taken: Collection[str],
    keys: Collection[str],
    notes: list[str],
    enough: Collection[str] = (),
) -> list[Table]:
    """Give tables the clock that their header states, and make long ones wide.

    `taken` names columns with a role, and `keys` those of time and episode, in any letter case.
    A table that already has `enough` columns is not long.
    """
    tables = [replace(table, day_first=spelling.day_first) for table in tables]
    tables = [_with_stated_clock(table, taken, keys) for table in tables]
    wide: dict[Table, list[Table]] = {}
    for stack in like_tables(tables):
        if enough and len(_among(stack, enough)) >= len(enough):
            continue
        flag = "`name_column`"
        names = [match_name(name, stack.names, flag, stack.name) for name in spelling.name_columns]
        parts = widened(stack, _among(stack, taken), _among(stack, keys), names, notes)
        wide |= zip(stack.tables, parts, strict=False)
    return [part for table in tables for part in wide.get(table, [table])]


def _among(stack: Stack, names: Collection[str]) -> list[str]:
    folded = {name.casefold() for name in names}
    return [name for name in stack.names if name.casefold() in folded]


def _with_stated_clock(table: Table, taken: Collection[str], keys: Collection[str]) -> Table:
    if not table.step or _STATED_CLOCK in table.cells.columns:
        return table
    stack = Stack([table])
    given = _among(stack, keys)
    clock = find_time_column(stack, [*_among(stack, taken), find_episode_column(stack, ()) or ""])
    if clock and (clock in given or not counts_rows(stack, clock)):
        steps = np.diff(parse_numbers(stack.head, clock)[0])
        in_seconds = np.isclose(steps, table.step, rtol=0.02).sum() > len(steps) / 2
        return replace(table, time_unit=1.0) if in_seconds else table
    # A counter shows which samples were lost, and where a run starts again.
    count = table.cells[clock].cast(pl.Float64, strict=False) if clock else None
    ticks = np.arange(len(table.cells)) if count is None else count.to_numpy()
    cells = table.cells.drop([clock] if clock else [])
    return replace(table, cells=cells.with_columns(pl.Series(_STATED_CLOCK, ticks * table.step)))


def share_key(
    tables: Sequence[Table],
    name: str | None,
    find: Callable[[Stack, Collection[str]], str | None],
    taken: Collection[str],
    clock: bool = False,
) -> tuple[list[Table], str | None]:
    """Find the episode or time column of each table, and call it the same in all."""
    changed: dict[Table, Table] = {}
    for stack in like_tables(tables):
        if name in stack.names or not (own := find(stack, taken)):
            continue
        name = name or own
        for table in stack.tables if own != name else ():
            # The name that is given up may have told the unit.
            unit = stated_unit(table, own) if clock else table.time_unit
            changed[table] = replace(renamed(table, {own: name}), time_unit=unit)
    return [changed.get(table, table) for table in tables], name


def join_labels(tables: Sequence[Table], names: Sequence[str]) -> tuple[list[Table], str]:
    """Make one episode column of several, such as a subject's and a trial's."""
    joined, result = _LABEL_JOINT.join(names), []
    for table in tables:
        if len(names) > 1 and {*names} <= {*table.cells.columns}:
            labels = [as_labels(table.cells[name]).forward_fill() for name in names]
            label = pl.concat_str(labels, separator=_LABEL_JOINT).alias(joined)
            table = replace(table, cells=table.cells.with_columns(label).drop(names))
        result.append(table)
    return result, joined


def label_parts(episode_column: str | None) -> list[str]:
    """Return the columns that `join_labels` would make this one of."""
    return episode_column.split(_LABEL_JOINT) if episode_column else []
