"""What the equations measure each variable from: the level at which its run began, or the clock.

reading[t] = baseline[t] + state[t] + sensor noise
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Scaling
from elsewise.statespace.filters import leaky_sums
from elsewise.statespace.smoother import Smoothing
from elsewise.statespace.terms import Regressor, shaped

_FIRST_ROWS, _LEAST_RUNS, _LEAST_LENGTH = 3, 3, 30
# In standard deviations of the states: how alike the starts are at most, and at least.
_ALIKE, _BLUR = 0.6, 0.03
# In standard deviations of the starts.
_USUAL = 6.0
# The share of a state's variance that echoes may miss.
_MISSED, _MOST_ROWS = 0.08, 100_000
# The share of some reading's variance that the clock must make, and a term's gain in deviance.
_PLAIN_SHARE, _NEEDED, _LARGEST = 0.15, 5.0, 10.0


class Rest(NamedTuple):
    """Runs begin at rest, each at its own levels, with the controls off until then."""

    # The usual start; for a control, where it is off.
    centre: Float[np.ndarray, " variable"]
    precision: Float[np.ndarray, "state state"]

    @classmethod
    def of(cls, scaling: Scaling, values: np.ndarray, bounds: np.ndarray) -> "Rest | None":
        """Return None unless the standardised `values` begin alike, and far from where they go."""
        n, lengths = scaling.n_states, np.diff(bounds)
        special = any(own.levels or own.categories or own.turn_rate for own in scaling.variables)
        off = all(own.low <= 0 <= own.high for own in scaling.variables[n:] if not own.constant)
        if (
            special
            or not off
            or len(lengths) < _LEAST_RUNS
            or np.median(lengths) < _LEAST_LENGTH
            or n == len(scaling.variables)
        ):
            return None
        starts = _starts(values[:, :n], bounds)
        if np.isnan(starts).any() or starts.std(axis=0).max() > _ALIKE:
            return None
        covariance = np.atleast_2d(np.cov(starts.T)) + _BLUR**2 * np.eye(n)
        idle = [0 if own.constant else -own.centre / own.scale for own in scaling.variables[n:]]
        rest = cls(np.r_[starts.mean(axis=0), idle], np.linalg.inv(covariance))
        return rest if rest._explains(values, bounds) else None

    def _explains(self, values: np.ndarray, bounds: np.ndarray) -> bool:
        """Whether the runs are echoes of the controls, more so from their own levels than one."""
        n, bounds = (
            len(self.precision),
            bounds[: max(int(np.searchsorted(bounds, _MOST_ROWS)), _LEAST_RUNS) + 1],
        )
        values, lengths = values[: bounds[-1]], np.diff(bounds)
        age = np.arange(len(values)) - bounds[:-1].repeat(lengths)
        pushes = np.nan_to_num(values[:, n:]) - self.centre[n:]
        keeps = np.exp(-1 / np.geomspace(1, np.median(lengths), 8))
        echoes = np.vstack([leaky_sums(pushes.T * (age > 0), keep, age) for keep in keeps]).T
        own, misses = self.levels(values, bounds).repeat(lengths, axis=0), []
        for state, seen in enumerate(np.isfinite(values[:, :n]).T):
            moves = np.stack(
                [values[:, state] - level for level in (own[:, state], self.centre[state])], 1
            )[seen]
            left = moves - echoes[seen] @ np.linalg.lstsq(echoes[seen], moves, rcond=None)[0]
            misses.append(np.mean(left**2, axis=0))
        from_own, from_usual = np.array(misses).T
        return bool(from_own.max() < _MISSED and from_own.sum() < 0.9 * from_usual.sum())

    def levels(
        self, values: np.ndarray, bounds: np.ndarray
    ) -> Float[np.ndarray, "episode variable"]:
        """A recording that begins unlike the fitted ones was cut from a run under way."""
        n, levels = len(self.precision), np.tile(self.centre, (len(bounds) - 1, 1))
        away = _starts(values[:, :n], bounds) - self.centre[:n]
        usual = np.einsum("es,st,et->e", away, self.precision, away) < _USUAL**2 + n
        levels[usual, :n] += away[usual]
        return levels


def _starts(states: np.ndarray, bounds: Int[np.ndarray, " episode_and_one"]) -> np.ndarray:
    """The median of each state's first few readings, so that one spike or gap does no harm."""
    rows = np.minimum(bounds[:-1, None] + np.arange(4 * _FIRST_ROWS), bounds[1:, None] - 1)
    first = states[rows]
    early = np.isfinite(first) & (np.cumsum(np.isfinite(first), axis=1) <= _FIRST_ROWS)
    return np.ma.median(np.ma.masked_array(first, ~early), axis=1).filled(np.nan)


