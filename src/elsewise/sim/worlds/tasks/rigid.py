"""Tasks that MuJoCo simulates. A body is its joint positions, and then their velocities."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds.camera import Film, camera, import_mujoco
from elsewise.sim.worlds.tasks.task import SIDE, Actions, Bodies, Task


class RigidTask(Task):
    substeps: ClassVar[int] = 5

    @abstractmethod
    def build(self) -> Any:
        """Return the MuJoCo model."""

    @cached_property
    def model(self) -> Any:
        return self.build()

    @cached_property
    def _data(self) -> Any:
        return import_mujoco().MjData(self.model)

    def simulate(
        self, bodies: Bodies, actions: Actions, push: Float[np.ndarray, " body"] | float = 0.0
    ) -> Bodies:
        """`push` is a force along the first joint."""
        step, model, data, moved = import_mujoco().mj_step, self.model, self._data, bodies.copy()
        position, velocity = data.qpos, data.qvel
        for body, action, force in zip(
            moved, actions, np.broadcast_to(push, len(bodies)), strict=True
        ):
            position[:], velocity[:] = body[: model.nq], body[model.nq :]
            # The solver's last answer belongs to another body, and would leave a trace in this one.
            data.ctrl[:], data.qfrc_applied[0], data.qacc_warmstart[:] = action, force, 0
            step(model, data, self.substeps)
            body[: model.nq], body[model.nq :] = position, velocity
        return moved

    @contextmanager
    def camera(self) -> Iterator[Film]:
        model = self.build()
        # Software OpenGL spends most of its time on these.
        model.light_castshadow[:], model.mat_reflectance[:] = False, 0
        with camera(model, SIDE) as film:
            yield lambda bodies: film(bodies[:, : model.nq])
