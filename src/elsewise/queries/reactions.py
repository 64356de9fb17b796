"""The controllers that react in a query: which they are, and their part in its runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.episodes import Episodes, ages_of
from elsewise.core.errors import ElsewiseError
from elsewise.core.graph import controllers_of
from elsewise.core.system import System
from elsewise.feedback.sample import still
from elsewise.queries.changes import Changes, check_change
from elsewise.queries.regulators import Regulator, StandardLaw
from elsewise.queries.request import Request

# The rows in which a derivative's filter settles.
_LEAD = 60
# A controller that is asked to move by less than this many deviations may well stand still.
_SLIGHT = 1e-3


def reacting_names(system: System, request: Request) -> list[str]:
    """An output that the user did not list as a control reacts, as any state does."""
    laws, asked = controllers_of(system.controls), {*request.react}
    asked |= {change.variable for change in request.gains}
    for name in sorted(asked - {*system.layout.states} - {own.output for own in laws}):
        raise ElsewiseError(
            f"No controller was found to set '{name}', so it has no mechanism to follow. "
            "Drop it from `react`, and it stays as recorded."
        )
    return [own.output for own in laws if own.output in asked or not own.listed]


@dataclass(frozen=True, eq=False)
class Reactions:
    laws: Sequence[StandardLaw]
    changes: Changes
    factors: Float[np.ndarray, "step law"]
    # Standardised, with each empty cell held, and the rows since each episode's start.
    rows: Float[np.ndarray, "row variable"]
    steps: np.ndarray

    @classmethod
    def of(
        cls, system: System, episodes: Episodes, request: Request, changes: Changes, steps: range
    ) -> "Reactions | None":
        if not (names := reacting_names(system, request)):
            return None
        found = {own.output: own for own in controllers_of(system.controls)}
        factors = np.ones((len(steps), len(names)))
        for change in request.gains:
            check_change(change, steps)
            factors[change.active(np.array(steps)), names.index(change.variable)] *= change.value
        values = system.scaling.standardise(episodes.variables)
        latest = np.maximum.accumulate(np.isfinite(values) * np.arange(len(values))[:, None])
        rows = np.nan_to_num(np.take_along_axis(values, latest, axis=0))
        laws = [
            StandardLaw.of(found[own], system.layout.variables, system.scaling) for own in names
        ]
        return cls(laws, changes, factors, rows, episodes.steps)

    @property
    def outputs(self) -> list[int]:
        return [law.output for law in self.laws]

    def regulators(self, last: np.ndarray, runs: int) -> list[Regulator]:
        rows = last[:, None] - np.minimum(np.arange(_LEAD)[::-1], self.steps[last, None])
        lead = torch.as_tensor(self.rows[rows]).repeat_interleave(runs, dim=0)
        return [Regulator(law, lead) for law in self.laws]

    def changed(self, step: int, regulator: Regulator, own: Tensor, unchanged: Tensor) -> Tensor:
        """Return an output as the changes leave it. Overridden, its controller tracks it."""
        output, changes = regulator.law.output, self.changes
        regulator.last = own
        if not changes.active[step, output]:
            return own
        if changes.reacting[output] and changes.gain[step, output]:
            return changes.one(step, output, own)
        regulator.last = changes.one(step, output, unchanged)
        return regulator.last

    def by_hand(self, law: StandardLaw) -> Bool[np.ndarray, " row"]:
        """Mark the spells in which an output stood still, though its law would have moved it."""
        series, (low, high) = self.rows[:, law.output], law.limits
        moves, errors = (
            np.diff(series, prepend=np.nan),
            self.rows[:, law.inputs.tolist()] - law.rests.numpy(),
        )
        asked = np.diff(errors, axis=0, prepend=errors[:1]) @ law.gains[0].numpy()
        if law.controller.integrates:
            asked += errors @ law.gains[1].numpy() + law.offset
        spell = np.cumsum(moves != 0) - 1
        within = ages_of(moves != 0) > 0
        usual = np.bincount(spell, abs(asked) * within) / np.bincount(spell)
        finest = np.min(abs(moves[1:]), initial=np.inf, where=moves[1:] != 0)
        ignored = usual[spell] > max(_SLIGHT, min(finest, 0.01))
        return still(moves) & ignored & (low + _SLIGHT < series) & (series < high - _SLIGHT)


class Replayed:
    """Each controller gets what it got in the recording, plus the effect so far."""

    def __init__(self, reactions: Reactions, last: np.ndarray, runs: int) -> None:
        self.reactions, self.last = reactions, last.repeat(runs)
        self.factual, self.other = (reactions.regulators(last, runs) for _ in range(2))
        self.by_hand = [torch.as_tensor(reactions.by_hand(law)) for law in reactions.laws]

    def act(
        self, step: int, recorded: Tensor, effect: Float[Tensor, "batch variable"]
    ) -> Float[Tensor, "batch variable"]:
        """Return the `effect` with that on the outputs. `recorded` has no empty cells."""
        reactions, row = self.reactions, recorded + effect
        places = (self.last + 1 + step).clip(max=len(reactions.rows) - 1)
        effect = effect.clone()
        for k, (factual, other) in enumerate(zip(self.factual, self.other, strict=True)):
            law, wish = factual.law, factual.wish(recorded)
            residual = law.abduct(wish, output := recorded[:, law.output])
            moved = law.limited(other.wish(row, reactions.factors[step, k]) + residual)
            moved = (moved - law.limited(wish + residual)) * ~self.by_hand[k][places]
            factual.last = output
            row[:, law.output] = reactions.changed(step, other, output + moved, output)
            effect[:, law.output] = row[:, law.output] - output
        return effect


class Sampled:
    """Each controller reads its run through fresh sensor noise. Run 0 of each case has none."""

    def __init__(
        self, reactions: Reactions, last: np.ndarray, runs: int, sensor_noise: np.ndarray | None
    ) -> None:
        self.reactions, self.cases, self.runs = reactions, len(last), runs
        self.regulators, self.rng = reactions.regulators(last, runs), np.random.default_rng(1)
        self.sensor_noise = torch.as_tensor(0.0 if sensor_noise is None else sensor_noise)
        self.residuals = [
            own.residual * (not own.law.controller.integrates) for own in self.regulators
        ]

    def act(self, step: int, state: Tensor, control: Tensor, unchanged: Tensor | None) -> Tensor:
        """Without the controls of an `unchanged` run, this is that run."""
        n_states, reactions = state.shape[1], self.reactions
        white = self.rng.standard_normal((self.runs, n_states + len(self.regulators)))
        white[0] = 0
        noise = torch.as_tensor(white).repeat(self.cases, 1)
        row = torch.cat([state + noise[:, :n_states] * self.sensor_noise, control], dim=1)
        for k, regulator in enumerate(self.regulators):
            law, before = regulator.law, self.residuals[k]
            self.residuals[k] = law.controller.memory * before + law.noise * noise[:, n_states + k]
            wish = regulator.wish(row, 1.0 if unchanged is None else reactions.factors[step, k])
            own = law.limited(wish + self.residuals[k] - before * law.controller.integrates)
            regulator.last = own
            if unchanged is not None:
                own = reactions.changed(step, regulator, own, unchanged[:, law.output - n_states])
            row[:, law.output] = own
        return row[:, n_states:]
