"""Experiments to score on, and the scores that need no model, so any method can be scored alike.

No score of a prediction counts the first frame, which every method is given.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.footage import Footage, Frames
from elsewise.core.storage import PathLike
from elsewise.recordings import read
from elsewise.sim import metrics
from elsewise.sim.metrics.pictures import Masks, Scenes
from elsewise.sim.metrics.tracks import Centres, Places
from elsewise.sim.worlds import Experiment, read_experiments

Scores = dict[str, float]

# The authors match a keypoint within 10 pixels of 112.
_LEAST_REACH = 10 / 112
# The background is found in this many frames, from each of this many clips.
_SAMPLED_FRAMES, _SAMPLED_CLIPS = 3, 100


@dataclass(frozen=True, eq=False)
class VideoCase:
    """One experiment's ground truth, its observed run AB and its changed run CD."""

    truth: Experiment
    observed: Footage
    changed: Footage

    @property
    def reach(self) -> float:
        """How many pixels a keypoint may be from the centre of the object that it follows."""
        return max(self.truth.radius or 0, _LEAST_REACH * min(self.changed.size))


def open_cases(folder: PathLike) -> list[VideoCase]:
    """Pair the experiments in `folder` with their videos, of which no frame is held."""
    experiments, episodes = read_experiments(folder), read(folder)
    filmed = {
        episodes.ids[observed].rpartition("/")[0]: (observed, changed)
        for observed, changed in episodes.pairs
    }
    if lacking := [truth.name for truth in experiments if truth.name not in filmed]:
        raise ElsewiseError(
            f"In {folder}, the experiments {listing(lacking)} lack ab/rgb.mp4 or cd/rgb.mp4. "
            "Copy those again, or remove their folders."
        )
    cases = [
        VideoCase(own, *(episodes.footage[k] for k in filmed[own.name])) for own in experiments
    ]
    for case in cases:
        _check(case, cases[0].observed)
    return cases


def _check(case: VideoCase, first: Footage) -> None:
    for run, footage in (("ab", case.observed), ("cd", case.changed)):
        if footage.size != first.size:
            raise ElsewiseError(
                f"{footage.name} has frames of another size than {first.name}. "
                "Score one data set at a time."
            )
        if len(footage) < 2:
            raise ElsewiseError(f"{footage.name} has one frame, and no motion. Record longer runs.")
        if case.truth.centres is not None and len(case.truth.centres[run]) != len(footage):
            raise ElsewiseError(
                f"{footage.name} has {len(footage)} frames, and its states.npy "
                f"{len(case.truth.centres[run])}. Run `elsewise simulate` again."
            )


def frames_of(footage: Footage) -> Frames:
    return np.stack(list(footage.frames(footage.size)))


def backgrounds(cases: list[VideoCase]) -> Scenes:
    """Find the empty scenes in the true videos, at times when the objects have scattered."""
    frames: list[np.ndarray] = []
    for case in cases[:: -(-len(cases) // _SAMPLED_CLIPS)]:
        clip = case.observed
        stride = max(1, (len(clip) - 1) // _SAMPLED_FRAMES)
        frames += islice(clip.frames(clip.size), stride, None, stride)
    return metrics.empty_scenes(np.stack(frames))


def copies(observed: np.ndarray, changed: np.ndarray) -> dict[str, np.ndarray]:
    """Return the two guesses without physics: that nothing differs, and that nothing moves."""
    times = np.arange(len(changed))
    return {"copy_b": observed[np.minimum(times, len(observed) - 1)], "copy_c": changed[0 * times]}


def picture_scores(true: Frames, drawn: Frames, masks: Masks) -> Scores:
    errors = metrics.picture_errors(true[1:], drawn[1:], masks[1:])
    return {
        "psnr": metrics.psnr(metrics.picture_errors(true[1:], drawn[1:])),
        "l_psnr": metrics.psnr(errors),
        "foreground_mse": known_mean(errors),
    }


def centre_scores(case: VideoCase, matched: Centres, present: Places) -> Scores:
    """Score where each object is said to be, and the places where some object is said to be.

    The distance counts an object where it is in the picture in B, C and D, for every method alike.
    """
    assert case.truth.centres is not None
    true = case.truth.centres["cd"]
    seen = np.isfinite(sum(copies(case.truth.centres["ab"], true).values(), true)).all(axis=-1)
    apart = np.linalg.norm(matched - true, axis=-1)
    tracking = metrics.clear_mot(true[1:], present[1:], case.reach)
    return {
        "centre_distance": known_mean(apart[1:][seen[1:]]),
        "mota": tracking.mota,
        "motp": tracking.motp,
    }


def copy_scores(case: VideoCase, observed: Frames, changed: Frames, masks: Masks) -> Scores:
    """Score the copies of the true frames, and of the true centres where those are known."""
    scores: Scores = {}
    for name, frames in copies(observed, changed).items():
        scores |= tagged(picture_scores(changed, frames, masks), name)
    if (centres := case.truth.centres) is not None:
        for name, copied in copies(centres["ab"], centres["cd"]).items():
            scores |= tagged(centre_scores(case, copied, copied), name)
    return scores


def tagged(scores: Scores, tag: str) -> Scores:
    return {f"{measure} {tag}": value for measure, value in scores.items()}


def known_mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan
