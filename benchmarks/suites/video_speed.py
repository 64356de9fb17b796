"""The time and memory of a fit from video, with an empty cache."""

import os
import time
from functools import partial
from tempfile import TemporaryDirectory

import elsewise
from benchmarks import clips, workshop
from benchmarks.suites.suite import LEARNING_CAP, Bench, Heading, Job, Method, Scores, Suite

SECONDS = {"one_minute": 60, "four_minutes": 240}


def _measure(_: None, job: Job, bench: Bench) -> list[Scores]:
    film = partial(clips.write_swing, seconds=SECONDS[job.family])
    clip = workshop.once(bench.workshop / f"{job.family}.mp4", film)
    with TemporaryDirectory(dir=bench.workshop) as scratch:
        os.environ["ELSEWISE_CACHE"] = scratch
        clock, cpu = time.perf_counter(), time.process_time()
        elsewise.fit(clip, out=f"{scratch}/model", seed=job.seed)
        seconds, cpu_seconds = time.perf_counter() - clock, time.process_time() - cpu
    return [{"fit_seconds": seconds, "fit_cpu_seconds": cpu_seconds}]


VIDEO_SPEED = Suite(
    tuple(SECONDS),
    lambda family, data: ["swing"],
    {"elsewise": Method(("elsewise",), None, random=True)},
    _measure,
    tables={
        "One fit of a 640x360 clip at 30 frames/s, with its report and an empty cache": [
            Heading(f"{family.replace('_', ' ')}, {title}", family, metric, ".0f")
            for family in SECONDS
            for title, metric in (("seconds", "fit_seconds"), ("peak MiB", "peak_mib"))
        ]
    },
    cap=LEARNING_CAP,
    threads=2,
)
