import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation
from sklearn.decomposition import FastICA

from elsewise.sim.worlds import Arm, Fall, Mixture, arm, fall, mixture
from elsewise.sim.worlds.camera import camera


def record(world, episodes, seed=0):
    """Return the takes, their states and their conditions."""
    drawn = [world.setting(seed, episode) for episode in range(episodes)]
    takes = [world.play(*setting, world.default_steps) for setting in drawn]
    return takes, np.array([take.states for take in takes]), [condition for _, condition in drawn]


def logged(takes):
    return np.array([np.column_stack(list(take.logged.values())) for take in takes])


def regress(causes, effects):
    """Return the weights (cause, effect) and the residuals of a fit over all episodes."""
    causes, centred = (part - part.mean(axis=(0, 1)) for part in (causes, effects))
    weights = np.linalg.lstsq(np.concatenate(causes), np.concatenate(centred))[0]
    return weights, centred - causes @ weights


def pairs(world, matrix):
    return {(world.states[cause], world.states[effect], 1) for cause, effect in np.argwhere(matrix)}


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_any_mixture_is_stable_and_its_conditions_tell_the_sources_apart(system_seed, seed):
    world = Mixture(system_seed)
    assert np.abs(np.linalg.eigvals(world.weights)).max() == pytest.approx(0.8)
    assert len(world.graph()) == 11
    assert np.linalg.cond(world.scales**-2 - world.scales[0] ** -2) < 20
    assert world.scales.max(axis=0) / world.scales.min(axis=0) == pytest.approx(5)
    assert sorted(world.setting(seed, k)[1] for k in range(20, 40)) == list(range(20))


def test_the_mixtures_sources_follow_its_graph_with_heavy_tailed_innovations():
    world = Mixture(1)
    _, states, conditions = record(world, 60)
    weights, residuals = regress(states[:, :-1], states[:, 1:])
    assert pairs(world, np.abs(weights) > 0.1) == set(world.graph())
    standard = np.concatenate(residuals / world.scales[conditions][:, None])
    assert np.cov(standard.T) == pytest.approx(np.eye(6), abs=0.08)
    assert stats.kurtosis(standard) == pytest.approx(3, abs=1)


def test_the_mixing_can_be_undone_exactly():
    world = Mixture(2)
    sources = record(world, 1)[1][0]
    values = world.mix(sources)
    for depth, (layer, (centre, spread)) in reversed(
        list(enumerate(zip(world.layers, world.units, strict=True)))
    ):
        if depth < mixture.HIDDEN_LAYERS:
            values = np.minimum(values, values / mixture.SLOPE)
        values = values @ layer.T * spread + centre
    assert values == pytest.approx(sources)


def test_linear_unmixing_is_not_enough_for_the_mixture():
    world = Mixture()
    training, (held_out, states, _) = record(world, 40)[0], record(world, 20, seed=1)
    unmixing = FastICA(6, random_state=0).fit(np.concatenate(logged(training)))
    found = unmixing.transform(np.concatenate(logged(held_out)))
    match = np.abs(np.corrcoef(found.T, np.concatenate(states).T)[:6, 6:])
    assert 0.8 < match[linear_sum_assignment(-match)].mean() < 0.93


def test_the_ball_follows_its_graph_under_independent_kicks(mujoco):
    world = Fall()
    takes, states, conditions = record(world, 600)
    assert np.diff(states[..., :3], axis=1) * world.rate == pytest.approx(states[:, 1:, 3:])
    past = np.concatenate([states, logged(takes)], axis=-1)[:, :-1]
    weights, residuals = regress(past, states[:, 1:])
    spread = states.std(axis=(0, 1))
    assert pairs(world, np.abs(weights[:6] * spread[:, None] / spread) > 0.03) == set(world.graph())
    assert len(world.graph()) == 9
    assert weights[6, 3:] * world.rate == pytest.approx([0, 0, -1], abs=0.25)
    kicks = residuals[..., 3:] / world.scales[conditions][:, None]
    assert np.corrcoef(np.concatenate(kicks).T) == pytest.approx(np.eye(3), abs=0.04)
    assert kicks.std(axis=(0, 1)) / spread[3:] == pytest.approx(0.25, abs=0.05)


