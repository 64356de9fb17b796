"""A paired world as MuJoCo models, and where its camera sees things."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from elsewise.sim.worlds.camera import VISUAL, import_mujoco
from elsewise.sim.worlds.hidden import Poses
from elsewise.sim.worlds.paired.world import COLOURS, RATE, Motion, PairedWorld, View

_OUT_OF_SIGHT = (0, 0, -1000, 1, 0, 0, 0)
# The headlight alone would light two sides of a cube alike.
_LOOKS = f"""
{VISUAL}
<visual><map znear="2" zfar="100"/><headlight ambient=".45 .45 .45" diffuse=".3 .3 .3"/></visual>
<statistic extent="1"/>
<worldbody>
  <light directional="true" dir=".5 .3 -1" diffuse=".35 .35 .35" specular="0 0 0"/>
</worldbody>"""


def build(world: PairedWorld, masses: Mapping[int, float], extras: str = "") -> Any:
    """Return a model of the objects that `masses` numbers."""
    colours = [COLOURS[name] for name in world.colours]
    bodies = "".join(
        f'<body><freejoint/><geom {world.shapes[index]} mass="{mass}" rgba="{colours[index]} 1"/>'
        "</body>"
        for index, mass in masses.items()
    )
    return import_mujoco().MjModel.from_xml_string(f"""
    <mujoco>
      <size memory="1M"/>
      <option timestep="{1 / (RATE * world.substeps)}"/>
      {world.setting}{extras}
      <worldbody>{bodies}</worldbody>
    </mujoco>""")


def film_set(world: PairedWorld) -> Any:
    """Return the model to film: every object that the world can have, lights and a camera."""
    view = world.view
    place = " ".join(map(str, _camera_axes(view)[1]))
    angle = np.degrees(2 * np.arctan(view.width / 2 / view.distance))
    camera = f'<camera pos="{place}" euler="{90 - view.degrees_down} 0 0" fovy="{angle}"/>'
    everything = dict.fromkeys(range(len(world.shapes)), 1)
    return build(world, everything, f"{_LOOKS}<worldbody>{camera}</worldbody>")


def poses(world: PairedWorld, motion: Motion) -> Poses:
    """Return `film_set`'s coordinates for a run, with absent objects out of sight."""
    placed = np.tile(np.array(_OUT_OF_SIGHT, float), (len(motion), len(world.shapes), 1))
    present = np.flatnonzero(motion[0].any(axis=1))
    placed[:, present] = motion[:, present, :7]
    return placed.reshape(len(motion), -1)


def projection(view: View, size: int) -> Float[np.ndarray, "3 4"]:
    """Return the matrix from (x, y, z, 1) to depth times (pixels right, pixels down, 1)."""
    axes, place = _camera_axes(view)
    focal = size * view.distance / view.width
    lens = np.array([[focal, 0, size / 2], [0, focal, size / 2], [0, 0, 1]])
    return lens @ np.column_stack([axes, -axes @ place])


def floor(reach: float, tile: float) -> str:
    """Write a checked floor's looks, out to `reach` from the middle. Nothing touches it."""
    # Plain squares are drawn faster than a texture.
    middles = np.arange(tile / 2 - reach, reach, tile)
    return "".join(
        f'<geom type="plane" size="{tile / 2} {tile / 2} 1" pos="{x} {y} 0" contype="0" '
        f'conaffinity="0" rgba="{".6 .61 .63" if (row + column) % 2 else ".68 .69 .71"} 1"/>'
        for row, y in enumerate(middles)
        for column, x in enumerate(middles)
    )


def walls(reach: float, height: float, contact: str) -> str:
    """Write four thick walls, whose inner faces are `reach` from the middle."""
    middle, half = reach + 2, reach + 4
    return "".join(
        f'<geom type="box" pos="{x} {y} 0" size="{2 if x else half} {2 if y else half} {height}" '
        f'rgba=".4 .41 .44 1" {contact}/>'
        for x, y in ((middle, 0), (-middle, 0), (0, middle), (0, -middle))
    )


def _camera_axes(view: View) -> tuple[Float[np.ndarray, "3 3"], Float[np.ndarray, "3"]]:
    """Return the picture's right, down and forward, and the camera's place."""
    sine, cosine = np.sin(np.radians(view.degrees_down)), np.cos(np.radians(view.degrees_down))
    axes = np.array([[1, 0, 0], [0, -sine, -cosine], [0, cosine, -sine]])
    return axes, np.array(view.target) - view.distance * axes[2]
