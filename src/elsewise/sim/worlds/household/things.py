"""One object: how it looks, what state it is in, and the shapes that draw it."""

import colorsys
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elsewise.sim.worlds.household.furniture import CLASSES, Part, Vector, X, Y, Z

# Each action sets one condition, which runs from 0 to 1.
ACTIONS = {
    "open": ("ajar", 1.0),
    "close": ("ajar", 0.0),
    "turn on": ("lit", 1.0),
    "turn off": ("lit", 0.0),
    "dirty": ("stained", 1.0),
    "clean": ("stained", 0.0),
    "knock over": ("toppled", 1.0),
}
_STAINS = 18
# Each class has its own dirt: the ranges of its hue, vividness and brightness, and its shape.
_DIRT = [
    ((0.04, 0.12), (0.5, 0.9), (0.25, 0.5)),
    ((0, 1), (0, 0.2), (0.03, 0.2)),
    ((0.2, 0.4), (0.5, 0.9), (0.25, 0.55)),
    ((0.08, 0.16), (0.1, 0.35), (0.65, 0.85)),
]
_BLOTS = [(0.07, 0.07), (0.17, 0.028), (0.04, 0.04)]
# The axes whose joint length is 1 on each face of a unit shape.
_FACES = {
    "box": [[0], [1], [2]],
    "ball": [[0, 1, 2]],
    "cylinder": [[0, 1], [2]],
    "tube": [[0, 2], [1]],
}


class Shape(NamedTuple):
    kind: str
    size: np.ndarray
    place: np.ndarray
    axes: np.ndarray
    colour: np.ndarray
    glow: float = 0.0


@dataclass(frozen=True)
class Thing:
    name: str
    # Picks its colours, proportions and stains.
    looks: int
    place: tuple[float, float]
    scale: float
    facing: float
    ajar: float = 0.0
    lit: float = 0.0
    stained: float = 0.0
    toppled: float = 0.0

    def under(self, action: str, done: float) -> "Thing":
        """Return it with this share of an action done."""
        condition, goal = ACTIONS[action]
        return replace(self, **{condition: goal * done + (1 - goal) * (1 - done)})  # type: ignore[arg-type]

    @cached_property
    def shapes(self) -> list[Shape]:
        """Its parts in their order, then any stains."""
        return list(self._shapes())

    def _shapes(self) -> Iterator[Shape]:
        rng, parts = np.random.default_rng(self.looks), CLASSES[self.name]
        style = list(CLASSES).index(self.name)
        paint, reach, side = _paint(rng, style), rng.uniform(0.7, 1.0), rng.choice([-1, 1])
        paint["light"] = paint["unlit"] + self.lit * (paint["light"] - paint["unlit"])
        wide, tall = rng.uniform(0.88, 1.12, 2) * self.scale
        stretch = np.array([wide, wide, tall])
        # It falls sideways, about its own middle.
        turn = _rotation(Z, self.facing) @ _rotation(Y, side * 90 * self.toppled)
        middle = np.array([0, 0, 0.45 * tall])
        base = np.array([*self.place, 0]) + middle
        stains = _stains(rng, parts, style) if self.stained else []
        amount = self.ajar * reach
        swings = {
            part.joint: _rotation(part.joint.axis, part.joint.degrees * amount) for part in parts
        }
        for count, (part, axes) in enumerate([*((part, np.eye(3)) for part in parts), *stains]):
            joint, swing = part.joint, swings[part.joint]
            place = swing @ np.subtract(part.place, joint.pivot) + joint.pivot
            place = (place + np.multiply(joint.slide, amount)) * stretch
            size, kind, stain = (
                np.multiply(part.size, stretch),
                str(part.shape),
                count >= len(parts),
            )
            if kind == "tube":
                kind, size, axes = "cylinder", size[[0, 2, 1]], _rotation(X, 90)
            yield Shape(
                kind,
                size * (self.stained if stain else 1),
                base + turn @ (place - middle),
                turn @ swing @ axes,
                paint["stain" if stain else part.role],
                self.lit * (part.role == "light"),
            )


def _rotation(axis: Vector, degrees: float) -> np.ndarray:
    # SciPy's takes ten times as long, which would double the time of a picture.
    x, y, z = axis
    cross, angle = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), math.radians(degrees)
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


def _paint(rng: np.random.Generator, style: int) -> dict[str, np.ndarray]:
    def tint(*ranges: tuple[float, float]) -> np.ndarray:
        return np.array(colorsys.hsv_to_rgb(*(rng.uniform(*span) for span in ranges)))

    body = tint((0, 1), (0, 0.7), (0.5, 0.95))
    return {
        "body": body,
        "cover": body * rng.uniform(0.8, 1.05)
        if rng.random() < 0.6
        else tint((0, 1), (0, 0.6), (0.5, 0.95)),
        "inside": body * rng.uniform(0.15, 0.5),
        "trim": tint((0, 1), (0, 0.3), (0.15, 0.8)),
        "light": tint((0, 0.6), (0.1, 0.7), (0.9, 1)),
        "unlit": tint((0, 1), (0, 0.3), (0.15, 0.45)),
        "stain": tint(*_DIRT[style % len(_DIRT)]),
    }


def _stains(
    rng: np.random.Generator, parts: list[Part], style: int
) -> list[tuple[Part, np.ndarray]]:
    """Scatter flat blots on the front and top of the body and its covers."""
    surfaces = [part for part in parts if part.role in ("body", "cover")]
    blots = []
    for count in range(_STAINS):
        part = surfaces[rng.integers(len(surfaces)) * (count % 2)]
        ray = rng.uniform((-0.8, -1, -0.7), (0.8, -0.3, 1))
        if part.shape == "box" and rng.random() < 0.8:
            # The broadest face that can be seen takes most.
            ray[1 if part.size[1] <= part.size[2] else 2] = (
                -1 if part.size[1] <= part.size[2] else 1
            )
        hit = max(_FACES[part.shape], key=lambda axes: math.hypot(*ray[axes]))
        normal = np.zeros(3)
        normal[hit] = ray[hit] / np.array(part.size)[hit]
        x, y, z = part.place + ray / np.linalg.norm(ray[hit]) * part.size
        heading = math.degrees(math.atan2(normal[1], normal[0]))
        tilt = math.degrees(math.atan2(math.hypot(*normal[:2]), normal[2]))
        axes = _rotation(Z, heading) @ _rotation(Y, tilt)
        wide, long = rng.uniform(0.6, 1.4, 2) * _BLOTS[style % len(_BLOTS)]
        blots.append((Part("trim", "ball", (wide, long, 0.015), (x, y, z), part.joint), axes))
    return blots
