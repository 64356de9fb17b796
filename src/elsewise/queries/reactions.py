"""The controllers that react in a query: which they are, and their part in its runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.episodes import Episodes, ages_of, held_over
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
    for law in (own for own in laws if own.output in asked and not own.known):
        raise ElsewiseError(
            f"The logs show what '{law.output}' answers, but not by what law, so it cannot react. "
            "Log that controller's setpoint too, at the rate at which it runs."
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
        rows = held_over(system.scaling.standardise(episodes.variables))
        laws = [
            StandardLaw.of(found[own], system.layout.variables, system.scaling) for own in names
        ]
        return cls(laws, changes, factors, rows, episodes.steps)

    @classmethod
    def unchanged(cls, system: System, episodes: Episodes) -> "Reactions":
        """Let all controllers act whose laws are well known."""
        scaling, names, steps = system.scaling, system.layout.variables, range(1)
        react = tuple(own.name for own in system.controls if own.regulated)
        changes = Changes.of([], names, scaling, steps, {}, react)
        found = cls.of(system, episodes, Request(0, 1, None, (), True, react), changes, steps)
        assert found is not None
        return found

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
    """Each controller gets what it got in the recording, plus the effect so far.

    In each row, `act` is called for the prompt controllers, and then with the states for the rest.
    """

    def __init__(self, reactions: Reactions, last: np.ndarray, runs: int) -> None:
        self.reactions, self.last = reactions, last.repeat(runs)
        self.factual, self.other = (reactions.regulators(last, runs) for _ in range(2))
        self.by_hand = [torch.as_tensor(reactions.by_hand(law)) for law in reactions.laws]
        self.before = (torch.as_tensor(reactions.rows[self.last]),) * 2

    def act(self, step: int, recorded: Tensor, changed: Tensor, prompt: bool) -> Tensor:
        """Return the `changed` row with these controllers' outputs. Neither has empty cells."""
        reactions, row = self.reactions, changed.clone()
        places = (self.last + 1 + step).clip(max=len(reactions.rows) - 1)
        for k, (factual, other) in enumerate(zip(self.factual, self.other, strict=True)):
            if (law := factual.law).controller.prompt == prompt:
                wish, output = factual.wish(self.before[0], recorded), recorded[:, law.output]
                residual, factual.last = law.abduct(wish, output), output
                moved = other.wish(self.before[1], row, reactions.factors[step, k]) + residual
                moved = law.limited(moved) - law.limited(wish + residual)
                own = output + moved * ~self.by_hand[k][places]
                row[:, law.output] = reactions.changed(step, other, own, output)
        self.before = self.before if prompt else (recorded, row)
        return row


class Sampled:
    """Each controller reads its run through fresh sensor noise. Run 0 of each case has none."""

    def __init__(
        self, reactions: Reactions, last: np.ndarray, runs: int, sensor_noise: np.ndarray | None
    ) -> None:
        self.reactions, self.cases, self.runs = reactions, len(last), runs
        self.regulators, self.rng = reactions.regulators(last, runs), np.random.default_rng(1)
        self.sensor_noise = torch.as_tensor(0.0 if sensor_noise is None else sensor_noise)
        self.before = torch.as_tensor(reactions.rows[last.repeat(runs)])
        self.residuals = [
            own.residual * (not own.law.controller.integrates) for own in self.regulators
        ]
        # The controls of the run without any change. None if this is that run.
        self.references: Iterator[Tensor] | None = None
        self.reference: Tensor | None = None

    def __call__(self, step: int, state: Tensor | None, control: Tensor) -> Tensor:
        reactions, n_states = self.reactions, self.before.shape[1] - control.shape[1]
        row = torch.cat([self.before[:, :n_states], control], dim=1)
        if state is not None:
            row[:, :n_states] = state + self._white(n_states) * self.sensor_noise
        elif self.references is not None:
            self.reference = next(self.references)
        for k, regulator in enumerate(self.regulators):
            if (law := regulator.law).controller.prompt == (state is None):
                factor = 1.0 if self.reference is None else reactions.factors[step, k]
                wish, earlier = regulator.wish(self.before, row, factor), self.residuals[k]
                self.residuals[k] = (
                    law.controller.memory * earlier + law.noise * self._white(1)[:, 0]
                )
                own = law.limited(wish + self.residuals[k] - earlier * law.controller.integrates)
                regulator.last = own
                if self.reference is not None:
                    usual = self.reference[:, law.output - n_states]
                    own = reactions.changed(step, regulator, own, usual)
                row[:, law.output] = own
        self.before = self.before if state is None else row
        return row[:, n_states:]

    def _white(self, count: int) -> Tensor:
        white = self.rng.standard_normal((self.runs, count)) * (np.arange(self.runs) > 0)[:, None]
        return torch.as_tensor(white).repeat(self.cases, 1)
