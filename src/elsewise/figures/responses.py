"""A step response, or a Bode plot."""

import polars as pl
from matplotlib.figure import Figure

from elsewise.core.episodes import Layout
from elsewise.figures.style import BLUE, MUTED, label, notice


def draw_response(table: pl.DataFrame, cause: str, effect: str, layout: Layout) -> Figure:
    if table["low"].is_null().all():
        return notice(f"These logs do not settle how {label(cause)} moves {label(effect)}.")
    figure, bode = Figure(figsize=(8, 5)), "frequency" in table.columns
    grid = figure.subplots(1 + bode, squeeze=False, sharex=True)[:, 0]
    across = table["frequency"] if bode else table["step"] * (layout.period or 1)
    for axes, columns in zip(grid, (table.columns[1:4], table.columns[4:]), strict=False):
        centre, low, high = table.select(columns).to_numpy().T
        axes.fill_between(across, low, high, color=BLUE, alpha=0.2, lw=0)
        axes.plot(across, centre, color=BLUE)
    if bode:
        grid[0].set(xscale="log", yscale="log" if table["high"].max() else "linear", ylabel="gain")
        grid[1].set(xlabel=f"cycles per unit of time, in {layout.time_words}", ylabel="phase (°)")
    else:
        grid[0].axhline(0, color=MUTED, linewidth=0.6)
        grid[0].set(xlabel=f"time after a unit step, in {layout.time_words}")
    captions = {own.name: label(own.caption, 40) for own in layout.columns}
    grid[0].set_title(f"{captions[cause]} → {captions[effect]}, with its 90% band")
    return figure
