"""Which variable's mechanism went wrong first, given only normal logs to learn from."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import elsewise
from benchmarks import workshop
from benchmarks.incidents import INCIDENTS, Incident, Incidents
from benchmarks.methods import rankings
from benchmarks.suites.suite import (
    HIDDEN_CAP,
    Bench,
    Heading,
    Job,
    Method,
    Scores,
    Suite,
    system_seeds,
)
from elsewise.recordings import read_like

_FOLDERS = {"petshop": "petshop", "lathe": "causrca", "tep": "tep"}
_SUBSYSTEMS, _CLOSE, _EARLY, _LAGS = ("coolant", "hydraulics", "probe"), 5, 20, 4
# Without a margin over each column's normal scores, nearly every normal run raises an alarm.
_MARGIN = 1.25
# Given the incidents and a way to elsewise's model, a table like `why`'s for each label.
Contestant = Callable[[Incidents, Callable[[], elsewise.WorldModel]], list[pl.DataFrame]]


def _ours(incidents: Incidents, fitted: Callable[[], elsewise.WorldModel]) -> list[pl.DataFrame]:
    model, tables = fitted(), []
    for target in dict.fromkeys(own.target for own in incidents.truth):
        episodes = [own.episode for own in incidents.truth if own.target == target]
        runs = incidents.runs.filter(pl.col("episode").cast(pl.String).is_in(episodes))
        tables.append(model.why(runs, incidents.start, target=target).table)
    return [pl.concat(tables)]


def _peer(
    kind: str, incidents: Incidents, fitted: Callable[[], elsewise.WorldModel]
) -> list[pl.DataFrame]:
    """Rank by the mean square: of all rows, of the anomaly's first, and of columns once in use."""
    normal = elsewise.read(incidents.normal, controls=incidents.controls)
    if kind == "dowhy":
        normal = read_like(fitted().fitted.manifest.source, incidents.normal)
    names, runs = normal.layout.variables, read_like(normal.layout, incidents.runs, partial=True)
    parts = np.split(normal.variables, normal.bounds[1:-1])
    if kind == "dowhy":
        edges = fitted().graph().table["cause", "effect", "lag"].rows()
        edges = [(names.index(a), names.index(b), lag) for a, b, lag in edges]
        scorer = rankings.dowhy_scores(parts, edges)
    else:
        scorer = getattr(rankings, kind)(parts)

    def score(run: np.ndarray) -> np.ndarray:
        """A run's first rows lack the past that a residual needs."""
        return scorer(run) * (np.arange(len(run)) >= min(_LAGS, len(run) // 5))[:, None]

    usual = np.max([abs(score(own)).max(axis=0) for own in parts[:: -(-len(parts) // 10)]], axis=0)
    tables: list[list[pl.DataFrame]] = [[], [], []]
    used = np.nan_to_num(normal.variables).any(axis=0)
    for k, episode in enumerate(runs.ids):
        run = runs.variables[runs.rows(k)]
        # A column that stands at another value all along would win every time.
        own = np.nan_to_num(score(run))[incidents.start :] * (np.nanmax(run, 0) > np.nanmin(run, 0))
        alarms = abs(own) > _MARGIN * usual
        first = int(alarms.any(axis=1).argmax())
        views = own, own[first : first + _EARLY], own * used
        for table, rows in zip(tables, views, strict=True):
            found = {
                "episode": episode,
                "variable": names,
                "score": np.mean(rows**2, axis=0),
                "onset": np.where(
                    alarms.any(axis=0), incidents.start + alarms.argmax(axis=0), np.nan
                ),
            }
            table.append(pl.DataFrame(found, nan_to_null=True).sort("score", descending=True))
    return [pl.concat(own) for own in tables]


def _precision(ranked: Sequence[str], roots: Sequence[str]) -> float:
    """The average precision of the first three."""
    hits = np.isin(ranked[:3], roots)
    return float(np.sum(hits * hits.cumsum() / np.arange(1, len(hits) + 1)) / min(3, len(roots)))


def _judged(rows: pl.DataFrame, truth: Incident) -> Scores:
    if not truth.roots:
        return {"quiet": float(rows["onset"].is_null().all())}
    # A service ranks as its best column does.
    ranked = [*dict.fromkeys(name.partition("|")[0] for name in rows["variable"])]
    first = ranked[0] in truth.roots
    scores = {"first": float(first), "three": float(bool({*ranked[:3]} & {*truth.roots}))}
    scores |= {f"{name}, {truth.group}": own for name, own in scores.items()}
    if truth.among:
        scores[truth.group] = _precision([own for own in ranked if own in truth.among], truth.roots)
        scores[f"{truth.group}, all"] = _precision(ranked, truth.roots)
    if truth.onset is not None:
        root = rows.filter(variable=truth.roots[0]).row(0, named=True)
        scores["onset"] = float(
            root["onset"] is not None and abs(root["onset"] - truth.onset) <= _CLOSE
        )
        scores["flagged"] = rows["onset"].count()
        scores |= {"kind": float(root["kind"] == truth.kind)} if "kind" in root else {}
    return scores


def _measure(contestant: Contestant, job: Job, bench: Bench) -> list[Scores]:
    incidents = INCIDENTS[job.family](bench.data, job.instance)

    def fit(folder: Path) -> None:
        given = {"controls": incidents.controls, "seed": job.seed}
        elsewise.fit(incidents.normal, out=folder, overwrite=True, **given)

    def fitted() -> elsewise.WorldModel:
        folder = bench.workshop / "causes" / f"{job.family}-{job.instance}-{job.seed}"
        model = elsewise.load(workshop.once(folder, fit))
        clock[0] = time.process_time()
        return model  # type: ignore[return-value]

    clock, results = [time.process_time()], []
    with warnings.catch_warnings(action="ignore"):
        tables = contestant(incidents, fitted)
    seconds = (time.process_time() - clock[0]) / len(incidents.truth)
    for table in tables:
        each = defaultdict(list)
        for truth in incidents.truth:
            for name, own in _judged(table.filter(episode=truth.episode), truth).items():
                each[name].append(own)
        results.append(
            {name: float(np.mean(own)) for name, own in each.items()} | {"each": seconds}
        )
    return results


def _instances(family: str, data: Path) -> list[str]:
    if family == "works":
        return system_seeds(3)
    names = ["low_traffic", "high_traffic"] if family == "petshop" else [family]
    return names * (data / "faults" / _FOLDERS[family]).is_dir()


def _method(label: str, kind: str, needs: str | None = None) -> Method[Contestant]:
    labels = label, f"{label}, first {_EARLY} rows", f"{label}, without columns of zeros"
    return Method(labels, partial(_peer, kind), needs)


CAUSES: Suite[Contestant] = Suite(
    tuple(INCIDENTS),
    _instances,
    {
        "elsewise": Method(("elsewise",), _ours, random=True),
        "z": _method("z-score", "z_scores"),
        "var": _method("VAR residual", "var_residuals"),
        "dowhy": _method("DoWhy-GCM on our graph", "dowhy", "dowhy"),
    },
    _measure,
    tables={
        "The root cause is first, and among the first three": [
            Heading("PetShop, first", "petshop", "first"),
            Heading("three", "petshop", "three"),
            Heading("Tennessee Eastman, first", "tep", "first"),
            Heading("three", "tep", "three"),
        ],
        "The lathe, MAP@3 among the subsystem's signals, and among all": [
            Heading(own, "lathe", own, spread=False)
            for own in (*_SUBSYSTEMS, *(f"{name}, all" for name in _SUBSYSTEMS))
        ],
        "Simulated faults in 25 variables": [
            Heading("first", "works", "first", ".0%"),
            Heading(f"onset within {_CLOSE} rows", "works", "onset", ".0%"),
            Heading("right kind", "works", "kind", ".0%"),
            Heading("variables flagged", "works", "flagged", ".1f"),
            Heading("normal runs with no flag", "works", "quiet", ".0%"),
            Heading("CPU seconds a run", "works", "each", ".2f", False),
        ],
    },
    family_seeds={"tep": 3, "petshop": 3},
    cap=HIDDEN_CAP,
)
