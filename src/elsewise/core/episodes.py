"""Recordings in memory: every input becomes `Episodes` once, at the door."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.errors import match_name
from elsewise.core.footage import Footage
from elsewise.core.record import Record

Role = Literal["state", "control", "auxiliary"]
_UNITS = (86400, "days"), (3600, "h"), (60, "min"), (1, "s")
# Seconds in this range count from 1970.
_DATES = 1e8, 1e10


class Column(Record):
    """One recorded quantity, under the user's own name."""

    name: str
    role: Role
    # An angle that wraps is recorded within [low, high).
    wraps: tuple[float, float] | None = None
    # A text column is held as positions in this list.
    categories: tuple[str, ...] = ()
    # What the header or the cells give as the unit, beyond the name.
    unit: str = ""
    # Numbers that stand for no reading.
    codes: tuple[float, ...] = ()
    # Logged rarely or only on change, so that a value holds until the next.
    held: bool = False
    # A fit found that a controller sets it; that this reads only earlier rows' states; and that it
    # acts through a controller alone.
    regulated: bool = False
    prompt: bool = False
    setpoint: bool = False

    @property
    def looped(self) -> bool:
        return self.regulated or self.setpoint

    @property
    def caption(self) -> str:
        """The name, with any unit that is not part of it."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def wrap(self, values: np.ndarray) -> np.ndarray:
        """Bring continuous values back to the interval that the column is recorded in."""
        if self.wraps is None:
            return values
        low, high = self.wraps
        return values - (high - low) * np.floor((values - low) / (high - low))


class Quaternion(Record):
    """Four columns of an orientation. Of q and -q, an episode starts at the one nearer `usual`."""

    columns: tuple[str, ...]
    usual: tuple[float, ...]


class Spelling(Record):
    """What the user said of how the files are written, which holds for later ones too."""

    name_columns: tuple[str, ...] = ()
    # In seconds.
    time_unit: float | None = None
    day_first: bool | None = None
    encoding: str | None = None
    topics: tuple[str, ...] = ()
    # States that are taken just as they are recorded.
    kept: tuple[str, ...] = ()


class Layout(Record):
    """How recordings were read, so that later ones are read alike.

    Columns come as states, then controls, then auxiliaries. States and controls together are
    the *variables*.
    """

    columns: tuple[Column, ...]
    episode_column: str | None = None
    time_column: str | None = None
    # The usual time between rows, in the time column's unit (seconds for dates).
    interval: float | None = None
    # The same in seconds, where --fps gave the true rate.
    seconds: float | None = None
    # The seconds in the time column's unit, where that is known.
    time_unit: float | None = None
    resampled: bool = False
    # The cameras whose frames go with the rows, from left to right.
    cameras: tuple[str, ...] = ()
    quaternions: tuple[Quaternion, ...] = ()
    spelling: Spelling = Spelling()
    # Only of a log of changes: its other signals. One that it lacked altogether never changed.
    left_out: tuple[str, ...] | None = None

    def names(self, *roles: Role) -> list[str]:
        """Return the names of the columns that have one of `roles`."""
        return [column.name for column in self.columns if column.role in roles]

    @property
    def period(self) -> float | None:
        """The time between rows: in seconds where those are known, else in the clock's unit."""
        if self.seconds or not (self.interval and self.time_unit):
            return self.seconds or self.interval
        return float(f"{self.interval * self.time_unit:.9g}")

    @property
    def in_seconds(self) -> bool:
        return bool(self.period and (self.seconds or self.time_unit))

    @property
    def time_words(self) -> str:
        """The unit of `period`."""
        clock = f"units of '{self.time_column}'" if self.period else "rows"
        return "seconds" if self.in_seconds else clock

    def lasting(self, rows: float) -> str:
        """Word a number of rows, with its time where that is known."""
        if not self.in_seconds:
            timed = self.period not in (None, 1)
            return (
                f"{rows:.4g} rows" + f" ({rows * (self.period or 1):.3g} {self.time_words})" * timed
            )
        seconds = rows * (self.period or 1)
        size, unit = next(own for own in _UNITS if seconds >= 2 * own[0] or own[0] == 1)
        return f"{rows:.4g} rows ({seconds / size:.3g} {unit})"

    @property
    def states(self) -> list[str]:
        return self.names("state")

    @property
    def controls(self) -> list[str]:
        return self.names("control")

    @property
    def variables(self) -> list[str]:
        return self.names("state", "control")

    def at_once(self, reacts: Sequence[bool]) -> Bool[np.ndarray, " variable"]:
        """Mark the controls that may act on their own row, given which of them react.

        Under feedback, a control that goes with the current states is their effect.
        """
        controls = zip(self.columns[len(self.states) :], reacts, strict=False)
        return np.array([False] * len(self.states) + [c.prompt or not own for c, own in controls])

    @property
    def units(self) -> dict[str, str]:
        """The units of the variables that answers may show, by name."""
        shown = (own for own in self.columns if own.role == "state" or own.regulated)
        return {own.name: own.unit for own in shown if own.unit}


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """Rows of all episodes end to end, sorted by time within each, in the user's units."""

    layout: Layout
    # NaN marks an empty cell. Angles are as recorded, still wrapped.
    values: Float[np.ndarray, "row column"]
    ids: tuple[str, ...]
    # Episode k holds rows bounds[k] to bounds[k + 1] - 1.
    bounds: Int[np.ndarray, " episode_and_one"]
    # True on a row that follows a pause in the log.
    after_pause: Bool[np.ndarray, " row"]
    warnings: tuple[str, ...] = ()
    # One for each episode, or none without cameras.
    footage: tuple[Footage, ...] = ()
    # Whether each episode reached an end of its own, or was cut short. None if nothing says.
    terminated: Bool[np.ndarray, " episode"] | None = None
    truncated: Bool[np.ndarray, " episode"] | None = None
    # The positions of each experiment's observed run and its changed one.
    pairs: tuple[tuple[int, int], ...] = ()
    # The files and folders that were read, which no result may replace.
    sources: tuple[Path, ...] = ()
    # The files of which these rows are only stretches.
    sampled: tuple[Path, ...] = ()
    # In the time column's unit, where there is one. Dates are seconds since 1970.
    times: Float[np.ndarray, " row"] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return (
            f"Episodes({len(self)} episodes, {len(self.values)} rows, "
            f"states={self.layout.states}, controls={self.layout.controls})"
        )

    def rows(self, episode: int) -> slice:
        """Return the rows of the episode at this position in `ids`."""
        return slice(int(self.bounds[episode]), int(self.bounds[episode + 1]))

    def position_of(self, label: str, flag: str) -> int:
        """Return the position in `ids` of the episode that a user's `flag` names."""
        return self.ids.index(match_name(label, self.ids, flag, "the data"))

    def select(self, episodes: Sequence[int]) -> "Episodes":
        """Keep the episodes at these positions in `ids`."""
        rows = np.concatenate([np.arange(*self.bounds[k : k + 2]) for k in episodes])
        place = {old: new for new, old in enumerate(episodes)}
        return replace(
            self,
            pairs=tuple((place[a], place[b]) for a, b in self.pairs if {a, b} <= place.keys()),
            values=self.values[rows],
            ids=tuple(self.ids[k] for k in episodes),
            bounds=np.concatenate([[0], np.cumsum(np.diff(self.bounds)[list(episodes)])]),
            after_pause=self.after_pause[rows],
            times=None if self.times is None else self.times[rows],
            footage=tuple(self.footage[k] for k in episodes) if self.footage else (),
            terminated=None if self.terminated is None else self.terminated[list(episodes)],
            truncated=None if self.truncated is None else self.truncated[list(episodes)],
        )

    def without(self, cells: Bool[np.ndarray, "row variable"]) -> "Episodes":
        """Empty some cells of the variables."""
        values = self.values.copy()
        values[:, : cells.shape[1]][cells] = np.nan
        return replace(self, values=values)

    @cached_property
    def variables(self) -> Float[np.ndarray, "row variable"]:
        """States and controls, with each episode's angles unwrapped."""
        values = self.values[:, : len(self.layout.variables)]
        if any(column.wraps for column in self.layout.columns):
            values = values.copy()
        for series, column in zip(values.T, self.layout.columns, strict=False):
            if column.wraps is None:
                continue
            for episode in range(len(self)):
                angle = series[self.rows(episode)]
                known = np.isfinite(angle)
                angle[known] = np.unwrap(angle[known], period=column.wraps[1] - column.wraps[0])
        return values

    @property
    def dated(self) -> bool:
        """Whether `times` are dates."""
        known = self.times is not None and self.layout.time_unit == 1
        return known and _DATES[0] < float(np.median(self.times)) < _DATES[1]  # type: ignore[arg-type]

    def time_of(self, row: int) -> str | None:
        if self.times is None:
            return None
        time = float(self.times[row])
        if self.dated:
            return str(datetime.fromtimestamp(time, UTC).replace(tzinfo=None))
        return f"{time:.15g}"

    def episode_of(self, rows: Any) -> Any:
        """Return the position in `ids` of each row's episode."""
        return np.searchsorted(self.bounds, rows, side="right") - 1

    @cached_property
    def starts(self) -> Bool[np.ndarray, " row"]:
        """True on an episode's first row, and on one that follows a pause."""
        starts = self.after_pause.copy()
        starts[self.bounds[:-1]] = True
        return starts

    @cached_property
    def ages(self) -> Int[np.ndarray, " row"]:
        """The rows since an episode's start or a pause."""
        return ages_of(self.starts)

    @cached_property
    def steps(self) -> Int[np.ndarray, " row"]:
        """Each row's number within its episode."""
        return np.arange(len(self.values)) - np.repeat(self.bounds[:-1], np.diff(self.bounds))

    @cached_property
    def run_lengths(self) -> Int[np.ndarray, " row"]:
        """How many complete rows in a row end at each row.

        A window of n rows may end wherever this is at least n: it then crosses no episode's
        start, pause or empty cell.
        """
        complete = np.isfinite(self.variables).all(axis=1)
        row = np.arange(len(complete))
        before_run = np.where(complete, np.where(self.starts, row - 1, -1), row)
        return row - np.maximum.accumulate(before_run)


def ages_of(starts: Bool[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """Count the rows since the latest of the `starts`."""
    row = np.arange(len(starts))
    return row - np.maximum.accumulate(np.where(starts, row, 0))


def held_over(values: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "row column"]:
    """Give each empty cell the latest reading above it, or zero before the first."""
    rows = np.where(np.isfinite(values), np.arange(len(values))[:, None], 0)
    return np.nan_to_num(np.take_along_axis(values, np.maximum.accumulate(rows), axis=0))


def episodes_of(
    runs: Sequence[Float[np.ndarray, "time variable"]],
    states: Sequence[str],
    controls: Sequence[str] = (),
) -> Episodes:
    """Wrap clean arrays, one per episode, whose columns are the states and then the controls."""
    columns = [Column(name=name, role="state") for name in states]
    columns += [Column(name=name, role="control") for name in controls]
    values = np.concatenate(runs, dtype=float)
    return Episodes(
        layout=Layout(columns=tuple(columns)),
        values=values,
        ids=tuple(str(k) for k in range(len(runs))),
        bounds=np.cumsum([0, *map(len, runs)]),
        after_pause=np.zeros(len(values), dtype=bool),
    )
