"""Learns hidden causes: a dense fit, the sparsest axes, pruning, and then the context's own law."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from elsewise.core.graph import Graph
from elsewise.dynamics.attention.base import Objects
from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.weights import Weights
from elsewise.inference.variational import axes
from elsewise.inference.variational.drift import DriftStage, choose_stride, new_drift
from elsewise.inference.variational.estimator import VariationalEstimator, VariationalPosterior
from elsewise.inference.variational.pruning import LEAST_PRICE, PruningStage, block_nll
from elsewise.inference.variational.stages import DenseStage, TuningStage
from elsewise.inference.variational.tokens import LatentProblem, Trials
from elsewise.inference.variational.transitions import Prior, TransitionBlocks, some
from elsewise.training.loop import Trainer

# The dense stage's steps: one for this many rows, within bounds. The others' are shares of them.
_ROWS_PER_STEP, STEPS = 10, (1200, 2500)
_TRIAL_SHARE, _PRUNING_SHARES, _DRIFT_SHARE = 0.14, (0.4, 0.35, 0.2), 0.1
# With no room to spare, a strong parameter often takes two places and a weak one none.
_SPARE = 2
_STARTS, _START_SHARE = 5, 0.2
_FIRST_PERSISTENCE = 0.95
# A round that costs each held-out state this many nats has lost a cause. It is begun again.
_FAILED, _JUDGED_ROWS = 0.1, 8000


@dataclass(frozen=True, eq=False)
class LearnedCauses:
    estimator: VariationalEstimator
    # The heads before the last stage. How far an answer moved since shows the luck of training.
    rival: Heads
    objects: Objects


class _Round(NamedTuple):
    """Where pruning stands."""

    weights: Weights
    prior: Prior
    rival: Heads
    price: float
    # The negative ELBO of a held-out row.
    cost: float


def learn_causes(
    task: LatentProblem,
    n_parameters: int,
    n_context: int,
    graph: Graph,
    max_lag: int,
    trainer: Trainer,
) -> LearnedCauses:
    """`graph` and `max_lag` are those found without hidden causes, and only suggest lags."""
    prior, steps = _first_prior(n_parameters, n_context), int(_TRIAL_SHARE * _steps(task))
    task = Trials(prior, n_context, steps, trainer).choose(task, graph, max_lag)
    # The filter's delay would misplace a context, and it smears the collisions of objects.
    task = task if n_context or task.objects else task.denoised()
    data = task.data()
    best = _fit(task, data, n_parameters, n_context, trainer, "")
    kept = best.prior.n_parameters, best.weights.heads().index.shape[1] - best.prior.n_parameters
    if kept[1] and kept != (n_parameters, n_context) and not trainer.out_of_time():
        # Spare causes take up part of a context's course, and dropping them does not give it back.
        best = min(best, _fit(task, data, *kept, trainer, ", fewer"), key=lambda own: own.cost)
    estimator = _with_drift(best.weights, data, best.prior, task, trainer)
    return LearnedCauses(estimator, best.rival, task.objects)


def _first_prior(n_parameters: int, n_context: int) -> Prior:
    return Prior(n_parameters + _SPARE * (not n_context), _FIRST_PERSISTENCE)


def _fit(
    task: LatentProblem,
    data: TransitionBlocks,
    n_parameters: int,
    n_context: int,
    trainer: Trainer,
    label: str,
) -> _Round:
    """Fit at most so many causes densely, and prune them. `label` ends each stage's name."""
    steps, rng = _steps(task), np.random.default_rng(trainer.seed)
    prior = _first_prior(n_parameters, n_context)
    base, dense_steps = data.base, steps
    if n_parameters and n_context:
        prior = prior._replace(n_parameters=n_parameters + n_context + _SPARE)
        weights, dense_steps = task.weights(base, prior.n_parameters, 0, trainer.seed), steps // 2
        DenseStage(f"steady causes{label}", dense_steps, weights, data, prior).run(trainer)
        prior = axes.set_adrift(weights, data, prior, n_parameters, n_context)
    elif data.scarcity and not n_context:
        weights = _best_start(task, data, prior, int(_START_SHARE * steps), trainer)
    else:
        weights = task.weights(base, prior.n_parameters, n_context, trainer.seed)
    prior = DenseStage(f"hidden causes{label}", dense_steps, weights, data, prior).run(trainer)

    bound = block_nll(data, weights.heads(), prior)
    required = torch.as_tensor(task.knowledge.required)[base.cause][:, base.free].T
    weights.hint_gates()
    judged = some(data.held_out, _JUDGED_ROWS)

    def prune(last: _Round, done: int, again: bool) -> _Round:
        weights, name = deepcopy(last.weights), f"pruning {done + 1}{' again' * again}{label}"
        # After the first round, every cause that is left has shown its worth.
        prior = axes.turn(weights, data, last.prior, 1e-3 if done else axes.LEAST_KNOWN, rng)
        if done and not again:
            axes.pin(weights, data, prior)
        rival, count = weights.heads().detached(), int(_PRUNING_SHARES[done] * steps)
        price = LEAST_PRICE if again else last.price
        stage = PruningStage(name, count, weights, data, prior, bound, required, price)
        prior, kept = axes.keep_useful(weights, data, stage.run(trainer), n_parameters)
        cost = data.cost(weights.heads(), prior, judged)
        return _Round(weights, prior, rival.with_causes(kept), stage.price, cost)

    heads = weights.heads().detached()
    last = _Round(weights, prior, heads, LEAST_PRICE, data.cost(heads, prior, judged))
    for done in range(len(_PRUNING_SHARES)):
        trainer.progress("choosing axes", done, len(_PRUNING_SHARES))
        tries, failed = [prune(last, done, False)], last.cost + _FAILED * len(base.free)
        if tries[0].cost > failed and not trainer.out_of_time():
            tries.append(prune(last, done, True))
        best = min(tries, key=lambda own: own.cost)
        last = last if done and best.cost > failed else best
    return last


