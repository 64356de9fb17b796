"""Small plants, each drawn from a seed, that can be replayed exactly with another control."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "row variable"]
# Given `past(name, lag)`, it returns each state's next value before noise.
Law = Callable[[Callable[..., float]], Mapping[str, float]]

_SETTLING = 400


@dataclass(frozen=True)
class Plant:
    """Its first control is the one that what-ifs shift."""

    law: Law
    # The process noise of each state. Names with a leading underscore are not logged.
    noise: Mapping[str, float]
    edges: set[tuple[str, str]]
    controls: tuple[str, ...] = ("u",)
    # The mean rows between changes of a control. At 1, controls are white.
    dwell: float = 1.0
    shift: float = 1.0
    horizon: int = 40
    # States that are 1 where their law plus noise is positive, and else 0.
    switches: tuple[str, ...] = field(default_factory=tuple)

    @property
    def states(self) -> list[str]:
        return [name for name in self.noise if not name.startswith("_")]

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """Return controls and noise, which begin before the log does."""
        shape = rows + _SETTLING, len(self.controls)
        latest = np.maximum.accumulate(
            (rng.random(shape) < 1 / self.dwell) * np.arange(shape[0])[:, None]
        )
        controls = np.take_along_axis(rng.standard_normal(shape), latest, axis=0)
        return controls, rng.standard_normal((shape[0], len(self.noise))) * [*self.noise.values()]

    def run(self, controls: Rows, noise: Rows) -> Rows:
        """Return the logged states and the controls."""
        series = {name: [0.0] * len(noise) for name in self.noise}
        series |= dict(zip(self.controls, controls.T.tolist(), strict=True))
        for row, pushes in enumerate(noise.tolist()):
            new = self.law(
                lambda name, lag=1, row=row: series[name][row - lag] if row >= lag else 0.0
            )
            for name, push in zip(self.noise, pushes, strict=True):
                series[name][row] = (
                    float(new[name] + push > 0) if name in self.switches else new[name] + push
                )
        return np.array([series[name][_SETTLING:] for name in (*self.states, *self.controls)]).T


def _edges(text: str) -> set[tuple[str, str]]:
    return {(cause, effect) for cause, effect in (edge.split(">") for edge in text.split())}


def chain(rng: np.random.Generator) -> Plant:
    keep, gain = rng.uniform(0.5, 0.9, 4), rng.uniform(0.4, 0.9, 3)

    def law(past: Callable[..., float]) -> dict[str, float]:
        pushes = [g * past(name) for g, name in zip(gain, "uab", strict=True)] + [0]
        return {name: keep[k] * past(name) + pushes[k] for k, name in enumerate("abcd")}

    return Plant(law, dict.fromkeys("abcd", 0.3), _edges("u>a a>b b>c"), dwell=rng.choice([1, 8]))


def network(rng: np.random.Generator, size: int = 8) -> Plant:
    names, keep = [f"x{k}" for k in range(size)], rng.uniform(0.4, 0.85, size)
    parents = [[("u", 1, 0.6)], [("v", 1, 0.6)]]
    for k in range(2, size):
        chosen = rng.choice(k, rng.integers(1, 3), replace=False)
        sizes = (
            rng.choice([-1, 1], len(chosen)) * rng.uniform(0.6, 1.0, len(chosen)) * (1.15 - keep[k])
        )
        parents.append(
            [(names[j], rng.choice([1, 1, 2]), w) for j, w in zip(chosen, sizes, strict=True)]
        )

    def law(past: Callable[..., float]) -> dict[str, float]:
        return {
            name: keep[k] * past(name) + sum(w * past(cause, lag) for cause, lag, w in parents[k])
            for k, name in enumerate(names)
        }

    edges = {(cause, name) for name, own in zip(names, parents, strict=True) for cause, *_ in own}
    return Plant(law, dict.fromkeys(names, 0.3), edges, ("u", "v"), dwell=rng.choice([1, 4]))


def reactor(rng: np.random.Generator) -> Plant:
    """A saturating feed, a product of two states, and a cubic loss."""
    k = rng.uniform(0.8, 1.2, 4)

    def law(past: Callable[..., float]) -> dict[str, float]:
        return {
            "a": 0.75 * past("a") + 0.7 * k[0] * np.tanh(past("u")),
            "b": 0.8 * past("b") + 0.3 * k[1] * past("v"),
            "c": 0.7 * past("c") + 0.3 * k[2] * past("a") * (1 + 0.5 * past("b")),
            "d": 0.85 * past("d") - 0.4 * np.tanh(0.5 * past("d")) ** 3 + 0.25 * k[3] * past("c"),
        }

    edges = _edges("u>a v>b a>c b>c c>d")
    return Plant(law, dict.fromkeys("abcd", 0.12), edges, ("u", "v"), dwell=6, shift=0.5)


def pendulum(rng: np.random.Generator) -> Plant:
    spring, damping = rng.uniform(0.8, 1.2), rng.uniform(0.4, 0.6)

    def law(past: Callable[..., float]) -> dict[str, float]:
        torque = 0.25 * past("u") - spring * np.sin(past("angle")) - damping * past("speed")
        return {"angle": past("angle") + 0.2 * past("speed"), "speed": past("speed") + 0.2 * torque}

    edges = _edges("u>speed angle>speed speed>angle")
    return Plant(law, {"angle": 0.002, "speed": 0.02}, edges, dwell=5, shift=0.5)


def dead_time(rng: np.random.Generator) -> Plant:
    first, second = rng.choice([25, 60, 180]), rng.integers(8, 40)

    def law(past: Callable[..., float]) -> dict[str, float]:
        return {
            "a": 0.8 * past("a") + 0.4 * past("u", first),
            "b": 0.7 * past("b") + 0.5 * past("a", second),
            "c": 0.8 * past("c"),
        }

    edges, dwell = _edges("u>a a>b"), rng.choice([1, 10])
    return Plant(law, dict.fromkeys("abc", 0.15), edges, dwell=dwell, horizon=first + second + 40)


def two_paths(rng: np.random.Generator) -> Plant:
    """The slow path takes back much of what the fast one gives, or adds to it."""
    slow, share = 1 - 1 / rng.uniform(30, 120), rng.choice([-0.5, 1.0])

    def law(past: Callable[..., float]) -> dict[str, float]:
        fast = 0.5 * past("_fast") + past("u")
        late = slow * past("_slow") + 2 * share * (1 - slow) * past("u")
        return {
            "_fast": fast,
            "_slow": late,
            "y": fast + late,
            "z": 0.7 * past("z") + 0.3 * past("y"),
        }

    noise = {"_fast": 0.05, "_slow": 0.002, "y": 0.02, "z": 0.1}
    return Plant(law, noise, _edges("u>y y>z"), dwell=20, horizon=300)


def drive(rng: np.random.Generator) -> Plant:
    """A motor with a dead band and a current limit, dry friction, and its position."""
    band, limit, friction = rng.uniform(0.2, 0.4), rng.uniform(1.0, 1.4), rng.uniform(0.03, 0.06)

    def law(past: Callable[..., float]) -> dict[str, float]:
        command = np.clip(past("u"), -limit, limit)
        free = 0.9 * past("speed") + 0.25 * past("current")
        return {
            "current": 0.5 * past("current") + 0.5 * (command - np.clip(command, -band, band)),
            "speed": free - np.clip(free, -friction, friction),
            "position": past("position") + 0.05 * past("speed"),
        }

    noise = {"current": 0.03, "speed": 0.01, "position": 0.001}
    return Plant(law, noise, _edges("u>current current>speed speed>position"), dwell=10, shift=0.5)


def relief(rng: np.random.Generator) -> Plant:
    """A valve that opens under pressure, and heats a line while it is open."""
    level = rng.uniform(0.3, 0.8)

    def law(past: Callable[..., float]) -> dict[str, float]:
        return {
            "pressure": 0.85 * past("pressure") + 0.2 * past("u"),
            "open": past("pressure") - level + 0.3 * past("open"),
            "line": 0.8 * past("line") + 0.5 * past("open"),
        }

    noise, edges = (
        {"pressure": 0.1, "open": 0.08, "line": 0.1},
        _edges("u>pressure pressure>open open>line"),
    )
    return Plant(law, noise, edges, dwell=6, shift=0.7, switches=("open",))


def unrelated(rng: np.random.Generator) -> Plant:
    keep = dict(zip("abcde", rng.uniform(0.3, 0.95, 5), strict=True))
    return Plant(
        lambda past: {n: k * past(n) for n, k in keep.items()}, dict.fromkeys(keep, 1.0), set(), ()
    )


PLANTS: dict[str, Callable[[np.random.Generator], Plant]] = {
    own.__name__: own
    for own in (chain, network, reactor, pendulum, dead_time, two_paths, drive, relief)
}
