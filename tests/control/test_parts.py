import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import elsewise
from elsewise.control.context.filter import ContextBelief
from elsewise.control.context.likelihood import ContextLikelihood, Steps
from elsewise.control.context.training import _predicted
from elsewise.control.diffusion import noise
from elsewise.control.diffusion.network import DENOISERS
from elsewise.control.endings import ended, reaching_discount
from elsewise.control.logs import PlannerLogs
from elsewise.control.scaling import PlannerScaling, measure
from elsewise.control.settings import PlannerSettings
from elsewise.evaluation.returns import mean_interval, probe_errors, probed, share_interval
from elsewise.fitting.planner_logs import with_endings
from elsewise.inference.variational.posterior import Factors
from elsewise.training.loop import seeded


def logs_of(frame, **settings):
    episodes = elsewise.read(frame, controls="u", auxiliary="r")
    units = PlannerScaling(measure(episodes, {}))
    return PlannerLogs.of(episodes, units, PlannerSettings(**settings), torch.device("cpu")), units


def test_noise_and_its_steps_are_those_of_diffusers():
    scheduler = pytest.importorskip("diffusers").DDIMScheduler(
        100, beta_schedule="squaredcos_cap_v2", prediction_type="sample", clip_sample=False
    )
    scheduler.set_timesteps(10)
    clean, white = torch.randn(2, 1, 3, 2, generator=torch.Generator().manual_seed(0))
    now, after = torch.full((1, 3), 0.61), torch.full((1, 3), 0.51)
    noisy = noise.noised(clean, white, now)
    torch.testing.assert_close(noisy, scheduler.add_noise(clean, white, torch.tensor([60])))
    expected = scheduler.step(0.5 * clean, 60, noisy).prev_sample
    torch.testing.assert_close(noise.lowered(noisy, 0.5 * clean, now, after), expected)


@given(st.integers(1, 12), st.integers(1, 12))
def test_noise_rises_along_a_plan_and_leaves_the_actions_that_are_taken(horizon, chunk):
    settings = PlannerSettings(horizon=horizon, chunk=min(chunk, horizon))
    phases = torch.tensor([1, 0.4, 0, noise.last_phase(settings)])
    levels = noise.levels_at(phases, settings)
    assert (levels.diff(dim=1) >= 0).all() and (levels.diff(dim=0) <= 1e-6).all()
    assert levels[0].min() == pytest.approx(1) and levels[3, : settings.chunk].max() < 1e-6
    torch.testing.assert_close(levels[2], torch.arange(horizon) / horizon)


@pytest.mark.parametrize("kind", DENOISERS)
@pytest.mark.parametrize("steps", [1, 5, 8])
def test_a_denoiser_carries_the_last_step_to_the_first(kind, steps):
    with seeded(0):
        tokens = torch.randn(2, steps, 16, requires_grad=True)
        mixed = DENOISERS[kind](16, 2)(tokens)
    mixed[0, 0].square().sum().backward()
    assert mixed.shape == tokens.shape
    assert tokens.grad[0, -1].any() and not tokens.grad[1].any()


def test_no_plan_or_history_crosses_an_end_or_an_empty_cell():
    x = [0, 1, 3, 6, None, 15, 21, 28, 0, 2, 4]
    frame = pl.DataFrame({"episode": [0] * 8 + [1] * 3, "x": x, "u": np.arange(11.0) ** 2, "r": 1})
    logs, units = logs_of(frame, horizon=3, history=2)
    assert logs.ahead.tolist() == [3, 2, 1, 0, 0, 2, 1, 0, 2, 1, 0]
    steps, known = logs.following(np.array([1, 8]))
    size = units.interface.pace[0] * units.interface.scaling.scale[0]
    np.testing.assert_allclose(steps.change[..., 0] * known * size, [[2, 3, 0], [2, 2, 0]], 1e-5)
    changes = logs.history(np.array([0, 2, 6, 8]))[..., 1] * size
    np.testing.assert_allclose(changes, [[0, 0], [2, 1], [6, 0], [0, 0]], 1e-5)


def test_an_episode_that_ends_early_earns_no_more_and_one_that_is_cut_off_goes_on():
    frame = pl.DataFrame({"episode": [0] * 6 + [1] * 3, "x": np.sin(range(9)), "u": 0.0})
    logs, units = logs_of(frame.with_columns(r=pl.Series([2.0] * 6 + [4.0] * 3)), discount=0.5)
    mean, spread = units.interface.reward
    np.testing.assert_allclose(logs.returns * spread + mean, [2] * 6 + [3.5, 3, 2], 1e-5)


