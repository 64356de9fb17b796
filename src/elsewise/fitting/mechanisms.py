"""The family of mechanisms: one for each state, which reads only its parents."""

from dataclasses import replace

import numpy as np

from elsewise.core.graph import Graph, Kind
from elsewise.core.system import System
from elsewise.dynamics.mechanisms.fitting import Candidate, MechanismFit, with_variants
from elsewise.dynamics.mechanisms.jacobian_screening import screen_edges
from elsewise.dynamics.mechanisms.model import Mechanisms
from elsewise.dynamics.mechanisms.starts import closed_form_starts
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.inference.smoothing import Smoother
from elsewise.training.loop import Trainer
from elsewise.training.windows import Split, Windows


def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    split, seed = Split.of(problem.series, problem.max_lag, problem.held), trainer.seed
    graph, starts = _starts(problem, split, trainer)
    search = MechanismFit(starts, split, trainer)
    if problem.trains:
        search.learn()
    best = search.best
    dynamics = with_variants(search.on_all_rows(best), split.everything, seed)
    single_step = None
    if best.on_free_runs and any(control.reacts for control in problem.controls):
        first = replace(search.first, on_free_runs=False)
        if problem.init and isinstance(kept := problem.init.system().single_step, Mechanisms):
            first = Candidate(kept)
        single_step = with_variants(search.on_all_rows(first), split.everything, seed)
    graph = _as_used(graph, single_step or dynamics, split.everything)
    graph = replace(graph, used=graph.used | dynamics.reads() | best.mechanisms.reads())
    rival = with_variants(best.mechanisms, split.training, seed)
    # One question goes to all of them.
    warmup = max(own.warmup for own in (dynamics, rival, single_step) if own is not None)
    system = System(
        problem.observation,
        graph,
        problem.controls,
        replace(dynamics, warmup=warmup),
        replace(rival, warmup=warmup),
        refitted=True,
        single_step=single_step and replace(single_step, warmup=warmup),
    )
    if problem.examined:
        system = replace(system, estimator=Smoother(problem.examined.sensors, trusting=True))
        if problem.examined.misleading and problem.tests:
            # The search's graph stands, with what the networks have added to the regressions'.
            added = graph.selected & ~problem.select(problem.tests).graph.selected
            system = replace(
                system, graph=replace(problem.graph.with_pairs(added, graph), used=graph.used)
            )
    parts = tuple(dynamics.parts())
    return FamilyFit(
        "mechanisms", system, problem.max_lag, parts, search.horizon, best.on_free_runs
    )


def _starts(problem: Problem, split: Split, trainer: Trainer) -> tuple[Graph, list[Candidate]]:
    """Return the final graph, and what training may start from."""
    if problem.init is not None:
        mechanisms = problem.init.system().dynamics
        assert isinstance(mechanisms, Mechanisms)
        return problem.graph, [Candidate(mechanisms, problem.init.dynamics.on_free_runs)]
    assert problem.tests is not None
    tests = problem.tests
    if problem.trains:
        tests = screen_edges(tests, problem.select(tests), split, trainer)
    starts = closed_form_starts(split, tests, selection := problem.select(tests), trainer)
    return selection.graph, [Candidate(start.mechanisms, start=start) for start in starts]


def _as_used(graph: Graph, mechanisms: Mechanisms, windows: Windows) -> Graph:
    """Mark the edges that the mechanisms read, and size the lagged ones by their Jacobians."""
    n_states, used = mechanisms.scaling.n_states, mechanisms.reads()
    history, future = windows.evenly(1, 500)
    influence = mechanisms.influence(
        mechanisms.start(history), history[:, -1, :n_states], future[:, 0, n_states:]
    )
    size = influence.square().mean(dim=0).sqrt().numpy()
    of_states = np.arange(len(used))[:, None] < n_states
    linked = mechanisms.links.numpy() != 0
    unfollowed = ((graph.kind == Kind.SAME_STEP) & graph.selected)[:n_states] & ~linked
    return replace(
        graph,
        used=used,
        strength=np.where(used & ~(of_states & (graph.lag == 0)), size, graph.strength),
        correlated=graph.correlated | unfollowed | unfollowed.T,
    )
