"""The tracks of one episode: their paths, and each coordinate over time."""

from itertools import cycle

import polars as pl
from matplotlib.figure import Figure

from elsewise.core.tracks import AXES
from elsewise.figures.style import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PURPLE,
    finish,
    first_episode,
    label,
    panels,
)


def draw_tracks(table: pl.DataFrame, scaled: bool) -> Figure:
    (rows, title), unit = first_episode(table), "m" if scaled else "px"
    figure, (paths, *grid) = panels(1 + len(AXES))
    clock = "step" if rows["time"].has_nulls() else "time"
    for name, colour in zip(
        rows.columns[3 :: len(AXES)], cycle([BLUE, ORANGE, GREEN, PURPLE, INK])
    ):
        thing, style = name.removesuffix(".x"), {"color": colour, "marker": ".", "ms": 3, "lw": 0.8}
        # Matplotlib hides a label that begins with an underscore.
        paths.plot(rows[f"{thing}.x"], rows[f"{thing}.y"], label=f" {label(thing)}", **style)  # type: ignore[arg-type]
        for axes, axis in zip(grid, AXES, strict=True):
            axes.plot(rows[clock], rows[f"{thing}.{axis}"], **style)  # type: ignore[arg-type]
    paths.set(title=f"path ({unit})", aspect="equal", adjustable="datalim")
    paths.yaxis.set_inverted(not scaled)
    for axes, axis, own in zip(grid, AXES, (unit, unit, "rad"), strict=True):
        axes.set(title=f"{axis} ({own})", xlabel="time (s)" if clock == "time" else clock)
    return finish(figure, [paths], title)
