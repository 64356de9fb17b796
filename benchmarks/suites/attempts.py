"""One attempt at a world's hidden states, by elsewise or by a peer, and its scores."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import elsewise
from benchmarks import workshop
from benchmarks.problems import Encoder, Observed, Unmixer
from benchmarks.suites.suite import (
    Bench,
    Job,
    Scores,
)
from elsewise.sim.worlds import Truth, read_truth, to_frame


@dataclass(frozen=True)
class Family:
    """A world, and its training and test episodes. None is the world's own size."""

    world: str
    episodes: tuple[int | None, int]
    paper_videos: int | None = None
    # Its camera moves, so the peers are also given optical flow.
    flow: bool = False

    def folder(self, bench: Bench, system_seed: int) -> Path:
        episodes = self.episodes
        if bench.paper_scale and self.paper_videos:
            episodes = self.paper_videos * 9 // 10, self.paper_videos // 10
        return workshop.recordings(bench.workshop, self.world, system_seed, episodes)


FAMILIES = {
    "mixture": Family("mixture", (None, 20)),
    "fall": Family("fall", (None, 96), 5000),
    "arm": Family("arm", (None, 96), 2700),
    "walker": Family("walker", (None, 40), 5000, flow=True),
    "fall_small": Family("fall", (150, 50)),
    "fall_tiny": Family("fall", (24, 12)),
}

# Takes a folder with train/ and test/, its family and a seed.
Attempt = Callable[[Path, Family, int], Scores]


def ours(folder: Path, family: Family, seed: int, **options: Any) -> Scores:
    truth, start = read_truth(folder / "train"), time.process_time()
    # The paper's form needs time among the auxiliaries of its videos, as the paper has it.
    clocks = ["time"] if options.get("plain") and family.world != "mixture" else []
    model = elsewise.fit(
        truth.data,
        states=len(truth.states),
        controls=truth.controls,
        auxiliary=[*truth.auxiliaries, *clocks],
        seed=seed,
        # Of the figures in the tables, only the responses need the dynamics.
        graph_only=not read_truth(folder / "test").responses,
        **options,
    )
    cost = {"fit_cpu_seconds": time.process_time() - start}
    table = elsewise.score(model, folder / "test").table.drop_nulls("value")
    return dict(table["measure", "value"].rows()) | cost


def peer(
    folder: Path, family: Family, seed: int, *, unmix: Unmixer, backbone: str = "pixels"
) -> Scores:
    parts = workshop.observations(folder, family.flow, backbone)
    truth = read_truth(folder / "test")
    start = time.process_time()
    encode = unmix(parts[0], len(truth.states), seed)
    cost = {"fit_cpu_seconds": time.process_time() - start}
    training, test = (encode(part).reshape(*part.inputs.shape[:2], -1) for part in parts)
    return score_states(truth, training, parts[0].controls, test) | cost


def true_states(folder: Path, family: Family, seed: int) -> Scores:
    training, truth = (read_truth(folder / part) for part in workshop.PARTS)
    controls = workshop.observations(folder, family.flow)[0].controls
    return score_states(truth, training.values, controls, truth.values)


def trivial(folder: Path, family: Family, seed: int) -> Scores:
    from elsewise.sim.scoring.states import trivial_scores

    truth = read_truth(folder / "test")
    return trivial_scores(truth, truth.values)


def score_states(
    truth: Truth, training: np.ndarray, controls: np.ndarray, test: np.ndarray
) -> Scores:
    """Find the graph among another method's training states, and score it with its test states."""
    from elsewise.sim.scoring.states import state_scores

    names = [f"state_{k}" for k in range(test.shape[2])]
    frame = to_frame(np.dstack([training, controls]).astype(float), [*names, *truth.controls])
    # As elsewise does: one lag where velocities stand beside their positions, else the data choose.
    lags = 1 if truth.world in ("fall", "arm") else None
    model = elsewise.fit(frame, controls=truth.controls, lags=lags, graph_only=True)
    return state_scores(truth, test, names, model.graph(all=True).table)


def variational(name: str) -> Unmixer:
    def unmix(training: Observed, states: int, seed: int) -> Encoder:
        return getattr(import_module("benchmarks.methods.variational"), name)(
            training, states, seed
        )

    return unmix


def measure(attempt: Attempt, job: Job, bench: Bench) -> list[Scores]:
    family = FAMILIES[job.family]
    # Every seed has a system of its own.
    return [attempt(family.folder(bench, int(job.instance) + job.seed), family, job.seed)]
