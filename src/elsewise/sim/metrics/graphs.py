"""Scores of an estimated graph. In every matrix here, rows are causes and columns are effects.

The first columns are the same variables as the first rows; further rows are controls, which
have no causes. Only ordered pairs of different variables are scored, unless `own` adds self-edges.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

Adjacency = Bool[np.ndarray, "cause effect"]
EdgeScores = Float[np.ndarray, "cause effect"]


@dataclass(frozen=True)
class SelectionScores:
    """How well the selected edges match the true ones."""

    precision: float
    recall: float
    f1: float


def adjacency(
    pairs: Iterable[tuple[str, str]], causes: Sequence[str], effects: Sequence[str]
) -> Adjacency:
    """Mark each (cause, effect) pair, given by name."""
    matrix = np.zeros((len(causes), len(effects)), dtype=bool)
    for cause, effect in pairs:
        matrix[causes.index(cause), effects.index(effect)] = True
    return matrix


def cross_pairs(matrix: np.ndarray) -> np.ndarray:
    """Return the entries off the diagonal, flat: a variable's own past is too easy to count."""
    cause, effect = np.indices(matrix.shape)
    return matrix[cause != effect]


def average_precision(
    truth: Adjacency, scores: Float[np.ndarray, "cause effect"], *, own: bool = False
) -> float:
    """Return the area under the precision-recall curve, or NaN if there is no true edge.

    Tied scores share one threshold, as in scikit-learn. A NaN score ranks last.
    """
    pairs = np.ravel if own else cross_pairs
    edges = pairs(truth)
    if not edges.any():
        return float("nan")
    evidence = pairs(np.where(np.isnan(scores), -np.inf, scores))
    _, threshold = np.unique(-evidence, return_inverse=True)
    hits = np.bincount(threshold, weights=edges)
    precision = hits.cumsum() / np.bincount(threshold).cumsum()
    return float(hits @ precision / edges.sum())


def precision_recall(
    truth: Adjacency, selected: Adjacency, *, own: bool = False
) -> SelectionScores:
    """Score the selected edges. Selecting nothing is precise, and so is an empty truth recalled."""
    edges, chosen = map(np.ravel if own else cross_pairs, (truth, selected))
    hits, true, claimed = int((edges & chosen).sum()), int(edges.sum()), int(chosen.sum())
    return SelectionScores(
        precision=hits / claimed if claimed else 1.0,
        recall=hits / true if true else 1.0,
        f1=2 * hits / (true + claimed) if true + claimed else 1.0,
    )


def structural_hamming_distance(truth: Adjacency, selected: Adjacency) -> int:
    """Count the pairs of variables that are linked differently; a reversed edge counts once."""
    wrong = np.zeros((max(truth.shape),) * 2, dtype=bool)
    wrong[: truth.shape[0], : truth.shape[1]] = truth != selected
    return int(np.triu(wrong | wrong.T, k=1).sum())


@dataclass(frozen=True)
class TransitionScores:
    """How well selected lag-1 edges match the true ones. A state's own past is an edge here."""

    f1: float
    # Without the self-edges.
    cross_f1: float
    accuracy: float
    # The missing and the extra edges: their number, and their share of all possible edges.
    shd: int
    shd_share: float
    # Wrong interventional distributions, as a share of the ordered pairs in both slices.
    sid: float


def transition_scores(truth: Adjacency, selected: Adjacency) -> TransitionScores:
    """Score the selected edges."""
    wrong, nodes = truth != selected, sum(truth.shape)
    return TransitionScores(
        f1=precision_recall(truth, selected, own=True).f1,
        cross_f1=precision_recall(truth, selected).f1,
        accuracy=float(1 - wrong.mean()),
        shd=int(wrong.sum()),
        shd_share=float(wrong.mean()),
        sid=structural_intervention_distance(truth, selected) / (nodes * (nodes - 1)),
    )


def structural_intervention_distance(truth: Adjacency, selected: Adjacency) -> int:
    """Count the ordered pairs of the two-slice graph whose effect the selected parents get wrong.

    This is Peters and Buehlmann's distance. Nothing in the earlier slice has a parent, and nothing
    in the later one has a child. So only an intervention on an effect goes wrong, and only through
    a parent left out of its adjustment: for that parent, and for the parent's other children.
    """
    missed = truth & ~selected
    confounded = missed.T @ truth
    np.fill_diagonal(confounded, False)
    return int(missed.sum() + confounded.sum())


def given_parent_count(truth: Adjacency, scores: EdgeScores) -> Adjacency:
    """Select each effect's best-scored causes, as many as it truly has. NaN is never selected."""
    place = np.argsort(np.argsort(-scores, axis=0, kind="stable"), axis=0)
    return (place < truth.sum(axis=0)) & ~np.isnan(scores)
