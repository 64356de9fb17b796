"""What every observation model, family of dynamics, estimator and system must do.

A new implementation gets these tests by adding a stored model of it to `WORLDS`.
"""

from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch

from elsewise import ElsewiseError
from elsewise.core.channels import Series
from elsewise.core.estimator import FullyObserved
from elsewise.dynamics.rollout import recorded_noise, rollout
from elsewise.inference.smoothing import Smoother
from elsewise.recordings import read_like
from elsewise.training.windows import Windows
from tests.model.questions import BALLS, LOOPED, MOVED, NOISY, TRACKED, VARIED, VARYING, WORLDS

STEPS = 4


@pytest.fixture(
    scope="module",
    params=[*WORLDS, NOISY, LOOPED, VARIED, VARYING, TRACKED],
    ids=lambda stored: stored.name,
)
def case(request):
    """A stored model, one episode of recordings, and two windows of its standardised states."""
    stored, model = request.param, request.param.load()
    system = model.fitted.system(hidden=True)
    recordings = read_like(model.fitted.manifest.source, stored.data).select([0])
    episodes = system.observation.encode(recordings)
    series, n_states = Series.of(episodes, system.scaling), system.scaling.n_states
    windows = Windows.of(series, system.dynamics.history - 1, np.ones(len(series.values), bool))
    history, future = windows.cut(np.array([stored.start - 1, stored.start]), STEPS)
    return SimpleNamespace(**locals(), dynamics=system.dynamics, controls=future[..., n_states:])


def close(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=1e-4)


def test_every_implementation_is_covered():
    systems = [
        stored.load().fitted.system(hidden=True)
        for stored in (*WORLDS, NOISY, LOOPED, VARIED, VARYING, TRACKED)
    ]
    for role, count in ("observation", 4), ("dynamics", 5), ("estimator", 6):
        assert len({type(getattr(own, role)) for own in systems}) == count


def test_an_observation_gives_the_states_of_its_layout_and_keeps_the_rest(case):
    observation, episodes = case.system.observation, case.episodes
    states = observation.states(case.recordings)
    assert episodes.layout.columns == observation.layout.columns and np.isfinite(states).all()
    np.testing.assert_array_equal(episodes.values[1:, : case.n_states], states[1:])
    others = case.recordings.values[:, len(case.recordings.layout.states) :]
    np.testing.assert_array_equal(episodes.values[:, case.n_states :], others)


def test_an_observation_streams_the_same_states(case):
    recordings, see = case.recordings, case.system.observation.stream()
    rows = recordings.values[:, : len(recordings.layout.states)]
    if recordings.footage:
        rows = recordings.footage[0].frames(recordings.footage[0].size)
    expected = case.system.observation.states(recordings)
    np.testing.assert_allclose([see(row) for row in rows], expected, atol=0.02)


def test_an_observation_draws_what_it_reads_back_or_says_that_it_cannot(case):
    observation = case.system.observation
    states = observation.states(case.recordings)[:8]
    if not observation.draws:
        with pytest.raises(ElsewiseError, match="not fitted on frames"):
            observation.render(states)
        return
    drawn = read_like(case.recordings.layout, np.stack([*observation.render(states)]))
    spread = case.system.scaling.scale[: case.n_states]
    assert np.median(np.abs(observation.states(drawn) - states) / spread) < 0.3


def test_dynamics_replay_a_recording_from_its_noise(case):
    noise = recorded_noise(case.dynamics, case.history, case.future)
    run = rollout(case.dynamics, case.history, case.controls, noise=noise)
    close(run.states, case.future[..., : case.n_states])


def test_dynamics_keep_a_forced_state_and_treat_the_rows_of_a_batch_apart(case):
    forced = torch.full((2, STEPS, case.n_states), torch.nan, dtype=torch.float64)
    forced[0, 1, 0] = 0.25
    free, run = (
        rollout(case.dynamics, case.history, case.controls, forced=x) for x in (None, forced)
    )
    assert run.states[0, 1, 0] == 0.25 and (run.states[0, 2] != free.states[0, 2]).any()
    close(run.states[1], free.states[1])
    close(run.states[0, 0], free.states[0, 0])


def test_a_rollouts_gradient_is_that_of_finite_differences(case):
    def last(history):
        return rollout(case.dynamics, history, case.controls).states[0, -1, 0]

    (gradient,) = torch.autograd.grad(last(start := case.history.clone().requires_grad_()), start)
    way = 1e-3 * gradient / gradient.norm()
    change = (last(case.history + way) - last(case.history - way)) / 2
    assert float(change) == pytest.approx(1e-3 * float(gradient.norm()), rel=0.05)


