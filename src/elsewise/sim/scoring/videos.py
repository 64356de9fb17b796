"""Scoring a model of keypoints on paired experiments. Frames are held one experiment at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from elsewise.core.errors import counted
from elsewise.core.footage import Frame, Frames
from elsewise.core.storage import PathLike
from elsewise.results.results import Result
from elsewise.sim import metrics
from elsewise.sim.metrics.pictures import Masks
from elsewise.sim.metrics.tracks import Places
from elsewise.sim.scoring import video_cases
from elsewise.sim.scoring.video_cases import Scores, VideoCase, frames_of, picture_scores, tagged
from elsewise.sim.scoring.video_table import Row, as_table, mean_rows, prediction_rows
from elsewise.training.progress import progress_bar

Points = Float[np.ndarray, "time keypoint number"]
PerClip = Float[np.ndarray, "clip keypoint number"]
# Each object's keypoint, where the true centres are known.
Partners = Int[np.ndarray, " object"] | None

_BATCH = 64
# The paper draws the 50th frame of CD from the 25th.
_TARGET_FRAME = 49


class Tracker(Protocol):
    """A keypoint's numbers start with x and y in [-1, 1], and its presence."""

    def track(self, frames: Frames, before: np.ndarray | None = None, /) -> Points: ...

    def draw(self, points: Points, scene: Frame, /) -> Frames: ...


class Predictor(Protocol):
    @property
    def steady(self) -> int: ...

    def confounders(self, tracks: list[Points], /) -> PerClip: ...

    def predict(
        self, confounders: PerClip, starts: PerClip, steps: int, guides: Sequence[Points] | None, /
    ) -> np.ndarray: ...


class _Tracked(NamedTuple):
    case: VideoCase
    observed: Points
    changed: Points


def score_experiments(model: Tracker, predictor: Predictor | None, folder: PathLike) -> Result:
    """Score how a model redraws the runs in `folder`, and how it predicts CD from AB and C."""
    cases = video_cases.open_cases(folder)
    scenes = video_cases.backgrounds(cases)
    redrawn, predicted, tracked = [], [], []
    with progress_bar() as progress:
        for done, case in enumerate(cases):
            progress("tracking", done, len(cases))
            observed = model.track(frames_of(case.observed))
            changed = model.track(frames_of(case.changed), observed[0])
            tracked.append(_Tracked(case, observed, changed))
        partners = [match_objects(own.case, own.observed) for own in tracked]
        confounders = None
        outcomes: Iterator[dict[str, Points]] = iter(())
        if predictor:
            confounders = _confounders(predictor, tracked)
            outcomes = _outcomes(predictor, tracked, confounders)
        for done, own in enumerate(tracked):
            progress("scoring", done, len(cases))
            frames = frames_of(own.case.changed)
            masks = metrics.foreground(frames, scenes)
            redrawn.append(_reconstruction(model, own, partners[done], frames, masks))
            if (guesses := next(outcomes, None)) is not None:
                predicted.append(_prediction(model, own, partners[done], frames, masks, guesses))
    rows = mean_rows(redrawn) + prediction_rows(predicted, [case.truth.kind for case in cases])
    if confounders is not None and predictor and predictor.steady:
        rows.append(_probe(cases, confounders[..., : predictor.steady], partners))
    return Result(as_table(rows), notes=_notes(predictor is not None, cases, partners[0]))


def _pixels(points: Points, case: VideoCase) -> Places:
    return (points[..., :2] + 1) / 2 * case.changed.size[::-1]


def _present(points: Points, case: VideoCase) -> Places:
    return np.where(points[..., 2:3] > 0.5, _pixels(points, case), np.nan)


def match_objects(case: VideoCase, observed: Points) -> Partners:
    """Match on what the encoder makes of the observed run. Like objects change names by run."""
    if (centres := case.truth.centres) is None:
        return None
    distances = metrics.distances(centres["ab"], _pixels(observed, case))
    absent = observed[:, None, :, 2] < 0.5
    return metrics.match_keypoints(np.nansum(distances + absent * case.reach, axis=0))


def _confounders(model: Predictor, tracked: Sequence[_Tracked]) -> PerClip:
    batches = (tracked[first : first + _BATCH] for first in range(0, len(tracked), _BATCH))
    return np.concatenate([model.confounders([own.observed for own in part]) for part in batches])


