"""The codec of a planner's networks."""

import torch

from elsewise.control.context.filter import ContextFilter
from elsewise.control.context.likelihood import PERSISTENCE, ContextLikelihood
from elsewise.control.diffusion.policy import DiffusionPolicy, likelihood_units, new_networks
from elsewise.control.roadmap import Roadmap
from elsewise.control.scaling import PlannerScaling
from elsewise.fitted.manifest import PlannerManifest
from elsewise.inference.variational.drift import new_drift
from elsewise.storage.arrays import Arrays, load_weights, pack, tensors
from elsewise.training.loop import seeded


def encode(manifest: PlannerManifest, policy: DiffusionPolicy) -> Arrays:
    arrays = pack(planner=policy.networks, roadmap=policy.roadmap)
    if own := policy.context_filter:
        arrays |= pack(context=own, likelihood=own.likelihood, drift=own.drift)
    return arrays


def decode(manifest: PlannerManifest, arrays: Arrays) -> DiffusionPolicy:
    settings, found = manifest.settings, manifest.training
    units = PlannerScaling(manifest.interface)
    context_filter = drift = None
    if "context.axes" in arrays:
        with seeded(0):
            likelihood = ContextLikelihood(
                units.sizes, settings.context, likelihood_units(settings)
            )
        if found.context:
            drift = load_weights(new_drift(found.context, PERSISTENCE, 1), "drift", arrays)
        axes = torch.tensor(arrays["context.axes"])
        context_filter = ContextFilter(load_weights(likelihood, "likelihood", arrays), axes, drift)
    networks = new_networks(settings, units, found.context, manifest.layout)
    roadmap = Roadmap(**stored) if (stored := tensors("roadmap", arrays)) else None
    return DiffusionPolicy(
        load_weights(networks, "planner", arrays), context_filter, found.target_value, roadmap
    )
