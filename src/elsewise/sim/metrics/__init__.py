"""Pure scoring functions. In a graph's matrix, rows are causes and columns are effects."""

from elsewise.sim.metrics.blocks import block_r2, r2, regress
from elsewise.sim.metrics.graphs import (
    SelectionScores,
    adjacency,
    average_precision,
    cross_pairs,
    precision_recall,
    structural_hamming_distance,
)
from elsewise.sim.metrics.masses import mass_probe
from elsewise.sim.metrics.parameters import best_pair_r2
from elsewise.sim.metrics.pictures import empty_scenes, foreground, picture_errors, psnr
from elsewise.sim.metrics.states import Matching, correlations, match_states, standardise
from elsewise.sim.metrics.tracks import clear_mot, distances, keypoint_mse, match_keypoints
from elsewise.sim.metrics.trajectories import coverage, rmse, whatif_error
from elsewise.sim.metrics.transitions import (
    TransitionScores,
    given_parent_count,
    structural_intervention_distance,
    transition_scores,
)

__all__ = [
    "Matching",
    "SelectionScores",
    "TransitionScores",
    "adjacency",
    "average_precision",
    "best_pair_r2",
    "block_r2",
    "clear_mot",
    "correlations",
    "coverage",
    "cross_pairs",
    "distances",
    "empty_scenes",
    "foreground",
    "given_parent_count",
    "keypoint_mse",
    "mass_probe",
    "match_keypoints",
    "match_states",
    "picture_errors",
    "precision_recall",
    "psnr",
    "r2",
    "regress",
    "rmse",
    "standardise",
    "structural_hamming_distance",
    "structural_intervention_distance",
    "transition_scores",
    "whatif_error",
]
