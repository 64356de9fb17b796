"""Gymnasium's cheetah and ant, with a hidden wind, target speed or direction."""

from abc import abstractmethod
from importlib.resources import files
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from elsewise.core.extras import import_extra
from elsewise.sim.worlds.camera import import_mujoco
from elsewise.sim.worlds.tasks.task import (
    Actions,
    Bodies,
    Contexts,
    Observations,
    Rewards,
    RigidTask,
    Teacher,
)

if TYPE_CHECKING:
    from elsewise.training.loop import Trainer

# In newtons, on a cheetah that weighs 137, and in metres a second.
WIND, SPEED, FASTEST = 25.0, 1.5, 3.0
_EFFORT = 0.05


class Legged(RigidTask):
    """It sees what Gymnasium's own environment sees: all but its place on the floor."""

    asset: ClassVar[str]
    unseen: ClassVar[int]
    # The rounds of practice that its teacher gets.
    rounds: ClassVar[int]

    def build(self) -> Any:
        asset = files(import_extra("gymnasium")) / "envs/mujoco/assets" / self.asset
        model = import_mujoco().MjModel.from_xml_path(str(asset))
        # The ant's own integrator costs four times as much.
        model.opt.integrator = import_mujoco().mjtIntegrator.mjINT_EULER
        return model

    def start(self, rng: np.random.Generator) -> np.ndarray:
        position = self.model.qpos0 + rng.uniform(-0.1, 0.1, self.model.nq)
        import_mujoco().mj_normalizeQuat(self.model, position)
        return np.concatenate([position, rng.normal(0, 0.1, self.model.nv)])

    def observe(self, bodies: Bodies) -> Observations:
        return bodies[:, self.unseen :]

    def teacher(self, trainer: "Trainer") -> Teacher:
        from elsewise.sim.worlds.tasks.practice import practise

        return practise(self, self.tilt, self.rounds, trainer)

    @abstractmethod
    def tilt(self, bodies: Bodies) -> Rewards:
        """Return 1 minus the cosine of the trunk's tilt."""


def _joints(*names: str) -> tuple[str, ...]:
    return (*names, *(f"{name}_rate" for name in names))


class _Cheetah(Legged):
    asset, unseen, rounds = "half_cheetah.xml", 1, 300
    _LEGS = tuple(
        f"{leg}_{part}" for leg in ("back", "front") for part in ("thigh", "shin", "foot")
    )
    states = _joints("x", "z", "pitch", *_LEGS)[1:]
    controls = tuple(f"torque_{joint}" for joint in _LEGS)

    def tilt(self, bodies: Bodies) -> Rewards:
        return 1 - np.cos(bodies[:, 2])

    def run(
        self, bodies: Bodies, actions: Actions, wind: Any, target: Any
    ) -> tuple[Bodies, Rewards]:
        moved = self.simulate(bodies, actions, wind)
        miss = np.abs((moved[:, 0] - bodies[:, 0]) * self.rate - target)
        return moved, -miss - _EFFORT * np.square(actions).sum(axis=1)


class CheetahWindEpisode(_Cheetah):
    name, context = "cheetah-wind-episode", ("wind",)

    def draw_context(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        return np.full((steps, 1), rng.uniform(-WIND, WIND))

    def advance(
        self, bodies: Bodies, actions: Actions, contexts: Contexts
    ) -> tuple[Bodies, Rewards]:
        return self.run(bodies, actions, contexts[:, 0], SPEED)


class CheetahWindStep(CheetahWindEpisode):
    """The wind swings to and fro, once in 3 to 8 seconds."""

    name = "cheetah-wind-step"

    def draw_context(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        turns = np.arange(steps)[:, None] / self.rate / rng.uniform(3, 8) + rng.random()
        return WIND * np.sin(2 * np.pi * turns)


class CheetahSpeed(_Cheetah):
    name, context = "cheetah-speed", ("target_speed",)

    def draw_context(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        return np.full((steps, 1), rng.uniform(0, FASTEST))

    def advance(
        self, bodies: Bodies, actions: Actions, contexts: Contexts
    ) -> tuple[Bodies, Rewards]:
        return self.run(bodies, actions, 0.0, contexts[:, 0])


class AntDirection(Legged):
    """The reward is the speed along a direction that differs between episodes."""

    name, context = "ant-direction", ("direction_x", "direction_y")
    asset, unseen, rounds = "ant.xml", 2, 400
    _LEGS = tuple(f"{part}_{leg}" for leg in "1234" for part in ("hip", "ankle"))
    states = (
        *("z", "qw", "qx", "qy", "qz", *_LEGS),
        *("vx", "vy", "vz", "wx", "wy", "wz", *_joints(*_LEGS)[8:]),
    )
    # Gymnasium's motors begin with the fourth leg.
    controls = tuple(f"torque_{joint}" for joint in _LEGS[6:] + _LEGS[:6])

    def tilt(self, bodies: Bodies) -> Rewards:
        return 2 * np.square(bodies[:, 4:6]).sum(axis=1)

    def draw_context(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        angle = rng.uniform(0, 2 * np.pi)
        return np.tile([np.cos(angle), np.sin(angle)], (steps, 1))

    def advance(
        self, bodies: Bodies, actions: Actions, contexts: Contexts
    ) -> tuple[Bodies, Rewards]:
        moved = self.simulate(bodies, actions)
        speed = ((moved - bodies)[:, :2] * contexts).sum(axis=1) * self.rate
        return moved, speed - _EFFORT * np.square(actions).sum(axis=1)
