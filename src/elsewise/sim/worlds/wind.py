"""A tethered craft with an unknown payload, in a wind that drifts."""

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

PERSISTENCE = 0.98


class Wind(ParticleWorld):
    """The payload is the craft's whole mass. The wind has unit variance on each axis."""

    name = "wind"
    states = particle()
    controls = ("thrust_x", "thrust_y")
    parameters = ("payload",)
    context = ("wind_x", "wind_y")
    noise_scale = (0.0, 0.0, 0.02, 0.02)
    edges = (*links("x thrust_x", "x vx"), *links("y thrust_y", "y vy"), *links("vx vy", states))
    hidden_edges = links(parameters + context, states)
    questions = ask("thrust_x+=0.3", "thrust_x=0 thrust_y=0", "vx+=0.5@20 vy+=0.5@20")

    def draw_start(self, rng: np.random.Generator, episodes: int) -> States:
        return rng.normal(0, [1, 1, 0.5, 0.5], (episodes, len(self.states)))

    def draw_parameters(self, rng: np.random.Generator, episodes: int) -> Causes:
        return log_uniform(rng, 0.6, 1.8, episodes, 1)

    def draw_context(self, rng: np.random.Generator, episodes: int, rows: int) -> np.ndarray:
        wind = rng.standard_normal((episodes, rows, len(self.context)))
        for row in range(1, rows):
            gust = np.sqrt(1 - PERSISTENCE**2) * wind[:, row]
            wind[:, row] = PERSISTENCE * wind[:, row - 1] + gust
        return wind

    def move(self, states: States, controls: Controls, causes: Causes, noise: States) -> States:
        position, velocity = split(states)
        payload, wind = causes[:, None, :1], causes[:, None, 1:]
        force = 2 * controls[:, None] + 0.4 * resistance(wind - velocity)
        return accelerate(states, force / payload - 0.5 * position, noise)
