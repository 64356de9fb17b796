from itertools import permutations

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

from elsewise.sim import metrics

TRUE = np.random.default_rng(0).normal(size=(600, 3))
EPISODE = np.arange(600) // 20


def test_order_sign_and_units_do_not_matter():
    found = metrics.match_states(TRUE, TRUE[:, [2, 0, 1]] * [1e-9, -3, 1e6] + [0, 5, 1e9])
    assert found.learned.tolist() == [1, 2, 0]
    assert found.signs.tolist() == [-1, 1, 1]
    assert found.mcc == pytest.approx(1)


@pytest.mark.parametrize("seed", range(5))
def test_the_matching_is_the_best_of_all_one_to_one(seed):
    learned = TRUE @ np.random.default_rng(seed).normal(size=(3, 4))
    table = np.abs(np.corrcoef(TRUE.T, learned.T)[:3, 3:])
    best = max(table[range(3), order].mean() for order in permutations(range(4), 3))
    assert metrics.match_states(TRUE, learned).mcc == pytest.approx(best)


def test_only_ranks_forgive_a_bent_state():
    assert metrics.match_states(TRUE, TRUE**3).mcc < 0.9
    assert metrics.match_states(TRUE, TRUE**3, rank=True).mcc == pytest.approx(1)
    tied = TRUE.round()
    expected = spearmanr(TRUE, tied).statistic[:3, 3:]
    assert metrics.correlations(TRUE, tied, rank=True) == pytest.approx(expected)


def test_missing_and_constant_states_count_as_nothing():
    one = metrics.match_states(TRUE, TRUE[:, [1]])
    assert one.learned.tolist() == [-1, 0, -1]
    assert one.mcc == pytest.approx(1 / 3)
    flat = TRUE * [1, 0, 0] + [0, 0, 0.1]
    assert metrics.match_states(TRUE, flat).mcc == pytest.approx(1 / 3)
    assert metrics.match_states(flat, flat, rank=True).mcc == pytest.approx(1 / 3)
    for pair in (TRUE, flat), (flat, TRUE):
        assert metrics.block_r2(*pair, EPISODE, linear=True) == pytest.approx([1, 0, 0], abs=0.05)


def test_r2_matches_scikit_learn():
    guess = 0.7 * TRUE + TRUE[::-1] * [0, 0.5, 2] + 0.1
    assert metrics.r2(TRUE, guess) == pytest.approx(r2_score(TRUE, guess, multioutput="raw_values"))


def test_a_curved_mixture_is_undone_by_the_kernel_alone():
    x, y = TRUE[:, :2].T
    learned = np.column_stack([x + y**2, y])
    assert metrics.block_r2(TRUE, learned, EPISODE) == pytest.approx([1, 1, 0], abs=0.04)
    assert metrics.block_r2(TRUE, learned, EPISODE, linear=True)[0] < 0.5


def test_a_state_that_only_names_the_episode_earns_nothing():
    rng = np.random.default_rng(1)
    true, learned = (rng.normal(size=(30, 2))[EPISODE] for _ in range(2))
    assert metrics.block_r2(true, learned, EPISODE.astype(str)).max() < 0.1


def test_two_episodes_can_be_scored_and_one_cannot():
    assert metrics.block_r2(TRUE, -TRUE, EPISODE % 2) == pytest.approx(1)
    assert np.isnan(metrics.block_r2(TRUE, TRUE, EPISODE * 0)).all()
