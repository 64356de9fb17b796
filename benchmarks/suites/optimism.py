"""Whether the held-out figures that a fit reports hold on episodes that it never saw."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import polars as pl

import elsewise
from benchmarks.suites.suite import Bench, Job, Method, Scores, Suite, by_family, system_seeds
from elsewise.fitting import pipeline, structure
from elsewise.model.world import read_states
from elsewise.queries.assessment import assess_recordings

# Small recordings, on which a leak would weigh most: episodes, rows in each, and the fit's options.
FAMILIES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "network": (10, 100, {"controls": "u1,u2"}),
    "greenhouse": (5, 100, {"controls": "heater,fan,mister"}),
    "mixture": (20, 60, {"states": 6, "auxiliary": "condition"}),
}
_FRESH_EPISODES = 60


@contextmanager
def _graph_without_held_rows() -> Iterator[None]:
    find_structure, run_edge_tests = pipeline.find_structure, structure.run_edge_tests

    def blinded(observation: Any, episodes: Any, held: np.ndarray, *others: Any) -> Any:
        def tests(series: Any, *options: Any) -> Any:
            return run_edge_tests(replace(series, run_lengths=series.run_lengths * ~held), *options)

        with mock.patch.object(structure, "run_edge_tests", tests):
            return find_structure(observation, episodes, held, *others)

    with mock.patch.object(pipeline, "find_structure", blinded):
        yield


def _recorded(job: Job, bench: Bench, episodes: int, seed: int) -> pl.DataFrame:
    out = bench.workshop / "optimism" / f"{job.method}-{job.family}-{job.instance}-{seed}"
    steps, system = FAMILIES[job.family][1], int(job.instance)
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


def _measure(blind_graph: bool, job: Job, bench: Bench) -> list[Scores]:
    episodes, _, options = FAMILIES[job.family]
    with (
        warnings.catch_warnings(action="ignore"),
        _graph_without_held_rows() if blind_graph else nullcontext(),
    ):
        fitted = elsewise.fit(_recorded(job, bench, episodes, 0), **options).fitted
    fresh = read_states(fitted, _recorded(job, bench, _FRESH_EPISODES, 1))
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
    {
        "elsewise": Method(("elsewise",), False),
        "blind_graph": Method(
            ("the graph tested without the held-out rows",),
            True,
            families=("network", "greenhouse"),
        ),
    },
    _measure,
    tables={
        "The reported forecast error, over that on fresh episodes": by_family(FAMILIES, "error"),
        "The reported share within the 90% band": by_family(FAMILIES, "said", ".0%"),
        "That share on fresh episodes": by_family(FAMILIES, "true", ".0%"),
    },
    cap=600,
)
