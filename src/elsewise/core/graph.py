"""What causes what. In every matrix the first axis is the cause and the second the effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from graphlib import TopologicalSorter

import numpy as np
from jaxtyping import Bool, Float, Int

from elsewise.core.controllers import Controller, FastLoop
from elsewise.core.record import Record


class Kind(IntEnum):
    LAGGED = 0
    SAME_STEP = 1
    UNORIENTED = 2
    SHARED_CAUSE = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True, eq=False)
class Graph:
    """Every variable, then any hidden cause, against every state, at the pair's strongest lag."""

    lag: Int[np.ndarray, "variable state"]
    kind: Int[np.ndarray, "variable state"]
    score: Float[np.ndarray, "variable state"]
    strength: Float[np.ndarray, "variable state"]
    p_value: Float[np.ndarray, "variable state"]
    selected: Bool[np.ndarray, "variable state"]
    # The effect's mechanism reads the cause, so a what-if travels along the edge.
    used: Bool[np.ndarray, "variable state"]
    # Two states whose noise is dependent, though no used same-step link joins them.
    correlated: Bool[np.ndarray, "state state"]

    @property
    def across(self) -> Bool[np.ndarray, "variable state"]:
        """The pairs of two different variables."""
        return np.eye(self.used.shape[0], self.used.shape[1]) == 0

    def with_causes(self, count: int, more: "Graph | None" = None) -> "Graph":
        """Keep the first `count` causes, and take any later ones from `more`."""
        parts = [(self, slice(count)), *([(more, slice(count, None))] if more else [])]
        by_cause = {
            name: np.concatenate([getattr(graph, name)[causes] for graph, causes in parts])
            for name in vars(self)
        }
        return Graph(**by_cause | {"correlated": self.correlated})

    def with_pairs(self, pairs: Bool[np.ndarray, "variable state"], other: "Graph") -> "Graph":
        """Take what `other` says of some pairs."""
        names = vars(self).keys() - {"correlated", "used"}
        return replace(
            self,
            **{name: np.where(pairs, getattr(other, name), getattr(self, name)) for name in names},
        )

    def downstream(self, causes: Bool[np.ndarray, " variable"]) -> Bool[np.ndarray, " variable"]:
        """Return `causes` and all that used edges lead to from them."""
        reached = causes.copy()
        n_states = self.used.shape[1]
        while (self.used[reached].any(axis=0) & ~reached[:n_states]).any():
            reached[:n_states] |= self.used[reached].any(axis=0)
        return reached


class ControlUse(Record):
    """How freely a control was varied in the recordings."""

    name: str
    # The share of its variance that recent history and the current states do not predict.
    unexplained: float
    # It answered the states: the logs were taken under feedback.
    reacts: bool
    # The law of that feedback, where one was found.
    controller: Controller | None = None
    # Whether it varied enough besides its feedback to show its effects. None in older models.
    excited: bool | None = None
    # Its loop, if that closes within a row.
    fast_loop: FastLoop | None = None

    @property
    def regulated(self) -> bool:
        """Whether its law is known well enough to tell the plant from it."""
        return self.controller is not None and not self.controller.policy


def controllers_of(controls: Sequence[ControlUse]) -> list[Controller]:
    """Return them in the order in which they act: outer loops first."""
    found = {own.name: own.controller for own in controls if own.controller}
    reads = {name: [one.name for one in own.inputs] for name, own in found.items()}
    return [found[name] for name in TopologicalSorter(reads).static_order() if name in found]
