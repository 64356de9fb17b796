"""What only the fitted recordings can give `why` and `equations`: the norm, and the formulas."""

from dataclasses import replace

import numpy as np

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.diagnosis.residuals import Readings
from elsewise.diagnosis.windows import measure_norm
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.problem import Problem
from elsewise.formulas.finding import find_formulas
from elsewise.statespace.faults import Fault
from elsewise.training.devices import one_thread
from elsewise.training.windows import Windows

_MOST_ROWS, _MOST_CELLS = 100_000, 8_000_000


def explained(fitted: FittedWorld, problem: Problem) -> FittedWorld:
    system, episodes = fitted.system(), problem.episodes
    faults = (
        problem.examined.faults if problem.examined else np.zeros(episodes.variables.shape, int)
    )
    rows = min(_MOST_ROWS, _MOST_CELLS // faults.shape[1])
    episodes, faults, held = _head(episodes, rows), faults[:rows], problem.held[:rows]
    with one_thread():
        norm = measure_norm(Readings(system, episodes.without(faults > Fault.HELD)), held)
        norm = replace(norm, spiky=np.array([(faults == Fault.SPIKE).any()]))
        readings = Series.of(episodes.without(faults > Fault.NONE), system.scaling)
        states = readings
        if len(readings.rows_after(system.causal.history - 1)) < 0.5 * len(held):
            # Gaps leave too few rows, so the states' estimates stand in.
            states = system.infer(episodes).states(readings)
        windows = Windows.of(states, fitted.dynamics.slots - 1, held | True)
        formulas = find_formulas(system, readings, windows, held) if len(windows.rows) else []
    own = "plain" if fitted.parts.plain else "latent"
    parts = fitted.parts._replace(**{own: replace(system, norm=norm)})  # type: ignore[arg-type]
    manifest = fitted.manifest.model_copy(update={"formulas": tuple(formulas)})
    return replace(fitted, manifest=manifest, build=lambda: parts)


def _head(episodes: Episodes, rows: int) -> Episodes:
    if len(episodes.values) <= rows:
        return episodes
    whole = episodes.select(range(episodes.episode_of(rows - 1) + 1))
    return replace(
        whole,
        values=whole.values[:rows],
        bounds=whole.bounds.clip(max=rows),
        after_pause=whole.after_pause[:rows],
        times=None if whole.times is None else whole.times[:rows],
    )
