"""What a user says of the things to follow in a video, and what a model says of their tracks."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from elsewise.core.episodes import Layout
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.footage import Footage
from elsewise.core.limits import MAX_POINTS
from elsewise.core.record import Record

AXES = "x", "y", "angle"
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_POINT = re.compile(rf"\s*([^=]*[^=\s])\s*={_NUMBER},{_NUMBER}(?:@\s*(\d+)\s*)?")
_SCALE = re.compile(",".join([_NUMBER] * 4) + f"={_NUMBER}m?\\s*")


class Point(NamedTuple):
    name: str
    x: float
    y: float
    step: int


def parse_points(texts: Sequence[str], footage: Footage) -> list[Point]:
    points = []
    for text in texts:
        if not (found := _POINT.fullmatch(text)):
            raise ElsewiseError(
                f"`point='{text}'` must be a name and its pixel, as in ball=320,240, or with a "
                "later step than 0, ball=320,240@12."
            )
        point = Point(found[1], float(found[2]), float(found[3]), int(found[4] or 0))
        _require_inside(f"`point='{text}'`", [point[1:3]], footage)
        if point.step >= len(footage):
            raise ElsewiseError(
                f"`point='{text}'` is past the last step of {footage.name}, {len(footage) - 1}."
            )
        points.append(point)
    names = [own.name.casefold() for own in points]
    if twice := {own.name for own in points if names.count(own.name.casefold()) > 1}:
        raise ElsewiseError(f"`point` names {listing(sorted(twice))} twice. Give each thing one.")
    if len(points) > MAX_POINTS:
        raise ElsewiseError(f"`point` takes at most {MAX_POINTS} things, not {len(points)}.")
    return points


def parse_scale(text: str | None, footage: Footage) -> float | None:
    """Return the metres in a pixel."""
    if text is None:
        return None
    numbers = [*map(float, found.groups())] if (found := _SCALE.fullmatch(text)) else [0.0] * 5
    if not (0 < numbers[4] < math.inf and (pixels := math.dist(numbers[:2], numbers[2:4]))):
        raise ElsewiseError(
            f"`scale='{text}'` must be two different pixels and the metres between them, "
            "as in 100,400,500,400=0.5."
        )
    _require_inside(f"`scale='{text}'`", [numbers[:2], numbers[2:4]], footage)
    return numbers[4] / pixels


def _require_inside(asker: str, places: Sequence[Sequence[float]], footage: Footage) -> None:
    height, width = footage.size
    if not all(0 <= x <= width and 0 <= y <= height for x, y in places):
        raise ElsewiseError(
            f"{asker} lies outside the picture, which is {width} pixels wide and {height} high. "
            "Count them from the top left of the upright frame."
        )


class Regularity(Record):
    """A coordinate that swings with one period, or has one acceleration."""

    name: str
    kind: Literal["period", "acceleration"]
    value: float
    error: float
    unit: str

    def __str__(self) -> str:
        verb = "swings with a period of" if self.kind == "period" else "accelerates at"
        return f"{self.name} {verb} {self.value:.4g} ± {self.error:.1g} {self.unit}"


class Tracks(Record):
    kind: Literal["tracks"] = "tracks"
    source: Layout
    frame_size: tuple[int, int]
    things: tuple[str, ...]
    # In a pixel. Without it, places are in pixels.
    metres: float | None
    stabilize: bool
    # Which of all things' coordinates are the states. The others are still, or follow from these.
    kept: tuple[int, ...]
    # Each coordinate that follows from states, with their names.
    settled: tuple[tuple[str, tuple[str, ...]], ...]
    # The share of what moves in held-out frames that the tracks cover.
    explained: float
    # The further share that the states after them redraw, which are principal components.
    redrawn: float = 0.0
    regularities: tuple[Regularity, ...] = ()

    def unit_of(self, name: str) -> str:
        return unit_of(name, self.metres)

    @property
    def constraints(self) -> list[str]:
        return [f"{name} follows from {' and '.join(causes)}" for name, causes in self.settled]


def coordinate_names(things: Sequence[str]) -> list[str]:
    return [f"{name}.{axis}" for name in things for axis in AXES]


def unit_of(coordinate: str, metres: float | None) -> str:
    return "rad" if coordinate.endswith(".angle") else "m" if metres else "px"