def test_a_policy_gives_the_run_of_the_controls_that_it_picks(case):
    def policy(step, state):
        return (0.1 * step - 0.5 * state[:, :1]).expand(-1, case.controls.shape[2])

    assert not case.dynamics.feedthrough
    picked = rollout(case.dynamics, case.history, policy, STEPS)
    history = case.history.clone()
    history[:, -1, case.n_states :] = picked.controls[:, 0]
    # The last control moves no row of these.
    close(rollout(case.dynamics, history, picked.controls.roll(-1, 1)).states, picked.states)
    close(picked.controls[:, 2], policy(2, picked.states[:, 1]))


def test_a_policy_is_refused_where_a_control_acts_within_its_row(quick_fit):
    u = np.random.default_rng(0).normal(size=(2, 400))
    system = quick_fit(
        pl.DataFrame({"u": u[0], "y": u[0] + u[1] / 5}), controls="u"
    ).fitted.system()
    history = torch.zeros(1, system.dynamics.history, 2, dtype=torch.float64)
    with pytest.raises(ElsewiseError, match="form a loop"):
        rollout(system.dynamics, history, lambda step, state: state, 2)


def test_a_flat_carry_holds_all_of_the_past(case):
    dynamics, now = case.dynamics, (case.history[:, -1, : case.n_states], case.controls[:, 0])
    carry, other = dynamics.start(case.history), dynamics.start(case.history.flip(0))
    vector = dynamics.flatten(carry)
    assert vector.shape[0] == 2 and vector.dim() == 2
    one, again = (dynamics.step(own, *now)[1] for own in (carry, dynamics.unflatten(vector, other)))
    close(dynamics.settle(one), dynamics.settle(again))


def test_an_estimator_gives_every_episode_and_row_its_causes(case):
    posterior, hidden = case.system.infer(case.episodes), case.system.hidden
    sizes = (len(hidden.parameters), len(hidden.context)) if hidden else (0, 0)
    assert (type(case.system.estimator) in (FullyObserved, Smoother)) == (hidden is None)
    assert posterior.parameters.mean.shape == posterior.parameters.std.shape == (1, sizes[0])
    for context in posterior.context, posterior.filtered_context:
        assert context.mean.shape == (len(case.episodes.values), sizes[1])
    first = next(posterior.smoothed(np.array([5, 8]), 3))
    assert first.shape == (2, 3, sum(sizes))
    close(first[1, 0], torch.cat([posterior.parameters.mean[0], posterior.context.mean[8]]))


def test_an_estimator_predicts_from_earlier_rows_alone(case):
    last, values = np.array([case.stored.start - 1]), case.episodes.values.copy()
    values[case.stored.start :] = values[: -case.stored.start]
    one, other = (
        torch.stack([*islice(case.system.infer(own).predicted(last, 3), STEPS)])
        for own in (case.episodes, replace(case.episodes, values=values))
    )
    close(one, other)


@pytest.mark.parametrize("idle", ["+=0", "*=1"])
def test_a_change_of_nothing_returns_the_recording(case, idle):
    columns = [
        *case.episodes.layout.columns[: len(case.system.scaling.variables)],
        *(case.system.hidden.columns if case.system.hidden else ()),
    ]
    do = [column.name + idle for column in columns if not (column.wraps and idle == "*=1")]
    answer = case.model.whatif(case.stored.data, case.stored.start, do=do).table
    for end in "mean", "low", "high":
        np.testing.assert_allclose(answer[end], answer["recorded"], rtol=0, atol=1e-9)


def test_a_change_moves_nothing_before_it(case):
    start, name = case.stored.start, case.model.states[0]
    answer = case.model.whatif(case.stored.data, start, do=f"{name}+=0.5@{start + 2}").table
    moved = answer.filter((pl.col("mean") - pl.col("recorded")).abs() > 1e-9)
    assert moved["step"].min() == start + 2 and moved["step"].max() > start + 2


@pytest.mark.parametrize("start", [BALLS[0], MOVED], ids=["recorded", "moved"])
def test_a_change_of_nothing_leaves_the_outcome_of_a_first_frame(start):
    model = WORLDS[4].load()
    plain, idle, small, large = (
        model.whatif(BALLS, start=start, do=do)["mean"].to_numpy()
        for do in ((), "parameter_0+=0", "parameter_0+=0.01", "parameter_0+=1")
    )
    np.testing.assert_allclose(idle, plain, rtol=0, atol=1e-6)
    assert 0 < np.abs(small - plain).max() < np.abs(large - plain).max() / 10
