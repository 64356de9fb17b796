"""Quick tests of whether regressions on the last few readings have told the whole story.

Sensor noise shows as errors that undo the one before, or as a need for older readings.
"""

from collections.abc import Iterable
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

from elsewise.core.channels import Series
from elsewise.core.graph import Graph
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.evidence import log_tail, winsorise
from elsewise.graph.features import CLIP
from elsewise.graph.regression import orthonormal
from elsewise.statespace.clock import on_ticks
from elsewise.statespace.filters import filtered, leaky_sums
from elsewise.statespace.vocabulary import Vocabulary

Columns = Float[np.ndarray, "column row"]

_OLDER, _MEMORIES, _MOST_CURVED = 4, (0.95, 0.99), 6
_CHANCE, _FAINT, _LEAST_SHARE, _LEAST_ROWS = 2e-3, 0.02, 0.004, 40
# States with less than this multiple of the least noise that the tests assume have none.
_QUIET = 1.0
# Of many states, a few may need older readings without any harm to the graph.
_MANY, _SOME = 12, 0.2
_UNDONE = (0.07, 0.13, 0.2, 0.3, 0.45, 0.6, 0.8)


class Signs(NamedTuple):
    # Of sensor noise, a dead time, a slow mode or the clock.
    hidden: bool
    # Of anything but linear equations with even noise.
    curved: bool
    # Of a dead time or a cycle, which is hidden too.
    echo: bool = False


def find_signs(vocabulary: Vocabulary, tests: EdgeTests, graph: Graph) -> Signs:
    scaling, n = vocabulary.scaling, vocabulary.scaling.n_states
    series = Series(scaling, vocabulary.log.filled[0], vocabulary.log.age + 1)
    states = np.flatnonzero(tests.distinct[:n] & (tests.noise_level > _QUIET)).tolist()
    found = [_of_state(state, series, vocabulary, tests, graph) for state in states]
    count = sum(own.hidden for own in found)
    hidden = count > _SOME * n * (n > _MANY) or any(own.echo for own in found)
    return Signs(hidden, bool(count) or any(tests.curved) or any(own.curved for own in found))


def _of_state(
    state: int, series: Series, vocabulary: Vocabulary, tests: EdgeTests, graph: Graph
) -> Signs:
    log, owner, n = vocabulary.log, series.scaling.owner, series.scaling.n_states

    def at(variables: Iterable[int], lag: int) -> Columns:
        return series.channels.T[np.isin(owner, [*variables])][:, log.back(lag)]

    parents = np.flatnonzero(graph.selected[:, state] & graph.across[:, state]).tolist()
    lags = graph.lag[parents, state].tolist()
    bent = [own.clip(-CLIP, CLIP) for k, lag in tests.curved[state] for own in at([k], lag)][
        :_MOST_CURVED
    ]
    sparse = [np.ones(len(log)), at([state], 1), *map(at, zip(parents), lags), *bent]
    sparse += [
        *(own**3 for own in bent),
        *(a * b for a, b in combinations_with_replacement(bent, 2)),
    ]
    latest, prompt = at(owner, 1), at(np.flatnonzero(vocabulary.at_once), 0)
    base = np.vstack([*sparse, latest, prompt, at(parents, 2), at(parents, 3), at([state], 2)])
    complete = np.asarray(log.seen.all(axis=1))
    usable = np.all([complete[log.back(lag)] for lag in range(_OLDER + 1)], axis=0)
    rows = np.flatnonzero(usable & (log.age >= max([_OLDER, *lags])))
    if len(rows) < _LEAST_ROWS + 2 * len(base):
        return Signs(False, True)
    axes, response = orthonormal(base[:, rows]), series.responses(rows)[:, state]
    left, bar = winsorise(response - (axes @ response) @ axes), np.log(_CHANCE / n)
    driving = at([state, *parents, *owner[owner >= n]], 1)
    older = np.vstack([at([state], lag) for lag in range(3, _OLDER + 1)])
    slow = np.vstack([leaky_sums(driving, keep, log.age) * (1 - keep) for keep in _MEMORIES])
    spread = np.zeros(len(log))
    spread[rows] = left / (np.linalg.norm(left) + 1e-300)
    hidden = (
        _explains(older[:, rows], axes, left, bar)
        # A slow state wanders by itself, which makes chance trends larger than the tests expect.
        or _explains(slow[:, rows], axes, left, 1.5 * bar)
        or _explains(np.vstack([log.clock, log.clock**2])[:, rows], axes, left, 1.5 * bar)
        or _blurred(np.vstack(sparse)[:, rows], at([state], 2)[:, rows], response, bar)
    )
    echo = _echoes(spread, series.channels.T, vocabulary, bar)
    sizes = np.abs(left) - np.abs(left).mean()
    uneven = _explains(np.abs(latest[:, rows]), orthonormal(base[:1, rows]), sizes, bar)
    # A bend too slight for the graph's tests can still matter where a change takes the state.
    inputs = np.vstack([at([state], 1), *map(at, zip(parents), lags)])[:, rows].clip(-CLIP, CLIP)
    faint = np.log(_FAINT / (2 * n * len(inputs)))
    bends = (_explains(own[None] ** power, axes, left, faint) for own in inputs for power in (2, 3))
    return Signs(hidden, uneven or any(bends), echo)


