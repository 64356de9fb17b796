"""Asks of each control whether it was varied freely, or chosen in answer to the states."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Layout
from elsewise.core.graph import ControlUse
from elsewise.graph.evidence import log_tail
from elsewise.graph.features import LaggedColumns, Shape, Term

_LONGEST_ORDER, _OLDER = 12, 5
_MOST_COLUMNS, _MOST_STATE_LAGS = 600, 150
_SIGNIFICANT = np.log(1e-4)
_LEAST_SHARE = 0.005
# Shares of a control's variance under this are rounding.
_ROUNDING = 1e-5
_SMOOTH, _SLIGHT, _ALL_BUT = 0.999, 1e-8, 4


def most_rows(channels: int) -> int:
    """Return how many rows are looked at."""
    return max(min(70_000, 3_000_000 // channels), 20 * channels)


def control_use(features: LaggedColumns, layout: Layout) -> tuple[ControlUse, ...]:
    """Regress each control on the controls' past, then the states' past, then the states now."""
    n_states, names = len(layout.states), layout.controls
    if not names:
        return ()
    of_state, most = features.owner < n_states, most_rows(len(features.owner))
    places = features.places[:: -(-len(features) // most)]
    affordable = min(len(places) // 10, _MOST_COLUMNS) // len(features.owner)
    order = max(1, min(features.max_lag, _LONGEST_ORDER, affordable))
    # Switching controllers are far from linear; small logs cannot afford to look for that.
    curved = np.flatnonzero(of_state & (affordable > 8))
    states, controls = np.flatnonzero(of_state), np.flatnonzero(~of_state)

    def terms(shape: Shape, channels: np.ndarray, lags: Iterable[int]) -> list[Term]:
        return [Term(shape, ((channel, lag),)) for lag in lags for channel in channels.tolist()]

    # Among many states, the older rows add columns and nothing that the nearer ones lack.
    nearer = range(1, 1 + min(order, max(1, _MOST_STATE_LAGS // max(len(states), 1))))
    blocks = [
        terms("line", controls, range(1, order + 1)),
        terms("line", states, nearer) + terms("curve", curved, [1]),
        terms("line", states, [0]) + terms("curve", curved, [0]),
        terms("line", controls, [0]),
    ]
    parts = [features.raw(term, places) for block in blocks for term in block]
    # A slow state sums a control up, and would stand in for that control's older past.
    ends = order * 2 ** np.arange(_OLDER + 1 if affordable > 8 else 0)
    sums = np.cumsum(features.lines[controls], axis=1)
    older = np.diff(sums[:, (places + features.max_lag - 1 - ends[:, None]).clip(0)], axis=1)
    older = (older / np.diff(ends)[:, None]).reshape(-1, len(places))
    columns = np.concatenate([older, *parts])
    columns -= columns.mean(axis=1, keepdims=True)
    gram, edges = columns @ columns.T, np.cumsum([sum(t.width for t in block) for block in blocks])
    edges += len(older)
    # Each row of an axis weighs the columns.
    *blocks_of_columns, now = np.split(np.eye(len(gram)), edges[:-1])
    axes: list[np.ndarray] = []
    for block in blocks_of_columns:
        for earlier in axes:
            block = block - (block @ gram @ earlier.T) @ earlier
        sizes, turn = np.linalg.eigh(block @ gram @ block.T)
        real = sizes > 1e-8 * len(places)
        axes.append((turn[:, real] / np.sqrt(sizes[real])).T @ block)
    past = axes[1][:, : edges[1]] @ columns[: edges[1]]
    leverage = np.einsum("ap,ap->p", past, past)

    uses = []
    for variable, name in enumerate(names, n_states):
        control = now[features.owner[controls] == variable]
        # A constant control, or a copy of other columns, has no channel of its own.
        unexplained, reacts = (
            _explain(control, axes, gram, columns, leverage) if len(control) else (0.0, False)
        )
        # Behind an exact law, the control's own past says all that the states' past does.
        reacts |= layout.columns[variable].regulated
        uses.append(ControlUse(name=name, unexplained=unexplained, reacts=reacts))
    return tuple(uses)


def _explain(
    control: Float[np.ndarray, "channel column"],
    axes: list[Float[np.ndarray, "axis column"]],
    gram: Float[np.ndarray, "column column"],
    columns: Float[np.ndarray, "column place"],
    leverage: Float[np.ndarray, " place"],
) -> tuple[float, bool]:
    moments, rows = control @ gram, len(leverage)
    total = np.sum(moments * control) + 1e-300
    own, earlier, current = (np.sum((moments @ block.T) ** 2) / total for block in axes)
    left = max(1 - own - earlier - current, 0.0)
    degrees = max(rows - sum(map(len, axes)), 1)
    # Held controls change on few rows, which makes chance fits larger than a plain test expects.
    surprise = np.sum(((control - moments @ axes[0].T @ axes[0]) @ columns) ** 2, axis=0) / total
    noise = max((left + current) / degrees, leverage @ surprise / max(len(axes[1]), 1), 1e-12)
    significant = log_tail(earlier / noise, len(axes[1]) * len(control)) < _SIGNIFICANT
    beyond_chance = earlier - noise * len(axes[1])
    # A control that acts within the step goes with the states now, but not with their past.
    reacts = significant and beyond_chance > max(_LEAST_SHARE * (1 - own), 0.1 * current, _ROUNDING)
    # A smooth control's slight surprises all show in the same row's states only if it read them.
    reacts |= own > _SMOOTH and current > max(_SLIGHT, earlier, _ALL_BUT * left)
    return min(1.0, left * rows / degrees), bool(reacts)
