import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.dynamics.objects.fitting import measure
from elsewise.dynamics.objects.messages import MessagePassing
from elsewise.dynamics.objects.network import Cody
from elsewise.dynamics.objects.runs import Runs
from elsewise.dynamics.objects.static import at_rest
from elsewise.training.loop import seeded
from tests.billiards import BRIEF

STEPS = 12


def gliding(starts, velocities):
    places = np.add(starts, np.arange(STEPS)[:, None, None] * np.array(velocities))
    return torch.nn.functional.pad(torch.tensor(places).float(), (0, 3), value=1)


def paired(observed, changed):
    spans = np.array([[0, STEPS], [STEPS, 2 * STEPS]])
    return Runs.of(torch.cat([observed, changed]), torch.zeros(2 * STEPS, 0), spans, [(0, STEPS)])


def network_for(runs, shake=0.0, seed=0):
    with seeded(seed):
        network = Cody([0, 0], 0, BRIEF).requires_grad_(False)
        for weights in network.parameters():
            weights += shake * torch.randn_like(weights)
    measure(network, runs, (0.05, 0.05))
    return network


def predict(network, runs, guided=True):
    questions = runs.whole(2, STEPS)
    if not guided:
        questions = questions._replace(guided=0 * questions.guided - 1)
    return runs.answer(network, questions, runs.infer(network, questions.observed), STEPS)[:2]


def test_before_any_training_objects_coast_at_the_observed_velocity():
    velocities = [[0.02, 0], [0, -0.03]]
    runs = paired(
        gliding([[0, 0], [0.5, 0.5]], velocities), gliding([[-0.4, 0], [0.2, 0.6]], velocities)
    )
    torch.testing.assert_close(*predict(network_for(runs), runs, guided=False), atol=1e-4, rtol=0)


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_whatever_the_weights_an_unchanged_start_gives_the_observed_run(seed):
    run = gliding(
        [[0, 0], [0.1, 0]], np.random.default_rng(seed).normal(0, 0.02, (STEPS, 2, 2)) / 4
    )
    runs = paired(run, run)
    torch.testing.assert_close(*predict(network_for(runs, 0.1, seed), runs), atol=1e-4, rtol=0)


def test_like_objects_are_treated_alike_and_an_absent_one_changes_nothing():
    observed = gliding([[0, 0], [0.15, 0]], [[0.02, 0], [0, 0.01]])
    changed = observed + 0.05
    network = network_for(paired(observed, changed), 0.1)
    one, other = (
        predict(network, paired(observed[:, own], changed[:, own]))[0] for own in ([0, 1], [1, 0])
    )
    torch.testing.assert_close(one, other.flip(2), atol=1e-4, rtol=0)
    changed[:, 1] = 0
    assert not predict(network, paired(observed, changed))[0][:, :, 1].any()


def test_a_run_that_lacks_an_object_is_never_asked_to_explain_its_twin():
    observed = gliding([[0, 0], [0.5, 0]], [[0.02, 0], [0, 0]])
    changed = observed.clone()
    changed[:, 1] = 0
    assert paired(observed, changed).twin.tolist() == [-1, 0]


@pytest.mark.parametrize("horizon", [3, 10, 50])
def test_a_plain_clip_is_asked_only_about_rows_that_it_has_not_shown(horizon):
    spans = np.array([[0, 6], [6, 40], [40, 240]])
    runs = Runs.of(torch.ones(240, 1, 5), torch.zeros(240, 0), spans, ())
    for questions in (runs.draw(200, 3, horizon, 64, np.random.default_rng(0)), runs.whole(50, 64)):
        assert (questions.start >= questions.observed[:, 1:] - 1).all()
        assert (questions.start + 1 < questions.stop[:, None]).all()
        assert (questions.guided < 0).all()


def test_what_only_drifts_is_held_still_and_what_moves_or_turns_is_not():
    run = gliding([[0, 0], [0.3, 0], [0.6, 0]], [[0.001, 0], [0.01, 0], [0, 0]])[None]
    run[0, 1:, 2, 3] = 0.2
    radius, start = torch.full((2,), 0.05), run[:, 0]
    held = at_rest(run, start, run + 0.1, radius)
    assert (held[0, :, 0] == start[0, 0]).all() and torch.equal(held[:, :, 1:], run[:, :, 1:])
    assert torch.equal(at_rest(run, start, run, radius), run)


def test_of_two_that_push_each_other_the_heavier_gives_way_less():
    messages = MessagePassing(2, 1, 1, 4).requires_grad_(False)
    messages.last.bias[1] = 1
    place, mass = torch.tensor([[[0.0, 0], [2, 0]]]), torch.tensor([[[3.0], [1]]])
    given = torch.zeros(1, 2, 1), place, torch.zeros(1, 2, 1, 2), torch.ones(1, 2, 1)
    push = messages(*given, mass.log()).push
    assert push[0, 1, 0] > 0 and (mass * push).sum().abs() < 1e-6
