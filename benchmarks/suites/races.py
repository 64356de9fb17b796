"""The same work by elsewise and by a peer, on the same data and core."""

import warnings
from functools import partial
from pathlib import Path

import elsewise
from benchmarks import workshop
from benchmarks.methods import granger, ours, pcmci, unmixing
from benchmarks.problems import GraphFinder, Recording, flat
from benchmarks.suites import rollouts, timing
from benchmarks.suites.attempts import FAMILIES
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores
from elsewise.sim import metrics
from elsewise.sim.worlds import read_truth

CEBRA_STEPS = (250, 1000, 4000)


def graph(job: Job, bench: Bench, find: GraphFinder, repeats: int) -> list[Scores]:
    world = timing.network(50)
    recording = Recording.simulated(world.simulate(20, 500))
    seconds, estimates = timing.timed(work := partial(find, recording, job.seed))
    pairs = [(edge.cause, edge.effect) for edge in world.edges]
    truth = metrics.adjacency(pairs, recording.variables, recording.states)
    auprc = metrics.average_precision(truth, estimates[0].scores[:, : len(recording.states)])
    return [{"time": timing.median_seconds(work, repeats) if repeats else seconds, "auprc": auprc}]


def mixture(job: Job, bench: Bench) -> list[Scores]:
    """CEBRA at each budget; then elsewise, capped at a fifth of its best one's time, and not."""
    folder = FAMILIES["mixture"].folder(bench, int(job.instance) + job.seed)
    truth, (training, test) = read_truth(folder / "test"), workshop.observations(folder, False)
    count, rows = len(truth.states), []
    unmixing.cebra(training, count, job.seed, 1)
    for steps in CEBRA_STEPS:
        seconds, encode = timing.timed(partial(unmixing.cebra, training, count, job.seed, steps))
        mcc = metrics.match_states(flat(truth.values), encode(test)).mcc
        rows.append({"time": seconds, "mcc": mcc})
    best = max(rows, key=lambda row: row["mcc"])["time"]
    _own_states(folder, job.seed, 1e-6)
    rows += [_own_states(folder, job.seed, minutes) for minutes in (best / 5 / 60, None)]
    return [row | {"share": row["time"] / best} for row in rows]


def _own_states(folder: Path, seed: int, minutes: float | None) -> Scores:
    truth = read_truth(folder / "train")
    episodes = elsewise.read(truth.data, controls=truth.controls, auxiliary=truth.auxiliaries)
    options = {"states": len(truth.states), "graph_only": True, "seed": seed, "minutes": minutes}
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        seconds, model = timing.timed(partial(elsewise.fit, episodes, **options))
        scores = dict(elsewise.score(model, folder / "test").table["measure", "value"].rows())
    return {"time": seconds, "mcc": scores["mcc"]}


def _finder(label: str, find: GraphFinder, repeats: int, needs: str | None = None) -> Method:
    return Method((label,), partial(graph, find=find, repeats=repeats), needs, families=("graph",))


RACES = timing.speed_suite(
    ("graph", "mixture", "rollouts"),
    {
        "elsewise": _finder("elsewise", partial(ours.graph, graph_only=True), 5),
        "granger": _finder("ridge Granger", granger.granger, 5),
        "pcmci": _finder("PCMCI ParCorr", pcmci.pcmci, 0, "tigramite"),
        "cebra": Method(
            (
                *(f"CEBRA, {steps:,} steps" for steps in CEBRA_STEPS),
                "elsewise, `--minutes` a fifth of that time",
                "elsewise, no cap",
            ),
            mixture,
            "cebra",
            families=("mixture",),
        ),
        "sindy": Method(
            rollouts.LABELS, rollouts.race, "pysindy", random=True, seeds=3, families=("rollouts",)
        ),
    },
    tables={
        "The graph of 50 variables and 10,000 rows, in process": [
            Heading("seconds", "graph", "time"),
            Heading("over Granger's", "graph", "time", ",.0f", against=("granger",)),
            Heading("over ours", "graph", "time", ",.2f", against=("elsewise",)),
            Heading("AUPRC", "graph", "auprc"),
        ],
        "The states of the mixture": [
            Heading("MCC", "mixture", "mcc", ".3f"),
            Heading("seconds", "mixture", "time", ".1f"),
            Heading("over the time of CEBRA's best MCC", "mixture", "share"),
        ],
        "Sampled rollouts of 25 states over 100 steps": [
            Heading("steps per CPU second", "rollouts", "rate", ",.0f"),
            Heading("our pace over this", "rollouts", "ratio", ",.2f"),
        ],
    },
)
