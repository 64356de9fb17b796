"""The one measure that decides which parts of the dynamics stay: held-out free-run error."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.rollout import rollout, unroll
from elsewise.training.process_group import process_group
from elsewise.training.windows import Split, Windows

# Squared errors under this, in standard deviations, are rounding.
ROUNDING = 1e-11
JUDGED_WINDOWS = 200
_SHORTEST_HORIZON, _LONGEST_HORIZON = 16, 64
# A state whose squared error passes this share of its variance is no longer predictable.
_LOST = 0.3
# Two unrelated runs differ by twice the variance.
_ASTRAY = 8.0
_NOISY_PAIRS, _STATES_AT_ONCE = 6, 80


def log_error(errors: Float[Tensor, "window step state"]) -> Float[Tensor, " state"]:
    """Average the log of the mean squared error over steps.

    Halving the error then counts the same at any horizon and for any state.
    """
    return process_group().log_of_mean(errors.square().mean(dim=0) + ROUNDING).mean(dim=0)


def choose_horizon(mechanisms: Mechanisms, split: Split) -> int:
    """Return about how many steps a quarter of the states stay predictable for."""
    training, n_states = split.training, mechanisms.scaling.n_states
    longest = min(_LONGEST_HORIZON, training.longest(), split.held_out.longest())
    history, future = training.evenly(longest, JUDGED_WINDOWS)
    errors = rollout(mechanisms, history, future[..., n_states:]).states - future[..., :n_states]
    lost = errors.square().mean(dim=0).quantile(0.25, dim=1) > _LOST
    return min(longest, max(_SHORTEST_HORIZON, int((lost.cumsum(0) == 0).sum())))


def judge(mechanisms: Mechanisms, split: Split, horizon: int) -> float:
    """Return the log error of the free run, or of the mean of noisy runs if that is lower.

    Without the second, right mechanisms with much noise would lose to ones bent towards the mean.
    """
    n_states = mechanisms.scaling.n_states
    _, noise = one_step(mechanisms, split.training, split.training.starts(1, 1000))

    def measure(windows: Windows) -> Tensor:
        history, future = windows.evenly(horizon, JUDGED_WINDOWS)
        actual, controls = future[..., :n_states], future[..., n_states:]
        draws = np.random.default_rng(0).integers(
            len(noise), size=(_NOISY_PAIRS, *future.shape[:2])
        )
        # Opposite draws cancel whatever is linear in the noise.
        pushes = torch.cat([0 * noise[draws[:1]], noise[draws], -noise[draws]])
        states = list[Tensor]()
        for some in pushes.split(max(1, _STATES_AT_ONCE // n_states)):
            past, later = (own.repeat(len(some), 1, 1) for own in (history, controls))
            run = rollout(mechanisms, past, later, noise=some.flatten(0, 1))
            states += run.states.chunk(len(some))
        runs = states[0], torch.stack(states[1:]).mean(dim=0)
        return torch.stack([log_error(run - actual).mean() for run in runs])

    error = split.score(measure, horizon).min() + runaway(mechanisms, split.everything)
    return float(error.nan_to_num(np.inf))


def runaway(mechanisms: Mechanisms, windows: Windows) -> Tensor:
    """Return the log of how far long runs stray beyond where any forecast of the data could be."""
    steps, n_states = min(_LONGEST_HORIZON, windows.longest()), mechanisms.scaling.n_states
    history, future = windows.evenly(steps, JUDGED_WINDOWS // 2)
    errors = (rollout(mechanisms, history, future[..., n_states:]).states - future[..., :n_states])[
        :, -1
    ]
    # Angles count their turns, so their errors have no such bound.
    return (
        (errors.square().mean(dim=0) / _ASTRAY).clamp(min=1).log()
        * ~torch.as_tensor(mechanisms.scaling.carried)
    ).mean()


def one_step(
    mechanisms: Mechanisms, windows: Windows, starts: Int[np.ndarray, " sample"]
) -> tuple[Float[Tensor, "state feature sample"], Float[Tensor, "sample state"]]:
    """Return the features and the noise of single steps."""
    history, future = windows.cut(starts, 1)
    states, controls = future.tensor_split([mechanisms.scaling.n_states], dim=2)
    prediction = next(unroll(mechanisms, history, controls)).prediction
    return prediction.features, mechanisms.abduct(prediction, states[:, 0])
