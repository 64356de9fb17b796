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
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.channels import Series
from elsewise.core.errors import listing
from elsewise.core.graph import Graph
from elsewise.graph.discovery import Evidence
from elsewise.graph.evidence import winsorise

Samples = Float[np.ndarray, " sample"]
Columns = Float[np.ndarray, "column sample"]

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 500, 15_000, 200_000
_LEAST_EPISODE_ROWS = 12
_LONG_ORDER = 4
# Rows this far apart are near. Closer ones share measurement noise and a curve's errors.
_NEAR = (5, 13)
# Stretches of this many rows count as independent.
_STRETCH = 32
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
    series: Series, evidence: Evidence, bounds: Int[np.ndarray, " episode_and_one"], graph: Graph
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
    responses, pairs = series.responses(rows).T, _Pairs(rows, bounds)
    changes = (series.values[rows] - series.values[rows - 1]).var(axis=0)
    delays, cubics = [], []
    for state in range(n_states):
        late = np.flatnonzero(delayed[owner, state])[:, None]
        delays.append(channels[rows - graph.lag[owner[late], state], late])
        # The network reads the last row alone, so delayed causes get a cubic.
        bent = delays[-1].clip(-3, 3)
        cubics.append(np.vstack([delays[-1], bent**2, bent * bent**2]))
    left = [_residual(np.vstack([past[0], x]), y) for x, y in zip(cubics, responses, strict=True)]
    curves = _fit_curves(_standard(past[0]), _standard(np.stack(left)))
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
        (hints.parameters, "differs between episodes", "--parameters"),
        (hints.context, "drifts over time", "--context"),
    )
    return tuple(
        f"Something unrecorded that {how} seems to act on "
        f"{listing((states[state] for state in hint.states), most=4)}: "
        f"try {flag} {hint.count} or more."
        for hint, how, flag in kinds
        if hint.states
    )


class _Sign(NamedTuple):
    # The residual times the probe along which it agrees with itself most clearly.
    scores: Samples
    # The share of the variance of the state's change that agrees.
    size: float


