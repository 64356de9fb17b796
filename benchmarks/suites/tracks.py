"""Following things in video: from a point, and unaided as the states of a fit."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.scenes import FAULTS, MACHINES, Table, film_fall
from benchmarks.suites.real import droid_episodes
from benchmarks.suites.suite import (
    FIRST_SYSTEM_SEED,
    LEARNING_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
    system_seeds,
)
from elsewise.sim import metrics

CLIPS = {name: f"videos/marked/{name}.mp4" for name in ("ball_toss", "car_loop", "diabolo")}
CLIPS["apple"] = "videos/pendulum/redapple.mov"
FALLS = "steady", *FAULTS, "together"
_FITTED_FALLS, _TESTED, _FOLDS, _COMPONENTS = 20, 10, 5, 8
# The sides of CSRT's box, as shares of the picture's width.
_BOXES = 0.03, 0.06, 0.12


def _marks(clip: Path) -> tuple[np.ndarray, Table]:
    if clip.with_suffix(".csv").exists():
        table = pl.read_csv(clip.with_suffix(".csv"))["step", "x", "y"]
    else:
        table = pl.read_csv(clip.with_name("redapple_track.csv"))["frame", "x_px", "y_px"]
    return table[:, 0].to_numpy(), table[:, 1:].to_numpy()


# Takes a clip, a step and a place there. Returns the place in every frame, once for each setting.
Pointer = Callable[[Path, int, np.ndarray], list[Table]]


def _pointed(clip: Path, step: int, place: np.ndarray) -> list[Table]:
    table = elsewise.track(clip, point=f"it={place[0]},{place[1]}@{step}", stabilize=False).table
    return [table["it.x", "it.y"].to_numpy()]


def _csrt(clip: Path, step: int, place: np.ndarray) -> list[Table]:
    import cv2

    footage, found = elsewise.read(clip).footage[0], []
    for side in np.multiply(_BOXES, footage.size[1]):
        tracker, places = cv2.TrackerCSRT.create(), np.full((len(footage), 2), np.nan)  # type: ignore[attr-defined]
        for k, frame in enumerate(footage.frames(footage.size)):
            if k == step:
                tracker.init(
                    frame, np.r_[place - side / 2, side, side].round().astype(int).tolist()
                )
                places[k] = place
            elif k > step and (seen := tracker.update(frame))[0]:
                places[k] = np.add(seen[1][:2], np.divide(seen[1][2:], 2))
        found.append(places)
    return found


def _from_point(follow: Pointer, job: Job, bench: Bench) -> list[Scores]:
    (steps, marks), recordings = _marks(clip := bench.data / CLIPS[job.family]), elsewise.read(clip)
    began = time.perf_counter()
    found = follow(clip, int(steps[0]), marks[0])
    seconds = (time.perf_counter() - began) / len(found)
    # A frame without a place counts as missed by the whole width.
    misses = (
        np.linalg.norm(own[steps] - marks, axis=1) / recordings.footage[0].size[1] for own in found
    )
    error = min(np.median(np.nan_to_num(own, nan=1)) for own in misses)
    plays = len(recordings.values) * (recordings.layout.period or np.nan)
    return [{"error": float(error), "track_seconds": seconds, "pace": seconds / plays}]


POINTS: Suite[Pointer] = Suite(
    tuple(CLIPS),
    lambda family, data: ["clip"] * (data / CLIPS[family]).exists(),
    {
        "elsewise": Method(("elsewise",), _pointed),
        "csrt": Method(("OpenCV's CSRT, the best of three boxes",), _csrt, needs="cv2.optflow"),
    },
    _from_point,
    tables={
        "Median error as a share of the picture's width": by_family([*CLIPS], "error", ".2%"),
        "Seconds, and as a share of the time that the clip plays": [
            *by_family([*CLIPS], "track_seconds", ".1f"),
            *(Heading(f"{name}, share", name, "pace", ".0%") for name in CLIPS),
        ],
    },
    threads=2,
)


@dataclass(frozen=True)
class Fitted:
    encode: Callable[[Path], Table]
    model: Any = None

    def seen(self, videos: Path) -> np.ndarray:
        """Mark the frames in which every state has a reading."""
        states = (
            self.model.encode(videos)[self.model.states].to_numpy()
            if self.model
            else self.encode(videos)
        )
        return np.isfinite(states).all(axis=1)


# Takes the videos to fit, and the controls.
Finder = Callable[[Path, Sequence[str], int], Fitted]


def _expanded(table: pl.DataFrame, model: Any) -> Table:
    """An angle is given as its sine and its cosine."""
    wide = table.pivot("variable", index=["episode", "step"], values="mean")[model.states]
    parts = ([own.sin(), own.cos()] if own.name.endswith(".angle") else [own] for own in wide)
    return np.column_stack([one.to_numpy() for own in parts for one in own])


def _ours(videos: Path, controls: Sequence[str], seed: int, **options: Any) -> Fitted:
    model = elsewise.fit(videos, controls=controls, seed=seed, **options)

    def encode(videos: Path) -> Table:
        if model.fitted.manifest.sensors:
            return _expanded(model.smooth(videos).table, model)
        table = model.encode(videos).table
        return _expanded(
            table.unpivot(model.states, index=["episode", "step"], value_name="mean"), model
        )

    return Fitted(encode, model)


def _pixels(videos: Path, controls: Sequence[str], seed: int) -> Fitted:
    project = workshop.principal_axes(elsewise.read(videos), "pixels", _COMPONENTS)
    return Fitted(lambda videos: project(elsewise.read(videos)))


def _crossed(truth: Table, states: Table, groups: np.ndarray, linear: bool = False) -> Table:
    """Predict each fold of the groups from the others."""
    guess, states = np.empty_like(truth), np.nan_to_num(states - np.nanmean(states, axis=0))
    for out in (groups % _FOLDS == fold for fold in range(_FOLDS)):
        guess[out] = metrics.regress(
            truth[~out], states[~out], groups[~out], states[out], linear=linear
        )
    return guess


def _clip(find: Finder, job: Job, bench: Bench) -> Scores:
    steps, marks = _marks(clip := bench.data / CLIPS[job.family])
    fitted, settled = find(clip, (), job.seed), np.zeros((len(elsewise.read(clip).values), 0))
    if fitted.model:
        # These are the coordinates that follow from the states.
        settled = (
            fitted.model.encode(clip)
            .table.to_numpy()[:, 2 + len(fitted.model.states) :]
            .astype(float)
        )
    guess = _crossed(
        marks, np.hstack([fitted.encode(clip), settled])[steps], np.arange(len(steps)), linear=True
    )
    return {"r2": float(metrics.r2(marks, guess).min())} | _covered(fitted)


def _robot(find: Finder, job: Job, bench: Bench) -> Scores:
    video, hand = list(droid_episodes(bench).items())[int(job.instance)]
    states, blocks = (fitted := find(video, (), job.seed)).encode(video), np.arange(len(hand)) // 5
    fits = (metrics.r2(hand, _crossed(hand, states, blocks, own)).mean() for own in (True, False))
    return {"r2": float(max(fits))} | _covered(fitted)


def _covered(fitted: Fitted) -> Scores:
    tracks = fitted.model and fitted.model.fitted.manifest.tracks
    return {"explained": tracks.explained, "states": len(tracks.kept)} if tracks else {}


def _filmed(film: Callable[..., None], job: Job, bench: Bench, count: int) -> list[Path]:
    first = 1000 * (int(job.instance) - FIRST_SYSTEM_SEED + 1)
    seeds = range(first, first + count), range(first + 500, first + 500 + _TESTED)
    paths = (bench.workshop / "scenes" / f"{job.family}-{own.start}" for own in seeds)
    return [
        workshop.once(path, partial(film, seeds=own))
        for path, own in zip(paths, seeds, strict=True)
    ]


def _fall(find: Finder, job: Job, bench: Bench) -> Scores:
    faults = FAULTS if job.family == "together" else [job.family]
    training, test = _filmed(partial(film_fall, faults=faults), job, bench, _FITTED_FALLS)
    fitted, truth = find(training, (), job.seed), np.load(test.with_suffix(".npy"))
    states, episode = fitted.encode(test), np.arange(_TESTED).repeat(len(truth) // _TESTED)

    seen = fitted.seen(test)

    def score(truth: Table, rows: np.ndarray = seen) -> float:
        guess = _crossed(truth[rows], states[rows], episode[rows], linear=fitted.model is not None)
        return float(metrics.r2(truth[rows], guess).mean())

    if truth.shape[1] > 3:
        # Either twin may be the first in any episode.
        axes = np.linalg.qr(np.c_[np.ones(seen.sum()), states[seen]])[0]
        orders = (np.array(own)[episode, None] for own in product((0, 1), repeat=_TESTED))
        every = (np.where(own, np.roll(truth, 3, axis=1), truth) for own in orders)
        truth = max(every, key=lambda own: np.sum((axes.T @ own[seen]) ** 2))
    return {"r2": score(truth), "r2_filled": score(truth, seen | True), "seen": float(seen.mean())}


def _machine(find: Finder, job: Job, bench: Bench) -> Scores:
    machine = MACHINES[job.family]
    training, test = _filmed(machine.film, job, bench, machine.episodes)

    def expanded(coordinates: Table) -> list[Table]:
        pairs = zip(coordinates.T, machine.angles, strict=True)
        return [
            np.column_stack([np.sin(own), np.cos(own)] if angle else [own]) for own, angle in pairs
        ]

    fitted, truths = (
        find(training, ["action"], job.seed),
        expanded(np.load(test.with_suffix(".npy"))),
    )
    states, episode = fitted.encode(test), np.arange(_TESTED).repeat(machine.steps)
    shares = (
        1
        - np.sum((own - _crossed(own, states, episode)) ** 2)
        / np.sum(np.var(own, axis=0) * len(own))
        for own in truths
    )
    scores = {"r2": float(min(shares))} | _covered(fitted)
    if fitted.model is None:
        return scores
    truth, start = np.hstack(truths), machine.steps // 2
    answers = [
        _expanded(
            fitted.model.whatif(test, start, steps=machine.horizon, do=do).table, fitted.model
        )
        for do in (f"action={machine.action}", ())
    ]
    changed, same = np.split(metrics.regress(truth, states, episode, np.vstack(answers)), 2)
    replays = [
        np.array([own[1] for own in machine.play(int(seed), start)])[
            start : start + machine.horizon
        ]
        for seed in elsewise.read(test).ids
    ]
    rows = (np.arange(len(truth)) % machine.steps - start) // machine.horizon == 0
    scale = np.hstack([np.full(own.shape[1], np.var(own, axis=0).sum() ** 0.5) for own in truths])
    effect = np.hstack(expanded(np.vstack(replays))) - truth[rows]
    error = np.linalg.norm((changed - same - effect) / scale) / np.linalg.norm(effect / scale)
    return scores | {"whatif_error": float(error)}


def _unaided(find: Finder, job: Job, bench: Bench) -> list[Scores]:
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        measure = _clip if job.family in CLIPS else _machine if job.family in MACHINES else _fall
        measure = _robot if job.family == "droid" else measure
        return [measure(find, job, bench)]


def _instances(family: str, data: Path) -> list[str]:
    if family == "droid":
        return [str(k) for k in range(len(droid_episodes(Bench(data, data))))]
    if family in CLIPS:
        return ["clip"] * (data / CLIPS[family]).exists()
    return system_seeds(5 if family == "together" else 2)


_COVERED = "The share of what moves that the tracks cover"

TRACKS: Suite[Finder] = Suite(
    (*CLIPS, "droid", *FALLS, *MACHINES),
    _instances,
    {
        "elsewise": Method(("elsewise",), _ours),
        "pca": Method((f"{_COMPONENTS} principal components of the pixels",), _pixels, "sklearn"),
    },
    _unaided,
    tables={
        "R² of the marks' worse coordinate, in real clips": by_family([*CLIPS], "r2", ".3f"),
        "R² of a robot's hand within one episode": [
            Heading("mean", "droid", "r2"),
            Heading("median", "droid", "r2", spread=False, summary=np.median),
        ],
        "R² of the balls' places in our fall, where all are seen": by_family(FALLS, "r2", ".3f"),
        "The share of such frames, and R² with the others filled in": [
            Heading(f"{name}, {title}", name, metric, form)
            for name in ("occlusion", "together")
            for title, metric, form in (("seen", "seen", ".0%"), ("R²", "r2_filled", ".2f"))
        ],
        "Gymnasium's renders: R² of the worse coordinate, and the what-if's error": [
            *by_family([*MACHINES], "r2", ".3f"),
            *(Heading(f"{name}, what-if", name, "whatif_error", ".0%") for name in MACHINES),
        ],
        _COVERED: by_family([*CLIPS, *MACHINES], "explained", ".0%"),
    },
    rows={_COVERED: ("elsewise",)},
    cap=LEARNING_CAP,
)
