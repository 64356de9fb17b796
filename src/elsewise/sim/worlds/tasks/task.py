"""What a world to act in supplies. Its physics moves many bodies at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds.camera import Film, camera, import_mujoco

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer

Bodies = Float[np.ndarray, "body coordinate"]
Observations = Float[np.ndarray, "body state"]
Actions = Float[np.ndarray, "body control"]
Contexts = Float[np.ndarray, "body context"]
Rewards = Float[np.ndarray, " body"]
Teacher = Callable[[Observations, Contexts], Actions]

SIDE = 256


class Task(ABC):
    """Every control runs from -1 to 1, and no episode ends early."""

    name: ClassVar[str]
    states: ClassVar[tuple[str, ...]]
    controls: ClassVar[tuple[str, ...]]
    # What the teacher is told, and the logs leave out.
    context: ClassVar[tuple[str, ...]]
    # The states that a goal names, in a world without rewards.
    goal: ClassVar[tuple[str, ...]] = ()
    # Rows per second.
    rate: ClassVar[int] = 20
    default_episodes: ClassVar[int] = 300
    default_steps: ClassVar[int] = 200

    @abstractmethod
    def start(self, rng: np.random.Generator) -> Float[np.ndarray, " coordinate"]:
        """Draw one body."""

    @abstractmethod
    def draw_context(self, rng: np.random.Generator, steps: int) -> Float[np.ndarray, "time _"]:
        """Draw one episode's context. That of a row moves the next row."""

    @abstractmethod
    def advance(
        self, bodies: Bodies, actions: Actions, contexts: Contexts
    ) -> tuple[Bodies, Rewards]:
        """Take one step, without its jolt."""

    def observe(self, bodies: Bodies) -> Observations:
        return bodies

    @abstractmethod
    def teacher(self, trainer: "Trainer") -> Teacher:
        """Return a controller that is told the context."""

    @abstractmethod
    def camera(self) -> AbstractContextManager[Film]:
        """Yield what films bodies."""

    def jolt(self, rng: np.random.Generator) -> np.ndarray:
        """Draw what chance adds to a body in one step."""
        return np.zeros(1)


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
