"""The family of objects: CoDy on keypoints, with each run's confounders as its parameters."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.hidden import Cause, HiddenSummary, hidden_names
from elsewise.core.keypoints import RECENT, Keypoints
from elsewise.core.system import System
from elsewise.dynamics.objects.fitting import learn_cody, measure, outcomes
from elsewise.dynamics.objects.model import KeypointScaling, ObjectDynamics, flattened
from elsewise.dynamics.objects.network import Cody
from elsewise.dynamics.objects.runs import Runs, stretches
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.inference.confounders import ConfounderEstimator, infer_confounders, with_parameters
from elsewise.queries.keypoint_runs import KeypointPredictor
from elsewise.training.devices import without_denormals
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import frozen


@without_denormals()
def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    keypoints, episodes, init = problem.observation.spec, problem.episodes, problem.init
    start = KeypointPredictor.of(init.system()).dynamics.network if init else None
    training, held_out = _runs(keypoints, episodes, problem.series, problem.held)
    trainer = trainer.onward()
    on_device = training.to(trainer.device), held_out.to(trainer.device)
    network, rival = _train(keypoints, *on_device, trainer, start)
    longest = keypoints.recipe.longest_run
    values = flattened(infer_confounders(network, training, training.spans, longest)).double()
    centre, spread = values.mean(dim=0), values.std(dim=0, correction=0)
    scale = torch.where(spread > 1e-4, spread, 1)
    units = KeypointScaling(keypoints, problem.series.scaling, centre, scale)
    hidden = _described((values - centre) / scale, keypoints)
    # Any object may strike any other.
    graph = replace(problem.graph, used=np.ones_like(problem.graph.used))
    system = System(
        problem.observation,
        with_parameters(graph, hidden),
        problem.controls,
        ObjectDynamics(network, units),
        ObjectDynamics(rival, units),
        estimator=ConfounderEstimator(network, units),
        hidden=hidden,
    )
    # Training also asks for the observed run from the changed one, which no user does.
    changed = episodes.bounds[[other for _, other in episodes.pairs]]
    twin = np.where(np.isin(held_out.spans[:, 0], changed), held_out.twin, -1)
    errors = outcomes(network, replace(held_out, twin=twin), longest)
    parts = ("a recurrent graph network over the keypoints",)
    return FamilyFit("objects", system, RECENT, parts, outcomes=errors)


def _runs(
    keypoints: Keypoints, episodes: Episodes, series: Series, held: Bool[np.ndarray, " row"]
) -> list[Runs]:
    """Return the training runs and the held-out ones."""
    n_states = series.scaling.n_states
    points = torch.as_tensor(keypoints.as_points(episodes.values[:, :n_states])).float()
    controls = torch.as_tensor(series.values[:, n_states:]).float()
    pairs = [(episodes.bounds[one], episodes.bounds[other]) for one, other in episodes.pairs]
    return [Runs.of(points, controls, stretches(episodes, part), pairs) for part in (~held, held)]


def _train(
    keypoints: Keypoints, training: Runs, held_out: Runs, trainer: Trainer, start: Cody | None
) -> list[Cody]:
    """Return the network, and its state before the last stage, on the processor."""
    with seeded(trainer.seed):
        network = Cody(keypoints.kind_of, training.controls.shape[1], keypoints.recipe)
    if start is not None:
        network.load_state_dict(start.state_dict())
    # An object's radius is that of a disc of its area. Places run from -1 to 1.
    radius = 2 * np.sqrt(np.mean([kind.area for kind in keypoints.kinds]) / np.pi)
    height, width = keypoints.size
    measure(network.to(trainer.device), training, (radius / width, radius / height))
    rival = learn_cody(network, training, held_out, keypoints.recipe, trainer)
    return [frozen(one) for one in (network, rival)]


def _described(values: Float[Tensor, "run parameter"], keypoints: Keypoints) -> HiddenSummary:
    """A learned parameter may move any keypoint. A launch acts on no step: it only starts a run."""
    count, names = len(keypoints.kind_of), hidden_names(values.shape[1], 0)
    learned, states = count * keypoints.recipe.confounders, tuple(range(count * keypoints.numbers))
    causes = tuple(
        Cause(
            name=name,
            low=float(own.min()),
            high=float(own.max()),
            std=0,
            children=states if position < learned else (),
            active_share=position < learned,
            entangled_globally=(),
            entangled_locally=(),
        )
        for position, (name, own) in enumerate(zip(names, values.T, strict=True))
    )
    return HiddenSummary(
        estimator="confounders",
        causes=causes,
        n_parameters=len(causes),
        persistence=0,
        stride=1,
        objects=(),
    )
