"""Pure scoring functions. In a graph's matrix, rows are causes and columns are effects."""

from elsewise.sim.metrics.blocks import block_r2, r2, regress
from elsewise.sim.metrics.graphs import (
    SelectionScores,
    TransitionScores,
    adjacency,
    average_precision,
    cross_pairs,
    given_parent_count,
    precision_recall,
    structural_hamming_distance,
    structural_intervention_distance,
    transition_scores,
)
from elsewise.sim.metrics.parameters import best_pair_r2, mass_probe
from elsewise.sim.metrics.pictures import empty_scenes, foreground, picture_errors, psnr
from elsewise.sim.metrics.states import Matching, correlations, match_states, standardise
from elsewise.sim.metrics.tracks import clear_mot, distances, keypoint_mse, match_keypoints
from elsewise.sim.metrics.trajectories import coverage, rmse, whatif_error
