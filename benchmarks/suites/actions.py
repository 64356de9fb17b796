"""Naming an action from pictures before and after it, on objects that training never saw."""

import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import elsewise
from benchmarks import workshop
from benchmarks.robot_pairs import (
    DROID,
    RATE,
    SPAN,
    WRIST,
    cut_pairs,
    gripper_events,
    matched,
    records,
)
from benchmarks.suites.suite import (
    FIRST_SYSTEM_SEED,
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
)
from elsewise.core.actions import NONE, label_key
from elsewise.deltas import splits
from elsewise.deltas.scores import action_cosines, calibration_error
from elsewise.model.actions import classify, name_actions
from elsewise.recordings.pairs import Pairs, read_pairs

ONE, COMBINED, MANY, MANY_COMBINED, REVISITED, MISLEADING, SCARCE = SIMULATED = (
    "one-object-systematic",
    "one-object-compositional",
    "many-objects-systematic",
    "many-objects-compositional",
    "revisited-systematic",
    "revisited-misleading",
    "revisited-scarce",
)
ROBOT, ROBOT_PAIRS = "robot", "pairs/robot_before_after"
# The cameras of each. Their scenes are held out in this many folds.
CUT, _FOLDS = {"droid-wrist": (WRIST,), "droid-outside": (0, 1)}, 4
SCANNED = "droid-scan"
# The systematic split leaves about 5,000 of these to train on.
TRAINING_PAIRS, TEST_PAIRS = 8000, 1500
# As many as a lab might label.
SCARCE_PAIRS = 512

# The options of `actions fit`, or the name of a classifier's inputs.
Contestant = dict[str, Any] | str


def _instances(family: str, data: Path) -> list[str]:
    needed = ROBOT_PAIRS if family == ROBOT else DROID if family in (*CUT, SCANNED) else None
    return [str(FIRST_SYSTEM_SEED)] * (needed is None or (data / needed).is_dir())


def measure(contestant: Contestant, job: Job, bench: Bench) -> list[Scores]:
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        if job.family == ROBOT:
            pairs = read_pairs(bench.data / ROBOT_PAIRS, True)
            return [_held_out(contestant, pairs, pairs.groups, job.seed)]
        if job.family in CUT:
            cut = partial(cut_pairs, bench.data, CUT[job.family])
            pairs = read_pairs(workshop.once(bench.workshop / job.family, cut), True)
            folds = np.unique(pairs.groups, return_inverse=True)[1] % _FOLDS
            return [_held_out(contestant, pairs, folds, job.seed)]
        if job.family == SCANNED:
            return [_scanned(job.seed, bench)]
        return [_simulated(contestant, job, bench)]


def _simulated(contestant: Contestant, job: Job, bench: Bench) -> Scores:
    world, _, split = job.family.rpartition("-")
    counts = TRAINING_PAIRS, TEST_PAIRS
    folder = workshop.recordings(bench.workshop, world, int(job.instance), counts)
    train, test = (read_pairs(folder / part, True) for part in workshop.PARTS)
    labels, objects = train.table["action"].to_numpy(), train.table["object"].to_list()
    if split in ("misleading", "scarce"):
        # With other habits, a class meets actions that training showed only on other classes.
        other = workshop.recordings(bench.workshop, world, int(job.instance) + 1, (1, TEST_PAIRS))
        test, held, split = read_pairs(other / "test", True), np.zeros(len(train), bool), "none"
        met = (train.table["action"] + " " + train.table["object"]).to_numpy()
        if job.family == SCARCE:
            train, held = train.select(np.arange(SCARCE_PAIRS)), held[:SCARCE_PAIRS]
        unseen = ~np.isin(test.table["action"] + " " + test.table["object"], met)
    elif split == "systematic":
        held, names = splits.systematic(objects)
        unseen = np.isin(test.table["object"], names)
    else:
        held, names = splits.compositional(labels.tolist(), objects, job.seed)
        unseen = np.isin(test.table["action"] + " " + test.table["object"], names)
    truth, scores = test.table["action"].to_numpy(), {}
    if isinstance(contestant, str):
        named = _classify(contestant, train, ~held, test, job.seed)
    else:
        clock = time.process_time()
        model = elsewise.actions.fit(train, split=split, seed=job.seed, **contestant)
        scores["fit_cpu_seconds"] = time.process_time() - clock
        reading = classify(model.fitted, test)[1]
        named, confidence = (
            column.to_numpy() for column in name_actions(model.fitted.manifest, reading.logits)
        )
        if job.family in (ONE, REVISITED):
            scores |= _extras(model, folder / "test", reading.take(unseen), truth[unseen], unseen)
        for title, rows in ("familiar", ~unseen), ("unseen", unseen):
            error = calibration_error(confidence[rows], (named == truth)[rows])
            scores[f"calibration, {title}"] = error
    familiar, unfamiliar = ((named == truth)[rows].mean() for rows in (~unseen, unseen))
    return scores | {"familiar": familiar, "unseen": unfamiliar, "gap": familiar - unfamiliar}


