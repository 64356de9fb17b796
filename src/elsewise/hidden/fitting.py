"""Learns hidden causes: a dense fit, the sparsest axes, pruning, and then the context's own law."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from elsewise.core.graph import Graph
from elsewise.dynamics.attention.frame import Objects
from elsewise.dynamics.attention.heads import Heads
from elsewise.dynamics.attention.weights import Weights
from elsewise.hidden import axes
from elsewise.hidden.drift import DriftStage, choose_stride, new_drift
from elsewise.hidden.inference import Encoder, Inference
from elsewise.hidden.material import Material, Prior
from elsewise.hidden.pruning import LEAST_PRICE, PruningStage, block_surprise
from elsewise.hidden.stages import DenseStage, TuningStage
from elsewise.hidden.tokens import Task, Trials
from elsewise.training.loop import Trainer

# The dense stage's steps: one for this many rows, within bounds. The others' are shares of them.
_ROWS_PER_STEP, STEPS = 10, (1200, 2500)
_TRIAL_SHARE, _PRUNING_SHARES, _DRIFT_SHARE = 0.14, (0.4, 0.35, 0.2), 0.1
# With no room to spare, a strong parameter often takes two places and a weak one none.
_SPARE = 2
_FIRST_PERSISTENCE = 0.95


@dataclass(frozen=True, eq=False)
class Learned:
    encoder: Encoder
    # The heads before the last stage. How far an answer moved since shows the luck of training.
    earlier: Heads
    objects: Objects


def learn_causes(
    task: Task, n_parameters: int, n_context: int, graph: Graph, reach: int, trainer: Trainer
) -> Learned:
    """`graph` and `reach` are those found without hidden causes, and only suggest lags."""
    steps, rng = _steps(task), np.random.default_rng(trainer.seed)
    prior = Prior(n_parameters + _SPARE * (not n_context), _FIRST_PERSISTENCE)
    task = Trials(prior, n_context, int(_TRIAL_SHARE * steps), trainer).choose(task, graph, reach)
    material = task.material()
    frame, dense_steps = material.frame, steps
    if n_parameters and n_context:
        prior = prior._replace(n_parameters=n_parameters + n_context + _SPARE)
        weights, dense_steps = task.weights(frame, prior.n_parameters, 0, trainer.seed), steps // 2
        DenseStage("steady causes", dense_steps, weights, material, prior).run(trainer)
        prior = axes.set_adrift(weights, material, prior, n_parameters, n_context)
    else:
        weights = task.weights(frame, prior.n_parameters, n_context, trainer.seed)
    prior = DenseStage("hidden causes", dense_steps, weights, material, prior).run(trainer)

    bound = block_surprise(material, weights.heads(), prior)
    required = torch.as_tensor(task.knowledge.required)[frame.cause][:, frame.free].T
    weights.hint_gates()
    price = LEAST_PRICE
    for done, share in enumerate(_PRUNING_SHARES):
        trainer.progress("choosing axes", done, len(_PRUNING_SHARES))
        # After the first round, every cause that is left has shown its worth.
        prior = axes.turn(weights, material, prior, 1e-3 if done else axes.LEAST_KNOWN, rng)
        if done:
            axes.pin(weights, material, prior)
        earlier = weights.heads().detached()
        name = f"pruning {done + 1}"
        stage = PruningStage(
            name, int(share * steps), weights, material, prior, bound, required, price
        )
        prior, kept = axes.keep_useful(weights, material, stage.run(trainer), n_parameters)
        price = stage.price
    encoder = _with_drift(weights, material, prior, task, trainer)
    return Learned(encoder, earlier.with_causes(kept), task.objects)


def tune_causes(task: Task, encoder: Encoder, trainer: Trainer) -> Learned:
    """Fine-tune on other recordings. Edges, gates and the causes' meaning are kept."""
    material, weights = task.material(encoder.frame), Weights.of(encoder.heads)
    steps = int(_PRUNING_SHARES[0] * _steps(task))
    prior = TuningStage("hidden causes", steps, weights, material, encoder.prior).run(trainer)
    axes.realign(weights, material, prior, encoder.heads)
    return Learned(
        _with_drift(weights, material, prior, task, trainer), encoder.heads, task.objects
    )


def _with_drift(
    weights: Weights, material: Material, prior: Prior, task: Task, trainer: Trainer
) -> Encoder:
    heads = weights.heads().detached()
    encoder = Encoder(material.frame, heads, prior, None)
    if not (n_context := heads.index.shape[1] - prior.n_parameters):
        return encoder
    inference = Inference(encoder, task.series, task.bounds)
    track, usable = inference.track, inference.transitions.usable
    stride = choose_stride(track.precision[-1] / usable.sum(), prior.persistence)
    drift = new_drift(n_context, prior.persistence, stride, trainer.seed)
    rows = np.column_stack([np.arange(len(usable)), inference.spans[inference.episode]])
    training, held_out = rows[usable & ~task.held], rows[usable & task.held]
    trainer.train(DriftStage(drift, track, training, held_out, int(_DRIFT_SHARE * _steps(task))))
    return replace(encoder, drift=drift.requires_grad_(False))


def _steps(task: Task) -> int:
    return int(np.clip(len(task.series.rows_after(1)) // _ROWS_PER_STEP, *STEPS))
