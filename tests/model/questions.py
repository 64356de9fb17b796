"""What every stored world model is asked. `stored/answers` holds what it must say."""

from typing import Any, NamedTuple

import numpy as np

import elsewise
from tests.billiards import draw, roll
from tests.model.copies import STORED
from tests.scenes import disc
from tests.stages import film, swing


class Stored(NamedTuple):
    name: str
    data: Any
    start: int
    do: tuple[str, ...]
    # How far answers may differ between processors.
    tolerance: float

    def load(self):
        return elsewise.load(STORED / self.name)


TIME = np.arange(40)
PATH = 12 + 3 * np.sin(TIME / 4), 10 + 2 * np.cos(TIME / 3)
BALLS, MOVED = draw(roll(10, 22, 8, 1.2, True)), draw(roll(10, 24, 15, 1.2, True))[0]
WORLDS = [
    Stored("format-1", STORED / "data.csv", 20, ("u+=0.5",), 1e-6),
    Stored("format-2-channels", STORED / "channels.csv", 20, ("state_0+=0.5",), 0.02),
    Stored("format-2-video", disc(*PATH, size=(20, 24)), 20, ("state_0+=0.5",), 0.02),
    Stored("format-3", STORED / "drives.csv", 20, ("parameter_0=episode:1", "context_0+=1"), 1e-3),
    Stored("format-4", BALLS, 10, ("parameter_0+=1",), 0.02),
    Stored("format-7", STORED / "data.csv", 20, ("u+=0.5",), 1e-6),
]
# Sensor noise, a cycle, a dead time and an on/off state.
NOISY = Stored("format-7-sensors", STORED / "noisy.csv", 20, ("u+=0.5",), 1e-6)
# The plant of many loops, as it is stored.
LOOPED = Stored("format-7-autoregression", STORED / "data.csv", 20, ("u+=0.5",), 1e-6)
# Hidden causes in a loop's plant.
VARIED = Stored("format-7-coefficients", STORED / "varied.csv", 20, ("parameter_0+=1",), 1e-6)
# The same in the plant of many loops.
VARYING = Stored("format-7-varying", STORED / "varied.csv", 20, ("parameter_0+=1",), 1e-6)
TRACKED = Stored("format-7-tracks", film(swing(40, 5)[0]), 20, ("object_0.x+=1",), 0.02)


def answers(model, stored):
    """Yield the name and the table of each answer."""
    data, asked = stored.data, {"from_": stored.start, "steps": 4}
    yield "graph", model.graph(all=True).table
    yield "local", model.graph(data, step=stored.start).table.sort("episode", "cause", "effect")
    yield "encode", model.encode(data).table.head(3)
    yield "forecast", model.forecast(data, **asked).table
    yield "forecast-changed", model.forecast(data, do=stored.do, **asked).table
    yield "whatif", model.whatif(data, do=stored.do, **asked).table
    yield "check", model.check(data).table
    if stored.name == "format-3":
        yield "parameters", model.parameters(data, spread=True).table
        yield "context", model.context(data, spread=True).table.tail(6)
        yield "context-online", model.context(data, online=True).table.tail(6)
    if stored.name == "format-4":
        yield "parameters", model.parameters(data).table
        yield "outcome", model.whatif(data, start=MOVED).table.tail(42)
