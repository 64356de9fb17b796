"""What an engineer reads off a step response, with time in rows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Steps = Float[np.ndarray, " step"]
# Shares of the response's largest size.
_SETTLED, _NEAR, _EARLY, _NOTHING = 0.002, 0.02, 0.25, 1e-9
_RAMP_ROWS, _SWING_ROWS, _GONE = 1000, 4000, 30
_LEAST_SHOWN, _RAMP_SHOWN, _TAIL_ORDER = 20, 100, 4


class Traits(NamedTuple):
    """Each is None where the response has none."""

    gain: float | None = None
    dead_time: float | None = None
    # From the dead time to 63% of the gain.
    time_constant: float | None = None
    # What an integrator adds in each row.
    ramp: float | None = None
    shown_steps: int = _RAMP_SHOWN


def _has_settled(response: Steps, share: float = _SETTLED) -> bool:
    return bool(np.ptp(response[-len(response) // 4 :]) <= share * abs(response).max() + 1e-12)


def is_plain(response: Steps) -> bool:
    """Whether a standardised response has settled, ramps, has run away or will swing for ever."""
    rates = np.diff(response[-len(response) // 4 :])
    ramps = len(response) > _RAMP_ROWS and np.ptp(rates) < 0.01 * abs(rates[-1])
    swings = len(response) > _SWING_ROWS and rates.min() < 0 < rates.max()
    return bool(
        _has_settled(response, _SETTLED / 2) or abs(response[-1]) > _GONE or ramps or swings
    )


def traits_of(response: Steps) -> Traits:
    peak, gain = abs(response).max(), float(response[-1])
    if peak < _NOTHING:
        return Traits(0.0, shown_steps=_LEAST_SHOWN)
    if not _has_settled(response):
        first = int(np.argmax(abs(response) > _NOTHING * peak))
        shown, rates = first + _RAMP_SHOWN, np.diff(response[-len(response) // 4 :])
        steady = np.ptp(rates) < 0.1 * abs(rates[-1])
        return Traits(
            None, _dead_time(response[:shown]), None, float(rates[-1]) if steady else None, shown
        )
    away = np.flatnonzero(abs(response - gain) > _NEAR * peak)
    shown = max(_LEAST_SHOWN, int(1.3 * away.max(initial=0)))
    dead_time = _dead_time(response)
    if abs(gain) < _NEAR * peak:
        return Traits(gain, dead_time, shown_steps=shown)
    shares, level = response / gain, 1 - np.exp(-1)
    row = int(np.argmax(shares >= level))
    crossing = row - (shares[row] - level) / (shares[row] - shares[row - 1]) if row else 0.0
    return Traits(gain, dead_time, max(0.0, float(crossing - dead_time)), None, shown)


def _dead_time(response: Steps) -> float:
    """Return the last row before the rise. Zeros say it, and else the early rise is traced back."""
    sizes = abs(response) / abs(response).max()
    first, stop = int(np.argmax(sizes > _NOTHING)), int(np.argmax(sizes > _EARLY)) + 1
    if first > 1 or stop - first < 4:
        return float(max(first - 1, 0))

    def misfit(start: int) -> float:
        since = (np.arange(stop) - start).clip(0)[:, None] / stop
        powers = since ** np.arange(1, min(4, stop - start - 1))
        left = response[:stop] - powers @ np.linalg.lstsq(powers, response[:stop])[0]
        return float(left @ left)

    return float(min(range(stop - 2), key=misfit))


def spectrum(response: Steps, turns: Float[np.ndarray, " frequency"]) -> np.ndarray:
    """Return the frequency response at so many `turns` a row.

    The impulse response goes on as a recursion fitted to its end, whose sum has a closed form. So
    it holds for an integrator and an unstable plant too.
    """
    impulse, delay = np.diff(response, prepend=0), np.exp(-2j * np.pi * turns)
    tail = np.lib.stride_tricks.sliding_window_view(impulse[-len(impulse) // 3 :], _TAIL_ORDER + 1)
    recursion = np.r_[1, -np.linalg.lstsq(tail[:, -2::-1], tail[:, -1], rcond=1e-7)[0]]
    numerator = np.convolve(impulse, recursion)[: len(impulse)]
    return np.polyval(numerator[::-1], delay) / np.polyval(recursion[::-1], delay)
