"""The family of sparse equations, which the search for the sensors' model has already found."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from elsewise.core.graph import Graph
from elsewise.core.system import System
from elsewise.dynamics.equations import Equations
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.fitting.sensors import Examination
from elsewise.inference.smoothing import Smoother
from elsewise.recordings import read_like
from elsewise.recordings.sampling import batches
from elsewise.statespace.faults import Fault
from elsewise.statespace.identification import tuned
from elsewise.statespace.polishing import stepped, totals, variants_of
from elsewise.statespace.sensors import Raw, Sensors, as_log
from elsewise.training.loop import Trainer
from elsewise.training.process_group import process_group

HORIZON = 64
# In deviance for each row that was kept.
_ASTRAY = 0.05


def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    examined = problem.examined
    assert examined is not None
    sensors, share = _on_all_rows(examined)
    dynamics = Equations(
        sensors, variants_of(sensors.model, examined.identified, share, trainer.seed)
    )
    rival = _blind(examined, ~problem.held[examined.readings.rows], trainer.seed)
    system = System(
        problem.observation,
        graph_of(problem),
        problem.controls,
        dynamics,
        rival,
        refitted=True,
        estimator=Smoother(sensors),
        rival_estimator=Smoother(rival.sensors),
    )
    return FamilyFit("equations", system, dynamics.history, tuple(dynamics.parts()), HORIZON)


def graph_of(problem: Problem) -> Graph:
    """Return the problem's graph, in which the edges of the equations are the used ones."""
    assert problem.examined is not None
    used = problem.examined.identified.graph.used
    return problem.graph if problem.init else replace(problem.graph, used=used)


def _blind(examined: Examination, training: np.ndarray, seed: int) -> Equations:
    """Fit the same form without the held-out rows."""
    sensors, found, rows = examined.sensors, examined.identified, examined.readings.rows[training]
    faults = examined.faults[rows]
    spikes = faults == Fault.SPIKE
    log = as_log(examined.raw.take(rows), (faults > 0) & ~spikes, sensors.scaling, sensors.habits)
    blind = tuned(sensors.model, found.switches, found.vocabulary, log, spikes, sensors.tolerance)
    terms = variants_of(blind.model, blind, 1, seed, doubting=False)
    return Equations(replace(sensors, model=blind.model), terms)


def _on_all_rows(examined: Examination) -> tuple[Sensors, float]:
    """Return the model of every row, and the share of them that was searched."""
    sensors, raw, optimum = examined.sensors, examined.raw, examined.identified.optimum
    episodes = examined.readings.episodes
    if optimum is None or (len(examined.readings.rows) == len(raw.age) and not episodes.sampled):
        return sensors, 1.0
    members, count = process_group(), len(optimum.quadratic.score)

    def chunks(raw: Raw) -> Iterator[Raw]:
        return (raw.take(np.arange(own.start, own.stop)) for own in sensors.chunks(len(raw.age)))

    def summed(sensors: Sensors, parts: Iterable[Raw]) -> np.ndarray:
        return members.total(totals(sensors, parts, count))

    def own(parts: Iterator[Any]) -> Iterator[Any]:
        return islice(parts, members.rank, None, members.size)

    before = every = summed(sensors, own(chunks(raw)))
    # A batch knows neither its run's first levels nor, without a time column, the clock.
    lost = sensors.baseline.rest or (sensors.timed and not sensors.clock.timed)
    # More rows do not mend a form that lacks something.
    if episodes.sampled and not (lost or examined.incomplete):
        layout = episodes.layout
        streamed = (
            read_like(layout, part)
            for part in own(batches(episodes.sampled, layout.spelling.encoding))
        )
        every = summed(
            sensors, (part for batch in streamed for part in chunks(sensors.read(batch)))
        )
    moved = replace(sensors, model=stepped(optimum, every))
    # Rows unlike the searched ones may lead the step astray.
    if summed(moved, own(chunks(raw)))[1] > before[1] + _ASTRAY * before[0] * (every is not before):
        return sensors, 1.0
    return moved, len(examined.readings.rows) / every[0]
