"""A planner's fitted parts: how they are learned, stored and restored."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from elsewise.control.context.filter import ContextBelief, ContextFilter, learn_filter
from elsewise.control.context.likelihood import PERSISTENCE, ContextLikelihood
from elsewise.control.diffusion.network import PlanNetworks
from elsewise.control.diffusion.stages import CriticStage, PlannerBatches, PlanStage
from elsewise.control.logs import PlannerLogs
from elsewise.control.scaling import PlannerScaling
from elsewise.control.settings import Interface, PlannerSettings, PlannerTraining
from elsewise.core.episodes import Episodes, Layout
from elsewise.fitted.manifest import PlannerManifest
from elsewise.inference.variational.drift import new_drift
from elsewise.storage.folder import Arrays
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import load_weights, pack_network
from elsewise.training.soap import LayerSoap


@dataclass(frozen=True, eq=False)
class DiffusionPolicy:
    networks: PlanNetworks
    context_filter: ContextFilter | None
    # The merit that plans are asked for.
    aim: float

    @classmethod
    def restore(cls, manifest: PlannerManifest, arrays: Arrays) -> "DiffusionPolicy":
        settings, units, found = (
            manifest.settings,
            PlannerScaling(manifest.interface),
            manifest.training,
        )
        context_filter = None
        if "context.axes" in arrays:
            with seeded(0):
                response = ContextLikelihood(
                    units.sizes, settings.context, _response_units(settings)
                )
            context_filter = ContextFilter(
                load_weights(response, "response", arrays), torch.tensor(arrays["context.axes"])
            )
            if found.context:
                drift = new_drift(found.context, PERSISTENCE, 1)
                context_filter = replace(context_filter, drift=load_weights(drift, "drift", arrays))
        networks = _new_networks(settings, units, found.context, manifest.layout)
        return cls(load_weights(networks, "planner", arrays), context_filter, found.aim)


def learn_policy(
    episodes: Episodes, interface: Interface, settings: PlannerSettings, trainer: Trainer
) -> tuple[PlannerTraining, Arrays]:
    units = PlannerScaling(interface)
    logs = PlannerLogs.of(episodes, units, settings, trainer.device)
    early = trainer.sooner(0.35)
    batches, later = _with_context(logs, early), trainer.after(early)
    n_context, context_filter = batches.prior.mean.shape[1], batches.context_filter
    networks = _new_networks(settings, units, n_context, episodes.layout).to(trainer.device)
    plans, aim = PlanStage(networks, batches), 0.5
    if settings.ambition:
        early = later.sooner(0.15)
        early.train(CriticStage(networks, batches), LayerSoap)
        later = later.after(early)
        return_quantiles = plans.return_quantiles(
            *batches.draw(False, 10_000, np.random.default_rng(0))
        )
        aim = float(return_quantiles.quantile(settings.ambition))
    later.train(plans, LayerSoap)
    trainer.cut_short = later.cut_short or later is not trainer
    arrays = pack_network("planner", networks)
    if context_filter:
        arrays |= pack_network("response", context_filter.response)
        arrays |= pack_network("drift", context_filter.drift) if context_filter.drift else {}
        arrays["context.axes"] = context_filter.axes.numpy(force=True)
    rewarded = interface.reward is not None
    training = PlannerTraining(
        episodes=len(episodes),
        rows=len(episodes.values),
        mean_return=np.nansum(episodes.values[:, -1]) / len(episodes) if rewarded else None,
        longest=np.diff(episodes.bounds).max(),
        context=n_context,
        aim=aim,
        action_error=plans.action_error(),
    )
    return training, arrays


def _with_context(logs: PlannerLogs, trainer: Trainer) -> PlannerBatches:
    settings, device = logs.settings, trainer.device
    # Candidates are ranked by the rewards that the response expects.
    if not settings.context and settings.candidates == 1:
        return PlannerBatches(
            logs, ContextBelief(*torch.zeros(2, len(logs.ahead), 0, device=device)), None
        )
    sizes = settings.context, _response_units(settings), settings.steps
    context_filter = learn_filter(logs.steps, logs.ahead > 0, logs.runs, logs.held, *sizes, trainer)
    trainer.progress("inferring the context", 0, 1)
    before = np.column_stack([logs.runs[:, 0], np.arange(len(logs.runs))])
    prior = context_filter.prior(context_filter.track(logs.steps, logs.ahead > 0), before)
    return PlannerBatches(logs, ContextBelief(*(part.to(device) for part in prior)), context_filter)


def _response_units(settings: PlannerSettings) -> int:
    return 2 * settings.units // 3


def _new_networks(
    settings: PlannerSettings, units: PlannerScaling, n_context: int, layout: Layout
) -> PlanNetworks:
    with seeded(settings.seed):
        return PlanNetworks(
            settings, units, n_context, list(map(layout.states.index, settings.goal))
        )
