"""Forecasts: many runs with fresh noise, summed up as a centre and a band."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import tee
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.core.estimator import NORMAL_90, for_runs
from elsewise.core.system import NoiseModel
from elsewise.dynamics.rollout import PerStep, Reaction, Transition, unroll
from elsewise.queries.changes import Changes
from elsewise.queries.hidden_changes import HiddenPaths
from elsewise.queries.reactions import Sampled
from elsewise.statespace.filters import leaky_sums

SAMPLES = 192
_MISREAD = 16
# The share of the pace that is kept from step to step, and the most that it does to a band.
_RECENT, _PACED = 0.98, (0.25, 4.0)
# Runs times states in one batch; more would only spill out of the processor's cache.
BATCH_CELLS = 30_000
# The reach of a normal 90% band, in mean deviations.
_NORMAL_REACH = NORMAL_90 * (np.pi / 2) ** 0.5


class Spread(NamedTuple):
    """Summaries of the runs of each case."""

    noiseless: Float[Tensor, "case step state"]
    mean: Float[Tensor, "case step state"]
    below: Float[Tensor, "case step state"]
    above: Float[Tensor, "case step state"]

    def take(self, cases: np.ndarray) -> "Spread":
        return Spread(*(part[cases] for part in self))

    def pace(self, n_states: int) -> Float[np.ndarray, "case step"]:
        """Return the size of the states' recent steps without noise. The first row has none."""
        squares = self.noiseless[..., :n_states].diff(dim=1).square().mean(dim=2).numpy()
        if squares.size:
            squares = (1 - _RECENT) * leaky_sums(squares, _RECENT, np.arange(squares.shape[1]))
        return np.pad(squares**0.5 + 1e-9, ((0, 0), (1, 0)), constant_values=np.nan)

    def band(self, noise: NoiseModel) -> Float[np.ndarray, "3 case step state"]:
        """Return the centre, and the lower and upper end of the 90% band."""
        # Outputs of controllers follow the states.
        more = 0, self.mean.shape[2] - len(noise.averaged)
        averaged = np.pad(noise.averaged, more, constant_values=True)
        centre = np.where(averaged, self.mean.numpy(), self.noiseless.numpy())
        widening = noise.widening[np.arange(centre.shape[1]).clip(max=len(noise.widening) - 1)]
        if noise.power is not None and noise.usual_pace is not None:
            pace = self.pace(len(noise.averaged)) / noise.usual_pace
            widening = widening * np.nan_to_num(pace[..., None] ** noise.power, nan=1).clip(*_PACED)
        widening = np.pad(widening, [*[(0, 0)] * (widening.ndim - 1), more], constant_values=1)
        below, above = widening * self.below.numpy(), widening * self.above.numpy()
        return np.stack([centre, centre - below, centre + above])


def sample_runs(
    dynamics: Dynamics,
    stretches: Float[np.ndarray, "stretch step state"],
    history: Float[Tensor, "case draw history column"],
    controls: Float[Tensor, "case step control"],
    hidden: HiddenPaths,
    changes: Changes | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
    sensor_noise: Float[np.ndarray, " state"] | None = None,
    loops: Callable[[], Sampled] | None = None,
) -> Spread:
    """Run each case `samples` times. All cases get the same draws, so batching changes nothing.

    The outputs of any `loops` follow the states.
    """
    n_cases, n_states, trimmed = len(history), stretches.shape[2], round(samples / 64)

    def each_sample(values: Tensor) -> Tensor:
        return values.repeat_interleave(samples + 1, dim=0)

    def noise() -> Iterator[Tensor]:
        bank, rng = torch.tensor(stretches), np.random.default_rng(seed)
        while True:
            drawn = bank[rng.integers(len(bank), size=samples + 1)]
            # Run 0 of each case has the best weights and no noise.
            drawn[0] = 0
            yield from (own.repeat(n_cases, 1) for own in drawn.unbind(1))

    def run(
        controls: Tensor, hidden: PerStep, forced: PerStep = None, react: Reaction | None = None
    ) -> Iterator[Transition]:
        return unroll(
            dynamics,
            for_runs(history, samples + 1),
            map(each_sample, controls.unbind(1)),
            noise=noise(),
            hidden=hidden,
            forced=forced,
            react=react,
            variant=(torch.arange(samples + 1) % dynamics.variants).repeat(n_cases),
        )

    forced: PerStep = None
    acting, references = loops() if loops else None, map(each_sample, controls.unbind(1))
    outputs = acting.reactions.outputs if acting else []
    if changes is not None and changes.active[:, [*range(n_states), *outputs]].any():
        # A shifted state follows the forecast without any change, so that shifts never compound.
        hidden, unchanged = tee(hidden)
        usual = loops() if loops else None
        plain, again = tee(run(controls, (own for own, _ in unchanged), react=usual))
        forced = (partial(changes.forced, step, own.state) for step, own in enumerate(plain))
        references = map(attrgetter("control"), again) if loops else references
        del again
    if acting:
        acting.references = references
    changed = controls if changes is None else changes.controls(controls)
    spread = torch.empty(
        4, n_cases, controls.shape[1], n_states + len(outputs), dtype=history.dtype
    )
    # The band is of readings, but for a state that is set.
    white = np.random.default_rng(seed).standard_normal((_MISREAD, samples, n_states))
    misread = torch.as_tensor(
        (white - white.mean(axis=1, keepdims=True)) * (0 if sensor_noise is None else sensor_noise)
    )
    switches = dynamics.scaling.switches

    def unforced(step: int) -> Tensor | float:
        return (
            1.0
            if changes is None
            else ~changes.active[step, :n_states] | (changes.gain[step, :n_states] != 0)
        )

    for step, own_row in enumerate(run(changed, (own for _, own in hidden), forced, acting)):
        runs, jitter = own_row.state, misread[step % len(misread)] * unforced(step)
        if outputs:
            runs = torch.cat([runs, own_row.control[:, np.array(outputs) - n_states]], dim=1)
            jitter = torch.nn.functional.pad(jitter, (0, len(outputs)))
        runs = runs.view(n_cases, samples + 1, -1)
        ranked = (runs[:, 1:] + jitter).sort(dim=1).values
        middle = ranked[:, samples // 2, None]
        # A few runs may stray without dragging the answer along.
        offsets = ranked[:, trimmed : samples - trimmed] - middle
        above, shift = offsets.clamp(min=0).mean(dim=1), offsets.mean(dim=1)
        spread[:, :, step] = torch.stack([runs[:, 0], middle[:, 0] + shift, above - shift, above])
        spread[2:, :, step] = 2 * _NORMAL_REACH * spread[2:, :, step].clamp(min=0)
        if switches:
            # A switch is forecast by its mean level, and its band ends at levels.
            own = ranked[..., switches]
            mean, (low, high) = (
                own.mean(dim=1),
                own[:, [samples // 20, -1 - samples // 20]].unbind(1),
            )
            spread[:, :, step, switches] = torch.stack([mean, mean, mean - low, high - mean])
    return Spread(*spread)
