import numpy as np
import pytest
import torch

from elsewise.inference.variational.px_em import decorrelate_context, no_coupling

PERSISTENCE = 0.9


def chain(rng, blocks=400, rows=20):
    values = rng.normal(size=(blocks, rows))
    for row in range(1, rows):
        values[:, row] = (
            PERSISTENCE * values[:, row - 1] + (1 - PERSISTENCE**2) ** 0.5 * values[:, row]
        )
    return torch.tensor(values).float()


@pytest.mark.parametrize(("on_state", "on_parameter"), [(0, 0), (0.6, 0), (0, -0.5)])
def test_part_of_the_leaning_is_taken_out_and_nothing_else(on_state, on_parameter):
    rng, moments = np.random.default_rng(0), no_coupling(1, 1, 1)
    for _ in range(30):
        state, wind = chain(rng), chain(rng)
        parameter = chain(rng)[:, :1].clamp(-3, 3).expand_as(wind)
        leaning = on_state * state + on_parameter * parameter
        draw = torch.stack([parameter, wind + leaning])
        (righted,) = decorrelate_context(
            moments, (draw,), state[None], torch.ones_like(wind), 1, PERSISTENCE
        )
    assert torch.equal(righted[0], parameter)
    assert (righted[1] - wind - 0.7 * leaning).std() < 0.02