def _best_start(
    task: LatentProblem, data: TransitionBlocks, prior: Prior, steps: int, trainer: Trainer
) -> Weights:
    """From few rows, a start often takes a rare force for noise, and held-out rows soon show it."""
    starts, costs = [], []
    for number in range(_STARTS):
        seed = _STARTS * trainer.seed + number
        starts.append(task.weights(data.base, prior.n_parameters, 0, seed))
        stage = DenseStage(f"start {number + 1}", steps, starts[-1], data, prior)
        stage.run(trainer)
        costs.append(float(stage.validate()))
        if trainer.out_of_time():
            break
    return starts[int(np.argmin(np.nan_to_num(costs, nan=np.inf)))]


def tune_causes(
    task: LatentProblem, estimator: VariationalEstimator, trainer: Trainer
) -> LearnedCauses:
    """Fine-tune on other recordings. Edges, gates and the causes' meaning are kept."""
    task = task.filtering() if estimator.prefiltered else task
    data, weights = task.data(estimator.base), Weights.of(estimator.heads)
    steps = int(_PRUNING_SHARES[0] * _steps(task))
    prior = TuningStage("hidden causes", steps, weights, data, estimator.prior).run(trainer)
    axes.realign(weights, data, prior, estimator.heads)
    return LearnedCauses(
        _with_drift(weights, data, prior, task, trainer), estimator.heads, task.objects
    )


def _with_drift(
    weights: Weights, data: TransitionBlocks, prior: Prior, task: LatentProblem, trainer: Trainer
) -> VariationalEstimator:
    heads = weights.heads().detached()
    estimator = VariationalEstimator(data.base, heads, prior, None, task.prefiltered)
    if not (n_context := heads.index.shape[1] - prior.n_parameters):
        return estimator
    posterior = VariationalPosterior(estimator, task.series, task.bounds)
    track, usable = posterior.track, posterior.transitions.usable
    stride = choose_stride(track.precision[-1] / usable.sum(), prior.persistence)
    drift = new_drift(n_context, prior.persistence, stride, trainer.seed)
    rows = np.column_stack([np.arange(len(usable)), posterior.spans[posterior.episode]])
    training, held_out = rows[usable & ~task.held], rows[usable & task.held]
    trainer.train(DriftStage(drift, track, training, held_out, int(_DRIFT_SHARE * _steps(task))))
    return replace(estimator, drift=drift.requires_grad_(False))


def _steps(task: LatentProblem) -> int:
    return int(np.clip(len(task.series.rows_after(1)) // _ROWS_PER_STEP, *STEPS))
