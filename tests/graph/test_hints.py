import numpy as np
import pytest

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import episodes_of
from elsewise.core.observation import Columns
from elsewise.core.settings import Settings
from elsewise.fitting.problem import select
from elsewise.fitting.structure import find_edges
from elsewise.graph.hints import Hint, Hints, describe_hints, suggest_hidden_causes
from elsewise.sim.worlds import Greenhouse, Network, Unrelated
from elsewise.sim.worlds.world import held

pytestmark = pytest.mark.slow

MANY, FEW, ONE = (100, 60), (6, 600), (1, 4000)
FIRST = Hint(states=(0,), count=1)


def suggested(episodes):
    series, columns = Series.of(episodes, Scaling.of(episodes)), Columns(episodes.layout)
    tests = find_edges(series, columns, Settings(), lambda *_: None)
    graph = select(tests, columns, Settings()).graph
    return suggest_hidden_causes(series, tests, episodes.bounds, graph)


def hints(runs):
    """The last column is the control."""
    return suggested(episodes_of(list(runs), [f"x{k}" for k in range(runs.shape[2] - 1)], ["u"]))


def fixed(shape, seed=1):
    levels = np.random.default_rng(seed).permutation(np.linspace(-1.5, 1.5, shape[0]))
    return np.broadcast_to(levels[:, None], shape)


def drifting(shape, seed=1):
    values = np.random.default_rng(seed).standard_normal(shape)
    for step in range(1, shape[1]):
        values[:, step] = 0.97 * values[:, step - 1] + 0.24 * values[:, step]
    return values


def driven(shape, gain=1.0, offset=0.0, second_gain=0.0, link=lambda x: 0.5 * x):
    """u -> x0 -> x1, and u -> x1 with `second_gain`."""
    rng = np.random.default_rng(0)
    control = held(rng, rng.uniform(-1, 1, (*shape, 1)), 6)[..., 0]
    first, second = 0.2 * rng.standard_normal((2, *shape))
    first[:, 1:] += (gain * control + offset)[:, :-1]
    second[:, 1:] += (second_gain * control)[:, :-1]
    for step in range(1, shape[1]):
        first[:, step] += 0.7 * first[:, step - 1]
        second[:, step] += 0.5 * second[:, step - 1] + link(first[:, step - 1])
    return np.stack([first, second, control], axis=2)


def positions(shape, damping):
    rng = np.random.default_rng(0)
    runs = held(rng, rng.uniform(-1, 1, (*shape, 2)), 6)
    position, velocity = rng.standard_normal((2, shape[0]))
    for step in range(shape[1]):
        runs[:, step, 0] = position
        velocity += 0.1 * (runs[:, step, 1] - position - damping * velocity)
        velocity += 0.05 * rng.standard_normal(shape[0])
        position += 0.1 * velocity
    return runs


def measured(runs, noise):
    errors = np.random.default_rng(2).standard_normal(runs.shape) * runs.std(axis=(0, 1))
    errors[..., -1] = 0
    return runs + noise * errors


@pytest.mark.parametrize("shape", [MANY, FEW])
def test_a_gain_or_an_offset_per_episode_points_to_a_parameter(shape):
    assert hints(driven(shape, gain=1 + 0.4 * fixed(shape))) == Hints(parameters=FIRST)
    assert hints(driven(shape, offset=0.3 * fixed(shape))) == Hints(parameters=FIRST)


@pytest.mark.parametrize("shape", [FEW, ONE])
def test_a_drifting_gain_or_force_points_to_a_context(shape):
    assert hints(driven(shape, gain=1 + 0.5 * drifting(shape))) == Hints(context=FIRST)
    assert hints(driven(shape, offset=0.3 * drifting(shape))) == Hints(context=FIRST)


def test_both_kinds_are_placed_on_their_own_states():
    runs = driven(FEW, offset=0.3 * drifting(FEW), second_gain=1 + 0.5 * fixed(FEW))
    assert hints(runs) == Hints(parameters=Hint((1,), 1), context=FIRST)


@pytest.mark.parametrize(("second_seed", "count"), [(1, 1), (2, 2)])
def test_states_that_share_a_parameter_count_it_once(second_seed, count):
    runs = driven(MANY, 1 + 0.4 * fixed(MANY), second_gain=1 + 0.4 * fixed(MANY, second_seed))
    assert hints(runs).parameters == Hint((0, 1), count)


@pytest.mark.parametrize("shape", [(1000, 60), (4, 20_000)])
def test_thinned_recordings_still_show_a_parameter(shape):
    assert hints(driven(shape, gain=1 + 0.4 * fixed(shape))) == Hints(parameters=FIRST)


def test_units_empty_cells_and_idle_columns_change_nothing():
    runs = driven(MANY, gain=1 + 0.4 * fixed(MANY)) * [1e4, -1e-3, 7] + [5, 0, -300]
    runs[::7, 30, 1] = np.nan
    idle = np.stack([np.ones(MANY), np.broadcast_to(np.arange(MANY[1]), MANY)], axis=2)
    assert hints(np.concatenate([idle, runs], axis=2)) == Hints(parameters=Hint((2,), 1))


def test_a_slight_difference_is_not_worth_a_hint():
    assert hints(driven(FEW, gain=1 + 0.04 * fixed(FEW))) == Hints()


@pytest.mark.parametrize("shape", [(4, 50), (300, 10)])
def test_few_rows_and_short_episodes_give_no_hint(shape):
    assert hints(driven(shape, gain=1 + 0.4 * fixed(shape))) == Hints()


@pytest.mark.parametrize("shape", [MANY, ONE])
def test_curves_unseen_rates_and_measurement_noise_are_not_hidden_causes(shape):
    assert hints(driven(shape, link=lambda x: np.sin(2 * x) + np.sign(x))) == Hints()
    assert hints(measured(driven(shape), 0.3)) == Hints()
    assert hints(positions(shape, damping=0.1)) == Hints()
    assert hints(positions(shape, damping=2)) == Hints()
    assert hints(measured(positions(shape, damping=1), 0.05)) == Hints()


@pytest.mark.parametrize("world", [Greenhouse(), Greenhouse(29), Network(variables=6), Unrelated()])
def test_worlds_without_hidden_causes_give_no_hint(world):
    assert suggested(world.simulate().episodes()) == Hints()


def test_each_kind_is_one_sentence_with_its_remedy():
    names = list("abcdefg")
    assert describe_hints(Hints(), names) == ()
    parameters, context = describe_hints(Hints(Hint(tuple(range(6)), 3), Hint((6,), 1)), names)
    assert "'a', 'b', 'c', 'd' and 2 more" in parameters and "`parameters=3`" in parameters
    assert "'g'" in context and "`context=1`" in context
