"""One episode's root causes: the changed mechanisms that no earlier one accounts for."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from elsewise.diagnosis.evidence import NEVER, Evidence
from elsewise.diagnosis.kinds import Kind, kind_of, without_sensor
from elsewise.diagnosis.residuals import Cells
from elsewise.diagnosis.shares import Effects, Replay

# The roots whose kind is tested, and the rows that are replayed.
_EXAMINED, _REPLAYED = 6, 2000
# Residuals that go together this closely in normal runs share a fault too.
_TOGETHER = 0.3
# What is left of the evidence of one that does, so that a cluster crowds out no other root.
_SHARED = 0.5
# A root accounts for a mechanism if it leaves no more than this share of its deviate.
_LEFT, _LEADING = 0.3, 0.3
_AT_ONCE = 5
_LEAST_RELEVANCE = 0.02
# In a long run noise comes near the threshold, so evidence below it falls with this power.
_FAINT = 4
# With a target, a change in what never varied counts as this many thresholds.
_BESIDE_TARGET, _TIE = 5, 0.01


Marks = Bool[np.ndarray, " variable"]


class Root(NamedTuple):
    onset: int
    kind: Kind


@dataclass(frozen=True, eq=False)
class Diagnosis:
    evidence: Evidence
    # The variable whose deviation was asked about.
    asked: int | None = None

    @cached_property
    def _alarmed(self) -> np.ndarray:
        return self.evidence.deviates.max(axis=0) > self.evidence.threshold

    @cached_property
    def _relevance(self) -> Float[np.ndarray, " variable"]:
        """How far each one's course goes with the target's, which needs no edge between them."""
        values = self.evidence.readings.filled[:, : len(self._alarmed)]
        if self.asked is None:
            return np.ones(values.shape[1])
        target = abs(values[:, self.asked] - values[0, self.asked])
        # If the target was off from the first row on, nothing shows what came with it.
        if abs(values[0, self.asked]) > 2 * target.max():
            return np.ones(values.shape[1])
        centred = values - values.mean(axis=0)
        sizes = np.linalg.norm(centred, axis=0) + 1e-12
        together = (centred[:, self.asked] @ centred / sizes / sizes[self.asked]) ** 2
        # What was already off while the target was still sound has not done this.
        early = (self.evidence.excess[0] - self.evidence.excess[0, self.asked]).clip(0)
        return together / (1 + early)

    @cached_property
    def _strength(self) -> Float[np.ndarray, " variable"]:
        evidence = self.evidence
        never = NEVER if self.asked is None else _BESIDE_TARGET * evidence.threshold
        # Of what never varied, the largest change for its size is the least diluted.
        sized = never * (1 + _TIE * evidence.relative_change)
        deviates = np.where(evidence.deviates < NEVER, evidence.deviates, sized)
        return evidence.scores(deviates * self._relevance.clip(_LEAST_RELEVANCE))

    @cached_property
    def roots(self) -> dict[int, Root]:
        """In the order of their evidence."""
        evidence, roots, waiting = self.evidence, dict[int, Root](), self._alarmed.copy()
        for variable in np.argsort(-self._strength, kind="stable").tolist():
            if not waiting[variable]:
                continue
            waiting[variable], onset = False, evidence.onset(variable)
            is_state = variable < evidence.readings.system.scaling.n_states
            roots[variable] = root = Root(onset, "process" if is_state else "controller")
            # Any of the first signals to move may be the cause, but a later event is told once.
            if onset > min([next(iter(roots.values())).onset, *self.newcomers.values()]):
                waiting &= ~self._twins(variable)
            if len(roots) > _EXAMINED:
                continue
            if kind_of(evidence, variable, onset) == "sensor":
                others = self._alarmed & (np.arange(len(waiting)) != variable)
                left = self._left(variable, Root(onset, "sensor"), others)
                # A sensor moves nothing else at once, and a process does.
                if not any(
                    abs(evidence.onset(k) - onset) <= _AT_ONCE
                    for k in np.flatnonzero(left).tolist()
                ):
                    roots[variable] = root = Root(onset, "sensor")
            waiting = self._left(variable, root, waiting)
        return roots

    def _twins(self, variable: int) -> Marks:
        """Of what never varied, those that are off in the same rows, as a flag's inverse is."""
        off = self.evidence.deviates >= NEVER
        return np.asarray(off[:, variable].any() & (off == off[:, [variable]]).all(axis=0))

    def _left(self, variable: int, root: Root, suspects: Marks) -> Marks:
        """Return the suspects that a root does not account for."""
        evidence, left = self.evidence, suspects.copy()
        if not suspects.any():
            return left
        rest = self._without(variable, root)
        moved = (abs(rest - evidence.raw) > 1e-9).any(axis=0) & ~evidence.interlocks.any(axis=0)
        others = np.flatnonzero(suspects & moved)
        if len(others):
            least = np.maximum(evidence.threshold, _LEFT * evidence.deviates[:, others].max(axis=0))
            left[others] = evidence.deviates_of(rest[:, others], others).max(axis=0) > least
        return left

    @property
    def leading(self) -> list[int]:
        """The roots whose evidence is near the best one's."""
        best = max((self._strength[k] for k in self.roots), default=0)
        return [k for k in self.roots if self._strength[k] >= _LEADING * best]

    def _without(self, variable: int, root: Root) -> Cells:
        """Return the residuals without what a root's fault adds to other mechanisms' directly."""
        evidence = self.evidence
        if root.kind == "sensor":
            return self._unsensed(variable, root)
        sizes = np.nan_to_num(evidence.norm.spread[0, 0], posinf=0)
        together = evidence.norm.correlation[variable]
        slopes = together * (abs(together) > _TOGETHER) * sizes
        return evidence.raw - evidence.whitened(evidence.raw)[:, [variable]] * slopes

    def _unsensed(self, variable: int, root: Root) -> Cells:
        steps = min(len(self.evidence.raw) - max(root.onset, 1), _REPLAYED)
        return (
            without_sensor(self.evidence, variable, root.onset, steps)
            if steps
            else self.evidence.raw
        )

    @cached_property
    def scores(self) -> Float[np.ndarray, " variable"]:
        """What shares a root's fault within the row stays a suspect, since either may be first."""
        evidence, strength = self.evidence, self._strength
        threshold, places = evidence.threshold, np.arange(len(strength))
        changed = [k for k, own in self.roots.items() if own.kind != "sensor"]
        sharing = (abs(evidence.norm.correlation[changed]) > _TOGETHER).any(axis=0)
        rooted = np.isin(places, [*self.roots])
        suspect = rooted | (self._alarmed & sharing)
        strength = strength * np.where(suspect & ~rooted, _SHARED, 1)
        peaks = evidence.deviates.max(axis=0) / threshold
        if self.asked is not None:
            # A faint change that moved the target matters more than a clear one that did not.
            shares = np.nan_to_num(abs(self.effects.shares)).clip(max=1) if self.effects else 0
            strength = strength * np.maximum(1, shares / self._relevance.clip(_LEAST_RELEVANCE))
            weights = np.where(self._alarmed, _LEAST_RELEVANCE, peaks**_FAINT)
            return np.where(suspect, 1, weights) * strength
        others = np.where(self._alarmed, 1 - 0.1 / (1 + strength), 0.9 * peaks)
        return np.where(suspect, threshold + strength, threshold * others)

    @property
    def likeliest(self) -> int | None:
        return max(self.roots, key=lambda root: self.scores[root], default=None)

    @cached_property
    def newcomers(self) -> dict[str, int]:
        """The row in which each signal first moved that never did in the fitted log of changes."""
        readings, start, found = self.evidence.readings, max(self.evidence.start, 1), {}
        layout, episode = readings.system.layout, readings.episodes
        for k in range(len(layout.columns), len(episode.layout.columns)):
            values = episode.values[start - 1 :, k]
            if (moved := np.isfinite(values[1:]) & (values[1:] != values[:-1])).any():
                found[episode.layout.columns[k].name] = start + int(moved.argmax())
        return dict(sorted(found.items(), key=lambda own: own[1]))

    @cached_property
    def forerunner(self) -> str | None:
        """A newcomer has no mechanism to judge it by, so it is a root only if it came first."""
        name = next(iter(self.newcomers), None)
        rival = np.inf if self.likeliest is None else self.roots[self.likeliest].onset
        return name if name is not None and self.newcomers[name] < rival else None

    @property
    def top_score(self) -> float:
        """A forerunner is a change in what never varied, and ahead of all else."""
        return float(self.scores.max()) + NEVER * (self.forerunner is not None)

    @cached_property
    def first(self) -> int:
        """The row from which the run is replayed."""
        return max(min((own.onset for own in self.roots.values()), default=self.evidence.start), 1)

    @cached_property
    def target(self) -> int | None:
        """Unless one was asked about, the variable that the first root moved most."""
        if self.asked is not None or not (self.roots and self._replay):
            return self.asked
        return self._replay.most_moved(next(iter(self.roots)))

    @cached_property
    def effects(self) -> Effects | None:
        return (
            self._replay.effects(self.target) if self.target is not None and self._replay else None
        )

    @cached_property
    def _replay(self) -> Replay | None:
        evidence, readings = self.evidence, self.evidence.readings
        rows = slice(self.first, self.first + _REPLAYED)
        if not (steps := len(evidence.raw[rows])):
            return None
        noise = np.nan_to_num(readings.since(self.first, steps))
        sensors = {
            k: np.nan_to_num(evidence.raw - self._unsensed(k, root))[rows]
            for k, root in self.roots.items()
            if root.kind == "sensor"
        }
        own = noise - sum(sensors.values())
        for k, root in self.roots.items():
            if root.kind == "controller" and np.isnan(evidence.raw[:, k]).all():
                # What is set from outside is restored to its recorded range.
                own[:, k] = (evidence.excess[:, k] * np.sign(readings.filled[:, k]))[rows]
        return Replay(readings, self.first, noise, own, sensors)
