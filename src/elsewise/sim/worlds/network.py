"""A random stable network whose links are linear, saturating, even or pure products."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.limits import MAX_VARIABLES
from elsewise.sim.worlds.world import (
    LONGEST_LAG,
    Commands,
    Edge,
    Noise,
    Past,
    Question,
    States,
    World,
    held,
)


@dataclass(frozen=True)
class TermForm:
    """A function of standardised parents, and how often it is drawn."""

    function: Callable[..., np.ndarray]
    chance: float
    parents: int = 1
    bounded: bool = True


SHAPES = {
    "linear": TermForm(lambda z: z, 0.25, bounded=False),
    "saturating": TermForm(lambda z: np.tanh(1.5 * z), 0.25),
    "absolute": TermForm(np.abs, 0.08, bounded=False),
    "cosine": TermForm(lambda z: np.cos(1.5 * z), 0.08),
    "bump": TermForm(lambda z: np.exp(-(z**2)), 0.08),
    "square": TermForm(lambda z: np.tanh(z**2 / 3), 0.08),
    "product": TermForm(lambda a, b: np.tanh(a) * np.tanh(b), 0.18, parents=2),
}


@dataclass(frozen=True)
class Summand:
    """One summand of a state's equation. `weight` is its size beside noise of size 1."""

    effect: int
    shape: str
    causes: tuple[int, ...]
    lags: tuple[int, ...]
    weight: float


class Network(World):
    """Each state is its own past, plus about two parents' terms, plus unit Gaussian noise."""

    name = "network"
    default_episodes = 20
    default_steps = 500
    controls = ("u1", "u2")

    def __init__(self, system_seed: int = 0, variables: int = 25) -> None:
        super().__init__(system_seed)
        most = MAX_VARIABLES - len(self.controls)
        if not 4 <= variables <= most:
            raise ElsewiseError(f"A network has 4 to {most} variables, not {variables}.")
        rng = np.random.default_rng(system_seed)
        self.states = tuple(f"x{k + 1}" for k in range(variables))
        slow = rng.uniform(0.2, 0.85, variables)
        fast = rng.uniform(-0.4, 0.4, variables) * (rng.random(variables) < 1 / 3)
        # Two real poles inside the unit circle make each state stable by itself.
        self.own_weights = np.stack([slow + fast, -slow * fast])
        self.terms = _draw_terms(rng, variables, len(self.controls))
        self._standardise(rng)
        self.edges = self._edges()
        self.questions = self._questions()

    @property
    def options(self) -> dict[str, float]:
        return {"variables": len(self.states)}

    def draw(self, rng: np.random.Generator, episodes: int, rows: int) -> tuple[Noise, Commands]:
        levels = rng.standard_normal((episodes, rows, len(self.controls)))
        return rng.standard_normal((episodes, rows, len(self.states))), held(rng, levels, 8)

    def advance(self, past: Past, noise: States) -> States:
        states = (self.own_weights * past[:, :2, : len(self.states)]).sum(axis=1) + noise
        standard = (past - self.centre) / self.scale
        for term in self.terms:
            parents = (
                standard[:, lag - 1, cause]
                for cause, lag in zip(term.causes, term.lags, strict=True)
            )
            mean, spread = _moments(term.shape)
            value = SHAPES[term.shape].function(*parents)
            states[:, term.effect] += term.weight * (value - mean) / spread
        return states

    def _standardise(self, rng: np.random.Generator) -> None:
        """Centre each parent by a pilot run, so even terms and products have no linear part."""
        episodes = 500
        noise, controls = self.draw(rng, episodes, self.burn_in)
        past = rng.standard_normal((episodes, LONGEST_LAG, len(self.variables)))
        for row in range(self.burn_in):
            # Updated every row: between whole runs, an error would grow along chains of links.
            self.centre, self.scale = past.mean(axis=(0, 1)), past.std(axis=(0, 1))
            latest = np.hstack([self.advance(past, noise[:, row]), controls[:, row]])
            past = np.concatenate([latest[:, None], past[:, :-1]], axis=1)

    def _edges(self) -> tuple[Edge, ...]:
        names = self.variables
        own = [
            Edge(names[state], names[state], int(lag) + 1)
            for state, lag in np.argwhere(self.own_weights.T)
        ]
        cross = [
            Edge(names[cause], names[term.effect], lag)
            for term in self.terms
            for cause, lag in zip(term.causes, term.lags, strict=True)
        ]
        return (*own, *cross)

    def _questions(self) -> tuple[Question, ...]:
        children = Counter(cause for term in self.terms for cause in term.causes)
        hub, second = sorted(range(len(self.states)), key=lambda state: -children[state])[:2]
        level = self.centre[second] + self.scale[second]
        changes = (
            "u1+=1",
            "u2=-1",
            f"{self.states[hub]}+={self.scale[hub]:.2f}",
            f"{self.states[second]}={level:.2f}",
        )
        return tuple(Question(do=(change,)) for change in changes)


def _draw_terms(rng: np.random.Generator, states: int, controls: int) -> list[Summand]:
    names, chances = list(SHAPES), [shape.chance for shape in SHAPES.values()]
    rank = rng.permutation(states)
    # Each control is sure of two children, so that a what-if on it has an effect.
    driven = rng.choice(states, 2 * controls, replace=False)
    sure_parent = {int(state): states + k % controls for k, state in enumerate(driven)}
    terms = []
    for effect in range(states):
        pool = [int(k) for k in rng.permutation(states + controls) if k != effect]
        if effect in sure_parent:
            pool.sort(key=lambda cause: cause != sure_parent[effect])
        pool = pool[: rng.choice([1, 2, 3], p=[0.25, 0.5, 0.25])]
        while pool:
            name = str(rng.choice(names, p=chances))
            shape = SHAPES[name]
            # Unbounded links follow one order of the states, so no loop can blow up.
            runs_back = pool[0] < states and rank[pool[0]] > rank[effect]
            if shape.parents > len(pool) or (runs_back and not shape.bounded):
                continue
            causes, pool = tuple(pool[: shape.parents]), pool[shape.parents :]
            lags = tuple(rng.integers(1, LONGEST_LAG + 1, shape.parents).tolist())
            weight = rng.choice([-1, 1]) * np.exp(rng.uniform(np.log(0.2), 0))
            terms.append(Summand(effect, name, causes, lags, float(weight)))
    return terms


@cache
def _moments(name: str) -> tuple[float, float]:
    """Return a shape's mean and standard deviation under standard normal parents."""
    shape = SHAPES[name]
    values = shape.function(*np.random.default_rng(0).standard_normal((shape.parents, 100_000)))
    return float(values.mean()), float(values.std())
