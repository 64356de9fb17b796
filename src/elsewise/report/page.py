"""The report: one HTML file with no scripts and nothing to fetch."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.graph import Graph, Kind
from elsewise.figures.graph import MOST_VARIABLES, draw_graph
from elsewise.figures.hidden import draw_context, draw_parameters
from elsewise.figures.timeline import draw_timeline
from elsewise.figures.trajectories import draw_answer, draw_held_out
from elsewise.fitted.manifest import WorldManifest
from elsewise.model.tables import edge_table
from elsewise.model.world import WorldModel
from elsewise.report.causes import MOST_EACH, gather_examples
from elsewise.report.exhibits import Curve, ReportData
from elsewise.report.states import state_section
from elsewise.report.templates import drawn, fill, number
from elsewise.report.verdict import verdict
from elsewise.storage.codecs import unpack_graph
from elsewise.storage.folder import Arrays

_MOST_LISTED = 300
# The plotting area of a response curve, in the units of its SVG.
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 214, 8, 88


def render_report(
    manifest: WorldManifest,
    arrays: Arrays,
    exhibits: ReportData | None,
    episodes: Episodes | None,
    objects: dict[str, Any] | None = None,
) -> str:
    layout, graph = manifest.layout, unpack_graph(arrays)
    if manifest.keypoints:
        # Its dynamics read every edge, which the page says once.
        graph = replace(graph, used=graph.used & graph.selected)
    hidden = manifest.causes[len(layout.variables) :]
    edges = edge_table(graph, manifest.causes)
    listed = edges.filter(pl.col("cause") != pl.col("effect"), pl.col("selected") | pl.col("used"))
    content: dict[str, Any] = {
        "model": manifest,
        "names": manifest.causes,
        "verdict": verdict(manifest, graph, exhibits.trials if exhibits else []),
        "graph": drawn(lambda: draw_graph(edges, layout.states, layout.controls, hidden)),
        "matrix": _matrix(graph) if 6 < len(manifest.causes) <= MOST_VARIABLES else None,
        "edges": listed.head(_MOST_LISTED).to_dicts(),
        "edge_count": len(listed),
        "used_count": listed.filter("used", ~pl.col("cause").is_in(hidden)).height,
        "curves": [],
        "forecasts": None,
        "trials": [],
        "objects": objects,
        "learned": manifest.perception and state_section(manifest, manifest.perception, arrays),
    }
    if exhibits is not None:
        content |= {
            "curves": [_curve(curve, manifest, graph) for curve in exhibits.curves],
            "forecasts": drawn(lambda: draw_held_out(exhibits.forecasts, exhibits.recorded)),
            "trials": exhibits.trials,
        }
        if exhibits.trials:
            content["whatif"] = drawn(lambda: draw_answer(exhibits.trials[0].reply.table))
    if manifest.hidden is not None and episodes is not None:
        content |= _hidden_section(WorldModel(manifest, arrays), episodes)
    return fill("report.html", content)


def _hidden_section(model: WorldModel, episodes: Episodes) -> dict[str, Any]:
    examples, pictures = gather_examples(model, episodes), {}
    if model._hidden.parameters:
        pictures["parameters"] = drawn(lambda: draw_parameters(examples.parameters))
    if model._hidden.context:
        pictures["context"] = drawn(lambda: draw_context(examples.smoothed, examples.online))
    if (timeline := examples.timeline) is not None:
        pictures["timeline"] = drawn(lambda: draw_timeline(timeline))
    if trial := examples.trial:
        pictures["borrowed"] = drawn(lambda: draw_answer(trial.reply.table))
    return {"examples": examples, "pictures": pictures, "most_each": MOST_EACH}


def _matrix(graph: Graph) -> list[list[dict[str, Any] | None]]:
    """Return a cell per cause and effect: its kind, lag and depth of colour."""
    across = graph.across
    depth = 0.3 + 0.7 * (graph.score / graph.score[across].max(initial=1.0)).clip(max=1) ** 0.5

    def cell(edge: tuple[int, int]) -> dict[str, Any] | None:
        if not across[edge]:
            return {"kind": "own", "lag": "", "depth": 1}
        if graph.selected[edge]:
            kind = Kind(graph.kind[edge]).label
            return {"kind": kind, "lag": graph.lag[edge], "depth": round(depth[edge], 2)}
        if graph.used[edge]:
            return {"kind": "used", "lag": graph.lag[edge], "depth": 1}
        if graph.kind[edge] == Kind.SHARED_CAUSE:
            return {"kind": "shared-cause", "lag": "·", "depth": 1}
        return None

    causes, effects = map(range, across.shape)
    return [[cell((cause, effect)) for effect in effects] for cause in causes]


def _curve(curve: Curve, manifest: WorldManifest, graph: Graph) -> dict[str, Any]:
    """Return a response curve as SVG coordinates and labels."""
    low, high = curve.response.min(), curve.response.max()
    xs = np.linspace(_LEFT, _RIGHT, len(curve.levels))
    ys = _BOTTOM - (curve.response - low) / (high - low or 1) * (_BOTTOM - _TOP)

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))

    column, edge = manifest.layout.columns[curve.cause], (curve.cause, curve.effect)
    ends = column.categories or [number(level) for level in curve.levels]
    return {
        "cause": column.caption,
        "effect": manifest.layout.columns[curve.effect].caption,
        "lag": graph.lag[edge],
        "selected": graph.selected[edge],
        "line": points(xs, ys[1]),
        "band": points(np.r_[xs, xs[::-1]], np.r_[ys[0], ys[2, ::-1]]),
        "x": (ends[0], ends[-1]),
        "y": (number(low, "+"), number(high, "+")),
    }
