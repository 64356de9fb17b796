"""What a physics lesson asks of a track: its period, or its acceleration."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import optimize, signal

from elsewise.core.tracks import Regularity

Series = Float[np.ndarray, " row"]
# The share of a coordinate's spread that a parabola, or a fading sine, may leave.
_PARABOLA, _SINE = 0.02, 0.25
_LEAST_ROWS, _LEAST_CYCLES, _MOST_ROWS = 6, 2, 5000


def regularities(
    times: Series,
    table: Float[np.ndarray, "row column"],
    names: Sequence[str],
    units: Sequence[str],
) -> list[Regularity]:
    """`times` are the seconds of one clip."""
    found = []
    for series, name, unit in zip(table[:_MOST_ROWS].T, names, units, strict=True):
        seen = np.isfinite(series)
        if seen.sum() < _LEAST_ROWS or not np.ptp(series[seen]):
            continue
        own = times[:_MOST_ROWS][seen], series[seen]
        if steady := _acceleration(*own):
            found.append(Regularity(name=name, kind="acceleration", unit=f"{unit}/s²", **steady))
        elif swing := _period(*own):
            found.append(Regularity(name=name, kind="period", unit="s", **swing))
    return found


def _acceleration(times: Series, series: Series) -> dict[str, float] | None:
    centred = times - times.mean()
    weights, covariance = np.polyfit(centred, series, 2, cov=True)
    left = np.std(series - np.polyval(weights, centred))
    # It is measured against the bend, which a fast start would dwarf.
    if left > _PARABOLA * np.std(weights[0] * centred**2):
        return None
    return {"value": 2 * weights[0], "error": 2 * covariance[0, 0] ** 0.5}


def _period(times: Series, series: Series) -> dict[str, float] | None:
    progress, series = (times - times[0]) / np.ptp(times), (series - series.mean()) / series.std()

    def misfit(numbers: np.ndarray) -> Series:
        wave = np.exp((2j * np.pi * numbers[0] - numbers[1]) * progress)
        design = np.column_stack([wave.real, wave.imag, np.ones(len(wave))])
        return design @ np.linalg.lstsq(design, series, rcond=None)[0] - series

    even = np.interp(np.linspace(0, 1, len(series)), progress, series)
    cycles, power = signal.periodogram(even, len(even) - 1, nfft=8 * len(even))
    # The fit would creep towards no cycles at all.
    if (guess := cycles[power.argmax()]) < 0.75 * _LEAST_CYCLES:
        return None
    fit = optimize.least_squares(misfit, [guess, 0], bounds=([0, -20], [np.inf, 20]))
    if not _LEAST_CYCLES < fit.x[0] < len(series) / _LEAST_ROWS or fit.fun.std() > _SINE:
        return None
    # The misfit is smooth, so each half cycle counts as one reading.
    error = fit.fun.std() / (np.pi * np.sqrt(fit.x[0] / 3)) / fit.x[0]
    return {"value": np.ptp(times) / fit.x[0], "error": np.ptp(times) / fit.x[0] * error}
