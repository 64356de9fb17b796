"""Scores of learned states and their graph, on a world that hides its true states.

All but the responses take plain arrays and tables, so any method can be scored alike.
"""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import polars as pl
from jaxtyping import Float

from elsewise.core.errors import ElsewiseError
from elsewise.model.world import WorldModel
from elsewise.sim import metrics
from elsewise.sim.metrics.graphs import Adjacency, EdgeScores
from elsewise.sim.worlds import Response, Truth

Learned = Float[np.ndarray, "episode time learned"]
Scores = dict[str, float]


def arrange_states(table: pl.DataFrame, names: Sequence[str], truth: Truth) -> Learned:
    """Lay out the table of `encode` like the true values."""
    episodes, steps, _ = true_values(truth).shape
    table = table.with_columns(pl.col("episode").cast(pl.Int64, strict=False))
    table = table.drop_nulls().drop_nans().sort("episode", "step")
    expected = np.indices((episodes, steps)).reshape(2, -1).T
    if not np.array_equal(table["episode", "step"].to_numpy(), expected):
        raise ElsewiseError(
            f"The truth has {episodes} episodes of {steps} steps, numbered from 0, and the "
            f"recordings in {truth.data} do not. Run `elsewise simulate` again."
        )
    return table.select(names).to_numpy().astype(float).reshape(episodes, steps, -1)


def true_values(truth: Truth) -> Float[np.ndarray, "episode time state"]:
    assert truth.values is not None
    return truth.values


def match(truth: Truth, learned: Learned) -> metrics.Matching:
    return metrics.match_states(_rows(true_values(truth)), _rows(learned))


def state_scores(
    truth: Truth, learned: Learned, names: Sequence[str], edges: pl.DataFrame
) -> Scores:
    """Score states called `names`, and their `edges` (cause, effect, score, selected).

    Each true state takes the edges of its matched state. Edges of other states are left out.
    """
    place = {names[k]: true for true, k in enumerate(match(truth, learned).learned) if k >= 0}
    place |= {name: truth.variables.index(name) for name in truth.controls}
    scores, selected = np.full(truth.adjacency.shape, np.nan), np.zeros_like(truth.adjacency)
    for cause, effect, score, chosen in edges["cause", "effect", "score", "selected"].rows():
        if cause in place and effect in place:
            pair = place[cause], place[effect]
            scores[pair], selected[pair] = score, chosen
    return _recovery(truth, learned) | _graph(truth.adjacency, scores, selected)


def trivial_scores(truth: Truth, learned: Learned) -> Scores:
    """Score the states of another episode, which share only the clock, and self-edges alone."""
    own = np.eye(len(truth.variables), len(truth.states), dtype=bool)
    graph = _graph(truth.adjacency, np.where(own, 1.0, np.nan), own)
    return _recovery(truth, np.roll(learned, 1, axis=0)) | graph


def response_scores(model: WorldModel, truth: Truth, learned: Learned) -> Scores:
    """Compare the mean effect of each command with the simulator's, in the true state's units."""
    scores, partners = {}, match(truth, learned).learned
    # Responses often share their baseline.
    questions = {(do, r.start, r.steps) for r in truth.responses for do in (r.do, r.baseline_do)}
    answers = {
        (do, start, steps): model.whatif(truth.data, start, steps=steps, do=do).table
        for do, start, steps in sorted(questions)
    }

    def effect(response: Response, name: str) -> float:
        simulated = pl.col("episode").cast(pl.Int64) < len(response.effect)
        changed, baseline = (
            answers[do, response.start, response.steps].filter(simulated, variable=name)["mean"]
            for do in (response.do, response.baseline_do)
        )
        return float((changed - baseline).to_numpy().mean())

    for response in truth.responses:
        state, ratio = truth.states.index(response.state), 0.0
        if (partner := partners[state]) >= 0:
            slope = _slope(true_values(truth)[..., state], learned[..., partner])
            size = slope * effect(response, model.states[partner])
            ratio = float(size / response.effect[..., state].mean())
        command = " ".join(change for change in response.do if change not in response.baseline_do)
        scores[f"response_sign {command}"] = float(ratio > 0)
        scores[f"response_ratio {command}"] = ratio
    return scores


def _recovery(truth: Truth, learned: Learned) -> Scores:
    values = true_values(truth)
    episode = np.indices(values.shape[:2])[0]
    whole = _rows(values), _rows(learned)
    later = _rows(values[:, 1:]), _rows(learned[:, 1:])
    scores = {
        "r2": metrics.block_r2(*whole, episode.ravel()).mean(),
        "r2_linear": metrics.block_r2(*whole, episode.ravel(), linear=True).mean(),
        "mcc": metrics.match_states(*whole).mcc,
        "mcc_rank": metrics.match_states(*whole, rank=True).mcc,
    }
    if 0 < len(truth.independent) < len(truth.states):
        independent = values[..., [truth.states.index(name) for name in truth.independent]]
        scores["mcc_independent"] = metrics.match_states(_rows(independent), _rows(learned)).mcc
    scores["r2_without_first_frame"] = metrics.block_r2(*later, episode[:, 1:].ravel()).mean()
    scores["mcc_without_first_frame"] = metrics.match_states(*later).mcc
    return {measure: float(value) for measure, value in scores.items()}


def _graph(true: Adjacency, evidence: EdgeScores, selected: Adjacency) -> Scores:
    selections = {"_given_parent_count": metrics.given_parent_count(true, evidence), "": selected}
    return {
        f"graph_{measure}{suffix}": float(value)
        for suffix, chosen in selections.items()
        for measure, value in asdict(metrics.transition_scores(true, chosen)).items()
    } | {
        "graph_auprc": metrics.average_precision(true, evidence, own=True),
        "graph_cross_auprc": metrics.average_precision(true, evidence),
    }


def _slope(true: np.ndarray, learned: np.ndarray) -> float:
    """Return the true units per learned unit, by least squares; 0 for a constant state."""
    centred = (learned - learned.mean()).reshape(-1, 1)
    return float(np.linalg.lstsq(centred, (true - true.mean()).ravel())[0][0])


def _rows(values: np.ndarray) -> Float[np.ndarray, "row variable"]:
    return values.reshape(-1, values.shape[-1])
