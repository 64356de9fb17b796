"""Pure scoring functions. In a graph's matrix, rows are causes and columns are effects."""

from elsewise.metrics.graphs import (
    Selection,
    adjacency,
    average_precision,
    cross_pairs,
    precision_recall,
    structural_hamming_distance,
)
from elsewise.metrics.trajectories import coverage, rmse, whatif_error

__all__ = [
    "Selection",
    "adjacency",
    "average_precision",
    "coverage",
    "cross_pairs",
    "precision_recall",
    "rmse",
    "structural_hamming_distance",
    "whatif_error",
]
