"""Whether a model tells the heavier of two objects, where the observed run shows it."""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np

import elsewise
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.sim.scoring.video_cases import frames_of, open_cases
from elsewise.sim.scoring.videos import match_objects
from elsewise.sim.worlds import Experiment, PairedWorld
from elsewise.sim.worlds.paired.search import Outcomes, differ
from elsewise.sim.worlds.paired.world import FirstFrame


def shown_pairs(world: PairedWorld, truth: Experiment) -> Iterator[tuple[int, int]]:
    """Yield the heavy and the light one of each two whose masses, swapped, give another run."""
    first, masses = truth.states["ab"][0].copy(), tuple(truth.masses.tolist())
    # MuJoCo has w first. Nothing spins at the start.
    first[:, 3:7] = np.roll(first[:, 3:7], 1, axis=1)
    runs = Outcomes(world, FirstFrame(first), len(truth.states["ab"]))
    for heavy, light in permutations(range(len(masses)), 2):
        swapped = list(masses)
        swapped[heavy], swapped[light] = masses[light], masses[heavy]
        if masses[heavy] > masses[light] and differ(runs.under(masses), runs.under(tuple(swapped))):
            yield heavy, light


def heavier(model: elsewise.WorldModel, world: PairedWorld, folder: Path) -> float:
    """Nothing is fitted to the truth: the model's own masses are compared."""
    system, right = model.fitted.system(), []
    for case in open_cases(folder):
        track = system.observation.track(frames_of(case.observed))
        masses = KeypointPredictor.of(system).confounders([track])[0, match_objects(case, track), 0]
        right += [masses[heavy] > masses[light] for heavy, light in shown_pairs(world, case.truth)]
    return float(np.mean(right)) if right else np.nan
