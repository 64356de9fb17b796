"""Baselines for hidden parameters: our own fit, with the same budget and less sparsity."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from elsewise.dynamics.attention.weights import Weights
from elsewise.inference.variational import axes, stages
from elsewise.inference.variational.pruning import PruningStage


@contextmanager
def static() -> Iterator[None]:
    """Learn one graph for all states of the system, as VCD does: no gate ever closes."""
    with (
        mock.patch.object(PruningStage, "soft", False),
        mock.patch.object(Weights, "hint_gates"),
        mock.patch.object(axes, "sparsest", _fewest_children),
    ):
        yield


@contextmanager
def dense() -> Iterator[None]:
    """Put no price on any edge."""
    with (
        static(),
        mock.patch.object(stages, "_EARLY_PRICE", 0.0),
        mock.patch.object(PruningStage, "penalty", stages.TuningStage.penalty),
        mock.patch.object(PruningStage, "_cut"),
        mock.patch.object(axes, "sparsest", lambda cells, rng: torch.eye(cells.shape[2])),
    ):
        yield


def _fewest_children(cells: Tensor, rng: np.random.Generator) -> Tensor:
    """Search as we do, but judge each state over all rows at once."""
    moments = cells.mT @ cells
    moments = moments / moments.diagonal(dim1=1, dim2=2).sum(dim=1).mean()

    def spread(candidates: Tensor, power: float) -> Tensor:
        sizes = torch.einsum("sca,fcd,sda->sfa", candidates, moments, candidates)
        return (sizes + 1e-3) ** power

    return axes.search(spread, cells.shape[2], rng)
