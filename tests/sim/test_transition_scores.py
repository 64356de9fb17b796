import numpy as np
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, f1_score

from elsewise.sim import metrics

# Three positions, each moved by its velocity.
FALL = np.eye(6, dtype=bool) | np.eye(6, k=-3, dtype=bool)


def random_graphs(seed):
    rng = np.random.default_rng(seed)
    states = rng.integers(2, 7)
    return rng.random((2, states + rng.integers(3), states)) < rng.uniform(0.2, 0.7)


def test_self_edges_alone_score_well_except_on_cross_edges():
    found = metrics.transition_scores(FALL, np.eye(6, dtype=bool))
    # Each position misses its velocity: wrong for that velocity, then and a step later.
    assert found == metrics.TransitionScores(0.8, 0, 1 - 3 / 36, 3, 3 / 36, 6 / (12 * 11))


def test_a_reversed_edge_is_two_mistakes_and_extra_edges_mislead_no_intervention():
    assert metrics.transition_scores(FALL, FALL.T).shd == 6
    assert metrics.structural_intervention_distance(FALL, np.ones_like(FALL)) == 0


@pytest.mark.parametrize("seed", range(5))
def test_scores_with_self_edges_match_scikit_learn(seed):
    truth, selected = random_graphs(seed)
    found = metrics.transition_scores(truth, selected)
    assert found.f1 == pytest.approx(f1_score(truth.ravel(), selected.ravel()))
    assert found.accuracy == pytest.approx(accuracy_score(truth.ravel(), selected.ravel()))
    scores = np.random.default_rng(seed).random(truth.shape)
    expected = average_precision_score(truth.ravel(), scores.ravel())
    assert metrics.average_precision(truth, scores, own=True) == pytest.approx(expected)


def test_intervention_distance_matches_gadjid():
    # The share and the count that gadjid 0.1.0 gives for these graphs, unrolled into two slices.
    theirs = [
        (0.205128, 32),
        (0.125, 9),
        (0.174242, 23),
        (0.318182, 42),
        (0.030303, 4),
        (0.159091, 21),
        (0.041667, 3),
        (0.24359, 38),
        (0.222222, 20),
        (0.1, 9),
        (0.166667, 22),
        (0.25, 3),
    ]
    for seed, (share, count) in enumerate(theirs):
        truth, selected = random_graphs(seed)
        assert metrics.structural_intervention_distance(truth, selected) == count
        assert metrics.transition_scores(truth, selected).sid == pytest.approx(share, abs=1e-6)


def test_each_effect_gets_its_true_number_of_parents():
    truth = np.array([[1, 0, 1], [1, 0, 1], [0, 1, 0]], dtype=bool)
    scores = np.array([[9, 0.1, np.nan], [7, 0.3, np.nan], [8, 0.2, -1]])
    assert metrics.given_parent_count(truth, scores).tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
