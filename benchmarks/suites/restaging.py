"""How each method of the counterfactual suite is run and scored."""

import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.suites.masses import heavier
from benchmarks.suites.suite import Bench, Job, Scores
from elsewise.core.footage import Frames
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.recordings import write_video
from elsewise.sim import metrics
from elsewise.sim.metrics.pictures import Masks
from elsewise.sim.scoring import video_cases
from elsewise.sim.scoring.video_cases import frames_of, picture_scores
from elsewise.sim.scoring.video_table import as_table, prediction_rows
from elsewise.sim.scoring.videos import score_experiments
from elsewise.sim.worlds import Blocktower, Experiment, read_experiments
from elsewise.sim.worlds.paired.blocktower import any_tower
from elsewise.sim.worlds.paired.search import Outcomes
from elsewise.sim.worlds.paired.writing import published

Attempt = Callable[[Job, Bench], Scores]

REAL_TOWERS, FOLDS = "videos/blocktower_real", 3
TIMED_FRAMES = 150
# Training and test experiments, and the side of a frame.
EXPERIMENTS, PAPER_EXPERIMENTS = (1000, 200), (14_000, 1000)
SIZE, PAPER_SIZE = 64, 112
FRAMES, PAPER_FRAMES = 50, {"blocktower": 150, "balls": 150, "collision": 75}
# The steps and the width of the pixel predictor.
PIXEL_BUDGET, PAPER_PIXEL_BUDGET = (1700, 32), (17_000, 64)


def experiments(bench: Bench, world: str, part: str, filtered: bool = True) -> Path:
    """Return the folder of a world's `train` or `test` experiments, which all seeds share."""
    seed = workshop.PARTS.index(part)
    if bench.paper_scale:
        scale = PAPER_EXPERIMENTS[seed], seed, PAPER_FRAMES[world.removeprefix("red_")], PAPER_SIZE
    else:
        scale = EXPERIMENTS[seed], seed, FRAMES, SIZE
    return workshop.experiments(bench.workshop, world, *scale, filtered=filtered)


def ours(job: Job, bench: Bench) -> Scores:
    from benchmarks.methods import keypoints

    train, test = (experiments(bench, job.family, part) for part in workshop.PARTS)
    model, cost = keypoints.fitted(train, job.seed, bench.paper_scale)
    model.save(_model_folder(bench, job.family, job.seed), overwrite=True)
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        cost["heavier"] = heavier(model, workshop.PAIRED[job.family](), test)
        return _flat(elsewise.score(model, test).table) | _timed_whatif(model, test) | cost


def varied(job: Job, bench: Bench, variant: str) -> Scores:
    from benchmarks.methods import keypoints

    train, test = (experiments(bench, job.family, part) for part in workshop.PARTS)
    whole = _whole(bench, job.family, job.seed).fitted.parts.observation
    return _flat(score_experiments(*keypoints.varied(train, job.seed, variant, whole), test).table)


def copy(job: Job, bench: Bench, name: str) -> Scores:
    def own(frames: Frames, masks: Masks, copied: Scores) -> Scores:
        tag = f" {name}"
        return {key.removesuffix(tag): value for key, value in copied.items() if key.endswith(tag)}

    return _beside_copies(experiments(bench, job.family, "test"), own)


def pixels(job: Job, bench: Bench) -> Scores:
    from benchmarks.methods.recurrent_pixels import train

    training = elsewise.read(experiments(bench, job.family, "train"))
    clips = [training.footage[changed] for _, changed in training.pairs]
    cpu = time.process_time()
    roll = train(clips, job.seed, *(PAPER_PIXEL_BUDGET if bench.paper_scale else PIXEL_BUDGET))
    cost = {"fit_cpu_seconds": time.process_time() - cpu}

    def own(frames: Frames, masks: Masks, copied: Scores) -> Scores:
        return picture_scores(frames, roll(frames[0], len(frames)), masks)

    # A blur can score a fair PSNR, so a few true runs are kept, with the predicted ones below.
    test = experiments(bench, job.family, "test")
    true = [frames_of(case.changed) for case in video_cases.open_cases(test)[:4]]
    shown = np.concatenate([np.hstack([run, roll(run[0], len(run))]) for run in true], axis=2)
    write_video(shown, bench.workshop / f"pixels-{job.family}.mp4", 25)
    return _beside_copies(test, own) | cost


def weigh(job: Job, bench: Bench, filtered: bool) -> Scores:
    from benchmarks.methods.weighing import accuracy

    folders = (experiments(bench, "blocktower", part, filtered) for part in workshop.PARTS)
    return {"accuracy": accuracy(*map(read_experiments, folders), job.seed)}


