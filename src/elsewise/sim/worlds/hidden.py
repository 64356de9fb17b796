"""What the worlds with hidden states share. Their recordings show pictures or mixed channels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from elsewise.core.errors import require
from elsewise.core.limits import MAX_STEPS
from elsewise.sim.worlds.truth import Response
from elsewise.sim.worlds.world import Edge, require_size

Trajectory = Float[np.ndarray, "time state"]
Poses = Float[np.ndarray, "time coordinate"]


@dataclass(frozen=True, eq=False)
class Take:
    """One episode: its true states, the columns that are logged, and what a camera would see."""

    states: Trajectory
    logged: dict[str, Float[np.ndarray, " time"]] = field(default_factory=dict)
    # MuJoCo's joint positions at each row.
    poses: Poses | None = None


class HiddenWorld(ABC):
    """A system whose noise is scaled by a logged `condition`, which makes its states identifiable.

    `system_seed` picks the system. An episode depends on the seed and on its own number alone.
    """

    name: ClassVar[str]
    default_episodes: ClassVar[int]
    default_steps: ClassVar[int]
    most_steps: ClassVar[int] = MAX_STEPS
    # Rows per second.
    rate: ClassVar[int]
    conditions: ClassVar[int] = 12

    states: tuple[str, ...]
    controls: tuple[str, ...] = ()
    auxiliaries: tuple[str, ...] = ("condition",)
    channels: tuple[str, ...] = ()
    # The MuJoCo model that is filmed, if any.
    model: Any = None

    def __init__(self, system_seed: int = 0) -> None:
        require("`system_seed`", system_seed, 0)
        self.system_seed = system_seed

    @property
    def independent(self) -> tuple[str, ...]:
        """The states that are no function of the others."""
        return self.states

    @abstractmethod
    def graph(self) -> tuple[Edge, ...]:
        """Return the edges into states, a state's own past included."""

    @abstractmethod
    def play(self, rng: np.random.Generator, condition: int, steps: int) -> Take:
        """Simulate one episode."""

    def responses(self, episodes: int, steps: int, seed: int) -> tuple[Response, ...]:
        """Return what commands would have done in a recording's first episodes."""
        return ()

    def size(self, episodes: int | None, steps: int | None, seed: int) -> tuple[int, int]:
        """Fill in the default size of a recording, and refuse one that cannot be made."""
        episodes = self.default_episodes if episodes is None else episodes
        steps = self.default_steps if steps is None else steps
        require("`steps`", steps, 1, self.most_steps)
        require("`seed`", seed, 0)
        columns = self.states + self.controls + self.auxiliaries + self.channels
        require_size(episodes, steps, steps * len(columns))
        return episodes, steps

    def setting(self, seed: int, episode: int) -> tuple[np.random.Generator, int]:
        """Return an episode's random numbers and its condition."""
        # Dealing conditions in shuffled rounds puts each of them in even a small recording.
        deal, place = divmod(episode, self.conditions)
        order = np.random.default_rng([self.system_seed, seed, 2, deal]).permutation(
            self.conditions
        )
        return np.random.default_rng([self.system_seed, seed, 1, episode]), int(order[place])

    def noise_scales(self, sources: int) -> Float[np.ndarray, "condition source"]:
        """Give each source of noise even levels from 1/3 to 5/3, in an order of its own."""
        levels = np.tile(np.linspace(1 / 3, 5 / 3, self.conditions), (sources, 1))
        rng = np.random.default_rng([self.system_seed, 0, 3])
        # Sources whose scales rise and fall together could not be told apart by them.
        return max(
            (rng.permuted(levels, axis=1).T for _ in range(200)),
            key=lambda scales: np.linalg.svd(scales - 1, compute_uv=False)[-1],
        )


def self_edges(states: tuple[str, ...]) -> tuple[Edge, ...]:
    return tuple(Edge(state, state, 1) for state in states)
