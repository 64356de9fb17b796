"""The encoders against dense linear algebra, on heads whose response is linear."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from elsewise.dynamics.attention.heads import Heads
from elsewise.inference.variational.axes import sparsest
from elsewise.inference.variational.drift import BLOCK, new_drift
from elsewise.inference.variational.posterior import Factors, Residuals, encode

STATES, STRANDS, ROWS, NOISE, KEEPS = 2, 3, 6, 0.3, 0.9


def linear_heads(rng, n_parameters, n_context):
    def draw(*shape):
        return torch.tensor(rng.normal(size=shape)).float()

    outputs = 3 + 3 * STRANDS
    first, bias = draw(1, 4 + outputs, 2), draw(1, 4 + outputs, 1)
    gates = [4 + 2, *range(-STRANDS, 0)]
    first[:, gates], bias[:, gates] = 0, 1
    return Heads(
        first=first,
        first_bias=bias,
        second=draw(1, 2, 2),
        second_bias=draw(1, 2, 1),
        third=torch.zeros(1, outputs, 2),
        sends=draw(STATES, 1, STRANDS),
        noise=torch.zeros(STATES, 1),
        least_noise=torch.full((STATES, 1), NOISE**2),
        degrees=torch.full((STATES, 1), 3000.0),
        index=0.3 * draw(STRANDS, n_parameters + n_context),
        gain=torch.zeros(STRANDS, n_parameters),
        index_bias=torch.zeros(STRANDS, 1),
        link_shares=torch.tensor([0.5, 0.5, 0])[:, None, None].expand(3, STRANDS, 1),
        direct=draw(STATES, 2),
        direct_bias=draw(STATES, 1),
    )


@settings(max_examples=12)
@given(seed=st.integers(0, 99), sizes=st.sampled_from([(2, 0), (0, 2), (1, 1), (2, 2)]))
def test_the_posterior_and_the_elbo_are_exact_for_a_linear_response(seed, sizes):
    rng, (n_parameters, n_context) = np.random.default_rng(seed), sizes
    heads = linear_heads(rng, *sizes)
    inputs = torch.tensor(rng.normal(size=(2, 2 * ROWS))).float()
    messages = heads.read(inputs, torch.tensor([-9.0, 9])[:, None, None])
    # Two blocks of one span: they share the parameters, and each has its own context.
    chain = np.kron(linalg.toeplitz(KEEPS ** np.arange(ROWS)), np.eye(n_context))
    prior = linalg.block_diag(np.eye(n_parameters), chain, chain)

    def respond(latent):
        shared = np.tile(latent[:n_parameters], (2, ROWS, 1))
        hidden = np.dstack([shared, latent[n_parameters:].reshape(2, ROWS, n_context)])
        link = heads.link(torch.tensor(hidden).permute(2, 0, 1).float())
        return heads.respond(messages, link).numpy().ravel().astype(float)

    rest = respond(np.zeros(len(prior)))
    design = np.stack([respond(unit) - rest for unit in np.eye(len(prior))], axis=1)
    spread = design @ prior @ design.T + NOISE**2 * np.eye(len(rest))
    seen = rng.multivariate_normal(rest, spread)
    evidence = Residuals(
        heads, messages, torch.tensor(seen).view(STATES, -1).float(), torch.ones(2 * ROWS)
    )
    found = encode(evidence, np.zeros(2, dtype=int), n_parameters, KEEPS)

    information = prior @ design.T @ np.linalg.inv(spread)
    mean, covariance = information @ (seen - rest), prior - information @ design @ prior
    np.testing.assert_allclose(np.r_[found.parameters[0], found.context.ravel()], mean, atol=0.01)
    last = [*range(n_parameters), *range(len(prior) - n_context, len(prior))]
    np.testing.assert_allclose(
        found.belief().covariance[-1, -1], covariance[np.ix_(last, last)], atol=0.01
    )
    nll = -stats.multivariate_normal(rest, spread).logpdf(seen) - len(seen) * np.log(2 * np.pi) / 2
    assert float(found.cost(evidence, KEEPS)) == pytest.approx(nll, abs=0.1)


def test_heavy_tails_shrug_off_one_wild_row():
    rng = np.random.default_rng(0)
    heads = replace(linear_heads(rng, 1, 0), degrees=torch.full((STATES, 1), 4.0))
    messages = heads.read(
        torch.tensor(rng.normal(size=(2, 40))).float(), torch.tensor([-9.0, 9])[:, None, None]
    )
    seen = heads.respond(messages, heads.link(torch.ones(1, 1, 1)))
    wild = seen + 1000 * (torch.arange(40) == 7)
    calm, shaken = (
        encode(
            Residuals(heads, messages, rows, torch.ones(40)), np.zeros(1, int), 1, KEEPS
        ).parameters
        for rows in (seen, wild)
    )
    assert float(calm) == pytest.approx(1, abs=0.1)
    assert float(shaken) == pytest.approx(float(calm), abs=0.02)


def test_before_training_the_drift_is_the_exact_smoother():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(BLOCK, 2, 2)) * (rng.random((BLOCK, 1, 1)) > 0.3)
    precision = roots @ roots.transpose(0, 2, 1)
    information = (precision @ rng.normal(size=(BLOCK, 2, 1)))[..., 0]
    prior = np.kron(linalg.toeplitz(KEEPS ** np.arange(BLOCK)), np.eye(2))
    exact = np.linalg.solve(
        np.linalg.inv(prior) + linalg.block_diag(*precision), information.ravel()
    )
    factors = Factors(torch.tensor(precision)[None], torch.tensor(information)[None])
    steps = new_drift(2, KEEPS, 1).requires_grad_(False).follow(factors, 0 * factors.information)
    np.testing.assert_allclose(np.ravel([step.context for step in steps]), exact, atol=1e-3)


def test_the_sparsest_axes_undo_a_rotation_of_causes_that_act_at_different_times():
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(1, 900, 3)) * np.eye(3)[np.arange(900) % 3]
    rotation = np.linalg.qr(rng.normal(size=(3, 3))).Q
    undone = rotation @ sparsest(torch.tensor(cells @ rotation).float(), rng).numpy()
    np.testing.assert_allclose(np.sort(np.abs(undone), axis=1), [[0, 0, 1]] * 3, atol=0.02)
