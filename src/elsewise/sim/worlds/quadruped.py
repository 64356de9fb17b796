"""A four-legged robot with telescopic legs, and the trot that carries it."""

import copy
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8

from elsewise.sim.worlds.camera import VISUAL, import_mujoco

# Linear, then angular; always in the trunk's own frame.
Twist = Float[np.ndarray, " 6"]
# Forward, sideways and yaw.
Pace = Float[np.ndarray, " 3"]

# A frame lasts one step of the trot.
RATE, SUBSTEPS = 10, 20
HIPS = np.array([[0.2, 0.17], [0.2, -0.17], [-0.2, 0.17], [-0.2, -0.17]])
MASS, HEIGHT, LIFT, FOOT = 4.0, 0.14, 0.05, 0.022
INERTIA = (0.7, 0.8, 0.4)
HIP_STIFFNESS, LEG_STIFFNESS, LEG_DAMPING = 20.0, 220.0, 14.0
# The share of the gap between the trunk's pace and the commanded one that a step tries to close.
EAGERNESS = 0.6
PLANAR = [0, 1, 5]
_TEXELS, _TILE = 512, 8.0


def build(rng: np.random.Generator) -> Any:
    """Return the MuJoCo model, on a floor that `rng` paints."""
    colours = (".9 .2 .15", "1 .8 .15", ".15 .65 .25", ".2 .4 1")
    legs = "".join(
        f"""
        <body pos="{x} {y} 0">
          <joint name="roll{k}" axis="1 0 0"/>
          <joint name="pitch{k}" axis="0 1 0"/>
          <geom type="box" pos="0 0 -.03" size=".022 .022 .05" rgba="{colour} 1"/>
          <body>
            <joint name="length{k}" type="slide" axis="0 0 -1" armature=".05"/>
            <geom type="box" pos="0 0 .06" size=".012 .012 .06" rgba=".1 .1 .1 1"/>
            <geom size="{FOOT}" contype="1" rgba="{colour} 1"/>
          </body>
        </body>"""
        for k, ((x, y), colour) in enumerate(zip(HIPS, colours, strict=True))
    )
    servos = "".join(
        f"""
        <position joint="roll{k}" kp="{HIP_STIFFNESS}" kv=".1"/>
        <position joint="pitch{k}" kp="{HIP_STIFFNESS}" kv=".1"/>
        <position joint="length{k}" kp="{LEG_STIFFNESS}" kv="{LEG_DAMPING}"/>"""
        for k in range(len(HIPS))
    )
    model = import_mujoco().MjModel.from_xml_string(f"""
    <mujoco>
      {VISUAL}
      <statistic extent="1"/>
      <size memory="100K"/>
      <option timestep="{1 / RATE / SUBSTEPS}" integrator="implicitfast"/>
      <default>
        <geom contype="0" conaffinity="0" mass=".02" solref=".01 1" solimp=".98 .99 .001"/>
        <joint armature=".001"/>
      </default>
      <asset>
        <texture name="ground" type="2d" builtin="flat" width="{_TEXELS}" height="{_TEXELS}"/>
        <material name="ground" texture="ground" texuniform="true"
                  texrepeat="{2 / _TILE} {2 / _TILE}"/>
      </asset>
      <worldbody>
        <geom type="plane" size="60 60 120" material="ground" conaffinity="1"/>
        <body name="trunk">
          <freejoint/>
          <inertial pos="0 0 0" mass="{MASS}" diaginertia="{" ".join(map(str, INERTIA))}"/>
          <camera pos="-.4 0 .8" xyaxes="0 -1 0 1 0 .4" fovy="80"/>
          <geom type="box" size=".2 .07 .03" rgba=".9 .9 .92 1"/>
          <geom type="box" pos=".2 0 0" size=".015 .15 .015" rgba=".2 .2 .22 1"/>
          <geom type="box" pos="-.2 0 0" size=".015 .15 .015" rgba=".2 .2 .22 1"/>
          {legs}
        </body>
      </worldbody>
      <actuator>{servos}</actuator>
    </mujoco>""")
    model.tex_data[:] = _mottling(rng).ravel()
    return model


