"""Which of a fit's systems answers, and the model that they make together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from elsewise.core.errors import counted
from elsewise.core.hidden import ENOUGH_EPISODES_EACH, HiddenSummary
from elsewise.core.settings import Settings
from elsewise.core.split import FittedRows
from elsewise.fitted.manifest import DynamicsSummary, WorldManifest
from elsewise.fitted.models import FittedWorld, WorldParts
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.fitting.run import Run
from elsewise.statespace.findings import summary_of

# Attention answers unless its held-out error is clearly larger: its what-ifs are the sounder ones.
_TOLERATED = 1.05
_CLEARLY, _LONG_RUN, _ROUNDING = 0.9, 1500, 1e-4
# In standard deviations. Two unrelated runs differ by 1.4.
_ASTRAY = 2.0


def choose(problem: Problem, fits: Sequence[FamilyFit], seen: FittedRows, run: Run) -> FittedWorld:
    plain = _best([own for own in fits if own.system.hidden is None], problem)
    latent = next((own for own in fits if own.system.hidden is not None), None)
    system, episodes = latent.system if latent else None, problem.episodes
    hidden = system.hidden if system else None
    if hidden and system and latent and latent.held_out and plain and plain.held_out:
        ratio = latent.held_out.error_beside(plain.held_out)
        hidden = hidden.model_copy(update={"error_ratio": ratio})
        system = replace(system, hidden=hidden)
        if hidden.in_plant:
            # These causes have paid for their place in the plant.
            plain = None if hidden.causes else plain
        # Attention has no model of the disturbances, which a loop's plant needs.
        elif ratio <= _TOLERATED and not any(own.regulated for own in problem.controls):
            plain = None
    warnings, answering = episodes.warnings + problem.warnings, plain or latent
    graph, count = answering.system.graph if answering else problem.graph, len(problem.graph.lag)
    if hidden and system and hidden.estimator != "confounders":
        graph = graph.with_causes(count, system.graph)
        warnings += _warnings(problem.settings, hidden, len(episodes), run.cut_short)
    else:
        graph = graph.with_causes(count)
    manifest = WorldManifest(
        settings=problem.settings,
        layout=episodes.layout,
        scaling=problem.series.scaling,
        episodes=len(episodes),
        rows=len(episodes.values),
        controls=problem.controls,
        warnings=tuple(dict.fromkeys(warnings + run.pause_if_late())),
        observation=problem.observation.spec,
        dynamics=_summary(answering, run.cut_short) if answering else None,
        hidden=hidden,
        sensors=summary_of(problem.examined.sensors, episodes.layout) if problem.examined else None,
    )
    parts = WorldParts(problem.observation, plain.system if plain else None, system)
    return FittedWorld(manifest, lambda: parts, graph, seen)


def _best(plain: Sequence[FamilyFit], problem: Problem) -> FamilyFit | None:
    """A rival takes readings for states, so where those mislead it must be clearly better."""
    if len(plain) < 2:
        return next(iter(plain), None)
    from elsewise.queries.assessment import free_run_errors
    from elsewise.training.devices import one_thread
    from elsewise.training.windows import Windows

    equations, rival = plain
    assert equations.held_out and rival.held_out and problem.examined
    windows = Windows.of(problem.series, rival.max_lag, problem.held | True)
    windows = replace(windows, history=max(windows.history, equations.max_lag + 1))
    horizon = min(_LONG_RUN, windows.longest())
    looped = rival.family == "autoregression"
    with one_thread():
        one, other = (
            free_run_errors(own.system, problem.episodes, windows, horizon, looped) for own in plain
        )
    far = np.exp(np.log((other + _ROUNDING) / (one + _ROUNDING)).mean())
    if looped:
        return rival if far < _CLEARLY else equations
    ratio = overall(rival.held_out.error_beside(equations.held_out), far, one)
    return rival if ratio < (_CLEARLY if problem.examined.misleading else _TOLERATED) else equations


def overall(near: float, far: float, own: Float[np.ndarray, " state"]) -> float:
    """Join a rival's shares of the errors in short and long runs, given the `own` in long ones.

    Of two models that both leave the data, as a drone's does without its controller, it says
    nothing which goes further.
    """
    return float(np.sqrt(near * (min(far, 1) if np.mean(own**2) > _ASTRAY**2 else far)))


def _summary(fit: FamilyFit, cut_short: bool) -> DynamicsSummary | None:
    if fit.held_out is None:
        return None
    return DynamicsSummary(
        kind=fit.family,
        slots=fit.max_lag + 1,
        warmup=fit.system.dynamics.warmup,
        parts=fit.parts,
        on_free_runs=fit.on_free_runs,
        held_out=fit.held_out,
        outcomes=fit.outcomes,
        cut_short=cut_short,
    )


def _warnings(
    settings: Settings, summary: HiddenSummary, episodes: int, capped: bool
) -> tuple[str, ...]:
    finding = "the time allowed found" if capped else "the recordings need"
    warnings = []
    for kind in "parameters", "context":
        asked, kept = getattr(settings, kind), len(getattr(summary, kind))
        if kind in settings.auto and kept == asked:
            warnings.append(f"`{kind}='auto'` kept all {kept} that it tries. There may be more.")
        elif kind in settings.auto and not kept:
            warnings.append(f"Of `{kind}='auto'`, {finding} none.")
        elif kind not in settings.auto and kept < asked:
            warnings.append(
                f"Of `{kind}={asked}`, {finding} only {kept}: {asked - kept} went "
                f"unused and {'was' if asked - kept == 1 else 'were'} dropped."
            )
    if episodes < (enough := ENOUGH_EPISODES_EACH * len(summary.parameters)):
        warnings.append(
            f"{episodes} episodes are few for {counted(len(summary.parameters), 'parameter')}, "
            f"which may only tell these runs apart. About {enough} are needed to trust them."
        )
    if summary.estimator == "variational" and (ratio := summary.error_ratio or 0) > _TOLERATED:
        warnings.append(
            f"Held-out forecasts are {ratio - 1:.0%} worse with hidden causes than "
            "without, so answers use them only when `do` changes one."
        )
    return tuple(warnings)
