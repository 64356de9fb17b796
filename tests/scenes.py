"""Small recordings whose states are hidden, with their truth."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import polars as pl

from elsewise.recordings import write_video

RATE = 20


@contextmanager
def brief_training(steps=320, pictures=False):
    """The decoder hardly trains, unless a test looks at its `pictures`."""
    with (
        mock.patch("elsewise.observation.learned.fitting.MOST_STEPS", steps),
        mock.patch("elsewise.observation.learned.decoder.STEPS", steps if pictures else 4),
        mock.patch("elsewise.observation.learned.unmixing._STEPS", min(steps, 100)),
        mock.patch("elsewise.training.loop._VALIDATIONS", 5),
    ):
        yield


@contextmanager
def shortened(share, windows=30, drawn=False):
    """Give every stage of training this share of its steps, and fewer validations and windows.

    Figures are built, but unless they are `drawn`, not turned into pictures.
    """
    from elsewise.training.loop import Trainer

    train = Trainer.train

    def briefly(trainer, stage, *others, **options):
        stage.steps = max(1, round(share * stage.steps))
        return train(trainer, stage, *others, **options)

    with (
        mock.patch.object(Trainer, "train", briefly),
        mock.patch("elsewise.training.loop._VALIDATIONS", 5),
        mock.patch("elsewise.queries.assessment._WINDOWS", windows),
        mock.patch("elsewise.inference.variational.axes._STARTS", 1),
        brief_search(),
        nullcontext() if drawn else mock.patch("matplotlib.figure.Figure.savefig"),
    ):
        yield


def brief_search():
    """The search behind the sensors gets enough work for a linear model."""
    return mock.patch("elsewise.statespace.search._BUDGET", 2e8)


@contextmanager
def brief_causes(steps=200):
    with (
        mock.patch("elsewise.inference.variational.fitting.STEPS", (steps, steps)),
        mock.patch("elsewise.inference.variational.axes._STARTS", 2),
        mock.patch("elsewise.training.loop._VALIDATIONS", 5),
    ):
        yield


def disc(x, y, size=(40, 48), radius=3.5):
    """Draw an orange disc on blue at each (x, y), in pixels, with smooth edges."""
    rows, columns = np.indices(size) + 0.5
    distance = np.hypot(columns - np.reshape(x, (-1, 1, 1)), rows - np.reshape(y, (-1, 1, 1)))
    cover = (radius + 0.5 - distance).clip(0, 1)[..., None]
    return (cover * [250, 140, 30] + (1 - cover) * [30, 50, 90]).round().astype(np.uint8)


def where_disc(frames):
    """Return the disc's centre (x, y) in each frame, as a share of the frame's sides."""
    weight = (np.asarray(frames, float)[..., 0] - 90).clip(0)
    rows, columns = (np.indices(weight.shape[1:]) + 0.5) / np.reshape(weight.shape[1:], (2, 1, 1))
    return np.stack([(weight * a).sum((1, 2)) / weight.sum((1, 2)) for a in (columns, rows)], 1)


def film_puck(folder, episodes=30, steps=40, seed=0, gain=0.5):
    """Film a puck on two springs; `push` drives it along x. Returns x, y, vx, vy in pixels."""
    rng = np.random.default_rng(seed)
    push = rng.normal(size=(episodes, steps + 20))
    place, speed, states = np.zeros((episodes, 2)), np.zeros((episodes, 2)), []
    for step in range(steps + 20):
        states.append(np.hstack([place + np.array([24, 20]), speed]))
        speed = 0.85 * speed - [0.06, 0.14] * place + rng.laplace(size=(episodes, 2)) * [0.2, 0.5]
        speed[:, 0] += gain * push[:, step]
        place = place + speed
    states = np.stack(states[20:], axis=1)
    for number, run in enumerate(states):
        write_video(disc(run[:, 0], run[:, 1]), folder / f"{number}.mp4", RATE, quality=8)
    episode = np.repeat(np.arange(episodes), steps)
    pl.DataFrame({"episode": episode, "push": push[:, 20:].ravel()}).write_csv(folder / "log.csv")
    return states


def mixed_channels(memory=(0.9, 0.6, 0.3), modulated=True, episodes=24, steps=150, seed=0):
    """Return Gaussian sources, and a table of ten channels that mix them nonlinearly."""
    rng, fixed, count = np.random.default_rng(seed), np.random.default_rng(7), len(memory)
    condition = np.arange(episodes) % 8
    sizes = fixed.uniform(0.25, 1.5, (8, count))[condition] if modulated else 1.0
    sources = np.zeros((episodes, steps + 30, count))
    for step in range(1, steps + 30):
        noise = sizes * rng.normal(size=(episodes, count)) * np.sqrt(1 - np.square(memory))
        sources[:, step] = memory * sources[:, step - 1] + noise
    sources = sources[:, 30:].reshape(-1, count)
    hidden = sources @ fixed.normal(size=(count, 16))
    channels = np.where(hidden > 0, hidden, 0.4 * hidden) @ fixed.normal(size=(16, 10))
    table = pl.DataFrame(channels, schema=[f"sensor{k}" for k in range(10)])
    labels = {"episode": np.arange(episodes), "condition": condition}
    return sources, table.with_columns(**{k: np.repeat(v, steps) for k, v in labels.items()})


@contextmanager
def without_sensors():
    """Fit as on a table too wide for them, so that mechanisms train whatever the data."""
    with mock.patch("elsewise.fitting.sensors.MAX_SMOOTHED_STATES", 0):
        yield
