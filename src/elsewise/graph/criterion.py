"""Which hidden causes the learned graphs tell apart (Baumgartner et al., arXiv:2603.14483).

A cause is identifiable, up to its order and a smooth relabelling, if no other cause is a parent
wherever it is. Globally, that is asked of its children in the union of the local graphs. Locally,
it is asked of every (sample, child) cell, so two causes with the same children differ if they act
at different times. The relation has a direction: a cause that only ever acts alongside another is
entangled with it, while that other may also act alone.

Learned gates err, so rare openings count for nothing. The verdict is about the graphs that were
learned: it is as right as they are.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int

from elsewise.core.estimator import Gaussian
from elsewise.core.hidden import Cause, hidden_names

# An edge is stray if it opens in no more than a handful of samples, or than this share of them.
# A cause that acts in 2% of the rows keeps its edges, even if it takes turns among five states.
_HANDFUL, _STRAY_SHARE = 5, 0.002
# A busy gate errs more often than a quiet one, so an edge must also open this often beside the
# cause's busiest. That is over a 1% slip, and under an effect in 2% of the rows.
_SHARE_OF_BUSIEST = 0.015
# Two gates for one event disagree at its start and end. Acting alone in no more than this share
# of a cause's own cells is put down to that.
_SHARE_ALONE = 0.05


@dataclass(frozen=True)
class Identifiability:
    """The criterion's verdict on one hidden cause. States and causes are given by position."""

    children: tuple[int, ...]
    # The share of samples in which it acts on any child.
    active_share: float
    # The other causes that are parents of all its children.
    entangled_globally: tuple[int, ...]
    # Those of them that are also open whenever it is.
    entangled_locally: tuple[int, ...]


def apply_criterion(is_open: Bool[np.ndarray, "sample cause state"]) -> tuple[Identifiability, ...]:
    """Judge each cause. One with no child is entangled with none, and is not identifiable."""
    n_samples, n_causes, _ = is_open.shape
    together = _count_together(is_open)
    opened = np.einsum("ccs->cs", together)
    # Half of a few samples is no handful: a single graph is taken as it stands.
    stray = max(min(_HANDFUL, n_samples / 2), _STRAY_SHARE * n_samples)
    least = np.maximum(stray, _SHARE_OF_BUSIEST * opened.max(axis=1, keepdims=True, initial=0))
    is_child = opened > least
    alone = (opened[:, None] - together) * is_child[:, None]

    # Two edges that open together, one just over its bar and one just under, separate nothing.
    globally = ~((alone > stray) & ~is_child[None]).any(axis=2)
    globally &= is_child.any(axis=1)[:, None] & ~np.eye(n_causes, dtype=bool)
    cells = (opened * is_child).sum(axis=1, keepdims=True)
    locally = globally & (alone.sum(axis=2) <= np.maximum(stray, _SHARE_ALONE * cells))
    return tuple(
        Identifiability(
            children=_positions(children),
            active_share=int(is_open[:, cause, children].any(axis=1).sum()) / max(n_samples, 1),
            entangled_globally=_positions(globally[cause]),
            entangled_locally=_positions(locally[cause]),
        )
        for cause, children in enumerate(is_child)
    )


def judge_causes(
    is_open: Bool[np.ndarray, "sample cause state"], parameters: Gaussian, context: Gaussian
) -> tuple[Cause, ...]:
    """Describe each hidden cause by its beliefs and its verdict."""
    beliefs, n_parameters = (parameters, context), parameters.mean.shape[1]
    described = zip(
        hidden_names(n_parameters, context.mean.shape[1]),
        (own for belief in beliefs for own in belief.mean.T),
        (own for belief in beliefs for own in belief.std.T),
        _by_kind(is_open, n_parameters),
        strict=True,
    )
    return tuple(
        Cause(name=name, low=mean.min(), high=mean.max(), std=doubt.median(), **vars(verdict))
        for name, mean, doubt, verdict in described
    )


def _by_kind(
    is_open: Bool[np.ndarray, "sample cause state"], n_parameters: int
) -> list[Identifiability]:
    """Parameters stay and context drifts, which tells the two kinds apart whatever the graph."""
    kinds = np.split(is_open, [n_parameters], axis=1)
    return [
        replace(
            verdict,
            entangled_globally=tuple(offset + k for k in verdict.entangled_globally),
            entangled_locally=tuple(offset + k for k in verdict.entangled_locally),
        )
        for offset, kind in zip((0, n_parameters), kinds, strict=True)
        if kind.shape[1]
        for verdict in apply_criterion(kind)
    ]


def _count_together(
    is_open: Bool[np.ndarray, "sample cause state"],
) -> Int[np.ndarray, "cause cause state"]:
    """Count the samples in which both of two causes are open to a state."""
    n_samples, n_causes, n_states = is_open.shape
    counts = np.zeros((n_states, n_causes, n_causes), dtype=int)
    for first in range(0, n_samples, 1024):
        gates = is_open[first : first + 1024].T.astype(np.float32, order="C")
        counts += (gates @ gates.transpose(0, 2, 1)).astype(int)
    return counts.transpose(1, 2, 0)


def _positions(marked: Bool[np.ndarray, " item"]) -> tuple[int, ...]:
    return tuple(np.flatnonzero(marked).tolist())
