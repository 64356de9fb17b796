"""Small films of things whose places are known."""

import cv2
import numpy as np

SIZE = 96, 128


def wall(seed=0, size=SIZE):
    blotches = np.random.default_rng(seed).integers(90, 150, (size[0] // 6, size[1] // 6, 3))
    return cv2.resize(blotches.astype(np.uint8), size[::-1], interpolation=cv2.INTER_CUBIC)


def _fixed(point):
    return np.round(np.multiply(point, 16)).astype(int).tolist()


def ball(frame, place, colour=(230, 40, 30), radius=6):
    return cv2.circle(frame, _fixed(place), 16 * radius, colour, -1, cv2.LINE_AA, 4)


def rod(frame, one, other, colour=(20, 30, 220), width=5):
    return cv2.line(frame, _fixed(one), _fixed(other), colour, width, cv2.LINE_AA, 4)


def film(*paths, scene=None):
    """One red ball on each path."""
    frames = np.repeat((wall() if scene is None else scene)[None], len(paths[0]), axis=0)
    for path in paths:
        for frame, place in zip(frames, path, strict=True):
            ball(frame, place)
    return frames


def toss(count=12, gravity=1.5):
    """In pixels and frames."""
    time = np.arange(count)
    return np.c_[15 + 8 * time, 70 - 9 * time + gravity / 2 * time**2]


def swing(count, seed=0):
    """A ball on a spring, with the random pushes that it gets."""
    pushes, place = np.random.default_rng(seed).normal(size=count).round(2), np.zeros(count + 1)
    for step in range(1, count):
        place[step + 1] = 1.8 * place[step] - 0.9 * place[step - 1] + 1.5 * pushes[step - 1]
    return np.c_[64 + place[1:], np.full(count, 48)], pushes
