"""Slow, heavy-tailed series that have nothing to do with each other: any cross edge is false."""

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.limits import MAX_VARIABLES
from elsewise.sim.worlds.world import Commands, Edge, Noise, Past, Question, States, World


class Unrelated(World):
    """Independent autoregressions driven by Student's t with three degrees of freedom."""

    name = "unrelated"
    default_episodes = 1
    default_steps = 2000
    burn_in = 1000
    questions = (Question(do=("x1+=1@50:55",)),)

    def __init__(self, system_seed: int = 0, variables: int = 10) -> None:
        super().__init__(system_seed)
        if not 2 <= variables <= MAX_VARIABLES:
            raise ElsewiseError(f"There can be 2 to {MAX_VARIABLES} series, not {variables}.")
        rng = np.random.default_rng(system_seed)
        self.states = tuple(f"x{k + 1}" for k in range(variables))
        slow = 1 - np.exp(rng.uniform(np.log(0.005), np.log(0.1), variables))
        # A second pole smooths a third of them, as a sensor's filter would.
        smooth = rng.uniform(0.5, 0.9, variables) * (rng.random(variables) < 1 / 3)
        self.own_weights = np.stack([slow + smooth, -slow * smooth])
        self.edges = tuple(
            Edge(self.states[state], self.states[state], int(lag) + 1)
            for state, lag in np.argwhere(self.own_weights.T)
        )

    @property
    def options(self) -> dict[str, float]:
        return {"variables": len(self.states)}

    def draw(self, rng: np.random.Generator, episodes: int, rows: int) -> tuple[Noise, Commands]:
        return rng.standard_t(3, (episodes, rows, len(self.states))), np.zeros((episodes, rows, 0))

    def advance(self, past: Past, noise: States) -> States:
        return (self.own_weights * past[:, :2]).sum(axis=1) + noise
