"""Scores of a lag-1 graph, in which a state's own past is an edge like any other.

Rows are causes at one step (states, then controls), and columns are effects at the next. So
a -> b and b -> a are two separate edges.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from elsewise.sim.metrics.graphs import Adjacency, precision_recall

EdgeScores = Float[np.ndarray, "cause effect"]


@dataclass(frozen=True)
class TransitionScores:
    """How well selected lag-1 edges match the true ones."""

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