def _judge(
    short: Samples, long: Samples, slopes: Columns, history: Columns, pairs: "_Pairs", change: float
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


class _Agreement(NamedTuple):
    # The share of the residual's variance that pairs of rows agree on, along each probe.
    share: Float[np.ndarray, " column"]
    deviate: Float[np.ndarray, " column"]


class _Pairs:
    """The pairs of rows of one episode that are near each other, and those that are far apart."""

    def __init__(self, rows: Int[np.ndarray, " sample"], bounds: np.ndarray) -> None:
        episode = np.searchsorted(bounds, rows, side="right")
        first, stop = np.searchsorted(episode, episode), np.searchsorted(episode, episode + 1)
        self.rows = rows
        self.window = [np.minimum(np.searchsorted(rows, rows + gap), stop) for gap in _NEAR]
        self.stretches = np.flatnonzero((np.arange(len(rows)) - first) % _STRETCH == 0)
        # An episode has ten parts. Its first four are far from its last four.
        starts, stops = np.unique(first)[:, None], np.unique(stop)[:, None]
        self.parts = starts + (stops - starts) * np.arange(11) // 10

    def near(self, residuals: np.ndarray, probes: Columns) -> _Agreement:
        def by_stretch(scores: Columns) -> Float[np.ndarray, "column stretch"]:
            start, stop = (_running(scores).take(edge, axis=1) for edge in self.window)
            return np.add.reduceat(scores * (stop - start), self.stretches, axis=1)

        products = by_stretch(_scores(residuals, probes))
        total, spread = products.sum(axis=1), np.linalg.norm(products, axis=1) + 1e-9
        return _Agreement(total / (by_stretch(probes**2).sum(axis=1) + 1e-9), total / spread)

    def far(self, residuals: np.ndarray, probes: Columns) -> _Agreement:
        def across(parts: Float[np.ndarray, "column episode part"]) -> np.ndarray:
            return np.sum(parts[..., :4].sum(axis=2) * parts[..., -4:].sum(axis=2), axis=1)

        scores = np.diff(_running(_scores(residuals, probes))[:, self.parts])
        weights = np.diff(_running(probes**2)[:, self.parts])
        total, spread = across(scores), np.sqrt(across(scores**2)) + 1e-9
        return _Agreement(total / (across(weights) + 1e-9), total / spread)


def _scores(residuals: np.ndarray, probes: Columns) -> Columns:
    """Return each row's pull on each probe's slope, beyond the slope that all rows share."""
    shared = np.sum(residuals * probes, axis=1) / (np.sum(probes**2, axis=1) + 1e-9)
    return (residuals - shared[:, None] * probes) * probes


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


def _fit_curves(
    inputs: Float[np.ndarray, "channel sample"], targets: Float[np.ndarray, "state sample"]
) -> Float[np.ndarray, "state sample"]:
    """Return what a small network, trained briefly by Adam, predicts of `targets`.

    It could learn a hidden cause by heart, so a curve that fails on held-out rows is left at zero.
    """
    sizes, axes = np.linalg.eigh(inputs @ inputs.T / inputs.shape[1])
    # Whitening brings out the small differences between like columns, on which forces depend.
    inputs = (axes / np.sqrt(sizes + 0.02)).T @ inputs
    rows, wanted = (part.T.astype(np.float32, order="C") for part in (inputs, targets))
    rng, steps = np.random.default_rng(0), min(len(rows) // 12, 1000)
    # The last row of a layer is its bias.
    layers = [
        rng.standard_normal((width + 1, following), np.float32) / width**0.5
        for width, following in pairwise((len(inputs), 64, 64, len(targets)))
    ]
    layers[-1] *= 0
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in layers]

    def forward(batch: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        values, sums = list[np.ndarray](), [batch]
        for layer in layers:
            values.append(np.sin(sums[-1]) if values else batch)
            sums.append(values[-1] @ layer[:-1] + layer[-1])
        return values, sums

    held_out = np.arange(len(rows)) // (2 * _STRETCH) % 8 == 3
    for step, batch in enumerate(rng.choice(np.flatnonzero(~held_out), (steps, 128))):
        values, sums = forward(rows[batch])
        error = (sums[-1] - wanted[batch]).clip(-2, 2)
        for depth, (mean, square) in reversed(list(enumerate(moments))):
            gradient = np.vstack([values[depth].T @ error, error.sum(axis=0)])
            error = error @ layers[depth][:-1].T * np.cos(sums[depth])
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layers[depth] -= 0.015 * (1 - step / steps) * mean / (np.sqrt(square) + 1e-6)
    curves = forward(rows)[1][-1]
    helps = (wanted - curves)[held_out].var(axis=0) < 0.97 * wanted[held_out].var(axis=0)
    return (curves * helps).T.astype(float)


def _thin(rows: np.ndarray, bounds: np.ndarray, most: int) -> Int[np.ndarray, " sample"]:
    """Keep about `most` rows: fewer episodes while they are many, then stretches of each."""
    episode = np.searchsorted(bounds, rows, side="right")
    usable = np.bincount(episode)[episode] >= _LEAST_EPISODE_ROWS
    rows, (episodes, episode) = rows[usable], np.unique(episode[usable], return_inverse=True)
    rows = rows[episode % max(1, min(-(-len(rows) // most), len(episodes) // 20)) == 0]
    return rows[np.arange(len(rows)) // (4 * _STRETCH) % max(1, round(len(rows) / most)) == 0]


def _standard(columns: Float[np.ndarray, "... sample"]) -> np.ndarray:
    columns = columns - columns.mean(axis=-1, keepdims=True)
    return columns / (columns.std(axis=-1, keepdims=True) + 1e-12)


def _residual(columns: Float[np.ndarray, "column sample"], responses: np.ndarray) -> np.ndarray:
    columns, responses = _standard(columns), responses - responses.mean(axis=-1, keepdims=True)
    gram = columns @ columns.T + 1e-10 * columns.shape[1] * np.eye(len(columns))
    return responses - np.linalg.solve(gram, columns @ responses.T).T @ columns


def _running(columns: Columns) -> Float[np.ndarray, "column sample_and_one"]:
    return np.pad(columns, ((0, 0), (1, 0))).cumsum(axis=1)
