"""The usual ways to identify a plant inside its loop. Each is told which column is what."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from scipy.optimize import least_squares
from scipy.signal import lfilter

Series = Float[np.ndarray, " row"]
# Takes a measurement, the actuators and the setpoints that move. Returns the impulse responses.
Identifier = Callable[[Series, Sequence[Series], Sequence[Series]], list[Series] | None]

_STEPS, _SETTLED, _TAPS = 400, 300, 400
_ARX_LAGS, _DELAYS = (30, 70, 150), (1, 4, 9, 16, 25, 36, 49, 62)
_VECTOR_LAGS = (1, 2, 4, 8, 16, 32, 64)
_IMPULSE = np.eye(_STEPS)[0]


def _lagged(series: Sequence[Series], lags: Sequence[int]) -> Float[np.ndarray, "row column"]:
    return np.stack([np.roll(own, lag) for own in series for lag in lags], axis=1)


def _least_squares(columns: np.ndarray, target: Series) -> np.ndarray:
    return np.linalg.lstsq(columns.T @ columns, columns.T @ target, rcond=1e-13)[0]


def long_arx(y: Series, inputs: Sequence[Series], setpoints: Sequence[Series]) -> list[Series]:
    """Its length has the least one-step error on the last quarter."""

    def fit(lags: int, stop: int) -> tuple[float, np.ndarray]:
        columns = np.c_[_lagged([y, *inputs], range(1, lags + 1)), np.ones(len(y))]
        weights = _least_squares(columns[lags:stop], y[lags:stop])
        return np.sum((y - columns @ weights)[stop:] ** 2), weights[:-1].reshape(-1, lags)

    own, *others = fit(min(_ARX_LAGS, key=lambda n: fit(n, len(y) * 3 // 4)[0]), len(y))[1]
    return [lfilter(np.r_[0, taps], np.r_[1, -own], _IMPULSE) for taps in others]


def vector_arx(
    states: Float[np.ndarray, "row state"], inputs: Float[np.ndarray, "row input"]
) -> Float[np.ndarray, "step state input"]:
    """All states on all columns. Its lags and ridge have the least error on the last quarter."""
    both, n = np.hstack([states, inputs]), states.shape[1]
    scale = both.std(axis=0) + 1e-12
    both, split, fits = (both - both.mean(axis=0)) / scale, len(both) * 3 // 4, []
    for lags in (own for own in _VECTOR_LAGS if own * len(scale) < split / 3):
        columns = np.hstack([np.roll(both, lag, axis=0) for lag in range(1, lags + 1)])
        early, late = (
            (columns[own].T @ columns[own], columns[own].T @ both[own, :n])
            for own in (slice(lags, split), slice(split, None))
        )
        for ridge in 10.0 ** np.arange(-5, 2):
            penalty = ridge * np.eye(columns.shape[1])
            left = both[split:, :n] - columns[split:] @ np.linalg.solve(
                early[0] + penalty, early[1]
            )
            weights = np.linalg.solve(early[0] + late[0] + penalty, early[1] + late[1])
            fits.append((np.log(np.mean(left**2, axis=0)).sum(), weights))
    weights = min(fits, key=lambda own: own[0])[1].T
    past, responses = np.zeros((weights.shape[1], inputs.shape[1])), []
    for step in range(_STEPS):
        responses.append(now := (weights @ past).clip(-1e12, 1e12))
        past = np.vstack([now, np.eye(inputs.shape[1]) * (not step), past[: -len(scale)]])
    return np.array(responses) * scale[:n, None] / scale[n:]


def box_jenkins(y: Series, inputs: Sequence[Series], setpoints: Sequence[Series]) -> list[Series]:
    """A prediction-error fit, with dead times and one or two poles chosen by BIC.

    Its predictor diverges for an unstable plant, so the form whose noise shares the plant's poles
    is tried too.
    """
    y, inputs = y - y.mean(), [own - own.mean() for own in inputs]

    def fit(delays: Sequence[int], order: int, shared: bool, start: np.ndarray | None) -> tuple:
        late = np.array([np.roll(own, lag) for own, lag in zip(inputs, delays, strict=True)])

        def errors(numbers: np.ndarray) -> Series:
            poles, gains, c, d, level = np.split(numbers, np.cumsum([order, len(late), 3, 2]))
            own = np.r_[1, poles]
            left = (
                lfilter(own, 1, y) - gains @ late if shared else y - lfilter([1], own, gains @ late)
            )
            found = lfilter(np.r_[1, d], np.r_[1, c], left - level)[_SETTLED:]
            return np.nan_to_num(found, nan=1e6).clip(-1e6, 1e6)

        if start is None:
            poles, gain = np.poly([0.96, 0.8][:order]), [0.03, 0.006][order - 1]
            c = np.poly([0.9, 0.9, 0.7 * (order - 1)] if shared else [0.9, 0, 0])[1:]
            start = np.r_[poles[1:], np.full(len(late), gain), c, -0.99, 0, 0]
        with np.errstate(all="ignore"):
            found = least_squares(errors, start, method="lm", ftol=1e-5, max_nfev=30 * len(start))
        return len(y) * np.log(found.cost) + np.log(len(y)) * order, found.x, list(delays), order

    def search(order: int, shared: bool) -> tuple:
        best = fit([1] * len(inputs), order, shared, None)
        for k in [*range(len(inputs))] * min(2, len(inputs)):

            def at(lag: int, start: np.ndarray | None, k: int = k, lags: list = best[2]) -> tuple:
                return fit([*lags[:k], lag, *lags[k + 1 :]], order, shared, start)

            best = min(best, *(at(lag, None) for lag in _DELAYS), key=lambda own: own[0])
            for step in 4, 2, 1, 1:
                beside = [at(max(1, best[2][k] + own), best[1]) for own in (-step, step)]
                best = min(best, *beside, key=lambda own: own[0])
        return best

    forms = (search(order, shared) for order in (1, 2) for shared in (False, True))
    _, numbers, delays, order = min(forms, key=lambda own: own[0])
    return [
        lfilter(np.r_[np.zeros(lag), gain], np.r_[1, numbers[:order]], _IMPULSE)
        for lag, gain in zip(delays, numbers[order:], strict=False)
    ]


def two_stage(
    y: Series, inputs: Sequence[Series], setpoints: Sequence[Series]
) -> list[Series] | None:
    """Project the actuators on the setpoints, and fit the open-loop problem that this leaves."""
    if not setpoints:
        return None
    setpoints = [own - own.mean() for own in setpoints]
    columns = np.c_[_lagged(setpoints, range(_TAPS)), np.ones(len(y))][_TAPS:]
    clean = [columns @ _least_squares(columns, own[_TAPS:]) for own in inputs]
    return box_jenkins(y[_TAPS:], clean, ())
