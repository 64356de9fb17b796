"""Plants of 25 variables with three loops, and one fault whose largest effect is elsewhere."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

STATES, LOOPS, ROWS, NORMAL_ROWS, _SETTLING = 19, 3, 400, 4000, 300
# What goes wrong, and the kind that `why` should call it.
FAULTS = {
    "load": "process",
    "gain": "process",
    "noise": "process",
    "bias": "sensor",
    "stuck": "sensor",
    "valve": "controller",
}
SETPOINTS = [f"sp{k}" for k in range(LOOPS)]
NAMES = [*(f"x{k}" for k in range(STATES)), *(f"u{k}" for k in range(LOOPS)), *SETPOINTS]
_OUTPUTS, _WANTED = slice(STATES, STATES + LOOPS), slice(STATES + LOOPS, None)


class Fault(NamedTuple):
    kind: str
    variable: int
    onset: int
    # In standard deviations of the mechanism's noise.
    size: float


@dataclass(frozen=True, eq=False)
class Works:
    """Each state follows up to three earlier ones, some through a bend. PI loops hold a few."""

    keep: Float[np.ndarray, " state"]
    weights: Float[np.ndarray, "lag cause effect"]
    bent: np.ndarray
    noise: Float[np.ndarray, " state"]
    held: np.ndarray

    @classmethod
    def of(cls, seed: int) -> "Works":
        rng, weights = np.random.default_rng(seed), np.zeros((3, STATES, STATES))
        keep = rng.uniform(0.3, 0.85, STATES)
        for effect in range(2, STATES):
            count = min(effect, rng.integers(1, 4))
            for cause in rng.choice(np.arange(max(effect - 6, 0), effect), count, replace=False):
                size = rng.choice([-1, 1]) * rng.uniform(0.6, 1.3) * (1 - keep[effect])
                weights[rng.integers(3), cause, effect] = size / count**0.5
        held = rng.choice(np.arange(2, STATES - 4), LOOPS, replace=False)
        noise = rng.uniform(0.3, 1, STATES) * 0.93 ** np.arange(STATES)
        return cls(keep, weights, rng.random(STATES) < 0.3, noise, held)

    def run(
        self, rows: int, seed: int, fault: Fault | None = None
    ) -> Float[np.ndarray, "row name"]:
        rng, rows = np.random.default_rng(seed), rows + _SETTLING
        true, log, error = np.zeros((rows, STATES)), np.zeros((rows, len(NAMES))), np.zeros(LOOPS)
        for row in range(3, rows):
            kind, k, size = "", 0, 0.0
            if fault and row >= fault.onset + _SETTLING:
                kind, k = fault.kind, fault.variable
                size = fault.size * (self.noise[k] if k < STATES else 0.1)
            causes = true[row - 3 : row][::-1]
            pushes = np.einsum("lc,lce->e", causes, self.weights)
            pushes = np.where(self.bent, 3 * np.tanh(pushes / 3), pushes)
            pushes[self.held] += 0.5 * log[row - 1, _OUTPUTS]
            noise, misread = self.noise * rng.normal(size=(2, STATES)) * [[1], [0.2]]
            if k < STATES:
                pushes[k] = pushes[k] * (1 + abs(fault.size) * (kind == "gain") if fault else 1)
                noise[k] = noise[k] * (abs(fault.size) if fault and kind == "noise" else 1)
                noise[k] += size * (kind == "load")
                misread[k] += 2 * size * (kind == "bias")
            true[row] = self.keep * true[row - 1] + pushes + noise
            log[row, :STATES] = true[row] + misread
            if kind == "stuck":
                log[row, k] = log[row - 1, k]
            moved = rng.random(LOOPS) < 0.02
            log[row, _WANTED] = np.where(moved, rng.uniform(-1, 1, LOOPS), log[row - 1, _WANTED])
            before, error = error, log[row, _WANTED] - log[row, self.held]
            moves = 0.4 * (error - before) + 0.1 * error
            log[row, _OUTPUTS] = (log[row - 1, _OUTPUTS] + moves).clip(-15, 15)
            if kind == "valve":
                log[row, k] = np.clip(log[row, k] + size, -15, 15)
        return log[_SETTLING:]

    def faulty(self, seed: int, normal: np.ndarray) -> tuple[Fault, np.ndarray]:
        """Draw faults until another variable strays furthest from its normal values."""
        rng = np.random.default_rng(seed)
        kind = list(FAULTS)[seed % len(FAULTS)]
        for _ in range(200):
            variable = STATES + rng.integers(LOOPS) if kind == "valve" else rng.integers(STATES)
            if kind in ("bias", "stuck"):
                # A sensor's fault spreads only through a controller.
                variable = rng.choice(self.held)
            size = rng.choice([-1, 1]) * rng.uniform(2.5, 5)
            fault = Fault(kind, int(variable), int(rng.integers(100, 300)), size)
            log = self.run(ROWS, int(rng.integers(2**31)), fault)
            strays = abs((log[fault.onset :] - normal.mean(axis=0)) / normal.std(axis=0))
            largest = strays.mean(axis=0)
            if largest.argmax() != variable and largest.max() > 1.5:
                return fault, log
        return self.faulty(seed + 1, normal)


def table(runs: list[np.ndarray]) -> pl.DataFrame:
    episode = np.repeat(np.arange(len(runs)), [len(own) for own in runs])
    return pl.DataFrame(np.concatenate(runs), NAMES).with_columns(episode=episode)
