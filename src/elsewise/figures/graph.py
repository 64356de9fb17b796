"""The graph as a picture: causes on the left, and their effects to the right."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from elsewise.figures.layout import lay_out
from elsewise.figures.style import BLUE, GREEN, INK, MUTED, ORANGE, PURPLE, label

MOST_EDGES, MOST_VARIABLES = 120, 60
_POINTS, _GAP = 150, 0.08
# The colour, dashes and arrow of each kind of edge.
_LOOKS: dict[str, tuple[str, Any, str]] = {
    "lagged": (BLUE, "-", "-|>"),
    "same-step": (GREEN, "-", "-|>"),
    "unoriented": (PURPLE, "--", "-"),
    "controller": (ORANGE, "-", "-|>"),
    "constraint": (INK, "-", "-|>"),
    "used, not selected": (MUTED, ":", "-|>"),
}
# The marker of each role. A hidden cause is hollow, as nobody logged it.
_MARKS: dict[str, dict[str, Any]] = {
    "state": {"marker": "o", "color": INK},
    "control": {"marker": "s", "color": ORANGE},
    "hidden cause": {"marker": "D", "color": PURPLE, "markerfacecolor": "white", "mew": 1.8},
}


def draw_graph(
    edges: pl.DataFrame, states: Sequence[str], controls: Sequence[str], hidden: Sequence[str] = ()
) -> Figure:
    """Draw the selected and used edges between different variables, wider for more evidence."""
    edges = edges.filter(pl.col("cause") != pl.col("effect"), pl.col("selected") | pl.col("used"))
    shown, names = _what_fits(edges, [*hidden, *controls, *states])
    places = lay_out(shown, names)
    (left, bottom), (right, top) = (
        own([*places.spots.values()], axis=0) for own in (np.min, np.max)
    )
    longest = max(len(label(name)) for name in names)
    width = max(7, (right - left + 1.2) * max(1.1, 0.085 * longest))
    figure = Figure(figsize=(width, max(2.5, 0.6 * (top - bottom + 3))))
    axes = figure.add_subplot(xlim=(left - 0.6, right + 0.6), ylim=(bottom - 0.9, top + 0.9))
    axes.axis("off")

    best, kinds = max([1.0, *shown["score"]]), set()
    for edge in shown.reverse().iter_rows(named=True):
        kind = edge["kind"] if edge["selected"] else "used, not selected"
        colour, dashes, arrow = _LOOKS[kind]
        kinds.add(kind)
        curve = places.curve(edge["cause"], edge["effect"], _POINTS)
        # It stops short of the markers at its ends.
        inches = curve * figure.get_size_inches() / (right - left + 1.2, top - bottom + 3)
        clear = np.linalg.norm(inches[:, None] - inches[[0, -1]], axis=2).min(axis=1) > _GAP
        weight = (edge["score"] / best) ** 0.6
        axes.add_patch(
            FancyArrowPatch(
                path=Path(curve[clear]),
                arrowstyle=arrow,
                mutation_scale=11 + 6 * weight,
                linewidth=0.7 + 2.3 * weight,
                linestyle=dashes,
                color=colour,
                alpha=0.35 + 0.6 * weight,
            )
        )
    for name, (x, y) in places.spots.items():
        mark = _MARKS[
            "hidden cause" if name in hidden else "control" if name in controls else "state"
        ]
        axes.plot(x, y, markersize=8, **mark)
        above = {"textcoords": "offset points", "ha": "center", "color": mark["color"]}
        axes.annotate(label(name), (x, y), (0, 8), fontsize=10, **above)

    keys = [
        Line2D([], [], color=colour, linestyle=dashes, label=kind)
        for kind, (colour, dashes, _) in _LOOKS.items()
        if kind in kinds
    ]
    keys += [
        Line2D([], [], linestyle="", label=role, **_MARKS[role])
        for role, members in (("control", controls), ("hidden cause", hidden))
        if members
    ]
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    if len(shown) < len(edges) or edges.is_empty():
        part = f"The {len(shown)} best supported of {len(edges)} edges"
        figure.suptitle(part if len(edges) else "No edge between different variables")
    return figure


def _what_fits(edges: pl.DataFrame, names: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return the edges and variables to draw."""
    linked, count = set[str](), 0
    for ends in edges.select("cause", "effect").head(MOST_EDGES).iter_rows():
        if len({*linked, *ends}) > MOST_VARIABLES:
            break
        linked, count = {*linked, *ends}, count + 1
    return edges.head(count), sorted(names, key=lambda name: name not in linked)[:MOST_VARIABLES]
