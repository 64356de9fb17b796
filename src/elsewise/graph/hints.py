"""Asks whether the residuals of a plain fit point to hidden parameters or a drifting context.

Long lags absorb a slow hidden cause, so each state is fitted afresh, twice. The short fit reads the
last row, the delays in the graph, and a small network's curve. The long fit adds three more rows
of the state's parents, which takes out measurement noise and unseen rates. Means are tested in the
short fit's residual, and slopes (on the parents, their changes and the curve) in the long fit's.
A mean or slope that agrees between the two ends of an episode points to a parameter. One that
agrees between near rows, and much less between the ends, points to a context. Either must be
significant, and explain a share of both the residual and the state's change.

Silence proves nothing. These are missed:
- causes that act only in rare events, such as masses in collisions;
- an offset or a slow force on a state that no free control moves, as under tight feedback, and a
  slow force on a state with no noise of its own: recorded lags explain them as well;
- anything in fewer than 500 rows, or in episodes of under 16.

A context about as slow as an episode looks like a parameter, a slow unrecorded state like a
context, and a curve too hard for the network like either.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series
from elsewise.core.errors import listing
from elsewise.core.graph import Graph
from elsewise.graph.agreement import STRETCH, Columns, RowPairs, fit_curves
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.evidence import winsorise

Samples = Float[np.ndarray, " sample"]

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 500, 15_000, 200_000
_LEAST_EPISODE_ROWS = 12
_LONG_ORDER = 4
_FAR_DEVIATE, _NEAR_DEVIATE = 4.5, 3.5
# What matters: a share of the residual's variance, and of that of the state's change per step.
_SLOPE_SHARE, _MEAN_SHARE, _SHARE_OF_CHANGE = 0.05, 0.07, 0.002
# Agreement lasts if far rows keep this much of that between near ones.
_LASTING = 0.6
# A parameter that acts only in some places agrees best nearby too. Beside one, a context must
# explain this share of the change.
_BESIDE_PARAMETERS = 0.02
# The share of a drifting slope that recorded columns must leave unexplained.
_SLOPE_KEPT = 0.6
# A drifting mean counts only on top of this share of fresh noise.
_LEAST_OWN_NOISE = 0.05
# A residual this many times the variance of the innovations lacks a lag that the tests found.
_MISSING_LAG = 1.5


@dataclass(frozen=True)
class Hint:
    """The states, by position, that point to one kind of hidden cause."""

    states: tuple[int, ...] = ()
    # How many different patterns they show: a guess at the number of causes, more often too low.
    count: int = 0


@dataclass(frozen=True)
class Hints:
    parameters: Hint = Hint()
    context: Hint = Hint()


def suggest_hidden_causes(
    series: Series, evidence: EdgeTests, bounds: Int[np.ndarray, " episode_and_one"], graph: Graph
) -> Hints:
    """Return the states whose residuals suggest per-episode parameters, or a drifting context."""
    n_states, owner, channels = series.scaling.n_states, series.scaling.owner, series.channels
    is_control = np.arange(len(graph.lag))[:, None] >= n_states
    delayed = graph.selected & graph.across & ((graph.lag > 1) | is_control & (graph.lag == 0))
    rows = series.rows_after(int(graph.lag[delayed].max(initial=_LONG_ORDER)))
    rows = _thin(rows, bounds, min(_MOST_ROWS, _MOST_CELLS // n_states))
    if len(rows) < _LEAST_ROWS or not len(owner):
        return Hints()
    past = np.stack([channels[rows - lag].T for lag in range(1, _LONG_ORDER + 1)])
    responses, pairs = series.responses(rows).T, RowPairs(rows, bounds)
    changes = (series.values[rows] - series.values[rows - 1]).var(axis=0)
    delays, cubics = [], []
    for state in range(n_states):
        late = np.flatnonzero(delayed[owner, state])[:, None]
        delays.append(channels[rows - graph.lag[owner[late], state], late])
        # The network reads the last row alone, so delayed causes get a cubic.
        bent = delays[-1].clip(-3, 3)
        cubics.append(np.vstack([delays[-1], bent**2, bent * bent**2]))
    left = [_residual(np.vstack([past[0], x]), y) for x, y in zip(cubics, responses, strict=True)]
    curves = fit_curves(_standard(past[0]), _standard(np.stack(left)))
    curve_steps = np.diff(curves, prepend=0) * (np.diff(rows, prepend=-1) == 1)

    parameters, context = {}, {}
    for state in np.flatnonzero(
        evidence.distinct[:n_states] & (changes[:n_states] > 1e-12)
    ).tolist():
        parents = graph.selected[owner, state] | (owner == state)
        columns = np.vstack([curves[state], past[0], cubics[state]])
        short = winsorise(_residual(columns, responses[state]))
        history = np.vstack([columns, *past[1:, parents]])
        long = winsorise(_residual(history, responses[state]))
        if not 1e-20 < long.var() < _MISSING_LAG * winsorise(evidence.innovations[state]).var():
            continue
        steps = (past[0] - past[1])[parents]
        slopes = np.vstack(
            [curves[state], curve_steps[state], past[0, parents], steps, delays[state]]
        )
        fixed, drifting = _judge(short, long, slopes, history, pairs, changes[state])
        if fixed and len(pairs.parts) > 1:
            parameters[state] = fixed
        if drifting:
            context[state] = drifting
    if parameters:
        context = {state: sign for state, sign in context.items() if sign.size > _BESIDE_PARAMETERS}
    return Hints(_hint(parameters, pairs.parts[:, 0]), _hint(context, pairs.stretches))


def describe_hints(hints: Hints, states: Sequence[str]) -> tuple[str, ...]:
    """Word each kind of hidden cause that is suggested as one sentence, with its remedy."""
    kinds = (
        (hints.parameters, "differs between episodes", "parameters"),
        (hints.context, "drifts over time", "context"),
    )
    return tuple(
        f"Something unrecorded that {how} seems to act on "
        f"{listing((states[state] for state in hint.states), most=4)}: "
        f"try `{option}={hint.count}` or more."
        for hint, how, option in kinds
        if hint.states
    )


class _Sign(NamedTuple):
    # The residual times the probe along which it agrees with itself most clearly.
    scores: Samples
    # The share of the variance of the state's change that agrees.
    size: float


def _judge(
    short: Samples, long: Samples, slopes: Columns, history: Columns, pairs: RowPairs, change: float
) -> tuple[_Sign | None, _Sign | None]:
    """Return one state's sign of a parameter and its sign of a context, if it has them."""
    unexplained, short, long = short.var() / change, _standard(short), _standard(long)
    probes = np.vstack([np.ones(len(short)), _standard(slopes).clip(-3, 3)])
    is_mean = np.arange(len(probes)) == 0
    residuals = np.where(is_mean[:, None], short, long)
    near, far = pairs.near(residuals, probes), pairs.far(residuals, probes)
    bar, lasts = np.where(is_mean, _MEAN_SHARE, _SLOPE_SHARE), far.share > _LASTING * near.share

    def sign(deviates: np.ndarray, least: float, sizes: np.ndarray) -> _Sign | None:
        best = np.argmax(deviates * (sizes > _SHARE_OF_CHANGE))
        found = deviates[best] > least and sizes[best] > _SHARE_OF_CHANGE
        return _Sign(residuals[best] * probes[best], sizes[best]) if found else None

    # A slow swing can make halves agree, but not once the long fit has taken it out.
    fixed = pairs.far(long, probes).deviate * (lasts & (far.share > bar))
    # The long fit moves a gain from a parent to the parent's change, so any probe gives the size.
    lasting = pairs.far(short, probes).share
    fixed_size = np.full(len(probes), unexplained * lasting.max())
    drifting = near.deviate * (~lasts & (near.share > bar))
    for slope in np.flatnonzero(drifting[1:] > _NEAR_DEVIATE) + 1:
        # A slope that follows something recorded is a product that the fit lacks.
        left = pairs.near(_residual(probes[slope] * _standard(history), long), probes[[slope]])
        drifting[slope] = left.deviate[0] * (left.share[0] > _SLOPE_KEPT * near.share[slope])
    # A fixed gain on a slow parent moves the mean slowly too.
    from_gains = (lasting * pairs.near(probes, np.ones_like(probes)).share)[1:].max()
    drifting[0] *= near.share[0] - from_gains > _MEAN_SHARE
    drifting[0] *= _own_noise(short, pairs.rows) > _LEAST_OWN_NOISE
    drifting_size = unexplained * pairs.near(short, probes).share
    return sign(fixed, _FAR_DEVIATE, fixed_size), sign(drifting, _NEAR_DEVIATE, drifting_size)


