"""Photographs scenes with MuJoCo."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from elsewise.core.footage import Frame
from elsewise.sim.worlds.camera import VISUAL, canvas, import_mujoco
from elsewise.sim.worlds.household.world import Scene, Viewpoint

_FIELD_OF_VIEW = 45
_MOST_SHAPES = 300
_SHAPES = {"box": "mjGEOM_BOX", "ball": "mjGEOM_ELLIPSOID", "cylinder": "mjGEOM_CYLINDER"}
_PATTERNS = ((1, 1), (3, 3), (6, 6), (10, 0.1), (0.1, 8), (14, 2))
_ROOM = f"""
<mujoco>
  {VISUAL}
  <visual><global fovy="{_FIELD_OF_VIEW}"/><map znear=".5" zfar="30"/></visual>
  <statistic extent="1"/>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="32" height="32" rgb1="1 1 1"
      rgb2=".8 .8 .8"/>
    <material name="floor" texture="tiles" specular="0"/>
    <material name="wall" texture="tiles" specular="0"/>
  </asset>
  <worldbody>
    <light directional="true" specular="0 0 0" castshadow="false"/>
    <geom type="plane" size="6 6 1" material="floor"/>
    <geom type="plane" size="6 3 1" pos="0 2 2" zaxis="0 -1 0" material="wall"/>
  </worldbody>
</mujoco>"""


@contextmanager
def studio(side: int) -> Iterator[Callable[[Scene], Frame]]:
    """Yield a function that photographs a scene."""
    mujoco = import_mujoco()
    model = mujoco.MjModel.from_xml_string(_ROOM)
    data, drawn = mujoco.MjData(model), mujoco.MjvScene(model, maxgeom=_MOST_SHAPES)
    eye, shown = mujoco.MjvCamera(), mujoco.MjvOption()

    def photograph(scene: Scene) -> Frame:
        _decorate(model, rng := np.random.default_rng(scene.room))
        _light(model, rng if scene.lights is None else np.random.default_rng(scene.lights))
        eye.lookat[:], eye.distance, eye.azimuth, eye.elevation = scene.view
        mujoco.mj_fwdPosition(model, data)
        mujoco.mjv_updateScene(model, data, shown, None, eye, mujoco.mjtCatBit.mjCAT_ALL, drawn)
        for shape in (shape for thing in scene.things for shape in thing.shapes):
            geom, kind = drawn.geoms[drawn.ngeom], getattr(mujoco.mjtGeom, _SHAPES[shape.kind])
            colour = np.append(shape.colour.clip(0, 1), 1).astype(np.float32)
            mujoco.mjv_initGeom(geom, kind, shape.size, shape.place, shape.axes.ravel(), colour)
            geom.size[:], geom.emission, geom.specular = shape.size, shape.glow, 0
            drawn.ngeom += 1
        return draw(drawn)

    with canvas(model, side) as draw:
        yield photograph


def _decorate(model: Any, rng: np.random.Generator) -> None:
    model.mat_rgba[:, :3] = rng.uniform(0.35, 0.85, (2, 1)) + rng.uniform(-0.15, 0.15, (2, 3))
    model.mat_texrepeat[:] = rng.choice(_PATTERNS, 2)
    model.geom_pos[1, 1] = rng.uniform(1.6, 2.6)


def _light(model: Any, rng: np.random.Generator) -> None:
    model.light_dir[0] = rng.uniform((-1, 0, -1.2), (1, 1, -0.5))
    model.light_diffuse[0] = rng.uniform(0.2, 0.6) * rng.uniform(0.85, 1.15, 3)
    model.vis.headlight.ambient[:] = rng.uniform(0.2, 0.45)
    model.vis.headlight.diffuse[:] = rng.uniform(0.15, 0.35)


def in_picture(view: Viewpoint, points: np.ndarray) -> np.ndarray:
    """Return where points are seen, as shares of the picture's width and height."""
    azimuth, elevation = np.radians([view.azimuth, view.elevation])
    forward = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
    right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
    rays = points - (view.target - view.distance * forward)
    across = rays @ np.column_stack([right, np.cross(forward, right)]) / (rays @ forward)[:, None]
    return 0.5 + across / (2 * np.tan(np.radians(_FIELD_OF_VIEW / 2)))
