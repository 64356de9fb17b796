"""Others' simulators, with three physical constants that are drawn anew for each episode."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.machines import VARIED, Cheetah, Machine
from benchmarks.methods.laws import LAWS, unmixed_laws
from benchmarks.suites.suite import (
    FIRST_SYSTEM_SEED,
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    by_family,
)
from elsewise.sim import metrics

_FITTED, _TESTED, _BORROWERS = 150, 50, 10
# Bands are scored where the true effect is above this share of the largest.
_LARGE = 0.1


def recordings(folder: Path, family: str, seed: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the episodes, and the draws behind their constants."""
    draws = np.random.default_rng(seed).uniform(-1, 1, (_FITTED + _TESTED, 3))

    def simulate(path: Path) -> None:
        runs = (VARIED[family].varied(1000 * seed + k, {0: own}) for k, own in enumerate(draws))
        pl.concat(own.with_columns(episode=k) for k, own in enumerate(runs)).write_parquet(path)

    return pl.read_parquet(workshop.once(folder / f"{family}-{seed}.parquet", simulate)), draws


# Given a constant and an episode, it returns the states from the change on, and any band's ends.
Borrower = Callable[[int, int], list[np.ndarray]]


def _borrowing(
    borrow: Borrower, log: pl.DataFrame, machine: Machine, seed: int, draws: np.ndarray
) -> Scores:
    """From a row on, episodes take one constant from the last. Controllers go on reacting."""
    states, errors, covered = (
        log.drop("episode", *machine.setpoints, *machine.reads).columns,
        [],
        [],
    )
    scale = log.select(states).to_numpy().std(axis=0)
    for constant in range(3):
        misses, effects, inside = [], [], []
        for k in range(_FITTED, _FITTED + _BORROWERS):
            changed = {0: draws[k], machine.start: _borrowed(draws, k, constant)}
            true, recorded = (
                own[machine.start :].select(states).to_numpy()
                for own in (machine.varied(1000 * seed + k, changed), log.filter(episode=k))
            )
            said, *band = borrow(constant, k)
            effects.append((true - recorded) / scale)
            misses.append((true - np.where(np.isnan(said), recorded, said)) / scale)
            inside += [(band[0] <= true) & (true <= band[1])] if band else []
        errors.append(np.linalg.norm(misses) / np.linalg.norm(effects))
        if inside:
            covered.append(np.mean(inside, where=np.abs(effects) > _LARGE * np.abs(effects).max()))
    return {"borrowing": np.mean(errors)} | ({"coverage": np.mean(covered)} if covered else {})


def _borrowed(draws: np.ndarray, episode: int, constant: int) -> np.ndarray:
    return np.where(np.arange(3) == constant, draws[-1], draws[episode])


def _ours(log: pl.DataFrame, machine: Machine, job: Job, draws: np.ndarray) -> Scores:
    controls, true, lender = [*machine.setpoints, *machine.reads], draws[_FITTED:], len(draws) - 1
    fitted, tested = (
        log.filter(pl.col("episode") < _FITTED),
        log.filter(pl.col("episode") >= _FITTED),
    )
    clock = time.process_time()
    model = elsewise.fit(fitted, controls=controls, seed=job.seed, parameters="auto")
    scores = {"fit_cpu_seconds": time.process_time() - clock}
    names = list(model.fitted.manifest.hidden.parameters)
    found = model.parameters(tested).table[names].to_numpy() if names else true[:, :0]
    matching = metrics.match_states(true, found, rank=True)
    react = [name for name, reads in machine.reads.items() if reads]

    def borrow(constant: int, episode: int) -> list[np.ndarray]:
        if (place := matching.learned[constant]) < 0:
            return [np.array(np.nan)] * 3
        both, do = (
            log.filter(pl.col("episode").is_in([episode, lender])),
            f"{names[place]}=episode:{lender}",
        )
        table = model.whatif(both, machine.start, episode=episode, do=do, react=react).table
        return [
            table.pivot("variable", index="step", values=own).select(model.states).to_numpy()
            for own in ("mean", "low", "high")
        ]

    scores |= {"mcc": matching.mcc, "kept": len(names), "right": float(len(names) == 3)}
    return scores | _borrowing(borrow, log, machine, _seed(job), draws)


def _unmixed(log: pl.DataFrame, machine: Machine, job: Job, draws: np.ndarray) -> Scores:
    found = unmixed_laws(log, [*machine.setpoints, *machine.reads], _FITTED, 3)
    return {"mcc": metrics.match_states(draws[_FITTED:], found, rank=True).mcc}


def _simulator(log: pl.DataFrame, machine: Machine, job: Job, draws: np.ndarray) -> Scores:
    """Replay as `whatif` does, with each row's own residual, but by the true dynamics."""
    cheetah = Cheetah()

    def borrow(constant: int, episode: int) -> list[np.ndarray]:
        rows = log.filter(episode=episode)[machine.start :].drop("episode")
        states, kicks = rows.drop(*machine.reads).to_numpy(), rows.select(*machine.reads).to_numpy()
        said, later = [states[0]], _borrowed(draws, episode, constant)
        for state, kick, following in zip(states, kicks, states[1:], strict=False):
            residual = following - cheetah.after(state, kick, draws[episode])
            said.append(cheetah.after(said[-1], kick, later) + residual)
        return [np.array(said)]

    return _borrowing(borrow, log, machine, _seed(job), draws)


def _seed(job: Job) -> int:
    return int(job.instance) + job.seed


Contestant = Callable[[pl.DataFrame, Machine, Job, np.ndarray], Scores]


def _measure(contestant: Contestant, job: Job, bench: Bench) -> list[Scores]:
    log, draws = recordings(bench.workshop / "constants", job.family, _seed(job))
    with warnings.catch_warnings(action="ignore", category=elsewise.ElsewiseWarning):
        return [contestant(log, VARIED[job.family], job, draws)]


_MCC, _BORROWED = "MCC, one to one by rank", "What-if error on a borrowed value"
_OURS: dict[str, list[Heading]] = {
    "Parameters kept, of three": by_family([*VARIED], "kept", ".1f"),
    "Fits that keep three": by_family([*VARIED], "right", ".0%", spread=False),
    "True effects of a borrowed value within the 90% band": by_family([*VARIED], "coverage", ".0%"),
    "CPU seconds to fit": by_family([*VARIED], "fit_cpu_seconds", ".0f", spread=False),
}
CONSTANTS: Suite[Contestant] = Suite(
    tuple(VARIED),
    lambda family, data: [str(FIRST_SYSTEM_SEED)],
    {
        "elsewise": Method(("elsewise `--parameters auto`",), _ours, "rotorpy", True),
        "unmixed": Method((LAWS,), _unmixed, "rotorpy", True),
        "simulator": Method(
            ("the simulator itself, told the constants, from the readings",),
            _simulator,
            "mujoco",
            True,
            families=("cheetah",),
        ),
    },
    _measure,
    tables={
        _MCC: by_family([*VARIED], "mcc"),
        _BORROWED: by_family([*VARIED], "borrowing", ".0%"),
    }
    | _OURS,
    rows={_MCC: ("elsewise", "unmixed"), _BORROWED: ("elsewise", "simulator")}
    | dict.fromkeys(_OURS, ("elsewise",)),
    seeds=5,
    family_seeds={"cheetah": 3},
    cap=HIDDEN_CAP,
)
