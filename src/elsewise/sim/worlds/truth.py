"""What is true of a recording: its graph, and what would have happened. For scoring only."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from elsewise.core.intervention import Intervention
from elsewise.sim import metrics
from elsewise.sim.worlds.world import Contact, Edge, Question, Simulation

Window = Float[np.ndarray, "episode step state"]
# Stands between a hidden cause and the episode that lends its value, as in --do.
BORROWS = "=episode:"


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """The true answer to one question, for episodes 0, 1, ..."""

    question: Question
    states: tuple[str, ...]
    values: Window
    recorded: Window
    # Each state's standard deviation over the whole recording.
    scale: Float[np.ndarray, " state"]
    forced: Bool[np.ndarray, "step state"]

    def arrange(self, table: pl.DataFrame, column: str = "mean") -> Window:
        """Lay out a column of an answer's table (episode, step, variable, ...) like `values`."""
        window = np.full_like(self.values, np.nan)
        window[
            table["episode"].cast(pl.Int64).to_numpy(),
            table["step"].to_numpy() - self.question.start,
            [self.states.index(name) for name in table["variable"]],
        ] = table[column].to_numpy()
        return window

    def error(self, answer: Window) -> float:
        """Return the answer's error as a share of the true effect."""
        return metrics.whatif_error(answer, self.values, self.recorded, self.scale, self.forced)

    def answered(self, answer: Window) -> float:
        """Return the share of the unforced effects that have a point value."""
        moved = (self.values != self.recorded) & ~self.forced
        return float(np.sum(moved & ~np.isnan(answer)) / max(moved.sum(), 1))

    def coverage(self, low: Window, high: Window) -> float:
        """Return how often a band holds the truth, where the change had an unforced effect."""
        moved = (self.values != self.recorded) & ~self.forced & ~np.isnan(low)
        if not moved.any():
            return float("nan")
        return metrics.coverage(low[moved], high[moved], self.values[moved])


@dataclass(frozen=True, eq=False)
class Response:
    """What commanding `do` in place of `baseline_do` does to the true states, all else equal."""

    do: tuple[str, ...]
    baseline_do: tuple[str, ...]
    start: int
    steps: int
    # The true state that should answer.
    state: str
    # Rows `start` to `start + steps - 1` of episodes 0, 1, ... A command first moves the next row.
    effect: Window


@dataclass(frozen=True, eq=False)
class HiddenCauses:
    """What moved a recording and is not in it. A row's context and contacts move the next row."""

    parameters: tuple[str, ...]
    parameter_values: Float[np.ndarray, "episode parameter"]
    context: tuple[str, ...]
    context_values: Float[np.ndarray, "episode time context"]
    contacts: tuple[Contact, ...]
    touching: Bool[np.ndarray, "episode time contact"]
    # From the parameters and the context into states.
    edges: tuple[Edge, ...]
    # Groups of like states, written as for --objects.
    objects: tuple[str, ...]
    # Each takes one parameter, or all of the context, from another episode.
    borrowings: tuple[Counterfactual, ...]


@dataclass(frozen=True, eq=False)
class Truth:
    """A recording, and what is known about it."""

    # What `read` takes: a table, or the folder of a world with hidden states.
    data: Path
    states: tuple[str, ...]
    controls: tuple[str, ...]
    edges: tuple[Edge, ...]
    counterfactuals: tuple[Counterfactual, ...] = ()
    # The simulator's name; outside data have none.
    world: str | None = None
    auxiliaries: tuple[str, ...] = ()
    # The states' values, where the recording hides them.
    values: Float[np.ndarray, "episode time state"] | None = None
    # The states that are no function of the others.
    independent: tuple[str, ...] = ()
    responses: tuple[Response, ...] = ()
    causes: HiddenCauses | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.controls

    @property
    def adjacency(self) -> Bool[np.ndarray, "cause effect"]:
        """The graph at any lag: rows are causes (`variables`), columns effects (`states`)."""
        pairs = ((edge.cause, edge.effect) for edge in self.edges)
        return metrics.adjacency(pairs, self.variables, self.states)


def counterfactuals(run: Simulation) -> tuple[Counterfactual, ...]:
    """Answer those of the world's standard questions that the episodes are long enough for."""
    return tuple(
        answer(run, question, run.world.interventions(question.do))
        for question in run.world.questions
        if question.rows.stop <= run.values.shape[1]
    )


def answer(
    run: Simulation, question: Question, changes: Sequence[Intervention] = ()
) -> Counterfactual:
    """Replay the question's rows under `changes`."""
    world, first = run.world, slice(run.world.answered)
    recorded = run.values[..., : len(world.states)]
    answered = Simulation(world, run.history[first], run.noise[first])
    replayed = answered.replay(changes, question.start, question.steps)
    forced = np.zeros(replayed.shape[1:], dtype=bool)
    for change in changes:
        active = change.active(question.start + np.arange(question.steps))
        forced[active, world.variables.index(change.variable)] = True
    return Counterfactual(
        question,
        world.states,
        values=replayed[..., : len(world.states)],
        recorded=recorded[first, question.rows],
        scale=recorded.std(axis=(0, 1)),
        forced=forced[:, : len(world.states)],
    )
