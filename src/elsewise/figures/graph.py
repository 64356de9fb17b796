"""The graph as a picture: variables on a ring, where no name can hide another."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from elsewise.figures.style import BLUE, GREEN, INK, MUTED, ORANGE, PURPLE, label

MOST_EDGES, MOST_VARIABLES = 120, 60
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
    angles = dict(zip(names, np.pi - 2 * np.pi * np.arange(len(names)) / len(names), strict=True))
    spot = {name: np.array([np.cos(angle), np.sin(angle)]) for name, angle in angles.items()}
    crowded = len(names) > 18
    figure = Figure(figsize=(10, 10 if crowded else 7.5 if len(names) > 8 else 5))
    axes = figure.add_subplot(aspect="equal")
    axes.axis("off")
    room = 1.12 + (0.02 if crowded else 0.05) * max(len(label(name)) for name in names)
    axes.set(xlim=(-room, room), ylim=(-room, room) if crowded else (-1.25, 1.25))

    top, kinds = max([1.0, *shown["score"]]), set()
    for edge in shown.reverse().iter_rows(named=True):
        kind = edge["kind"] if edge["selected"] else "used, not selected"
        colour, dashes, arrow = _LOOKS[kind]
        kinds.add(kind)
        start, end = spot[edge["cause"]], spot[edge["effect"]]
        # Chords bow inwards, and each way of a pair bows differently.
        chord = end - start
        bend = (start + end) / 2 * max(0.3, 1 - 0.55 * np.linalg.norm(chord))
        bend += 0.06 * np.array([chord[1], -chord[0]]) * (kind != "unoriented")
        weight = (edge["score"] / top) ** 0.6
        axes.add_patch(
            FancyArrowPatch(
                path=_shortened(start, bend, end, 0.045 if crowded else 0.07),
                arrowstyle=arrow,
                mutation_scale=11 + 6 * weight,
                linewidth=0.7 + 2.3 * weight,
                linestyle=dashes,
                color=colour,
                alpha=0.35 + 0.6 * weight,
            )
        )
    for name, (x, y) in spot.items():
        mark = _MARKS[
            "hidden cause" if name in hidden else "control" if name in controls else "state"
        ]
        axes.plot(x, y, markersize=8, **mark)
        turn = np.degrees(angles[name]) + 180 * (x < 0) if crowded else 0
        side = "center" if abs(x) < 0.15 and not crowded else "left" if x >= 0 else "right"
        away = 1.05 if crowded else 1.1
        axes.text(
            away * x,
            away * y,
            label(name),
            color=mark["color"],
            fontsize=10,
            ha=side,
            va="center",
            rotation=turn,
            rotation_mode="anchor",
        )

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
    """Return the edges and variables to draw, with neighbours next to each other on the ring."""
    linked = nx.Graph()
    count = 0
    for cause, effect in edges.select("cause", "effect").head(MOST_EDGES).iter_rows():
        if len({*linked, cause, effect}) > MOST_VARIABLES:
            break
        linked.add_edge(cause, effect, weight=MOST_EDGES - count)
        count += 1
    # A walk along the strongest edges keeps those short.
    tree = nx.maximum_spanning_tree(linked)
    order: dict[str, None] = {}
    for name in sorted(tree, key=lambda name: (tree.degree[name], names.index(name))):
        order |= dict.fromkeys(nx.dfs_preorder_nodes(tree, name))
    return edges.head(count), list(order | dict.fromkeys(names))[:MOST_VARIABLES]


def _shortened(start: np.ndarray, bend: np.ndarray, end: np.ndarray, gap: float) -> Path:
    """Return a curve that stops short of the markers at its ends."""
    ends = [point + gap * (bend - point) / np.linalg.norm(bend - point) for point in (start, end)]
    return Path([ends[0], bend, ends[1]], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