@dataclass(frozen=True, eq=False)
class Baseline:
    """Standardised. Most models need none, and have neither part."""

    rest: Rest | None = None
    # Trends and cycles that add to a reading, and pass through no equation.
    weights: Mapping[Regressor, float] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.rest is not None or bool(self.weights)

    def of_clock(self, clock: Any, n_variables: int, xp: Any = np) -> Any:
        """Return (row, variable), in NumPy or torch (`xp`)."""
        columns = [0 * clock] * n_variables
        for own, weight in self.weights.items():
            factors = (shaped(b.shape, clock, b.a, b.b, xp) for b in own.bases)
            columns[own.effect] = columns[own.effect] + reduce(mul, factors, weight)
        return xp.stack(columns, 1)

    def under(
        self, values: np.ndarray, clock: np.ndarray, bounds: np.ndarray
    ) -> Float[np.ndarray, "row variable"]:
        found = self.of_clock(clock, values.shape[1])
        if self.rest:
            found += self.rest.levels(values, bounds).repeat(np.diff(bounds), axis=0)
        return found


def clock_baseline(smoothing: Smoothing) -> Baseline:
    """Move a model's functions of the clock out of its equations, and add them to the readings.

    Their weights are by generalised least squares, with the states' own motion as the noise.
    """
    model, log = smoothing.model, smoothing.log
    timed, n = [(), *model.clock_terms], len(model.states)
    waves = np.array([smoothing.around.evaluate(Regressor(0, bases)).value for bases in timed]).T
    plain = smoothing.under(model.without({own for own in model.weights if own.bases in timed[1:]}))
    pulls = np.zeros((len(log), plain.size, n, len(timed)))
    pulls[:, np.arange(n), np.arange(n)] = plain.sensed[:, :n, None] * waves[:, None]
    left = pulls - plain.sensed[..., None, None] * plain.solve(
        pulls.reshape(len(log), plain.size, -1)
    ).reshape(pulls.shape)
    information = np.einsum("rw,rstv->swtv", waves, left[:, :n]).reshape(n * len(timed), -1)
    score = ((plain.misread * plain.sensed**0.5)[:, :n].T @ waves).ravel()
    # An integrator leaves its level open, so the weights are held to the size of the readings.
    information = (information + information.T) / 2 + np.eye(len(score)) / _LARGEST**2
    terms = [Regressor(state, bases) for state in model.states for bases in timed]
    kept = np.arange(len(terms))
    while True:
        covariance = np.linalg.inv(information[np.ix_(kept, kept)])
        found = covariance @ score[kept]
        gains = np.where(kept % len(timed), found**2 / covariance.diagonal(), np.inf)
        if gains.min() > _NEEDED:
            break
        kept = np.delete(kept, gains.argmin())
    sizes = np.zeros((n, len(timed)))
    sizes.flat[kept] = found
    if np.var(waves @ sizes.T, axis=0).max() < _PLAIN_SHARE:
        return Baseline()
    return Baseline(weights={terms[k]: float(sizes.flat[k]) for k in kept if terms[k].bases})