def weigh_any(job: Job, bench: Bench) -> Scores:
    """Weigh towers that no filter has seen. Their masses are dealt as the others' are."""
    from benchmarks.methods.weighing import accuracy

    world = Blocktower()

    def towers(seed: int, count: int) -> Iterator[Experiment]:
        for number in range(count):
            masses, rng = world.wish(seed, number).masses, np.random.default_rng([seed, number])
            motion = Outcomes(world, any_tower(rng, len(masses)), FRAMES).under(masses)
            yield Experiment("", np.array(masses), "shift", {"ab": published(motion)}, None, None)

    counts = PAPER_EXPERIMENTS if bench.paper_scale else EXPERIMENTS
    training, test = (list(towers(*part)) for part in enumerate(counts))
    return {"accuracy": accuracy(training, test, job.seed)}


def fine_tuned(job: Job, bench: Bench) -> Scores:
    """Adapt the model of simulated towers to real ones."""
    simulated = _whole(bench, "blocktower", job.seed)
    seen, held = _fold(job, bench)
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        system = elsewise.fit(seen, init=simulated, seed=job.seed).fitted.system()
    tracker, predictor = system.observation, KeypointPredictor.of(system)

    shown = []

    def draw(frames: Frames) -> tuple[Frames, Frames]:
        points = tracker.track(frames)
        # The confounders of the whole clip would hold the answer.
        confounders = predictor.confounders([tracker.track(frames[: len(frames) // 3])])
        predicted = predictor.predict(confounders, points[:1], len(frames))[0]
        drawn = tracker.draw(points, frames[0]), tracker.draw(predicted, frames[0])
        shown.append(np.hstack([frames, *drawn]))
        return drawn

    scores = _real_scores(held, draw)
    write_video(np.concatenate(shown, axis=2), bench.workshop / f"real-{job.instance}.mp4", 10)
    return scores


def first_frame(job: Job, bench: Bench) -> Scores:
    return _real_scores(_fold(job, bench)[1], lambda frames: (frames[[0] * len(frames)],) * 2)


def _whole(bench: Bench, world: str, seed: int) -> elsewise.WorldModel:
    """Return the model with all its parts. It is fitted only if no run has left it."""
    from benchmarks.methods import keypoints

    if not (folder := _model_folder(bench, world, seed)).exists():
        train = experiments(bench, world, "train")
        keypoints.fitted(train, seed, bench.paper_scale)[0].save(folder, overwrite=True)
    return elsewise.load(folder)


def _model_folder(bench: Bench, world: str, seed: int) -> Path:
    return bench.workshop / "models" / f"{world}-{seed}"


def _flat(table: pl.DataFrame) -> Scores:
    return dict(table.drop_nulls("value")["measure", "value"].rows())


def _beside_copies(test: Path, own: Callable[[Frames, Masks, Scores], Scores]) -> Scores:
    """Score a method that has no keypoints as `elsewise score` would."""
    cases, scores = video_cases.open_cases(test), []
    scenes = video_cases.backgrounds(cases)
    for case in cases:
        frames = frames_of(case.changed)
        masks = metrics.foreground(frames, scenes)
        copied = video_cases.copy_scores(case, frames_of(case.observed), frames, masks)
        scores.append(own(frames, masks, copied) | copied)
    return _flat(as_table(prediction_rows(scores, [case.truth.kind for case in cases])))


def _timed_whatif(model: elsewise.WorldModel, test: Path) -> Scores:
    from PIL import Image

    with TemporaryDirectory() as scratch:
        start = Path(scratch, "start.png")
        Image.fromarray(frames_of(elsewise.read(test / "0/cd").footage[0])[0]).save(start)
        clock, cpu = time.perf_counter(), time.process_time()
        model.whatif(
            test / "0/ab/rgb.mp4", start=start, steps=TIMED_FRAMES, out=Path(scratch, "out.mp4")
        )
        seconds, cpu_seconds = time.perf_counter() - clock, time.process_time() - cpu
    return {"whatif_seconds": seconds, "whatif_cpu_seconds": cpu_seconds}


def _fold(job: Job, bench: Bench) -> tuple[list[Path], list[Path]]:
    videos = sorted((bench.data / REAL_TOWERS).glob("*.mp4"))
    held = videos[int(job.instance) :: FOLDS]
    return [video for video in videos if video not in held], held


def _real_scores(videos: list[Path], draw: Callable[[Frames], tuple[Frames, Frames]]) -> Scores:
    """Score each clip as redrawn and as predicted, from its first frame."""
    scores = []
    for frames in map(frames_of, elsewise.read(videos).footage):
        redrawn, predicted = (metrics.picture_errors(frames, own) for own in draw(frames))
        parts = redrawn[1:], predicted[1:], predicted[len(frames) // 3 :]
        scores.append(list(map(metrics.psnr, parts)))
    names = ("reconstruction_psnr", "psnr", "psnr_unseen")
    return dict(zip(names, np.mean(scores, axis=0).tolist(), strict=True))
