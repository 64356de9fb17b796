"""Paired experiments whose every figure can be worked out, and a model that knows their physics.

Two squares slide to the right, each in a lane of its own: one pixel a frame if light, and not at
all if heavy. The red one also sinks by a pixel a frame in every third experiment. The intervention
shifts both by two pixels, or removes the blue one.
"""

from contextlib import contextmanager
from itertools import product
from unittest import mock

import numpy as np

from benchmarks.clips import write_frames
from elsewise import WorldModel
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.sim.worlds.paired.layout import RECIPE, ExperimentSetup

HEIGHT, WIDTH, SIDE, STEPS = 24, 32, 4, 6
COLOURS = np.uint8([[255, 0, 0], [0, 0, 255]])
MASSES = list(product((1, 10), repeat=2))


def draw(centres):
    frames = np.full((len(centres), HEIGHT, WIDTH, 3), 128, dtype=np.uint8)
    for frame, own in zip(frames, centres, strict=True):
        for colour, centre in zip(COLOURS, own, strict=True):
            if np.isfinite(centre).all():
                left, top = np.round(centre - SIDE / 2).astype(int)
                frame[top : top + SIDE, left : left + SIDE] = colour
    return frames


def write_sliders(folder, count):
    for number in range(count):
        masses, removed = np.array(MASSES[number % 4]), number % 5 == 4
        velocity = np.column_stack([masses == 1, [number % 3 == 0, 0]])
        start = np.add([[3, 4], [3, 19]], [number * 7 % 20, 0])
        runs = {"ab": start + np.arange(STEPS)[:, None, None] * velocity * 1.0}
        runs["cd"] = runs["ab"] + ([[0], [np.nan]] if removed else [2, 0])
        for run, centres in runs.items():
            place = folder / str(number) / run
            place.mkdir(parents=True)
            write_frames(place / "rgb.mp4", draw(centres), 25)
            states = np.zeros((STEPS, 2, 13))
            states[..., :2], states[..., 6] = centres, 1
            np.save(place / "states.npy", np.where(np.isnan(centres[..., :1]), 0, states))
        np.save(place.parent / "confounders.npy", masses)
        (place.parent / "do_op.txt").write_text("Remove blue" if removed else "Move both")
    camera = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 0, 1)
    fixed = {"world": "sliders", "seed": 0, "filtered": True, "filmed": True, "radius": SIDE / 2}
    recipe = ExperimentSetup(episodes=count, steps=STEPS, size=WIDTH, projection=camera, **fixed)
    (folder / RECIPE).parent.mkdir()
    (folder / RECIPE).write_text(recipe.model_dump_json())
    return folder


class Oracle:
    """Its keypoints are blue, a spare one, and red. It takes speed to the right for steady."""

    steady = 1

    def track(self, frames, before=None):
        points = np.zeros((len(frames), 3, 3), dtype=np.float32)
        for time, frame in enumerate(frames):
            for keypoint, colour in zip((2, 0), COLOURS, strict=True):
                if len(pixels := np.argwhere((frame == colour).all(axis=-1))):
                    down, right = 2 * (pixels.mean(axis=0) + 0.5) / (HEIGHT, WIDTH) - 1
                    points[time, keypoint] = right, down, 1
        return points

    def draw(self, points, scene):
        centres = (points[..., :2] + 1) / 2 * (WIDTH, HEIGHT)
        return draw(np.where(points[..., 2:] > 0.5, centres, np.nan)[:, [2, 0]])

    def confounders(self, tracks):
        return np.stack([(track[1] - track[0])[:, :2] for track in tracks])

    def predict(self, confounders, starts, steps, guides=None):
        pace = np.dstack([confounders * starts[..., 2:], 0 * starts[..., 2:]])
        return starts[:, None] + np.arange(steps)[:, None, None] * pace[:, None]


@contextmanager
def as_model(oracle):
    """Yield a model of keypoints whose tracker and predictor are `oracle`."""
    model = mock.Mock(WorldModel, fitted=mock.Mock(), home=())
    model.fitted.manifest.world = None
    model.fitted.parts.observation = model.fitted.system().observation = oracle
    with mock.patch.object(KeypointPredictor, "of", return_value=oracle):
        yield model
