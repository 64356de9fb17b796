"""What elsewise adds to work that cannot be avoided, and how well it keeps to --minutes."""

import subprocess
import sys
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import elsewise
from benchmarks import clips, workshop
from benchmarks.suites import timing
from benchmarks.suites.attempts import FAMILIES
from benchmarks.suites.suite import FIRST_SYSTEM_SEED, Bench, Heading, Job, Method, Scores
from elsewise.sim.worlds import TASKS, read_truth

# The frames that each backbone is timed on.
FRAMES = {"colours": 1800, "pixels": 1800, "flow": 1800, "dinov2": 256}
# Each stage is timed over this share of its steps, with validations at their usual spacing.
TIMED_SHARE = 0.15
CAP_SECONDS = 15
# A function of the API with its data, which takes further options.
Fit = Callable[..., Any]


def features(job: Job, bench: Bench, name: str) -> list[Scores]:
    import av

    from elsewise.observation.backbones.cache import extract
    from elsewise.observation.backbones.registry import create_backbone
    from elsewise.training.loop import Trainer

    opening = partial(clips.write_swing, seconds=FRAMES[name] / 30)
    clip = workshop.once(bench.workshop / f"swing-{FRAMES[name]}-frames.mp4", opening)
    episodes = elsewise.read(clip)
    backbone = create_backbone(name, episodes, Trainer())
    frames = np.stack([*episodes.footage[0].frames(backbone.size)])

    def decode() -> None:
        with av.open(clip) as video:
            video.streams.video[0].thread_type = "AUTO"
            deque((frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)), 0)

    def compute() -> None:
        deque((backbone.features(frames[k : k + 32]) for k in range(0, len(frames), 32)), 0)

    def whole() -> None:
        with timing.empty_cache(bench):
            extract(backbone, episodes.footage)

    parts = {"decoding": decode, "backbone": compute, "whole": whole}
    rates = {part: len(frames) / timing.median_seconds(work, 3) for part, work in parts.items()}
    return [rates | {"ratio": min(rates["decoding"], rates["backbone"]) / rates["whole"]}]


def _table(bench: Bench) -> Fit:
    return partial(elsewise.fit, timing.network_log(bench, 27, 20, 500), controls=timing.CONTROLS)


def _mixture(bench: Bench) -> Fit:
    truth = read_truth(FAMILIES["mixture"].folder(bench, FIRST_SYSTEM_SEED) / "train")
    roles = {"controls": truth.controls, "auxiliary": truth.auxiliaries}
    return partial(elsewise.fit, truth.data, states=len(truth.states), **roles)


def _simulated(bench: Bench, world: str, episodes: int) -> Any:
    simulate = partial(elsewise.simulate, world, episodes=episodes, overwrite=True)
    return workshop.once(bench.workshop / "logs" / f"{world}-{episodes}", lambda o: simulate(out=o))


def _wind(bench: Bench) -> Fit:
    truth = read_truth(_simulated(bench, "wind", 500))
    return partial(elsewise.fit, truth.data, controls=truth.controls, context=2)


def _planner(bench: Bench) -> Fit:
    task = TASKS["point-wind"]
    logs = _simulated(bench, task.name, task.default_episodes) / "data.csv"
    return partial(elsewise.planner.fit, logs, controls=task.controls, reward="reward")


FITS: dict[str, Callable[[Bench], Fit]] = {
    "table": _table,
    "channels": _mixture,
    "video": lambda bench: partial(elsewise.fit, timing.swing(bench, 1)),
    "hidden causes": _wind,
    "keypoints": lambda bench: partial(elsewise.fit, _simulated(bench, "balls", 60)),
    "planner": _planner,
    "actions": lambda bench: partial(elsewise.actions.fit, _simulated(bench, "one-object", 240)),
}


