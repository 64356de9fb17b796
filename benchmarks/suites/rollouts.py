"""The pace of sampled rollouts: elsewise's, and PySINDy's one at a time and in batches."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import elsewise
from benchmarks.methods import sindy
from benchmarks.problems import Windows
from benchmarks.suites import timing
from benchmarks.suites.suite import Bench, Job, Scores
from elsewise.sim.worlds import to_frame

ROLLOUTS, STEPS, HISTORY = 1000, 100, 20
LABELS = (
    "elsewise `forecast`",
    "PySINDy `predict`, batched",
    "PySINDy's nonzero terms in NumPy, batched",
    "PySINDy `simulate`, one run at a time",
)

# Takes a batch's states and controls to its next states.
Step = Callable[[np.ndarray, np.ndarray], np.ndarray]


def race(job: Job, bench: Bench) -> list[Scores]:
    import pysindy

    from elsewise.queries.forecast import SAMPLES

    world = timing.network(27)
    runs, count = world.simulate(seed=2 * job.seed).values, len(world.states)
    model = elsewise.fit(to_frame(runs, world.variables), controls=world.controls, seed=job.seed)
    states, controls = np.split(runs, [count], axis=2)
    peer = pysindy.DiscreteSINDy().fit(list(states), t=1, u=list(controls))
    noise = states[0, 1:] - np.asarray(peer.predict(states[0, :-1], u=controls[0, :-1]))

    # Each episode's forecast is of `SAMPLES` runs.
    cases = world.simulate(-(-ROLLOUTS // SAMPLES), HISTORY + STEPS, seed=2 * job.seed + 1).values
    ahead = cases[:, HISTORY - 1 :]
    batches = [
        partial(model.forecast, to_frame(cases, world.variables), HISTORY),
        partial(sampled, lambda x, u: peer.predict(x, u=u), ahead, noise, SAMPLES),
        partial(sampled, nonzero_terms(peer), ahead, noise, SAMPLES),
    ]
    alone = partial(peer.simulate, ahead[0, 0, :count], STEPS + 1, u=ahead[0, :, count:])
    seconds = partial(timing.median_seconds, clock=time.process_time)
    rates = [len(cases) * SAMPLES * STEPS / seconds(work) for work in batches]
    rates.append(STEPS / seconds(alone, 1))
    return [{"rate": rate, "ratio": rates[0] / rate} for rate in rates]


def sampled(step: Step, cases: Windows, noise: np.ndarray, samples: int) -> np.ndarray:
    """Run on from each case's first row with drawn noise; return the 5%, 50% and 95% points."""
    rng, count, bands = np.random.default_rng(0), noise.shape[1], []
    states = cases[:, 0, :count].repeat(samples, axis=0)
    for row in range(cases.shape[1] - 1):
        states = np.asarray(step(states, cases[:, row, count:].repeat(samples, axis=0)))
        # PySINDy refuses a whole batch once one of its runs has diverged.
        states = (states + noise[rng.integers(len(noise), size=len(states))]).clip(-1e4, 1e4)
        ranked = np.sort(states.reshape(len(cases), samples, count), axis=1)
        bands.append(ranked[:, [samples // 20, samples // 2, -1 - samples // 20]])
    return np.stack(bands, axis=2)


def nonzero_terms(peer: Any) -> Step:
    """Return a fitted PySINDy model's map, without the terms that it dropped."""
    weights = np.asarray(peer.coefficients()).T
    used = weights.any(axis=1)
    library, weights = sindy.monomials(peer.feature_library.powers_[used]), weights[used]
    return lambda states, controls: library(np.hstack([states, controls])) @ weights
