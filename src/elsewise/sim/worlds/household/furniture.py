"""The classes of object. Each has a cover that opens in its own way, and a light.

An object stands on z = 0, about a unit across, and faces -y.
"""

from typing import Literal, NamedTuple

Vector = tuple[float, float, float]
Role = Literal["body", "cover", "inside", "light", "trim"]
X, Y, Z = (1, 0, 0), (0, 1, 0), (0, 0, 1)


class Joint(NamedTuple):
    """How a part moves when its object is fully open."""

    pivot: Vector = (0, 0, 0)
    axis: Vector = X
    degrees: float = 0
    slide: Vector = (0, 0, 0)


class Part(NamedTuple):
    role: Role
    # A tube is a cylinder that lies along y.
    shape: Literal["box", "ball", "cylinder", "tube"]
    # Half its extent along each axis.
    size: Vector
    place: Vector
    joint: Joint = Joint()


def _front(wide: float, deep: float, high: float, z: float, x: float, joint: Joint) -> list[Part]:
    """A door with a handle, over a hollow."""
    return [
        Part("inside", "box", (wide - 0.04, 0.01, high - 0.04), (x, -deep, z)),
        Part("cover", "box", (wide, 0.02, high), (x, -deep - 0.03, z), joint),
        Part("trim", "box", (0.06, 0.02, 0.025), (x, -deep - 0.07, z + high / 2), joint),
    ]


def _top(wide: float, deep: float, z: float, thick: float, degrees: float) -> list[Part]:
    """A lid that is hinged at the back, over a hollow."""
    hinge = Joint((0, deep, z), X, -degrees)
    return [
        Part("inside", "box", (wide - 0.05, deep - 0.05, 0.01), (0, 0, z)),
        Part("cover", "box", (wide, deep, thick), (0, 0, z + thick + 0.012), hinge),
    ]


def _round_top(radius: float, z: float, dome: float, joint: Joint) -> list[Part]:
    return [
        Part("inside", "cylinder", (radius - 0.04, radius - 0.04, 0.01), (0, 0, z)),
        Part("cover", "cylinder", (radius, radius, 0.02), (0, 0, z + 0.03), joint),
        Part("cover", "ball", (radius, radius, dome), (0, 0, z + 0.04), joint),
        Part("trim", "ball", (0.05, 0.05, 0.05), (0, 0, z + dome + 0.07), joint),
    ]


def _legs(wide: float, deep: float, high: float) -> list[Part]:
    corners = [(x, y) for x in (-wide, wide) for y in (-deep, deep)]
    return [Part("trim", "box", (0.03, 0.03, high / 2), (x, y, high / 2)) for x, y in corners]


