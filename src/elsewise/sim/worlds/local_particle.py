"""One particle, whose parameters each act in one place: in mud, on a belt, and at the floor."""

import numpy as np

from elsewise.sim.worlds.particles import (
    STEP_SECONDS,
    Causes,
    ParticleWorld,
    Touching,
    ask,
    links,
    log_uniform,
    particle,
)
from elsewise.sim.worlds.world import Contact, Controls, States


class LocalParticle(ParticleWorld):
    """The restitution acts only in the few rows where the particle hits the floor."""

    name = "local-particle"
    states = particle()
    controls = ("push",)
    parameters = ("drag", "belt_speed", "restitution")
    noise_scale = (0.002, 0.002, 0.01, 0.01)
    edges = (
        *links("x", "x vx vy"),
        *links("y", "x y vy"),
        *links("vx", "x vx"),
        *links("vy", "y vy"),
        *links("push", "vx"),
    )
    contacts = (
        Contact(name="mud", causes=("drag",), effects=("vx", "vy")),
        Contact(name="belt", causes=("belt_speed",), effects=("x",)),
        Contact(name="floor", causes=("restitution",), effects=("y", "vy")),
    )
    hidden_edges = sum((links(contact.causes, contact.effects) for contact in contacts), ())
    questions = ask("push+=0.3", "push=0", "vx+=0.5@20 vy+=0.5@20")

    def draw_start(self, rng: np.random.Generator, episodes: int) -> States:
        position = rng.uniform([-1, 1.2], [1, 2.5], (episodes, 2))
        return np.hstack([position, rng.normal(0, [1, 0.5], (episodes, 2))])

    def draw_parameters(self, rng: np.random.Generator, episodes: int) -> Causes:
        drag = log_uniform(rng, 0.2, 1.5, episodes)
        return np.column_stack([drag, rng.uniform([-1, 0.6], [1, 1], (episodes, 2))])

    def touching(self, states: States) -> Touching:
        x, y, _, vy = states.T
        return np.column_stack([x < 0, y > 1, (y < 0) & (vy < 0)])

    def move(self, states: States, controls: Controls, causes: Causes, noise: States) -> States:
        (x, y, vx, vy), (push,), (drag, belt_speed, restitution) = states.T, controls.T, causes.T
        mud, belt, floor = self.touching(states).T
        moved = [
            x + STEP_SECONDS * (vx + belt * belt_speed),
            np.where(floor, -restitution * y, y + STEP_SECONDS * vy),
            vx + STEP_SECONDS * (-2 * x + 2 * push - mud * drag * vx),
            vy + STEP_SECONDS * (-2 - mud * drag * vy) - floor * (1 + restitution) * vy,
        ]
        return np.column_stack(moved) + noise
