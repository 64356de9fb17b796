"""The likeliest root causes as bars."""

import polars as pl
from matplotlib.figure import Figure

from elsewise.figures.style import MUTED, ORANGE, first_episode, label

_MOST_BARS = 12


def draw_root_causes(table: pl.DataFrame) -> Figure:
    table, title = first_episode(table)
    table = table.head(_MOST_BARS)
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(table)))
    axes, rooted = figure.add_subplot(), table["kind"] != "none"
    bars = axes.barh(
        range(len(table)),
        table["score"],
        color=[ORANGE if own else MUTED for own in rooted],
        tick_label=[label(name) for name in table["variable"]],
    )
    found = table["kind", "onset"].rows()
    said = [f"{kind}, from step {onset}" * (kind != "none") for kind, onset in found]
    axes.bar_label(bars, said, padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.3)
    axes.set(title=title, xlabel="evidence that the mechanism changed first")
    return figure
