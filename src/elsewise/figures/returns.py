"""A planner's returns, and its first episode's context beside the true one."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from elsewise.figures.style import (
    BLUE,
    INK,
    ORANGE,
    PURPLE,
    finish,
    label,
    panels,
    whole_steps,
)

_MOST_CONTEXTS = 5


def draw_returns(
    title: str,
    returns: Sequence[float],
    logged: float | None,
    contexts: Mapping[str, np.ndarray],
) -> Figure:
    """`contexts` are (time, context), by label: any of true, online and hindsight."""
    count = min(_MOST_CONTEXTS, next(iter(contexts.values())).shape[1]) if contexts else 0
    figure, (first, *others) = panels(1 + count)
    first.plot(returns, "o", color=BLUE, markersize=3)
    first.axhline(float(np.mean(returns)), color=BLUE, linewidth=1, label="the planner's mean")
    first.set_title("return, by episode")
    whole_steps(first)
    if logged is not None:
        first.axhline(logged, color=INK, linestyle="--", linewidth=0.8, label="the logs' mean")
    colours = {"true": INK, "online": ORANGE, "hindsight": PURPLE}
    for column, axes in enumerate(others):
        for name, series in contexts.items():
            axes.plot(series[:, column], color=colours[name], linewidth=1, label=name)
        axes.set_title(f"context {column} in the first episode, by step")
        whole_steps(axes)
    return finish(figure, [first, *others], label(title, 120))
