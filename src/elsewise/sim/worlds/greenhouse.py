"""A greenhouse in natural units, one row every five minutes, run by hand or by a controller."""

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds.world import (
    Commands,
    Controls,
    Edge,
    Noise,
    Past,
    Question,
    States,
    World,
    held,
)

OUTSIDE_TEMPERATURE, OUTSIDE_HUMIDITY, OUTSIDE_CO2, GROUND_TEMPERATURE = 10.0, 45.0, 420.0, 12.0
NOISE = np.array([0.15, 0.05, 0.6, 3.0])


class Greenhouse(World):
    """Temperatures in Celsius, relative humidity in percent, CO2 in ppm; controls from 0 to 1."""

    name = "greenhouse"
    default_episodes = 20
    default_steps = 300
    states = ("air_temperature", "soil_temperature", "humidity", "co2")
    controls = ("heater", "fan", "mister")
    edges = (
        *(Edge(state, state, 1) for state in states),
        Edge("heater", "air_temperature", 3),
        Edge("fan", "air_temperature", 1),
        Edge("soil_temperature", "air_temperature", 1),
        Edge("air_temperature", "soil_temperature", 1),
        Edge("mister", "humidity", 1),
        Edge("fan", "humidity", 1),
        Edge("air_temperature", "humidity", 1),
        Edge("fan", "co2", 1),
        Edge("soil_temperature", "co2", 2),
    )
    questions = tuple(
        Question(do=(change,))
        for change in ("fan+=0.2", "heater=0.8", "mister*=0.5", "air_temperature+=2")
    )

    def __init__(self, system_seed: int = 0) -> None:
        super().__init__(system_seed)
        # No two greenhouses are built alike.
        build = np.random.default_rng(system_seed).uniform(0.8, 1.2, 5)
        self.heating, self.venting, self.conduction, self.misting, self.respiration = build * [
            2.4,
            0.16,
            0.06,
            16.0,
            22.0,
        ]

    def resting_state(self) -> np.ndarray:
        return np.array([20.0, 18.0, 65.0, 600.0])

    def draw(self, rng: np.random.Generator, episodes: int, rows: int) -> tuple[Noise, Commands]:
        noise = NOISE * rng.standard_normal((episodes, rows, len(self.states)))
        return noise, held(rng, rng.beta(1.5, 1.5, (episodes, rows, len(self.controls))), 12)

    def advance(self, past: Past, noise: States) -> States:
        air, soil, humidity, co2, _, fan, mister = past[:, 0].T
        earlier_soil = past[:, 1, self.variables.index("soil_temperature")]
        # Hot water takes three rows to reach the pipes, which can give off only so much heat.
        heat = self.heating * np.tanh(1.5 * past[:, 2, self.variables.index("heater")])
        exchange = 0.04 + self.venting * fan
        change = [
            heat + exchange * (OUTSIDE_TEMPERATURE - air) + self.conduction * (soil - air),
            self.conduction * (air - soil) + 0.02 * (GROUND_TEMPERATURE - soil),
            self.misting * mister * (1 - humidity / 100)
            + exchange * (OUTSIDE_HUMIDITY - humidity)
            - 0.15 * (air - 20),
            self.respiration * 2 ** ((earlier_soil - 20) / 10) + exchange * (OUTSIDE_CO2 - co2),
        ]
        return past[:, 0, : len(self.states)] + np.stack(change, axis=1) + noise


class Thermostat(Greenhouse):
    """The greenhouse under feedback, with unrecorded weather that the controller answers.

    The controls then carry news of the weather, so their effect is confounded. Only the dither,
    a little noise on each control, varies them freely.
    """

    name = "thermostat"
    questions = tuple(
        Question(do=(change,))
        for change in ("fan+=0.1", "heater=0.5", "mister*=0.8", "air_temperature+=1")
    )

    def __init__(self, system_seed: int = 0, dither: float = 0.01) -> None:
        super().__init__(system_seed)
        if not 0 <= dither <= 1:
            raise ElsewiseError(f"The dither must be from 0 to 1, not {dither}.")
        self.dither = dither

    @property
    def options(self) -> dict[str, float]:
        return {"dither": self.dither}

    def draw(self, rng: np.random.Generator, episodes: int, rows: int) -> tuple[Noise, Commands]:
        noise = NOISE * rng.standard_normal((episodes, rows, len(self.states)))
        weather: np.ndarray = np.zeros(episodes)
        for row in range(rows):
            weather = 0.97 * weather + 0.1 * rng.standard_normal(episodes)
            # Sunshine warms the air and dries it.
            noise[:, row] += np.outer(weather, [1.0, 0.0, -2.0, 0.0])
        return noise, self.dither * rng.standard_normal((episodes, rows, len(self.controls)))

    def act(self, states: States, command: Controls) -> Controls:
        air, _, humidity, co2 = states.T
        wanted = [
            0.4 + 0.08 * (20 - air),
            0.4 + 0.05 * (air - 20) + 0.001 * (co2 - 600),
            0.45 + 0.03 * (65 - humidity),
        ]
        return np.clip(np.stack(wanted, axis=1) + command, 0, 1)
