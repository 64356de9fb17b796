"""Diagnoses recordings episode by episode, and gives the findings in the user's names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from jaxtyping import Bool

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.system import System
from elsewise.diagnosis.evidence import Evidence, ancestry
from elsewise.diagnosis.kinds import Kind
from elsewise.diagnosis.ranking import Diagnosis
from elsewise.diagnosis.residuals import Readings
from elsewise.diagnosis.windows import norm_for
from elsewise.inference.smoothing import Smoother
from elsewise.statespace.faults import Fault
from elsewise.training.devices import one_thread

_SCHEMA = {
    "episode": pl.String,
    "variable": pl.String,
    "rank": pl.Int64,
    "score": pl.Float64,
    "onset": pl.Int64,
    "kind": pl.String,
    "share": pl.Float64,
    "target": pl.String,
    "onset_time": pl.String,
}
# `check` looks for root causes in this many episodes, and believes what this share of them say.
_CHECKED, _AGREEING = 12, 0.25


def diagnoses(
    system: System, episodes: Episodes, start: int = 0, target: str | None = None
) -> Iterator[Diagnosis]:
    """Yield one for each episode that has two rows, of which one is from `start` on."""
    norm, ancestors, estimator = norm_for(system), ancestry(system), system.estimator
    asked = None if target is None else system.layout.variables.index(target)
    for index in np.flatnonzero(np.diff(episodes.bounds) > max(start, 1)).tolist():
        episode = episodes.select([index])
        if norm.spiky.any() and isinstance(estimator, Smoother):
            # The fitted logs had spikes too, so one is no news.
            habits, n = estimator.sensors.habits, system.scaling.n_states
            episode = episode.without(
                habits.faults(episode.variables, episode.ages, n) == Fault.SPIKE
            )
        yield Diagnosis(Evidence(Readings(system, episode), norm, start, ancestors), asked)


def explain(
    system: System, episodes: Episodes, start: int, target: str | None
) -> tuple[pl.DataFrame, list[str], list[str], Diagnosis]:
    """Return the table, its warnings and notes, and the diagnosis with the most evidence."""
    rows, notes, clearest = list[tuple[object, ...]](), [], None
    with one_thread():
        for own in diagnoses(system, episodes, start, target):
            rows += _rows(own)
            notes.append(verdict(own))
            clearest = max(filter(None, [clearest, own]), key=lambda one: one.top_score)
    if clearest is None:
        raise ElsewiseError(
            f"No episode has two rows and reaches step {start}: the longest ends at step "
            f"{np.diff(episodes.bounds).max() - 1}. Give an earlier `from_`, or longer recordings."
        )
    table, warnings = pl.DataFrame(rows, _SCHEMA, orient="row"), list(episodes.warnings)
    if short := [own for own in episodes.ids if own not in {*table["episode"]}]:
        warnings.append(
            f"Episodes that end before step {max(start, 1)} are left out: {listing(short)}."
        )
    empty = np.isnan(episodes.variables).all(axis=0)
    if empty.any():
        names = np.array(system.layout.variables)[empty].tolist()
        warnings.append(
            f"These have no readings, so a fault in them cannot show: {listing(names)}."
        )
    return table.drop(["onset_time"] * (episodes.times is None)), warnings, notes, clearest


def _rows(diagnosis: Diagnosis) -> Iterator[tuple[object, ...]]:
    episode = diagnosis.evidence.readings.episodes
    names, effects = episode.layout.variables, diagnosis.effects
    shares = effects.shares if effects else np.full(len(names), np.nan)
    target = None if diagnosis.target is None else names[diagnosis.target]
    ranked: list[tuple[str, float, int | None, Kind, float]] = [
        (names[k], diagnosis.scores[k], *diagnosis.roots.get(k, (None, "none")), shares[k])
        for k in np.argsort(-diagnosis.scores, kind="stable").tolist()
    ]
    if (new := diagnosis.forerunner) is not None:
        ranked.insert(0, (new, diagnosis.top_score, diagnosis.newcomers[new], "process", np.nan))
    for rank, (name, score, onset, kind, share) in enumerate(ranked, 1):
        part = round(float(share), 6) + 0 if np.isfinite(share) else None
        time = None if onset is None else episode.time_of(onset)
        yield episode.ids[0], name, rank, score, onset, kind, part, target, time


def verdict(diagnosis: Diagnosis) -> str:
    episode, new = diagnosis.evidence.readings.episodes, diagnosis.forerunner
    said, later = f"In episode '{episode.ids[0]}', ", [*diagnosis.newcomers][new is not None :]
    if new is not None:
        step = diagnosis.newcomers[new]
        said += f"'{new}' moved at step {step}" + f" ({episode.time_of(step)})" * episode.dated
        said += ", which it never did in the fitted recordings." + " Then " * bool(diagnosis.roots)
    if diagnosis.likeliest is not None:
        said += _of_roots(diagnosis, diagnosis.likeliest)
    elif new is None:
        said += "every mechanism behaves as it did in the fitted recordings."
    return said + f" New signals followed: {listing(later, 3)}." * bool(later)


def _of_roots(diagnosis: Diagnosis, first: int) -> str:
    episode = diagnosis.evidence.readings.episodes
    names = episode.layout.variables
    onset, kind = diagnosis.roots[first]
    what = {"sensor": "the sensor of", "process": "the process behind", "controller": "what sets"}
    said = f"{what[kind]} '{names[first]}' changed at step {onset}"
    said += f" ({episode.time_of(onset)})" * episode.dated
    if (
        diagnosis.effects
        and diagnosis.target is not None
        and diagnosis.effects.shares[first] >= 0.05
    ):
        share, target = diagnosis.effects.shares[first], names[diagnosis.target]
        said += f". It accounts for {share:.0%} of the deviation of '{target}'"
    others = [names[k] for k in diagnosis.roots if k != first]
    said += f". With less evidence, so did {listing(others, 3)}" * bool(others) + "."
    best = int(diagnosis.scores.argmax())
    rival = f" For the target, '{names[best]}' ranks higher, on evidence that is faint or shared."
    return said + rival * (best != first)


def changed_mechanisms(
    system: System, episodes: Episodes, worse: Bool[np.ndarray, " state"]
) -> list[str]:
    """Of states that fit `worse`, drop those that a root cause accounts for, and name that."""
    names, counts = system.layout.variables, np.zeros(len(system.layout.variables))
    if not worse.any():
        return []
    chosen: Sequence[int] = np.unique(
        np.linspace(0, len(episodes) - 1, _CHECKED).astype(int)
    ).tolist()
    with one_thread():
        for own in diagnoses(system, replace(episodes.select(chosen), warnings=())):
            counts[own.leading] += 1
    roots = (counts > 0) & (counts >= _AGREEING * counts.max())
    marked = np.pad(worse, (0, len(names) - len(worse)))
    ancestors = ancestry(system)
    roots &= marked | (ancestors & marked).any(axis=1)
    return np.array(names)[roots | (marked & ~ancestors[roots].any(axis=0))].tolist()


def changed_warning(changed: Sequence[str]) -> tuple[str, ...]:
    said = (
        f"The mechanism of {listing(changed)} has changed: it fits these recordings clearly worse "
        "than the held-out ones. `elsewise why` says when. Fit again, or fine-tune with `init`."
    )
    return (said,) * bool(changed)
