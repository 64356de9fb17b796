"""What each variable's own mechanism leaves of its readings, given the readings of its causes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes, held_over
from elsewise.core.graph import controllers_of
from elsewise.core.system import System
from elsewise.dynamics.equations import Equations
from elsewise.dynamics.rollout import unroll
from elsewise.queries.regulators import Regulator, StandardLaw

Cells = Float[np.ndarray, "row variable"]
Rows = Int[np.ndarray, " run"]
# Long recordings are run in pieces, side by side, each after a lead that fills its memory.
_PIECE, _LEAD, _CELLS = 192, 32, 30_000


@dataclass(frozen=True, eq=False)
class Readings:
    """No reading is rejected here, since a bad one may be the fault. All is standardised."""

    system: System
    episodes: Episodes

    @cached_property
    def values(self) -> Cells:
        return self.system.scaling.standardise(self.episodes.variables)

    @cached_property
    def filled(self) -> Cells:
        """With empty cells held, and then the clock, the drives and any baseline of equations."""
        rows = np.concatenate([held_over(own) for own in np.split(self.values, self._starts[1:])])
        if not isinstance(dynamics := self.system.causal, Equations):
            return rows
        raw = dynamics.sensors.read(self.episodes)
        drives = np.zeros((len(rows), len(dynamics.sensors.model.owners)))
        return np.column_stack([rows, raw.clock, drives, np.nan_to_num(raw.baseline)])

    @cached_property
    def _starts(self) -> Rows:
        return np.flatnonzero(self.episodes.starts)

    @cached_property
    def _parameters(self) -> Float[Tensor, "episode cause"] | None:
        """What differs between episodes is no fault. A context could hide one, and stays at 0."""
        if not ((hidden := self.system.hidden) and hidden.parameters):
            return None
        series = Series.of(self.episodes, self.system.scaling)
        found = self.system.estimator.infer(series, self.episodes.bounds).parameters.mean
        return torch.nn.functional.pad(found, (0, len(hidden.context)))

    def residuals(self) -> Cells:
        """A control without a known law has none, nor has an episode's first row."""
        ages = self.episodes.ages
        first = np.flatnonzero(ages % _PIECE == 0)
        count = min(_PIECE, int(ages.max()) + 1)
        lead = np.minimum(ages[first], self._lead)
        found = self.after(first - lead + 1, count + int(lead.max()), ages[first] - lead + 1)
        piece, place = np.cumsum(ages % _PIECE == 0) - 1, ages % _PIECE
        return np.where(ages[:, None] > 0, found[piece, place + lead[piece] - 1], np.nan)

    @property
    def _lead(self) -> int:
        dynamics = self.system.causal
        slow = isinstance(dynamics, Equations) and dynamics.sensors.model.owners
        return _PIECE if slow else _LEAD

    @cached_property
    def laws(self) -> list[StandardLaw]:
        system = self.system
        known = (own for own in controllers_of(system.controls) if own.known)
        return [StandardLaw.of(own, system.layout.variables, system.scaling) for own in known]

    def after(self, first: Rows, steps: int, known: Rows) -> Float[np.ndarray, "run step variable"]:
        """Return the residuals from the rows `first` on, with so many rows `known` before each."""
        size = max(1, _CELLS // self.values.shape[1])
        batches = (slice(k, k + size) for k in range(0, len(first), size))
        return np.concatenate([self._run(first[k], steps, known[k]) for k in batches])

    def since(self, first: int, steps: int, free: int | None = None) -> Cells:
        """The same from one row, with the `free` state as its mechanism predicts it."""
        return self._run(np.array([first]), steps, None, free)[0]

    def cut(
        self, first: Rows, steps: int, known: Rows | None = None
    ) -> tuple[Tensor, np.ndarray, Tensor | None]:
        """Return the history, the rows that follow, and the hidden causes."""
        known = self.episodes.ages[first - 1] + 1 if known is None else known
        back = np.minimum(np.arange(self.system.causal.history, 0, -1), known[:, None])
        rows = (first[:, None] + np.arange(steps)).clip(max=len(self.values) - 1)
        hidden = self._parameters
        if hidden is not None:
            hidden = hidden[self.episodes.episode_of(first - 1), None].expand(-1, steps, -1)
        return torch.as_tensor(self.filled[first[:, None] - back]), rows, hidden

    def _run(
        self, first: Rows, steps: int, known: Rows | None, free: int | None = None
    ) -> np.ndarray:
        system, (history, rows, hidden) = self.system, self.cut(first, steps, known)
        dynamics, n, count = system.causal, system.scaling.n_states, self.values.shape[1]
        read, filled = (torch.as_tensor(own[rows, :count]) for own in (self.values, self.filled))
        found = torch.full_like(read, torch.nan)
        forced = read[..., :n].masked_fill(torch.tensor([k == free for k in range(n)]), torch.nan)
        run = unroll(dynamics, history, filled[..., n:], hidden=hidden, forced=forced)
        for step, own in enumerate(run):
            found[:, step, :n] = dynamics.abduct(own.prediction, own.state)
        for law in self.laws:
            regulator, before = Regulator(law, history[..., :count]), history[:, -1, :count]
            for step, row in enumerate(filled.unbind(1)):
                output = row[:, law.output]
                found[:, step, law.output] = law.abduct(regulator.wish(before, row), output)
                regulator.last, before = output, row
        return torch.where(read.isnan(), torch.nan, found).numpy()
