"""Clips in which no rigid thing moves. Two hidden quantities set how a restless surface looks."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage, special

SIDE = 96
Field = Float[np.ndarray, "height width"]
# Takes both quantities, from 0 to 1, and three fields of noise that change from frame to frame.
Surface = Callable[[float, float, Float[np.ndarray, "3 height width"]], np.ndarray]

_DOWN, _ACROSS = np.indices((SIDE, SIDE)) / SIDE - 0.5
# The share of a quantity, and of the noise, that is kept from frame to frame.
_KEPT, _LINGERS = (0.93, 0.85), 0.5


def _smooth(noise: Field, size: float | tuple[float, float]) -> Field:
    field = ndimage.gaussian_filter(noise, size, mode="wrap")
    return (field - field.mean()) / field.std()


def foam(grain: float, froth: float, noise: np.ndarray) -> np.ndarray:
    """The size of its bubbles, and how sharp their walls are."""
    walls = np.exp(-((_smooth(noise[0], 1.5 + 3 * grain) / (0.15 + 0.5 * froth)) ** 2))
    return (0.3 + 0.6 * walls)[..., None] * [0.9, 0.85, 0.7]


def cloth(pull: float, slack: float, noise: np.ndarray) -> np.ndarray:
    """The direction of a checked cloth's folds, and their depth."""
    height = ndimage.rotate(
        _smooth(noise[0], (12, 3)), 80 * pull - 40, reshape=False, mode="grid-wrap"
    )
    height *= 0.5 + 2 * slack
    checks = np.sin(50 * _ACROSS + height) * np.sin(50 * _DOWN + height)
    return (0.6 + 0.15 * checks + 0.3 * np.gradient(height, axis=1))[..., None] * [1, 0.5, 0.5]


def liquid(level: float, stirring: float, noise: np.ndarray) -> np.ndarray:
    """The level of a clear liquid before a mottled wall, and how much it ripples."""
    wall = _smooth(np.random.default_rng(0).standard_normal((SIDE, SIDE)), 2)
    under = special.expit(100 * (_DOWN - 0.3 + 0.6 * level + 0.02 * _smooth(noise[2], 8)))
    bent = [(1 + 4 * stirring) * under * _smooth(own, 4) for own in noise[:2]]
    seen = ndimage.map_coordinates(wall, np.indices(wall.shape) + bent, order=1, mode="wrap")
    return (0.55 + 0.15 * seen)[..., None] * (1 - under[..., None] * [0.06, 0.02, 0])


def light(bearing: float, height: float, noise: np.ndarray) -> np.ndarray:
    """Where the lamp is, over gravel that is being shaken."""
    down, across = np.gradient(_smooth(noise[0], 2.5))
    facing = across * np.cos(1.5 * bearing) + down * np.sin(1.5 * bearing)
    return np.tanh(0.6 + (0.5 + 1.5 * height) * facing)[..., None] * [1, 0.95, 0.8]


SURFACES: dict[str, Surface] = {own.__name__: own for own in (foam, cloth, liquid, light)}


def film(
    surface: Surface, steps: int, rng: np.random.Generator
) -> tuple[UInt8[np.ndarray, "step height width 3"], Float[np.ndarray, "step 2"]]:
    """Return a clip and its quantities. The exposure flickers by 5%."""
    keep, frames, truth = np.array(_KEPT), [], []
    state, noise = rng.standard_normal(2), rng.standard_normal((3, SIDE, SIDE))
    for _ in range(steps):
        state = keep * state + (1 - keep**2) ** 0.5 * rng.standard_normal(2)
        noise = _LINGERS * noise + (1 - _LINGERS**2) ** 0.5 * rng.standard_normal(noise.shape)
        truth.append(special.expit(1.2 * state))
        picture = surface(*truth[-1], noise) * rng.normal(1, 0.05)
        frames.append((255 * picture.clip(0, 1)).round().astype(np.uint8))
    return np.stack(frames), np.array(truth)
