"""Pairs cut from DROID's episodes, and labelled by what the logged hand did between them."""

import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import polars as pl

import elsewise

DROID, WRIST, RATE = "robots/droid", 2, 5
# The frames between two pictures; the share of its travel that the gripper must cover; and the
# metres that the hand must go, this many times as far as along any other axis.
SPAN, _GRIP, _FAR, _MAINLY = 3, 0.25, 0.03, 1.5
# By the robot's own axes, from less to more.
_MOVES = {1: ("right", "left"), 2: ("lower", "rise")}

# A frame, and what happens there.
Event = tuple[float, str]


def label(change: np.ndarray) -> str | None:
    """`change` is that of the hand's place, its three angles, and how far it is closed."""
    if abs(change[6]) > _GRIP:
        return "close" if change[6] > 0 else "open"
    *_, second, main = np.argsort(abs(change[:3]))
    clear = abs(change[main]) > max(_FAR, _MAINLY * abs(change[second]))
    still = abs(change[6]) < _GRIP / 5
    return _MOVES[main][int(change[main] > 0)] if clear and still and main in _MOVES else None


def grip_label(change: np.ndarray) -> str | None:
    return "none" if abs(change[6]) < _GRIP / 5 else label(change * (np.arange(7) == 6))


def gripper_events(states: np.ndarray) -> list[Event]:
    """Return the frame at which each stroke of the gripper is half done."""
    moves, events = np.diff(states[:, 6]), []
    for way, run in groupby(
        range(len(moves)), lambda k: np.sign(moves[k]) * (abs(moves[k]) > 0.01)
    ):
        frames = np.array([*run])
        if way and abs(moves[frames].sum()) > _GRIP:
            middle = np.average(frames + 0.5, weights=moves[frames])
            events.append((float(middle), "close" if way > 0 else "open"))
    return events


def matched(true: Sequence[Event], said: Sequence[Event]) -> int:
    """Count the true events with a said one of their name within two frames. Each serves once."""
    left = list(said)
    for frame, name in true:
        if near := [own for own in left if own[1] == name and abs(own[0] - frame) <= 2]:
            left.remove(near[0])
    return len(said) - len(left)


def records(data: Path) -> list[dict[str, Any]]:
    paths = sorted((data / DROID).glob("annotation/*/*.json"))
    return [json.loads(path.read_bytes()) for path in paths]


def cut_pairs(data: Path, cameras: Sequence[int], out: Path, gripper: bool = False) -> None:
    """With `gripper`, whatever the arm does alone is labelled none."""
    out.mkdir(parents=True)
    rows = []
    for scene, record in enumerate(records(data)):
        states = np.array(record["states"])
        labels = [*map(grip_label if gripper else label, states[SPAN:] - states[:-SPAN])]
        for camera in cameras:
            [film] = elsewise.read(data / DROID / record["videos"][camera]["video_path"]).footage
            names = [f"{scene}-{camera}-{step}.png" for step in range(len(film))]
            for name, frame in zip(names, film.frames(film.size), strict=True):
                cv2.imwrite(str(out / name), frame[..., ::-1])
            each = zip(names, names[SPAN:], labels, strict=False)
            rows += [(*own, scene) for own in each if own[2]]
    columns = "before", "after", "action", "episode"
    pl.DataFrame(rows, columns, orient="row").write_csv(out / "pairs.csv")