def _outcomes(
    model: Predictor, tracked: Sequence[_Tracked], confounders: PerClip
) -> Iterator[dict[str, Points]]:
    """Yield each experiment's prediction, and those from confounders alone: own and lent."""
    counts = np.array([len(own.case.truth.masses) for own in tracked])
    lender = np.arange(len(tracked))
    # A lender with fewer objects would raise the error for another reason than their masses.
    for count in set(counts):
        lender[counts == count] = np.roll(lender[counts == count], 1)
    given = {"unguided": confounders, "all_swapped": confounders[lender]}
    if steady := model.steady:
        given["swapped"] = np.dstack([confounders[lender, :, :steady], confounders[..., steady:]])
    for first in range(0, len(tracked), _BATCH):
        part = slice(first, first + _BATCH)
        starts = np.stack([own.changed[0] for own in tracked[part]])
        steps = max(len(own.changed) for own in tracked[part])
        guides = [own.observed for own in tracked[part]]
        runs = {"own": model.predict(confounders[part], starts, steps, guides)}
        runs |= {name: model.predict(own[part], starts, steps, None) for name, own in given.items()}
        for row, own in enumerate(tracked[part]):
            names = ["own", "unguided"] if lender[first + row] == first + row else runs
            yield {name: runs[name][row, : len(own.changed)] for name in names}


def _reconstruction(
    model: Tracker, own: _Tracked, partners: Partners, frames: Frames, masks: Masks
) -> Scores:
    target = min(_TARGET_FRAME, len(frames) - 1)
    pair = [target // 2, target]
    true = frames[pair]
    scores = picture_scores(true, model.draw(own.changed[pair], true[0]), masks[pair])
    scores |= tagged(picture_scores(true, true[[0, 0]], masks[pair]), "copy")
    whole = picture_scores(frames, model.draw(own.changed, frames[0]), masks)
    scores |= {f"{measure}_from_start": value for measure, value in whole.items()}
    scores |= _placing(own.case, own.changed, partners)
    return {f"reconstruction_{name}": value for name, value in scores.items() if "mse" not in name}


def _prediction(
    model: Tracker,
    own: _Tracked,
    partners: Partners,
    frames: Frames,
    masks: Masks,
    guesses: dict[str, Points],
) -> Scores:
    case, true = own.case, own.changed
    scores = picture_scores(frames, model.draw(guesses["own"], frames[0]), masks)
    scores |= video_cases.copy_scores(case, frames_of(case.observed), frames, masks)
    for name, copied in video_cases.copies(own.observed, true).items():
        scores[f"keypoint_mse {name}"] = metrics.keypoint_mse(true[1:], copied[1:])
    for name, points in guesses.items():
        errors = {"keypoint_mse": metrics.keypoint_mse(true[1:], points[1:])}
        errors |= _placing(case, points, partners)
        scores |= errors if name == "own" else tagged(errors, name)
    return scores


def _placing(case: VideoCase, points: Points, partners: Partners) -> Scores:
    if partners is None:
        return {}
    matched = _pixels(points, case)[:, partners[: len(case.truth.masses)]]
    return video_cases.centre_scores(case, matched, _present(points, case))


def _probe(cases: Sequence[VideoCase], steady: PerClip, partners: Sequence[Partners]) -> Row:
    masses = np.full((len(cases), max(len(case.truth.masses) for case in cases)), np.nan)
    for row, case in zip(masses, cases, strict=True):
        row[: len(case.truth.masses)] = case.truth.masses
    if any(own is None for own in partners):
        features = steady.reshape(len(cases), 1, -1).repeat(masses.shape[1], axis=1)
    else:
        chosen = np.stack([np.resize(np.asarray(own), masses.shape[1]) for own in partners])
        features = np.take_along_axis(steady, chosen[..., None], axis=1)
    return Row("mass_probe", *metrics.mass_probe(features, masses))


def _notes(predicts: bool, cases: Sequence[VideoCase], partners: Partners) -> tuple[str, ...]:
    notes = [
        f"Means over {counted(len(cases), 'experiment')}. A frame's PSNR is capped at 48.1 dB, "
        "and L-PSNR counts the true foreground alone.",
        "Baselines: the source frame for reconstruction; the better of copy B (the observed run) "
        "and copy C (the start, held still); the unguided error for swaps; chance for the probe.",
        "Unguided predictions read the observed run through its hidden parameters alone.",
    ]
    if partners is None:
        notes.append("There is no truth/, so the measures that need objects' centres are left out.")
    else:
        notes.append(f"Distances are in pixels, and a match is within {cases[0].reach:.1f}.")
    if not predicts:
        notes.append("The model predicts nothing, as it was fitted with `graph_only=True`.")
    return tuple(notes)
