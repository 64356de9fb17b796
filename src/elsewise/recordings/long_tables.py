"""Long tables, with a row for each time and signal, become a column for each signal."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.recordings.clocks import find_counters, find_time_column, named
from elsewise.recordings.dates import looks_like_dates, looks_like_times
from elsewise.recordings.keys import RUNS, find_episode_column
from elsewise.recordings.labels import as_labels
from elsewise.recordings.numbers import is_text, parse_numbers
from elsewise.recordings.table import Stack, Table, check_size, name_columns
from elsewise.recordings.times import clock_parts, date_column
from elsewise.recordings.units import bare_unit, spells

# In order of preference.
_NAMES = [
    r"(\w+ )?(tag|variable|var|signal|field|metric|parameter|param|quantity|measure|property"
    r"|attribute|key|item|node|entity|datapoint|point|pid)( ?(name|id|path|key|code))?",
    r"(\w+ )?(sensor|channel|topic|series|measurement|device|probe)( ?(name|id|no|number))?|name",
]
_VALUES = [
    r"(\w+ )?\w*(value|wert)|val|valeur|valor|valore|значение",
    r"reading|state|measurement|data|result|v",
]
_MOST_COLUMNS = 40


@dataclass(frozen=True)
class _LongForm:
    """What each column of a long table is for."""

    # The clock, the columns that complete it, and the episode's label.
    keys: list[str]
    names: list[str]
    values: list[str]
    # Whether the values have a heading such as 'value', which says nothing of the signal.
    generic: bool


def widened(
    stack: Stack,
    taken: Collection[str],
    keys: Collection[str],
    name_columns: Sequence[str],
    notes: list[str],
) -> list[list[Table]]:
    """Return what each of like tables becomes with a column for each signal, if they are long.

    `taken` columns have roles of their own, and `keys` place the rows. Signals that share their
    times stay in one table. Otherwise each gets its own, to be aligned.
    """
    form = _long_form(stack, taken, keys, name_columns)
    if form is None:
        return []
    if any(table.sampled is not None for table in stack.tables):
        raise ElsewiseError(f"{stack.name} is in long form, and too large. Keep fewer rows.")
    wide = [_signals(table, form) for table in stack.tables]
    count = len({name for own in wide for name in own.signals})
    check_size(stack.name, 0, count)
    used = {*form.keys, *form.names, *form.values}
    rest = [name for name in stack.names if name not in used and stack.column(name).count()]
    notes.append(
        f"{stack.name} is in long form: {listing(form.names)} names {counted(count, 'column')}."
        + (f" Not used: {listing(rest)}." if rest else "")
    )
    # Files that share no signal are the sensors of one run.
    one_run = len(wide) > 1 and sum(len(own.signals) for own in wide) == count
    if all(own.is_dense() and len(own.signals) == count for own in wide):
        return [[own.together()] for own in wide]
    return [own.apart("0" if one_run else own.table.label or "0") for own in wide]


def _long_form(
    stack: Stack, taken: Collection[str], given: Collection[str], asked: Sequence[str]
) -> _LongForm | None:
    free = [name for name in stack.names if name not in taken and name not in given]
    if not asked and (len(stack.names) > _MOST_COLUMNS or stack.filmed or stack.streamed):
        return None
    values = named(free, _VALUES[:1]) or named(free, _VALUES[1:])[:1]
    values = [name for name in values if name not in asked and stack.column(name).n_unique() > 1]
    likely = [name for name in named(free, _NAMES) if name not in values]
    texts = [name for name in free if name not in values and _is_text(stack.head, name)]
    labels = [name for name in dict.fromkeys(likely + texts) if _is_label(stack, name)]
    if not (asked or labels):
        return None
    clock = find_time_column(stack, [name for name in [*taken, *values] if name not in given])
    keys = [name for name in stack.names if name in given or name == clock]
    if not keys:
        return None
    keys += [name for name in clock_parts(stack).values() if name not in keys]
    if clock and not looks_like_dates(stack.head.column(clock)) and (date := date_column(stack)):
        keys += [date] * (date not in keys)
    runs = [name for name in named(free, [RUNS]) if name not in likely and name not in asked]
    runs = [name for name in runs if _is_label(stack, name) and not spells(name, "id")]
    keys += [name for name in {find_episode_column(stack, taken), *runs} - {None, *keys} if name]
    labels = [name for name in labels if name not in keys]
    if not values:
        labels = [name for name in labels if not spells(name, RUNS)]

    names = list(asked) or _naming_columns(stack, keys, labels, likely, bool(values))
    if not names:
        return None
    if values:
        return _LongForm(keys, names, values, True)
    measured = [name for name in free if name not in (*keys, *names, *texts)]
    spare = find_counters(stack, set(stack.names) - set(measured), clock)
    measured = [name for name in measured if name not in spare and stack.column(name).count()]
    # With several measurements, labels of no telling name are those of episodes.
    if not measured or (len(measured) > 1 and not asked and names[0] not in likely):
        return None
    return _LongForm(keys, names, measured, False)


def _naming_columns(
    stack: Stack, keys: list[str], labels: list[str], likely: list[str], generic: bool
) -> list[str]:
    """Return the fewest labels under which no signal has two values at one time."""

    def repeats(names: list[str]) -> float:
        cells = pl.DataFrame([stack.column(name) for name in (*keys, *names)])
        return 1 - cells.with_columns(pl.Series("\0", stack.source)).n_unique() / len(cells)

    if not labels:
        return []
    shared = repeats([])
    best = min(labels, key=lambda name: (round(repeats([name]), 1), name not in likely))
    names, left = [best], repeats([best])
    for other in labels:
        if left > 0.2 and other != best and (fewer := repeats([*names, other])) < left / 2:
            names, left = [*names, other], fewer
    cells = stack.column(best)
    alternates = (cells != cells.shift()).sum() > len(cells) / 2
    hints = (best in likely) + generic
    if (shared > 0.2 and left < shared / 2) or hints == 2 or (best in likely and alternates):
        return sorted(names, key=stack.names.index)
    return []


def _is_text(stack: Stack, name: str) -> bool:
    cells = stack.column(name)
    if cells.dtype != pl.String or looks_like_dates(cells) or looks_like_times(cells):
        return False
    return is_text(cells, *parse_numbers(stack, name))


def _is_label(stack: Stack, name: str) -> bool:
    values, words = parse_numbers(stack.head, name)
    if not words.any() and (values[np.isfinite(values)] % 1).any():
        return False
    cells = stack.column(name)
    return cells.null_count() <= 0.01 * len(cells) and 1 < cells.n_unique() <= len(cells) / 2


@dataclass(frozen=True, eq=False)
class _Signals:
    """The rows of one long table, signal by signal."""

    table: Table
    keys: list[str]
    # Each holds the keys, the signal's columns, and each row's place in the table.
    parts: list[pl.DataFrame]
    units: dict[str, str]

    @property
    def signals(self) -> list[str]:
        return [name for part in self.parts for name in part.columns[len(self.keys) : -1]]

    def _moments(self) -> list[pl.DataFrame]:
        # A coarse clock, or an hour that comes twice, repeats a signal's times.
        again = pl.int_range(pl.len()).over(self.keys).alias(_AGAIN)
        return [part.with_columns(again) for part in self.parts]

    def _first_rows(self, parts: list[pl.DataFrame]) -> pl.DataFrame:
        places = pl.concat(part.select(*self.keys, _AGAIN, _ROW) for part in parts).sort(_ROW)
        return places.unique([*self.keys, _AGAIN], keep="first", maintain_order=True)

    def is_dense(self) -> bool:
        """Say whether every signal has a value at most of the table's times."""
        return min(map(len, self.parts)) >= 0.7 * len(self._first_rows(self._moments()))

    def together(self) -> Table:
        parts = self._moments()
        cells = self._first_rows(parts)
        for part in parts:
            on = [*self.keys, _AGAIN]
            cells = cells.join(part.drop(_ROW), on, "left", nulls_equal=True, maintain_order="left")
        return self._table(cells.drop(_AGAIN), None)

    def apart(self, recording: str) -> list[Table]:
        return [self._table(part, recording) for part in self.parts]

    def _table(self, cells: pl.DataFrame, recording: str | None) -> Table:
        lines = self.table.lines
        return replace(
            self.table,
            cells=cells.drop(_ROW),
            lines=None if lines is None else lines[cells[_ROW].to_numpy()],
            units=self.units,
            aliases={},
            recording=recording,
        )


