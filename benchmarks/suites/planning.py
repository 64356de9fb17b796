"""Acting under hidden conditions, after learning from logs of mixed quality."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import elsewise
from benchmarks import workshop
from benchmarks.suites.suite import (
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
)
from elsewise.sim.worlds import TASKS

POINT, SWINGING, MAZE = "point-wind", "cheetah-wind-step", "point-maze"
COMPARED = (POINT, SWINGING, "cheetah-speed")
REWARDED = (*COMPARED, "cheetah-wind-episode", "ant-direction")
# Defaults were chosen on other episodes than these.
EPISODES, FIRST_EPISODE = 50, 100_000


class Contestant(NamedTuple):
    changes: dict[str, Any]
    # The settings of further rows, which sample from the same networks.
    samplings: Sequence[dict[str, Any]] = ()
    told: bool = False
    # The options of the world model that ranks its plans.
    world: dict[str, Any] | None = None
    tuned: bool = False


def _logs(family: str, bench: Bench) -> Path:
    episodes = TASKS[family].default_episodes * (10 if bench.paper_scale else 1)
    return workshop.once(
        bench.workshop / "logs" / f"{family}-{episodes}",
        lambda out: elsewise.simulate(family, out=out, episodes=episodes, overwrite=True),
    )


def measure(contestant: Contestant, job: Job, bench: Bench) -> list[Scores]:
    from benchmarks.methods import planners

    logs, world = _logs(job.family, bench), job.family
    clock = time.process_time()

    def make() -> Any:
        env = elsewise.planner.environment(world)
        return planners.Told(env) if contestant.told else env

    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        if contestant.world is not None:
            planner = planners.on_world_model(logs, job.family, job.seed, contestant.world)
        else:
            changes = contestant.changes | {"seed": job.seed}
            planner = planners.fitted(logs, world, changes, contestant.told, bench.paper_scale)
        cost, rows = {"fit_cpu_seconds": time.process_time() - clock}, []
        planner = planners.tuned(planner, make) if contestant.tuned else planner
        kept = bench.workshop / "planners" / f"{job.method}-{job.family}-{job.seed}"
        planner.save(kept, overwrite=True)
        for sampling in ({}, *contestant.samplings):
            own = planners.resampling(planner, **sampling)
            options = {"episodes": EPISODES, "seed": FIRST_EPISODE}
            table = elsewise.planner.evaluate(own, env=make, **options).table
            scores = dict(table["measure", "value"].rows())
            scores["reach"] = table["high"][0] - scores["return"]
            if "context error, online" in scores:
                later = scores["context error, in hindsight"]
                scores["context ratio"] = scores["context error, online"] / later
            rows.append(scores | cost | {"milliseconds": planners.milliseconds(own, make())})
    return rows


def _method(
    labels: str | tuple[str, ...],
    contestant: Contestant,
    families: Sequence[str] = (POINT,),
    seeds: int | None = None,
) -> Method[Contestant]:
    labels = (labels,) if isinstance(labels, str) else labels
    return Method(labels, contestant, "gymnasium", True, seeds, tuple(families))


_FORCING = {"noise": "independent"}
_LONG = {"horizon": 16, "chunk": 8}
_BLIND = _FORCING | {"context": 0}
_CLONING = {"mode": "policy", "context": 0, "horizon": 1, "passes": 1}

METHODS = {
    "elsewise": _method(
        ("elsewise", "no warm start"), Contestant({}, [{"warm": False}]), (*REWARDED, MAZE)
    ),
    "memoryless": _method(
        "diffusion forcing, memoryless", Contestant(_BLIND, tuned=True), REWARDED
    ),
    "oracle": _method(
        "oracle, told the true context", Contestant({"context": 0}, told=True, tuned=True), COMPARED
    ),
    "history": _method(
        "diffusion forcing, 19 rows of history",
        Contestant(_BLIND | {"history": 19}, tuned=True),
        COMPARED,
    ),
    "fed": _method("diffusion forcing, fed the inferred context", Contestant(_FORCING, tuned=True)),
    "diffuser": _method("Diffuser", Contestant(_BLIND | {"noise": "same"}, tuned=True)),
    "cloning": _method("behaviour cloning", Contestant(_CLONING | {"target_quantile": 0})),
    "refined": _method(
        ("--refine", "--refine, without zig-zag"),
        Contestant({"refine": True}, [{"zigzag": False}]),
        COMPARED,
    ),
    "long": _method("--horizon 16 --chunk 8", Contestant(_LONG), (SWINGING,)),
    "long_refined": _method(
        "--horizon 16 --chunk 8 --refine", Contestant(_LONG | {"refine": True}), (SWINGING,)
    ),
    "same_noise": _method("same noise", Contestant({"noise": "same"})),
    "larger_context": _method("context of 8", Contestant({"context": 8})),
    "unet": _method("--denoiser unet", Contestant({"denoiser": "unet"}), seeds=1),
    "states": _method("--mode states", Contestant({"mode": "states"}), seeds=1),
    "policy": _method("--mode policy", Contestant({"mode": "policy"}), seeds=1),
    "ranked": _method("--world", Contestant({}, world={}), seeds=1),
    "ranked_hidden": _method(
        "--world, fitted with --context 2", Contestant({}, world={"context": 2}), seeds=1
    ),
}
_MAIN = ("elsewise", "memoryless", "oracle", "history")
_ABLATED = ("refined", "long", "long_refined")
_GAP = {"form": ".0%", "against": ("oracle", "memoryless")}

# Each table's methods and columns.
_TABLES: dict[str, tuple[Sequence[str], list[Heading]]] = {
    "The point mass": (
        [name for name, own in METHODS.items() if POINT in own.families],
        [
            Heading("return", POINT, "return", ".1f"),
            Heading("gap closed", POINT, "return", **_GAP),
            Heading("ms an action", POINT, "milliseconds", ".0f", spread=False),
            Heading("CPU seconds to fit", POINT, "fit_cpu_seconds", ".0f", spread=False),
        ],
    ),
    "Return": ((*_MAIN, *_ABLATED), by_family(REWARDED[1:], "return", ".1f")),
    "Half the width of that return's 90% interval": (
        _MAIN,
        by_family(REWARDED[1:], "reach", ".1f"),
    ),
    "Share of the gap closed": (
        (*_MAIN[::3], "refined"),
        [Heading(world, world, "return", **_GAP) for world in COMPARED[1:]],
    ),
    "Cost over that of memoryless diffusion forcing (paper: 0.72, 0.54, 0.65)": (
        _MAIN[:1],
        [Heading(world, world, "return", against=("memoryless",)) for world in REWARDED[1:-1]],
    ),
    "The return of the logs and of random actions, which is the same beside every method": (
        _MAIN[1:2],
        [
            Heading(f"{world}, {title}", world, f"return of {metric}", ".0f", spread=False)
            for title, metric in (("logs", "the logs"), ("random", "random actions"))
            for world in REWARDED
        ],
    ),
    "Error of a linear probe of the online context, as a share of the true one's variance": (
        _MAIN[:1],
        by_family(REWARDED, "context error, online", ".3f"),
    ),
    "That over the error of the posterior that sees the next step": (
        _MAIN[:1],
        by_family(REWARDED, "context ratio"),
    ),
    "Success": (
        _MAIN[:1],
        [
            Heading(f"{MAZE}{title}", MAZE, metric, ".0%")
            for title, metric in (("", "success"), (", random", "success of random actions"))
        ],
    ),
    "Milliseconds an action, on one core": (
        _MAIN[:1],
        by_family((*REWARDED[1:], MAZE), "milliseconds", ".0f"),
    ),
    "CPU seconds to fit": (_MAIN[:2], by_family((*REWARDED[1:], MAZE), "fit_cpu_seconds", ".0f")),
}

PLANNING = Suite(
    (*REWARDED, MAZE),
    lambda family, data: ["logs"],
    METHODS,
    measure,
    tables={caption: headings for caption, (_, headings) in _TABLES.items()},
    rows={caption: methods for caption, (methods, _) in _TABLES.items()},
    family_seeds=dict.fromkeys((*COMPARED, MAZE), 3),
    cap=HIDDEN_CAP,
    paper_seeds=5,
)
