"""What the worlds with hidden causes share: particles in a plane, whose episodes all differ."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Float

from elsewise.sim.worlds.truth import BORROWS, Counterfactual, HiddenCauses, answer
from elsewise.sim.worlds.world import (
    Commands,
    Contact,
    Controls,
    Edge,
    Noise,
    Past,
    Question,
    Simulation,
    States,
    World,
    held,
)

STEP_SECONDS = 0.1
ASKED_FROM = 20

# The parameters, then the context.
Causes = Float[np.ndarray, "episode cause"]
Vectors = Float[np.ndarray, "episode particle 2"]
Touching = Bool[np.ndarray, "episode contact"]


class ParticleWorld(World):
    """A system with unrecorded parameters for each episode, and perhaps a drifting context.

    A run's noise is all that moves a row and is not recorded: a column for each state, and then
    the hidden causes of the row before. It has one row more than the run, for the last causes.
    The constants are fixed, so `system_seed` only picks other episodes.
    """

    default_episodes = 1500
    default_steps = 50
    burn_in = 0
    answered = 200
    # The standard deviations of the noise on each particle's x, y, vx and vy.
    noise_scale: ClassVar[tuple[float, ...]] = (0.0, 0.0, 0.01, 0.01)

    parameters: tuple[str, ...]
    context: tuple[str, ...] = ()
    # Edges from the parameters and the context.
    hidden_edges: tuple[Edge, ...]
    contacts: tuple[Contact, ...] = ()
    # Groups of like states, written as for --objects.
    objects: tuple[str, ...] = ()

    @abstractmethod
    def draw_start(self, rng: np.random.Generator, episodes: int) -> States:
        """Draw the states of the first row."""

    @abstractmethod
    def draw_parameters(self, rng: np.random.Generator, episodes: int) -> Causes:
        """Draw each episode's parameters."""

    @abstractmethod
    def move(self, states: States, controls: Controls, causes: Causes, noise: States) -> States:
        """Return the states that follow a row."""

    def draw_context(
        self, rng: np.random.Generator, episodes: int, rows: int
    ) -> Float[np.ndarray, "episode time context"]:
        return np.empty((episodes, rows, 0))

    def touching(self, states: States) -> Touching:
        """Say which of the `contacts` act as this row moves the next."""
        return np.empty((len(states), 0), dtype=bool)

    def draw(self, rng: np.random.Generator, episodes: int, rows: int) -> tuple[Noise, Commands]:
        parameters = self.draw_parameters(rng, episodes)[:, None].repeat(rows + 1, axis=1)
        context = self.draw_context(rng, episodes, rows + 1)
        scale = np.resize(self.noise_scale, len(self.states))
        noise = scale * rng.standard_normal((episodes, rows + 1, len(self.states)))
        levels = rng.uniform(-1, 1, (episodes, rows, len(self.controls)))
        return np.dstack([noise, parameters, context]), held(rng, levels, 6)

    def opening(self, rng: np.random.Generator, commands: Commands) -> np.ndarray:
        return np.hstack([self.draw_start(rng, len(commands)), commands[:, 0]])[:, None]

    def advance(self, past: Past, noise: States) -> States:
        states, controls = np.hsplit(past[:, 0], [len(self.states)])
        own, causes = np.hsplit(noise, [len(self.states)])
        return self.move(states, controls, causes, own)


def particle(number: int | str = "") -> tuple[str, ...]:
    """Name a particle's states."""
    return tuple(f"{name}{number}" for name in ("x", "y", "vx", "vy"))


def links(causes: str | tuple[str, ...], effects: str | tuple[str, ...]) -> tuple[Edge, ...]:
    """Return an edge from each cause to each effect. Text holds names between spaces."""
    first, second = (part.split() if isinstance(part, str) else part for part in (causes, effects))
    return tuple(Edge(cause, effect, 1) for cause in first for effect in second)


def ask(*questions: str, steps: int = 20) -> tuple[Question, ...]:
    """Make a question of each text, which holds changes between spaces."""
    return tuple(Question(do=tuple(do.split()), start=ASKED_FROM, steps=steps) for do in questions)


def split(states: States) -> tuple[Vectors, Vectors]:
    """Return the positions and the velocities."""
    particles = states.reshape(len(states), -1, 4)
    return particles[..., :2], particles[..., 2:]


def join(position: Vectors, velocity: Vectors) -> States:
    return np.dstack([position, velocity]).reshape(len(position), -1)


def accelerate(states: States, acceleration: Vectors, noise: States) -> States:
    """Take a step of the semi-implicit Euler method: the new velocity moves the position."""
    position, velocity = split(states)
    velocity = velocity + STEP_SECONDS * acceleration + split(noise)[1]
    return join(position + STEP_SECONDS * velocity, velocity)


def resistance(velocity: Vectors) -> Vectors:
    """Return a drag that is linear at low speeds and quadratic at high ones."""
    return velocity * np.sqrt(1 + np.sum(velocity**2, axis=2, keepdims=True))


def log_uniform(rng: np.random.Generator, low: float, high: float, *shape: int) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def hidden_causes(run: Simulation) -> HiddenCauses | None:
    """Return what the recording leaves out, if its world has hidden causes."""
    world = run.world
    if not isinstance(world, ParticleWorld):
        return None
    states = run.values[..., : len(world.states)]
    parameters, context = np.dsplit(run.noise[:, 1:, len(world.states) :], [len(world.parameters)])
    # The context is identified only as a block, so it is borrowed as one.
    groups = [(name,) for name in world.parameters] + [world.context] * bool(world.context)
    long_enough = world.questions[0].rows.stop <= states.shape[1]
    return HiddenCauses(
        world.parameters,
        parameters[:, 0],
        world.context,
        context,
        world.contacts,
        np.stack([world.touching(row) for row in states.swapaxes(0, 1)], axis=1),
        world.hidden_edges,
        world.objects,
        tuple(_borrow(world, run, names) for names in groups if long_enough),
    )


def _borrow(world: ParticleWorld, run: Simulation, names: tuple[str, ...]) -> Counterfactual:
    unrecorded = world.states + world.parameters + world.context
    columns = [unrecorded.index(name) for name in names]
    lender = _lender(run, columns)
    do = tuple(f"{name}{BORROWS}{lender}" for name in names)
    question = world.questions[0].model_copy(update={"do": do})
    noise, later = run.noise.copy(), slice(question.start + 1, None)
    noise[:, later, columns] = run.noise[lender, later][:, columns]
    return answer(replace(run, noise=noise), question)


def _lender(run: Simulation, columns: list[int]) -> int:
    """Pick the median episode by how plainly it shows these causes, of those where they act.

    An arbitrary one might never show them, and then no method could know what it lends.
    """
    world = run.world
    rows = run.values[: world.answered, :-1]
    past, noise = np.concatenate(rows)[:, None], np.concatenate(run.noise[: len(rows), 1:-1])
    nudged = noise.copy()
    nudged[:, columns] += 1e-3
    effect = world.advance(past, nudged) - world.advance(past, noise)
    plainness = np.linalg.norm(effect.reshape(len(rows), -1), axis=1)
    acting = int(np.count_nonzero(plainness))
    return int(np.argsort(-plainness, kind="stable")[acting // 2])
