"""The second half of a fit on keypoints: CoDy, its parameters and noise, and held-out errors."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.hidden import Cause, HiddenSummary, hidden_names
from elsewise.core.keypoints import Keypoints
from elsewise.dynamics.cody.fitting import learn_cody, measure, outcomes
from elsewise.dynamics.cody.model import ObjectDynamics, Units, flattened
from elsewise.dynamics.cody.network import RECENT, Cody
from elsewise.dynamics.cody.runs import LEAST_ROWS, Runs, Spans
from elsewise.dynamics.windows import Split
from elsewise.hidden.confounders import Confounders, infer_confounders
from elsewise.model.folder import Arrays
from elsewise.model.keypoint_model import KeypointModel
from elsewise.model.manifest import DynamicsSummary, Manifest
from elsewise.model.parts import pack, unpack_graph
from elsewise.model.restager import Restager, pack_network
from elsewise.queries.assessment import assess
from elsewise.queries.calibration import calibrate, noise_stretches, window_spread
from elsewise.recordings import twins
from elsewise.report.exhibits import Exhibits, held_out_forecasts
from elsewise.training.loop import Trainer, seeded
from elsewise.workflows.learning import LEAST_HORIZON


def learn_motion(
    manifest: Manifest,
    arrays: Arrays,
    episodes: Episodes,
    held: Bool[np.ndarray, " row"],
    trainer: Trainer,
    start: Restager | None,
) -> tuple[Manifest, Arrays, Exhibits]:
    """Return the manifest and arrays of the whole model, and the forecasts for its report."""
    keypoints, series = manifest.keypoints, Series.of(episodes, manifest.scaling)
    assert keypoints is not None
    network, earlier, runs = _train(keypoints, episodes, series, held, trainer, start)
    longest = keypoints.recipe.longest_run
    values = flattened(
        infer_confounders(network, runs, stretches(episodes, ~held), longest)
    ).double()
    spread = values.std(dim=0, correction=0)
    units = Units(
        keypoints, manifest.scaling, values.mean(dim=0), torch.where(spread > 1e-4, spread, 1)
    )
    found = {
        "paired": bool(network.paired),
        "hidden": _described((values - units.centre) / units.scale, keypoints),
        "outcomes": outcomes(network, runs, longest),
    }

    trainer.progress("bands", 0, 1)
    split, dynamics = Split.holding(series, RECENT, held), ObjectDynamics(network, units)
    inferred = Confounders(network, units).infer(series, episodes.bounds)
    horizon = min(LEAST_HORIZON, split.held_out.longest())
    bank = noise_stretches(dynamics, split.everything, inferred)
    forecasts, actual = window_spread(dynamics, bank, split.held_out, horizon, inferred)
    noise = calibrate(bank, forecasts, actual, len(split.held_out.rows))
    band, graph = forecasts.band(noise), unpack_graph(arrays)
    summary = DynamicsSummary(
        kind="objects",
        slots=RECENT + 1,
        warmup=dynamics.warmup,
        parts=("a recurrent graph network over the keypoints",),
        held_out=assess(dynamics, graph, split.held_out, band, actual, inferred),
        cut_short=trainer.cut_short,
    )
    update = {"dynamics": summary, "keypoints": keypoints.model_copy(update=found)}
    manifest = manifest.model_copy(update=update)
    arrays = arrays | pack(parameters=units, noise=noise)
    arrays |= pack_network("cody", network) | pack_network("earlier_cody", earlier)
    answerer = KeypointModel(manifest, arrays)._answerer
    shown, episode, _ = held_out_forecasts(answerer, episodes, split.held_out, horizon)
    return manifest, arrays, Exhibits([], shown, episode.values[:, : manifest.scaling.n_states], [])


def stretches(episodes: Episodes, within: Bool[np.ndarray, " row"]) -> Spans:
    """Return the unbroken runs of complete rows that are long enough to learn from."""
    inside = within & (episodes.run_lengths > 0)
    goes_on = np.append(inside[:-1] & inside[1:] & (episodes.run_lengths[1:] > 1), False)
    first, last = np.flatnonzero(inside & ~np.roll(goes_on, 1)), np.flatnonzero(inside & ~goes_on)
    return np.stack([first, last + 1], axis=1)[last + 1 - first >= LEAST_ROWS]


def _train(
    keypoints: Keypoints,
    episodes: Episodes,
    series: Series,
    held: Bool[np.ndarray, " row"],
    trainer: Trainer,
    start: Restager | None,
) -> tuple[Cody, Cody, Runs]:
    """Return the network, its state before the last stage, and the held-out runs, on the CPU."""
    n_states = series.scaling.n_states
    points = torch.as_tensor(keypoints.as_points(episodes.values[:, :n_states])).float()
    controls = torch.as_tensor(series.values[:, n_states:]).float()
    pairs = [(episodes.bounds[one], episodes.bounds[other]) for one, other in twins(episodes.ids)]
    on_device = points.to(trainer.device), controls.to(trainer.device)
    training, held_out = (
        Runs.of(*on_device, stretches(episodes, part), pairs) for part in (~held, held)
    )
    with seeded(trainer.seed):
        network = Cody(keypoints.kind_of, controls.shape[1], keypoints.recipe)
    if start is not None and start.predicts:
        network.load_state_dict(start.cody.state_dict())
    # An object's radius is that of a disc of its area. Places run from -1 to 1.
    radius = 2 * np.sqrt(np.mean([kind.area for kind in keypoints.kinds]) / np.pi)
    height, width = keypoints.size
    measure(network.to(trainer.device), training, (radius / width, radius / height))
    earlier = learn_cody(network, training, held_out, keypoints.recipe, trainer)
    network, earlier = (one.cpu().requires_grad_(False) for one in (network, earlier))
    return network, earlier, replace(held_out, points=points, controls=controls)


def _described(values: Float[Tensor, "run parameter"], keypoints: Keypoints) -> HiddenSummary:
    """A learned parameter may move any keypoint. A launch acts on no step: it only starts a run."""
    count, names = len(keypoints.kind_of), hidden_names(values.shape[1], 0)
    learned, states = count * keypoints.recipe.confounders, tuple(range(count * keypoints.numbers))
    causes = tuple(
        Cause(
            name=name,
            low=float(own.min()),
            high=float(own.max()),
            doubt=0,
            children=states if position < learned else (),
            active_share=position < learned,
            entangled_globally=(),
            entangled_locally=(),
        )
        for position, (name, own) in enumerate(zip(names, values.T, strict=True))
    )
    return HiddenSummary(
        causes=causes, n_parameters=len(causes), persistence=0, stride=1, objects=()
    )
