"""Five discs in a box, whose masses show only when they collide."""

from itertools import combinations

import numpy as np

from elsewise.sim.worlds.particles import (
    STEP_SECONDS,
    Causes,
    ParticleWorld,
    Touching,
    Vectors,
    ask,
    join,
    links,
    log_uniform,
    particle,
    split,
)
from elsewise.sim.worlds.world import Contact, Controls, States

DISCS = range(1, 6)
DIAMETER = 0.5
# A disc turns back where its centre passes this.
WALL = 0.8

_FIRST, _SECOND = np.triu_indices(len(DISCS), 1)
_POSITIONS = tuple(name for disc in DISCS for name in particle(disc)[:2])
_VELOCITIES = tuple(name for disc in DISCS for name in particle(disc)[2:])


class Bounce(ParticleWorld):
    """Collisions are elastic. They reveal only ratios of masses, so the first disc's is 1."""

    name = "bounce"
    states = sum(map(particle, DISCS), ())
    parameters = tuple(f"mass_{disc}" for disc in DISCS[1:])
    objects = tuple(",".join(particle(disc)) for disc in DISCS)
    edges = (
        *(edge for name in _POSITIONS for edge in links((name, f"v{name}"), name)),
        *links(states, _VELOCITIES),
    )
    hidden_edges = links(parameters, _VELOCITIES)
    contacts = tuple(
        Contact(name=f"discs_{a}{b}", causes=particle(a), effects=particle(b), either_way=True)
        for a, b in combinations(DISCS, 2)
    )
    # Collisions magnify every error, so only short answers can be right.
    questions = ask("vx1+=0.5@20 vy1+=0.5@20", "vx2=0@20 vy2=0@20", steps=5)

    def draw_start(self, rng: np.random.Generator, episodes: int) -> States:
        position, crowded = np.empty((episodes, len(DISCS), 2)), np.arange(episodes)
        while len(crowded):
            position[crowded] = rng.uniform(-WALL, WALL, (len(crowded), len(DISCS), 2))
            distance = np.linalg.norm(_differences(position[crowded]), axis=2)
            crowded = crowded[(distance < DIAMETER).any(axis=1)]
        return join(position, rng.normal(0, 0.6, position.shape))

    def draw_parameters(self, rng: np.random.Generator, episodes: int) -> Causes:
        return log_uniform(rng, 1 / 3, 3, episodes, len(self.parameters))

    def touching(self, states: States) -> Touching:
        offset, relative = map(_differences, split(states))
        return (np.vecdot(offset, offset) < DIAMETER**2) & (np.vecdot(offset, relative) < 0)

    def move(self, states: States, controls: Controls, causes: Causes, noise: States) -> States:
        position, velocity = split(states)
        offset, relative = _differences(position), _differences(velocity)
        lightness = 1 / np.insert(causes, 0, 1.0, axis=1)
        closing = np.vecdot(offset, relative) / (np.vecdot(offset, offset) + 1e-12)
        size = -2 * self.touching(states) * closing / (lightness[:, _FIRST] + lightness[:, _SECOND])
        # A pair's impulse goes to its first disc, and the opposite to its second.
        sides = np.eye(len(DISCS))[:, _FIRST] - np.eye(len(DISCS))[:, _SECOND]
        change = lightness[..., None] * (sides @ (size[..., None] * offset))
        change -= 2 * velocity * ((np.abs(position) > WALL) & (position * velocity > 0))
        return join(position + STEP_SECONDS * velocity, velocity + change) + noise


def _differences(vectors: Vectors) -> np.ndarray:
    """Return the first disc's vector less the second's, for each pair."""
    return vectors[:, _FIRST] - vectors[:, _SECOND]
