"""The same command by one process and by two, each on one core, and what the two exchange."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from benchmarks import clips, workshop
from benchmarks.suites import timing
from benchmarks.suites.suite import Bench, Heading, Job, Method, Scores

_ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL")}
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def torchrun(processes: int, module: str, *words: object) -> tuple[list[str], dict[str, str]]:
    """Return the command and the environment of a team that stays on this machine's loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--master-addr 127.0.0.1 --local-addr 127.0.0.1 --master-port {port}".split()
    start = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    return [*start, *flags, "-m", module, *map(str, words)], os.environ | _ONE_THREAD | _LOOPBACK


def compared(job: Job, bench: Bench, command: Callable[[Bench], list[object]]) -> list[Scores]:
    words, tallies = command(bench), []
    for processes in (1, 2):
        with timing.empty_cache(bench) as scratch:
            tally = scratch / "tally.json"
            line, env = torchrun(
                processes, "benchmarks.member", tally, *words, "--out", scratch / "o"
            )
            subprocess.run(line, env=env, check=True)
            tallies.append(json.loads(tally.read_text()))
    one, two = (tally["time"] for tally in tallies)
    # By Amdahl's law: two = one - shared / 2.
    scores = {"one": one, "two": two, "shared": 2 * (one - two) / one}
    return [scores | {"exchanges": tallies[1]["exchanges"], "mib": tallies[1]["bytes"] / 2**20}]


def _graph(bench: Bench) -> list[object]:
    log = timing.network_log(bench, 200, 60, 500)
    return ["fit", log, "--controls", ",".join(timing.CONTROLS), "--graph-only"]


def _table(bench: Bench) -> list[object]:
    return ["fit", timing.network_log(bench, 20, 20, 500), "--controls", ",".join(timing.CONTROLS)]


def _features(bench: Bench) -> list[object]:
    films = [
        workshop.once(bench.workshop / f"short-{k}.mp4", partial(clips.write_swing, seconds=k))
        for k in (20, 21)
    ]
    return ["fit", *films, "--backbone", "dinov2", "--graph-only", "--minutes", 1e-3]


def _method(label: str, command: Callable[[Bench], list[object]]) -> Method[timing.Trial]:
    return Method((label,), partial(compared, command=command))


TEAMS = timing.speed_suite(
    ("loopback",),
    {
        "graph": _method("the graph of 200 variables and 30,000 rows", _graph),
        "table": _method("a whole fit of 20 variables and 10,000 rows", _table),
        "features": _method("DINOv2 on two clips of 600 frames, no training", _features),
        "simulate": _method(
            "`simulate fall`, 60 episodes", lambda _: ["simulate", "fall", "--episodes", 60]
        ),
    },
    tables={
        "One process and two, with a core each": [
            Heading("seconds alone", "loopback", "one", ".0f"),
            Heading("as two", "loopback", "two", ".0f"),
            Heading("share that divides", "loopback", "shared", ".0%"),
            Heading("exchanges", "loopback", "exchanges", ",.0f"),
            Heading("MiB summed", "loopback", "mib", ".1f"),
        ]
    },
    threads=2,
)
