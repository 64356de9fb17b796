"""What was read, for a person to check before fitting."""

from dataclasses import dataclass

import numpy as np

from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import counted, listing
from elsewise.core.footage import Size

_EPISODES_SHOWN = 12


@dataclass(frozen=True)
class ColumnSummary:
    """One column's role, range and share of empty cells."""

    column: Column
    low: float
    high: float
    missing: float

    def cells(self) -> list[str]:
        """Return the column's row in the printed table."""
        span = "" if self.missing == 1 else f"{self.low:.6g} to {self.high:.6g}"
        if self.column.categories:
            span = listing(self.column.categories, most=5)
        elif self.column.unit and span:
            span += f" {self.column.unit}"
        if self.column.wraps:
            span += ", wraps"
        missing = f"{max(self.missing, 0.001):.1%}" if self.missing else "0%"
        return [self.column.name, self.column.role, missing, span]


@dataclass(frozen=True)
class Overview:
    """The episodes, columns, rate, pauses and warnings of some recordings."""

    # Rows in each episode, by id.
    lengths: dict[str, int]
    columns: tuple[ColumnSummary, ...]
    episode_column: str | None
    time_column: str | None
    interval: float | None
    # The episode and step that follow each pause.
    pauses: tuple[tuple[str, int], ...]
    warnings: tuple[str, ...]
    cameras: tuple[str, ...] = ()
    # The frame sizes that occur, with all cameras side by side.
    sizes: tuple[Size, ...] = ()
    # Whether the interval is known to be in seconds.
    in_seconds: bool = False

    @property
    def rate(self) -> float | None:
        """Rows per unit of time: per second where the clock's unit is known."""
        return 1 / self.interval if self.interval else None

    def __str__(self) -> str:
        lengths = list(self.lengths.values())
        size = f"{counted(len(lengths), 'episode')}, {counted(sum(lengths), 'row')}"
        lines = [size + (f", labelled by '{self.episode_column}'" if self.episode_column else "")]
        if len(lengths) > 1:
            shown = [[label, counted(rows, "row")] for label, rows in self.lengths.items()]
            lines += ["  " + line for line in _aligned(shown[:_EPISODES_SHOWN])]
        if len(lengths) > _EPISODES_SHOWN:
            rest = lengths[_EPISODES_SHOWN:]
            lines.append(f"  and {len(rest):,} more, of {min(rest):,} to {max(rest):,} rows")
        if self.cameras:
            sizes = ", ".join(f"{width} x {height}" for height, width in self.sizes[:4])
            more = f" and {len(self.sizes) - 4:,} more" if len(self.sizes) > 4 else ""
            lines += [f"Cameras: {listing(self.cameras)}", f"Frame size: {sizes}{more}"]
        lines += [f"Rate: {self._rate()}", f"Pauses: {self._pauses()}"]
        if self.columns:
            heading = ["column", "role", "missing", "range"]
            lines += ["", *_aligned([heading, *(column.cells() for column in self.columns)])]
        if self.warnings:
            lines += ["", "Warnings:", *(f"- {warning}" for warning in self.warnings)]
        return "\n".join(map(_printable, lines))

    def _rate(self) -> str:
        if self.interval is None:
            return "unknown; rows count as even steps"
        if self.cameras:
            return f"{self.rate:.6g} frames per second"
        source = f", from '{self.time_column}'" if self.time_column else ""
        if self.in_seconds:
            return f"{self.rate:.6g} per second (a row every {self.interval:.6g} s){source}"
        return f"{self.rate:.6g} per unit of time (a row every {self.interval:.6g}){source}"

    def _pauses(self) -> str:
        places = [f"step {step} of episode {label}" for label, step in self.pauses[:3]]
        more = f" and {len(self.pauses) - 3:,} more" if len(self.pauses) > 3 else ""
        return f"before {', '.join(places)}{more}" if places else "none"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _printable(line: str) -> str:
    """Spell out control characters, so that a label cannot command the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def describe(episodes: Episodes) -> Overview:
    """Sum up what `read` made of some recordings."""
    layout, bounds = episodes.layout, episodes.bounds
    paused = np.flatnonzero(episodes.after_pause)
    owners = episodes.episode_of(paused)
    return Overview(
        lengths=dict(zip(episodes.ids, np.diff(bounds).tolist(), strict=True)),
        columns=tuple(
            ColumnSummary(
                column,
                low=float(np.fmin.reduce(values)),
                high=float(np.fmax.reduce(values)),
                missing=float(np.isnan(values).mean()),
            )
            for column, values in zip(layout.columns, episodes.values.T, strict=True)
        ),
        episode_column=layout.episode_column,
        time_column=layout.time_column,
        interval=layout.period,
        pauses=tuple(
            (episodes.ids[k], int(row - bounds[k])) for row, k in zip(paused, owners, strict=True)
        ),
        warnings=episodes.warnings,
        cameras=layout.cameras,
        in_seconds=bool(layout.seconds or layout.time_unit),
        sizes=tuple(dict.fromkeys(footage.size for footage in episodes.footage)),
    )
