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
        """A setpoint has no edge to the plant, unless one is required."""
        known = cls(
            _to_states(layout, forbid, "`forbid`"), _to_states(layout, require, "`require`")
        )
        for cause, effect in np.argwhere(known.forbidden & known.required)[:1]:
            edge = f"{layout.variables[cause]}->{layout.states[effect]}"
            raise ElsewiseError(f"'{edge}' is both forbidden and required. Drop one of the two.")
        setpoints = np.array([own.setpoint for own in layout.columns[: len(layout.variables)]])
        across = np.eye(*known.required.shape) == 0
        return cls(
            known.forbidden | (setpoints[:, None] & across & ~known.required), known.required
        )


def _to_states(
    layout: Layout, texts: Sequence[str], flag: str
) -> Bool[np.ndarray, "variable state"]:
    n_states = len(layout.states)
    for text in texts:
        (effects,) = np.nonzero(named_edges(layout, [text], flag).any(axis=0))
        if len(effects) == 1 and not text.rstrip().endswith("*"):
            column = layout.columns[effects[0]]
            if column.role == "control" and not column.regulated:
                raise ElsewiseError(
                    f"{flag} '{text}' ends at a control that no controller was found to set. "
                    f"Leave '{column.name}' out of `controls` to model it as a state."
                )
    return named_edges(layout, texts, flag)[:, :n_states]


def named_edges(
    layout: Layout, texts: Sequence[str], flag: str
) -> Bool[np.ndarray, "cause effect"]:
    """Read edges written `cause->effect`, where `*` stands for every other column."""
    names = layout.variables
    edges = np.zeros((len(names), len(names)), dtype=bool)
    for text in texts:
        ends = [end.strip() for end in text.split("->" if "->" in text else ":")]
        if len(ends) != 2 or not all(ends):
            raise ElsewiseError(f"{flag} '{text}' is not an edge. Write 'cause->effect' in quotes.")
        cause, effect = (
            slice(None) if end == "*" else names.index(match_name(end, names, flag, "the data"))
            for end in ends
        )
        named = np.zeros_like(edges)
        named[cause, effect] = True
        if "*" in ends:
            np.fill_diagonal(named, False)
        edges |= named
    return edges
