"""What happens in a room: which objects are there, and what is done to which."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from elsewise.sim.worlds.household.furniture import CLASSES
from elsewise.sim.worlds.household.things import Thing

_OPPOSITES = [("open", "close"), ("turn on", "turn off"), ("dirty", "clean")]
# A class meets one pair of actions, and this often a fall. The others never happen to it.
_FALLS = 0.14
# Between the two pictures, in degrees and in metres.
_SHAKE, _SHIFT = 0.35, 0.015


class Viewpoint(NamedTuple):
    target: np.ndarray
    distance: float
    azimuth: float
    elevation: float

    def shaken(self, rng: np.random.Generator, times: float = 1) -> "Viewpoint":
        azimuth, elevation = rng.normal((self.azimuth, self.elevation), times * _SHAKE)
        return Viewpoint(rng.normal(self.target, times * _SHIFT), self.distance, azimuth, elevation)


@dataclass(frozen=True)
class Scene:
    # Picks the floor, the walls and the lights.
    room: int
    view: Viewpoint
    things: tuple[Thing, ...]
    # Picks other lights than the room's own.
    lights: int | None = None

    def under(self, action: str, done: float, index: int = 0) -> "Scene":
        """Return it with this share of an action done to one object."""
        things = list(self.things)
        things[index] = things[index].under(action, done)
        return replace(self, things=tuple(things))


@dataclass(frozen=True)
class OneObject:
    """`system_seed` picks how common each class is, and what is done to it."""

    name: ClassVar[str] = "one-object"
    system_seed: int = 0

    @cached_property
    def habits(self) -> dict[tuple[str, str], float]:
        """The chance of each class with each action."""
        order = np.random.default_rng([self.system_seed, 7]).permutation(list(CLASSES)).tolist()
        shares = np.linspace(1.5, 0.5, len(order)) / len(order)
        chances: dict[tuple[str, str], float] = {}
        for rank, (name, share) in enumerate(zip(order, shares, strict=True)):
            chances |= {(name, action): share * (1 - _FALLS) / 2 for action in _OPPOSITES[rank % 3]}
            chances[name, "knock over"] = share * _FALLS
        return chances

    def draw(self, rng: np.random.Generator) -> tuple[Scene, str]:
        """Return a scene of its own, and an action that can be done to its first object."""
        name, action = list(self.habits)[rng.choice(len(self.habits), p=[*self.habits.values()])]
        places, scale, distance = self._layout(rng)
        names = [name, *rng.choice(list(CLASSES), len(places) - 1).tolist()]
        things = tuple(
            Thing(
                own,
                int(rng.integers(2**32)),
                (x, y),
                scale * rng.uniform(0.85, 1.15),
                rng.uniform(-35, 35),
                *(rng.random(4) < (0.4, 0.4, 0.3, 0.06 * bool(k))).astype(float),
            )
            for k, (own, (x, y)) in enumerate(zip(names, places, strict=True))
        )
        target = np.array([0, 0, 0.5 * scale]) + rng.uniform(-0.12, 0.12, 3)
        view = Viewpoint(target, distance, rng.uniform(75, 105), -rng.uniform(18, 42))
        return Scene(int(rng.integers(2**32)), view, things).under(action, 0), action

    def later(self, scene: Scene, rng: np.random.Generator) -> Scene:
        """Return the scene as the second picture finds it."""
        return replace(scene, view=scene.view.shaken(rng))

    def _layout(self, rng: np.random.Generator) -> tuple[np.ndarray, float, float]:
        """Return the objects' places, their size, and the camera's distance."""
        return rng.uniform(-0.2, 0.2, (1, 2)), 1.0, rng.uniform(2.5, 3.2)


@dataclass(frozen=True)
class ManyObjects(OneObject):
    name: ClassVar[str] = "many-objects"

    def _layout(self, rng: np.random.Generator) -> tuple[np.ndarray, float, float]:
        # The back row stands in the gaps of the front row.
        spots = np.array([(-0.6, -0.75), (0.6, -0.75), (-1.1, 0.75), (0, 0.85), (1.1, 0.75)])
        taken = rng.permutation(spots)[: rng.integers(3, 6)]
        return taken + rng.uniform(-0.1, 0.1, taken.shape), 0.75, rng.uniform(3.7, 4.1)


@dataclass(frozen=True)
class Revisited(OneObject):
    """The second picture is taken from another spot, under other lights."""

    name: ClassVar[str] = "revisited"

    def later(self, scene: Scene, rng: np.random.Generator) -> Scene:
        view = scene.view.shaken(rng, 10)
        view = view._replace(distance=view.distance * rng.uniform(0.92, 1.08))
        return replace(scene, view=view, lights=int(rng.integers(2**32)))


HOUSEHOLDS = {world.name: world for world in (OneObject, ManyObjects, Revisited)}
