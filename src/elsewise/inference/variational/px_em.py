"""Keeping the context from taking over the work of the states and the parameters.

A context that leans on those explains the rows almost as well as one that does not. Gradients feel
so flat a valley less than their own noise, and wander along it. Under the context's prior, though,
the leaning is a plain regression. The heads are trained on a context with part of it taken out, and
so must take that part back (parameter-expanded EM; Liu, Rubin and Wu, 1998).
"""

import torch
from jaxtyping import Float
from torch import Tensor

Hidden = Float[Tensor, "cause block row"]

# In fewer rows, the regression would mostly find leanings of chance.
LEAST_ROWS = 20_000
_MEMORY, _SHARE, _RIDGE = 0.98, 0.3, 0.01


def no_coupling(n_inputs: int, n_parameters: int, n_context: int) -> dict[str, Tensor]:
    """Return running moments for the regressions of the context, and of the size of its steps."""
    terms = {"leaning": 1 + n_inputs + 2 * n_parameters, "swelling": 1 + n_parameters}
    return {name: torch.zeros(count, count + n_context) for name, count in terms.items()}


@torch.no_grad()
def decorrelate_context(
    moments: dict[str, Tensor],
    draws: tuple[Hidden, ...],
    inputs: Float[Tensor, "input block row"],
    counts: Float[Tensor, "block row"],
    n_parameters: int,
    persistence: float,
) -> tuple[Hidden, ...]:
    """Add a batch of opposite draws to `moments`, and return them with less of their leaning."""
    mode = torch.stack(draws).mean(dim=0)
    parameters, ones = mode[:n_parameters].clamp(-3, 3), torch.ones_like(mode[:1])
    terms = torch.cat([ones, inputs, parameters, parameters.square() - 1])

    def innovations(values: Tensor) -> Tensor:
        steps = (values[..., 1:] - persistence * values[..., :-1]) / (1 - persistence**2) ** 0.5
        return torch.cat([values[..., :1], steps * counts[:, :-1]], dim=2) * counts

    slopes = _regress(moments["leaning"], innovations(terms), innovations(mode[n_parameters:]))
    shift = torch.tensordot(slopes, terms[1:], 1)
    sizes = innovations(draws[0][n_parameters:]).square().clamp(max=9)
    slopes = _regress(moments["swelling"], torch.cat([ones, parameters]) * counts, sizes)
    growth = torch.tensordot(slopes, parameters, 1).clamp(-1, 1) / 2
    return tuple(
        torch.cat(
            [own[:n_parameters], (own[n_parameters:] - _SHARE * shift) / (_SHARE * growth).exp()]
        )
        for own in draws
    )


def _regress(moments: Tensor, terms: Tensor, targets: Tensor) -> Float[Tensor, "target term"]:
    """Return the slopes on all terms but the first, which is constant."""
    terms, targets = terms.flatten(1), targets.flatten(1)
    moments.lerp_(terms @ torch.cat([terms, targets]).T / terms.shape[1], 1 - _MEMORY)
    gram, crossed = moments.double().split([len(terms), len(targets)], dim=1)
    ridge = _RIDGE * torch.diag(gram.diagonal() + 0.1)
    return torch.linalg.solve(gram + ridge, crossed)[1:].T.float()
