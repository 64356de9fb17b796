import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from elsewise.sim import metrics

NAMES = ["a", "b", "c"]


def graph(*pairs):
    return metrics.adjacency(pairs, [*NAMES, "u"], NAMES)


def test_rows_are_causes_and_columns_are_effects():
    assert np.argwhere(graph("ab", "uc")).tolist() == [[0, 1], [3, 2]]


@pytest.mark.parametrize("levels", [1, 3, 10**9])
def test_average_precision_matches_scikit_learn_with_and_without_ties(levels):
    rng = np.random.default_rng(levels)
    truth, scores = rng.random((9, 7)) < 0.3, rng.integers(levels, size=(9, 7)).astype(float)
    cross = ~np.eye(9, 7, dtype=bool)
    expected = average_precision_score(truth[cross], scores[cross])
    assert metrics.average_precision(truth, scores) == pytest.approx(expected)


def test_a_missing_score_ranks_last():
    truth = graph("ab")
    assert metrics.average_precision(truth, np.where(truth, np.nan, -5.0)) == pytest.approx(1 / 9)


def test_average_precision_is_undefined_without_a_cross_edge():
    assert np.isnan(metrics.average_precision(graph("aa"), np.ones((4, 3))))


def test_precision_and_recall_leave_out_self_edges():
    found = metrics.precision_recall(graph("aa", "ab", "bc", "ua"), graph("aa", "bb", "ab", "cb"))
    assert found == metrics.SelectionScores(precision=1 / 2, recall=1 / 3, f1=2 / 5)


def test_selecting_nothing_is_right_only_if_there_is_nothing():
    assert metrics.precision_recall(graph(), graph()).f1 == 1
    assert metrics.precision_recall(graph("ab"), graph()).f1 == 0


@pytest.mark.parametrize(
    ("selected", "distance"),
    [(["ab", "ua", "cc"], 0), (["ba", "ua"], 1), (["ab", "ba", "ua"], 1), (["bc"], 3)],
)
def test_hamming_distance_counts_each_wrong_pair_once(selected, distance):
    assert metrics.structural_hamming_distance(graph("ab", "ua"), graph(*selected)) == distance
