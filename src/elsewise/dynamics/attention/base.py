"""What the attention heads read, and the linear law whose remainder they predict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from elsewise.core.channels import Scaling, Series

# The variables of each object, in the same order for all.
Objects = Sequence[Sequence[int]]

_FITTED_ROWS, _CHUNK = 50_000, 20_000
# The law takes an input only if that halves the squared error. Weaker ones are left to pruning.
_CLEAR = 0.5
# A change that the law gives to within this share of its size has no noise of its own.
_EXACT = 1e-3
_MARGIN = 0.1
# A glitch past this many standard deviations would overflow single precision.
_FAR = 1e6


@dataclass(frozen=True, eq=False)
class Transitions:
    """Every row of recordings as inputs and responses. Both are zero on an unusable row."""

    inputs: Float[Tensor, "input row"]
    responses: Float[Tensor, "free row"]
    usable: Bool[np.ndarray, " row"]


@dataclass(frozen=True, eq=False)
class LinearBase:
    """change = coefficients @ inputs + intercept + follows @ (unit * response)

    Only *free* states have a response. The others follow exactly, as a position may its velocity.
    """

    scaling: Scaling
    # Slot -1 is the predicted row. A state's older lags enter as changes between neighbours.
    taps: Float[Tensor, "input slot channel"]
    offset: Float[Tensor, " input"]
    cause: Int[Tensor, " input"]
    lag: Int[Tensor, " input"]
    # Past the recorded range the heads level off, and only the linear parts go on.
    bounds: Float[Tensor, "2 input 1"]
    coefficients: Float[Tensor, "state input"]
    intercept: Float[Tensor, " state"]
    free: Int[Tensor, " free"]
    unit: Float[Tensor, " free"]
    follows: Float[Tensor, "state free"]

    @property
    def max_lag(self) -> int:
        return self.taps.shape[1] - 1

    def inputs(self, rows: Float[Tensor, "batch slot_and_one variable"]) -> Tensor:
        """Return (batch, input) for the last of `rows`, whose states are not read."""
        return _channels(self.scaling, rows).flatten(1) @ self.taps.flatten(1).T + self.offset

    def transitions(self, series: Series) -> Transitions:
        n_rows, rows = len(series.values), series.rows_after(self.max_lag)
        inputs, responses = torch.zeros(len(self.taps), n_rows), torch.zeros(len(self.free), n_rows)
        for first in range(0, len(rows), _CHUNK):
            chunk = rows[first : first + _CHUNK]
            seen = self.inputs(_windows(series, chunk, self.max_lag))
            left = (
                torch.as_tensor(_changes(series, chunk))
                - seen @ self.coefficients.T
                - self.intercept
            )
            inputs[:, chunk] = seen.T.clamp(-_FAR, _FAR).float()
            responses[:, chunk] = (left[:, self.free] / self.unit).T.clamp(-_FAR, _FAR).float()
        return Transitions(inputs, responses, np.isin(np.arange(n_rows), rows))


def fit_base(
    series: Series,
    rows: Int[np.ndarray, " sample"],
    lags: Sequence[tuple[int, int]],
    objects: Objects,
    forbidden: Bool[np.ndarray, "variable state"],
) -> LinearBase:
    """Fit a base that reads each (variable, lag) of `lags`."""
    scaling, n_states = series.scaling, series.scaling.n_states
    taps, cause, lag = _taps(scaling, lags)
    rows = np.intersect1d(rows, series.rows_after(int(lag.max())))
    rows = rows[:: int(np.ceil(len(rows) / _FITTED_ROWS))]
    window = _channels(scaling, _windows(series, rows, int(lag.max()))).numpy()
    seen = window.reshape(len(rows), -1) @ taps.reshape(len(taps), -1).T
    # Objects are compared with each other, so they need the same origin and units.
    origin = np.where(lag == 1, scaling.centre[cause], 0) / scaling.scale[cause]
    kinds = _kinds(cause, lag, objects)
    centre = _pooled(seen.mean(axis=0) + origin, scaling.scale[cause], kinds) - origin
    size = _pooled(seen.std(axis=0), scaling.scale[cause], kinds).clip(1e-9)
    seen = (seen - centre) / size

    coefficients, follows, free, unit = _fit_coefficients(
        seen, _changes(series, rows), ~forbidden[cause]
    )
    unit = _pooled(unit, scaling.scale[free], _kinds(free, 0 * free, objects))
    margin = _MARGIN * np.ptp(seen, axis=0)
    arrays = {
        "taps": taps / size[:, None, None],
        "offset": -centre / size,
        "cause": cause,
        "lag": lag,
        "bounds": np.stack([seen.min(axis=0) - margin, seen.max(axis=0) + margin])[..., None],
        "coefficients": coefficients[:, :-1],
        "intercept": coefficients[:, -1],
        "free": free,
        "unit": unit,
        "follows": follows[:n_states],
    }
    return LinearBase(scaling, **{name: torch.tensor(array) for name, array in arrays.items()})


def _taps(scaling: Scaling, lags: Sequence[tuple[int, int]]) -> tuple[np.ndarray, ...]:
    owner = scaling.owner
    places = [(c, lag) for v, lag in sorted(set(lags)) for c in np.flatnonzero(owner == v)]
    channel, lag = np.array(places).T
    taps = np.zeros((len(places), lag.max() + 1, len(owner)))
    taps[np.arange(len(places)), -1 - lag, channel] = 1
    older = np.flatnonzero((lag > 1) & (owner[channel] < scaling.n_states))
    taps[older, -lag[older], channel[older]] = -1
    return taps, owner[channel], lag


def _kinds(cause: np.ndarray, lag: np.ndarray, objects: Objects) -> Int[np.ndarray, " input"]:
    """Give one number to the inputs that have the same place in their objects."""
    place = {variable: -1 - slot for group in objects for slot, variable in enumerate(group)}
    keys = [
        (place.get(v, v), back, np.sum((cause[:k] == v) & (lag[:k] == back)))
        for k, (v, back) in enumerate(zip(cause, lag, strict=True))
    ]
    return np.array([keys.index(key) for key in keys], dtype=int)


def _pooled(values: np.ndarray, scale: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Average standardised values within each kind, in the user's units."""
    return np.bincount(kinds, values * scale)[kinds] / np.bincount(kinds)[kinds] / scale


