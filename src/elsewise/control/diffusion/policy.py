"""A planner's fitted parts, and how they are learned."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from elsewise.control.context.filter import ContextBelief, ContextFilter, learn_filter
from elsewise.control.diffusion.network import PlanNetworks
from elsewise.control.diffusion.stages import CriticStage, PlannerBatches, PlanStage
from elsewise.control.logs import PlannerLogs
from elsewise.control.scaling import PlannerScaling
from elsewise.control.settings import Interface, PlannerSettings, PlannerTraining
from elsewise.core.episodes import Episodes, Layout
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import frozen
from elsewise.training.soap import LayerSoap

# From few episodes, a context that the states mostly foretell is the task's phase, or a speed
# that gives the last action away. A policy that leans on it copies itself.
_FEW_EPISODES, _FORETOLD = 40, 0.45
_NEIGHBOURS, _COMPARED = 10, 4000


@dataclass(frozen=True, eq=False)
class DiffusionPolicy:
    networks: PlanNetworks
    context_filter: ContextFilter | None
    target_value: float


def learn_policy(
    episodes: Episodes, interface: Interface, settings: PlannerSettings, trainer: Trainer
) -> tuple[DiffusionPolicy, PlannerTraining]:
    units = PlannerScaling(interface)
    logs = PlannerLogs.of(episodes, units, settings, trainer.device)
    batches = _with_context(logs, trainer.sooner(0.35))
    if settings.fallback and len(episodes) < _FEW_EPISODES and _foretold(batches) > _FORETOLD:
        settings = settings.model_copy(update={"context": 0, "mode": settings.fallback})
        batches = _with_context(replace(logs, settings=settings), trainer)
    n_context, context_filter = batches.prior.mean.shape[1], batches.context_filter
    networks = new_networks(settings, units, n_context, episodes.layout).to(trainer.device)
    plans, target_value = PlanStage(networks, batches), 0.5
    if settings.target_quantile:
        trainer.onward().sooner(0.15).train(CriticStage(networks, batches), LayerSoap)
        quantiles = plans.return_quantiles(*batches.draw(False, 10_000, np.random.default_rng(0)))
        target_value = float(quantiles.quantile(settings.target_quantile))
    trainer.onward().train(plans, LayerSoap)
    rewarded = interface.reward is not None
    training = PlannerTraining(
        episodes=len(episodes),
        rows=len(episodes.values),
        mean_return=np.nansum(episodes.values[:, -1]) / len(episodes) if rewarded else None,
        longest=np.diff(episodes.bounds).max(),
        context=n_context,
        target_value=target_value,
        action_error=plans.action_error(),
    )
    if context_filter:
        context_filter = replace(
            context_filter,
            likelihood=frozen(context_filter.likelihood),
            axes=context_filter.axes.cpu(),
        )
    return DiffusionPolicy(frozen(networks), context_filter, target_value), training


def _with_context(logs: PlannerLogs, trainer: Trainer) -> PlannerBatches:
    settings, device = logs.settings, trainer.device
    # Candidates are ranked by the rewards that the response expects.
    if not settings.context and settings.candidates == 1:
        return PlannerBatches(
            logs, ContextBelief(*torch.zeros(2, len(logs.ahead), 0, device=device)), None
        )
    sizes = settings.context, likelihood_units(settings), settings.steps
    context_filter = learn_filter(logs.steps, logs.ahead > 0, logs.runs, logs.held, *sizes, trainer)
    trainer.progress("inferring the context", 0, 1)
    before = np.column_stack([logs.runs[:, 0], np.arange(len(logs.runs))])
    prior = context_filter.prior(context_filter.track(logs.steps, logs.ahead > 0), before)
    return PlannerBatches(logs, ContextBelief(*(part.to(device) for part in prior)), context_filter)


def _foretold(batches: PlannerBatches) -> float:
    """Return the share of the held-out context's variance that rows with like states give."""
    features, context = batches.logs.steps.features, batches.prior.mean
    if not context.shape[1]:
        return 0.0
    known, held = (rows[:: -(-len(rows) // _COMPARED)] for rows in batches.logs.rows)
    apart = torch.cdist(features[held], features[known])
    nearest = apart.topk(min(_NEIGHBOURS, len(known)), largest=False).indices
    left = (context[known][nearest].mean(dim=1) - context[held]).square().mean(dim=0).sum()
    return float(1 - left / context[held].var(dim=0).sum())


def likelihood_units(settings: PlannerSettings) -> int:
    return 2 * settings.units // 3


def new_networks(
    settings: PlannerSettings, units: PlannerScaling, n_context: int, layout: Layout
) -> PlanNetworks:
    with seeded(settings.seed):
        return PlanNetworks(
            settings, units, n_context, list(map(layout.states.index, settings.goal))
        )