# The first part of each is what gets stained.
CLASSES: dict[str, list[Part]] = {
    "fridge": [
        Part("body", "box", (0.3, 0.28, 0.6), (0, 0, 0.6)),
        *_front(0.29, 0.28, 0.38, 0.4, 0, Joint((-0.3, -0.3, 0), Z, -105)),
        Part("light", "box", (0.14, 0.02, 0.09), (0, -0.28, 1.0)),
    ],
    "microwave": [
        Part("body", "box", (0.55, 0.3, 0.3), (0, 0, 0.3)),
        *_front(0.36, 0.3, 0.27, 0.3, -0.17, Joint((-0.53, -0.32, 0), Z, -95)),
        Part("light", "box", (0.11, 0.02, 0.13), (0.38, -0.3, 0.38)),
    ],
    "oven": [
        Part("body", "box", (0.42, 0.38, 0.42), (0, 0, 0.42)),
        *_front(0.38, 0.38, 0.27, 0.32, 0, Joint((0, -0.4, 0.05), X, 85)),
        Part("light", "cylinder", (0.14, 0.14, 0.02), (-0.19, -0.1, 0.85)),
        Part("light", "cylinder", (0.14, 0.14, 0.02), (0.19, -0.1, 0.85)),
    ],
    "dresser": [
        Part("body", "box", (0.5, 0.28, 0.25), (0, 0, 0.45)),
        *_legs(0.44, 0.22, 0.2),
        *_front(0.42, 0.28, 0.12, 0.53, 0, Joint(slide=(0, -0.42, 0))),
        Part("inside", "box", (0.4, 0.22, 0.1), (0, -0.05, 0.53), Joint(slide=(0, -0.42, 0))),
        Part("trim", "cylinder", (0.02, 0.02, 0.1), (0.3, 0, 0.8)),
        Part("light", "ball", (0.13, 0.13, 0.13), (0.3, 0, 1.0)),
    ],
    "chest": [
        Part("body", "box", (0.55, 0.3, 0.24), (0, 0, 0.24)),
        *_top(0.55, 0.3, 0.48, 0.07, 95),
        Part("light", "box", (0.3, 0.02, 0.05), (0, -0.3, 0.12)),
    ],
    "laptop": [
        Part("body", "box", (0.5, 0.36, 0.06), (0, 0, 0.06)),
        *_top(0.5, 0.36, 0.12, 0.02, 110),
        Part("light", "box", (0.36, 0.02, 0.04), (0, -0.36, 0.06)),
    ],
    "pot": [
        Part("body", "cylinder", (0.4, 0.4, 0.22), (0, 0, 0.34)),
        Part("trim", "box", (0.54, 0.07, 0.025), (0, 0, 0.46)),
        *_round_top(0.4, 0.56, 0.08, Joint((0, 0, 0.56), Y, 25, (0.45, 0.1, 0.25))),
        Part("light", "cylinder", (0.44, 0.44, 0.05), (0, 0, 0.06)),
    ],
    "bin": [
        Part("body", "cylinder", (0.29, 0.29, 0.45), (0, 0, 0.45)),
        Part("trim", "box", (0.08, 0.08, 0.02), (0, -0.34, 0.04)),
        *_round_top(0.3, 0.9, 0.03, Joint((0, 0.3, 0.9), X, -80)),
        Part("light", "ball", (0.12, 0.06, 0.12), (0, -0.27, 0.68)),
    ],
    "kettle": [
        Part("body", "ball", (0.42, 0.42, 0.4), (0, 0, 0.36)),
        Part("trim", "ball", (0.22, 0.06, 0.07), (-0.48, 0, 0.52)),
        Part("trim", "box", (0.04, 0.04, 0.22), (0.5, 0, 0.42)),
        *_round_top(0.26, 0.76, 0.06, Joint((0.26, 0, 0.76), Y, 100)),
        Part("light", "ball", (0.1, 0.08, 0.2), (0, -0.37, 0.36)),
    ],
    "washer": [
        Part("body", "box", (0.4, 0.36, 0.48), (0, 0, 0.48)),
        Part("inside", "tube", (0.25, 0.01, 0.25), (0, -0.36, 0.38)),
        Part("cover", "tube", (0.29, 0.03, 0.29), (0, -0.4, 0.38), Joint((0.3, -0.4, 0), Z, 110)),
        Part("light", "box", (0.26, 0.02, 0.06), (0, -0.36, 0.83)),
    ],
    "barbecue": [
        Part("body", "ball", (0.44, 0.44, 0.24), (0, 0, 0.55)),
        *_legs(0.24, 0.24, 0.45),
        *_round_top(0.42, 0.79, 0.16, Joint((0, 0.42, 0.79), X, -75)),
        Part("light", "ball", (0.2, 0.2, 0.09), (0, -0.05, 0.14)),
    ],
    "wardrobe": [
        Part("body", "box", (0.46, 0.22, 0.56), (0, 0, 0.56)),
        *_front(0.22, 0.22, 0.42, 0.5, -0.23, Joint((-0.45, -0.24, 0), Z, -115)),
        *_front(0.22, 0.22, 0.42, 0.5, 0.23, Joint((0.45, -0.24, 0), Z, 115)),
        Part("light", "ball", (0.3, 0.06, 0.06), (0, -0.24, 1.03)),
    ],
    "printer": [
        Part("body", "box", (0.46, 0.34, 0.22), (0, 0, 0.22)),
        Part("trim", "box", (0.26, 0.16, 0.015), (-0.1, -0.46, 0.1)),
        *_top(0.46, 0.34, 0.44, 0.03, 60),
        Part("light", "box", (0.12, 0.03, 0.1), (0.3, -0.34, 0.3)),
    ],
    "mailbox": [
        Part("body", "tube", (0.27, 0.4, 0.27), (0, 0, 0.78)),
        Part("trim", "box", (0.06, 0.06, 0.28), (0, 0, 0.28)),
        Part("inside", "tube", (0.23, 0.01, 0.23), (0, -0.4, 0.78)),
        Part("cover", "tube", (0.27, 0.02, 0.27), (0, -0.43, 0.78),
             Joint((0, -0.43, 0.51), X, 120)),
        Part("light", "ball", (0.11, 0.11, 0.11), (0, -0.15, 1.12)),
    ],
    "toilet": [
        Part("body", "cylinder", (0.3, 0.3, 0.22), (0, -0.12, 0.22)),
        Part("body", "box", (0.34, 0.12, 0.48), (0, 0.33, 0.48)),
        Part("inside", "cylinder", (0.24, 0.24, 0.01), (0, -0.12, 0.44)),
        Part("cover", "cylinder", (0.32, 0.32, 0.02), (0, -0.12, 0.48),
             Joint((0, 0.17, 0.48), X, -88)),
        Part("light", "box", (0.2, 0.08, 0.05), (0, 0.3, 1.01)),
    ],
    "cabinet": [
        Part("body", "box", (0.56, 0.22, 0.3), (0, 0, 0.48)),
        *_legs(0.5, 0.16, 0.18),
        *_front(0.27, 0.22, 0.27, 0.48, -0.27, Joint(slide=(0.52, 0, 0))),
        Part("light", "box", (0.24, 0.03, 0.14), (0, 0.05, 0.92)),
    ],
}  # fmt: skip
