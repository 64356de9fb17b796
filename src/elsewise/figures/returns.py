"""A planner's returns, and its first episode's context beside the true one."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from elsewise.figures.style import BLUE, INK, MUTED, ORANGE, PURPLE, label, panels, whole_steps

_MOST_CONTEXTS = 5


def draw_returns(
    title: str,
    returns: Mapping[str, Sequence[float]],
    logged: float | None,
    contexts: Mapping[str, np.ndarray],
) -> Figure:
    """`contexts` are (time, context), by label: any of true, online and hindsight."""
    count = min(_MOST_CONTEXTS, next(iter(contexts.values())).shape[1]) if contexts else 0
    figure, (first, *others) = panels(1 + count)
    for place, (values, colour) in enumerate(zip(returns.values(), (BLUE, MUTED), strict=True)):
        spread = np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
        first.plot(place + spread, values, "o", color=colour, markersize=3, alpha=0.7)
        first.hlines(np.mean(values), place - 0.3, place + 0.3, colour)
    first.set(title="return of each episode", xlim=(-0.6, 1.6))
    first.set_xticks(range(len(returns)), list(returns))
    if logged is not None:
        first.axhline(logged, color=INK, linestyle="--", linewidth=0.8, label="the logs' mean")
    colours = {"true": INK, "online": ORANGE, "hindsight": PURPLE}
    for column, axes in enumerate(others):
        for name, series in contexts.items():
            axes.plot(series[:, column], color=colours[name], linewidth=1, label=name)
        axes.set_title(f"context {column} in the first episode, by step")
        whole_steps(axes)
    keys = {
        name: handle
        for axes in (first, *others)
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if keys:
        figure.legend(keys.values(), keys, loc="outside lower center", ncols=len(keys))
    figure.suptitle(label(title, 80), x=0.01, ha="left", color=MUTED, fontsize=10)
    return figure