def _fit_coefficients(
    seen: Float[np.ndarray, "sample input"],
    changes: Float[np.ndarray, "sample state"],
    allowed: Bool[np.ndarray, "input state"],
) -> tuple[np.ndarray, ...]:
    """Return the coefficients, intercept last; `follows`; the free states; and their units."""
    n_inputs, n_states = allowed.shape
    table = np.hstack([seen, changes])
    mean, moments = table.mean(axis=0), np.atleast_2d(np.cov(table.T, ddof=0))
    coefficients, follows = np.zeros((n_states, n_inputs + 1)), np.zeros((n_states, n_states))
    units: dict[int, float] = {}
    # The roughest first, so that a position follows its velocity and not the reverse.
    for state in np.argsort(-changes.std(axis=0), kind="stable").tolist():
        target, offered = n_inputs + state, np.flatnonzero(allowed[:, state]).tolist()
        least = _EXACT**2 * moments[target, target] + 1e-20
        weights, error = _forward(moments, target, offered, least)
        if error > least:
            leaders = [n_inputs + k for k in units if (allowed[:, k] <= allowed[:, state]).all()]
            joint, left = _forward(moments, target, offered + leaders, least, gain=0.9)
            if left <= least:
                weights = joint
            else:
                units[state], follows[state, state] = error**0.5, 1
        coefficients[state] = np.append(weights[:n_inputs], mean[target] - weights @ mean)
        coefficients[state] += weights[n_inputs:] @ coefficients
        follows[state] += weights[n_inputs:]
    free = np.array(sorted(units), dtype=int)
    return coefficients, follows[:, free], free, np.array([units[state] for state in free])


def _forward(
    moments: np.ndarray, target: int, offered: list[int], least: float, gain: float = _CLEAR
) -> tuple[np.ndarray, float]:
    """Add regressors while each cuts the error to `gain` of what it was, then drop idle ones."""

    def solve(columns: list[int]) -> tuple[np.ndarray, float]:
        weights = np.zeros(len(moments))
        block = moments[np.ix_(columns, columns)]
        weights[columns] = np.linalg.lstsq(block, moments[columns, target])[0]
        return weights, max(moments[target, target] - weights @ moments[target], 0)

    chosen: list[int] = []
    left = moments.copy()
    while offered and left[target, target] > least:
        gains = left[target, offered] ** 2 / (left[offered, offered] + 1e-12)
        if gains.max() < (1 - gain) * left[target, target]:
            break
        chosen.append(offered[gains.argmax()])
        left -= np.outer(left[chosen[-1]], left[chosen[-1]]) / left[chosen[-1], chosen[-1]]
    enough = max(least, 1.01 * solve(chosen)[1])
    for column in list(chosen):
        if solve(others := [c for c in chosen if c != column])[1] <= enough:
            chosen = others
    return solve(chosen)


def _windows(series: Series, rows: np.ndarray, max_lag: int) -> Tensor:
    first = rows - series.run_lengths[rows] + 1
    places = np.maximum(rows[:, None] + np.arange(-max_lag - 1, 1), first[:, None])
    return torch.as_tensor(series.values[places])


def _channels(scaling: Scaling, rows: Tensor) -> Float[Tensor, "batch slot channel"]:
    return scaling.channels(rows[:, 1:], rows[:, :-1], torch)


def _changes(series: Series, rows: np.ndarray) -> Float[np.ndarray, "sample state"]:
    return (series.values[rows] - series.values[rows - 1])[:, : series.scaling.n_states]
