"""Asks of each control whether it was varied freely, or chosen in answer to the states."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from elsewise.core.graph import ControlUse
from elsewise.graph.evidence import log_tail
from elsewise.graph.features import Features
from elsewise.graph.regression import orthonormal

_LONGEST_ORDER = 12
_MOST_COLUMNS = 600
_SIGNIFICANT = np.log(1e-4)
_LEAST_SHARE = 0.005
# Shares of a control's variance under this are rounding.
_ROUNDING = 1e-5


def control_use(
    features: Features, reach: int, n_states: int, names: Sequence[str]
) -> tuple[ControlUse, ...]:
    """Regress each control on the controls' past, then the states' past, then the states now."""
    if not names:
        return ()
    rows, of_state = features.rows, features.owner < n_states
    affordable = min(len(rows) // 10, _MOST_COLUMNS) // len(features.owner)
    order = max(1, min(reach, _LONGEST_ORDER, affordable))
    past, past_of_state = features.lagged(order), np.tile(of_state, order)
    # Switching controllers are far from linear; small logs cannot afford to look for that.
    curves = features.curves[of_state & (affordable > 8)].reshape(-1, features.lines.shape[1])
    blocks = [
        past[~past_of_state],
        np.concatenate([past[past_of_state], curves[:, rows - 1]]),
        np.concatenate([features.lines[of_state][:, rows], curves[:, rows]]),
    ]
    axes: list[np.ndarray] = []
    for block in blocks:
        block = block - block.mean(axis=1, keepdims=True)
        for earlier in axes:
            block -= (block @ earlier.T) @ earlier
        axes.append(orthonormal(block) if len(block) else block)

    uses = []
    for variable, name in enumerate(names, n_states):
        control = features.lines[features.owner == variable][:, rows]
        # A constant control, or a copy of other columns, has no channel of its own.
        unexplained, reacts = _explain(control, axes) if control.size else (0.0, False)
        uses.append(ControlUse(name=name, unexplained=unexplained, reacts=reacts))
    return tuple(uses)


def _explain(
    control: Float[np.ndarray, "channel sample"], axes: list[np.ndarray]
) -> tuple[float, bool]:
    control = control - control.mean(axis=1, keepdims=True)
    total = np.sum(control**2) + 1e-300
    own, earlier, current = (np.sum((control @ block.T) ** 2) / total for block in axes)
    left = max(1 - own - earlier - current, 0.0)
    degrees = max(control.shape[1] - sum(map(len, axes)), 1)
    # Held controls change on few rows, which makes chance fits larger than a plain test expects.
    surprise = np.sum((control - (control @ axes[0].T) @ axes[0]) ** 2, axis=0) / total
    noise = max(
        (left + current) / degrees, np.mean(axes[1] ** 2 @ surprise) if earlier else 0, 1e-12
    )
    significant = log_tail(earlier / noise, len(axes[1]) * len(control)) < _SIGNIFICANT
    beyond_chance = earlier - noise * len(axes[1])
    # A control that acts within the step goes with the states now, but not with their past.
    reacts = significant and beyond_chance > max(_LEAST_SHARE * (1 - own), 0.1 * current, _ROUNDING)
    return min(1.0, left * control.shape[1] / degrees), bool(reacts)
