"""Two particles that never meet. Their parameters act all the time, each on other states."""

import numpy as np

from elsewise.sim.worlds.particles import (
    Causes,
    ParticleWorld,
    accelerate,
    ask,
    links,
    log_uniform,
    particle,
    resistance,
    split,
)
from elsewise.sim.worlds.world import Controls, States


class DualParticle(ParticleWorld):
    """Each particle has its own drag. They share the stiffness along x and the gravity along y."""

    name = "dual-particle"
    states = particle(1) + particle(2)
    controls = ("push",)
    parameters = ("drag_1", "drag_2", "stiffness", "gravity")
    edges = (
        *links("x1 push", "x1 vx1"),
        *links("y1", "y1 vy1"),
        *links("vx1 vy1", particle(1)),
        *links("x2", "x2 vx2"),
        *links("y2 push", "y2 vy2"),
        *links("vx2 vy2", particle(2)),
    )
    hidden_edges = (
        *links("drag_1", particle(1)),
        *links("drag_2", particle(2)),
        *links("stiffness", "x1 vx1 x2 vx2"),
        *links("gravity", "y1 vy1 y2 vy2"),
    )
    questions = ask("push+=0.3", "push=0", "vx1+=0.5@20 vy1+=0.5@20")

    def draw_start(self, rng: np.random.Generator, episodes: int) -> States:
        return rng.standard_normal((episodes, len(self.states)))

    def draw_parameters(self, rng: np.random.Generator, episodes: int) -> Causes:
        drag, stiffness = log_uniform(rng, 0.15, 1.2, episodes, 2), log_uniform(rng, 1, 4, episodes)
        return np.column_stack([drag, stiffness, rng.uniform(0.5, 2, episodes)])

    def move(self, states: States, controls: Controls, causes: Causes, noise: States) -> States:
        position, velocity = split(states)
        x, y = position[..., 0], position[..., 1]
        drag, stiffness, gravity = np.hsplit(causes, [2, 3])
        acceleration = -drag[..., None] * resistance(velocity) / 2
        acceleration[..., 0] -= stiffness * x
        acceleration[..., 1] -= gravity + 2 * np.tanh(y) + 0.5 * y
        # The first particle is pushed along x, and the second along y.
        acceleration += 2 * controls[..., None] * np.eye(2)
        return accelerate(states, acceleration, noise)
