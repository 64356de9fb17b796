"""Forecasts, what-ifs and their errors as pictures."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from elsewise.figures.style import (
    BLUE,
    INK,
    MUTED,
    ORANGE,
    finish,
    first_episode,
    label,
    panels,
    whole_steps,
)

MOST_PANELS = 12
_MOST_STATES = 60


def draw_answer(table: pl.DataFrame) -> Figure:
    """Draw an answer's first episode. Of many states, a what-if shows those that move most."""
    table, title = first_episode(table)
    by_state = table.partition_by("variable")
    is_whatif, total = "recorded" in table.columns, len(by_state)
    if is_whatif and total > MOST_PANELS:
        by_state.sort(key=lambda rows: -movement(rows))
    figure, grid = panels(min(total, MOST_PANELS), labelled=False)
    for axes, rows in zip(grid, by_state, strict=False):
        if is_whatif:
            axes.plot(rows["step"], rows["recorded"], color=INK, linewidth=1.1, label="recorded")
        _band(axes, rows, *((ORANGE, "what-if") if is_whatif else (BLUE, "forecast")))
        axes.set_title(_caption(rows))
    title += f", {MOST_PANELS} of {total} states" * (total > MOST_PANELS)
    return finish(figure, grid, f"{title}, by step")


def draw_smoothed(table: pl.DataFrame) -> Figure:
    """Draw the first episode. A rejected reading far off the scale is shown at its edge."""
    table, title = first_episode(table)
    by_state = table.partition_by("variable")
    figure, grid = panels(min(len(by_state), MOST_PANELS), labelled=False)
    for axes, rows in zip(grid, by_state, strict=False):
        sound, bad = rows.filter(~pl.col("rejected")), rows.filter("rejected")
        dots = {"color": MUTED, "markersize": 2, "rasterized": True}
        axes.plot(sound["step"], sound["recorded"], ".", label="recorded", **dots)  # type: ignore[arg-type]
        _band(axes, rows, BLUE, "smoothed")
        shown = bad["recorded"].to_numpy().clip(*axes.get_ylim())
        axes.plot(bad["step"], shown, "x", color=ORANGE, markersize=4, label="rejected")
        axes.set_title(_caption(rows))
    title += f", {MOST_PANELS} of {len(by_state)} states" * (len(by_state) > MOST_PANELS)
    return finish(figure, grid, f"{title}, by step")


def _caption(rows: pl.DataFrame) -> str:
    unit = rows["unit"][0] if "unit" in rows.columns else None
    return label(rows["variable"][0], 32) + (f" ({label(unit, 12)})" if unit else "")


def movement(rows: pl.DataFrame) -> float:
    recorded = rows["recorded"].fill_null(rows["mean"]).to_numpy()
    moves = np.nan_to_num(rows["mean"].to_numpy() - recorded)
    return float(np.nan_to_num(np.std(moves) / (np.std(recorded) + 1e-300)))


def _band(axes: Axes, rows: pl.DataFrame, colour: str, name: str) -> None:
    axes.fill_between(
        rows["step"], rows["low"], rows["high"], color=colour, alpha=0.2, lw=0, label="90% band"
    )
    marker = "o" if len(rows) == 1 else ""
    axes.plot(rows["step"], rows["mean"], color=colour, linewidth=1.5, marker=marker, label=name)
    whole_steps(axes)


def draw_errors(table: pl.DataFrame) -> Figure:
    table = table.sort("changed", descending=True, maintain_order=True).head(_MOST_STATES)
    ratio = (table["error"] / table["baseline_error"]).to_numpy()
    figure = Figure(figsize=(7, 1.2 + 0.28 * len(table)))
    axes = figure.add_subplot()
    names = [label(name) + " (changed)" * new for name, new in table["variable", "changed"].rows()]
    colours = [ORANGE if changed else BLUE for changed in table["changed"]]
    axes.barh(range(len(table)), np.nan_to_num(ratio, posinf=0), color=colours, tick_label=names)
    axes.axvline(1, color=MUTED, linestyle="--")
    axes.invert_yaxis()
    axes.set_xlabel(f"Error over {table['steps'][0]} steps; 1 is that of repeating the last value")
    return figure
