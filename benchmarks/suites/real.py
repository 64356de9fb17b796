"""States from real video, judged by measurements that no fit sees."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from jaxtyping import Float

import elsewise
from benchmarks import clips, workshop
from benchmarks.robot_pairs import DROID
from benchmarks.suites.suite import LEARNING_CAP, Bench, Heading, Job, Method, Scores, Suite
from benchmarks.workshop import Table
from elsewise.sim import metrics

SOURCES = {
    "apple": "videos/pendulum/redapple.mov",
    "droid": DROID,
    "bridge": "robots/bridge_steps/bridge_25x10.npz",
}
APPLE_PERIOD = 2.078
FOLDS, STATES = 3, 8


@dataclass(frozen=True)
class Fitted:
    encode: Callable[[Path], Table]
    # Continues a video's states from this frame to its end.
    forecast: Callable[[Path, int, int], Table] | None = None


# Takes the training videos, the number of states if it is set, a seed and a folder for the model.
Finder = Callable[[Sequence[Path], int | None, int, Path], Fitted]


def _ours(videos: Sequence[Path], states: int | None, seed: int, out: Path) -> Fitted:
    model = elsewise.fit(
        *videos, states=states, perception="video", seed=seed, out=out, overwrite=True
    )

    def forecast(video: Path, start: int, steps: int) -> Table:
        table = model.forecast(video, start, steps=steps).table
        return table.pivot("variable", index="step", values="mean")[model.states].to_numpy()

    return Fitted(lambda video: model.encode(video).table[model.states].to_numpy(), forecast)


def _pca(videos: Sequence[Path], states: int | None, seed: int, out: Path) -> Fitted:
    project = workshop.principal_axes(elsewise.read(*videos), "pixels", states or STATES)
    return Fitted(lambda video: project(elsewise.read(video)))


def period(times: Float[np.ndarray, " time"], series: Float[np.ndarray, " time"]) -> float:
    """Return the period of the best-fitting sine, whose size may fade or grow."""
    from scipy.optimize import least_squares

    progress, series = (times - times[0]) / np.ptp(times), metrics.standardise(series)

    def misfit(cycles: float, fading: float = 0.0) -> np.ndarray:
        wave = np.exp((2j * np.pi * cycles - fading) * progress)
        design = np.column_stack([wave.real, wave.imag, np.ones(len(wave))])
        return design @ np.linalg.lstsq(design, series)[0] - series

    rough = min(np.arange(0.5, len(times) / 4, 0.1), key=lambda n: np.linalg.norm(misfit(n)))
    found = least_squares(lambda x: misfit(*x), [rough, 0.0], bounds=([0.1, -50], [np.inf, 50]))
    return float(np.ptp(times) / found.x[0])


def _apple(find: Callable[..., Fitted], job: Job, bench: Bench) -> Scores:
    clip = bench.data / SOURCES["apple"]
    track = pl.read_csv(clip.with_name("redapple_track.csv"))
    times, x = track["t_s"].to_numpy(), track["x_px"].to_numpy()[:, None]
    cut = len(track) * 2 // 3
    copy = partial(clips.write_opening, source=clip, frames=cut)
    fitted = find([workshop.once(bench.workshop / "apple.mp4", copy)], None)
    states = fitted.encode(clip)
    picked = metrics.match_states(x[:cut], states[:cut], rank=True)

    def agreement(later: Table) -> float:
        """The sign, too, is the one that the first part gave."""
        aligned = later[:, picked.learned] * picked.signs
        return metrics.correlations(x[cut:], aligned, rank=True).item()

    scores = {"states": states.shape[1], "correlation": agreement(states[cut:])}
    if fitted.forecast is not None:
        forecast = fitted.forecast(clip, cut, len(track) - cut)
        ours, tracked = (
            period(times[cut:], s) for s in (forecast[:, picked.learned[0]], x[cut:, 0])
        )
        scores |= {
            "forecast_correlation": agreement(forecast),
            "period": ours,
            "period_error": ours / tracked - 1,
            "period_error_whole": ours / APPLE_PERIOD - 1,
        }
    return scores


def droid_episodes(bench: Bench) -> dict[Path, Table]:
    """Return each episode's video from the first outside camera, and its hand positions."""
    folder, episodes = bench.data / SOURCES["droid"], {}
    for path in sorted(folder.glob("annotation/*/*.json")):
        record = json.loads(path.read_bytes())
        episodes[folder / record["videos"][0]["video_path"]] = np.array(record["states"])[:, :3]
    return episodes


def _bridge(bench: Bench) -> dict[Path, Table]:
    episodes = {}
    with np.load(bench.data / SOURCES["bridge"]) as stored:
        for k, (frames, state) in enumerate(zip(stored["images"], stored["state"], strict=True)):
            film = partial(clips.write_frames, frames=frames, rate=5)
            episodes[workshop.once(bench.workshop / f"bridge/{k}.mp4", film)] = state[:, :3]
    return episodes


def _robot(find: Callable[..., Fitted], job: Job, bench: Bench) -> Scores:
    hands = (droid_episodes if job.family == "droid" else _bridge)(bench)
    held = np.arange(len(hands)) % FOLDS == int(job.instance.removeprefix("fold"))
    fitted = find([video for video, out in zip(hands, held, strict=True) if not out], STATES)
    runs = list(hands.values()), [fitted.encode(video) for video in hands]
    episode = np.repeat(np.arange(len(hands)), list(map(len, runs[0])))
    test = held[episode]

    def r2(centred: bool, linear: bool) -> float:
        hand, states = (
            np.vstack([run - centred * run.mean(axis=0) for run in own]) for own in runs
        )
        guess = metrics.regress(
            hand[~test], states[~test], episode[~test], states[test], linear=linear
        )
        return float(metrics.r2(hand[test], guess).mean())

    return {"r2": r2(False, False), "r2_linear": r2(False, True), "r2_within": r2(True, False)}


def _instances(family: str, data: Path) -> list[str]:
    if not (data / SOURCES[family]).exists():
        return []
    return ["clip"] if family == "apple" else [f"fold{k}" for k in range(FOLDS)]


def _measure(finder: Finder, job: Job, bench: Bench) -> list[Scores]:
    out = bench.workshop / f"models/{job.family}-{job.instance}-{job.seed}"
    find = partial(finder, seed=job.seed, out=out)
    return [(_apple if job.family == "apple" else _robot)(find, job, bench)]


REAL = Suite(
    tuple(SOURCES),
    _instances,
    {
        "elsewise": Method(("elsewise",), _ours, random=True),
        "pca": Method(("PCA of the pixels",), _pca, needs="sklearn"),
    },
    _measure,
    tables={
        "The last third of the apple clip, against its track": [
            Heading("states", "apple", "states", ".0f"),
            Heading("rank correlation", "apple", "correlation", ".3f"),
            Heading("that of the forecast", "apple", "forecast_correlation", ".3f"),
            Heading("forecast period, s", "apple", "period", ".3f"),
            Heading("against the track's there", "apple", "period_error", "+.1%"),
            Heading(f"against {APPLE_PERIOD} s", "apple", "period_error_whole", "+.1%"),
        ],
        f"R² of the hand's position in held-out episodes, from {STATES} states": [
            Heading(f"{family}{title}", family, metric)
            for family in ("droid", "bridge")
            for title, metric in (
                ("", "r2"),
                (", linear", "r2_linear"),
                (", within episodes", "r2_within"),
            )
        ],
    },
    cap=LEARNING_CAP,
)
