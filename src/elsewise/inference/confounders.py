"""CoDy's confounders as hidden parameters: what stays fixed for each keypoint, and its launch."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.channels import Series
from elsewise.core.estimator import Bounds, Gaussian, Paths, Posterior, Rows, certain
from elsewise.core.graph import Graph
from elsewise.core.hidden import HiddenSummary
from elsewise.core.keypoints import LEAST_OBSERVED
from elsewise.dynamics.objects.model import KeypointScaling
from elsewise.dynamics.objects.network import Cody
from elsewise.dynamics.objects.runs import Runs, Spans

_BATCH = 64
# Of a long run, this many evenly spread pieces are read.
_MOST_PIECES = 32


def infer_confounders(
    network: Cody, runs: Runs, spans: Spans, longest: int
) -> Float[Tensor, "span keypoint number"]:
    """Average over pieces of the length that the estimator knows. The launch comes last."""
    counts = np.ceil(np.diff(spans)[:, 0] / longest).clip(1, _MOST_PIECES).astype(int)
    starts = [
        np.linspace(first, max(first, stop - longest), count).astype(int)
        for (first, stop), count in zip(spans, counts, strict=True)
    ]
    first = np.concatenate(starts)
    pieces = np.stack([first, np.minimum(first + longest, spans[:, 1].repeat(counts))], axis=1)
    batches = np.split(pieces, range(_BATCH, len(pieces), _BATCH))
    steady = torch.cat([runs.infer(network, batch) for batch in batches])
    steady = torch.stack([own.mean(dim=0) for own in steady.split(counts.tolist())])
    return torch.cat([steady, network.launch(runs.cut(spans, LEAST_OBSERVED)[0])], dim=2)


@dataclass(frozen=True, eq=False)
class ConfounderEstimator:
    """The fitted parts that infer them."""

    network: Cody
    units: KeypointScaling

    def infer(self, series: Series, bounds: Bounds) -> "ConfounderPosterior":
        return ConfounderPosterior(self, series, bounds)


class ConfounderPosterior(Posterior):
    """The estimator gives one value and no spread, so all runs of a query share it."""

    def __init__(self, estimator: ConfounderEstimator, series: Series, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.estimator = estimator
        # Keypoints are never empty. A control that is counts as its mean.
        rows = torch.as_tensor(series.values).nan_to_num()
        controls = rows[:, series.scaling.n_states :].float()
        self.runs = Runs.of(estimator.units.points(rows), controls, self.spans, ())

    @cached_property
    def parameters(self) -> Gaussian:
        return certain(self._of(self.spans))

    def predicted(self, last: Rows, runs: int) -> Paths:
        spans = np.stack([self.spans[self.episode[last], 0], last + 1], axis=1)
        return repeat(self._of(spans)[:, None].repeat(1, runs, 1))

    def _of(self, spans: Spans) -> Float[Tensor, "span parameter"]:
        network, units = self.estimator.network, self.estimator.units
        longest = units.keypoints.recipe.longest_run
        return units.parameters(infer_confounders(network, self.runs, spans, longest))


def with_parameters(graph: Graph, hidden: HiddenSummary) -> Graph:
    """Add a row for each parameter. No test is run on those: they are used, or not."""
    used = np.zeros((len(hidden.causes), graph.used.shape[1]), bool)
    for row, cause in zip(used, hidden.causes, strict=True):
        row[list(cause.children)] = True
    longer = {name: np.pad(x, [(0, len(used)), (0, 0)]) for name, x in vars(graph).items()}
    return Graph(**longer | {"used": np.vstack([graph.used, used]), "correlated": graph.correlated})
