"""What a report shows of keypoints: what each follows, and held-out runs as predicted."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.footage import Frame, Frames
from elsewise.core.keypoints import LEAST_OBSERVED, LEAST_ROWS, PRESENCE, Keypoints
from elsewise.core.split import Mask
from elsewise.fitted.models import FittedWorld
from elsewise.observation.keypoints.network import Track
from elsewise.observation.keypoints.observation import KeypointObservation
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.recordings import write_video
from elsewise.report.templates import embedded, photo
from elsewise.results.video import UNTIMED_RATE

_RUNS, _STILLS, _ZOOM, _GAP = 3, 6, 3, 2


@dataclass(frozen=True)
class _Run:
    episode: str
    frames: Frames
    track: Track
    controls: np.ndarray


def object_section(
    fitted: FittedWorld, recordings: Episodes, episodes: Episodes, held: Mask
) -> dict[str, Any]:
    """`episodes` hold the keypoints of `recordings`."""
    observation, scaling = fitted.parts.observation, fitted.manifest.scaling
    assert isinstance(observation, KeypointObservation)
    keypoints, n_states, series = observation.spec, scaling.n_states, Series.of(episodes, scaling)

    def run_of(episode: int) -> _Run:
        """Return the episode's held-out rows, after enough of the others to start from."""
        rows = np.arange(*episodes.bounds[episode : episode + 2])
        first = max(0, int(held[rows].argmax()) - LEAST_OBSERVED)
        rows = rows[first : first + keypoints.recipe.longest_run]
        frames = islice(
            recordings.footage[episode].frames(keypoints.size), first, first + len(rows)
        )
        track = keypoints.as_points(episodes.values[rows, :n_states])
        return _Run(
            episodes.ids[episode], np.stack([*frames]), track, series.values[None, rows, n_states:]
        )

    unseen = held[episodes.bounds[1:] - 1] & (np.diff(episodes.bounds) >= LEAST_ROWS)
    chosen = np.flatnonzero(unseen if unseen.any() else np.diff(episodes.bounds))
    pairs = [
        pair for pair in episodes.pairs if (unseen & held[episodes.bounds[:-1]])[[*pair]].all()
    ]
    runs = [run_of(episode) for episode in chosen[:: -(-len(chosen) // _STILLS)]]
    films, interval = [], episodes.layout.period
    if fitted.manifest.dynamics:
        both = observation, KeypointPredictor.of(fitted.system())
        films = [_counterfactual(*both, *map(run_of, pair)) for pair in pairs[:_RUNS]]
        films = films or [_continued(*both, run) for run in runs[:_RUNS]]
    return {
        "keypoints": _rows(keypoints, keypoints.as_points(episodes.values[:, :n_states])),
        "stills": [_still(observation, run) for run in runs],
        "paired": bool(pairs),
        "films": [
            (name, _gif(frames, 1 / interval if interval else UNTIMED_RATE))
            for name, frames in films
        ],
    }


def _rows(keypoints: Keypoints, points: Track) -> list[dict[str, Any]]:
    steady, count = keypoints.recipe.confounders, points.shape[1]
    launches = count * steady
    return [
        {
            "colour": "#{:02x}{:02x}{:02x}".format(*keypoints.kinds[kind].colour),
            "seen": float((points[:, k, PRESENCE] > 0).mean()),
            "first_state": k * keypoints.numbers,
            "steady": range(k * steady, (k + 1) * steady),
            "launch": launches + 2 * k,
        }
        for k, kind in enumerate(keypoints.kind_of)
    ]


def _still(observation: KeypointObservation, run: _Run) -> str:
    """Show a frame with its keypoints numbered, and below it the frame that is drawn from them."""
    moment = len(run.frames) // 2
    points, (height, width) = run.track[moment], observation.spec.size
    both = _joined([run.frames[moment], observation.draw(points[None], run.frames[0])[0]], axis=0)
    picture = Image.fromarray(both).resize(
        (_ZOOM * width, _ZOOM * len(both)), Image.Resampling.BICUBIC
    )
    pen = ImageDraw.Draw(picture)
    for number in np.flatnonzero(points[:, PRESENCE] > 0):
        x, y = (points[number, :PRESENCE] + 1) / 2 * (width, height) * _ZOOM
        pen.text(
            (x, y),
            str(number),
            "white",
            anchor="mm",
            font_size=_ZOOM * min(height, width) / 12,
            stroke_width=1,
            stroke_fill="black",
        )
    return photo(picture)


def _counterfactual(
    observation: KeypointObservation, predictor: KeypointPredictor, observed: _Run, true: _Run
) -> tuple[str, Frames]:
    confounders = predictor.confounders([observed.track], observed.controls)
    steps = len(true.track)
    track = predictor.predict(confounders, true.track[:1], steps, [observed.track], true.controls)[
        0
    ]
    return true.episode, _abreast(
        observed.frames, observation.draw(track, true.frames[0]), true.frames
    )


def _continued(
    observation: KeypointObservation, predictor: KeypointPredictor, run: _Run
) -> tuple[str, Frames]:
    split = max(len(run.track) // 3, LEAST_OBSERVED)
    track = predictor.continued(run.track[:split], len(run.track), run.controls)
    return run.episode, _abreast(
        run.frames[:split], observation.draw(track, run.frames[0]), run.frames
    )


def _abreast(observed: Frames, predicted: Frames, true: Frames) -> Frames:
    """The observed run stands still once it has ended."""
    return _joined(
        [observed[np.arange(len(true)).clip(max=len(observed) - 1)], predicted, true], axis=2
    )


def _joined(parts: list[np.ndarray], axis: int) -> np.ndarray:
    gap = np.full_like(parts[0].take(range(_GAP), axis), 255)
    return np.concatenate([piece for part in parts for piece in (gap, part)][1:], axis)


def _gif(frames: Iterable[Frame], rate: float) -> str:
    with TemporaryDirectory() as folder:
        write_video(frames, path := Path(folder, "run.gif"), rate)
        return embedded(path.read_bytes(), "gif")
