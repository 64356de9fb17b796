import numpy as np
import pytest

from elsewise.sim import metrics

TRUE = np.random.default_rng(0).uniform(-1, 1, (300, 2))


def test_any_order_and_smooth_distortion_scores_one():
    learned = np.column_stack([np.exp(2 * TRUE[:, 1]), np.zeros(300), -np.tanh(2 * TRUE[:, 0])])
    assert metrics.best_pair_r2(TRUE, learned) == pytest.approx(1, abs=0.01)


def test_an_even_mixture_explains_half_of_each():
    mixed = TRUE @ [[1, 1], [1, -1]]
    assert metrics.best_pair_r2(TRUE, mixed) == pytest.approx(0.5, abs=0.07)


def test_one_learned_parameter_may_serve_two_true_ones():
    true = np.column_stack([TRUE[:, 0], TRUE[:, 0] ** 2])
    assert metrics.best_pair_r2(true, TRUE[:, :1]) == pytest.approx(1, abs=0.01)


def test_memorising_episodes_earns_nothing():
    assert (metrics.best_pair_r2(TRUE[:20], TRUE[20:40]) < 0).all()
    assert metrics.best_pair_r2(TRUE, TRUE[:, :0]).tolist() == [0, 0]
