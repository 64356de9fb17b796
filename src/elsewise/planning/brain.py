"""A planner's fitted parts: how they are learned, stored and restored."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from elsewise.core.episodes import Episodes, Layout
from elsewise.core.planning import Interface, PlannerSettings, PlannerTraining
from elsewise.hidden.drift import new_drift
from elsewise.hidden.response import PERSISTENCE, Response
from elsewise.hidden.tracker import Belief, Tracker, learn_tracker
from elsewise.model.folder import Arrays
from elsewise.model.manifest import PlannerManifest
from elsewise.planning.logs import Logs
from elsewise.planning.network import Networks
from elsewise.planning.stages import CriticStage, Lessons, PlanStage
from elsewise.planning.units import Units
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import filled, pack_network
from elsewise.training.soap import LayerSoap


@dataclass(frozen=True, eq=False)
class Brain:
    networks: Networks
    tracker: Tracker | None
    # The merit that plans are asked for.
    aim: float

    @classmethod
    def restore(cls, manifest: PlannerManifest, arrays: Arrays) -> "Brain":
        settings, units, found = manifest.settings, Units(manifest.interface), manifest.training
        tracker = None
        if "context.axes" in arrays:
            with seeded(0):
                response = Response(units.sizes, settings.context, _response_units(settings))
            tracker = Tracker(
                filled(response, "response", arrays), torch.tensor(arrays["context.axes"])
            )
            if found.context:
                drift = new_drift(found.context, PERSISTENCE, 1)
                tracker = replace(tracker, drift=filled(drift, "drift", arrays))
        networks = _new_networks(settings, units, found.context, manifest.layout)
        return cls(filled(networks, "planner", arrays), tracker, found.aim)


def learn_brain(
    episodes: Episodes, interface: Interface, settings: PlannerSettings, trainer: Trainer
) -> tuple[PlannerTraining, Arrays]:
    units = Units(interface)
    logs = Logs.of(episodes, units, settings, trainer.device)
    early = trainer.sooner(0.35)
    lessons, later = _with_context(logs, early), trainer.after(early)
    n_context, tracker = lessons.prior.mean.shape[1], lessons.tracker
    networks = _new_networks(settings, units, n_context, episodes.layout).to(trainer.device)
    plans, aim = PlanStage(networks, lessons), 0.5
    if settings.ambition:
        early = later.sooner(0.15)
        early.train(CriticStage(networks, lessons), LayerSoap)
        later = later.after(early)
        merits = plans.merits(*lessons.draw(False, 10_000, np.random.default_rng(0)))
        aim = float(merits.quantile(settings.ambition))
    later.train(plans, LayerSoap)
    trainer.cut_short = later.cut_short or later is not trainer
    arrays = pack_network("planner", networks)
    if tracker:
        arrays |= pack_network("response", tracker.response)
        arrays |= pack_network("drift", tracker.drift) if tracker.drift else {}
        arrays["context.axes"] = tracker.axes.numpy(force=True)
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


def _with_context(logs: Logs, trainer: Trainer) -> Lessons:
    settings, device = logs.settings, trainer.device
    # Candidates are ranked by the rewards that the response expects.
    if not settings.context and settings.candidates == 1:
        return Lessons(logs, Belief(*torch.zeros(2, len(logs.ahead), 0, device=device)), None)
    sizes = settings.context, _response_units(settings), settings.steps
    tracker = learn_tracker(logs.steps, logs.ahead > 0, logs.runs, logs.held, *sizes, trainer)
    trainer.progress("inferring the context", 0, 1)
    before = np.column_stack([logs.runs[:, 0], np.arange(len(logs.runs))])
    prior = tracker.prior(tracker.track(logs.steps, logs.ahead > 0), before)
    return Lessons(logs, Belief(*(part.to(device) for part in prior)), tracker)


def _response_units(settings: PlannerSettings) -> int:
    return 2 * settings.units // 3


def _new_networks(
    settings: PlannerSettings, units: Units, n_context: int, layout: Layout
) -> Networks:
    with seeded(settings.seed):
        return Networks(settings, units, n_context, list(map(layout.states.index, settings.goal)))
