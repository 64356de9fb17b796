from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds import PAIRED_WORLDS, Balls, Blocktower, Collision
from elsewise.sim.worlds.paired import search
from elsewise.sim.worlds.paired.blocktower import has_fallen, margin
from elsewise.sim.worlds.paired.search import Outcomes
from elsewise.sim.worlds.paired.stage import build
from elsewise.sim.worlds.paired.world import FirstFrame, Wish, every_mass

STEPS = 50


@cache
def trial(name, number, filtered=True):
    return search.find_trial(PAIRED_WORLDS[name](), 0, number, STEPS, filtered)


def distances(world, motion, masses):
    """Return how far the run strays under each combination of masses, as the paper sums it."""
    outcomes = Outcomes(world, FirstFrame(motion[0]), STEPS)
    return {
        other: np.linalg.norm((outcomes.under(other) - motion)[..., :3], axis=2).sum(axis=0).max()
        for other in every_mass(len(masses))
    }


def verdicts(name, found):
    """Work out equations 8 and 7 in full."""
    world, threshold = PAIRED_WORLDS[name](), 100 * STEPS / 150
    ab, cd = (distances(world, run, found.masses) for run in (found.observed, found.changed))
    assert ab[found.masses] == cd[found.masses] == 0
    near = [other for other in cd if np.not_equal(other, found.masses).sum() == 1]
    return (
        any(cd[other] > threshold for other in near),
        not any(ab[other] < threshold < cd[other] for other in ab),
    )


@pytest.mark.parametrize("name", PAIRED_WORLDS)
@pytest.mark.parametrize("number", [0, 1])
def test_experiments_pass_both_filters(mujoco, name, number):
    assert verdicts(name, trial(name, number)) == (True, True)


def test_without_the_filter_some_towers_do_not_reveal_their_masses(mujoco):
    found = [verdicts("blocktower", trial("blocktower", number, False)) for number in range(3)]
    counterfactual, identifiable = zip(*found, strict=True)
    assert all(counterfactual)
    assert not all(identifiable)


@pytest.mark.parametrize("name", PAIRED_WORLDS)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**40), number=st.integers(0, 10**5))
def test_an_intervention_changes_one_object_as_it_says(name, seed, number):
    world = PAIRED_WORLDS[name]()
    wish = world.wish(seed, number)
    start, changes = world.propose(np.random.default_rng(seed), wish)
    for change in changes:
        before, after = start.states, change.start.states
        [index] = np.flatnonzero((before != after).any(axis=1))
        verb = {"remove": "Remove", "shift": "Move", "rotate": "Rotate"}[wish.kind]
        assert change.told.startswith(f"{verb} {world.called(index)}")
        if wish.kind == "remove":
            assert not after[index].any()
        elif wish.kind == "shift":
            words, expected = change.told.split(), before.copy()
            expected[index, "xy".index(words[-2])] += float(words[5])
            np.testing.assert_allclose(after, expected)
        else:
            np.testing.assert_array_equal(after[:, :2], before[:, :2])
            np.testing.assert_array_equal(after[:, 7:], before[:, 7:])


@pytest.mark.parametrize(
    ("world", "combinations", "kind"),
    [(Blocktower, 24, "remove"), (Balls, 24, "remove"), (Collision, 4, "rotate")],
)
def test_masses_kinds_and_variants_are_balanced(world, combinations, kind):
    wishes = [world().wish(3, number) for number in range(combinations * 20)]
    assert len({wish.masses for wish in wishes[:combinations]}) == combinations
    cells = Counter((wish.masses, wish.variant) for wish in wishes)
    assert set(cells.values()) == {20 // len(world.variants)}
    assert np.mean([wish.kind == kind for wish in wishes]) == pytest.approx(0.3)


def test_observed_towers_fall_and_changed_ones_end_as_dealt(mujoco):
    for number in (0, 1):
        found, wish = trial("blocktower", number), Blocktower().wish(0, number)
        assert found.masses == wish.masses
        assert has_fallen(found.observed)
        assert has_fallen(found.changed) == (wish.variant == "falls")


@pytest.mark.parametrize("masses", [(1, 1, 1), (1, 10, 1), (1, 1, 10), (10, 1, 10)])
def test_a_tower_stands_if_its_load_is_over_its_support(mujoco, masses):
    plan = np.array([[0, 0, 0], [0.3, 0, 0], [0.62, 0, 0]])
    load = np.average(plan[1:, 0], weights=masses[1:])
    assert margin(plan, masses) == pytest.approx(0.5 - load)
    start = FirstFrame.at_rest(np.column_stack([plan[:, :2], [0.5, 1.5, 2.5]]))
    assert has_fallen(Outcomes(Blocktower(), start, STEPS).under(masses)) == (load > 0.5)


def test_a_turned_cube_reaches_further_with_its_corner():
    plans = np.array([[[0, 0, turn], [0.6, 0, 0]] for turn in (0, np.pi / 4)])
    assert margin(plans, (1, 1)) == pytest.approx([-0.1, 0.5 - 0.6 / np.sqrt(2)])


@pytest.mark.parametrize("masses", [(1, 1), (1, 10), (10, 1)])
def test_balls_collide_elastically(mujoco, masses):
    start = FirstFrame.at_rest(np.array([[-1, 0, 0.6], [1, 0, 0.6]]))
    start.states[0, 7] = 3
    speeds = Outcomes(Balls(), start, 12).under(masses)[-1, :, 7]
    mover, target = masses
    expected = 3 * np.array([mover - target, 2 * mover]) / (mover + target)
    np.testing.assert_allclose(speeds, expected, atol=0.1)


def test_the_ball_and_the_cylinder_bounce_apart(mujoco):
    start = FirstFrame.at_rest(np.array([[0, 0, 0.75], [-1.2, 0, 0.55]]))
    start.states[1, 7] = 4
    cylinder, ball = Outcomes(Collision(), start, 4).under((10, 1))[-1, :, 7]
    assert 0.7 < (cylinder - ball) / 4 < 1


@pytest.mark.parametrize("name", PAIRED_WORLDS)
def test_scaling_every_mass_changes_nothing(mujoco, name):
    world, found = PAIRED_WORLDS[name](), trial(name, 0)
    model = build(world, {index: 7 * mass for index, mass in enumerate(found.masses)})
    data = mujoco.MjData(model)
    data.qpos, data.qvel = found.observed[0, :, :7].ravel(), found.observed[0, :, 7:].ravel()
    mujoco.mj_step(model, data, 15 * world.substeps)
    assert data.time == pytest.approx(15 / 25)
    places = data.qpos.reshape(-1, 7)[:, :3]
    np.testing.assert_allclose(places, found.observed[15, :, :3], atol=0.02)


def test_the_cylinder_switches_between_upright_and_lying():
    start, [change] = Collision().propose(np.random.default_rng(0), Wish((1, 1), "rotate", "ball"))
    quaternions = [np.roll(first.states[0, 3:7], -1) for first in (start, change.start)]
    uprightness = np.abs(Rotation.from_quat(quaternions).as_matrix()[:, 2, 2])
    told = [change.told.split()[at] == "upright" for at in (-3, -1)]
    assert sorted(told) == [False, True]
    np.testing.assert_allclose(uprightness, told, atol=1e-9)


def test_a_search_that_finds_nothing_ends(mujoco, monkeypatch):
    monkeypatch.setattr(search, "APART", np.inf)
    monkeypatch.setattr(search, "_MOST_STARTS", 1)
    with pytest.raises(ElsewiseError, match=r"collision passed the filters for experiment 7"):
        search.find_trial(Collision(), 0, 7, STEPS, True)
