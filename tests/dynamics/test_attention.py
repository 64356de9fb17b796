import numpy as np
import pytest
import torch

from elsewise import ElsewiseError
from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import episodes_of
from elsewise.dynamics.attention.base import fit_base
from elsewise.dynamics.attention.model import SparseAttention
from elsewise.dynamics.attention.objects import guess_objects, parse_objects
from elsewise.dynamics.attention.weights import Weights, wire
from elsewise.sim.worlds import WORLDS
from elsewise.training.soap import Soap


def recorded(name, order=slice(None)):
    episodes = WORLDS[name](0).simulate(60, 30).episodes()
    states, controls = episodes.layout.states, episodes.layout.controls
    runs = episodes.values.reshape(60, 30, -1)[..., order]
    episodes = episodes_of(list(runs), states, controls)
    return episodes, Series.of(episodes, Scaling.of(episodes))


def untrained(series, objects=(), forbidden=None):
    n_variables, n_states = len(series.scaling.variables), series.scaling.n_states
    forbidden = np.zeros((n_variables, n_states), bool) if forbidden is None else forbidden
    lags = [(variable, 1) for variable in range(n_variables)]
    frame = fit_base(series, series.rows_after(1), lags, objects, forbidden)
    weights = Weights.fresh(wire(frame, objects), frame, forbidden, 2, 1, np.random.default_rng(0))
    return SparseAttention(frame, weights.heads().detached())


def step(dynamics, rows):
    n_states = dynamics.base.scaling.n_states
    asked = dynamics.start(rows[:, :2]), rows[:, 1, :n_states], rows[:, 2, n_states:]
    return asked, dynamics.step(*asked, torch.ones(len(rows), 3).double())[1]


def first_rows(series):
    return torch.tensor(series.values).view(60, 30, -1)[:, :3]


def test_a_position_that_only_adds_up_its_velocity_gets_no_head():
    episodes, series = recorded("wind")
    frame = untrained(series).base
    assert [episodes.layout.states[k] for k in frame.free] == ["vx", "vy"]
    scale = series.scaling.scale
    assert float(frame.follows[0, 0]) * scale[0] / scale[2] == pytest.approx(0.1)


def test_settling_the_abducted_noise_gives_the_recording():
    _, series = recorded("wind")
    dynamics, rows = untrained(series), first_rows(series)
    _, prediction = step(dynamics, rows)
    observed = rows[:, 2, :4] + torch.linspace(-30, 30, 60)[:, None] ** 3 / 1000
    torch.testing.assert_close(
        dynamics.settle(prediction, dynamics.abduct(prediction, observed)), observed
    )


def test_a_forbidden_cause_moves_neither_the_mean_nor_the_noise():
    _, series = recorded("local-particle")
    forbidden = np.zeros((5, 4), bool)
    forbidden[2, 0] = True
    dynamics, rows = untrained(series, forbidden=forbidden), first_rows(series)
    (asked, before), (_, after) = step(dynamics, rows), step(dynamics, rows + torch.eye(5)[2])
    assert before.mean[:, 0].equal(after.mean[:, 0]) and before.scale[:, 0].equal(after.scale[:, 0])
    assert not before.mean[:, 1].equal(after.mean[:, 1])
    assert not dynamics.reads()[2, 0] and not dynamics.influence(*asked)[:, 2, 0].any()


def test_weights_taken_from_fitted_heads_give_the_same_heads():
    _, series = recorded("springs")
    heads = untrained(series, np.arange(12).reshape(3, 4).tolist()).heads
    torch.testing.assert_close(
        vars(Weights.of(heads).heads().detached()), vars(heads), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("shape", [(5, 4), (5, 2, 2), (5, 4, 1)])
def test_discs_are_found_in_any_regular_order_of_columns(shape):
    order = np.arange(20).reshape(shape)
    order = (order if len(shape) == 2 else order.transpose(1, 0, 2)).ravel()
    guesses = [order[guess].tolist() for guess in guess_objects(recorded("bounce", order)[1])]
    assert np.arange(20).reshape(5, 4).tolist() in guesses


@pytest.mark.parametrize("name", ["dual-particle", "wind", "greenhouse"])
def test_no_objects_are_guessed_where_few_or_none_are_alike(name):
    assert all(len(guess) == 4 for guess in guess_objects(recorded(name)[1]))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["x,vx"], "names 1 object"),
        (["x,vx", "y"], "is not like"),
        (["x,vx", "y,vx"], "'vx' twice"),
        (["x,vx", "y,vz"], "Did you mean"),
        (["thrust_x", "thrust_y"], "only controls"),
    ],
)
def test_a_wrong_list_of_objects_is_refused(texts, message):
    episodes, series = recorded("wind")
    with pytest.raises(ElsewiseError, match=message):
        parse_objects(texts, episodes.layout, series.scaling)


def test_soap_solves_a_skewed_problem_that_stalls_adam():
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(8, 8, generator=generator)).Q
    skew, true = turn * torch.logspace(0, -2, 8), torch.randn(1, 4, 8, generator=generator)

    def error_left(make):
        weights, draws = torch.zeros(1, 4, 8, requires_grad=True), torch.Generator().manual_seed(1)
        optimiser = make([weights])
        for done in range(400):
            optimiser.param_groups[0]["lr"] = 0.05 * (1 - done / 400)
            optimiser.zero_grad()
            (
                (weights - true) @ skew @ torch.randn(8, 32, generator=draws)
            ).square().mean().backward()
            optimiser.step()
        return float((weights.detach() - true).norm())

    assert error_left(Soap) < 0.3 * error_left(torch.optim.Adam)
