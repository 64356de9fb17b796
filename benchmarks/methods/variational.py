"""Two identifiable variational autoencoders, written from their papers.

Importing this file imports torch, so the suites do it only when one of them runs.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus

from benchmarks.problems import Encoder, Observed, flat
from elsewise.sim import metrics

_WIDTH, _BATCH, _LEARNING_RATE = 128, 128, 3e-3
# An auxiliary with no more values than this is a label.
_MOST_LABELS = 32
_BENDS = 4
# The decoder's variance, as a share of the inputs' total. Less leaves the states mixed for longer.
_NOISE = 0.01
# The standard prior only holds the states' scale, so it counts for little.
_FIRST_WEIGHT = 0.1


class Context:
    """The auxiliaries, the time and the controls as a network's input; labels are one-hot."""

    def __init__(self, training: Observed) -> None:
        self._like = flat(self._numbers(training))
        self._labels = [
            (column, value)
            for column, series in enumerate(flat(training.auxiliaries).T)
            if len(values := np.unique(series)) <= _MOST_LABELS
            for value in values
        ]

    def __call__(self, observed: Observed) -> Float[Tensor, "episode time context"]:
        numbers = metrics.standardise(self._numbers(observed), like=self._like)
        labels = [observed.auxiliaries[..., column] == value for column, value in self._labels]
        return _tensor(np.dstack([numbers, *labels]))

    @staticmethod
    def _numbers(observed: Observed) -> np.ndarray:
        time = np.indices(observed.inputs.shape[:2])[1]
        # A row's state answers the controls of the row before.
        earlier = np.concatenate([observed.controls[:, :1], observed.controls[:, :-1]], axis=1)
        return np.dstack([observed.auxiliaries, time, earlier])


def ivae(training: Observed, states: int, seed: int, steps: int = 11000) -> Encoder:
    """iVAE (Khemakhem et al., 2020): independent Gaussian states given the context."""
    torch.manual_seed(seed)
    context = Context(training)
    inputs, given = _tensor(flat(training.inputs)), context(training).flatten(0, 1)
    encoder = _network(inputs.shape[1] + given.shape[1], 2 * states)
    decoder, prior = _network(states, inputs.shape[1]), _network(given.shape[1], 2 * states, 64)

    def loss() -> Tensor:
        rows = torch.randint(len(inputs), (_BATCH,))
        posterior = _gaussian(encoder(torch.cat([inputs[rows], given[rows]], dim=1)))
        misfit = _misfit(decoder(posterior.rsample()), inputs[rows])
        return (misfit + kl_divergence(posterior, _gaussian(prior(given[rows]))).sum()) / _BATCH

    _train(nn.ModuleList([encoder, decoder, prior]), loss, steps)

    def encode(observed: Observed) -> np.ndarray:
        both = torch.cat([_tensor(observed.inputs), context(observed)], dim=2)
        return flat(encoder(both)[..., :states].numpy())

    return encode


def temporal_vae(training: Observed, states: int, seed: int, steps: int = 7000) -> Encoder:
    """After TDRL (Yao et al., 2022): each state's innovation is independent of the others'.

    It trains on pairs of consecutive rows. The first of a pair has a standard normal prior.
    """
    torch.manual_seed(seed)
    inputs, given = _tensor(training.inputs), Context(training)(training)
    episodes, length, width = inputs.shape
    encoder, decoder = _network(width, 2 * states), _network(states, width)
    transition = TransitionPrior(states, given.shape[2])

    def loss() -> Tensor:
        episode, time = torch.randint(episodes, (_BATCH,)), torch.randint(1, length, (_BATCH,))
        pair = inputs[episode, torch.stack([time - 1, time])]
        posterior = _gaussian(encoder(pair))
        before, after = sample = posterior.rsample()
        misfit = _misfit(decoder(sample), pair) / 2
        entropy = posterior.entropy().sum(dim=(1, 2))
        start = before.square().sum() / 2 - entropy[0]
        step = -transition.log_density(after, before, given[episode, time]).sum() - entropy[1]
        return (misfit + _FIRST_WEIGHT * start + step) / _BATCH

    _train(nn.ModuleList([encoder, decoder, transition]), loss, steps)
    return lambda observed: flat(encoder(_tensor(observed.inputs))[..., :states].numpy())


class TransitionPrior(nn.Module):
    """Maps each state to standard normal noise, given the row before and the context.

    Each map rises with its own state and reads no other of that row: the Jacobian is diagonal.
    """

    def __init__(self, states: int, context: int) -> None:
        super().__init__()
        self.linear = nn.Linear(states, states)
        self.network = _network(states + context, 2 * states, 64)
        self.bends = nn.Parameter(torch.randn(3, states, _BENDS) * 0.3)

    def log_density(
        self,
        state: Float[Tensor, "row state"],
        before: Float[Tensor, "row state"],
        context: Float[Tensor, "row context"],
    ) -> Float[Tensor, "row state"]:
        expected = _gaussian(self.network(torch.cat([before, context], dim=1)))
        residual = (state - self.linear(before) - expected.loc) / expected.scale
        # The bends let the innovations be other than Gaussian.
        height, steepness, place = softplus(self.bends[0] - 2), self.bends[1].exp(), self.bends[2]
        bent = torch.tanh(steepness * residual[..., None] + place)
        noise = residual + (height * bent).sum(dim=-1)
        slope = (1 + (height * steepness * (1 - bent**2)).sum(dim=-1)) / expected.scale
        return Normal(0.0, 1.0, validate_args=False).log_prob(noise) + slope.log()


def _misfit(decoded: Tensor, inputs: Tensor) -> Tensor:
    return (decoded - inputs).square().sum() / (2 * _NOISE * inputs.shape[-1])


def _train(parts: nn.Module, loss: Callable[[], Tensor], steps: int) -> None:
    optimiser = torch.optim.Adam(parts.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE, total_steps=steps, pct_start=0.1
    )
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        schedule.step()
    parts.requires_grad_(False)


def _network(inputs: int, outputs: int, width: int = _WIDTH) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LeakyReLU(0.2),
        nn.Linear(width, width),
        nn.LeakyReLU(0.2),
        nn.Linear(width, outputs),
    )


def _gaussian(output: Tensor) -> Normal:
    mean, spread = output.chunk(2, dim=-1)
    return Normal(mean, softplus(spread - 1) + 1e-4, validate_args=False)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32)
