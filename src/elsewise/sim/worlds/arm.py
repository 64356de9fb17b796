"""A seven-joint arm with a gripper, whose servos chase random targets."""

from typing import NamedTuple

import numpy as np

from elsewise.sim.worlds.camera import VISUAL, import_mujoco
from elsewise.sim.worlds.hidden import HiddenWorld, Take, self_edges
from elsewise.sim.worlds.world import Edge

RATE, BURN_IN = 10, 40
ROLL, BEND = "0 0 1", "0 1 0"


class ArmLink(NamedTuple):
    """A joint's axis and resting angle, and the box that it carries."""

    axis: str
    rest: float
    length: float
    width: float
    colour: str


# The resting pose is bent at each elbow, so that no two rolling joints share an axis.
LINKS = (
    ArmLink(ROLL, 0.0, 0.18, 0.12, ".9 .2 .15"),
    ArmLink(BEND, -0.6, 0.2, 0.09, "1 .8 .15"),
    ArmLink(ROLL, 0.0, 0.2, 0.1, ".15 .65 .25"),
    ArmLink(BEND, 1.8, 0.2, 0.08, ".95 .55 .85"),
    ArmLink(ROLL, 0.0, 0.18, 0.09, ".2 .4 1"),
    ArmLink(BEND, 1.0, 0.11, 0.065, "1 .55 .1"),
    ArmLink(ROLL, 0.8, 0.07, 0.17, ".2 .85 .9"),
)
JOINTS = len(LINKS)
REST = np.array([*(link.rest for link in LINKS), 0.1])
# Targets are uniform within this distance of rest, at scale 1: radians, then the finger's metres.
REACH = np.array([1.1] * JOINTS + [0.075])
# Geared motors outweigh the links, so one joint's motion barely disturbs another's.
MOTOR_INERTIA, FREQUENCY, DAMPING_RATIO = 100.0, 3.1, 0.4


def _scene() -> str:
    bodies, offset = "", 0.0
    for number, link in enumerate(LINKS):
        middle, width = link.length / 2, link.width
        depth = min(0.6 * width, 0.06)
        # A box shows its roll by its outline, and a pale ridge along one face shows which way.
        bodies += f"""
        <body name="link{number + 1}" pos="0 0 {offset}" gravcomp="1">
          <joint name="joint{number + 1}" axis="{link.axis}"/>
          <geom pos="0 0 {middle}" size="{depth} {width} {middle}" rgba="{link.colour} 1"/>
          <geom pos="0 {-width} {middle}" size=".018 .035 {0.8 * middle}" rgba="1 1 1 1"/>"""
        offset = link.length
    fingers = "".join(
        f"""
        <body pos="0 0 {offset}" gravcomp="1">
          <joint name="finger{number}" type="slide" axis="0 1 0"/>
          <geom pos="0 {side * 0.022} .08" size=".04 .022 .08" rgba="{colour} 1"/>
        </body>"""
        for number, side, colour in ((1, 1, "1 1 .7"), (2, -1, "1 .35 .45"))
    )
    servos = "".join(f'<position joint="joint{k + 1}"/>' for k in range(JOINTS))
    return f"""
    <mujoco>
      {VISUAL}
      <compiler angle="radian"/>
      <option timestep="{1 / RATE}" integrator="implicitfast"/>
      <default>
        <geom type="box" contype="0" conaffinity="0" density="100"/>
        <joint armature="{MOTOR_INERTIA}"/>
        <position kp="{MOTOR_INERTIA * FREQUENCY**2}"
                  kv="{2 * DAMPING_RATIO * FREQUENCY * MOTOR_INERTIA}"/>
      </default>
      <worldbody>
        <camera pos="1.07 -2.48 1.2" xyaxes="2.5 1 0 -.092 .23 1" fovy="24.5"/>
        <light directional="true" dir="-.2 .5 -1" diffuse=".3 .3 .3" specular="0 0 0"/>
        <geom pos="0 0 -.06" size=".16 .16 .06" rgba=".3 .3 .33 1"/>
        {bodies}{fingers}{"</body>" * JOINTS}
      </worldbody>
      <actuator>{servos}<position joint="finger1"/></actuator>
    </mujoco>"""


_ANGLES = tuple(f"joint{k + 1}" for k in range(JOINTS))
_SPEEDS = tuple(f"{joint}_velocity" for joint in _ANGLES)


class Arm(HiddenWorld):
    """Each joint is a second-order random process. Hand and second finger follow from the rest."""

    name = "arm"
    default_episodes = 600
    default_steps = 32
    rate = RATE
    states = (
        *_ANGLES,
        *_SPEEDS,
        *(f"hand_{part}" for part in ("x", "y", "z", "qw", "qx", "qy", "qz")),
        *("finger1", "finger2", "finger1_velocity", "finger2_velocity"),
    )

    def __init__(self, system_seed: int = 0) -> None:
        super().__init__(system_seed)
        self.scales = self.noise_scales(len(REST))
        self.model = import_mujoco().MjModel.from_xml_string(_scene())

    @property
    def independent(self) -> tuple[str, ...]:
        return (*_ANGLES, *_SPEEDS, "finger1", "finger1_velocity")

    def graph(self) -> tuple[Edge, ...]:
        """Return the paper's reference graph, which omits the servos and the kinematics."""
        drives = zip(_SPEEDS, _ANGLES, strict=True)
        return self_edges(self.states) + tuple(Edge(speed, angle, 1) for speed, angle in drives)

    def play(self, rng: np.random.Generator, condition: int, steps: int) -> Take:
        mujoco = import_mujoco()
        data = mujoco.MjData(self.model)
        data.qpos[:-1] = REST
        hand = data.body(f"link{JOINTS}")
        reach = REACH * self.scales[condition]
        states, poses = [], []
        for target in REST + reach * rng.uniform(-1, 1, (BURN_IN + steps, len(REST))):
            data.ctrl[:] = target
            # With one step to a frame, a velocity is the mean over the last frame interval.
            mujoco.mj_step(self.model, data)
            data.qpos[-1], data.qvel[-1] = -data.qpos[-2], -data.qvel[-2]
            # The quaternion is a product over the joints, so its sign never jumps.
            mujoco.mj_kinematics(self.model, data)
            joints = (data.qpos[:JOINTS], data.qvel[:JOINTS])
            fingers = (data.qpos[JOINTS:], data.qvel[JOINTS:])
            states.append(np.concatenate([*joints, hand.xpos, hand.xquat, *fingers]))
            poses.append(data.qpos.copy())
        return Take(np.array(states[BURN_IN:]), poses=np.array(poses[BURN_IN:]))