def _hint(signs: dict[int, _Sign], blocks: Int[np.ndarray, " block"]) -> Hint:
    """Count the patterns among the states' scores: those that vary together share a cause."""
    if not signs:
        return Hint()
    scores = np.stack([sign.scores for sign in signs.values()])
    patterns = _standard(np.add.reduceat(scores, blocks, axis=1))
    sizes = np.linalg.eigvalsh(patterns @ patterns.T / len(blocks))
    return Hint(tuple(signs), max(1, int(np.sum(sizes > 0.65))))


def _own_noise(residual: Samples, rows: Int[np.ndarray, " sample"]) -> float:
    """Return the share of a slow, standardised residual that is fresh noise in the state itself.

    That is the excess of its correlations at lags 0 and 1 over the decay that lags 2 and 3 show.
    An unseen rate leaves none. Measurement noise adds at lag 0 what it takes at lags 1 and -1.
    """

    def correlation(lag: int) -> float:
        follows = rows[lag:] - rows[:-lag] == lag
        return float((residual[lag:] * residual[:-lag]) @ follows / max(follows.sum(), 1))

    one, two, three = map(correlation, (1, 2, 3))
    if min(two, three) <= 0 or one < 0.9 * two:
        return 0.0
    growth = max(two / three, 1)
    return 1 - two * growth**2 + 2 * (one - two * growth)


def _thin(rows: np.ndarray, bounds: np.ndarray, most: int) -> Int[np.ndarray, " sample"]:
    """Keep about `most` rows: fewer episodes while they are many, then stretches of each."""
    episode = np.searchsorted(bounds, rows, side="right")
    usable = np.bincount(episode)[episode] >= _LEAST_EPISODE_ROWS
    rows, (episodes, episode) = rows[usable], np.unique(episode[usable], return_inverse=True)
    rows = rows[episode % max(1, min(-(-len(rows) // most), len(episodes) // 20)) == 0]
    return rows[np.arange(len(rows)) // (4 * STRETCH) % max(1, round(len(rows) / most)) == 0]


def _standard(columns: Float[np.ndarray, "... sample"]) -> np.ndarray:
    columns = columns - columns.mean(axis=-1, keepdims=True)
    return columns / (columns.std(axis=-1, keepdims=True) + 1e-12)


def _residual(columns: Float[np.ndarray, "column sample"], responses: np.ndarray) -> np.ndarray:
    columns, responses = _standard(columns), responses - responses.mean(axis=-1, keepdims=True)
    gram = columns @ columns.T + 1e-10 * columns.shape[1] * np.eye(len(columns))
    return responses - np.linalg.solve(gram, columns @ responses.T).T @ columns