_ROW, _AGAIN, _SIGNAL = "\0row", "\0again", "\0signal"


def _signals(table: Table, form: _LongForm) -> _Signals:
    cells = table.cells
    names = [as_labels(cells[name]) for name in form.names]
    signal = pl.select(pl.concat_str(names, separator=".", ignore_nulls=True)).to_series()
    # Some databases keep a column for each type of value.
    values = [pl.coalesce(form.values).alias(form.values[0])] if form.generic else form.values
    rows = cells.select(*form.keys, *values, pl.int_range(pl.len()).alias(_ROW))
    measured = rows.columns[len(form.keys) : -1]
    if quality := named(cells.columns, [r"quality|status"]):
        bad = cells[quality[0]].cast(pl.String).str.contains("(?i)^bad").fill_null(False)
        rows = rows.with_columns(pl.when(~bad).then(pl.col(measured)).name.keep())
    groups = rows.with_columns(signal.alias(_SIGNAL)).filter(signal != "")
    parts = groups.partition_by(_SIGNAL, include_key=False, as_dict=True)
    check_size(table.name, 0, len(parts))
    headings = [
        f"{key}.{name}" if len(measured) > 1 else str(key) for (key,) in parts for name in measured
    ]
    distinct = name_columns([*form.keys, *headings], table.name, [])[0][len(form.keys) :]
    own_names = np.reshape(distinct, (len(parts), -1)).tolist()
    unit_column = named(cells.columns, [r"(\w+ )?units?|uom|einheit"])
    units, renamed = {key: table.units[key] for key in form.keys if key in table.units}, []
    for part, own in zip(parts.values(), own_names, strict=True):
        stated = cells[unit_column[0]][part[_ROW][0]] if unit_column else None
        for old, new in zip(measured, own, strict=True):
            if unit := bare_unit(str(stated or table.units.get(old, ""))):
                units[new] = unit
        renamed.append(part.rename(dict(zip(measured, own, strict=True))))
    return _Signals(table, form.keys, renamed, units)
