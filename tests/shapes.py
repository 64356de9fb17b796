"""Pairs of small pictures, in which something is done to one flat shape."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from PIL import Image, ImageDraw

SIDE = 56
OUTLINES = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6, "disc": 20}
ACTIONS = ("grow", "shrink", "light", "dim", "recolour")
SMALL = {"backbone": "pixels", "size": SIDE, "patches": 4}


@dataclass(frozen=True)
class Shape:
    name: str
    x: float
    y: float
    ground: tuple
    radius: float = 7
    lit: float = 0
    hue: int = 0

    @classmethod
    def random(cls, rng):
        x, y = rng.uniform(13, SIDE - 13, 2)
        ground, name = tuple(rng.integers(10, 60, 3).tolist()), rng.choice(list(OUTLINES))
        return cls(name, x, y, ground, rng.choice([6, 12]), rng.integers(2), rng.integers(2))

    def under(self, action, done):
        return replace(
            self,
            **{
                "grow": {"radius": 6 + 6 * done},
                "shrink": {"radius": 12 - 6 * done},
                "light": {"lit": done},
                "dim": {"lit": 1 - done},
                # This one is its own reverse.
                "recolour": {"hue": self.hue ^ round(done)},
                "none": {},
            }[action],
        )

    def picture(self):
        picture = Image.new("RGB", (2 * SIDE, 2 * SIDE), self.ground)
        colour = np.array([(160, 90, 20), (20, 90, 160)][self.hue]) + round(90 * self.lit)
        circle = 2 * self.x, 2 * self.y, 2 * float(self.radius)
        ImageDraw.Draw(picture).regular_polygon(circle, OUTLINES[self.name], fill=tuple(colour))
        return picture.reduce(2)


def photograph(folder, count, seed=0, actions=ACTIONS):
    """Write pairs.csv and its pictures. Returns the table, with each shape's place."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        shape, action = Shape.random(rng), actions[number % len(actions)]
        names = f"{number}a.png", f"{number}b.png"
        for done, name in enumerate(names):
            shape.under(action, done).picture().save(folder / name)
        rows.append((*names, action, str(shape.name), shape.x / SIDE, shape.y / SIDE))
    table = pl.DataFrame(rows, ["before", "after", "action", "object", "x", "y"], orient="row")
    table.write_csv(folder / "pairs.csv")
    return table


def film(script, seed=0):
    """Return frames in which each (action, frames) is done in turn to one shape."""
    shape, frames = replace(Shape.random(np.random.default_rng(seed)), radius=6, lit=0), []
    for action, length in script:
        frames += [shape.under(action, step / length).picture() for step in range(length)]
        shape = shape.under(action, 1)
    return np.stack(frames)
