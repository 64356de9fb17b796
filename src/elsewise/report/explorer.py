"""The graph that a page lets one explore: each variable's place, parents, equation and response."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.graph import Graph, controllers_of
from elsewise.figures.layout import lay_out
from elsewise.figures.style import label
from elsewise.fitted.models import FittedWorld
from elsewise.report.plots import Plot, numbers
from elsewise.results.formulas import tabulate_formulas
from elsewise.results.tables import edge_table

_MOST_EDGES, _RESPONSES = 900, 3


def listed_edges(fitted: FittedWorld, graph: Graph) -> pl.DataFrame:
    """Return the selected and the used edges between different variables."""
    manifest = fitted.manifest
    edges = edge_table(graph, manifest.causes, controllers_of(manifest.controls), manifest.tracks)
    return edges.filter(pl.col("cause") != pl.col("effect"), pl.col("selected") | pl.col("used"))


def explorer(
    fitted: FittedWorld, edges: pl.DataFrame, marked: Collection[str] = ()
) -> dict[str, Any]:
    manifest, layout = fitted.manifest, fitted.manifest.layout
    hidden = manifest.causes[len(layout.variables) :]
    names = [*hidden, *layout.controls, *manifest.drawn_states]
    places, laws = lay_out(edges.head(_MOST_EDGES), names), controllers_of(manifest.controls)
    roles = dict.fromkeys(hidden, "hidden cause") | dict.fromkeys(layout.controls, "control")
    roles |= {own.output: "controller" for own in laws}
    equations, parents = defaultdict(list), defaultdict(list)
    formulas = (
        tabulate_formulas(manifest.formulas, layout, manifest.sensors)
        if manifest.formulas
        else None
    )
    if formulas is not None:
        for name, line in zip(formulas["variable"], formulas.to_text().split("\n"), strict=False):
            equations[name].append(line)
    for edge in edges.iter_rows(named=True):
        kind = edge["kind"] if edge["selected"] else "used, not selected"
        parents[edge["effect"]].append({"name": edge["cause"], "lag": edge["lag"], "kind": kind})
    responses = _responses(fitted, edges) if manifest.dynamics and not manifest.keypoints else {}
    captions, said = (
        {c.name: c.caption for c in layout.columns},
        {c.output: c.description for c in laws},
    )
    nodes = [
        {
            "name": name,
            "label": label(name, 22),
            "title": captions.get(name, name),
            "spot": places.spots[name],
            "role": roles.get(name, "state"),
            "looped": places.in_loop(name, name),
            "marked": name in marked,
            "law": said.get(name),
            "parents": parents[name],
            "equations": equations[name],
            "responses": responses.get(name, []),
        }
        for name in names
    ]
    arrows = [
        {
            "ends": (cause, effect),
            "kind": kind if selected else "used, not selected",
            "looped": kind != "unoriented" and places.in_loop(cause, effect),
            "curve": [numbers(own, 4) for own in places.curve(cause, effect).T],
        }
        for cause, effect, kind, selected in edges.head(_MOST_EDGES)[
            "cause", "effect", "kind", "selected"
        ].rows()
        if not (kind == "unoriented" and cause > effect)
    ]
    notes = formulas.notes if formulas is not None else ()
    return {"nodes": nodes, "arrows": arrows, "notes": notes}


def _responses(fitted: FittedWorld, edges: pl.DataFrame) -> dict[str, list[Plot]]:
    """Return each state's responses to its best supported parents, where the logs settle them."""
    from elsewise.queries.levers import unsettled
    from elsewise.queries.response import unit_steps

    system, layout = fitted.system(), fitted.manifest.layout
    scales = dict(zip(layout.variables, system.scaling.variables, strict=True))
    edges = edges.filter(
        "used",
        pl.col("cause").is_in([name for name, own in scales.items() if not own.categories]),
        pl.col("effect").is_in([name for name in layout.states if not scales[name].levels]),
    )
    pairs = edges.group_by("effect", maintain_order=True).head(_RESPONSES)["cause", "effect"].rows()
    doubted = any(own.excited is False or own.controller for own in system.controls)
    pairs = [own for own in pairs if not (doubted and unsettled(system, own[:1], (), own[1:]))]
    found = defaultdict(list)
    for (cause, effect), response in zip(pairs, unit_steps(system, pairs), strict=True):
        times = np.arange(len(response)) * (layout.period or 1)
        trace = {
            "label": "response",
            "look": "expected",
            "x": numbers(times),
            "y": numbers(response, 4),
        }
        title = f"After a unit step of {cause}"
        found[effect].append({"title": title, "across": layout.time_words, "traces": [trace]})
    return found
