"""A check as a picture: each state's forecast error beside the trivial baseline's."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from elsewise.figures.style import BLUE, MUTED, ORANGE, label

_MOST_STATES = 60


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
