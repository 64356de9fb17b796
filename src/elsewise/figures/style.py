"""One look for every figure, and the ways out of matplotlib."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from elsewise.core.storage import PathLike, atomic_file

INK, MUTED, FAINT = "#1f2933", "#7b8794", "#e4e7eb"
BLUE, ORANGE, GREEN, PURPLE = "#0b69b7", "#d95f02", "#14866d", "#8e5bb5"

_STYLE: dict[Any, Any] = {
    # A column named with dollar signs is text, not a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "elsewise",
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": MUTED,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


def render(draw: Callable[[], Figure], kind: str) -> bytes:
    """Draw a figure in the house style, and return it as png or svg."""
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        undated = {"Date": None} if kind == "svg" else None
        draw().savefig(picture, format=kind, dpi=130, metadata=undated)
    return picture.getvalue()


def save_figure(draw: Callable[[], Figure], path: PathLike) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(render(draw, Path(path).suffix.lower()[1:]))


def panels(count: int, labelled: bool = True) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels in a grid.

    Unless their axes are `labelled`, margins are fixed: measuring them doubles the time to draw.
    """
    columns = 1 if count == 1 else 2 if count in (2, 4) else 3
    rows = -(-count // columns)
    height = 0.8 + rows * (2.6 if columns < 3 else 1.9)
    with matplotlib.rc_context({"figure.constrained_layout.use": labelled}):
        figure = Figure(figsize=(10, height))
    if not labelled:
        left, top, bottom = 0.075, 1 - 0.7 / height, 0.6 / height
        figure.subplots_adjust(left, bottom, 0.98, top, 0.09 * columns, 0.2 + 0.08 * columns)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def finish(figure: Figure, grid: list[Axes], title: str) -> Figure:
    """Give panels one title, and one legend."""
    named = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in grid)
    keys = {name: handle for own in named for handle, name in own}
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=len(keys))
    figure.suptitle(title, x=0.01, ha="left", color=MUTED, fontsize=10)
    return figure


def whole_steps(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))


def notice(text: str) -> Figure:
    """Return a figure that says why there is nothing to draw."""
    figure = Figure(figsize=(10, 0.8))
    figure.text(0.5, 0.5, text, ha="center", va="center", color=MUTED, fontsize=11)
    return figure


def first_episode(table: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Return the rows of a table's first episode, and a title that names it."""
    first, count = table["episode"][0], table["episode"].n_unique()
    title = f"Episode {label(first, 60)}" + f" (the first of {count})" * (count > 1)
    return table.filter(episode=first), title


def label(name: str, most: int = 28) -> str:
    """Shorten a name to fit, and blank what XML cannot hold."""
    name = "".join(char if char.isprintable() else " " for char in name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"
