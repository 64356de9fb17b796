"""Builds MuJoCo scenes and films them, with or without a display."""

import ctypes.util
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import numpy as np

from elsewise.core.errors import ElsewiseError
from elsewise.core.extras import import_extra
from elsewise.core.footage import Frame
from elsewise.sim.worlds.hidden import Poses

SIDE = 128
# H.264's rate factor. Coarser video would blur movements of a tenth of a pixel.
QUALITY = 12
# Shadow maps and fine meshes would cost software OpenGL ten times as much. Multisampling stays,
# since it shows movements of less than a pixel.
VISUAL = """
<visual>
  <quality shadowsize="0" offsamples="4" numslices="16" numstacks="8" numquads="1"/>
  <headlight ambient=".5 .5 .5" diffuse=".5 .5 .5" specular="0 0 0"/>
</visual>"""

Film = Callable[[Poses], Iterator[Frame]]


def import_mujoco() -> Any:
    try:
        return import_extra("mujoco")
    except ElsewiseError:
        raise
    except Exception as error:
        # MuJoCo loads the OpenGL that MUJOCO_GL names as it is imported.
        raise _no_opengl(error) from error


@contextmanager
def camera(model: Any, side: int = SIDE) -> Iterator[Film]:
    """Yield a function that films poses, a frame at a time, through the model's first camera."""
    mujoco = import_mujoco()
    data, scene = mujoco.MjData(model), mujoco.MjvScene(model, maxgeom=model.ngeom)
    view, shown = mujoco.MjvCamera(), mujoco.MjvOption()
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def film(poses: Poses) -> Iterator[Frame]:
        for pose in poses:
            data.qpos[:] = pose
            mujoco.mj_fwdPosition(model, data)
            mujoco.mjv_updateScene(
                model, data, shown, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene
            )
            yield draw(scene)

    with canvas(model, side) as draw:
        yield film


@contextmanager
def canvas(model: Any, side: int) -> Iterator[Callable[[Any], Frame]]:
    """Yield a function that draws an `MjvScene` of this model."""
    mujoco = import_mujoco()
    model.vis.global_.offwidth = model.vis.global_.offheight = side
    window = mujoco.MjrRect(0, 0, side, side)

    def draw(scene: Any) -> Frame:
        mujoco.mjr_render(window, scene, context)
        upside_down = np.empty((side, side, 3), np.uint8)
        mujoco.mjr_readPixels(upside_down, None, window, context)
        return np.ascontiguousarray(upside_down[::-1])

    # Small frames are drawn fastest on the calling thread.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    try:
        # Without a display GLFW only warns, and it is MuJoCo's context that fails.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="glfw")
            opengl = _backend().GLContext(side, side)
            opengl.make_current()
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    except Exception as error:
        # Each backend fails in its own way, down to an AttributeError for a missing library.
        raise _no_opengl(error) from error
    try:
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        yield draw
    finally:
        context.free()
        # Dropping it frees it. Left to the interpreter's exit, that would print an error.
        del opengl


def share_opengl() -> None:
    """Point Gymnasium's renderer to the OpenGL that works without a display, if MuJoCo has one.

    Call it before any environment is made: the import keeps its callers' variables alive.
    """
    with suppress(Exception):
        if name := _backend().__name__.partition(".")[2]:
            os.environ["MUJOCO_GL"] = name


def _backend() -> Any:
    """Return MuJoCo's own choice of OpenGL, unless that would need a display that is absent."""
    # MuJoCo reads this only as it is imported, and `share_opengl` may have set it since.
    if (chosen := os.environ.get("MUJOCO_GL")) in ("osmesa", "egl"):
        return import_module(f"mujoco.{chosen}")
    settled = any(os.environ.get(name) for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))
    if settled or sys.platform != "linux":
        return import_mujoco()
    return import_module("mujoco.osmesa" if ctypes.util.find_library("OSMesa") else "mujoco.egl")


def _no_opengl(error: Exception) -> ElsewiseError:
    chosen = os.environ.get("MUJOCO_GL")
    return ElsewiseError(
        f"MuJoCo cannot start OpenGL{f' with MUJOCO_GL={chosen}' if chosen else ''}: "
        f"{str(error).rstrip('.')}. On Debian or Ubuntu, run `sudo apt install libosmesa6` and "
        "set MUJOCO_GL=osmesa."
    )