def _extras(model: Any, folder: Path, reading: Any, truth: np.ndarray, unseen: Any) -> Scores:
    import polars as pl

    from elsewise.deltas.classifier import peaks
    from elsewise.sim.worlds.household.writing import PLACES, UNCHANGED

    keys = list(map(label_key, model.actions))
    labels = np.array([keys.index(label_key(action)) for action in truth])
    cosines = action_cosines(reading.embeddings, labels, len(keys))
    opposed = [cosines[keys.index(a), keys.index(b)] for a, b in splits.OPPOSITES]
    boxes, points = pl.read_csv(folder / PLACES).to_numpy()[unseen], peaks(reading.evidence)
    return {
        "cosine": np.nanmax(opposed),
        "none": (model.predict(folder / UNCHANGED)["action"] == NONE).mean(),
        "placed": ((boxes[:, :2] <= points) & (points <= boxes[:, 2:])).all(1).mean(),
    }


def _classify(kind: str, train: Pairs, used: np.ndarray, test: Pairs, seed: int) -> np.ndarray:
    labels = train.table["action"].filter(used)
    if kind == "commonest":
        return np.full(len(test), labels.mode().min())
    from benchmarks.methods.classifiers import classifier, inputs

    rows = inputs(kind, train, train)
    name = classifier(rows[used], labels.to_numpy(), seed)
    return name(rows if test is train else inputs(kind, test, train))


def _held_out(contestant: Contestant, pairs: Pairs, groups: np.ndarray, seed: int) -> Scores:
    truth, right = pairs.table["action"].to_numpy(), []
    for group in np.unique(groups):
        held = groups == group
        if isinstance(contestant, str):
            named = _classify(contestant, pairs, ~held, pairs, seed)[held]
        else:
            rest, own = (pairs.select(np.flatnonzero(rows)) for rows in (~held, held))
            named = elsewise.actions.fit(rest, seed=seed, **contestant).predict(own)["action"]
        right += list(truth[held] == np.asarray(named))
    return {"unseen": np.mean(right)}


def _scanned(seed: int, bench: Bench) -> Scores:
    """Learn from the wrist camera in some scenes, and find the gripper's events in the others."""
    cut = partial(cut_pairs, bench.data, (WRIST,), gripper=True)
    pairs = read_pairs(workshop.once(bench.workshop / SCANNED, cut), True)
    folds, counts = pairs.table["episode"].cast(int).to_numpy() % _FOLDS, np.zeros(3)
    for fold in range(_FOLDS):
        model = elsewise.actions.fit(pairs.select(np.flatnonzero(folds != fold)), seed=seed)
        for record in records(bench.data)[fold::_FOLDS]:
            video = bench.data / DROID / record["videos"][WRIST]["video_path"]
            found = model.scan(video, window=SPAN / RATE, fps=RATE, events=True).table
            said = [
                (RATE * (a + b) / 2, own) for a, b, own in found["start", "end", "action"].rows()
            ]
            true = gripper_events(np.array(record["states"]))
            counts += matched(true, said), len(true), len(said)
    hits, true_count, said_count = counts
    return {
        "f1": 2 * hits / (true_count + said_count),
        "recall": hits / true_count,
        "events": true_count,
    }


