"""Each mechanism's share of a deviation, by replaying the run with that mechanism restored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.diagnosis.residuals import Readings
from elsewise.dynamics.rollout import unroll
from elsewise.queries.regulators import Regulator

Parts = Float[np.ndarray, "step variable"]
_CELLS = 4_000_000


class Effects(NamedTuple):
    """What the standardised target would lack with each mechanism restored, and with all."""

    each: Float[np.ndarray, "variable step"]
    whole: Float[np.ndarray, " step"]

    @property
    def shares(self) -> Float[np.ndarray, " variable"]:
        """They add up to 1 where the model is linear."""
        size = self.whole @ self.whole
        return self.each @ self.whole / size if size > 1e-12 else np.full(len(self.each), np.nan)


@dataclass(frozen=True, eq=False)
class Replay:
    """The rows from `first` on, which the `noise` makes as they were recorded.

    Restoring a mechanism takes away its `own` column of that, and for one of the `sensors` all that
    it caused. For a control without a law, these add to its value.
    """

    readings: Readings
    first: int
    noise: Parts
    own: Parts
    sensors: Mapping[int, Parts]

    def most_moved(self, variable: int) -> int:
        usual, restored = self._run([self.noise, self._restored(variable)])
        return int(np.mean((usual - restored) ** 2, axis=0).argmax())

    def effects(self, target: int) -> Effects:
        noise, count = self.noise, self.noise.shape[1]
        moved = [k for k in range(count) if k in self.sensors or self.own[:, k].any()]
        size, each = max(1, _CELLS // noise.size), np.zeros((count, len(noise)))
        usual, quiet = self._run([noise, noise - self.own - sum(self.sensors.values())])[
            ..., target
        ]
        for batch in (moved[k : k + size] for k in range(0, len(moved), size)):
            each[batch] = usual - self._run([self._restored(k) for k in batch])[..., target]
        return Effects(each, usual - quiet)

    def _restored(self, variable: int) -> Parts:
        alone = self.own * (np.arange(self.own.shape[1]) == variable)
        return self.noise - self.sensors.get(variable, alone)

    def _run(self, noises: Sequence[Parts]) -> Float[np.ndarray, "run step variable"]:
        noise, readings = torch.as_tensor(np.stack(noises)), self.readings
        first, n = np.full(len(noise), self.first), readings.system.scaling.n_states
        history, rows, hidden = readings.cut(first, noise.shape[1])
        count = noise.shape[2]
        regulators = [Regulator(law, history[..., :count]) for law in readings.laws]
        latest = history[:, -1, :count]

        def react(step: int, state: Tensor | None, control: Tensor) -> Tensor:
            nonlocal latest
            row = torch.cat([latest[:, :n] if state is None else state, control], dim=1)
            for own in regulators:
                if (law := own.law).controller.prompt == (state is None):
                    wish = own.wish(latest, row) + noise[:, step, law.output]
                    row[:, law.output] = own.last = law.limited(wish)
            latest = latest if state is None else row
            return row[:, n:]

        controls = torch.as_tensor(readings.filled[rows, n:count]) + noise[..., n:]
        dynamics = readings.system.causal
        run = unroll(dynamics, history, controls, noise=noise[..., :n], hidden=hidden, react=react)
        return torch.stack([torch.cat(own[:2], dim=1) for own in run], dim=1).numpy()