def _blurred(columns: Columns, second: Columns, response: np.ndarray, bar: float) -> bool:
    """Say whether errors that undo the one before fit better, and no worse than a second lag."""

    def deviance(own: Columns, undone: float) -> float:
        white = filtered(np.array([1, -undone]), np.vstack([own, response]))
        axes = orthonormal(white[:-1])
        return len(response) * np.log(np.sum((white[-1] - (axes @ white[-1]) @ axes) ** 2) + 1e-300)

    best = min(deviance(columns, undone) for undone in _UNDONE)
    gain = deviance(columns, 0) - best
    clear = gain > _LEAST_SHARE * len(response) and log_tail(gain, 1) < bar
    return bool(clear and best < deviance(np.vstack([columns, second]), 0) + 3)


def _explains(block: Columns, axes: Columns, left: np.ndarray, bar: float) -> bool:
    """Say whether a block explains a real part of what the `axes` have `left`."""
    new = orthonormal(block - (block @ axes.T) @ axes)
    gain = np.sum((new @ left) ** 2)
    # Where noise swells with the signals, chance gains more.
    chance = max(np.mean(left**2), np.sum(new**2 @ left**2) / max(len(new), 1), 1e-300)
    return bool(gain > _LEAST_SHARE * (left @ left) and log_tail(gain / chance, len(new)) < bar)


def _echoes(left: np.ndarray, channels: Columns, vocabulary: Vocabulary, bar: float) -> bool:
    """Look for a cycle, and for any channel's surprises at a dead time. `left` has length 1."""
    log, count = vocabulary.log, np.count_nonzero(left)
    power = np.abs(fft.rfft(ticks := on_ticks(log, left)[0], 2 * len(ticks))) ** 2
    if power.max() > max(np.log(len(power)) - bar, _LEAST_SHARE * count / 2):
        return True
    earlier = channels[:, log.back(1)]
    keep = np.sum(channels * earlier, axis=1) / (np.sum(earlier**2, axis=1) + 1e-300)
    fresh = (channels - keep[:, None] * earlier) * (log.age > 0)
    length = fft.next_fast_len(len(log) + vocabulary.max_lag + 1, real=True)

    def sums(one: np.ndarray, other: Columns) -> Columns:
        products = fft.rfft(one, length) * fft.rfft(other, length).conj()
        return fft.irfft(products, length)[:, _OLDER : vocabulary.max_lag + 1]

    chance = np.maximum(sums(left**2, fresh**2), np.mean(fresh**2, axis=1, keepdims=True))
    gains = sums(left, fresh) ** 2 / (chance + 1e-300)
    best = gains.max(initial=0)
    return bool(best > _LEAST_SHARE * count and log_tail(best, 1) < bar - np.log(gains.size))
