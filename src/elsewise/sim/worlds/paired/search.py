"""Looks for experiments that pass the two filters of Janny et al. (2022), equations 7 and 8."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.sim.worlds.camera import import_mujoco
from elsewise.sim.worlds.paired.stage import build
from elsewise.sim.worlds.paired.world import (
    FirstFrame,
    Masses,
    Motion,
    PairedWorld,
    every_mass,
    with_one_swapped,
)

# A scene in which no velocity passes this, two frames running, has come to rest.
_STILL = 0.01
# Two runs differ if some object is this far from itself on average. The paper's threshold is 100
# over 150 frames, and its objects and scenes are the size of ours.
APART = 100 / 150
_MOST_STARTS = 5000


class Outcomes:
    """The runs that follow one first frame. Each is simulated once, when it is first asked for."""

    def __init__(self, world: PairedWorld, start: FirstFrame, steps: int) -> None:
        self.world, self.start, self.steps = world, start, steps
        self._known: dict[tuple[float, ...], Motion] = {}

    def under(self, masses: Masses) -> Motion:
        # Only the ratios of the masses that are present matter.
        weights = [masses[index] for index in self.start.present]
        ratios = tuple(weight / min(weights) for weight in weights)
        if ratios not in self._known:
            self._known[ratios] = self._play(ratios)
        return self._known[ratios]

    def _play(self, ratios: tuple[float, ...]) -> Motion:
        mujoco, present = import_mujoco(), self.start.present
        model = _model(type(self.world), present, ratios)
        data, first = mujoco.MjData(model), self.start.states[list(present)]
        pose, velocity = data.qpos.reshape(-1, 7), data.qvel.reshape(-1, 6)
        pose[:], velocity[:] = first[:, :7], first[:, 7:]
        run, still = np.empty((self.steps, *first.shape)), 0
        run[0] = first
        for step in range(1, self.steps):
            mujoco.mj_step(model, data, self.world.substeps)
            run[step, :, :7], run[step, :, 7:] = pose, velocity
            still = still + 1 if np.abs(velocity).max() < _STILL else 0
            if still == 2:
                run[step:, :, :7], run[step:, :, 7:] = pose, 0
                break
        motion = np.zeros((self.steps, *self.start.states.shape))
        motion[:, present] = run
        return motion


@cache
def _model(world: type[PairedWorld], present: tuple[int, ...], ratios: tuple[float, ...]) -> Any:
    return build(world(), dict(zip(present, ratios, strict=True)))


class Trial(NamedTuple):
    """An experiment before it is filmed."""

    masses: Masses
    told: str
    observed: Motion
    changed: Motion


def differ(one: Motion, other: Motion) -> bool:
    distances = np.linalg.norm(one[..., :3] - other[..., :3], axis=-1)
    return bool(distances.mean(axis=0).max() > APART)


def is_counterfactual(changed: Outcomes, masses: Masses) -> bool:
    """Say whether the outcome hangs on some one object's mass."""
    others = with_one_swapped(masses, changed.start.present)
    return any(differ(changed.under(masses), changed.under(other)) for other in others)


def is_identifiable(observed: Outcomes, changed: Outcomes, masses: Masses) -> bool:
    """Say whether all masses that explain the observed run agree on the changed one."""
    # The nearest masses are the likeliest to be mistaken, and one mistake settles it.
    others = sorted(every_mass(len(masses)), key=lambda other: np.not_equal(other, masses).sum())
    return not any(
        not differ(observed.under(masses), observed.under(other))
        and differ(changed.under(masses), changed.under(other))
        for other in others
    )


def find_trial(world: PairedWorld, seed: int, number: int, steps: int, filtered: bool) -> Trial:
    """Return experiment `number`, which depends on no other."""
    wish, rng = world.wish(seed, number), np.random.default_rng([seed, 0, number])
    masses = wish.masses
    for _ in range(_MOST_STARTS):
        start, changes = world.propose(rng, wish)
        observed = Outcomes(world, start, steps)
        for change in changes:
            changed = Outcomes(world, change.start, steps)
            if (
                world.grants(wish, observed.under(masses), changed.under(masses))
                and is_counterfactual(changed, masses)
                and (not filtered or is_identifiable(observed, changed, masses))
            ):
                return Trial(masses, change.told, observed.under(masses), changed.under(masses))
    raise ElsewiseError(
        f"None of {_MOST_STARTS:,} scenes of {world.name} passed the filters for experiment "
        f"{number}. Try another `seed` or `steps`."
    )
