"""Estimates the states behind any recordings, in chunks, with the bad readings left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.channels import Scaling
from elsewise.core.episodes import Episodes
from elsewise.core.sensors import Clock
from elsewise.statespace.baselines import Baseline
from elsewise.statespace.coefficients import HiddenTerms, shifted
from elsewise.statespace.faults import Fault, Faults, Habits
from elsewise.statespace.log import Log, ages_within
from elsewise.statespace.model import StateSpace
from elsewise.statespace.outliers import sift, surprises
from elsewise.statespace.smoother import Smoothing

# The numbers that a chunk's blocks may hold, and the fewest rows that it has all the same.
_CHUNK_CELLS, _LEAST_CHUNK = 1_500_000, 1500
_NOISE_ROWS, _AROUND = 1021, 20


class Raw(NamedTuple):
    """Rows of recordings, in the user's units."""

    values: Float[np.ndarray, "row variable"]
    clock: Float[np.ndarray, " row"]
    age: Int[np.ndarray, " row"]
    # Standardised. It has no columns if the model needs none.
    baseline: Float[np.ndarray, "row variable"]
    # Without them, the episode is an average one.
    parameters: Float[np.ndarray, "row parameter"] | None = None

    @classmethod
    def of(cls, episodes: Episodes, clock: Clock, scaling: Scaling, baseline: Baseline) -> "Raw":
        values, times = episodes.variables, clock.read(episodes)
        under = (
            baseline.under(scaling.standardise(values), times, episodes.bounds)
            if baseline
            else values[:, :0]
        )
        return cls(values, times, episodes.ages, under)

    def take(self, rows: Int[np.ndarray, " row"], starts: np.ndarray | None = None) -> "Raw":
        age = ages_within(self.age, rows, starts)
        parameters = None if self.parameters is None else self.parameters[rows]
        return Raw(self.values[rows], self.clock[rows], age, self.baseline[rows], parameters)


class Estimates(NamedTuple):
    """Standardised, for the rows that were asked for."""

    # The variables, the clock, the drives, then any baseline, which the variables include.
    signals: Float[np.ndarray, "row signal"]
    # The posterior variance of each state, and draws of the latent signals' deviations.
    spread: Float[np.ndarray, "row state"]
    scatter: Float[np.ndarray, "row latent draw"]
    # The process noise that the readings around a row would take to explain.
    jolts: Float[np.ndarray, "row state"]
    faults: Faults