def test_angles_change_the_short_way_and_switches_keep_their_values():
    angle = (0.3 * np.arange(100) + 180 * np.pi) % (2 * np.pi) - np.pi
    _, units = logs_of(pl.DataFrame({"a": angle, "u": [0, 5, 6, 5] * 25, "r": 0.0}))
    before, after = units.states(np.array([[3.0], [3.3 - 2 * np.pi]]))
    assert float(units.change(before, after)) == pytest.approx(1, abs=1e-4)
    asked = units.actions(np.array([[-9], [2.4], [2.6], [5.8]]))
    assert units.commands(asked).ravel().tolist() == [0, 0, 5, 6]


def test_the_filter_is_the_exact_posterior_of_a_chain():
    rng, keeps = np.random.default_rng(0), 0.8
    seen, sure = rng.normal(size=3), np.array([2.0, 0.5, 3.0])
    factors = Factors(torch.tensor(sure).view(1, 3, 1, 1), torch.tensor(sure * seen).view(1, 3, 1))
    mean, covariance = _predicted(factors, keeps)
    prior = keeps ** abs(np.arange(3)[:, None] - np.arange(3))
    weights = np.linalg.solve(prior[:2, :2] + np.diag(1 / sure[:2]), prior[:2, 2])
    assert float(mean[0, 2]) == pytest.approx(weights @ seen[:2])
    assert float(covariance[0, 2]) == pytest.approx(1 - weights @ prior[:2, 2])
    belief = ContextBelief(torch.zeros(1, 1), torch.ones(1, 1))
    after = belief.given(Factors(torch.full((1, 1, 1), 6.0), torch.full((1, 1), 12.0)), 0.5)
    assert [float(part) for part in after] == pytest.approx([1.5, 0.25])


def test_each_outcome_is_given_only_those_before_it():
    with seeded(0):
        response, steps = (
            ContextLikelihood((2, 1, 3, 1), 2, 8),
            Steps(*map(torch.randn, (2, 1, 3, 1))),
        )
        response.links.data.normal_()
    slopes = torch.autograd.functional.jacobian(
        lambda outcome: response(Steps(*steps[:2], outcome[:3], outcome[3:])).miss,
        torch.cat(steps[2:]),
    )
    torch.testing.assert_close(slopes.triu(), torch.eye(4))
    assert slopes[2, :2].all()


def test_intervals_agree_with_tables():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, 2 - 1.686, 2 + 1.686), abs=1e-3)
    assert mean_interval([4]) == (4, None, None)
    assert share_interval([True] * 10) == pytest.approx((1, 10 / (10 + 1.645**2), 1), abs=1e-3)


def test_a_probe_cannot_recall_its_own_episodes():
    rng = np.random.default_rng(0)
    true = [np.full((20, 1), value) for value in rng.normal(size=8)]
    mixed = [np.hstack([3 - 2 * own, rng.normal(size=(20, 1))]) for own in true]
    names = [np.tile(row, (20, 1)) for row in np.eye(8)]
    assert max(probe_errors(probed(mixed, true), true)) < 1e-9
    assert np.mean(probe_errors(probed(names, true), true)) > 0.9


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [True, False, False]),
        ({"Terminated": [0, 1, 0]}, [False, True, False]),
        ({"truncated": [1, 1, 0]}, [False, False, True]),
        ({"done": [0, 1, 1], "timeouts": [0, 0, 1]}, [False, True, False]),
        ({"done": [1, 1, 1], "truncated": [1, 0, 1]}, [False, True, False]),
        ({"done": [1, 1, 1]}, [True, False, False]),
    ],
)
def test_the_logs_say_which_episodes_ended_and_else_their_lengths_do(flags, expected):
    episode, rng = np.repeat([0, 1, 2], [10, 20, 20]), np.random.default_rng(0)
    last = np.diff(episode, append=3) > 0
    columns = {name: last & (np.array(own)[episode] > 0) for name, own in flags.items()}
    logs = pl.DataFrame({"episode": episode, "x": rng.random(50), "u": rng.random(50), **columns})
    found = with_endings(elsewise.read(logs, controls="u"))
    assert found.layout.states == ["x"] and ended(found).tolist() == expected


@pytest.mark.parametrize(("first", "expected"), [(0, 0.95), (150, 1 - 1 / 155)])
def test_the_discount_reaches_from_the_start_to_where_rewards_differ(first, expected):
    episode, step = np.divmod(np.arange(2000), 200)
    columns = {"x": np.sin(step), "u": np.cos(step), "r": episode * (step >= first)}
    logs = elsewise.read(pl.DataFrame({"episode": episode, **columns}), controls="u", auxiliary="r")
    assert reaching_discount(logs, 0.95) == pytest.approx(expected, abs=1e-4)
