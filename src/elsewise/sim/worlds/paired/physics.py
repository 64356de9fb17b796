"""Plays a first frame forward under any masses."""

from functools import cache
from typing import Any

import numpy as np

from elsewise.sim.worlds.camera import import_mujoco
from elsewise.sim.worlds.paired.stage import build
from elsewise.sim.worlds.paired.world import FirstFrame, Masses, Motion, PairedWorld

# A scene in which no velocity passes this, two frames running, has come to rest.
_STILL = 0.01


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
