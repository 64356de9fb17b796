import networkx as nx
import numpy as np
import pytest
from scipy import stats

from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds import (
    PARTICLE_WORLDS,
    WORLDS,
    Edge,
    Greenhouse,
    Network,
    Thermostat,
    Unrelated,
    counterfactuals,
)


@pytest.fixture(scope="module", params=[name for name in WORLDS if name not in PARTICLE_WORLDS])
def run(request):
    return WORLDS[request.param](system_seed=3).simulate(episodes=6, steps=80, seed=1)


def replay(run, *do, start=30, steps=25):
    return run.replay(run.world.interventions(do), start, steps)


def test_a_replay_without_a_change_is_exact(run):
    assert np.array_equal(run.replay(), run.values)


def test_the_seed_picks_the_episodes_and_the_system_seed_the_equations(run):
    world = type(run.world)
    assert np.array_equal(world(3).simulate(6, 80, seed=1).values, run.values)
    assert not np.array_equal(run.world.simulate(6, 80, seed=2).values, run.values)
    past, noise = run.values[:, :3], run.noise[:, 0]
    assert not np.array_equal(world(4).advance(past, noise), run.world.advance(past, noise))


def test_the_edges_are_the_nonzero_finite_differences(run):
    world, past, noise = run.world, run.values[:, 10:13], run.noise[:, 0]
    found = set()
    for lag, cause in np.ndindex(past.shape[1:]):
        nudged = past.copy()
        nudged[:, lag, cause] += 0.01
        moved = (world.advance(nudged, noise) != world.advance(past, noise)).any(axis=0)
        found |= {
            Edge(world.variables[cause], world.states[effect], lag + 1)
            for effect in np.flatnonzero(moved)
        }
    assert sorted(found) == sorted(world.edges)


def test_only_descendants_move_and_none_before_its_lag(run):
    world = run.world
    graph = nx.MultiDiGraph()
    graph.add_weighted_edges_from(world.edges)
    for cause in world.variables[::3]:
        moved = (replay(run, f"{cause}+=0.5") != run.values[:, 30:55]).any(axis=0)
        first_moves = {
            name: int(steps.argmax())
            for name, steps in zip(world.variables, moved.T, strict=True)
            if steps.any()
        }
        assert first_moves == nx.single_source_dijkstra_path_length(graph, cause, cutoff=24)


def test_every_standard_question_has_an_effect(run):
    answers = counterfactuals(run)
    assert len(answers) == len(run.world.questions)
    for answer in answers:
        assert answer.question.start >= 20
        assert answer.error(answer.values) == 0
        assert answer.error(answer.recorded) == pytest.approx(1)
        assert answer.coverage(answer.values, answer.values) == 1
        assert answer.coverage(answer.recorded, answer.recorded) == 0


def test_shifts_and_scalings_act_on_the_recording_and_never_compound():
    run = Greenhouse().simulate(2, 60)
    changed = replay(run, "air_temperature+=2", "fan*=0.5")
    assert np.array_equal(changed[..., 0], run.values[:, 30:55, 0] + 2)
    assert np.array_equal(changed[..., 5], run.values[:, 30:55, 5] / 2)


def test_a_state_is_forced_through_its_range_and_then_evolves():
    run = Greenhouse().simulate(2, 60)
    co2, recorded = replay(run, "co2=2000@32:35")[..., 3], run.values[:, 30:55, 3]
    assert np.array_equal(co2[:, :2], recorded[:, :2])
    assert (co2[:, 2:5] == 2000).all()
    excess = (co2 - recorded)[:, 4:]
    assert (excess > 0).all() and (np.diff(excess) < 0).all()


def test_a_replay_holds_the_controllers_recorded_controls():
    run = Thermostat().simulate(2, 60)
    assert np.array_equal(replay(run, "air_temperature+=3")[..., 4:], run.values[:, 30:55, 4:])


@pytest.mark.parametrize("dither", [0.0, 0.03])
def test_the_dither_is_all_that_varies_a_control_freely(dither):
    rows = Thermostat(dither=dither).simulate(5).episodes().values
    states, controls = np.c_[rows[:, :4], np.ones(len(rows))], rows[:, 4:]
    unexplained = controls - states @ np.linalg.lstsq(states, controls)[0]
    assert unexplained.std(axis=0) == pytest.approx(dither, rel=0.1, abs=1e-9)


@pytest.mark.parametrize("system_seed", range(3))
def test_a_network_stays_where_its_mechanisms_are_centred(system_seed):
    world = Network(system_seed)
    values = world.simulate().values
    standard = (values - world.centre) / world.scale
    assert values.shape == (20, 500, 27)
    assert np.abs(standard.mean(axis=(0, 1))).max() < 0.3
    assert standard.std(axis=(0, 1)) == pytest.approx(1, abs=0.2)


def test_unrelated_series_are_slow_and_heavy_tailed():
    run = Unrelated().simulate()
    assert all(edge.cause == edge.effect for edge in run.world.edges)
    assert min(np.corrcoef(series[1:], series[:-1])[0, 1] for series in run.values[0].T) > 0.88
    assert stats.kurtosis(run.noise.ravel()) > 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Greenhouse().simulate(episodes=0), "`episodes` must be at least 1"),
        (lambda: Greenhouse().simulate(steps=10**7), "`steps` must be at most"),
        (lambda: Greenhouse().simulate(episodes=10**9), "Lower `episodes`"),
        (lambda: Greenhouse().simulate(seed=-1), "`seed`"),
        (lambda: Greenhouse(-1), "`system_seed`"),
        (lambda: Network(variables=2), "4 to"),
        (lambda: Unrelated(variables=1), "2 to"),
        (lambda: Thermostat(dither=-1), "dither"),
    ],
)
def test_impossible_settings_are_refused(make, message):
    with pytest.raises(ElsewiseError, match=message):
        make()
