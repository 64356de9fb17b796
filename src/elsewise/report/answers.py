"""The pages of a what-if, a forecast, a plan, and of why a run went wrong."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.ndimage import maximum_filter1d

from elsewise.core.episodes import Episodes
from elsewise.diagnosis.explaining import explain, verdict
from elsewise.diagnosis.ranking import Diagnosis
from elsewise.fitted.models import FittedWorld
from elsewise.report.explorer import explorer, listed_edges
from elsewise.report.plots import Line, Plot, answer_plots, plot, recorded
from elsewise.report.templates import fill
from elsewise.results.design import Solution
from elsewise.results.results import Answer
from elsewise.training.devices import one_thread

_LISTED, _PLOTTED, _BEFORE, _SHOWN, _HELD = 12, 4, 500, 2000, 32


def answer_page(
    fitted: FittedWorld, answer: Answer, recordings: Episodes, changed: Sequence[str], asked: str
) -> str:
    """A plan for a recorded run comes after what went wrong in it."""
    table, episodes = answer.table, fitted.encode(recordings)
    replayed, planned = "recorded" in table.columns, isinstance(answer, Solution)
    label = "plan" if planned else "what-if" if replayed else "forecast"
    content: dict[str, Any] = {
        "heading": "What to do" if planned else "What if?" if replayed else "What comes next",
        "asked": asked,
        "episode": table["episode"][0],
        "episodes": table["episode"].n_unique(),
        "answer": answer,
        "reached": answer.reached if isinstance(answer, Solution) else None,
        "plots": answer_plots(table, episodes, label, changed),
        "warnings": answer.warnings,
        "causes": None,
    }
    if planned and replayed:
        episode = episodes.select([episodes.ids.index(content["episode"])])
        found, _, _, diagnosis = explain(fitted.system(), episode, 0, None)
        if diagnosis.roots:
            content |= {
                "heading": "What went wrong, and what to do",
                "causes": _causes(found, diagnosis),
            }
    return _page(fitted, content, content["causes"]["roots"] if content["causes"] else changed)


def why_page(
    fitted: FittedWorld, table: pl.DataFrame, warnings: Sequence[str], diagnosis: Diagnosis
) -> str:
    causes = _causes(table, diagnosis)
    content = {
        "heading": "What went wrong",
        "episode": diagnosis.evidence.readings.episodes.ids[0],
        "episodes": table["episode"].n_unique(),
        "answer": None,
        "warnings": warnings,
        "causes": causes | {"others": table.filter(rank=1).head(300).to_dicts()},
    }
    return _page(fitted, content, causes["roots"])


def _page(fitted: FittedWorld, content: dict[str, Any], marked: Collection[str]) -> str:
    graph = explorer(fitted, listed_edges(fitted, fitted.graph), marked)
    return fill("answer.html", content | {"graph": graph})


def _causes(table: pl.DataFrame, diagnosis: Diagnosis) -> dict[str, Any]:
    table = table.filter(episode=diagnosis.evidence.readings.episodes.ids[0])
    with one_thread():
        plots = _cause_plots(diagnosis)
    return {
        "verdict": verdict(diagnosis),
        "roots": table.filter(pl.col("kind") != "none")["variable"].to_list(),
        "rows": table.head(_LISTED).to_dicts(),
        "plots": plots,
        "others": [],
    }


def _cause_plots(diagnosis: Diagnosis) -> list[Plot]:
    """The target without the first root, and each root beside what its mechanism expected."""
    evidence, ranked = diagnosis.evidence, np.argsort(-diagnosis.scores, kind="stable").tolist()
    episode, scale = evidence.readings.episodes, evidence.readings.system.scaling.scale
    names, first, plots = episode.layout.variables, diagnosis.first, []
    span = first - _BEFORE, first + _SHOWN
    if (new := diagnosis.forerunner) is not None:
        onset = diagnosis.newcomers[new]
        lines = recorded(episode, new, onset - _BEFORE, onset + _SHOWN)
        plots.append(plot(episode, new, lines, onset))
    if diagnosis.effects and (target := diagnosis.target) is not None and diagnosis.roots:
        effect = diagnosis.effects.each[ranked[0]] * scale[target]
        steps = first + np.arange(len(effect))
        restored = episode.layout.columns[target].wrap(episode.values[steps, target] - effect)
        line = Line(f"with {names[ranked[0]]} restored", "changed", steps, restored)
        lines = [*recorded(episode, names[target], *span), line]
        plots.append(plot(episode, names[target], lines, first))
    for k in ranked[: max(min(len(diagnosis.roots), _PLOTTED), 1)]:
        mark = diagnosis.roots[k].onset if k in diagnosis.roots else None
        [line] = recorded(episode, names[k], *span)
        if k != diagnosis.target or not plots:
            plots.append(plot(episode, names[k], [line], mark))
        # Wide windows end only every so often.
        lately = maximum_filter1d(
            evidence.deviates[:, k], 2 * _HELD + 1, origin=_HELD, mode="constant"
        )
        evidence_line = Line("evidence", "expected", line.steps, lately[line.steps])
        ends = line.steps[[0, -1]]
        bar = Line("threshold", "baseline", ends, np.full(2, evidence.threshold))
        title = {"title": f"{names[k]}: how far its mechanism strays, in deviations"}
        plots.append(plot(episode, names[k], [evidence_line, bar], mark) | title)
    return plots
