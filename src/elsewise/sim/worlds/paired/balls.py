"""Balls that glide and bounce in a walled square, seen from above."""

from collections.abc import Iterator, Sequence

import numpy as np

from elsewise.sim.worlds.paired.stage import floor, walls
from elsewise.sim.worlds.paired.world import (
    Change,
    FirstFrame,
    Kind,
    Motion,
    PairedWorld,
    View,
    Wish,
    either_way,
)

RADIUS, WALLS = 0.6, 4.3
SPEED, SHIFT = (2.0, 4.0), (0.8, 2.5)
# Room around each ball at the start, so that its velocity shows before anything changes it.
_CLEARANCE = 0.7
_REACH = WALLS - RADIUS - _CLEARANCE / 2
_SHIFTS = 4
# The share of the energy that may come or go in a frame, over a whole run.
_LEAK = 0.002


class Balls(PairedWorld):
    """Three or four balls. Both runs start with the same hidden velocities."""

    name = "balls"
    nouns = ("ball",) * 4
    shapes = (f'size="{RADIUS}"',) * 4
    counts = (3, 4)
    radius = RADIUS
    view = View(target=(0, 0, RADIUS), degrees_down=90, distance=30, width=9.2)
    # An undamped spring with no friction. Without gravity the balls need no floor to hold them.
    setting = f"""
    <option gravity="0 0 0"/>
    <default><geom condim="1" solref="-12000 0" solimp=".95 .95 .01"/></default>
    <worldbody>{floor(WALLS, WALLS / 2)}{walls(WALLS, 2 * RADIUS, "")}</worldbody>"""
    substeps = 12

    def kinds(self, count: int) -> Sequence[Kind]:
        return ("remove",) * 3 + ("shift",) * 7

    def propose(self, rng: np.random.Generator, wish: Wish) -> tuple[FirstFrame, Iterator[Change]]:
        count = len(wish.masses)
        start = FirstFrame.at_rest(np.full((count, 3), RADIUS))
        while not _is_clear(start):
            start.states[:, :2] = rng.uniform(-_REACH, _REACH, (count, 2))
        speed, heading = rng.uniform(*SPEED, count), rng.uniform(0, 2 * np.pi, count)
        start.states[:, 7], start.states[:, 8] = speed * np.cos(heading), speed * np.sin(heading)
        if wish.kind == "remove":
            return start, (self.remove(start, index) for index in rng.permutation(count))
        shifts = (
            self.shift(start, int(rng.integers(count)), int(rng.integers(2)), length)
            for length in either_way(rng, *SHIFT, _SHIFTS)
        )
        return start, (shift for shift in shifts if _is_clear(shift.start))

    def grants(self, wish: Wish, observed: Motion, changed: Motion) -> bool:
        # Soft contacts lose energy where one ball pins another to a wall.
        ends = np.stack([observed, changed])[:, [0, -1], :, 7:10]
        first, last = (np.square(ends).sum(axis=-1) @ wish.masses).T
        return bool(np.abs(last / first - 1).max() < _LEAK * len(observed))


def _is_clear(start: FirstFrame) -> bool:
    from scipy.spatial.distance import pdist

    places = start.states[:, :2]
    return np.abs(places).max() <= _REACH and pdist(places).min() >= 2 * RADIUS + _CLEARANCE
