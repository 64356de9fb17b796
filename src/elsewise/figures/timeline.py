"""Local graphs as a picture: when each edge is open over one episode."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import networkx as nx
import numpy as np
import polars as pl
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from elsewise.core.errors import counted
from elsewise.figures.style import (
    BLUE,
    FAINT,
    INK,
    MUTED,
    PURPLE,
    first_episode,
    label,
    notice,
    whole_steps,
)

MOST_ROWS = 40
# More columns than this would let an edge that opens for one step fall between two pixels.
_MOST_COLUMNS = 400
_LIST_LENGTH, _ROOMY = 36, 16
_HIDDEN = re.compile(r"(parameter|context)_\d+")
# The weakest open edge still gets this much colour.
_PALEST = 0.2
_UNKNOWN = "#fdf0d5"


@dataclass(frozen=True)
class _Row:
    """Edges that share a line, which is coloured where any of them is open."""

    edges: list[tuple[str, str]]
    hidden: bool
    switches: bool
    together: bool = True


def draw_timeline(table: pl.DataFrame) -> Figure:
    """Draw the first episode's edges between different variables. One step is drawn as a matrix."""
    if table.is_empty():
        return notice("No edge is open")
    table, title = first_episode(table)
    steps, states = table["step"].unique().sort(), set(table["effect"])
    names = pl.concat([table["cause"], table["effect"]]).unique(maintain_order=True).to_list()
    hidden = {name for name in names if _HIDDEN.fullmatch(name)} - states
    table = table.filter(pl.col("cause") != pl.col("effect"))
    if table.is_empty():
        return notice(f"{title}: no edge between different variables is open")
    if len(steps) == 1:
        return _draw_step(table, names, hidden, f"{title}: the edges open at step {steps[0]}")

    rows = _rows(table, names, hidden, len(steps))
    title += ": when edges are open, darker where stronger than at other steps"
    width = -(-(steps[-1] + 1 - steps[0]) // _MOST_COLUMNS)
    strength = _strengths(table, rows, steps, width)
    peaks = np.nanmax(strength, axis=1)
    if len(rows) > MOST_ROWS:
        order = np.lexsort((-peaks, [not row.hidden for row in rows]))
        left_out, kept = (
            sum(len(rows[k].edges) for k in order[MOST_ROWS:]),
            sorted(order[:MOST_ROWS]),
        )
        rows, strength, peaks = [rows[k] for k in kept], strength[kept], peaks[kept]
        title += f"; {counted(left_out, 'weaker edge')} not shown"
    colours = [PURPLE if row.hidden else BLUE if row.switches else MUTED for row in rows]
    picture = _shaded(strength / (peaks[:, None] + 1e-300), colours)
    # Where a step follows an empty cell or a pause, there is no graph.
    unknown = np.setdiff1d(np.arange(strength.shape[1]), (steps - steps[0]) // width)
    picture[:, unknown] = to_rgb(_UNKNOWN)

    figure = Figure(figsize=(10, 1.1 + 0.22 * len(rows)))
    axes = figure.add_subplot()
    left = steps[0] - 0.5
    extent = (left, left + width * strength.shape[1], len(rows) - 0.5, -0.5)
    axes.imshow(picture, aspect="auto", interpolation="none", extent=extent)
    whole_steps(axes)
    axes.set_xlabel("step" + "; yellow columns lack complete rows" * bool(len(unknown)))
    _name_rows(axes, [_describe(row, names) for row in rows], [row.hidden for row in rows])
    right = axes.secondary_yaxis("right", ylabel="peak" + " strength" * (len(rows) > 3))
    right.set_yticks(range(len(rows)), [f"{peak:.2g}" for peak in peaks], fontsize=8)
    right.tick_params(length=0)
    figure.suptitle(title, x=0.01, ha="left", color=MUTED, fontsize=10)
    return figure


def _rows(table: pl.DataFrame, names: list[str], hidden: set[str], n_steps: int) -> list[_Row]:
    """Merge edges with the same open steps. Those that switch come first, hidden causes leading."""
    alike: dict[tuple[bytes, str | None], nx.DiGraph] = defaultdict(nx.DiGraph)
    steady: dict[str, list[tuple[str, str]]] = defaultdict(list)
    by_edge = table.sort("step", maintain_order=True).group_by(
        "cause", "effect", maintain_order=True
    )
    edges = by_edge.agg("step")
    for cause, effect, steps in zip(*edges, strict=True):
        if len(steps) == n_steps:
            steady[cause].append((cause, effect))
        else:
            owner = cause if cause in hidden else None
            alike[steps.to_numpy().tobytes(), owner].add_edge(cause, effect)
    # Edges that share no variable open together only by chance.
    rows = [
        _Row(list(graph.subgraph(part).edges), owner is not None, True)
        for (_, owner), graph in alike.items()
        for part in nx.weakly_connected_components(graph)
    ]
    if len(rows) > _ROOMY:
        rows = _one_per_hidden_cause(rows)
    rows += [_Row(steady.pop(cause), True, False) for cause in hidden & steady.keys()]
    if len(rows) + len(steady) <= _ROOMY or not rows:
        rows += [_Row(own, False, False) for own in steady.values()]
    elif steady:
        rows.append(_Row([edge for own in steady.values() for edge in own], False, False))

    leading = sorted(hidden, key=lambda name: (name.startswith("context"), len(name), name))

    def place(row: _Row) -> tuple[bool, int, list[int]]:
        lead = leading.index(row.edges[0][0]) if row.hidden else len(leading)
        involved = sorted({names.index(name) for edge in row.edges for name in edge})
        return not row.switches, lead, involved

    return sorted(rows, key=place)


def _one_per_hidden_cause(rows: list[_Row]) -> list[_Row]:
    by_cause: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        if row.hidden:
            by_cause[row.edges[0][0]].append(row)
    return [row for row in rows if not row.hidden] + [
        _Row([edge for row in own for edge in row.edges], True, True, together=len(own) == 1)
        for own in by_cause.values()
    ]


def _strengths(
    table: pl.DataFrame, rows: list[_Row], steps: pl.Series, width: int
) -> Float[np.ndarray, "row column"]:
    """Return the strongest edge of each row in each `width` steps, and NaN where all are closed."""
    owners = pl.DataFrame(
        [(*edge, k) for k, row in enumerate(rows) for edge in row.edges],
        schema=["cause", "effect", "row"],
        orient="row",
    )
    cells = (
        table.join(owners, on=["cause", "effect"])
        .group_by("row", column=(pl.col("step") - steps[0]) // width)
        .agg(pl.col("strength").max())
    )
    strength = np.full((len(rows), (steps[-1] - steps[0]) // width + 1), np.nan)
    strength[cells["row"], cells["column"]] = cells["strength"]
    return strength


def _describe(row: _Row, names: list[str]) -> str:
    causes, effects = (sorted(set(side), key=names.index) for side in zip(*row.edges, strict=True))
    if not row.switches and len(causes) > 1:
        return f"{counted(len(row.edges), 'other edge')}, always open"
    text = f"{_listed(causes)} → {'any of ' * (not row.together)}{_listed(effects)}"
    return text + f" ({len(row.edges)} edges)" * (len(row.edges) < len(causes) * len(effects))


def _listed(names: list[str]) -> str:
    names = [label(name, 22) for name in names]
    count = max(1, int((np.cumsum([len(name) + 2 for name in names]) <= _LIST_LENGTH + 2).sum()))
    return ", ".join(names[:count]) + f" +{len(names) - count}" * (count < len(names))


def _draw_step(table: pl.DataFrame, names: list[str], hidden: set[str], title: str) -> Figure:
    causes, effects = (sorted(set(table[side]), key=names.index) for side in ("cause", "effect"))
    strength = np.full((len(causes), len(effects)), np.nan)
    for cause, effect, size in table.select("cause", "effect", "strength").iter_rows():
        strength[causes.index(cause), effects.index(effect)] = size
    marked, peak = [cause in hidden for cause in causes], np.nanmax(strength)
    picture = _shaded(strength / (peak + 1e-300), [PURPLE if own else BLUE for own in marked])
    size = np.clip([3 + 0.3 * len(effects), 2 + 0.24 * len(causes)], [7, 3], 20)
    figure = Figure(figsize=tuple(size))
    axes = figure.add_subplot(xlabel=f"effect; the darkest has strength {peak:.2g}", ylabel="cause")
    axes.imshow(picture, aspect="auto", interpolation="none")
    axes.set_xticks(range(len(effects)), map(label, effects), rotation=90, color=INK)
    axes.vlines(np.arange(len(effects)) + 0.5, -0.5, len(causes) - 0.5, FAINT, linewidth=0.8)
    _name_rows(axes, [label(cause) for cause in causes], marked)
    figure.suptitle(title, x=0.01, ha="left", color=MUTED, fontsize=10)
    return figure


def _shaded(
    share: Float[np.ndarray, "row column"], colours: Collection[str]
) -> Float[np.ndarray, "row column 3"]:
    depth = np.nan_to_num(_PALEST + (1 - _PALEST) * np.sqrt(share))
    return 1 - depth[..., None] * (1 - np.array([to_rgb(colour) for colour in colours])[:, None])


def _name_rows(axes: Axes, texts: list[str], hidden: list[bool]) -> None:
    axes.set_yticks(range(len(texts)), texts, fontsize=8)
    axes.tick_params(axis="y", length=0)
    for tick, marked in zip(axes.get_yticklabels(), hidden, strict=True):
        tick.set(color=PURPLE if marked else INK, fontweight="bold" if marked else "normal")
    axes.hlines(np.arange(len(texts)) - 0.5, *axes.get_xlim(), FAINT, linewidth=0.8)
