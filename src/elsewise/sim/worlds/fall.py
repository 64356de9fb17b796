"""A ball in flight above its shadow, buffeted along each axis."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds.camera import VISUAL, import_mujoco
from elsewise.sim.worlds.hidden import HiddenWorld, Take, self_edges
from elsewise.sim.worlds.world import Edge

RADIUS = 0.1
GRAVITY = (8.0, 14.0)
# The share of its velocity that drag leaves the ball from one frame to the next.
RETAINED = 0.86

Span = tuple[float, float]


class Axis(NamedTuple):
    """In metres and seconds. `kick` is a frame's random change of velocity, at scale 1."""

    start: Span
    launch: Span
    kick: float
    in_view: Span
    downward: bool = False


AXES = (
    Axis(start=(-0.17, 0.17), launch=(-5.0, 5.0), kick=0.26, in_view=(-0.71, 0.71)),
    Axis(start=(-0.12, 0.12), launch=(-3.6, 3.6), kick=0.19, in_view=(-0.51, 0.51)),
    Axis(start=(0.62, 0.9), launch=(0.6, 4.0), kick=0.255, in_view=(0.11, 1.2), downward=True),
)

# The floor is grey, the ball brighter and the shadow darker: video keeps colour only coarsely.
_SCENE = f"""
<mujoco>
  {VISUAL}
  <visual><map znear="1"/></visual>
  <statistic extent="1"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64"
             rgb1=".52 .55 .6" rgb2=".56 .59 .64"/>
    <material name="floor" texture="tiles" texrepeat="8 8"/>
    <material name="ball" rgba="1 .85 .25 1" emission=".25"/>
  </asset>
  <worldbody>
    <camera pos="0 -7.35 6.81" euler="50 0 0" fovy="10.4"/>
    <geom type="plane" size="3 3 6" material="floor"/>
    <body>
      <joint type="slide" axis="1 0 0"/>
      <joint type="slide" axis="0 1 0"/>
      <geom type="cylinder" size="{RADIUS} .002" rgba=".05 .05 .08 1"/>
      <body>
        <joint type="slide" axis="0 0 1"/>
        <geom size="{RADIUS}" material="ball"/>
      </body>
    </body>
  </worldbody>
</mujoco>"""


class Fall(HiddenWorld):
    """Three independent axes, each with a position and a velocity. Gravity varies by episode."""

    name = "fall"
    default_episodes = 600
    default_steps = 24
    # After that the ball would land.
    most_steps = 24
    rate = 60
    states = ("x", "y", "z", "vx", "vy", "vz")
    auxiliaries = ("gravity", "condition")

    def __init__(self, system_seed: int = 0) -> None:
        super().__init__(system_seed)
        self.scales = self.noise_scales(len(AXES))
        self.model = import_mujoco().MjModel.from_xml_string(_SCENE)

    def graph(self) -> tuple[Edge, ...]:
        return self_edges(self.states) + tuple(Edge(f"v{axis}", axis, 1) for axis in "xyz")

    def play(self, rng: np.random.Generator, condition: int, steps: int) -> Take:
        gravity = rng.uniform(*GRAVITY)
        flights = [
            self._fly(rng, axis, scale, gravity)[:steps]
            for axis, scale in zip(AXES, self.scales[condition], strict=True)
        ]
        states = np.stack(flights, axis=2).reshape(steps, -1)
        return Take(states, {"gravity": np.full(steps, gravity)}, poses=states[:, :3])

    def _fly(
        self, rng: np.random.Generator, axis: Axis, scale: float, gravity: float
    ) -> Float[np.ndarray, "time 2"]:
        """Return position and velocity along one axis, by semi-implicit Euler steps."""
        pull = gravity * axis.downward / self.rate
        # The rare flight that leaves the view is redrawn on this axis alone, which couples nothing.
        while True:
            position, velocity = rng.uniform(*axis.start), rng.uniform(*axis.launch)
            flight = [(position, velocity)]
            for kick in rng.normal(0, scale * axis.kick, self.most_steps - 1):
                velocity = RETAINED * velocity - pull + kick
                position += velocity / self.rate
                flight.append((position, velocity))
            if all(axis.in_view[0] < place < axis.in_view[1] for place, _ in flight):
                return np.array(flight)
