"""Edges that the user forbids or requires."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from elsewise.core.episodes import Layout
from elsewise.core.errors import ElsewiseError, match_name


@dataclass(frozen=True)
class Knowledge:
    forbidden: Bool[np.ndarray, "variable state"]
    required: Bool[np.ndarray, "variable state"]

    @classmethod
    def parse(cls, layout: Layout, forbid: Sequence[str], require: Sequence[str]) -> "Knowledge":
        """Read edges written `cause->effect`, where `*` stands for every other column."""
        known = cls(_edges(layout, forbid, "`forbid`"), _edges(layout, require, "`require`"))
        for cause, effect in np.argwhere(known.forbidden & known.required)[:1]:
            edge = f"{layout.variables[cause]}->{layout.states[effect]}"
            raise ElsewiseError(f"'{edge}' is both forbidden and required. Drop one of the two.")
        return known


def _edges(layout: Layout, texts: Sequence[str], flag: str) -> Bool[np.ndarray, "variable state"]:
    names = layout.variables
    edges = np.zeros((len(names), len(layout.states)), dtype=bool)
    for text in texts:
        ends = [end.strip() for end in text.split("->" if "->" in text else ":")]
        if len(ends) != 2 or not all(ends):
            raise ElsewiseError(f"{flag} '{text}' is not an edge. Write 'cause->effect' in quotes.")
        cause, effect = (
            slice(None) if end == "*" else names.index(match_name(end, names, flag, "the data"))
            for end in ends
        )
        if isinstance(effect, int) and effect >= len(layout.states):
            raise ElsewiseError(
                f"{flag} '{text}' ends at a control, and controls have no causes here. "
                f"Leave '{names[effect]}' out of `controls` to model it as a state."
            )
        named = np.zeros_like(edges)
        named[cause, effect] = True
        if "*" in ends:
            np.fill_diagonal(named, False)
        edges |= named
    return edges
