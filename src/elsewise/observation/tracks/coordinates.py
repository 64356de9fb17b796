"""Tracks in the user's units, and the few coordinates from which all others follow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Column
from elsewise.core.tracks import AXES, coordinate_names

Table = Float[np.ndarray, "row coordinate"]
# In pixels of the working size: what is left of a coordinate that others settle, and the least
# that a coordinate must vary by.
_SETTLED, _STILL = 0.7, 0.7
# As a share of its radius.
_SLIDES = 0.05
# An angle that spreads less than this never comes near wrapping.
_NARROW = 0.4


def in_units(places: Float[np.ndarray, "row thing 3"], metres: float | None, height: int) -> Table:
    """With a scale, y runs up from the bottom, and so angles turn the other way."""
    if metres:
        places = (places - [0, height - 1, 0]) * [metres, -metres, -1]
    return places.reshape(len(places), -1)


def in_pixels(table: Table, metres: float | None, height: int) -> Float[np.ndarray, "row thing 3"]:
    places = table.reshape(len(table), -1, len(AXES))
    return places / [metres, -metres, -1] + [0, height - 1, 0] if metres else places


def units_of(count: int, metres: float | None) -> list[str]:
    return [*["m" if metres else "px"] * 2, "rad"] * count


def _expanded(table: Table, columns: Sequence[int]) -> Float[np.ndarray, "row feature"]:
    """A joint is linear in places, and in the sines and cosines of angles."""
    parts = [np.ones(len(table))]
    for values, column in zip(table.T, columns, strict=True):
        parts += [np.sin(values), np.cos(values)] if column % 3 == 2 else [values]
    return np.column_stack(parts)


def _circular_mean(angles: np.ndarray) -> float:
    return float(np.angle(np.nansum(np.exp(1j * angles))))


def near(angles: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    return (angles - centre + np.pi) % (2 * np.pi) - np.pi + centre


class Reduction(NamedTuple):
    """How all coordinates follow from those that are kept."""

    weights: Float[np.ndarray, "feature coordinate"]
    # The middle of the turn that each kept angle is given within.
    centres: Float[np.ndarray, " state"]

    def states(self, table: Table, kept: Sequence[int]) -> Float[np.ndarray, "row state"]:
        own = table[:, kept]
        return np.where(np.array(kept) % 3 == 2, near(own, self.centres), own)

    def restored(self, states: Float[np.ndarray, "row state"], kept: Sequence[int]) -> Table:
        table = np.nan_to_num(_expanded(states, kept)) @ self.weights
        table[np.isnan(states) @ (np.abs(self._read(kept)) > 0)] = np.nan
        table[:, kept] = states
        return table

    def _read(self, kept: Sequence[int]) -> np.ndarray:
        return self.weights[1 + np.cumsum([0, *(1 + (k % 3 == 2) for k in kept)])[:-1]]


def reduce_tracks(
    table: Table, pixel: Float[np.ndarray, " coordinate"]
) -> tuple[list[int], Reduction]:
    """`pixel` is the change of each coordinate that moves its thing by one pixel."""
    angular = np.arange(table.shape[1]) % 3 == 2
    # A long thing slides along itself by more.
    settled = np.maximum(_SETTLED, _SLIDES / pixel[angular])
    centres = np.array([_circular_mean(own) for own in table.T]) * angular
    table = np.where(angular, near(table, centres), table)
    kept, laws = list[int](), dict[int, tuple[list[int], np.ndarray]]()
    for column in _by_precision(table, pixel):
        # It is still, or one other thing carries it, or its own angle does, or all of them do.
        own = [k for k in kept if k // 3 == column // 3]
        for causes in ([], *([] if angular[column] else (own, kept))):
            rows = np.isfinite(table[:, [column, *causes]]).all(axis=1)
            design = _expanded(table[rows][:, causes], causes)
            if rows.sum() < 4 * design.shape[1]:
                continue
            weights = np.linalg.lstsq(design, table[rows, column], rcond=1e-6)[0]
            left = np.abs(table[rows, column] - design @ weights) / pixel[column]
            whole = np.std(table[rows, column]) / pixel[column]
            if np.quantile(left, 0.8) < (
                min(settled[column // 3], 0.15 * whole) if causes else _STILL
            ):
                laws[column] = list(causes), weights
                break
        else:
            kept.append(column)
    kept.sort()
    firsts = 1 + np.cumsum([0, *(1 + angular[kept])])
    weights = np.zeros((firsts[-1], table.shape[1]))
    weights[0] = centres
    for column, (causes, found) in laws.items():
        places = [firsts[kept.index(k)] + part for k in causes for part in range(1 + angular[k])]
        weights[[0, *places], column] = found
    wide = np.nan_to_num(np.ma.masked_invalid(table).std(axis=0).filled(0)) > _NARROW
    return kept, Reduction(weights, np.where(wide, 0, centres)[kept])


def _by_precision(table: Table, pixel: np.ndarray) -> Iterator[int]:
    """Yield the angles that show, and then the places of the things that turn least."""
    known = np.ma.masked_invalid(table / pixel)
    # The median distance from the median, which stray readings leave alone.
    spread = np.ma.median(np.ma.abs(known - np.ma.median(known, axis=0)), axis=0).filled(0)
    jitter = np.ma.median(np.ma.abs(np.ma.diff(known, 2, axis=0)), axis=0).filled(0)
    turned = np.zeros(len(spread) // 3)
    for column in range(2, len(spread), 3):
        # The angle of a thing that is nearly round, or that bends, is mostly noise.
        if spread[column] > max(_STILL, jitter[column] / 2):
            turned[column // 3] = spread[column]
            yield column
    for thing in np.argsort(turned > _STILL, kind="stable").tolist():
        yield from sorted((3 * thing, 3 * thing + 1), key=lambda k: -spread[k])


def state_columns(
    things: Sequence[str], kept: Sequence[int], states: np.ndarray, metres: float | None
) -> list[Column]:
    names, units = coordinate_names(things), units_of(len(things), metres)
    wide = np.ma.masked_invalid(states).std(axis=0) > _NARROW
    return [
        Column(
            name=names[k],
            role="state",
            unit=units[k],
            wraps=(-np.pi, np.pi) if k % 3 == 2 and far else None,
        )
        for k, far in zip(kept, wide, strict=True)
    ]
