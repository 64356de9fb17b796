"""A red ball strikes a blue one, which is four times as heavy or as light. Each has one lane."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np

from elsewise.core.keypoints import Recipe
from elsewise.recordings import write_video

SIZE, RADIUS, STEPS, RATE = (24, 48), 3.0, 14, 25
RED, BLUE = (230, 40, 30), (40, 90, 240)
BRIEF = Recipe(
    side=34,
    width=8,
    coefficients=2,
    sampled_frames=1000,
    picture_steps=100,
    units=32,
    confounders=1,
    motion_steps=(150, 20, 10),
    votes=True,
    masses=True,
)


class Truth(NamedTuple):
    heavy: bool
    # Each is (time, ball, xy), in pixels.
    observed: np.ndarray
    changed: np.ndarray


@contextmanager
def brief_keypoints(**changes):
    with (
        mock.patch("elsewise.fitting.keypoints.SMALL", BRIEF.model_copy(update=changes)),
        mock.patch("elsewise.training.loop._VALIDATIONS", 2),
        mock.patch("elsewise.queries.assessment._WINDOWS", 20),
    ):
        yield


def draw(centres, colours=(RED, BLUE), shift=0):
    """Draw the balls on a striped table. NaN leaves one out."""
    rows, columns = np.indices(SIZE) + 0.5
    table = 130 + 25 * np.sin((columns + shift) / 2.5) * np.cos(rows / 3)
    frames = np.tile(table[None, ..., None], (len(centres), 1, 1, 3))
    for (x, y), colour in zip(np.moveaxis(centres, 0, 2)[..., None, None], colours, strict=False):
        cover = np.nan_to_num(RADIUS + 0.5 - np.hypot(columns - x, rows - y)).clip(0, 1)[..., None]
        frames += cover * (colour - frames)
    return frames.round().astype(np.uint8)


def roll(red, blue, lane, speed, heavy):
    """Return the centres of an elastic, head-on impact, which a blue at NaN never has."""
    time, mass = np.arange(STEPS)[:, None], 4 if heavy else 0.25
    after = np.fmax(time - (blue - red - 2 * RADIUS) / speed, 0)
    gained = speed * np.array([-2 * mass, 2]) / (1 + mass)
    x = [red, blue] + time * [speed, 0] + after * gained
    return np.stack([x, 0 * x + lane], axis=2)


def film_experiments(folder, count, seed=0):
    """The change moves both to another lane and blue along it, or in every fourth removes blue."""
    rng, truths = np.random.default_rng(seed), []
    for number in range(count):
        red, speed, heavy = rng.uniform(8, 14), rng.uniform(1, 1.4), rng.random() < 0.5
        gaps, lanes = rng.uniform(10.5, 14, 2), rng.uniform(4, 20, 2)
        if number % 4 == 3:
            gaps[1], lanes[1] = np.nan, lanes[0]
        runs = [roll(red, red + gap, y, speed, heavy) for gap, y in zip(gaps, lanes, strict=True)]
        for name, centres in zip(("ab", "cd"), runs, strict=True):
            write_video(draw(centres), folder / str(number) / name / "rgb.mp4", RATE, quality=4)
        truths.append(Truth(heavy, *runs))
    return truths
