"""Six interacting sources, seen only through many channels that mix them nonlinearly."""

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds.hidden import HiddenWorld, Take, Trajectory, self_edges
from elsewise.sim.worlds.world import Edge

SOURCES, CHANNELS, CROSS_EDGES, BURN_IN = 6, 32, 5, 50
HIDDEN_LAYERS = 2
# The rectifiers' slope below zero; 1 would be a linear mixture. It is set so that FastICA finds
# the sources with a mean correlation of about 0.9.
SLOPE = 0.22
SENSOR_NOISE = 0.01


class Mixture(HiddenWorld):
    """A sparse linear system with Laplace innovations, behind a random injective network."""

    name = "mixture"
    default_episodes = 100
    default_steps = 200
    rate = 10
    conditions = 20
    states = tuple(f"source{k + 1}" for k in range(SOURCES))
    channels = tuple(f"channel{k + 1}" for k in range(CHANNELS))

    def __init__(self, system_seed: int = 0) -> None:
        super().__init__(system_seed)
        rng = np.random.default_rng(system_seed)
        self.scales = self.noise_scales(SOURCES)
        # Cross edges follow one order of the sources, so the self-edges are the poles: all stable.
        weights = np.diag(rng.permutation(np.linspace(0.3, 0.8, SOURCES)))
        causes, effects = rng.permutation(np.transpose(np.triu_indices(SOURCES, 1)))[:CROSS_EDGES].T
        signs = rng.choice([-1, 1], CROSS_EDGES)
        weights[causes, effects] = signs * rng.uniform(0.2, 0.35, CROSS_EDGES)
        order = rng.permutation(SOURCES)
        self.weights: Float[np.ndarray, "cause effect"] = weights[order][:, order]
        # Orthonormal rows lose nothing, and neither do leaky rectifiers or a change of units.
        self.layers = [
            np.linalg.qr(rng.standard_normal((CHANNELS, inputs)))[0].T
            for inputs in (SOURCES, *[CHANNELS] * HIDDEN_LAYERS)
        ]
        sample = np.concatenate([self._sources(rng, k, 200) for k in range(self.conditions)])
        self.units = []
        for depth in range(len(self.layers)):
            self.units.append((sample.mean(axis=0), sample.std(axis=0)))
            sample = self._through(sample, depth)

    def graph(self) -> tuple[Edge, ...]:
        return self_edges(self.states) + tuple(
            Edge(self.states[cause], self.states[effect], 1)
            for cause, effect in np.argwhere(self.weights)
            if cause != effect
        )

    def play(self, rng: np.random.Generator, condition: int, steps: int) -> Take:
        sources = self._sources(rng, condition, steps)
        readings = self.mix(sources) + rng.normal(0, SENSOR_NOISE, (steps, CHANNELS))
        return Take(sources, dict(zip(self.channels, readings.T, strict=True)))

    def mix(self, sources: Trajectory) -> Float[np.ndarray, "time channel"]:
        """Return what perfect sensors would read."""
        for depth in range(len(self.layers)):
            sources = self._through(sources, depth)
        return sources

    def _through(self, values: np.ndarray, depth: int) -> np.ndarray:
        centre, spread = self.units[depth]
        mixed = (values - centre) / spread @ self.layers[depth]
        return np.maximum(mixed, SLOPE * mixed) if depth < HIDDEN_LAYERS else mixed

    def _sources(self, rng: np.random.Generator, condition: int, steps: int) -> Trajectory:
        sources = rng.laplace(0, self.scales[condition] / 2**0.5, (BURN_IN + steps, SOURCES))
        for row in range(1, len(sources)):
            sources[row] += sources[row - 1] @ self.weights
        return sources[BURN_IN:]
