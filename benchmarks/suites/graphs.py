"""Finding the graph: on data with a known one, and on data with none."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.methods import granger, ours, pcmci, tree, trivial, varlingam
from benchmarks.problems import GraphFinder, Recording
from benchmarks.suites.suite import (
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
    system_seeds,
)
from elsewise.sim import metrics
from elsewise.sim.worlds import WORLDS, read_truth

FAMILIES = ("danube", "netsim", "netsim_subjects", "finance", "network")
SYSTEMS = {"network": 5, "unrelated": 40}
TREES = tuple(
    f"tree of {rows}, {orientation}"
    for rows in ("values", "changes")
    for orientation in ("both ways", "by lead", "by variance")
)

METHODS: dict[str, Method[GraphFinder]] = {
    "elsewise": Method(("elsewise",), ours.graph, random=True),
    "elsewise_graph_only": Method(("elsewise, graph only",), partial(ours.graph, graph_only=True)),
    "correlation": Method(("correlation (trivial)",), trivial.correlation),
    "tree": Method(TREES, tree.trees),
    "granger": Method(("ridge Granger", "ridge Granger, FDR"), granger.granger),
    "varlingam": Method(("VARLiNGAM",), varlingam.varlingam, needs="lingam"),
    "pcmci": Method(("PCMCI", "PCMCI, FDR"), pcmci.pcmci, needs="tigramite"),
    "pcmci_plus": Method(("PCMCI+", "PCMCI+, FDR"), pcmci.pcmci_plus, needs="tigramite"),
}


def _instances(family: str, data: Path) -> list[str]:
    if family in SYSTEMS:
        return system_seeds(SYSTEMS[family])
    return sorted(path.parent.name for path in (data / "graphs" / family).glob("*/data.csv"))


def _measure(find: GraphFinder, job: Job, bench: Bench) -> list[Scores]:
    if job.family in SYSTEMS:
        world = WORLDS[job.family](int(job.instance))
        recording, edges = Recording.simulated(world.simulate()), world.edges
    else:
        known = read_truth(bench.data / "graphs" / job.family / job.instance)
        recording, edges = Recording.read(known.data), known.edges
    pairs = [(edge.cause, edge.effect) for edge in edges]
    truth = metrics.adjacency(pairs, recording.variables, recording.states)
    results = []
    for estimate in find(recording, job.seed):
        scores = estimate.scores[:, : len(recording.states)]
        selected = estimate.selected[:, : len(recording.states)]
        claimed = int(metrics.cross_pairs(selected).sum())
        results.append(
            asdict(metrics.precision_recall(truth, selected))
            | {
                "auprc": metrics.average_precision(truth, scores),
                "shd": metrics.structural_hamming_distance(truth, selected),
                "edges": claimed,
                "any_edge": float(claimed > 0),
            }
        )
    return results


GRAPHS = Suite(
    FAMILIES,
    _instances,
    METHODS,
    _measure,
    tables={
        "AUPRC over ordered pairs of different variables": by_family(FAMILIES, "auprc"),
        "F1 at each method's own threshold": by_family(FAMILIES, "f1"),
        "CPU seconds per instance": by_family(FAMILIES, "cpu_seconds", ".1f", spread=False),
    },
)

NULL = Suite(
    ("unrelated",),
    _instances,
    # A tree always has edges.
    {name: METHODS[name] for name in METHODS if name not in ("tree", "varlingam", "pcmci_plus")},
    _measure,
    tables={
        "False edges among unrelated series": [
            Heading("runs with any edge", "unrelated", "any_edge", ".1%", spread=False),
            Heading("edges per run", "unrelated", "edges", ".2f"),
        ]
    },
)
