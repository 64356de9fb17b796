"""The second half of a fit on keypoints: CoDy, its parameters and noise, and held-out errors."""

from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from elsewise.core.channels import Scaling, Series
from elsewise.core.episodes import Episodes
from elsewise.core.hidden import Cause, HiddenSummary, hidden_names
from elsewise.core.keypoints import Keypoints
from elsewise.dynamics.objects.fitting import learn_cody, learn_static, measure, outcomes
from elsewise.dynamics.objects.model import KeypointScaling, ObjectDynamics, flattened
from elsewise.dynamics.objects.network import RECENT, Cody
from elsewise.dynamics.objects.runs import LEAST_ROWS, Runs, Spans
from elsewise.dynamics.objects.static import StaticObjectClassifier
from elsewise.fitted.manifest import DynamicsSummary, WorldManifest
from elsewise.fitting.mechanisms import LEAST_HORIZON
from elsewise.inference.confounders import ConfounderEstimator, infer_confounders
from elsewise.model.keypoint_model import KeypointModel
from elsewise.model.restager import Restager
from elsewise.queries.assessment import assess
from elsewise.queries.calibration import calibrate, noise_stretches, window_spread
from elsewise.recordings import twins
from elsewise.report.exhibits import ReportData, held_out_forecasts
from elsewise.storage.codecs import pack, unpack_graph
from elsewise.storage.folder import Arrays
from elsewise.training.loop import Trainer, seeded
from elsewise.training.networks import pack_network
from elsewise.training.windows import Split


def learn_motion(
    restager: Restager,
    episodes: Episodes,
    held: Bool[np.ndarray, " row"],
    trainer: Trainer,
    start: Restager | None = None,
) -> Restager:
    """Give `restager` dynamics. `episodes` hold its keypoints, and `start` is fine-tuned."""
    keypoints, series = restager.keypoints, Series.of(episodes, Scaling.of(episodes))
    training, held_out = _runs(keypoints, episodes, series, held)
    on_device = training.to(trainer.device), held_out.to(trainer.device)
    network, earlier = _train(keypoints, *on_device, trainer, start)
    arrays = restager.arrays | pack_network("cody", network) | pack_network("earlier_cody", earlier)
    rest, longest = None, keypoints.recipe.longest_run
    if training.paired:
        with seeded(trainer.seed):
            rest = StaticObjectClassifier(keypoints.kind_of)
        learn_static(rest, network.radius, training, held_out, keypoints.recipe, trainer)
        arrays |= pack_network("rest", rest)
    values = flattened(infer_confounders(network, training, training.spans, longest)).double()
    centre, spread = values.mean(dim=0), values.std(dim=0, correction=0)
    units = KeypointScaling(
        keypoints, series.scaling, centre, torch.where(spread > 1e-4, spread, 1)
    )
    # Training also asks for the observed run from the changed one, which no user does.
    changed = episodes.bounds[[other for _, other in twins(episodes.ids)]]
    twin = np.where(np.isin(held_out.spans[:, 0], changed), held_out.twin, -1)
    found = {
        "paired": training.paired,
        "hidden": _described((values - centre) / units.scale, keypoints),
        "outcomes": outcomes(network, rest, replace(held_out, twin=twin), longest),
    }
    return Restager(
        keypoints.model_copy(update=found), restager.layout, arrays | pack(parameters=units)
    )


def with_bands(
    model: KeypointModel, episodes: Episodes, held: Bool[np.ndarray, " row"], cut_short: bool
) -> tuple[WorldManifest, Arrays, ReportData]:
    """Add the noise and the held-out errors of forecasts, and return some for the report."""
    manifest, network, units = model._manifest, model._restager.cody, model._units
    series = Series.of(episodes, manifest.scaling)
    split, dynamics = Split.holding(series, RECENT, held), ObjectDynamics(network, units)
    inferred = ConfounderEstimator(network, units).infer(series, episodes.bounds)
    horizon = min(LEAST_HORIZON, split.held_out.longest())
    bank = noise_stretches(dynamics, split.everything, inferred)
    forecasts, actual = window_spread(dynamics, bank, split.held_out, horizon, inferred)
    noise = calibrate(bank, forecasts, actual, len(split.held_out.rows))
    band, graph = forecasts.band(noise), unpack_graph(model._arrays)
    summary = DynamicsSummary(
        kind="objects",
        slots=RECENT + 1,
        warmup=dynamics.warmup,
        parts=("a recurrent graph network over the keypoints",),
        held_out=assess(dynamics, graph, split.held_out, band, actual, inferred),
        cut_short=cut_short,
    )
    manifest, arrays = (
        manifest.model_copy(update={"dynamics": summary}),
        model._arrays | pack(noise=noise),
    )
    answerer = KeypointModel(manifest, arrays)._answerer
    shown, episode, _ = held_out_forecasts(answerer, episodes, split.held_out, horizon)
    return (
        manifest,
        arrays,
        ReportData([], shown, episode.values[:, : manifest.scaling.n_states], []),
    )


def stretches(episodes: Episodes, within: Bool[np.ndarray, " row"]) -> Spans:
    """Return the unbroken runs of complete rows that are long enough to learn from."""
    inside = within & (episodes.run_lengths > 0)
    goes_on = np.append(inside[:-1] & inside[1:] & (episodes.run_lengths[1:] > 1), False)
    first, last = np.flatnonzero(inside & ~np.roll(goes_on, 1)), np.flatnonzero(inside & ~goes_on)
    return np.stack([first, last + 1], axis=1)[last + 1 - first >= LEAST_ROWS]


def _runs(
    keypoints: Keypoints, episodes: Episodes, series: Series, held: Bool[np.ndarray, " row"]
) -> list[Runs]:
    """Return the training runs and the held-out ones."""
    n_states = series.scaling.n_states
    points = torch.as_tensor(keypoints.as_points(episodes.values[:, :n_states])).float()
    controls = torch.as_tensor(series.values[:, n_states:]).float()
    pairs = [(episodes.bounds[one], episodes.bounds[other]) for one, other in twins(episodes.ids)]
    return [Runs.of(points, controls, stretches(episodes, part), pairs) for part in (~held, held)]


def _train(
    keypoints: Keypoints, training: Runs, held_out: Runs, trainer: Trainer, start: Restager | None
) -> list[Cody]:
    """Return the network, and its state before the last stage, on the processor."""
    with seeded(trainer.seed):
        network = Cody(keypoints.kind_of, training.controls.shape[1], keypoints.recipe)
    if start is not None and start.predicts:
        network.load_state_dict(start.cody.state_dict())
    # An object's radius is that of a disc of its area. Places run from -1 to 1.
    radius = 2 * np.sqrt(np.mean([kind.area for kind in keypoints.kinds]) / np.pi)
    height, width = keypoints.size
    measure(network.to(trainer.device), training, (radius / width, radius / height))
    earlier = learn_cody(network, training, held_out, keypoints.recipe, trainer)
    return [one.cpu().requires_grad_(False) for one in (network, earlier)]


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
