"""What a world of paired experiments supplies, and what each experiment should be like."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import product
from typing import ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

RATE = 25
LIGHT, HEAVY = 1, 10
COLOURS = {
    "red": ".9 .12 .1",
    "green": ".1 .7 .15",
    "blue": ".12 .25 .95",
    "yellow": ".98 .85 .1",
}

Kind = Literal["remove", "shift", "rotate"]
Masses = tuple[int, ...]
Card = TypeVar("Card")
# Position, quaternion (w first), velocity, and spin about the object's own axes, as in MuJoCo.
Motion = Float[np.ndarray, "time object 13"]


class FirstFrame(NamedTuple):
    """A first frame, with its hidden velocities. A removed object's row is zeros."""

    states: Float[np.ndarray, "object 13"]

    @classmethod
    def at_rest(cls, positions: Float[np.ndarray, "object 3"]) -> "FirstFrame":
        states = np.zeros((len(positions), 13))
        states[:, :3], states[:, 3] = positions, 1
        return cls(states)

    @property
    def present(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.states.any(axis=1)).tolist())


class Change(NamedTuple):
    """An intervention: the first frame that it leaves, and the sentence for `do_op.txt`."""

    start: FirstFrame
    told: str


class Wish(NamedTuple):
    """What an experiment is to be like. `variant` is one of its world's `variants`."""

    masses: Masses
    kind: Kind
    variant: str


class View(NamedTuple):
    """A camera that looks along y and down, and sees `width` across at `target`."""

    target: tuple[float, float, float]
    degrees_down: float
    distance: float
    width: float


class PairedWorld(ABC):
    """Rigid objects, about one unit across, whose masses cannot be seen."""

    name: ClassVar[str]
    # Each object's noun, colour, and the attributes of its MuJoCo geom.
    nouns: ClassVar[tuple[str, ...]]
    colours: ClassVar[tuple[str, ...]] = tuple(COLOURS)
    shapes: ClassVar[tuple[str, ...]]
    counts: ClassVar[tuple[int, ...]]
    variants: ClassVar[tuple[str, ...]] = ("",)
    # Of a disc as large as an object's usual outline.
    radius: ClassVar[float]
    view: ClassVar[View]
    # MuJoCo's XML for the options and whatever stands still, and its steps to a frame.
    setting: ClassVar[str]
    substeps: ClassVar[int]

    @abstractmethod
    def kinds(self, count: int) -> Sequence[Kind]:
        """List the interventions on `count` objects, each as often as it should come up."""

    @abstractmethod
    def propose(self, rng: np.random.Generator, wish: Wish) -> tuple[FirstFrame, Iterator[Change]]:
        """Draw a first frame and a few interventions on it, without simulating."""

    def grants(self, wish: Wish, observed: Motion, changed: Motion) -> bool:
        """Say whether the simulated runs are as `propose` meant them."""
        return True

    def wish(self, seed: int, number: int) -> Wish:
        """Deal the masses in shuffled rounds, and to each combination its kinds and variants."""
        combinations = [masses for count in self.counts for masses in every_mass(count)]
        masses = _deal(combinations, number, seed, 1)
        turn, hand = number // len(combinations), combinations.index(masses)
        kind = _deal(self.kinds(len(masses)), turn, seed, 2, hand)
        return Wish(masses, kind, _deal(self.variants, turn, seed, 3, hand))

    def called(self, index: int) -> str:
        return f"the {self.colours[index]} {self.nouns[index]}"

    def remove(self, start: FirstFrame, index: int) -> Change:
        states = start.states.copy()
        states[index] = 0
        return Change(FirstFrame(states), f"Remove {self.called(index)}")

    def shift(self, start: FirstFrame, index: int, axis: int, length: float) -> Change:
        states = start.states.copy()
        states[index, axis] += length
        told = f"Move {self.called(index)} by {length:.2f} in the {'xy'[axis]} direction"
        return Change(FirstFrame(states), told)


def every_mass(count: int) -> list[Masses]:
    return list(product((LIGHT, HEAVY), repeat=count))


def with_one_swapped(masses: Masses, objects: Sequence[int]) -> list[Masses]:
    """Give each of `objects` in turn the other mass."""
    return [(*masses[:at], LIGHT + HEAVY - masses[at], *masses[at + 1 :]) for at in objects]


def either_way(rng: np.random.Generator, least: float, most: float, count: int) -> np.ndarray:
    """Draw amounts of either sign, in the hundredths that `do_op.txt` states."""
    return (rng.uniform(least, most, count) * rng.choice((-1, 1), count)).round(2)


def _deal(deck: Sequence[Card], turn: int, *key: int) -> Card:
    round_, place = divmod(turn, len(deck))
    return deck[np.random.default_rng([*key, round_]).permutation(len(deck))[place]]