def _mottling(rng: np.random.Generator) -> UInt8[np.ndarray, "row column 3"]:
    """Return a seamless tile with patches of all sizes from about 15 cm to 2 m."""
    waves = np.fft.fftfreq(_TEXELS, _TILE / _TEXELS)
    frequency = np.hypot(*np.meshgrid(waves, waves))
    spectrum = np.exp(-((frequency / 5) ** 2)) / np.hypot(frequency, 0.7)
    fields = np.fft.ifft2(np.fft.fft2(rng.standard_normal((4, _TEXELS, _TEXELS))) * spectrum).real
    brightness, *tints = fields / fields.std()
    shades = np.tanh(0.45 * brightness[..., None] + 0.12 * np.stack(tints, axis=-1))
    return (128 + 120 * shades).astype(np.uint8)


class Quadruped:
    """The robot at one frame. Only its feet's contact with the floor moves it, and pushes."""

    def __init__(self, model: Any, rng: np.random.Generator) -> None:
        self.data = import_mujoco().MjData(model)
        turn = rng.uniform(0, np.pi)
        place = rng.uniform(-_TILE / 2, _TILE / 2, 2)
        self.data.qpos[:7] = *place, HEIGHT + FOOT, np.cos(turn), 0, 0, np.sin(turn)
        self.data.qpos[9::3] = HEIGHT
        self.model = model
        # The mean over the last frame interval.
        self.velocity: Twist = np.zeros(6)
        # Where the gait wants each foot, from under its hip.
        self.feet: Float[np.ndarray, "leg 2"] = np.zeros_like(HIPS)
        self.standing = np.array([True, False, False, True]) ^ (rng.random() < 0.5)

    def twin(self) -> "Quadruped":
        """Return a robot in the same state, which goes its own way from here."""
        twin = copy.copy(self)
        twin.data = copy.copy(self.data)
        return twin

    def kick(self, change: Twist) -> None:
        """Change the trunk's velocity, and what the gait senses of it."""
        self.data.qvel[:3] += self._attitude() @ change[:3]
        self.data.qvel[3:6] += change[3:]
        self.velocity = self.velocity + change

    def step(self, command: Pace, push: Twist) -> Twist:
        """Walk to the next frame under a steady force and torque, and return the velocity."""
        mujoco, data = import_mujoco(), self.data
        before, attitude = data.qpos[:7].copy(), self._attitude()
        data.body("trunk").xfrc_applied = (push.reshape(2, 3) @ attitude.T).ravel()
        for targets in self._stride(command):
            data.ctrl[:] = targets
            mujoco.mj_step(self.model, data)
        turn = np.empty(3)
        mujoco.mju_subQuat(turn, data.qpos[3:7], before[3:])
        shift = (data.qpos[:3] - before[:3]) @ (attitude + self._attitude()) / 2
        self.velocity = np.concatenate([shift, turn]) * RATE
        return self.velocity

    def _stride(self, command: Pace) -> Float[np.ndarray, "substep servo"]:
        """Sweep one diagonal pair of feet back, and swing the other ahead."""
        pace = self.velocity[PLANAR] + EAGERNESS * (command - self.velocity[PLANAR])
        sweep = (pace[:2] + pace[2] * HIPS[:, ::-1] * [-1, 1]) / RATE
        goal = np.where(self.standing[:, None], self.feet - sweep, sweep / 2)
        share = np.arange(1, SUBSTEPS + 1)[:, None] / SUBSTEPS
        ahead, left = np.moveaxis(self.feet + share[..., None] * (goal - self.feet), -1, 0)
        # The servos are soft, so a standing leg's targets allow for how its load will bend it.
        load = self.standing * self.model.body_mass.sum() * 9.81 / 2
        upright = 1 - load * (HEIGHT + FOOT) / HIP_STIFFNESS
        extra = np.where(self.standing, load / LEG_STIFFNESS, -LIFT * np.sin(np.pi * share) ** 2)
        # Aiming ahead by the servo's lag sets a swinging foot down on time.
        extra += LEG_DAMPING / LEG_STIFFNESS * np.gradient(extra, 1 / RATE / SUBSTEPS, axis=0)
        self.feet, self.standing = goal, ~self.standing
        # A round foot rolls, so the leg pivots about the floor and not the foot's centre.
        length = np.sqrt(ahead**2 + left**2 + (HEIGHT + FOOT) ** 2)
        roll, pitch = np.arctan2(left, HEIGHT + FOOT), -np.arcsin(ahead / length)
        joints = [upright * roll, upright * pitch, length - FOOT + extra]
        return np.stack(joints, axis=-1).reshape(SUBSTEPS, -1)

    def _attitude(self) -> Float[np.ndarray, "3 3"]:
        matrix = np.empty(9)
        import_mujoco().mju_quat2Mat(matrix, self.data.qpos[3:7])
        return matrix.reshape(3, 3)
