"""Others' simulators, with three physical constants that are drawn anew for each episode."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.machines import VARIED, Machine
from benchmarks.methods.laws import LAWS, unmixed_laws
from benchmarks.suites.suite import (
    FIRST_SYSTEM_SEED,
    HIDDEN_CAP,
    Bench,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
)
from elsewise.sim import metrics

_FITTED, _TESTED, _BORROWERS = 150, 50, 10


def recordings(folder: Path, family: str, seed: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the episodes, and the draws behind their constants."""
    draws = np.random.default_rng(seed).uniform(-1, 1, (_FITTED + _TESTED, 3))

    def simulate(path: Path) -> None:
        runs = (VARIED[family].varied(1000 * seed + k, {0: own}) for k, own in enumerate(draws))
        pl.concat(own.with_columns(episode=k) for k, own in enumerate(runs)).write_parquet(path)

    return pl.read_parquet(workshop.once(folder / f"{family}-{seed}.parquet", simulate)), draws


def _borrowing_error(
    model: Any, log: pl.DataFrame, machine: Machine, seed: int, draws: np.ndarray, names: list[str]
) -> float:
    """From a row on, episodes take one constant from the last. Controllers go on reacting."""
    errors, states, lender = [], model.states, len(draws) - 1
    scale = log.select(states).to_numpy().std(axis=0)
    react = [name for name, reads in machine.reads.items() if reads]
    for constant, name in enumerate(names):
        misses, effects = [], []
        for k in range(_FITTED, _FITTED + _BORROWERS):
            later = np.where(np.arange(3) == constant, draws[lender], draws[k])
            true = machine.varied(1000 * seed + k, {0: draws[k], machine.start: later})
            both = log.filter(pl.col("episode").is_in([k, lender]))
            true, answer = (
                own[machine.start :].select(states).to_numpy()
                for own in (true, both.filter(episode=k))
            )
            effects.append((true - answer) / scale)
            if name:
                do = f"{name}=episode:{lender}"
                table = model.whatif(both, machine.start, episode=k, do=do, react=react).table
                said = table.pivot("variable", index="step", values="mean").select(states)
                answer = np.where(np.isnan(said.to_numpy()), answer, said.to_numpy())
            misses.append((true - answer) / scale)
        errors.append(np.linalg.norm(misses) / np.linalg.norm(effects))
    return float(np.mean(errors))


def _measure(options: dict[str, Any] | None, job: Job, bench: Bench) -> list[Scores]:
    machine, seed = VARIED[job.family], int(job.instance) + job.seed
    log, draws = recordings(bench.workshop / "constants", job.family, seed)
    controls, true = [*machine.setpoints, *machine.reads], draws[_FITTED:]
    if options is None:
        found = unmixed_laws(log, controls, _FITTED, 3)
        return [{"mcc": metrics.match_states(true, found, rank=True).mcc}]
    fitted, tested = (
        log.filter(pl.col("episode") < _FITTED),
        log.filter(pl.col("episode") >= _FITTED),
    )
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        clock = time.process_time()
        model = elsewise.fit(fitted, controls=controls, seed=job.seed, **options)
        scores = {"fit_cpu_seconds": time.process_time() - clock}
        names = list(model.fitted.manifest.hidden.parameters)
        found = model.parameters(tested).table[names].to_numpy() if names else true[:, :0]
        matching = metrics.match_states(true, found, rank=True)
        partners = [names[place] if place >= 0 else "" for place in matching.learned]
        scores["borrowing"] = _borrowing_error(model, log, machine, seed, draws, partners)
    return [scores | {"mcc": matching.mcc, "kept": len(names)}]


CONSTANTS: Suite[dict[str, Any] | None] = Suite(
    tuple(VARIED),
    lambda family, data: [str(FIRST_SYSTEM_SEED)],
    {
        "elsewise": Method(
            ("elsewise `--parameters auto`",), {"parameters": "auto"}, "rotorpy", True
        ),
        "unmixed": Method((LAWS,), None, "rotorpy", True),
    },
    _measure,
    tables={
        "MCC, one to one by rank": by_family([*VARIED], "mcc"),
        "Parameters kept, of three": by_family([*VARIED], "kept", ".1f"),
        "What-if error on a borrowed value": by_family([*VARIED], "borrowing", ".0%"),
        "CPU seconds to fit": by_family([*VARIED], "fit_cpu_seconds", ".0f", spread=False),
    },
    seeds=3,
    cap=HIDDEN_CAP,
)
