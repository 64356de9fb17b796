"""How several tables, and the labels in them, make up episodes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.recordings.labels import as_labels
from elsewise.recordings.table import Stack, Table


def renamed(table: Table, names: dict[str, str]) -> Table:
    """Return the table with some columns called otherwise."""
    if not names:
        return table
    units = {names.get(name, name): unit for name, unit in table.units.items()}
    return replace(table, cells=table.cells.rename(names), units=units)


def use_aliases(tables: Sequence[Table], asked: Collection[str]) -> list[Table]:
    """Call columns by their other names, where those are what is asked for."""
    result = []
    for table in tables:
        names = {own: alias for alias, own in table.aliases.items() if alias in asked}
        actions, extras = (
            tuple(names.get(name, name) for name in group)
            for group in (table.actions, table.extras)
        )
        result.append(replace(renamed(table, names), actions=actions, extras=extras))
    return result


def respell(tables: Sequence[Table], preferred: Sequence[str] = ()) -> list[Table]:
    """Give a column one letter case in all tables: that in `preferred`, or else the first seen."""
    known = set(preferred)
    spelling = {name.casefold(): name for name in preferred}
    result = []
    for table in tables:
        names = table.cells.columns
        alike = Counter(name.casefold() for name in names)
        # A table that holds both x and X means two things by them.
        changes = {
            name: spelling[name.casefold()]
            for name in names
            if name not in known and name.casefold() in spelling and alike[name.casefold()] == 1
        }
        for name in names:
            if name not in changes:
                known.add(name)
                spelling.setdefault(name.casefold(), name)
        result.append(renamed(table, changes))
    return _one_shape(result, known, preferred)


def _one_shape(tables: list[Table], known: set[str], preferred: Sequence[str]) -> list[Table]:
    """Take a vector of one, `u.0`, and a plain `u` in another table for the same column."""
    result = []
    lone = [name for name in known if f"{name}.0" in known and f"{name}.1" not in known]
    for table in tables:
        pairs = [(n, f"{n}.0") if f"{n}.0" in preferred else (f"{n}.0", n) for n in lone]
        own = table.cells.columns
        result.append(renamed(table, {a: b for a, b in pairs if a in own and b not in own}))
    return result


def group_runs(
    stack: Stack, variables: Sequence[str], resampling: bool, notes: list[str]
) -> list[str]:
    """Return the label of each table's run. Tables of one run hold different sensors."""
    if stack.streamed:
        return [table.recording or table.label or "" for table in stack.tables]
    wanted = frozenset(variables)
    kinds: dict[frozenset[str], list[int]] = {}
    for position, table in enumerate(stack.tables):
        kinds.setdefault(wanted.intersection(table.cells.columns), []).append(position)
    labels = [table.label or "" for table in stack.tables]
    if len(kinds) == 1:
        return labels
    disjoint = frozenset() not in kinds and sum(map(len, kinds)) == len(wanted)
    if not disjoint or len({len(positions) for positions in kinds.values()}) > 1:
        poorest = min(kinds, key=len)
        raise ElsewiseError(
            f"{stack.tables[kinds[poorest][0]].name} lacks "
            f"{listing(name for name in variables if name not in poorest)}, which other sources "
            "have. Leave that source out, or those columns with `ignore`."
        )
    runs = list(zip(*kinds.values(), strict=True))
    first = listing(stack.tables[position].name for position in runs[0])
    if not resampling:
        raise ElsewiseError(
            f"{first} hold different columns. If they are sensors of one run, "
            "fit with `resample` to align them in time."
        )
    stems = [_shared_start([labels[position] for position in run]) for run in runs]
    if len(set(stems)) < len(runs) or not all(stems):
        stems = [str(number) for number in range(len(runs))]
    for stem, run in zip(stems, runs, strict=True):
        for position in run:
            labels[position] = stem
    further = ", and the other files likewise in the order of their names" if runs[1:] else ""
    notes.append(f"{first} are joined as the sensors of one run{further}.")
    return labels


def _shared_start(labels: list[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*labels, strict=False))
    return "".join(letters[0] for letters in alike).rstrip("/_-. ")


def number_episodes(
    stack: Stack, column: str | None, runs: Sequence[str], notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Return each row's episode as a position in the list of ids, which is returned too."""
    run = pl.Series(runs).gather(stack.source)
    several = len(set(runs)) > 1
    labels = run if several else pl.repeat("0", len(run), eager=True)
    if column is not None:
        given = _filled_down(stack, column, notes)
        pairs = pl.DataFrame({"run": run, "given": given}).unique()
        # Files that each count their episodes from 0 don't continue one another.
        if several and pairs["given"].fill_null(pairs["run"]).is_duplicated().any():
            given = run + "/" + given
        labels = given.fill_null(labels)
    ids = labels.unique(maintain_order=True)
    return labels.cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.int64), ids.to_list()


def _filled_down(stack: Stack, column: str, notes: list[str]) -> pl.Series:
    """Give a row without a label the one above, as merged cells in a spreadsheet mean."""
    given = as_labels(stack.column(column))
    if not given.has_nulls():
        return given
    frame = pl.DataFrame({"label": given, "source": stack.source})
    filled = frame.select(pl.col("label").forward_fill().over("source")).to_series()
    labelled = np.bincount(stack.source, given.is_not_null().to_numpy()) > 0
    orphans = filled.is_null().to_numpy() & labelled[stack.source]
    if orphans.any():
        raise ElsewiseError(
            f"{stack.where(int(orphans.argmax()))} has no '{column}'. Give the row its episode."
        )
    if count := filled.count() - given.count():
        notes.append(f"'{column}' is empty in {counted(count, 'row')}; the label above is used.")
    return filled
