"""Tracks in the user's units, and the few coordinates from which all others follow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from elsewise.core.episodes import Column
from elsewise.core.tracks import AXES, coordinate_names, unit_of

Table = Float[np.ndarray, "row coordinate"]
# In pixels of the working size: what is left of a coordinate that others settle, and the least
# that a coordinate must vary by.
_SETTLED, _STILL = 0.7, 0.7
# As shares of its radius, and of its own spread at a joint and on a curve.
_SLIDES, _SHARE, _LOOSE = 0.05, 0.15, 0.4
# A curve must be passed along this often. It holds for this many times the range that was seen.
_PASSES, _BEYOND = 4, 1.5
# For each term of a law. Any short, smooth motion fits one.
_ROWS_EACH = 12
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


def _circular_mean(angles: np.ndarray) -> float:
    return float(np.angle(np.nansum(np.exp(1j * angles))))


def near(angles: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    return (angles - centre + np.pi) % (2 * np.pi) - np.pi + centre


class Reduction(NamedTuple):
    """How all coordinates follow from those that are kept."""

    constants: Float[np.ndarray, " coordinate"]
    weights: Float[np.ndarray, "state feature coordinate"]
    # Of a place: the middle of its range and half its length. Of an angle: the middle of the turn
    # that it is given within, and zero.
    centres: Float[np.ndarray, " state"]
    reaches: Float[np.ndarray, " state"]

    def states(self, table: Table, kept: Sequence[int]) -> Float[np.ndarray, "row state"]:
        return np.where(self.reaches == 0, near(table[:, kept], self.centres), table[:, kept])

    def restored(self, states: Float[np.ndarray, "row state"], kept: Sequence[int]) -> Table:
        states = states[:, : len(kept)]
        features = np.nan_to_num(_features(states, self.centres, self.reaches))
        table = self.constants + np.tensordot(features, self.weights)
        table[np.isnan(states) @ self.reads] = np.nan
        table[:, kept] = states
        return table

    @property
    def reads(self) -> Bool[np.ndarray, "state coordinate"]:
        return np.any(self.weights != 0, axis=1)


def _features(
    table: Table, centres: np.ndarray, reaches: np.ndarray
) -> Float[np.ndarray, "row column 4"]:
    """Joints are linear in the first two: a place, or an angle's sine and cosine."""
    along = (table - centres) / np.where(reaches == 0, 1, reaches)
    within, none = along.clip(-_BEYOND, _BEYOND), 0 * table
    places, angles = [along, none, within**2, within**3], [np.sin(table), np.cos(table), none, none]
    return np.moveaxis(np.where(reaches == 0, angles, places), 0, -1)


def reduce_tracks(
    table: Table, pixel: Float[np.ndarray, " coordinate"]
) -> tuple[list[int], Reduction]:
    """`pixel` is the change of each coordinate that moves its thing by one pixel."""
    angular, known = np.arange(table.shape[1]) % 3 == 2, np.ma.masked_invalid(table)
    low, high = known.min(axis=0).filled(0), known.max(axis=0).filled(0)
    centres = np.where(angular, [_circular_mean(own) for own in table.T], (low + high) / 2)
    reaches = ((high - low) / 2 + pixel) * ~angular
    table = np.where(angular, near(table, centres), table)
    features, spreads = (
        _features(table, centres, reaches),
        np.ma.masked_invalid(table).std(axis=0).filled(0),
    )
    constants, weights = centres.copy(), np.zeros((len(centres), 4, len(centres)))

    def settled(column: int, causes: list[int], terms: int, slack: float) -> bool:
        rows = np.isfinite(table[:, [column, *causes]]).all(axis=1)
        design = np.c_[
            np.ones(rows.sum()), features[rows][:, causes, :terms].reshape(rows.sum(), -1)
        ]
        if rows.sum() < _ROWS_EACH * np.count_nonzero(design.any(axis=0)[1:]) or not rows.any():
            return False
        found = np.linalg.lstsq(design, table[rows, column], rcond=1e-6)[0]
        if np.quantile(np.abs(table[rows, column] - design @ found), 0.8) >= slack:
            return False
        constants[column] = found[0]
        weights[causes, :terms, column] = found[1:].reshape(len(causes), terms)
        return True

    kept: list[int] = []
    for column in _by_precision(table, pixel):
        # A long thing slides along itself by more.
        slack = min(
            max(_SETTLED, _SLIDES / pixel[column // 3 * 3 + 2]) * pixel[column],
            _SHARE * spreads[column],
        )
        joints = [] if angular[column] else [[k for k in kept if k // 3 == column // 3], kept]
        if not (
            settled(column, [], 0, _STILL * pixel[column])
            or any(own and settled(column, own, 2, slack) for own in joints)
        ):
            kept.append(column)
    # A thing that goes to and fro on one curve, as on a string, has one coordinate.
    for column in sorted(kept, key=lambda k: spreads[k] / pixel[k]):
        main = max((k for k in kept if k // 3 == column // 3), key=lambda k: spreads[k] / pixel[k])
        travelled = np.nansum(np.abs(np.diff(table[::3, main]))) / (high - low)[main]
        free = main != column and travelled > _PASSES and not weights[column].any()
        if free and settled(column, [main], 4, _LOOSE * spreads[column]):
            kept.remove(column)
    kept.sort()
    centres[angular & (spreads > _NARROW)] = 0
    return kept, Reduction(constants, weights[kept], centres[kept], reaches[kept])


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
    names = coordinate_names(things)
    wide = np.ma.masked_invalid(states).std(axis=0) > _NARROW
    return [
        Column(
            name=names[k],
            role="state",
            unit=unit_of(names[k], metres),
            wraps=(-np.pi, np.pi) if k % 3 == 2 and far else None,
        )
        for k, far in zip(kept, wide, strict=True)
    ]