def loops(job: Job, bench: Bench, prepare: Callable[[Bench], Fit]) -> list[Scores]:
    import torch

    from elsewise.training.loop import Trainer

    work, train, spent = prepare(bench), Trainer.train, dict[str, Counter[str]]()

    def clocked(clock: Counter[str], part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **options)
            clock.update({part: time.perf_counter() - start, f"{part} calls": 1})
            return result

        return run

    def timed_train(trainer: Trainer, stage: Any, *others: Any, **options: Any) -> Any:
        clock = spent.setdefault(stage.name, Counter())
        options["give_up"] = lambda progress, _: progress >= TIMED_SHARE
        with (
            mock.patch.object(stage, "loss", clocked(clock, "forward", stage.loss)),
            mock.patch.object(stage, "validate", clocked(clock, "validation", stage.validate)),
            mock.patch("torch.Tensor.backward", clocked(clock, "backward", torch.Tensor.backward)),
        ):
            return clocked(clock, "loop", train)(trainer, stage, *others, **options)

    # The first optimiser of a process imports torch's compiler.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    with mock.patch.object(Trainer, "train", timed_train), warnings.catch_warnings(action="ignore"):
        work()
    for clock in spent.values():
        clock["bare"] = clock["forward"] + clock["backward"]
    clock = sum(spent.values(), Counter())
    return [
        {
            "milliseconds": 1000 * clock["bare"] / clock["forward calls"],
            "ratio": clock["loop"] / clock["bare"],
            "validation": clock["validation"] / clock["bare"],
            "optimiser": (clock["loop"] - clock["validation"]) / clock["bare"] - 1,
            "worst": max(own["loop"] / own["bare"] for own in spent.values() if own["bare"]),
        }
    ]


def capped(job: Job, bench: Bench, prepare: Callable[[Bench], Fit]) -> list[Scores]:
    work = prepare(bench)
    with warnings.catch_warnings(action="ignore"), timing.empty_cache(bench) as scratch:
        seconds = timing.timed(partial(work, minutes=CAP_SECONDS / 60, out=scratch / "model"))[0]
    return [{"time": seconds}]


def start(job: Job, bench: Bench) -> list[Scores]:
    with timing.empty_cache(bench) as scratch:
        _table(bench)(graph_only=True, out=scratch / "model")
        lines = ["-c", "pass"], ["-m", "elsewise", "--help"], ["-m", "elsewise", "graph", "model"]
        run = partial(subprocess.run, cwd=scratch, check=True, capture_output=True)
        return [
            {"time": timing.median_seconds(partial(run, [sys.executable, *line]), 7)}
            for line in lines
        ]


def _method(labels: tuple[str, ...], trial: timing.Trial, family: str, threads: int = 1) -> Method:
    return Method(labels, trial, families=(family,), threads=threads)


OVERHEADS = timing.speed_suite(
    ("features", "loops", "start", "cap"),
    {
        **{name: _method((name,), partial(features, name=name), "features", 2) for name in FRAMES},
        **{
            f"{name.split()[0]}_loops": _method((name,), partial(loops, prepare=fit), "loops")
            for name, fit in FITS.items()
        },
        "start": _method(("Python alone", "`--help`", "`graph` on a saved model"), start, "start"),
        **{
            f"{name.split()[0]}_capped": _method((name,), partial(capped, prepare=fit), "cap")
            for name, fit in FITS.items()
        },
    },
    tables={
        "Frames per second from a 640x360 clip, on two cores": [
            Heading("bare decoding", "features", "decoding", ",.0f"),
            Heading("bare backbone", "features", "backbone", ",.0f"),
            Heading("into the cache", "features", "whole", ",.0f"),
            Heading("time over the slower's", "features", "ratio"),
        ],
        "Training loops, as multiples of their bare forward and backward passes": [
            Heading("bare ms per step", "loops", "milliseconds", ".1f"),
            Heading("whole loop", "loops", "ratio"),
            Heading("of which validation", "loops", "validation"),
            Heading("optimiser and the rest", "loops", "optimiser"),
            Heading("worst stage", "loops", "worst"),
        ],
        "From the shell": [Heading("seconds", "start", "time")],
        f"Fits with a cap of {CAP_SECONDS} s": [Heading("seconds in all", "cap", "time", ".0f")],
    },
)
