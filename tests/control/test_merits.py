import numpy as np
import polars as pl
import pytest
import torch

from tests.acting import brief_planner, run_tank, tank

pytestmark = pytest.mark.slow


def wandering(episodes=120):
    """A random walk that costs 1 a step, and ends if it reaches 8."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        place = rng.uniform(0, 6)
        for _ in range(60):
            move = rng.choice([-1.0, 1.0])
            after = max(place + 0.5 * move, 0)
            rows.append((episode, place, move, -1.0, after >= 8))
            if (place := after) >= 8:
                break
    return pl.DataFrame(rows, ["episode", "x", "move", "gain", "terminated"], orient="row")


def test_from_a_random_walk_it_learns_to_go_straight_by_the_value_that_steps_gain():
    planner = brief_planner(wandering(), steps=250, controls="move", reward="gain", context=0)
    assert planner.fitted.manifest.training.merit == "progress"
    assert [planner.act([x], -1)[0] for x in np.linspace(1, 7, 7)] == [1] * 7


def test_a_policy_refines_its_context_from_the_outcome_that_it_foresees():
    options = {"controls": "push", "reward": "gain", "mode": "policy", "refine": True}
    planner = brief_planner(tank(), steps=250, **options)
    assert planner.fitted.parts.networks.foresees
    assert abs(run_tank(planner, np.full(20, 0.4), 100)[10:].mean() - 100) < 2.5


def test_the_way_to_a_goal_behind_a_wall_is_joined_from_short_walks():
    """The walks keep to three quarters of a ring, and none is longer than a fifth of that."""
    rng = np.random.default_rng(0)
    turns = rng.choice([-0.03, 0.03], (300, 1)) * np.ones(30)
    angle = (rng.uniform(0, 1.5 * np.pi, (300, 1)) + turns.cumsum(axis=1)).clip(0, 1.5 * np.pi)
    columns = {"x": np.cos(angle), "y": np.sin(angle), "turn": turns}
    log = pl.DataFrame({name: own.ravel() for name, own in columns.items()})
    log = log.with_columns(episode=np.arange(300).repeat(30))
    policy = brief_planner(log, steps=20, controls="turn", goal="x,y", context=0).fitted.parts
    start, goal = (policy.networks.units.states(np.array([own])) for own in ([1, 0], [0, -1]))
    here, there = (torch.cdist(own, policy.roadmap.places).argmin() for own in (start, goal))
    way = [here := policy.roadmap.onward[here, there] for _ in range(100)]
    assert here == there and policy.roadmap.places[torch.stack(way), 1].max() > 1
