"""A planner's fitted parts, and how they are learned."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from elsewise.control.context.filter import ContextBelief, ContextFilter, learn_filter
from elsewise.control.diffusion.network import PlanNetworks, Situation
from elsewise.control.diffusion.stages import CriticStage, PlannerBatches, PlanStage
from elsewise.control.logs import PlannerLogs
from elsewise.control.merits import choose_merit
from elsewise.control.roadmap import Roadmap, learn_roadmap
from elsewise.control.scaling import PlannerScaling
from elsewise.control.settings import Interface, Merit, PlannerSettings, PlannerTraining
from elsewise.control.values import progress
from elsewise.core.episodes import Episodes, Layout
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import frozen
from elsewise.training.soap import LayerSoap

# From few episodes, a context that the states mostly foretell is the task's phase, or a speed
# that gives the last action away. A policy that leans on it copies itself.
_FEW_EPISODES, _FORETOLD = 40, 0.45
# Logs mostly stay where they are at rest. Asked for more than any did, a plan gets going.
_GUIDANCE = 0.2
_NEIGHBOURS, _COMPARED = 10, 4000


@dataclass(frozen=True, eq=False)
class DiffusionPolicy:
    networks: PlanNetworks
    context_filter: ContextFilter | None
    target_value: float
    roadmap: Roadmap | None = None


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
    settings = settings.model_copy(update={"glimpses": settings.refine and n_context > 0})
    networks = new_networks(settings, units, n_context, episodes.layout).to(trainer.device)
    merit = None
    if settings.choosing:
        batches, merit = _with_merit(batches, networks, trainer.onward().sooner(0.2))
        settings = settings.model_copy(update={"target_quantile": 0} if merit == "none" else {})
        networks.settings = settings
    plans, target_value = PlanStage(networks, batches), 0.5
    if settings.target_quantile:
        trainer.onward().sooner(0.15).train(CriticStage(networks, batches), LayerSoap)
        quantiles = plans.return_quantiles(*batches.draw(False, 10_000, np.random.default_rng(0)))
        target_value = float(quantiles.quantile(settings.target_quantile))
        target_value += _GUIDANCE * bool(settings.goal)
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
        merit=merit,
    )
    if context_filter:
        context_filter = replace(
            context_filter,
            likelihood=frozen(context_filter.likelihood),
            axes=context_filter.axes.cpu(),
        )
    roadmap = learn_roadmap(networks, logs) if settings.goal else None
    return DiffusionPolicy(frozen(networks), context_filter, target_value, roadmap), training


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


def _with_merit(
    batches: PlannerBatches, networks: PlanNetworks, trainer: Trainer
) -> tuple[PlannerBatches, Merit]:
    """Put the outcome that is chosen in the place of the logs' returns."""
    logs, rows = batches.logs, np.arange(len(batches.logs.ahead))
    inputs = networks.inputs(Situation(logs.states, batches.prior, logs.history(rows), logs.states))
    outcomes: dict[Merit, torch.Tensor] = {"return": logs.returns}
    if (gains := progress(logs, inputs, trainer)) is not None:
        outcomes["progress"] = gains
    merit = choose_merit(logs, inputs, outcomes, trainer.onward())
    return replace(batches, logs=replace(logs, returns=outcomes.get(merit, logs.returns))), merit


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
