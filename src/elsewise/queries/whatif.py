"""What-ifs: a recorded episode, replayed with its own noise and one thing changed."""

from collections.abc import Iterator
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.core.estimator import for_runs
from elsewise.queries.changes import Changes
from elsewise.queries.hidden_changes import HiddenPaths
from elsewise.queries.reactions import Replayed


def replay(
    dynamics: Dynamics,
    history: Float[Tensor, "case draw history column"],
    future: Float[Tensor, "case draw step variable"],
    controls: Float[Tensor, "case step control"],
    changes: Changes,
    paths: HiddenPaths,
    variants: int,
    loops: tuple[Replayed, Float[Tensor, "case step state"]] | None = None,
) -> tuple[Float[Tensor, "case step shown"], Float[Tensor, "3 case step shown"]]:
    """Return the recording with empty cells filled in, and the change's effect with its band.

    The states are shown, and then the outputs of any `loops`, which come with the readings.
    """
    levels, filled, effects = torch.tensor([0.05, 0.95], dtype=history.dtype), [], []
    given = dynamics, history, future, controls, changes, paths, variants, loops
    for row, effect in replayed_rows(*given):
        filled.append(row)
        # A reading does not show how near a switch came to flipping, so each variant guesses.
        centre = effect.mean(dim=1) if dynamics.scaling.switches else effect[:, 0]
        effects.append(torch.cat([centre[None], effect.quantile(levels, dim=1)]))
    return torch.stack(filled, dim=1), torch.stack(effects, dim=2)


def replayed_rows(
    dynamics: Dynamics,
    history: Float[Tensor, "case draw history column"],
    future: Float[Tensor, "case draw step variable"],
    controls: Float[Tensor, "case step control"],
    changes: Changes,
    paths: HiddenPaths,
    variants: int,
    loops: tuple[Replayed, Float[Tensor, "case step state"]] | None = None,
) -> Iterator[tuple[Float[Tensor, "case shown"], Float[Tensor, "case variant shown"]]]:
    """Yield each recorded row, and the change's effect on it under each variant.

    Unlike two calls of `rollout`, the paired runs differ by exactly 0 wherever no change reaches.
    """
    n_cases, n_states = len(history), dynamics.scaling.n_states

    def each_variant(values: Tensor) -> Tensor:
        return values.repeat_interleave(variants, dim=0)

    carry = other_carry = dynamics.start(
        for_runs(history, variants), torch.arange(variants).repeat(n_cases)
    )
    state = other = for_runs(history[:, :, -1, :n_states], variants)
    changed = changes.controls(controls)
    for step, (hidden, changed_hidden) in zip(range(future.shape[2]), paths, strict=False):
        given, moved = each_variant(controls[:, step]), each_variant(changed[:, step])
        if loops:
            rows = (torch.cat([state, own], dim=1) for own in (given, moved))
            moved = loops[0].act(step, next(rows), next(rows), prompt=True)[:, n_states:]
        carry, prediction = dynamics.step(carry, state, given, hidden)
        other_carry, altered = dynamics.step(other_carry, other, moved, changed_hidden)
        state = dynamics.settle(
            prediction, forced=for_runs(future[:, :, step, :n_states], variants)
        )
        # Reusing the episode's own noise is what makes this a counterfactual, not a forecast.
        noise = dynamics.abduct(prediction, state)
        forced = changes.forced(step, state, partial(dynamics.settle, altered, noise))
        # Both runs take the same path through the arithmetic, so what the change does not reach
        # differs by exactly nothing, and no rounding error can grow.
        free = None if forced is None else torch.full_like(forced, torch.nan)
        effect = dynamics.settle(altered, noise, forced) - dynamics.settle(prediction, noise, free)
        if forced is not None:
            effect = torch.where(forced.isnan(), effect, forced - state)
        other, shown = state + effect, state
        if loops:
            read, outputs = each_variant(loops[1][:, step]), loops[0].reactions.outputs
            read = torch.where(read.isnan(), state, read)
            row, new = torch.cat([read, given], dim=1), torch.cat([read + effect, moved], dim=1)
            new = loops[0].act(step, row, new, prompt=False)
            carry = dynamics.with_control(carry, given)
            other_carry = dynamics.with_control(other_carry, new[:, n_states:])
            shown = torch.cat([state, row[:, outputs]], dim=1)
            effect = torch.cat([effect, (new - row)[:, outputs]], dim=1)
        yield shown[::variants], effect.view(n_cases, variants, -1)
