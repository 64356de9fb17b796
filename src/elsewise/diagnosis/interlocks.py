"""Pairs of on/off signals that are never in some two states for long, as a clamp and its sensor.

A regression hardly sees a switch that fails to follow, since in most rows it stays as it is.
"""

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Scaling
from elsewise.diagnosis.residuals import Cells, Readings

Longest = Float[np.ndarray, "switch_and_level switch_and_level"]
_MOST_SWITCHES = 300
# A pair of states is judged if chance would have given it this many rows, in this many spells.
_LEAST_ROWS, _LEAST_SPELLS = 100, 20
# Lasting twice as long as it ever did, and these rows more, is this many deviations.
_GRACE, _TWICE, _MOST = 2, 6.0, 12.0


def switches_of(scaling: Scaling) -> list[int]:
    return [k for k, own in enumerate(scaling.variables) if own.on_off][:_MOST_SWITCHES]


def _spells(readings: Readings) -> tuple[Int[np.ndarray, "row switch"], np.ndarray]:
    """Return each switch's place among all levels, and the rows for which it has been there."""
    values = readings.values[:, switches_of(readings.system.scaling)]
    rows = np.arange(len(values))[:, None]
    moved = (np.diff(values, axis=0, prepend=np.nan) != 0) | readings.episodes.starts[:, None]
    lasted = (rows + 1 - np.maximum.accumulate(rows * moved)) * np.isfinite(values)
    return 2 * np.arange(values.shape[1]) + (values > 0), lasted


def longest_together(readings: Readings) -> Longest:
    """Return the most rows that two levels lasted together, or infinity if that says little."""
    levels, lasted = _spells(readings)
    count = 2 * levels.shape[1]
    longest, ends = (
        np.zeros((count, count)),
        (np.diff(lasted, axis=0, append=0) <= 0) & (lasted > 0),
    )
    for switch, own in enumerate(ends.T):
        together = np.minimum(lasted[own], lasted[own, switch, None])
        np.maximum.at(longest, (levels[own, switch, None], levels[own]), together)
    rows, spells = (np.bincount(levels[own], minlength=count) for own in (lasted > 0, ends))
    met = np.outer(spells, rows) / len(levels)
    known = (np.outer(rows, rows) >= _LEAST_ROWS * len(levels)) & (met + met.T >= _LEAST_SPELLS)
    return np.where(known, np.maximum(longest, longest.T), np.inf)


def interlock_deviates(longest: Longest, readings: Readings, threshold: float) -> Cells:
    """Blame each pair that lasts too long on the one of them that is in more such pairs."""
    found = np.zeros_like(readings.values)
    if not np.isfinite(longest).any():
        return found
    levels, lasted = _spells(readings)

    def broken(switch: int) -> Float[np.ndarray, "row switch"]:
        usual = longest[levels[:, switch, None], levels]
        own = _TWICE * np.minimum(lasted, lasted[:, switch, None]) / (2 * usual + _GRACE)
        return np.where(own > threshold, own.clip(max=_MOST), 0)

    switches = switches_of(readings.system.scaling)
    counts = np.column_stack([np.count_nonzero(broken(k), axis=1) for k in range(len(switches))])
    for k in np.flatnonzero(counts.any(axis=0)).tolist():
        found[:, switches[k]] = np.linalg.norm(broken(k) * (counts <= counts[:, [k]]), axis=1)
    return found