def _method(label: str, contestant: Contestant, families: tuple[str, ...]) -> Method[Contestant]:
    return Method((label,), contestant, "mujoco", True, families=families)


_ALL = (*SIMULATED, ROBOT, *CUT)
METHODS = {
    "elsewise": _method("elsewise", {}, (*_ALL, SCANNED)),
    "concatenation": _method("both pictures' features, concatenated", "both", _ALL),
    "difference": _method("the difference of their features", "difference", _ALL),
    "no_contrast": _method("no contrastive loss", {"contrast": 0}, (MISLEADING, SCARCE)),
    "no_sparsity": _method("no sparsity loss", {"sparsity": 0}, (MISLEADING, SCARCE)),
    "neither": _method("neither loss", {"contrast": 0, "sparsity": 0}, (SCARCE,)),
    "finetune": _method("--finetune 2", {"finetune": 2}, (SCARCE,)),
    "patch_pixels": _method("--backbone pixels", {"backbone": "pixels"}, (ONE,)),
    "pixel_differences": _method("pixel differences", "pixels", (ONE, MANY)),
    "flow": _method("optical flow", "flow", (*CUT,)),
    "before": _method("the before picture alone", "before", (ONE, MANY, ROBOT, *CUT)),
    "commonest": _method("the commonest action", "commonest", _ALL),
}
_OURS = [name for name, method in METHODS.items() if not isinstance(method.entry, str)]


def _accuracies(systematic: str, compositional: str) -> list[Heading]:
    return [
        Heading("seen classes", systematic, "familiar"),
        Heading("unseen classes", systematic, "unseen"),
        Heading("gap", systematic, "gap"),
        Heading("seen combinations", compositional, "familiar"),
        Heading("unseen combinations", compositional, "unseen"),
    ]


_DETAILS = "One object, systematic split: embeddings, confidence and cost"
ACTIONS = Suite(
    (*_ALL, SCANNED),
    _instances,
    METHODS,
    measure,
    tables={
        "Accuracy with one object": _accuracies(ONE, COMBINED),
        "Accuracy with three to five objects": _accuracies(MANY, MANY_COMBINED),
        "Accuracy with the camera and the lights changed": [
            Heading("seen classes", REVISITED, "familiar"),
            Heading("unseen classes", REVISITED, "unseen"),
            Heading("classes that hint at another action", MISLEADING, "unseen", ".3f"),
        ],
        f"The same on classes that hint at another action, from {SCARCE_PAIRS} pairs": [
            Heading("accuracy", SCARCE, "unseen", ".3f")
        ],
        _DETAILS: [
            Heading("worst cosine of opposites, unseen", ONE, "cosine"),
            Heading("calibration error, seen", ONE, "calibration, familiar"),
            Heading("unseen", ONE, "calibration, unseen"),
            Heading("unchanged pairs called none", ONE, "none"),
            Heading("change placed on its object", ONE, "placed"),
            Heading("CPU seconds to fit", ONE, "fit_cpu_seconds", ".0f", False, np.median),
        ],
        "Real robot pairs, leaving out one episode at a time": [
            Heading("accuracy", ROBOT, "unseen")
        ],
        "Pairs cut from DROID, in unseen scenes": [Heading(own, own, "unseen") for own in CUT],
        "The gripper's events in unseen scenes, within two frames": [
            Heading("F1", SCANNED, "f1"),
            Heading("recall", SCANNED, "recall"),
            Heading("events", SCANNED, "events", ".0f", spread=False),
        ],
    },
    rows={_DETAILS: _OURS},
    seeds=3,
    family_seeds={ROBOT: 1, SCARCE: 5},
    cap=HIDDEN_CAP,
)
