"""Maximum likelihood for a model whose form is given."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elsewise.statespace.information import Frequency, Knob, Quadratic, Variance, expand, moved
from elsewise.statespace.model import Link, StateSpace
from elsewise.statespace.smoother import Smoothing
from elsewise.statespace.terms import Regressor

# The share of a step that is tried, and its damping, until one lowers the deviance.
_ATTEMPTS = ((1.0, 0.0), (0.4, 0.0), (0.7, 0.1), (0.2, 0.1), (0.05, 1.0))
# A variance that is off by this factor is first rescaled by itself.
_FAR_OFF = 3.0
_LONGEST_TURN = 4.0


class Optimum(NamedTuple):
    smoothing: Smoothing
    quadratic: Quadratic
    steps: int

    @property
    def model(self) -> StateSpace:
        return self.smoothing.model


def maximise(smoothing: Smoothing, steps: int = 12, tolerance: float = 1.0) -> Optimum:
    """Take Newton steps until the deviance is within `tolerance` of its least."""
    for step in range(1, steps + 1):
        quadratic = expand(smoothing)
        gain = newton_step(smoothing.model, quadratic)[1]
        if gain < tolerance or (better := _descend(smoothing, quadratic)) is None:
            return Optimum(smoothing, quadratic, step)
        slow = smoothing.deviance - better.deviance < tolerance / 4
        smoothing = refreshed(better)
        if slow:
            break
    return Optimum(smoothing, expand(smoothing), step + 1)


def refreshed(smoothing: Smoothing) -> Smoothing:
    """Update all that a step holds still: the linearisation, and the drives' first variance."""
    model, n = smoothing.model, len(smoothing.model.states)
    if model.owners:
        power = np.mean(smoothing.mean**2 + smoothing.spread, axis=0)[n:]
        model = replace(model, initial=np.maximum(power, model.process[n:]))
    elif smoothing.settled:
        return smoothing
    return smoothing.under(model)


def _descend(smoothing: Smoothing, quadratic: Quadratic) -> Smoothing | None:
    for size, damping in _ATTEMPTS:
        damped = quadratic.information + damping * np.diag(quadratic.information.diagonal())
        step = newton_step(smoothing.model, replace(quadratic, information=damped))[0]
        model = moved(smoothing.model, {key: size * value for key, value in step.items()})
        try:
            trial = Smoothing(model, smoothing.around, smoothing.shocks, doubt=smoothing.doubt)
        except np.linalg.LinAlgError:
            continue
        if trial.deviance < smoothing.deviance:
            return trial
    return None


def newton_step(model: StateSpace, quadratic: Quadratic) -> tuple[dict[Hashable, float], float]:
    """Return the step within the parameters' bounds, and the fall in deviance that it promises."""
    score, information, excess = quadratic.score, quadratic.information, quadratic.excess
    low, high = bounds(model, quadratic)
    far = (np.abs(np.log(excess)) > np.log(_FAR_OFF)) & (np.abs(score) > 10)
    far &= np.where(excess > 1, high > 0.01, low < -0.01)
    step, free = np.zeros(len(score)), ~far & (information.diagonal() > 0)
    while True:
        rest = score[free] - information[np.ix_(free, ~free)] @ step[~free]
        step[free] = quadratic.take(free).solve(rest[:, None])[:, 0]
        beyond = np.maximum(low - step, step - high).clip(0) * free * information.diagonal() ** 0.5
        if not (beyond > 0).any():
            break
        # One that is pushed out by others may come back once they are held: first those at a bound.
        worst = (beyond > 0) & (step.clip(low, high) == 0)
        worst = worst if worst.any() else beyond >= 0.3 * beyond.max()
        step[worst] = step.clip(low, high)[worst]
        free &= ~worst
    gain = 2 * score @ step - step @ information @ step
    step[far] = excess[far] - 1
    gain += np.abs(score[far]).sum()
    return dict(zip(quadratic.parameters, step.tolist(), strict=True)), float(gain)


def bounds(model: StateSpace, quadratic: Quadratic) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest step of each parameter."""
    low, high = np.full((2, len(quadratic.score)), [[-np.inf], [np.inf]])
    least, now = model.least, (model.process, model.sensor)
    for k, own in enumerate(quadratic.parameters):
        if isinstance(own, Variance):
            low[k] = min(
                max(least[own.sensor][own.place] / now[own.sensor][own.place], 0.05) - 1, 0
            )
            if own.sensor:
                high[k] = max((model.ceiling / model.sensor)[own.place] - 1, 0)
        elif isinstance(own, Knob | Frequency):
            low[k], high[k] = -_LONGEST_TURN, _LONGEST_TURN
        elif isinstance(own, Link):
            effect, other = (model.process[model.place[end]] for end in own)
            high[k] = max((effect / other) ** 0.5, abs(model.links.get(own, 0)) / 2)
            low[k] = -high[k]
        elif is_memory(model, own):
            low[k], high[k] = -model.weights[own], 1 - model.weights[own]  # type: ignore[index]
    return low, high


def is_memory(model: StateSpace, own: Hashable) -> bool:
    """Whether a parameter is the share of itself that a drive keeps."""
    return (
        isinstance(own, Regressor)
        and own.effect > model.clock
        and own == Regressor.line(own.effect, own.effect, 1)
    )
