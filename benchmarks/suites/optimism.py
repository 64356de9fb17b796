"""Whether the held-out figures that a fit reports hold on episodes that it never saw."""

import warnings
from typing import Any

import numpy as np
import polars as pl

import elsewise
from benchmarks.suites.suite import Bench, Job, Method, Scores, Suite, by_family, system_seeds
from elsewise.model.asking import read_states
from elsewise.queries.assessment import assess_recordings

# Small recordings, on which a leak would weigh most: episodes, rows in each, and the fit's options.
FAMILIES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "network": (10, 100, {"controls": "u1,u2"}),
    "greenhouse": (5, 100, {"controls": "heater,fan,mister"}),
    "mixture": (20, 60, {"states": 6, "auxiliary": "condition"}),
}
_FRESH_EPISODES = 60


def _recorded(job: Job, bench: Bench, episodes: int, steps: int, seed: int) -> pl.DataFrame:
    out = bench.workshop / "optimism" / f"{job.method}-{job.family}-{job.instance}-{seed}"
    system = int(job.instance)
    elsewise.simulate(
        job.family,
        out=out,
        episodes=episodes,
        steps=steps,
        seed=seed,
        system_seed=system,
        overwrite=True,
    )
    return pl.read_csv(out / "data.csv")


def _measure(_: None, job: Job, bench: Bench) -> list[Scores]:
    episodes, steps, options = FAMILIES[job.family]
    with warnings.catch_warnings(action="ignore"):
        fitted = elsewise.fit(_recorded(job, bench, episodes, steps, 0), **options).fitted
    fresh = read_states(fitted, _recorded(job, bench, _FRESH_EPISODES, steps, 1))
    rows, summary = np.ones(len(fresh.values), bool), fitted.dynamics
    reported = summary.held_out
    # The dynamics that the reported figures are of, so that the final refit hides no optimism.
    found = assess_recordings(
        fitted.system().blind, fresh, rows, summary.slots - 1, reported.horizon
    )
    said, true = (np.mean([fit.coverage for fit in own.states]) for own in (reported, found))
    return [{"error": reported.error_beside(found), "said": said, "true": true}]


OPTIMISM = Suite(
    tuple(FAMILIES),
    lambda family, data: system_seeds(6),
    {"elsewise": Method(("elsewise",), None)},
    _measure,
    tables={
        "The reported forecast error, over that on fresh episodes": by_family(FAMILIES, "error"),
        "The reported share within the 90% band": by_family(FAMILIES, "said", ".0%"),
        "That share on fresh episodes": by_family(FAMILIES, "true", ".0%"),
    },
    cap=600,
)
