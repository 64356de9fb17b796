"""Normal logs, and runs with a fault whose root cause is known."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks import faulty

_FAULTY_RUNS, _NORMAL_RUNS = 36, 30


class Incident(NamedTuple):
    episode: str
    # What it is scored among.
    group: str
    roots: Sequence[str]
    target: str | None = None
    onset: int | None = None
    kind: str | None = None
    # The names that are ranked, if not all.
    among: Sequence[str] | None = None


class Incidents(NamedTuple):
    normal: pl.DataFrame
    runs: pl.DataFrame
    truth: list[Incident]
    controls: Sequence[str] = ()
    # The first row in question.
    start: int = 0


def tep(data: Path, instance: str) -> Incidents:
    folder = data / "faults/tep"
    clear = pl.read_csv(folder / "truth.csv").filter(label_quality="clear")
    truth = [
        Incident(a, "clear", b.split()) for a, b in clear["episode", "nearest_variables"].rows()
    ]
    runs = pl.read_parquet(folder / "faults.parquet").join(clear, "episode", how="semi")
    return Incidents(pl.read_parquet(folder / "normal.parquet"), runs, truth, start=160)


def petshop(data: Path, instance: str) -> Incidents:
    folder = data / "faults/petshop"
    truth = [
        Incident(own["episode"], own["episode"].partition("_")[0], [own["root_cause"]], target)
        for own in pl.read_csv(folder / "truth.csv").filter(scenario=instance).iter_rows(named=True)
        for target in ["|".join(own[key] for key in ("target", "metric", "statistic"))]
    ]
    logs = (pl.read_parquet(folder / f"{instance}_{own}.parquet") for own in ("normal", "issues"))
    return Incidents(next(logs), next(logs), truth)


def lathe(data: Path, instance: str) -> Incidents:
    folder = data / "faults/causrca"
    known, nodes = (pl.read_csv(folder / f"{own}.csv") for own in ("truth", "nodes"))
    runs = pl.read_parquet(folder / "fault_events.parquet")
    runs = runs.join(known["episode", "diagnosis_at"], "episode", maintain_order="left")
    truth = [
        Incident(episode, group, roots.split(), among=nodes.filter(group)["label"].to_list())
        for episode, group, roots in known["episode", "group", "root_causes"].rows()
    ]
    runs = runs.filter(pl.col("time_s") <= pl.col("diagnosis_at")).drop("diagnosis_at")
    return Incidents(pl.read_parquet(folder / "normal_events.parquet"), runs, truth)


def works(data: Path, instance: str) -> Incidents:
    plant = faulty.Works.of(int(instance))
    normal = plant.run(faulty.NORMAL_ROWS, 0)
    faults = [plant.faulty(seed, normal) for seed in range(_FAULTY_RUNS)]
    truth = [
        Incident(str(k), "faulty", [faulty.NAMES[f.variable]], None, f.onset, faulty.FAULTS[f.kind])
        for k, (f, _) in enumerate(faults)
    ]
    truth += [Incident(str(_FAULTY_RUNS + k), "normal", []) for k in range(_NORMAL_RUNS)]
    runs = [own for _, own in faults] + [plant.run(faulty.ROWS, 1 + k) for k in range(_NORMAL_RUNS)]
    return Incidents(faulty.table([normal]), faulty.table(runs), truth, faulty.SETPOINTS)


INCIDENTS = {own.__name__: own for own in (petshop, lathe, tep, works)}
