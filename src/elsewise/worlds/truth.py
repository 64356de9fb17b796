"""What is true of a recording: its graph, and what would have happened. For scoring only."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

from elsewise import metrics
from elsewise.worlds.world import Edge, Question, Run

Window = Float[np.ndarray, "episode step state"]


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """The true answer to one question, for every episode."""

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

    def coverage(self, low: Window, high: Window) -> float:
        """Return how often a band holds the truth, where the change had an unforced effect."""
        moved = (self.values != self.recorded) & ~self.forced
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

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.controls

    @property
    def adjacency(self) -> Bool[np.ndarray, "cause effect"]:
        """The graph at any lag: rows are causes (`variables`), columns effects (`states`)."""
        pairs = ((edge.cause, edge.effect) for edge in self.edges)
        return metrics.adjacency(pairs, self.variables, self.states)


def counterfactuals(run: Run) -> tuple[Counterfactual, ...]:
    """Answer those of the world's standard questions that the episodes are long enough for."""
    world = run.world
    recorded = run.values[..., : len(world.states)]
    answers = []
    for question in world.questions:
        if question.rows.stop > recorded.shape[1]:
            continue
        changes = world.interventions(question.do)
        replayed = run.replay(changes, question.start, question.steps)
        forced = np.zeros(replayed.shape[1:], dtype=bool)
        for change in changes:
            active = change.active(question.start + np.arange(question.steps))
            forced[active, world.variables.index(change.variable)] = True
        answers.append(
            Counterfactual(
                question,
                world.states,
                values=replayed[..., : len(world.states)],
                recorded=recorded[:, question.rows],
                scale=recorded.std(axis=(0, 1)),
                forced=forced[:, : len(world.states)],
            )
        )
    return tuple(answers)
