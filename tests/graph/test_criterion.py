import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.graph.criterion import Identifiability, apply_criterion

seeds = st.integers(0, 2**32 - 1)


def always(graph, samples=1000):
    return np.tile(np.array(graph, dtype=bool), (samples, 1, 1))


def entangled(is_open):
    return [(one.entangled_globally, one.entangled_locally) for one in apply_criterion(is_open)]


def few_graphs(seed):
    """Up to four local graphs, each far too common to be stray."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, 3)
    return np.repeat(rng.random(shape) < rng.uniform(0.2, 0.9), 20, axis=0)


def erratic_gates(seed):
    """Edges that open at all rates, on either side of every tolerance."""
    rng = np.random.default_rng(seed)
    events = rng.random((600, 1, 3)) < 10 ** rng.uniform(-2.5, 0, (4, 3))
    return events ^ (rng.random(events.shape) < 10 ** rng.uniform(-3, -1))


def common_parents(graphs, cause):
    parents = [set(np.flatnonzero(column)) for graph in graphs for column in graph.T]
    with_cause = [found for found in parents if cause in found]
    return tuple(sorted(set.intersection(*with_cause) - {cause})) if with_cause else ()


@pytest.mark.parametrize("samples", [1, 1000])
def test_overlapping_children_identify_and_nested_ones_do_not(samples):
    ring = always([[1, 1, 0], [0, 1, 1], [1, 0, 1]], samples)
    assert all(one.children and not one.entangled_globally for one in apply_criterion(ring))
    inner, outer = apply_criterion(always([[1, 0], [1, 1]], samples))
    assert inner == Identifiability((0,), 1.0, (1,), (1,))
    assert outer == Identifiability((0, 1), 1.0, (), ())


def test_masses_that_collide_in_pairs_are_identifiable_only_locally():
    is_open = np.zeros((10_000, 5, 5), dtype=bool)
    for turn, pair in enumerate(itertools.combinations(range(5), 2)):
        is_open[np.ix_(range(50 * turn, 50 * turn + 50), pair, pair)] = True
    for mass, verdict in enumerate(apply_criterion(is_open)):
        others = tuple(other for other in range(5) if other != mass)
        assert verdict == Identifiability((0, 1, 2, 3, 4), 0.02, others, ())


def test_gates_that_slip_in_one_cell_of_a_hundred_separate_nothing():
    is_open = always([[1, 1, 0, 0], [1, 1, 0, 0]], 20_000)
    is_open ^= np.random.default_rng(0).random(is_open.shape) < 0.01
    assert entangled(is_open) == [((1,), (1,)), ((0,), (0,))]
    assert [one.children for one in apply_criterion(is_open)] == [(0, 1), (0, 1)]


@pytest.mark.parametrize(("samples", "strays"), [(300, 5), (50_000, 50)])
def test_a_stray_handful_gives_no_child(samples, strays):
    is_open = always([[1, 0], [0, 0]], samples)
    is_open[:strays, :, 1] = True
    busy, idle = apply_criterion(is_open)
    assert busy.children == (0,)
    assert idle == Identifiability((), 0.0, (), ())


def test_a_child_in_two_percent_of_the_rows_is_real():
    is_open = always([[1, 0], [1, 0]])
    is_open[:20, 0, 1] = True
    assert entangled(is_open) == [((), ()), ((0,), (0,))]


def test_edges_on_either_side_of_the_bar_separate_nothing():
    is_open = always([[1, 0], [1, 0]])
    is_open[:16, 0, 1] = is_open[:14, 1, 1] = True
    assert entangled(is_open) == [((1,), (1,)), ((0,), (0,))]


def test_no_causes_and_no_samples():
    assert apply_criterion(np.zeros((10, 0, 3), dtype=bool)) == ()
    assert apply_criterion(np.zeros((0, 1, 3), dtype=bool)) == (Identifiability((), 0.0, (), ()),)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(seeds)
def test_clear_graphs_agree_with_intersecting_the_parent_sets(seed):
    graphs = few_graphs(seed)
    for cause, verdict in enumerate(apply_criterion(graphs)):
        assert verdict.children == tuple(np.flatnonzero(graphs[:, cause].any(axis=0)))
        assert verdict.active_share == pytest.approx(graphs[:, cause].any(axis=1).mean())
        assert verdict.entangled_globally == common_parents([graphs.any(axis=0)], cause)
        assert verdict.entangled_locally == common_parents(graphs[::20], cause)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(seeds)
def test_order_is_immaterial_and_local_is_at_least_as_strong(seed):
    is_open, rng = erratic_gates(seed), np.random.default_rng(seed)
    samples, causes, states = (rng.permutation(size) for size in is_open.shape)
    verdicts = apply_criterion(is_open)
    shuffled = apply_criterion(is_open[np.ix_(samples, causes, states)])
    for cause, moved in zip(causes, shuffled, strict=True):
        assert verdicts[cause] == Identifiability(
            tuple(sorted(states[list(moved.children)])),
            moved.active_share,
            tuple(sorted(causes[list(moved.entangled_globally)])),
            tuple(sorted(causes[list(moved.entangled_locally)])),
        )
        assert set(moved.entangled_locally) <= set(moved.entangled_globally)
