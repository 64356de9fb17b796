"""Tells a bad reading from a real jolt, by what the rows around it and its effects did."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from elsewise.statespace.log import Log
from elsewise.statespace.model import StateSpace
from elsewise.statespace.smoother import Signals, Smoothing

# In standard deviations: a reading that is rejected, process noise that is weighed down, and what
# counts as a trace of a real event.
_SPIKE, _SHOCK, _TRACE = 5.0, 4.0, 3.2
_PASSES, _NEAR = 4, 2
# In standard deviations of the state itself.
_WILD = 3.0


class Sifted(NamedTuple):
    smoothing: Smoothing
    spikes: Bool[np.ndarray, "row variable"]


def surprises(smoothing: Smoothing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the squared deviates of each reading and each process noise, given all other readings.

    The last is the precision with which the readings show that noise. Shocks are taken off.
    """
    n, variance = len(smoothing.model.states), smoothing.variance
    unexplained = (1 - smoothing.sensed * smoothing.spread)[:, :n].clip(1e-12)
    shown = (1 - smoothing.noise_covariance.diagonal(axis1=1, axis2=2)).clip(1e-14) / variance
    kept = (1 - smoothing.shocks * shown[:, :n]).clip(1e-12)
    jolts = (smoothing.on * smoothing.noise**2 / variance / shown)[:, :n] / kept
    return smoothing.misread[:, :n] ** 2 / unexplained, jolts, shown[:, :n] / kept


def tolerances(smoothing: Smoothing) -> Float[np.ndarray, " state"]:
    """Return how many times further than normal noise each state's own strays now and then."""
    seen, squares = smoothing.log.seen[:, smoothing.model.states], surprises(smoothing)[0]
    found = np.ones(seen.shape[1])
    for place, (own, known) in enumerate(zip(squares.T, seen.T, strict=True)):
        if known.sum() > 50:
            middle, tail = np.quantile(own[known], [0.68, 0.97])
            found[place] = max(1, middle**0.5) * np.clip(tail / 4.7 / max(middle, 0.1), 1, 4)
    return found


def sift(
    model: StateSpace,
    log: Log,
    suspects: np.ndarray,
    tolerance: np.ndarray,
    checked: bool = False,
    guess: Signals | None = None,
) -> Sifted:
    """Smooth without the spikes, and with room for jolts. A `checked` log has no more spikes."""
    spikes, cleared, states = suspects.copy(), np.full_like(suspects, checked), list(model.states)
    shocks, limit = np.zeros((len(log), len(states))), (_SPIKE * tolerance) ** 2
    for turn in range(_PASSES + 1):
        around = Signals.guessed(log.without(spikes))
        if guess is not None:
            around = around.with_latent(model, guess)
        smoothing = Smoothing(model, around, shocks)
        first, guess = guess is None, smoothing.signals
        if first and not smoothing.settled:
            smoothing = smoothing.under(model)
        if turn == _PASSES:
            break
        if not turn:
            # Recordings that the model fits badly all along have no more spikes for that.
            limit = np.maximum(limit, (_SPIKE * tolerances(smoothing)) ** 2)
        readings, jolts, precision = surprises(smoothing)
        sound = spikes & _are_real(smoothing, log, jolts, limit)
        rival = _around(model, np.maximum(readings, jolts / 1.05))
        new = np.zeros_like(spikes)
        new[:, states] = (readings > limit) & (readings >= rival)
        # What follows tells a jolt from a spike. In the last row, only a wild reading is doubted.
        wild = readings**2 * model.sensor / (smoothing.misread[:, : len(states)] ** 2).clip(1e-300)
        new[:, states] &= (log.left > 0)[:, None] | (wild > _WILD**2)
        new &= ~cleared
        # Of a jolt that the sensors blur over several rows, only the likeliest row gets room.
        peak = (jolts >= 0.5 * _around(model, jolts)) & (
            (precision * model.process[: len(states)] > 0.3) | (jolts >= _around(model, jolts))
        )
        calm = _around(model, (new | sound)[:, states] * 1.0) == 0
        wanted = (
            (jolts / (limit * (_SHOCK / _SPIKE) ** 2) - 1).clip(0)
            / precision
            * ((peak & calm) | (shocks > 0))
        )
        settled = not (sound.any() or new.any() or ((wanted > 0) & (shocks == 0)).any())
        if settled:
            break
        spikes, cleared, shocks = (spikes | new) & ~sound, cleared | sound, wanted.clip(max=1e2)
    return Sifted(smoothing, spikes)


def _are_real(smoothing: Smoothing, log: Log, jolts: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """Find the left-out readings that agree with the model, or whose event left a trace."""
    model, n = smoothing.model, len(smoothing.model.states)
    off = np.full(log.readings.shape, np.inf)
    misread = log.readings[:, model.states] - smoothing.mean[:, :n]
    # In a stretch's first rows the model knows nothing, and would agree with any reading.
    off[:, model.states] = misread**2 / (smoothing.spread[:, :n].clip(max=1) + model.sensor)
    trace = np.zeros(off.shape)
    trace[:, model.states] = jolts
    reads = {(b.signal, b.lag, model.owner(own.effect)) for own in model.weights for b in own.bases}
    for signal, lag, effect in reads:
        if signal < model.clock and lag < len(log):
            earlier = trace[: len(log) - lag, signal]
            np.maximum(earlier, jolts[lag:, model.place[effect]], out=earlier)
    real = trace > np.maximum(_TRACE**2, np.where(np.isinf(off), _SHOCK**2, 0.12 * off))
    real[:, model.states] |= off[:, model.states] < 0.8 * limit
    return real


def _around(model: StateSpace, sizes: Float[np.ndarray, "row state"]) -> np.ndarray:
    """Return the largest size in the nearby rows, of a state and of those that it is tied to."""
    near = sizes.copy()
    for shift in range(1, _NEAR + 1):
        near[shift:] = np.maximum(near[shift:], sizes[:-shift])
        near[:-shift] = np.maximum(near[:-shift], sizes[shift:])
    ties = {edge for own in model.weights for edge in model.edges(own)} | {*model.links}
    found = near.copy()
    for pair in ties:
        if pair[0] in model.place:
            one, other = (model.place[end] for end in pair)
            found[:, one] = np.maximum(found[:, one], near[:, other])
            found[:, other] = np.maximum(found[:, other], near[:, one])
    return found
