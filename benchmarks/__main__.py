"""The command line: choose jobs, run those without an outcome, and print or write the tables."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.types import PositiveInt

from benchmarks import tables
from benchmarks.fingerprint import REPOSITORY
from benchmarks.outcomes import Cache
from benchmarks.runner import Runner
from benchmarks.suites import SUITES
from benchmarks.suites.suite import PAPER_CAP, Job
from elsewise.core.errors import ElsewiseError, match_name

Names = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]

app = App(name="python -m benchmarks", default_parameter=Parameter(negative=()), version_flags=())


@app.default
def run(
    *suites: str,
    methods: Names = (),
    families: Names = (),
    seeds: PositiveInt | None = None,
    cap: PositiveInt | None = None,
    jobs: PositiveInt = 1,
    threads: PositiveInt | None = None,
    data: Annotated[Path, Parameter(env_var="ELSEWISE_DATA")] = REPOSITORY / "benchmarks/data",
    results: Path = REPOSITORY / "benchmarks/results",
    paper_scale: bool = False,
    fresh: bool = False,
    write: bool = False,
) -> int:
    """Run elsewise and its peers on the same data.

    Parameters
    ----------
    suites
        Any of graphs, null, systems, whatif, dirty, feedback, varied, historian, machines,
        optimism, causes, steering, equations, states, choices, surfaces, points, tracks, real,
        hidden, recovery, constants, counterfactual, planning, offline and actions; or for speed,
        races, overheads, scale, refusals and teams.
        The default is all.
    methods
        Run only these. The tables still show every cached outcome.
    families
        Run only these data sets or worlds.
    seeds
        Seeds for each method that has randomness. The default is 3 for elsewise in systems,
        states, hidden and counterfactual, for the linear peers on our features in states, for the
        dense decoder, for rollouts and for planning on the point mass; recovery, constants,
        offline and actions have 3 or more, and the rest 1.
    cap
        CPU seconds per thread for one run. A method that reaches it skips the rest of the family.
        The default is 150, 900 where states are learned, 1,800 for hidden causes, planning,
        actions and speed, and 7,200 for counterfactual video.
    jobs
        Runs at a time. A run that times several threads runs alone, after the others.
    threads
        Threads per run. The default is 1, but for the tables on two cores.
    data
        The folder with graphs/, systems/, faults/, videos/ and robots/. Absent sets are skipped.
    results
        Where outcomes, simulated recordings and features are cached, in a folder for each version
        of the code and its libraries. Those of earlier versions are never read, and may be deleted.
    paper_scale
        Run states on as many videos as the ConDA paper, with five seeds for every method,
        hidden on 10,000 episodes, with eight, or counterfactual on 14,000 experiments at 112 px,
        with the large networks, or planning on ten times the logs, with the large networks and
        five seeds. Its outcomes are cached apart.
    fresh
        Forget the chosen methods' outcomes on the chosen families first.
    write
        Rewrite the tables in the docs. A cell without a cached outcome stays as it is.
    """
    names = _choose(suites or (("states",) if paper_scale else ()), list(SUITES), "SUITE")
    chosen = [SUITES[name] for name in names]
    if paper_scale:
        if len(chosen) > 1 or not chosen[0].paper_seeds or write:
            raise ElsewiseError(
                "--paper-scale is for one of the suites counterfactual, hidden, planning or states "
                "alone, and without --write."
            )
        results, cap = results / "paper-scale", cap or PAPER_CAP
        seeds = seeds or chosen[0].paper_seeds
    methods = _choose(methods, [name for suite in chosen for name in suite.methods], "--methods")
    families = _choose(
        families, [name for suite in chosen for name in suite.families], "--families"
    )
    cache = Cache(results)
    _note(f"This code's outcomes are kept in {cache.root}.")
    batches = [batch for name in names for batch in _batches(name, methods, families, seeds, data)]
    if fresh:
        for first, *_ in batches:
            cache.forget(first.suite, first.method, first.family)

    def run_family(batch: list[Job]) -> bool:
        suite = SUITES[batch[0].suite]
        limit = cap or suite.methods[batch[0].method].cap or suite.cap
        cores = threads or suite.threads_of(batch[0].method)
        return Runner(data, cache, limit, cores, paper_scale).run_family(batch)

    alone = [batch for batch in batches if SUITES[batch[0].suite].threads_of(batch[0].method) > 1]
    with ThreadPoolExecutor(jobs) as pool:
        succeeded = list(pool.map(run_family, [batch for batch in batches if batch not in alone]))
    succeeded += map(run_family, alone)
    for name, suite in zip(names, chosen, strict=True):
        text = tables.render(name, cache, data)
        print(f"## {name}\n\n{text}\n")
        absent = [family for family in suite.families if not suite.instances(family, data)]
        if absent:
            # Writing would replace measured figures with gaps.
            _note(f"{data} lacks {', '.join(absent)}: skipped, and the docs keep their {name}.")
        elif write:
            tables.write(REPOSITORY / suite.page, name, text)
    return 0 if all(succeeded) else 1


def _choose(wanted: Sequence[str], known: Sequence[str], asker: str) -> tuple[str, ...]:
    known = list(dict.fromkeys(known))
    found = (match_name(name, known, asker, "the benchmark") for name in wanted or known)
    return tuple(dict.fromkeys(found))


def _batches(
    name: str, methods: Sequence[str], families: Sequence[str], seeds: int | None, data: Path
) -> Iterator[list[Job]]:
    """Yield the jobs of each method on each family."""
    suite = SUITES[name]
    for method_name in filter(suite.methods.__contains__, methods):
        method = suite.methods[method_name]
        if method.needs and find_spec(method.needs) is None:
            _note(f"Skipped {method_name}, which needs {method.needs}: pip install -e '.[bench]'")
            continue
        for family in filter(suite.families.__contains__, families):
            usual = method.seeds or suite.family_seeds.get(family, suite.seeds)
            repeats = (seeds or usual) if method.random else 1
            if method.enters(family) and (instances := suite.instances(family, data)):
                yield [
                    Job(name, method_name, family, instance, seed)
                    for seed in range(repeats)
                    for instance in instances
                ]


def _note(message: str) -> None:
    print(message, file=sys.stderr)


if __name__ == "__main__":
    try:
        app()
    except ElsewiseError as error:
        _note(f"error: {error}")
        sys.exit(2)
