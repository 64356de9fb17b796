import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from elsewise.dynamics.objects.fitting import learn_static, measure
from elsewise.dynamics.objects.network import Cody
from elsewise.dynamics.objects.runs import Runs
from elsewise.dynamics.objects.static import StaticObjectClassifier
from elsewise.training.loop import Trainer, seeded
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


def test_a_block_that_is_moved_back_from_the_edge_is_held_still():
    rng, tracks = np.random.default_rng(0), []
    for side in rng.choice([-1, 1], 120):
        for overhang in (0.08, rng.choice([0.02, 0.07])):
            speed = 0.02 * (overhang > 0.05)
            tracks.append(
                gliding([[0, 0], [side * overhang, -0.1]], [[0, 0], [side * speed, speed]])
            )
    first = STEPS * np.arange(len(tracks))
    spans, pairs = np.stack([first, first + STEPS], 1), first.reshape(-1, 2).tolist()
    runs = Runs.of(torch.cat(tracks), torch.zeros(len(tracks) * STEPS, 0), spans, pairs)
    with seeded(0):
        rest = StaticObjectClassifier([0, 1])
    brief = BRIEF.model_copy(update={"rest_steps": 200})
    learn_static(rest, torch.full((2,), 0.05), runs, runs, brief, Trainer())
    observed, true = torch.stack(tracks[::2]), torch.stack(tracks[1::2])
    sagging = true + 0.01
    held = rest.hold(sagging, true[:, 0], observed)
    stands = (true[:, -1] == true[:, 0]).all(dim=2)[:, None, :, None]
    assert torch.equal(held, torch.where(stands, true, sagging))
    assert torch.equal(rest.hold(sagging, observed[:, 0], observed), sagging)
