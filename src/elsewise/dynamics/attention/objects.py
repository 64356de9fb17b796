"""Grouping columns into like objects, such as the discs on a table."""

from collections.abc import Sequence

import numpy as np

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Layout
from elsewise.core.errors import ElsewiseError, match_name
from elsewise.core.hidden import require_objects
from elsewise.core.limits import MAX_OBJECTS
from elsewise.dynamics.attention.base import Objects

# Heads of single states can learn one pair's dealings, but not those of many.
_LEAST_GUESSED = 3
_MOST_GUESSES = 2
# Like columns differ in size by at most this factor.
_ALIKE = 2.0
# One of an object's columns must move another, as a velocity does a position.
_COUPLED = 0.5


def parse_objects(texts: Sequence[str], layout: Layout, scaling: Scaling) -> Objects:
    """Read one list of columns for each object."""
    names = layout.variables
    objects = [
        [
            names.index(match_name(n.strip(), names, "`objects`", "the data"))
            for n in text.split(",")
        ]
        for text in texts
    ]
    require_objects(len(objects))
    listed = [variable for group in objects for variable in group]
    if twice := [variable for variable in listed if listed.count(variable) > 1]:
        raise ElsewiseError(f"`objects` names '{names[twice[0]]}' twice. Give it to one object.")
    for text, group in zip(texts, objects, strict=True):
        if _shape(group, scaling) != _shape(objects[0], scaling):
            raise ElsewiseError(
                f"`objects='{text}'` is not like '{texts[0]}'. List the same quantities in the "
                "same order for each, and leave out any that never vary."
            )
        if min(group) >= scaling.n_states:
            raise ElsewiseError(f"`objects='{text}'` has only controls. Add the object's states.")
    return objects


def guess_objects(series: Series) -> list[Objects]:
    """Return the regular groupings of the states whose groups behave alike, the likeliest first.

    They are x1 v1 x2 v2, x1 x2 v1 v2, or a mix such as x1 y1 x2 y2 u1 v1 u2 v2. Names play no part.
    """
    scaling, rows = series.scaling, series.rows_after(1)
    n_states = scaling.n_states
    levels = series.values[rows - 1, :n_states]
    changes = series.values[rows, :n_states] - levels
    sizes = np.stack([levels.std(axis=0), changes.std(axis=0)])
    if not sizes.all():
        return []
    coupling = (levels - levels.mean(axis=0)).T @ changes / len(rows) / np.outer(*sizes)
    np.fill_diagonal(coupling, 0)
    sizes = np.log(sizes * scaling.scale[:n_states])
    guesses: list[Objects] = []
    for count in range(min(MAX_OBJECTS, n_states // 2), _LEAST_GUESSED - 1, -1):
        for run in (k for k in range(n_states, 0, -1) if n_states % (k * count) == 0):
            groups = (
                np.arange(n_states).reshape(-1, count, run).transpose(1, 0, 2).reshape(count, -1)
            )
            within = coupling[groups[:, :, None], groups[:, None]]
            if (
                np.ptp(sizes[:, groups], axis=1).max() < np.log(_ALIKE)
                and np.abs(within).min(axis=0).max() > _COUPLED
                and len({tuple(_shape(group, scaling)) for group in groups.tolist()}) == 1
            ):
                guesses.append(groups.tolist())
    if len(guesses) < 2:
        return guesses
    # An object's columns move each other, and are jolted together.
    jolts = np.abs(changes.T) / np.abs(changes).mean(axis=0)[:, None] - 1
    jolts /= jolts.std(axis=1, keepdims=True) + 1e-9
    ties = np.abs(coupling) + np.abs(coupling).T + jolts @ jolts.T / len(rows)
    ties -= np.mean(ties, where=np.eye(n_states) == 0)
    guesses.sort(key=lambda guess: -sum(ties[np.ix_(group, group)].sum() for group in guess))
    return guesses[:_MOST_GUESSES]


def _shape(group: Sequence[int], scaling: Scaling) -> list[tuple[int, bool]]:
    return [(scaling.variables[k].width, k < scaling.n_states) for k in group]