def test_ball_and_shadow_are_in_view_at_the_corners_of_their_range(opengl):
    world = Fall()
    corners = np.array(list(itertools.product(*(axis.in_view for axis in fall.AXES))))
    places = record(world, 200)[1][..., :3]
    assert (corners[0] < places).all() and (places < corners[-1]).all()
    assert corners[0, 2] > fall.RADIUS
    with camera(world.model) as film:
        for frame in film(corners):
            ball, shadow = frame[..., 0] > 180, frame.max(axis=-1) < 50
            assert 12 < 2 * np.sqrt(ball.sum() / np.pi) < 16
            assert shadow[1:-1, 1:-1].sum() > 25
            assert np.argwhere(ball)[:, 0].mean() < np.argwhere(shadow)[:, 0].mean()
            assert ball[1:-1, 1:-1].sum() > 0.95 * ball.sum()


@pytest.fixture(scope="module")
def reaching(mujoco):
    world = Arm()
    return world, *record(world, 120)


def test_the_arm_has_the_papers_values_and_edges(reaching):
    world, _, states, _ = reaching
    assert (len(set(world.states)), len(set(world.graph())), states.shape[2]) == (25, 32, 25)
    assert len(set(world.independent) & set(world.states)) == 16
    assert np.array_equal(states[..., [21, 23]], -states[..., [22, 24]])
    assert np.diff(states[..., [*range(7), 21]], axis=1) * world.rate == pytest.approx(
        states[:, 1:, [*range(7, 14), 23]]
    )


def test_the_arms_joints_are_driven_independently_and_by_condition(reaching):
    world, _, states, conditions = reaching
    spread = states[..., :7].std(axis=(0, 1))
    assert spread == pytest.approx(0.3, abs=0.04)
    assert np.diff(states[..., :7], axis=1).std(axis=(0, 1)) / spread == pytest.approx(
        0.29, abs=0.04
    )
    weights, residuals = regress(states[:, :-1, :14], states[:, 1:, 7:14])
    assert np.abs(weights[7:] * (1 - np.eye(7))).max() < 0.05
    standard = np.concatenate(residuals / world.scales[conditions][:, None, :7])
    assert np.cov(standard.T) / standard.var() == pytest.approx(np.eye(7), abs=0.07)


def test_the_hand_is_where_the_joints_put_it_and_its_quaternion_never_flips(reaching):
    states = reaching[2]
    for row in states[:20, 0]:
        place, turn = np.zeros(3), Rotation.identity()
        for link, angle in zip(arm.LINKS, row, strict=False):
            hand = place
            turn = turn * Rotation.from_rotvec(angle * np.array(link.axis.split(), dtype=float))
            place = place + turn.apply([0, 0, link.length])
        assert row[14:17] == pytest.approx(hand)
        assert abs(row[17:21] @ np.roll(turn.as_quat(), 1)) == pytest.approx(1)
    quaternions = states[..., 17:21]
    assert (quaternions @ quaternions.mean(axis=(0, 1)) > 0).all()


def test_every_joint_of_the_arm_shows(opengl, reaching):
    world, takes, _, _ = reaching
    nudges = np.diag([*[0.1] * 7, 0.01, -0.01])
    with camera(world.model) as film:
        for take in takes[:5]:
            still, *moved = film(take.poses[0] + np.vstack([np.zeros(9), nudges]))
            changed = (np.abs(np.array(moved, dtype=int) - still).max(axis=-1) > 20).sum(
                axis=(1, 2)
            )
            assert changed[:7].min() > 30 and changed[7:].sum() > 10
