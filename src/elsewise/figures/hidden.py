"""Hidden causes as pictures: the parameters of each episode, and the context of each row."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from elsewise.core.errors import counted
from elsewise.core.estimator import NORMAL_90
from elsewise.figures.style import (
    ORANGE,
    PURPLE,
    finish,
    first_episode,
    label,
    notice,
    panels,
    whole_steps,
)

_MOST_NAMED, _MOST_DRAWN, _MOST_STEPS = 12, 150, 2000


def draw_parameters(table: pl.DataFrame) -> Figure:
    """Rank the episodes by each parameter. Of many, only the two at the ends are named."""
    names = _causes(table)
    if not names or table.is_empty():
        return notice("No hidden parameter")
    ranks = np.linspace(0, len(table) - 1, min(len(table), _MOST_DRAWN)).round().astype(int)
    few = len(table) <= _MOST_NAMED
    named = ranks if few else ranks[[0, -1]]
    figure, grid = panels(len(names))
    for axes, name in zip(grid, names, strict=True):
        ranked = table.sort(name, maintain_order=True)
        drawn, size = ranked[ranks], 5 if len(table) <= 40 else 2
        axes.plot(ranks, drawn[name], "o", color=PURPLE, markersize=size, label="estimate")
        if f"sd_{name}" in table:
            axes.vlines(ranks, *_ends(drawn, name), PURPLE, alpha=0.3, label="90% band")
        ids = [label(episode, 14 if few else 10) for episode in ranked["episode"].gather(named)]
        if not few:
            axes.set_xticks(named, [f"episode {episode}" for episode in ids])
            for tick, side in zip(axes.get_xticklabels(), ("left", "right"), strict=True):
                tick.set(ha=side)
        elif max(map(len, ids)) > 3:
            axes.set_xticks(named, ids, rotation=45, ha="right", rotation_mode="anchor")
        else:
            axes.set_xticks(named, ids)
        axes.set_title(name)
    title = f"{counted(len(table), 'episode')}, ranked by each parameter"
    title += f"; {len(ranks)} evenly spaced ranks are drawn" * (len(ranks) < len(table))
    return finish(figure, grid, title)


def draw_context(table: pl.DataFrame, online: pl.DataFrame | None = None) -> Figure:
    """Draw the first episode's context, and over it any `online` estimate of the same rows."""
    names = _causes(table)
    if not names or table.is_empty():
        return notice("No hidden context")
    rows, title = first_episode(table)
    every = -(-len(rows) // _MOST_STEPS)
    rows, marker = rows.gather_every(every), "o" if len(rows) == 1 else ""
    figure, grid = panels(len(names))
    for axes, name in zip(grid, names, strict=True):
        if online is not None:
            early = first_episode(online)[0].gather_every(every)
            axes.plot(early["step"], early[name], color=ORANGE, linewidth=0.9, label="online")
        kind = "estimate" if online is None else "smoothed"
        axes.plot(rows["step"], rows[name], color=PURPLE, linewidth=1.4, marker=marker, label=kind)
        if f"sd_{name}" in table:
            band = _ends(rows, name)
            axes.fill_between(rows["step"], *band, color=PURPLE, alpha=0.2, lw=0, label="90% band")
        whole_steps(axes)
        axes.set_title(name)
    return finish(figure, grid, f"{title}, by step")


def _causes(table: pl.DataFrame) -> list[str]:
    return table.drop("episode", "step", pl.selectors.starts_with("sd_"), strict=False).columns


def _ends(table: pl.DataFrame, name: str) -> tuple[pl.Series, pl.Series]:
    reach = NORMAL_90 * table[f"sd_{name}"]
    return table[name] - reach, table[name] + reach
