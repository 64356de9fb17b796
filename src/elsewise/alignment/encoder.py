"""The fitted map from features to states."""

from dataclasses import asdict, dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float

from elsewise.alignment.chart import run_chart
from elsewise.alignment.sample import Observations
from elsewise.alignment.straightening import run_bend

_CHUNK = 500


@dataclass(frozen=True, eq=False)
class Encoder:
    """States are the coordinates of one row, and then the rates of change of the first few."""

    centre: Float[np.ndarray, " feature"]
    basis: Float[np.ndarray, "feature input"]
    # The alignment map. In the paper's form it also reads each input's change.
    skip: Float[np.ndarray, "stacked coordinate"]
    chart0: Float[np.ndarray, "stacked_and_one hidden"]
    chart1: Float[np.ndarray, "hidden_and_one hidden"]
    chart2: Float[np.ndarray, "hidden_and_one coordinate"]
    # What pins the coordinates.
    mix: Float[np.ndarray, "coordinate coordinate"]
    bend_in: Float[np.ndarray, "coordinate_and_one unit"]
    bend_out: Float[np.ndarray, "unit coordinate"]
    # Into standard deviations, or the unit that the user gave.
    gain: Float[np.ndarray, " state"]
    offset: Float[np.ndarray, " state"]

    def encode(
        self, observations: Observations, starts: Bool[np.ndarray, " row"]
    ) -> Float[np.ndarray, "row state"]:
        """Return every row's states. A row that `starts` a run is its own predecessor."""
        weights = {
            name: torch.tensor(array, dtype=torch.float64) for name, array in asdict(self).items()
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
