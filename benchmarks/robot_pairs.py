"""Pairs cut from DROID's episodes, and labelled by what the logged hand did between them."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import polars as pl

import elsewise

DROID = "robots/droid"
# The frames between two pictures; the share of its travel that the gripper must cover; and the
# metres that the hand must go, this many times as far as along any other axis.
_SPAN, _GRIP, _FAR, _MAINLY = 3, 0.25, 0.03, 1.5
# By the robot's own axes, from less to more.
_MOVES = {1: ("right", "left"), 2: ("lower", "rise")}


def label(change: np.ndarray) -> str | None:
    """`change` is that of the hand's place, its three angles, and how far it is closed."""
    if abs(change[6]) > _GRIP:
        return "close" if change[6] > 0 else "open"
    *_, second, main = np.argsort(abs(change[:3]))
    clear = abs(change[main]) > max(_FAR, _MAINLY * abs(change[second]))
    still = abs(change[6]) < _GRIP / 5
    return _MOVES[main][int(change[main] > 0)] if clear and still and main in _MOVES else None


def cut_pairs(data: Path, cameras: Sequence[int], out: Path) -> None:
    out.mkdir(parents=True)
    rows = []
    for scene, path in enumerate(sorted((data / DROID).glob("annotation/*/*.json"))):
        record = json.loads(path.read_bytes())
        states = np.array(record["states"])
        labels = [label(own) for own in states[_SPAN:] - states[:-_SPAN]]
        for camera in cameras:
            [film] = elsewise.read(data / DROID / record["videos"][camera]["video_path"]).footage
            names = [f"{scene}-{camera}-{step}.png" for step in range(len(film))]
            for name, frame in zip(names, film.frames(film.size), strict=True):
                cv2.imwrite(str(out / name), frame[..., ::-1])
            each = zip(names, names[_SPAN:], labels, strict=False)
            rows += [(*own, scene) for own in each if own[2]]
    columns = "before", "after", "action", "episode"
    pl.DataFrame(rows, columns, orient="row").write_csv(out / "pairs.csv")
