"""Three particles in a chain, whose links pull when long, push when short, and else are slack."""

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds.particles import (
    Causes,
    ParticleWorld,
    Touching,
    Vectors,
    accelerate,
    ask,
    join,
    links,
    log_uniform,
    particle,
    split,
)
from elsewise.sim.worlds.world import Contact, Controls, States

SHORTEST_SLACK, LONGEST_SLACK = 0.8, 1.2


class Springs(ParticleWorld):
    """A link's two stiffnesses have the same children, but never act in the same row."""

    name = "springs"
    states = particle(1) + particle(2) + particle(3)
    controls = ("push",)
    parameters = ("tension_12", "compression_12", "tension_23", "compression_23")
    objects = tuple(",".join(particle(number)) for number in (1, 2, 3))
    edges = (
        *links("x1 y1", particle(1) + particle(2)),
        *links("x2 y2", states),
        *links("x3 y3", particle(2) + particle(3)),
        *(edge for name in states if name[0] == "v" for edge in links(name, (name[1:], name))),
        *links("push", "x1 vx1"),
    )
    hidden_edges = (
        *links("tension_12 compression_12", particle(1) + particle(2)),
        *links("tension_23 compression_23", particle(2) + particle(3)),
    )
    contacts = (
        Contact(name="link_12", causes=particle(1), effects=particle(2), either_way=True),
        Contact(name="link_23", causes=particle(2), effects=particle(3), either_way=True),
    )
    questions = ask("push+=0.3", "push=0", "vx1+=0.5@20 vy1+=0.5@20")

    def draw_start(self, rng: np.random.Generator, episodes: int) -> States:
        # Both links start compressed, so that every episode shows how hard they push.
        angle = rng.uniform(0, 2 * np.pi, (episodes, 3))
        distance = rng.uniform(0.4, 0.65, (episodes, 3)) * [1, 0, 1]
        position = distance[..., None] * np.dstack([np.cos(angle), np.sin(angle)])
        return join(position, rng.normal(0, 0.7, position.shape))

    def draw_parameters(self, rng: np.random.Generator, episodes: int) -> Causes:
        return log_uniform(rng, 3, 12, episodes, len(self.parameters))

    def touching(self, states: States) -> Touching:
        length = _links(states)[1]
        return (length < SHORTEST_SLACK) | (length > LONGEST_SLACK)

    def move(self, states: States, controls: Controls, causes: Causes, noise: States) -> States:
        position, velocity = split(states)
        span, length = _links(states)
        pull = causes[:, 0::2] * (length - LONGEST_SLACK).clip(0)
        pull -= causes[:, 1::2] * (SHORTEST_SLACK - length).clip(0)
        force = (pull / length)[..., None] * span
        acceleration = -0.5 * position - 0.1 * velocity
        acceleration[:, :-1] += force
        acceleration[:, 1:] -= force
        acceleration[:, 0, 0] += controls[:, 0]
        return accelerate(states, acceleration, noise)


def _links(states: States) -> tuple[Vectors, Float[np.ndarray, "episode link"]]:
    span = np.diff(split(states)[0], axis=1)
    return span, np.linalg.norm(span, axis=2)
