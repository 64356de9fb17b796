"""A tower of cubes that falls, and that an intervention may or may not save."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float

from elsewise.sim.worlds.paired.stage import floor
from elsewise.sim.worlds.paired.world import (
    Change,
    FirstFrame,
    Kind,
    Masses,
    Motion,
    PairedWorld,
    View,
    Wish,
    either_way,
    with_one_swapped,
)

HALF = 0.5
# How far a cube may stick out from the one below it, along x and along y.
OVERHANG = 0.6
SHIFT, DEGREES = (0.2, 0.6), (20.0, 45.0)
# Nearer its tipping point, a tower is too slow to fall, or falls by the solver's error.
_FALLS, _STANDS = -0.04, 0.02
# Towers drawn at once, interventions drawn for them, and the most that one tower is simulated with.
_DRAWN, _CHANGES, _TRIED = 64, 24, 3

# Each cube's x, y and turn about the vertical, from the bottom up.
Plans = Float[np.ndarray, "*tower cube 3"]


class Blocktower(PairedWorld):
    """Three or four cubes. The observed tower always falls, and the changed one half the time."""

    name = "blocktower"
    nouns = ("cube",) * 4
    shapes = (f'type="box" size="{HALF} {HALF} {HALF}"',) * 4
    counts = (3, 4)
    variants = ("stands", "falls")
    radius = 0.65
    view = View(target=(0, 0, 1), degrees_down=25, distance=16, width=9)
    # Twice the paper's gravity lets a tower fall and settle within two seconds.
    setting = f"""
    <option gravity="0 0 -20" tolerance="1e-6"/>
    <default><geom friction=".5" solimp=".98 .98 .001"/></default>
    <worldbody>
      <geom type="plane" size="0 0 1" group="3"/>
      {floor(7.5, 3)}
      <geom type="plane" size="12 4 1" pos="0 6 4" zaxis="0 -1 0" rgba=".62 .63 .67 1"
            contype="0" conaffinity="0"/>
    </worldbody>"""
    substeps = 4

    def kinds(self, count: int) -> Sequence[Kind]:
        # Whether two cubes stand does not hang on their masses, so only four cubes lose one.
        if count == 3:
            return ("shift", "shift", "rotate")
        return ("remove",) * 9 + ("shift",) * 7 + ("rotate",) * 4

    def propose(self, rng: np.random.Generator, wish: Wish) -> tuple[FirstFrame, Iterator[Change]]:
        count = len(wish.masses)
        # Statics sifts many towers at once, for far less than the cost of simulating one.
        while True:
            plans = _draw(rng, count)
            plans = plans[margin(plans, wish.masses) < _FALLS]
            if wish.kind == "remove":
                for plan in plans[_promises(plans[:, :-1], wish)]:
                    return _stack(plan), iter([self.remove(_stack(plan), count - 1)])
                continue
            moves = _moves(rng, wish.kind, count)
            changed = plans[:, None] + moves
            promising = _promises(changed, wish) & _is_stacked(changed)
            for row in np.flatnonzero(promising.any(axis=1)):
                plan, chosen = plans[row], moves[promising[row]][:_TRIED]
                return _stack(plan), (self._moved(plan, move) for move in chosen)

    def grants(self, wish: Wish, observed: Motion, changed: Motion) -> bool:
        return has_fallen(observed) and has_fallen(changed) == (wish.variant == "falls")

    def _moved(self, plan: Plans, move: Plans) -> Change:
        [[cube, axis]] = np.argwhere(move)
        if axis < 2:
            return self.shift(_stack(plan), cube, axis, move[cube, axis])
        told = f"Rotate {self.called(cube)} by {np.degrees(move[cube, axis]):.2f} degrees"
        return Change(_stack(plan + move), told)


def margin(plans: Plans, masses: Masses) -> Float[np.ndarray, "*tower"]:
    """Return how far inside its support the worst-placed load is. Below zero the tower tips."""
    weights = np.triu(np.tile(masses[: plans.shape[-2]], (plans.shape[-2], 1)))[1:]
    loads = (weights / weights.sum(axis=1, keepdims=True)) @ plans[..., :2]
    reaches = []
    # A load rests on the overlap of two faces, so it must be over both.
    for faces in (plans[..., :-1, :], plans[..., 1:, :]):
        offset = (loads - faces[..., :2]) @ np.array([1, 1j]) * np.exp(-1j * faces[..., 2])
        reaches += [np.abs(offset.real), np.abs(offset.imag)]
    return HALF - np.max(reaches, axis=(0, -1))


def any_tower(rng: np.random.Generator, count: int) -> FirstFrame:
    """Draw a tower with no regard to whether it falls, or to what that shows of its masses."""
    return _stack(_draw(rng, count)[0])


def has_fallen(motion: Motion) -> bool:
    return bool((motion[0, :, 2] - motion[-1, :, 2]).max() > HALF)


def _draw(rng: np.random.Generator, count: int) -> Plans:
    offsets = rng.uniform(-OVERHANG, OVERHANG, (_DRAWN, count, 2))
    offsets[:, 0] = 0
    return np.dstack([offsets.cumsum(axis=1), rng.uniform(0, np.pi / 2, (_DRAWN, count))])


def _moves(rng: np.random.Generator, kind: Kind, count: int) -> Plans:
    """Draw what interventions add to a plan: one number each."""
    moves = np.zeros((_CHANGES, count, 3))
    each, cubes = np.arange(_CHANGES), rng.integers(count, size=_CHANGES)
    if kind == "rotate":
        moves[each, cubes, 2] = np.radians(either_way(rng, *DEGREES, _CHANGES))
    else:
        moves[each, cubes, rng.integers(2, size=_CHANGES)] = either_way(rng, *SHIFT, _CHANGES)
    return moves


def _promises(plans: Plans, wish: Wish) -> Bool[np.ndarray, "*tower"]:
    """Say which towers should end as wished. One that stands must fall under some other mass."""
    if wish.variant == "falls":
        return margin(plans, wish.masses) < _FALLS
    others = with_one_swapped(wish.masses, range(1, plans.shape[-2]))
    worst = np.min([margin(plans, other) for other in others], axis=0)
    return (margin(plans, wish.masses) > _STANDS) & (worst < _FALLS)


def _is_stacked(plans: Plans) -> Bool[np.ndarray, "*tower"]:
    """Say whether each cube still rests on the next, however both are turned."""
    return np.linalg.norm(np.diff(plans[..., :2], axis=-2), axis=-1).max(axis=-1) < 1.8 * HALF


def _stack(plan: Plans) -> FirstFrame:
    # MuJoCo finds no contact between faces that only just touch.
    heights = (2 * HALF - 1e-4) * (1 + np.arange(len(plan))) - HALF
    start = FirstFrame.at_rest(np.column_stack([plan[:, :2], heights]))
    start.states[:, 3], start.states[:, 6] = np.cos(plan[:, 2] / 2), np.sin(plan[:, 2] / 2)
    return start
