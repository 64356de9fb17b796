"""The fitted map from features to states."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from elsewise.observation.learned.algebra import Weights
from elsewise.observation.learned.chart import run_chart
from elsewise.observation.learned.sample import FeatureRows, Sample
from elsewise.observation.learned.straightening import run_bend

_CHUNK = 500


@dataclass(frozen=True, eq=False)
class StateEncoder:
    """States are the coordinates of one row, and then the rates of change of the first few."""

    centre: Float[np.ndarray, " feature"]
    basis: Float[np.ndarray, "feature input"]
    # The alignment map. In the paper's form it also reads each input's change.
    skip: Float[np.ndarray, "stacked charted"]
    chart0: Float[np.ndarray, "stacked_and_one hidden"]
    chart1: Float[np.ndarray, "hidden_and_one hidden"]
    chart2: Float[np.ndarray, "hidden_and_one charted"]
    # What pins the coordinates.
    mix: Float[np.ndarray, "charted coordinate"]
    bend_in: Float[np.ndarray, "charted_and_one unit"]
    bend_out: Float[np.ndarray, "unit coordinate"]
    # Into standard deviations, or the unit that the user gave.
    gain: Float[np.ndarray, " state"]
    offset: Float[np.ndarray, " state"]

    def encode(
        self, observations: FeatureRows, starts: Bool[np.ndarray, " row"]
    ) -> Float[np.ndarray, "row state"]:
        """Return every row's states. A row that `starts` a run is its own predecessor."""
        weights = {
            name: torch.tensor(array, dtype=torch.float64) for name, array in vars(self).items()
        }
        parts, last, done = [], None, 0
        for features in observations.chunks(_CHUNK):
            inputs = (torch.tensor(features).double() - weights["centre"]) @ weights["basis"]
            stack = inputs
            if len(self.skip) > inputs.shape[1]:
                change = inputs.diff(dim=0, prepend=inputs[:1] if last is None else last)
                change[starts[done : done + len(inputs)]] = 0
                stack = torch.cat([inputs, change], dim=1)
            parts.append(run_bend(weights, run_chart(weights, stack)).numpy())
            last, done = inputs[-1:], done + len(inputs)
        coordinates = np.concatenate(parts)
        moving = coordinates[:, : len(self.gain) - coordinates.shape[1]]
        rates = np.where(starts[:, None], 0, np.diff(moving, axis=0, prepend=moving[:1]))
        return np.hstack([coordinates, rates]) * self.gain + self.offset


def assemble(
    sample: Sample,
    axes: Float[Tensor, "input input"],
    weights: Weights,
    coordinates: Float[Tensor, "row coordinate"],
    fillers: Float[Tensor, "input filler"],
    rates: int,
) -> StateEncoder:
    """Return the encoder of standardised coordinates, fillers and rates."""
    if count := fillers.shape[1]:
        # The fillers pass by the networks untouched.
        inward, direct = weights["bend_in"], torch.linalg.solve(axes.double(), fillers.double())
        weights = weights | {
            "skip": torch.cat([weights["skip"], direct.float()], dim=1),
            "chart2": pad(weights["chart2"], (0, count)),
            "mix": torch.block_diag(weights["mix"], torch.eye(count).to(axes)),
            "bend_in": torch.cat([pad(inward[:-1], (0, 0, 0, count)), inward[-1:]]),
            "bend_out": pad(weights["bend_out"], (0, count)),
        }
    values = torch.cat([coordinates, sample.inputs @ fillers], dim=1)
    changes = values[sample.training[:, :2], :rates].diff(dim=1)[:, 0]
    gain = 1 / torch.cat([values.std(dim=0), changes.square().mean(dim=0).sqrt()]).clamp(min=1e-9)
    # A rate keeps its zero.
    offset = -pad(values.mean(dim=0), (0, rates)) * gain
    basis = sample.basis @ axes.cpu()
    arrays = weights | {"centre": sample.centre, "basis": basis, "gain": gain, "offset": offset}
    return StateEncoder(**{name: value.cpu().numpy() for name, value in arrays.items()})
