"""What a page's script plots: series over the recording's own time, as plain data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.figures.trajectories import MOST_PANELS, movement

Plot = dict[str, Any]
_MOST_POINTS, _LEAD = 3000, 10


class Line(NamedTuple):
    label: str
    # One of the script's looks.
    look: str
    steps: np.ndarray
    values: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None


def numbers(values: Any, digits: int = 6) -> list[float | None]:
    """JSON has no NaN."""
    values = np.asarray(values, dtype=float).tolist()
    return [float(f"{own:.{digits}g}") if np.isfinite(own) else None for own in values]


def plot(episode: Episodes, name: str, lines: Sequence[Line], mark: int | None = None) -> Plot:
    """Plot lines of one variable in one episode, and `mark` a step."""
    layout, times = episode.layout, episode.times

    def at(steps: np.ndarray) -> list[float | None]:
        if times is None:
            return numbers(steps, 15)
        known = steps.clip(max=len(times) - 1)
        found = times[known] + (steps - known) * (layout.interval or 1)
        return numbers(found * (1000 if episode.dated else 1), 15)

    traces = []
    for label, look, steps, values, band in lines:
        some = slice(None, None, -(-len(steps) // _MOST_POINTS))
        ends = [numbers(own[some]) for own in band] if band else None
        traces.append(
            {
                "label": label,
                "look": look,
                "x": at(steps[some]),
                "y": numbers(values[some]),
                "band": ends,
            }
        )
    captions = {own.name: own.caption for own in layout.columns}
    return {
        "title": captions.get(name, name),
        "across": "step" if times is None else layout.time_column or "time",
        "dates": episode.dated,
        "traces": traces,
        "mark": None if mark is None else at(np.array([mark]))[0],
    }


def recorded(episode: Episodes, name: str, first: int, stop: int) -> list[Line]:
    if name not in (names := [column.name for column in episode.layout.columns]):
        return []
    steps = np.arange(max(first, 0), min(stop, len(episode.values)))
    return [Line("recorded", "recorded", steps, episode.values[steps, names.index(name)])]


def _answered(rows: pl.DataFrame, label: str, look: str) -> Line:
    mean, low, high = rows["mean", "low", "high"].to_numpy().T
    return Line(label, look, rows["step"].to_numpy(), mean, (low, high))


def answer_plots(
    table: pl.DataFrame, episodes: Episodes, label: str, first: Sequence[str] = ()
) -> list[Plot]:
    """Plot the first episode: the variables in `first`, and then those that move most."""
    episode = episodes.select([episodes.ids.index(table["episode"][0])])
    parts = table.filter(episode=episode.ids[0]).partition_by("variable")
    if "recorded" in table.columns and len(parts) > MOST_PANELS:
        parts.sort(key=lambda rows: -movement(rows))
    parts.sort(key=lambda rows: rows["variable"][0] not in first)
    plots, look = [], "changed" if "recorded" in table.columns else "expected"
    for rows in parts[:MOST_PANELS]:
        name, start, stop = rows["variable"][0], rows["step"][0], rows["step"][-1] + 1
        before = recorded(episode, name, start - max(_LEAD, (stop - start) // 5), stop)
        if not before and "recorded" in rows.columns:
            before = [
                Line("recorded", "recorded", rows["step"].to_numpy(), rows["recorded"].to_numpy())
            ]
        plots.append(plot(episode, name, [*before, _answered(rows, label, look)], start))
    return plots


def held_out_plots(forecasts: Sequence[pl.DataFrame], episode: Episodes) -> list[Plot]:
    """Plot successive forecasts over what was recorded, and a trivial baseline."""
    first, stop = forecasts[0]["step"][0] - _LEAD, forecasts[-1]["step"][-1] + 1
    lines = {name: recorded(episode, name, first, stop) for name in episode.layout.states}
    # Of many states, those that stand still in this stretch come last.
    moving = sorted(lines, key=lambda name: not np.nansum(abs(np.diff(lines[name][0].values))))
    plots = []
    for name in (own for own in lines if own in moving[:MOST_PANELS]):
        series = episode.values[:, episode.layout.variables.index(name)]
        for rows in (table.filter(variable=name) for table in forecasts):
            ends = rows["step"].to_numpy()[[0, -1]]
            lines[name].append(
                Line("last value", "baseline", ends, np.full(2, series[ends[0] - 1]))
            )
            lines[name].append(_answered(rows, "forecast", "expected"))
        plots.append(plot(episode, name, lines[name]))
    return plots
