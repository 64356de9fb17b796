"""Scoring a model against the ground truth of a simulated world."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, ElsewiseWarning, counted, listing
from elsewise.core.storage import PathLike
from elsewise.model.actions import ActionModel
from elsewise.model.asking import read_states
from elsewise.model.loading import load_world, opened
from elsewise.model.stored import inputs_for
from elsewise.model.world import WorldModel
from elsewise.results.results import Result, check_out, deliver
from elsewise.sim import metrics
from elsewise.sim.scoring import causes as cause_scoring
from elsewise.sim.scoring import states as state_scoring
from elsewise.sim.scoring.actions import score_actions
from elsewise.sim.scoring.videos import score_experiments
from elsewise.sim.worlds import Truth, holds_experiments, read_truth

Row = tuple[str, float, float | None]


def score(
    model: WorldModel | ActionModel | PathLike, folder: PathLike, *, out: PathLike | None = None
) -> Result:
    """Score a model against a world's ground truth, beside a trivial baseline.

    Args:
        model: A world model or a model of actions, or its folder.
        folder: A folder from simulate, or one with data.csv and truth.csv (cause, effect).
        out: Write csv, tsv, parquet or json.
    """
    found = opened(model)
    check_out(Result, out, inputs := inputs_for(found, folder))
    if isinstance(found, ActionModel):
        rows, notes, read = score_actions(found, folder)
        return deliver(_scores(rows, notes), inputs_for(found, folder, read), out)
    world = load_world(found if isinstance(found, WorldModel) else model)
    return deliver(_score_world(world, folder), inputs, out)


def _score_world(model: WorldModel, folder: PathLike) -> Result:
    fitted = model.fitted
    _check_pairing(fitted.manifest.keypoints is not None, folder)
    if fitted.manifest.keypoints:
        from elsewise.queries.keypoint_runs import KeypointPredictor

        tracker: Any = fitted.parts.observation
        predictor = KeypointPredictor.of(fitted.system()) if fitted.manifest.dynamics else None
        return score_experiments(tracker, predictor, folder)
    truth = read_truth(folder)
    judge = _score_columns if truth.values is None else _score_learned
    return _scores(*judge(model, truth, folder))


def _scores(rows: list[Row], notes: tuple[str, ...]) -> Result:
    schema = {"measure": pl.String, "value": pl.Float64, "baseline": pl.Float64}
    return Result(pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None), notes=notes)


def _check_pairing(keypoints: bool, folder: PathLike) -> None:
    paired = holds_experiments(folder)
    if paired and not keypoints:
        raise ElsewiseError(
            f"{folder} holds paired experiments, and the model has no keypoints. "
            "Fit it on such experiments with `perception='keypoints'`."
        )
    if keypoints and not paired:
        raise ElsewiseError(
            f"The model has keypoints, and {folder} holds no experiments to score them on: folders "
            "with ab/ and cd/ in them. Make some with `elsewise simulate blocktower --out DIR`."
        )


def _score_columns(
    model: WorldModel, truth: Truth, folder: PathLike
) -> tuple[list[Row], tuple[str, ...]]:
    if model.fitted.manifest.perception is not None:
        raise ElsewiseError(
            f"The model learned its states, but {folder} records them as columns. "
            "Fit it on recordings of that world without `states`."
        )
    names = [*model.states, *model.controls]
    if differing := set(names) ^ set(truth.variables) or set(truth.states) - set(model.states):
        raise _mismatch(differing, truth, folder)
    rows = _graph_scores(model, truth)
    notes = [
        "Baselines: selecting every edge, repeating the last value, and answering 'no change'."
    ]
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        if truth.causes is not None:
            more, remarks = _score_causes(model, truth, folder)
            rows, notes = rows + more, notes + remarks
        if model.fitted.manifest.dynamics is not None:
            rows += _answer_scores(model, truth)
    return rows, tuple(notes)


def _score_causes(model: WorldModel, truth: Truth, folder: PathLike) -> tuple[list[Row], list[str]]:
    assert truth.causes is not None
    if model.fitted.manifest.hidden is None:
        return [], [f"{folder} has hidden causes, and the model none. Try fit `parameters`."]
    if (count := len(truth.causes.parameter_values)) < cause_scoring.LEAST_EPISODES:
        raise ElsewiseError(
            f"{folder} has {counted(count, 'episode')}, and scoring hidden causes needs "
            f"{cause_scoring.LEAST_EPISODES}. Simulate more with `episodes`."
        )
    ours, partners = cause_scoring.cause_scores(model, truth, read_states(model.fitted, truth.data))
    trivial = cause_scoring.trivial_scores(truth)
    pairs = (f"{name} {next(iter(partners[name]), 'none')}" for name in truth.causes.parameters)
    return [(measure, ours[measure], trivial[measure]) for measure in ours], [
        f"Matched parameters: {', '.join(pairs)}.",
        "The baseline for parameters and context is those of another episode.",
    ]


def _score_learned(
    model: WorldModel, truth: Truth, folder: PathLike
) -> tuple[list[Row], tuple[str, ...]]:
    if model.fitted.manifest.perception is None:
        raise ElsewiseError(
            f"{folder} hides its states, and the model learned none. "
            f"Fit it with `states={len(truth.states)}`."
        )
    if differing := set(model.controls) ^ set(truth.controls):
        raise _mismatch(differing, truth, folder)
    if len(state_scoring.true_values(truth)) < 2:
        raise ElsewiseError(
            f"{folder} has one episode, and each is scored by a regression on the others. "
            "Simulate more with `episodes`."
        )
    with warnings.catch_warnings(action="ignore", category=ElsewiseWarning):
        learned = state_scoring.arrange_states(model.encode(truth.data).table, model.states, truth)
        ours = state_scoring.state_scores(truth, learned, model.states, model.graph(all=True).table)
        trivial = state_scoring.trivial_scores(truth, learned)
        rows: list[Row] = [(measure, ours[measure], trivial[measure]) for measure in ours]
        if model.fitted.manifest.dynamics is not None:
            rows += _forecast_scores(model, truth.data)
            responses = state_scoring.response_scores(model, truth, learned)
            rows += [(measure, value, 0.0) for measure, value in responses.items()]
    matching = state_scoring.match(truth, learned)
    pairs = (
        f"{name} {model.states[partner]} ({size:+.2f})" if partner >= 0 else f"{name} none"
        for name, partner, size in zip(
            truth.states, matching.learned, matching.correlation, strict=True
        )
    )
    return rows, (
        f"Matched states, with their correlations: {', '.join(pairs)}.",
        "Graph measures count self-edges, except the cross ones. They take the model's own "
        "selection, unless given each state's true parent count.",
        "Baselines: another episode's states, self-edges alone, repeating the last value, and "
        "answering 'no change'.",
    )


def _mismatch(differing: set[str], truth: Truth, folder: PathLike) -> ElsewiseError:
    return ElsewiseError(
        f"The model and {folder} differ in {listing(sorted(differing))}. Fit it on recordings "
        f"of that world, with `controls='{','.join(truth.controls)}'`."
    )


def _graph_scores(model: WorldModel, truth: Truth) -> list[Row]:
    graph, names = model.fitted.graph, [*model.states, *model.controls]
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


def _forecast_scores(model: WorldModel, data: Episodes | Path) -> list[Row]:
    check = model.check(data).table
    scale = model.fitted.manifest.scaling.scale[: len(check)]
    error, baseline = (
        metrics.rmse(check[c].to_numpy() / scale, 0 * scale) for c in ("error", "baseline_error")
    )
    return [
        ("forecast_error", error, baseline),
        ("forecast_coverage", float(check["coverage"].to_numpy().mean()), None),
    ]


def _answer_scores(model: WorldModel, truth: Truth) -> list[Row]:
    episodes = read_states(model.fitted, truth.data)
    rows = _forecast_scores(model, episodes)
    errors = defaultdict(list)
    for true in truth.counterfactuals:
        error = cause_scoring.whatif_error(model, episodes, true, true.question.do)
        errors["whatif_error"].append(error)
        if truth.causes is not None:
            errors[f"whatif_error {'states' if true.forced.any() else 'controls'}"].append(error)
    return rows + [(measure, float(np.mean(values)), 1.0) for measure, values in errors.items()]
