"""The one loop over steps. It runs any dynamics, and gradients pass through it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice, repeat
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.core.errors import ElsewiseError

# Given the step and the latest state, it picks that row's control, which moves the next row.
Policy = Callable[[int, Float[Tensor, "batch state"]], Float[Tensor, "batch control"]]
# Given the step, a row's states and its controls so far, it returns these as they react. It is
# asked before the states are known, and again after.
Reaction = Callable[[int, Tensor | None, Tensor], Float[Tensor, "batch control"]]
# A tensor whose second axis is the step, or each step's value as it is needed.
PerStep = Tensor | Iterable[Any] | None


class Transition(NamedTuple):
    state: Float[Tensor, "batch state"]
    control: Float[Tensor, "batch control"]
    prediction: Any


class Trajectory(NamedTuple):
    states: Float[Tensor, "batch step state"]
    # As they were given, or as a policy picked them: each for the row before its state.
    controls: Float[Tensor, "batch step control"]


def unroll(
    dynamics: Dynamics,
    history: Float[Tensor, "batch history variable"],
    controls: Tensor | Iterable[Tensor] | Policy,
    *,
    noise: PerStep = None,
    hidden: PerStep = None,
    forced: PerStep = None,
    variant: Int[Tensor, " batch"] | None = None,
    react: Reaction | None = None,
) -> Iterator[Transition]:
    """Feed the dynamics its own states, one step at a time, until an input ends.

    Recorded `controls` belong to the predicted rows. `forced` is NaN where a state is free. Each
    step's may also be a function, which is given a way to get the free states.
    """
    n_states, policy = dynamics.scaling.n_states, controls if callable(controls) else None
    if policy and dynamics.feedthrough:
        raise ElsewiseError(
            "A control of this model acts within its own row, so a policy that reads that row "
            "would form a loop. Log each control in the row whose states it answered."
        )
    state, carry = history[:, -1, :n_states], None
    given = map(_each_step, (None if callable(controls) else controls, noise, hidden, forced))
    for step, control, shock, causes, fixed in zip(count(), *given):
        if policy:
            control = policy(step, state)
        elif react:
            control = react(step, None, control)
        if carry is not None:
            carry = dynamics.with_control(carry, control) if policy else carry
        elif policy:
            latest = torch.cat([state, control], dim=1)[:, None]
            carry = dynamics.start(torch.cat([history[:, :-1], latest], dim=1), variant)
        else:
            carry = dynamics.start(history, variant)
        carry, prediction = dynamics.step(carry, state, control, causes)
        settle = partial(dynamics.settle, prediction, shock)
        state = settle(fixed(settle) if callable(fixed) else fixed)
        if react:
            carry = dynamics.with_control(carry, control := react(step, state, control))
        yield Transition(state, control, prediction)


def rollout(
    dynamics: Dynamics,
    history: Float[Tensor, "batch history variable"],
    controls: Float[Tensor, "batch step control"] | Policy,
    steps: int | None = None,
    **given: Any,
) -> Trajectory:
    """Collect `unroll`, which takes the other arguments. A policy needs the number of `steps`."""
    if steps is None and callable(controls):
        raise ValueError("A policy never ends by itself: give the number of steps.")
    run = [own[:2] for own in islice(unroll(dynamics, history, controls, **given), steps)]
    return Trajectory(*(torch.stack(part, dim=1) for part in zip(*run, strict=True)))


def recorded_noise(
    dynamics: Dynamics,
    history: Float[Tensor, "batch history variable"],
    future: Float[Tensor, "batch step variable"],
    hidden: PerStep = None,
) -> Float[Tensor, "batch step state"]:
    """Return the noise that turns the dynamics' predictions into the recording."""
    states, controls = future.tensor_split([dynamics.scaling.n_states], dim=2)
    run = unroll(dynamics, history, controls, hidden=hidden, forced=states)
    return torch.stack([dynamics.abduct(own.prediction, own.state) for own in run], dim=1)


def _each_step(values: PerStep) -> Iterable[Any]:
    if values is None:
        return repeat(None)
    return values.unbind(1) if isinstance(values, Tensor) else values
