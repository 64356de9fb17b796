"""Tells a faulty sensor from a changed process.

What a process does, its effects follow. What a sensor only says, they do not.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from elsewise.diagnosis.evidence import Evidence
from elsewise.diagnosis.residuals import Cells, Readings

Kind = Literal["sensor", "process", "controller", "none"]
# In deviance. A sensor is only blamed if that explains this much more.
_CLEARLY = 12.0
_JUDGED_ROWS, _LEAST_ROWS, _NUDGE = 200, 20, 0.1
# A sensor's noise enters one row's residual, and the next with the other sign.
_ECHO = -0.25


def without_sensor(evidence: Evidence, state: int, onset: int, steps: int) -> Cells:
    """Return the residuals if, from the `onset`, the state is what its mechanism makes it."""
    readings, onset = evidence.readings, max(onset, 1)
    found = evidence.raw.copy()
    found[onset : onset + steps] += readings.since(onset, steps, state) - readings.since(
        onset, steps
    )
    return found


def kind_of(evidence: Evidence, variable: int, onset: int) -> Kind:
    readings, system = evidence.readings, evidence.readings.system
    scale, n = system.scaling.variables[variable], system.scaling.n_states
    if variable >= n:
        return "controller"
    if scale.constant or scale.levels or scale.on_off:
        return "process"
    if evidence.stuck(variable):
        return "sensor"
    onset = max(onset, 1)
    if (steps := min(_JUDGED_ROWS, len(readings.values) - onset)) < 1:
        return "process"
    rows, children = slice(onset, onset + steps), np.flatnonzero(system.graph.used[variable])
    children = children[children != variable]
    unsensed = without_sensor(evidence, variable, onset, steps)
    seen, freed = (evidence.whitened(own)[rows] for own in (evidence.raw, unsensed))
    relief = np.sum(seen[:, children] ** 2 - freed[:, children] ** 2)
    # Without any sensor's noise the children do a little better, so they must have been off too.
    if relief > _CLEARLY and evidence.deviates[rows, children].max() > evidence.threshold:
        return "sensor"
    # A sensor's fault would have shown at once.
    if evidence.slow_onset(variable) is not None:
        return "process"
    # A step in the reading leaves its own trace in the residuals, and a step in a load another.
    values = readings.episodes.values.copy()
    values[onset:, variable] += _NUDGE * scale.scale
    biased = Readings(system, replace(readings.episodes, values=values))
    trace = biased.since(onset, steps) - readings.since(onset, steps)
    trace = np.nan_to_num(trace / evidence.norm.spread[0, 0])[:, [variable, *children]]
    own, near = seen[:, variable], seen[:, [variable, *children]]
    as_bias = np.sum(trace * near) ** 2 / (np.sum(trace**2) + 1e-300)
    noise, shifted = max(own.var(), 1), steps * own.mean() ** 2
    if as_bias - shifted > _CLEARLY and as_bias > 0.5 * (own @ own - steps):
        return "sensor"
    centred = own - own.mean()
    noisier = (
        steps >= _LEAST_ROWS and relief > -_CLEARLY and steps * (noise - 1) > max(shifted, steps)
    )
    return (
        "sensor"
        if noisier and centred[1:] @ centred[:-1] < _ECHO * centred @ centred
        else "process"
    )
