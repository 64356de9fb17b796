"""Whether anything but its own feedback moved a controller's output, enough to show the plant.

Where nothing did, the law is an exact relation between the columns. Any multiple of it can be
added to the plant's equation without changing one prediction.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from elsewise.core.controllers import EXACT, Excitation, InputRole
from elsewise.feedback.laws import Law
from elsewise.feedback.sample import Sample
from elsewise.statespace.filters import leaky_sums

# The past is summed in blocks that end at these lags.
_EDGES = np.unique(np.round(2 ** np.arange(0, 8.1, 0.5)).astype(int))
# Under this share of the output's moves, what the law leaves is the error of its gains.
_ERROR = 3e-3
_SLOWLY, _FINE_LAGS = 0.99, 12
_SHARE, _LEAST_HOLD, _MOST_HOLD = 0.01, 20, 500


def excitation_of(
    sample: Sample, law: Law, roles: Sequence[InputRole], names: Sequence[str]
) -> Excitation:
    inputs = list(zip(law.inputs, roles, strict=True))
    outside = np.array([role in ("setpoint", "added") for _, role in inputs])
    parts = law.parts(sample) * (law.hysteresis is None)
    free = sample.values[law.output] - parts[~outside].sum(axis=0)
    if law.units is not None:
        read = sample.values[law.inputs][:, sample.back(law.delays[0])]
        free = free - law.units[:, -1] @ np.tanh(law.units[:, :-2] @ read + law.units[:, -2, None])
    left, seen = free - parts[outside].sum(axis=0), sample.complete([law.output, *law.inputs], 4)
    if law.integrates:
        # Dither is added after the integral, and a block of its changes would hold little of it.
        keep = _SLOWLY * (law.explained < EXACT)
        free = leaky_sums(_within(free - free[sample.back(1)], seen)[None], keep, sample.age)[0]
    left = (left - left[sample.back(1)])[sample.free(law.output) & seen]
    moves = float(sample.changes[law.output].std())
    known = [own for own, role in inputs if role in ("measured", "feedforward")]
    measured = [own for own, role in inputs if role == "measured"]
    # What the law missed of the feedback, such as a filter, is no excitation.
    lags = range(min(_FINE_LAGS, len(free) // (20 * len(known))) + 1)
    past = np.vstack([np.ones(len(free)), *(sample.values[known][:, sample.back(k)] for k in lags)])
    past, free = past * seen, free * seen
    free = free - np.linalg.lstsq(past @ past.T, past @ free, rcond=1e-12)[0] @ past
    instruments = [names[own] for own, role in inputs if role in ("setpoint", "added")]
    found = {
        "its switching": law.hysteresis is not None,
        "dither": len(left) and left.std() > 0.1 * moves,
        "manual spells": sample.by_hand(law.output).mean() > _SHARE,
        "saturation": law.hysteresis is None and sample.saturated(law.output).mean() > _SHARE,
    }
    hold = max(_memory(sample, own) for own in (law.output, *measured))
    return Excitation(
        instruments=(*instruments, *(name for name, there in found.items() if there)),
        evidence=_evidence(sample, free, _ERROR * moves, known, measured),
        size=float(f"{2 * sample.scale[law.output]:.1g}"),
        hold=int(float(f"{np.clip(hold, _LEAST_HOLD, _MOST_HOLD):.1g}")),
    )


def _within(series: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Centre a series. What a gap makes of a law is no excitation, so it is zero there."""
    return (series - series @ seen / max(seen.sum(), 1)) * seen


def _evidence(
    sample: Sample, free: np.ndarray, error: float, known: Sequence[int], measured: Sequence[int]
) -> float:
    """Return the most deviance that the free signal's past saves in any measurement."""
    edges = _EDGES[max(np.median(sample.age), 2) >= _EDGES]
    edges = edges[: max(2, len(free) // (10 * len(known) + 10))]
    rows = sample.age > 3
    blocks = [_blocks(sample, own, edges)[:, rows] for own in (*sample.values[known], free)]
    table = np.vstack([np.ones(rows.sum()), *blocks, sample.values[measured][:, rows]])
    gram, count = table @ table.T, int(rows.sum())
    base, full = 1 + len(known) * len(edges), len(table) - len(measured)
    ridge = np.r_[np.full(base, 1e-10), error**2 * np.diff(edges, prepend=0) ** 2 + 1e-10] * count

    def left(size: int) -> np.ndarray:
        own = gram[:size, full:]
        weights = np.linalg.solve(gram[:size, :size] + np.diag(ridge[:size]), own)
        return (gram.diagonal()[full:] - np.sum(own * weights, axis=0)).clip(1e-9 * count)

    return float(max(count * np.log(left(base) / left(full)).max() - len(edges), 0))


def _blocks(
    sample: Sample, series: np.ndarray, edges: np.ndarray
) -> Float[np.ndarray, "block row"]:
    sums = np.r_[0, np.cumsum(series)]
    return -np.diff(np.array([sums[sample.back(lag)] for lag in (0, *edges)]), axis=0)


def _memory(sample: Sample, variable: int) -> int:
    """Return the rows after which a column has forgotten most of itself."""
    own, lag = sample.values[variable], 1
    while lag < _MOST_HOLD and np.mean(own * own[sample.back(lag)]) > 0.4 * np.mean(own**2):
        lag *= 2
    return lag