@dataclass(frozen=True, eq=False)
class Sensors:
    scaling: Scaling
    clock: Clock
    habits: Habits
    model: StateSpace
    # The deviations that each state strays by while sound, as a multiple of normal noise's.
    tolerance: Float[np.ndarray, " state"]
    # The rows after which the filter has forgotten how it started.
    memory: int
    baseline: Baseline
    hidden: HiddenTerms | None = None

    def read(self, episodes: Episodes) -> Raw:
        return Raw.of(episodes, self.clock, self.scaling, self.baseline)

    @property
    def timed(self) -> bool:
        return self.model.timed or bool(self.baseline.weights)

    @property
    def noise(self) -> Float[np.ndarray, " state"]:
        """Each sensor's standard deviation."""
        noise = np.zeros(self.scaling.n_states)
        noise[list(self.model.states)] = self.model.noisy * self.model.sensor**0.5
        return noise

    def lacks_clock(self, episodes: Episodes) -> bool:
        return self.timed and self.clock.timed and episodes.times is None

    def chunks(self, count: int, draws: int = 0) -> Iterator[slice]:
        size = len(self.model.latent) * (len(self.model.latent) * self.model.order * 2 + draws) + 1
        pieces = -(-count // max(_CHUNK_CELLS // size, _LEAST_CHUNK, 4 * self.memory))
        ends = np.linspace(0, count, pieces + 1).astype(int).tolist()
        return map(slice, ends, ends[1:])

    def sifted(self, raw: Raw, faults: Faults, checked: bool = False) -> tuple[Smoothing, Faults]:
        """Smooth a few rows. Unless the `faults` are `checked`, the model has its say on spikes."""
        suspects = (faults == Fault.SPIKE) & (not checked)
        log = as_log(raw, (faults > 0) & ~suspects, self.scaling, self.habits)
        model = self.model
        if self.hidden and raw.parameters is not None:
            model = shifted(model, raw.parameters @ self.hidden.loadings)
        smoothing, spikes = sift(model, log, suspects, self.tolerance, checked)
        return smoothing, np.where(spikes, Fault.SPIKE, faults * ~suspects).astype(np.int8)

    def sound(self, raw: Raw) -> Log:
        """Return the readings that no column's own habits speak against."""
        faults = self.habits.faults(raw.values, raw.age, self.scaling.n_states)
        return as_log(raw, faults > 0, self.scaling, self.habits)

    def checked(self, raw: Raw, suspected: Faults | None = None) -> Faults:
        """Return the faults. Of exact sensors, only the rows around suspects are looked at."""
        if self.noise.any():
            return self.estimate(raw).faults
        n_states = self.scaling.n_states
        found = (
            self.habits.faults(raw.values, raw.age, n_states)
            if suspected is None
            else suspected.copy()
        )
        reach, doubted = self.model.reach + _AROUND, np.cumsum((found == Fault.SPIKE).any(axis=1))
        rows = np.flatnonzero(
            np.pad(doubted, (0, 2 * reach), "edge")[reach : reach + len(doubted)]
            > np.pad(doubted, (reach, 0))[: len(doubted)]
        )
        for chunk in self.chunks(len(rows)) if self.model.states else ():
            # Such a model may know little, so it can only clear a suspect.
            marks = self.sifted(raw.take(rows[chunk]), found[rows[chunk]])[1]
            found[rows[chunk]] *= marks > 0
        return found

    def estimate(
        self,
        raw: Raw,
        wanted: Bool[np.ndarray, " row"] | None = None,
        draws: int = 0,
        faults: Faults | None = None,
    ) -> Estimates:
        """Each draw depends only on its own stretch. `faults` spares the search for them."""
        checked, count, model, n = (
            faults is not None,
            len(raw.age),
            self.model,
            self.scaling.n_states,
        )
        found = self.habits.faults(raw.values, raw.age, n) if faults is None else faults
        wanted = np.ones(count, bool) if wanted is None else wanted
        white = np.random.default_rng(0).standard_normal(
            (2, _NOISE_ROWS * bool(draws), len(model.latent), draws)
        )
        starts, margin, parts = np.flatnonzero(raw.age == 0), self.memory + model.reach, []
        for chunk in self.chunks(count, draws):
            stop = np.append(starts, count)[np.searchsorted(starts, chunk.stop)]
            rows = np.arange(
                chunk.start - min(margin, raw.age[chunk.start]), min(chunk.stop + margin, stop)
            )
            kept = wanted[rows] & (rows >= chunk.start) & (rows < chunk.stop)
            log = as_log(own := raw.take(rows), found[rows] > 0, self.scaling, self.habits)
            signals, marks = np.column_stack([log.filled[0], log.clock]), found[rows]
            spread, jolts = log.filled[1][:, :n].copy(), np.zeros((len(rows), n))
            scatter = np.zeros((len(rows), len(model.latent), draws))
            if model.states:
                smoothing, marks = self.sifted(own, marks, checked)
                signals, states = smoothing.signals.values.T.copy(), list(model.states)
                spread[:, states] = smoothing.spread[:, : len(states)]
                _, squares, precision = surprises(smoothing)
                jolts[:, states] = (
                    np.sign(smoothing.noise[:, : len(states)]) * (squares / precision) ** 0.5
                )
                if draws:
                    scatter = smoothing.scatter(*white[:, raw.age[rows] % _NOISE_ROWS])
                # A sensor without noise is believed to the last digit.
                exact = smoothing.log.seen[:, :n] & (self.noise == 0)
                signals[:, :n] = np.where(exact, smoothing.log.readings[:, :n], signals[:, :n])
                spread[exact], scatter[:, : len(states)][exact[:, states]] = 0, 0
            signals[:, : own.baseline.shape[1]] += own.baseline
            signals = np.hstack([signals, own.baseline])
            parts.append([part[kept] for part in (signals, spread, scatter, jolts, marks)])
        return Estimates(*map(np.concatenate, zip(*parts, strict=True)))


def as_log(
    raw: Raw, left_out: Bool[np.ndarray, "row variable"], scaling: Scaling, habits: Habits
) -> Log:
    values = np.where(left_out, np.nan, raw.values)
    stopped = (values == habits.stops[0]) | (values == habits.stops[1])
    readings = scaling.standardise(values)
    readings[:, : raw.baseline.shape[1]] -= raw.baseline
    return Log(readings, raw.clock, raw.age, stopped, habits.discrete)
