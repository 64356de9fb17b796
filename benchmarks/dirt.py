"""What real sensors and loggers do to a log. Each fault changes the states' columns in place."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from benchmarks.plants import Rows


@dataclass(frozen=True)
class Rig:
    """What is the same in every log of one plant."""

    spread: Float[np.ndarray, " state"]
    # The states that are measured on a scale, and the one that is logged slowly.
    analogue: Bool[np.ndarray, " state"]
    slow: int
    period: float
    phases: Float[np.ndarray, " state"]
    slopes: Float[np.ndarray, " state"]

    @classmethod
    def of(cls, states: Rows, rng: np.random.Generator) -> "Rig":
        analogue = np.array([len(np.unique(own)) > 2 for own in states.T])
        count, slow = len(analogue), rng.choice(np.flatnonzero(analogue))
        phases, slopes = (
            rng.uniform(0, 1.5, count),
            rng.choice([-1, 1], count) * rng.uniform(2, 4, count),
        )
        return cls(
            states.std(axis=0) * analogue,
            analogue,
            slow,
            rng.choice([24, 96, 144, 288]),
            phases,
            slopes,
        )


Fault = Callable[[Rows, Rig, np.random.Generator], None]


def noise(log: Rows, rig: Rig, rng: np.random.Generator, share: float) -> None:
    log[:, : len(rig.spread)] += (
        share * rig.spread * rng.standard_normal((len(log), len(rig.spread)))
    )


def spikes(log: Rows, rig: Rig, rng: np.random.Generator, count: int) -> None:
    columns = rng.choice(np.flatnonzero(rig.analogue), count)
    sizes = rng.choice([-1, 1], count) * (10 if count == 1 else rng.uniform(4, 30, count))
    log[rng.integers(len(log), size=count), columns] += sizes * rig.spread[columns]


def dropouts(log: Rows, rig: Rig, rng: np.random.Generator) -> None:
    for first in rng.integers(10, len(log) - 30, 4):
        log[first : first + rng.integers(1, 20)] = 0


def stuck(log: Rows, rig: Rig, rng: np.random.Generator) -> None:
    for column in rng.choice(np.flatnonzero(rig.analogue), 2):
        first = rng.integers(10, len(log) - 200)
        log[first : first + rng.integers(40, 200), column] = log[first, column]


def empty(log: Rows, rig: Rig, rng: np.random.Generator, share: float) -> None:
    log[rng.random(log.shape) < share] = np.nan


def slow(log: Rows, rig: Rig, rng: np.random.Generator) -> None:
    log[np.arange(len(log)) % 10 > 0, rig.slow] = np.nan


def held(log: Rows, rig: Rig, rng: np.random.Generator) -> None:
    log[:, rig.slow] = log[np.arange(len(log)) // 10 * 10, rig.slow]


def cycle(log: Rows, rig: Rig, rng: np.random.Generator) -> None:
    angle = 2 * np.pi * np.arange(len(log))[:, None] / rig.period + rig.phases
    log[:, : len(rig.spread)] += rig.spread * (1.5 * np.sin(angle) + 0.4 * np.cos(2 * angle))


def trend(log: Rows, rig: Rig, rng: np.random.Generator) -> None:
    log[:, : len(rig.spread)] += rig.spread * rig.slopes * np.linspace(0, 1, len(log))[:, None]


class Dirt(NamedTuple):
    # What a sound sensor adds, and what then spoils its readings.
    added: tuple[Fault, ...] = ()
    spoiled: tuple[Fault, ...] = ()


_NOISE = {share: partial(noise, share=share / 100) for share in (5, 10, 30)}
_SPIKES, _EMPTY = partial(spikes, count=10), partial(empty, share=0.1)
FAULTS = {
    "clean": Dirt(),
    **{f"noise_{share}": Dirt((own,)) for share, own in _NOISE.items()},
    "spike": Dirt((), (partial(spikes, count=1),)),
    "spikes": Dirt((), (_SPIKES,)),
    "dropouts": Dirt((), (dropouts,)),
    "stuck": Dirt((), (stuck,)),
    "empty": Dirt((), (_EMPTY,)),
    "slow": Dirt((), (slow,)),
    "held": Dirt((), (held,)),
    "cycle": Dirt((cycle,)),
    "trend": Dirt((trend,)),
    "mixed": Dirt((cycle, trend, _NOISE[10]), (held, _SPIKES, stuck, dropouts, _EMPTY)),
}
