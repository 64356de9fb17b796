"""A cylinder and a ball in a tray. One is sent at the other, which is at rest."""

from collections.abc import Iterator, Sequence

import numpy as np

from elsewise.sim.worlds.paired.stage import floor, walls
from elsewise.sim.worlds.paired.world import (
    Change,
    FirstFrame,
    Kind,
    PairedWorld,
    View,
    Wish,
    either_way,
)

CYLINDER = 0
RADIUS, HALF_LENGTH, WALLS = 0.55, 0.75, 3.9
DISTANCE, SPEED, SHIFT = (2.4, 3.2), (3.5, 5.0), (0.5, 1.3)
# How far the target may be from the middle, and the aim from the target.
_OFF_CENTRE, _MISS = 0.6, 0.5
_NEAREST, _REACH = 2.0, WALLS - 1
_SHIFTS = 4

# MuJoCo meets a cylinder with a plane exactly, and with a box only roughly.
_BARRIERS = "".join(
    f'<geom type="plane" size="0 0 1" pos="{WALLS * x} {WALLS * y} 0" zaxis="{-x} {-y} 0" '
    'group="3" priority="1" condim="1" solref="-6000 -40"/>'
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
)


class Collision(PairedWorld):
    """Both runs start with the same hidden velocity. The variant names the object that moves."""

    name = "collision"
    nouns = ("cylinder", "ball")
    shapes = (f'type="cylinder" size="{RADIUS} {HALF_LENGTH}"', f'size="{RADIUS}"')
    counts = (2,)
    variants = nouns
    radius = 0.65
    view = View(target=(0, -0.2, 0.4), degrees_down=55, distance=24, width=9.2)
    # The objects bounce well off each other, less off the walls, and not off the floor.
    setting = f"""
    <option gravity="0 0 -10" cone="elliptic" tolerance="1e-6"/>
    <default><geom condim="1" solref="-6000 -8" solimp=".95 .95 .01"/></default>
    <worldbody>
      <geom type="plane" size="0 0 1" group="3" priority="1" condim="3" friction=".08"
            solref=".02 1"/>
      {_BARRIERS}{floor(2 * WALLS, WALLS / 2)}{walls(WALLS, 0.35, 'contype="0" conaffinity="0"')}
    </worldbody>"""
    substeps = 8

    def kinds(self, count: int) -> Sequence[Kind]:
        return ("rotate",) * 3 + ("shift",) * 7

    def propose(self, rng: np.random.Generator, wish: Wish) -> tuple[FirstFrame, Iterator[Change]]:
        mover = self.nouns.index(wish.variant)
        start = FirstFrame.at_rest(np.full((2, 3), RADIUS))
        places = start.states[:, :2]
        while not _is_clear(start):
            bearing = rng.uniform(0, 2 * np.pi)
            places[:] = rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2)
            places[mover] += rng.uniform(*DISTANCE) * np.array([np.cos(bearing), np.sin(bearing)])
        aim = places[1 - mover] + rng.uniform(-_MISS, _MISS, 2) - places[mover]
        start.states[mover, 7:9] = rng.uniform(*SPEED) * aim / np.linalg.norm(aim)
        heading, (before, after) = rng.uniform(0, np.pi), rng.permutation(["upright", "lying"])
        start = _posed(start, before, heading)
        if wish.kind == "rotate":
            told = f"Rotate {self.called(CYLINDER)} from {before} to {after}"
            return start, iter([Change(_posed(start, after, heading), told)])
        shifts = (
            self.shift(start, mover, int(rng.integers(2)), length)
            for length in either_way(rng, *SHIFT, _SHIFTS)
        )
        return start, (shift for shift in shifts if _is_clear(shift.start))


def _posed(start: FirstFrame, pose: str, heading: float) -> FirstFrame:
    from scipy.spatial.transform import Rotation

    height, tilt = (HALF_LENGTH, 0) if pose == "upright" else (RADIUS, np.pi / 2)
    x, y, z, w = Rotation.from_euler("xz", [tilt, heading]).as_quat()
    states = start.states.copy()
    states[CYLINDER, 2:7] = height, w, x, y, z
    return FirstFrame(states)


def _is_clear(start: FirstFrame) -> bool:
    cylinder, ball = places = start.states[:, :2]
    return bool(np.abs(places).max() <= _REACH and np.linalg.norm(ball - cylinder) >= _NEAREST)
