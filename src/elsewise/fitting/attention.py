"""The family of sparse attention, which learns hidden parameters and context."""

from dataclasses import replace

import numpy as np

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.hidden import HiddenSummary, hidden_flag, hidden_names, require_attendable
from elsewise.core.settings import Settings
from elsewise.core.system import System
from elsewise.dynamics.attention.model import SparseAttention
from elsewise.dynamics.attention.objects import parse_objects
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.graph.knowledge import Knowledge
from elsewise.inference.variational.edges import attention_graph, describe_causes
from elsewise.inference.variational.estimator import VariationalEstimator
from elsewise.inference.variational.fitting import LearnedCauses, learn_causes, tune_causes
from elsewise.inference.variational.tokens import LatentProblem
from elsewise.training.devices import without_denormals
from elsewise.training.loop import Trainer
from elsewise.training.windows import Windows

_LEAST_LENGTH, _LEAST_ROWS = 10, 400
# A fifth of the episodes is held out, so there must be five.
_LEAST_EPISODES, _LEAST_EACH = 5, 2
# Under a cap, mechanisms keep the rest of the time: they may be the ones to answer.
_SHARE = 0.7


def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    settings, series = problem.settings, problem.series
    knowledge = Knowledge.parse(problem.episodes.layout, settings.forbid, settings.require)
    alone = problem.families == ["attention"]
    learned = _learn(problem, knowledge, trainer if alone else trainer.sooner(_SHARE))
    estimator, base = learned.estimator, learned.estimator.base
    dynamics = SparseAttention(base, estimator.heads)
    trainer.progress("local graphs", 0, 1)
    posterior = estimator.infer(series, problem.episodes.bounds)
    held_out = Windows.of(series, base.max_lag, problem.held)
    graph = attention_graph(dynamics, posterior, held_out, knowledge, settings.false_discovery_rate)
    hidden = HiddenSummary(
        estimator="variational",
        causes=describe_causes(dynamics, posterior),
        n_parameters=estimator.prior.n_parameters,
        persistence=estimator.prior.persistence,
        stride=estimator.drift.stride if estimator.drift else 1,
        objects=tuple(map(tuple, learned.objects)),
        prefiltered=estimator.prefiltered,
    )
    rival = SparseAttention(base, learned.rival)
    system = System(
        problem.observation,
        graph,
        problem.controls,
        dynamics,
        rival,
        estimator=estimator,
        hidden=hidden,
    )
    return FamilyFit("attention", system, problem.max_lag, ("sparse attention",))


@without_denormals()
def _learn(problem: Problem, knowledge: Knowledge, trainer: Trainer) -> LearnedCauses:
    settings, series = problem.settings, problem.series
    objects = parse_objects(settings.objects, problem.episodes.layout, series.scaling)
    task = LatentProblem(series, problem.episodes.bounds, problem.held, knowledge, objects)
    if problem.init is None:
        wanted = settings.parameters, settings.context
        return learn_causes(task, *wanted, problem.graph, problem.max_lag, trainer)
    kept = problem.init.system(hidden=True)
    assert kept.hidden is not None and isinstance(kept.estimator, VariationalEstimator)
    return tune_causes(replace(task, objects=kept.hidden.objects), kept.estimator, trainer)


def check_recordings(episodes: Episodes, series: Series, settings: Settings) -> None:
    """Refuse, before any long work, recordings that cannot show the hidden causes asked for."""
    layout, flag = episodes.layout, hidden_flag(settings)
    require_attendable(settings, len(layout.variables))
    ours = hidden_names(settings.parameters, settings.context)
    if taken := [name for name in layout.variables if name.casefold() in ours]:
        raise ElsewiseError(f"Hidden causes get the names {listing(taken)}. Rename those columns.")
    parse_objects(settings.objects, layout, series.scaling)
    long = np.maximum.reduceat(series.run_lengths, episodes.bounds[:-1]) >= _LEAST_LENGTH
    needed = max(_LEAST_EPISODES, _LEAST_EACH * settings.parameters) if settings.parameters else 1
    if long.sum() < needed:
        remedy = "Record more or longer episodes" + (
            ", or use `context` for what changes within one." if settings.parameters else "."
        )
        raise ElsewiseError(
            f"{flag} needs at least {counted(needed, 'episode')} of {_LEAST_LENGTH} or more "
            f"complete rows in a row, and these recordings have {long.sum()}. {remedy}"
        )
    if (rows := len(series.rows_after(1))) < _LEAST_ROWS:
        raise ElsewiseError(
            f"{flag} needs at least {_LEAST_ROWS} rows that follow a complete one, and these "
            f"recordings have {rows}. Record more or longer episodes."
        )
