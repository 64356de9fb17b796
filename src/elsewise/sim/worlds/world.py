"""What every world shares: a simulator whose noise is drawn first, so episodes replay exactly."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Column, Episodes, episodes_of
from elsewise.core.errors import ElsewiseError, require
from elsewise.core.intervention import Intervention
from elsewise.core.limits import MAX_CELLS, MAX_STEPS
from elsewise.core.record import Record

LONGEST_LAG = 3

# past[:, lag - 1] is the row `lag` steps before the one being computed.
Past = Float[np.ndarray, "episode lag variable"]
States = Float[np.ndarray, "episode state"]
Controls = Float[np.ndarray, "episode control"]
Noise = Float[np.ndarray, "episode time state"]
Commands = Float[np.ndarray, "episode time control"]


class Edge(NamedTuple):
    """`cause` moves `effect`, `lag` rows later. Outside data may not know the lag."""

    cause: str
    effect: str
    lag: int | None = None


class Contact(Record):
    """Edges that are open in some rows only: any from `causes` to `effects`."""

    name: str
    causes: tuple[str, ...]
    effects: tuple[str, ...]
    # Those from `effects` to `causes` count too.
    either_way: bool = False


class Question(Record):
    """A what-if over rows `start` to `start + steps - 1`, with changes written as for `do`."""

    do: tuple[str, ...]
    start: int = 50
    steps: int = 25

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + self.steps)


@dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated episodes, with all that a replay needs. Both arrays begin with the burn-in."""

    world: "World"
    history: Float[np.ndarray, "episode time variable"]
    noise: Noise

    @property
    def values(self) -> Float[np.ndarray, "episode time variable"]:
        """The recording: states, then controls."""
        return self.history[:, self.world.burn_in :]

    def episodes(self) -> Episodes:
        """Return the recording as the rest of the library reads it."""
        return episodes_of(list(self.values), self.world.states, self.world.controls)

    def replay(
        self, changes: Sequence[Intervention] = (), start: int = 0, steps: int | None = None
    ) -> Float[np.ndarray, "episode step variable"]:
        """Return what the rows from `start` on would have been under `changes`.

        Controls that are not changed stay as recorded, even if a controller chose them.
        """
        world, history = self.world, self.history.copy()
        first = world.burn_in + start
        stop = history.shape[1] if steps is None else min(first + steps, history.shape[1])
        for row in range(first, stop):
            if row > 0:
                history[:, row, : len(world.states)] = world.advance(
                    _past(history, row), self.noise[:, row]
                )
            forced = self.history[:, row].copy()
            for change in changes:
                if change.active(np.asarray(row - world.burn_in)):
                    column = world.variables.index(change.variable)
                    history[:, row, column] = forced[:, column] = change.apply(forced[:, column])
        return history[:, first:stop]


class World(ABC):
    """A system with known equations. `system_seed` picks them; `simulate`'s seed, the episodes."""

    name: ClassVar[str]
    default_episodes: ClassVar[int]
    default_steps: ClassVar[int]
    # Rows thrown away, so that recordings forget the common starting state.
    burn_in: ClassVar[int] = 100
    # How many of the first episodes get true counterfactuals, if not all.
    answered: ClassVar[int | None] = None

    states: tuple[str, ...]
    controls: tuple[str, ...] = ()
    # Edges into states, a state's own past included.
    edges: tuple[Edge, ...]
    questions: tuple[Question, ...]

    def __init__(self, system_seed: int = 0) -> None:
        require("`system_seed`", system_seed, 0)
        self.system_seed = system_seed

    @property
    def variables(self) -> tuple[str, ...]:
        return self.states + self.controls

    @property
    def options(self) -> dict[str, float]:
        """The keyword arguments that, with `system_seed`, rebuild this world."""
        return {}

    @abstractmethod
    def draw(self, rng: np.random.Generator, episodes: int, rows: int) -> tuple[Noise, Commands]:
        """Draw everything that is random in a run."""

    @abstractmethod
    def advance(self, past: Past, noise: States) -> States:
        """Return the next row's states."""

    def act(self, states: States, command: Controls) -> Controls:
        """Return the controls applied in a row. Without a controller they are the command."""
        return command

    def resting_state(self) -> Float[np.ndarray, " state"]:
        """Return the states that the burn-in starts from."""
        return np.zeros(len(self.states))

    def opening(
        self, rng: np.random.Generator, commands: Commands
    ) -> Float[np.ndarray, "episode row variable"]:
        """Return the first rows, which no earlier ones lead to."""
        resting = np.pad(self.resting_state(), (0, len(self.controls)))
        return np.tile(resting, (len(commands), LONGEST_LAG, 1))

    def interventions(self, do: Sequence[str]) -> list[Intervention]:
        """Parse changes written as for `do`."""
        columns = [Column(name=name, role="state") for name in self.states]
        columns += [Column(name=name, role="control") for name in self.controls]
        return [Intervention.parse(text, columns) for text in do]

    def simulate(
        self, episodes: int | None = None, steps: int | None = None, seed: int = 0
    ) -> Simulation:
        """Record episodes of `steps` rows each."""
        episodes = self.default_episodes if episodes is None else episodes
        steps = self.default_steps if steps is None else steps
        require("`steps`", steps, 1, MAX_STEPS)
        require("`seed`", seed, 0)
        rows, states = self.burn_in + steps, len(self.states)
        require_size(episodes, steps, rows * len(self.variables))
        rng = np.random.default_rng([self.system_seed, seed, 1])
        noise, commands = self.draw(rng, episodes, rows)
        opening = self.opening(rng, commands)
        history = np.zeros((episodes, rows, len(self.variables)))
        history[:, : opening.shape[1]] = opening
        for row in range(opening.shape[1], rows):
            history[:, row, :states] = self.advance(_past(history, row), noise[:, row])
            history[:, row, states:] = self.act(history[:, row, :states], commands[:, row])
        return Simulation(self, history, noise)


def held(rng: np.random.Generator, levels: Commands, mean_duration: float) -> Commands:
    """Hold each control at one of its `levels` for a random, geometric number of rows."""
    switches = rng.random(levels.shape) < 1 / mean_duration
    row = np.arange(levels.shape[1])[:, None]
    return np.take_along_axis(levels, np.maximum.accumulate(switches * row, axis=1), axis=1)


def _past(history: np.ndarray, row: int) -> Past:
    return history[:, max(row - LONGEST_LAG, 0) : row][:, ::-1]


def require_size(episodes: int, steps: int, episode_cells: int) -> None:
    require("`episodes`", episodes, 1)
    if episodes * episode_cells > MAX_CELLS:
        raise ElsewiseError(
            f"{episodes:,} episodes of {steps:,} steps need more than {MAX_CELLS:,} values. "
            "Lower `episodes` or `steps`."
        )
