"""Scoring a model against the ground truth of a simulated world."""

import warnings

import numpy as np
import polars as pl

from elsewise import metrics
from elsewise.core.errors import ElsewiseError, ElsewiseWarning, listing
from elsewise.core.storage import PathLike
from elsewise.model.parts import unpack_graph
from elsewise.model.results import Result
from elsewise.model.world_model import WorldModel
from elsewise.workflows.fitting import load
from elsewise.worlds import Truth, read_truth


def score(model: WorldModel | PathLike, folder: PathLike) -> Result:
    """Score a model against the ground truth in `folder`, beside a trivial baseline."""
    model, truth = model if isinstance(model, WorldModel) else load(model), read_truth(folder)
    names = [*model.states, *model.controls]
    if differing := set(names) ^ set(truth.variables) or set(truth.states) - set(model.states):
        raise ElsewiseError(
            f"The model and {folder} differ in {listing(sorted(differing))}. Fit it on recordings "
            f"of that world, with --controls '{','.join(truth.controls)}'."
        )
    rows = _graph_scores(model, truth)
    if model._manifest.dynamics is not None:
        with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
            rows += _answer_scores(model, truth)
    schema = {"measure": pl.String, "value": pl.Float64, "baseline": pl.Float64}
    table = pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)
    note = "Baselines: selecting every edge, repeating the last value, and answering 'no change'."
    return Result(table, notes=(note,))


Row = tuple[str, float, float | None]


def _graph_scores(model: WorldModel, truth: Truth) -> list[Row]:
    graph, names = unpack_graph(model._arrays), [*model.states, *model.controls]
    causes, effects = ([names.index(n) for n in part] for part in (truth.variables, truth.states))
    true, everything = truth.adjacency, np.ones_like(truth.adjacency)

    def measures(scores: np.ndarray, selected: np.ndarray) -> dict[str, float]:
        chosen = metrics.precision_recall(true, selected)
        return {
            "graph_auprc": metrics.average_precision(true, scores),
            "graph_f1": chosen.f1,
            "graph_precision": chosen.precision,
            "graph_recall": chosen.recall,
            "graph_shd": float(metrics.structural_hamming_distance(true, selected)),
        }

    ours = measures(graph.score[causes][:, effects], graph.selected[causes][:, effects])
    baseline = measures(everything * 1.0, everything)
    return [(measure, ours[measure], baseline[measure]) for measure in ours]


def _answer_scores(model: WorldModel, truth: Truth) -> list[Row]:
    episodes = model._read(truth.data)
    check = model.check(episodes).table
    scale = model._manifest.scaling.scale[: len(check)]
    error, baseline = (
        metrics.rmse(check[c].to_numpy() / scale, 0 * scale) for c in ("error", "baseline_error")
    )
    rows: list[Row] = [
        ("forecast_error", error, baseline),
        ("forecast_coverage", float(check["coverage"].to_numpy().mean()), None),
    ]
    errors = []
    for true in truth.counterfactuals:
        question = true.question
        answer = model.whatif(episodes, question.start, steps=question.steps, do=question.do)
        errors.append(true.error(true.arrange(answer.table)))
    return rows + ([("whatif_error", float(np.mean(errors)), 1.0)] if errors else [])
