"""Sparse equations of states that are never seen, only read by noisy sensors.

    signal[t]  = sum of weights times regressors + process noise
    reading[t] = state[t] + sensor noise

A drive is a signal without a sensor that adds to one state: a slow mode, a drift or an offset.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.statespace.terms import Basis, Regressor

# One variance is kept within these factors of another, so that the precision can be factorised.
_LEAST_SENSOR, _LEAST_PROCESS, _LEAST_DRIVE, _LEAST = 1e-6, 1e-8, 1e-10, 1e-14


class Link(NamedTuple):
    """The process noise of `effect` holds some of that of `other`. It says nothing of direction."""

    effect: int
    other: int


class Catch(NamedTuple):
    """What an equation's sum passes through: stops, or dry friction that holds it at `rest`."""

    friction: bool
    a: float
    b: float
    rest: float = 0.0

    def apply(self, x: Any, xp: Any = np) -> Any:
        held = xp.clip(x, self.a, self.b)
        return x - held + self.rest if self.friction else held

    def slopes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the derivatives along x, a and b."""
        below, above = (x < self.a) * 1.0, (x > self.b) * 1.0
        return (
            (below + above, -below, -above) if self.friction else (1 - below - above, below, above)
        )


@dataclass(frozen=True, eq=False)
class StateSpace:
    n_variables: int
    # The states that have an equation, and the one that each drive adds to.
    states: tuple[int, ...]
    owners: tuple[int, ...]
    weights: Mapping[Regressor, float]
    links: Mapping[Link, float]
    # Variances. Those of drives follow those of the states.
    process: Float[np.ndarray, " latent"]
    sensor: Float[np.ndarray, " state"]
    initial: Float[np.ndarray, " drive"]
    # The first rows of a stretch follow no equation. Up to this lag, states are read exactly;
    # from further back, their best estimates are.
    warmup: int
    # Weights that are 1 by definition.
    fixed: frozenset[Regressor] = field(default_factory=frozenset)
    # The most and the least that a sensor's variance may be.
    ceiling: Float[np.ndarray, " state"] | float = np.inf
    floor: Float[np.ndarray, " state"] | float = 0.0
    catches: Mapping[int, Catch] = field(default_factory=dict)

    @property
    def clock(self) -> int:
        return self.n_variables

    @property
    def drives(self) -> range:
        return range(self.clock + 1, self.clock + 1 + len(self.owners))

    @property
    def clock_terms(self) -> list[tuple[Basis, ...]]:
        """The functions of the clock that any equation has, each once."""
        terms = (own.bases for own in self.weights if own.bases)
        return list(dict.fromkeys(own for own in terms if own[0].signal == self.clock))

    @property
    def timed(self) -> bool:
        return bool(self.clock_terms)

    @property
    def bent(self) -> bool:
        """Whether any term is nonlinear in the variables."""
        return any(not own.linear and own.bases[0].signal != self.clock for own in self.weights)

    @property
    def curved(self) -> bool:
        return bool(self.catches) or self.bent

    @cached_property
    def latent(self) -> list[int]:
        return [*self.states, *self.drives]

    @cached_property
    def place(self) -> dict[int, int]:
        """Each latent signal's position among them."""
        return {signal: place for place, signal in enumerate(self.latent)}

    def owner(self, signal: int) -> int:
        """Return the state that a drive belongs to, and any other signal as it is."""
        return self.owners[signal - self.clock - 1] if signal > self.clock else signal

    @cached_property
    def order(self) -> int:
        """The longest lag at which a latent signal is read exactly."""
        reaches = [b.reach for own in self.weights for b in own.bases if b.signal in self.place]
        return max([1, *(reach for reach in reaches if reach <= self.warmup)])

    @cached_property
    def reach(self) -> int:
        return max([1, *(basis.reach for own in self.weights for basis in own.bases)])

    @property
    def least(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower bounds on `process` and on `sensor`."""
        own = self.process[: len(self.states)]
        owners = [self.place[owner] for owner in self.owners]
        process = np.r_[_LEAST_PROCESS * self.sensor, _LEAST_DRIVE * (own + self.sensor)[owners]]
        return process.clip(_LEAST * _LEAST_DRIVE), (_LEAST_SENSOR * own).clip(_LEAST).clip(
            self.floor
        )

    @property
    def noisy(self) -> np.ndarray:
        """Which states' sensors have any noise."""
        return (self.sensor > 10 * self.least[1]) | (self.floor > 0)

    def with_variances(self, process: np.ndarray, sensor: np.ndarray) -> "StateSpace":
        sensor = np.minimum(sensor, self.ceiling)
        least = (loose := replace(self, process=process, sensor=sensor)).least
        return replace(loose, process=process.clip(least[0]), sensor=sensor.clip(least[1]))

    def with_drive(self, state: int, keep: float, process: float, initial: float) -> "StateSpace":
        """Add a drive that keeps this share of itself from row to row."""
        drive = self.drives.stop
        adds = Regressor.line(state, drive, 0)
        grown = replace(
            self,
            owners=(*self.owners, state),
            weights={**self.weights, adds: 1.0, Regressor.line(drive, drive, 1): keep},
            initial=np.append(self.initial, initial),
            fixed=self.fixed | {adds},
        )
        return grown.with_variances(np.append(self.process, process), self.sensor)

    def without(self, parts: Collection[object]) -> "StateSpace":
        return replace(
            self,
            weights={own: w for own, w in self.weights.items() if own not in parts},
            links={own: w for own, w in self.links.items() if own not in parts},
        )

    def without_drive(self, drive: int) -> "StateSpace":
        def kept(own: Regressor) -> bool:
            return drive not in (own.effect, *(basis.signal for basis in own.bases))

        def renumbered(own: Regressor) -> Regressor:
            bases = (b._replace(signal=b.signal - (b.signal > drive)) for b in own.bases)
            return Regressor(own.effect - (own.effect > drive), tuple(bases))

        position, memory = drive - self.drives.start, Regressor.line(drive, drive, 1)
        # What it read, its state now reads itself.
        weights, gain = dict(self.weights), 1 / (1 - min(self.weights[memory], 0.5))
        for own, weight in self.weights.items():
            if own.effect == drive and own != memory:
                direct = own._replace(effect=self.owner(drive))
                weights[direct] = weights.get(direct, 0) + gain * weight
        process = self.process.copy()
        process[self.place[self.owner(drive)]] += process[self.place[drive]]
        return replace(
            self,
            owners=self.owners[:position] + self.owners[position + 1 :],
            weights={renumbered(own): w for own, w in weights.items() if kept(own)},
            process=np.delete(process, self.place[drive]),
            initial=np.delete(self.initial, position),
            fixed=frozenset(renumbered(own) for own in self.fixed if kept(own)),
        )

    def edges(self, own: Regressor) -> set[tuple[int, int]]:
        """Return the (cause, effect) pairs of variables that a regressor stands for."""
        causes = {basis.signal for basis in own.bases if basis.signal < self.clock}
        return {(cause, self.owner(own.effect)) for cause in causes}
