"""Running any dynamics forward, freely or along a recording."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.training.windows import Windows


def free_run(
    dynamics: Dynamics,
    history: Float[Tensor, "batch history variable"],
    controls: Float[Tensor, "batch step control"],
    noise: Float[Tensor, "batch step state"] | None = None,
    variant: Int[Tensor, " batch"] | None = None,
    forced: Float[Tensor, "batch step state"] | None = None,
) -> Float[Tensor, "batch step state"]:
    """Feed the dynamics its own predictions. `forced` is NaN where a state is free."""
    carry = dynamics.start(history, variant)
    states = [history[:, -1, : history.shape[2] - controls.shape[2]]]
    for step, control in enumerate(controls.unbind(1)):
        carry, prediction = dynamics.step(carry, states[-1], control)
        given = (None if values is None else values[:, step] for values in (noise, forced))
        states.append(dynamics.settle(prediction, *given))
    return torch.stack(states[1:], dim=1)


def recorded_noise(
    dynamics: Dynamics,
    history: Float[Tensor, "batch history variable"],
    future: Float[Tensor, "batch step variable"],
    n_states: int,
    hidden: Float[Tensor, "batch step cause"] | None = None,
) -> Float[Tensor, "batch step state"]:
    """Return the noise that turns the dynamics' predictions into the recording."""
    carry, state, noise = dynamics.start(history), history[:, -1, :n_states], []
    for step, row in enumerate(future.unbind(1)):
        given = None if hidden is None else hidden[:, step]
        carry, prediction = dynamics.step(carry, state, row[:, n_states:], given)
        state = row[:, :n_states]
        noise.append(dynamics.abduct(prediction, state))
    return torch.stack(noise, dim=1)


def one_step(
    mechanisms: Mechanisms, windows: Windows, starts: Int[np.ndarray, " sample"]
) -> tuple[Float[Tensor, "state feature sample"], Float[Tensor, "sample state"]]:
    """Return the features and the noise of single steps."""
    history, future = windows.cut(starts, 1)
    n_states = mechanisms.scaling.n_states
    _, prediction = mechanisms.step(
        mechanisms.start(history), history[:, -1, :n_states], future[:, 0, n_states:]
    )
    return prediction.features, mechanisms.abduct(prediction, future[:, 0, :n_states])
