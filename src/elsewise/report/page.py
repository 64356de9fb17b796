"""The report: one HTML file with nothing to fetch."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.graph import Graph, Kind, controllers_of
from elsewise.core.split import Mask
from elsewise.figures.graph import MOST_VARIABLES
from elsewise.fitted.manifest import WorldManifest
from elsewise.fitted.models import FittedWorld
from elsewise.report.explorer import explorer, listed_edges
from elsewise.report.templates import fill, number
from elsewise.report.verdict import verdict
from elsewise.results.results import Report

if TYPE_CHECKING:
    from elsewise.report.exhibits import Curve

_MOST_LISTED = 300
# The plotting area of a response curve, in the units of its SVG.
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 214, 8, 88


def report_on(fitted: FittedWorld, recordings: Episodes) -> Report:
    """Return the report on any recordings. On the fitted ones, it is the fit's own."""
    known, episodes = fitted.seen.known(recordings), fitted.encode(recordings)
    unseen = fitted.seen.unseen(known, recordings.bounds)
    own = fitted.manifest.episodes
    if len(known) == own and ((known >= 0) & (known < own)).all():
        return make_report(fitted, recordings, episodes, unseen)
    manifest, warnings = fitted.manifest, episodes.warnings
    if not len(fitted.seen.keys):
        warnings += (
            "This model is from before fits kept note of their episodes. If any of these were "
            "among them, the forecasts' figures are too good.",
        )
    if dynamics := manifest.dynamics:
        from elsewise.diagnosis.explaining import changed_mechanisms, changed_warning
        from elsewise.queries.assessment import assess_recordings

        if not unseen.any():
            raise ElsewiseError(
                "The model was trained on all of these rows, so they cannot test it. Give new "
                "recordings, or all that were fitted."
            )
        system = fitted.system().blind if (known >= 0).any() else fitted.system()
        reference = dynamics.held_out
        found = assess_recordings(system, episodes, unseen, dynamics.slots - 1, reference.horizon)
        worse = np.array(found.worse_than(reference))
        warnings += changed_warning(changed_mechanisms(system, episodes, worse))
        dynamics = dynamics.model_copy(update={"held_out": found})
    update = {"dynamics": dynamics, "warnings": tuple(dict.fromkeys(manifest.warnings + warnings))}
    shown = replace(fitted, manifest=manifest.model_copy(update=update), build=lambda: fitted.parts)
    other = {"episodes": len(known), "rows": len(unseen), "fitted": int((known >= 0).sum())}
    return replace(make_report(shown, recordings, episodes, unseen, other), warnings=warnings)


def make_report(
    fitted: FittedWorld,
    recordings: Episodes,
    episodes: Episodes,
    unseen: Mask,
    other: dict[str, int] | None = None,
) -> Report:
    """`episodes` are the states of `recordings`. `other` counts any that are not the fit's."""
    manifest, graph, layout = fitted.manifest, fitted.graph, fitted.manifest.layout
    if manifest.keypoints:
        # Its dynamics read every edge, which the page says once.
        graph = replace(graph, used=graph.used & graph.selected)
    hidden = manifest.causes[len(layout.variables) :]
    controllers = controllers_of(manifest.controls)
    listed = listed_edges(fitted, graph)
    content: dict[str, Any] = {
        "model": manifest,
        "other": other,
        "controllers": controllers,
        "names": manifest.causes,
        "graph": explorer(fitted, listed),
        "matrix": _matrix(graph) if 6 < len(manifest.causes) <= MOST_VARIABLES else None,
        "edges": listed.head(_MOST_LISTED).to_dicts(),
        "edge_count": len(listed),
        "used_count": listed.filter(
            "used",
            ~pl.col("cause").is_in(hidden),
            ~pl.col("kind").is_in(["controller", "constraint"]),
        ).height,
        "trials": [],
        "rejected": [],
    }
    # Each section imports what it needs: that of a graph of columns needs no torch.
    if manifest.dynamics:
        content |= _dynamics_section(fitted, episodes, unseen, not other or bool(other["fitted"]))
    if manifest.perception:
        from elsewise.report.states import state_section

        content["learned"] = state_section(fitted.parts.observation, episodes)
    if manifest.tracks:
        from elsewise.report.tracks import track_section

        content["tracked"] = track_section(fitted.parts.observation)
    if manifest.keypoints:
        from elsewise.report.keypoints import object_section

        content["objects"] = object_section(fitted, recordings, episodes, unseen)
    if manifest.tested_hidden:
        from elsewise.report.causes import hidden_section

        content |= hidden_section(fitted, episodes)
    findings = verdict(manifest, graph, content["trials"])
    table = pl.DataFrame([vars(finding) for finding in findings])
    return Report(table, html=fill("report.html", content | {"verdict": findings}))


def _dynamics_section(
    fitted: FittedWorld, episodes: Episodes, unseen: Mask, blind: bool
) -> dict[str, Any]:
    from elsewise.report.exhibits import MOST_REJECTED, gather

    found = gather(fitted.system(), fitted.dynamics, episodes, unseen, blind)
    return {
        "curves": [_curve(curve, fitted.manifest, fitted.graph) for curve in found.curves],
        "forecasts": found.forecasts,
        "trials": found.trials,
        "rejected": found.rejected,
        "most_rejected": MOST_REJECTED,
    }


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


def _curve(curve: "Curve", manifest: WorldManifest, graph: Graph) -> dict[str, Any]:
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
