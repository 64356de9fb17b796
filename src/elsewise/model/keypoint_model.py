"""A model whose states are keypoints, and whose dynamics is CoDy."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from elsewise.core.channels import Series
from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.graph import Graph
from elsewise.core.hidden import HiddenSummary
from elsewise.core.keypoints import Keypoints
from elsewise.core.storage import under
from elsewise.fitted.manifest import WorldManifest
from elsewise.model.results import Outcome
from elsewise.model.video import VideoAnswer, decoded_size
from elsewise.model.world import WorldModel
from elsewise.storage.codecs import unpack_graph
from elsewise.storage.folder import Arrays

if TYPE_CHECKING:
    from elsewise.dynamics.objects.model import KeypointScaling
    from elsewise.inference.variational.estimator import Posterior
    from elsewise.model.restager import Restager
    from elsewise.queries.answering import Answerer


class KeypointModel(WorldModel):
    @property
    def _keypoints(self) -> Keypoints:
        assert self._manifest.keypoints is not None
        return self._manifest.keypoints

    @cached_property
    def _restager(self) -> "Restager":
        from elsewise.model.restager import Restager

        return Restager(self._keypoints, self._manifest.layout, self._arrays)

    @cached_property
    def _perceiver(self) -> "Restager":
        return self._restager

    @cached_property
    def _film(self) -> VideoAnswer:
        layout, keypoints = self._manifest.layout, self._keypoints
        return VideoAnswer(
            lambda states: self._restager.frames(keypoints.as_points(states)),
            decoded_size(keypoints.frame_size),
            layout.period,
        )

    @property
    def _changeable(self) -> tuple[Column, ...]:
        return self._hidden.columns

    @property
    def _hidden(self) -> HiddenSummary:
        self._dynamics  # noqa: B018 - refuses a model without dynamics
        assert self._keypoints.hidden is not None
        return self._keypoints.hidden

    @cached_property
    def _units(self) -> "KeypointScaling":
        import torch

        from elsewise.dynamics.objects.model import KeypointScaling

        stored = {name: torch.tensor(x) for name, x in under("parameters.", self._arrays).items()}
        return KeypointScaling(self._keypoints, self._manifest.scaling, **stored)

    @cached_property
    def _answerer(self) -> "Answerer":
        from elsewise.dynamics.objects.model import ObjectDynamics
        from elsewise.inference.confounders import ConfounderEstimator
        from elsewise.queries.answering import Answerer
        from elsewise.queries.forecast import NoiseModel

        manifest, network, units = self._manifest, self._restager.cody, self._units
        return Answerer(
            manifest.layout,
            manifest.scaling,
            with_parameters(unpack_graph(self._arrays), self._hidden),
            manifest.controls,
            ObjectDynamics(network, units),
            NoiseModel(**under("noise.", self._arrays)),
            ObjectDynamics(self._restager.stored_cody("earlier_cody"), units),
            hidden=self._hidden,
            encoder=ConfounderEstimator(network, units),
        )

    @cached_property
    def _attending(self) -> "Answerer":
        return self._answerer

    def _inferred(self, episodes: Episodes) -> "Posterior":
        inferred = self._answerer.infer(episodes)
        assert inferred is not None
        return inferred

    def _asked_for(self, kind: str, spread: bool) -> HiddenSummary:
        if kind != "parameters":
            raise ElsewiseError("A model of keypoints has hidden parameters, but no context.")
        if spread:
            raise ElsewiseError(
                "A model of keypoints gives its parameters no spread. Drop --spread."
            )
        return self._hidden

    def _open_edges(self, episodes: Episodes, step: int | None = None) -> pl.DataFrame:
        from elsewise.queries.local import local_edges

        answerer, series = self._answerer, Series.of(episodes, self._manifest.scaling)
        causes, used = [*self._manifest.causes, *self._hidden.names], answerer.graph.used
        return local_edges(
            answerer.dynamics, self._inferred(episodes), used, causes, episodes, series, step
        )

    def _restage(
        self, data: Any, start: Any, steps: int | None, do: str | Sequence[str], episode: str | None
    ) -> Outcome:
        from elsewise.model.restaging import Restaging
        from elsewise.recordings import read_like

        changes, units = self._changes(do), self._units
        recordings = read_like(self._keypoints.source, data)
        if episode is None and len(recordings) > 1:
            raise ElsewiseError(
                f"--start changes one run, and these recordings hold {len(recordings)}. "
                f"Give one video, or pick one with --episode, such as '{recordings.ids[0]}'."
            )
        position = 0 if episode is None else recordings.position_of(episode, "--episode")
        return Restaging(self._restager, units, recordings, position).answer(start, steps, changes)


def with_parameters(graph: Graph, hidden: HiddenSummary) -> Graph:
    """Add a row for each parameter. No test is run on those: they are used, or not."""
    used = np.zeros((len(hidden.causes), graph.used.shape[1]), bool)
    for row, cause in zip(used, hidden.causes, strict=True):
        row[list(cause.children)] = True
    longer = {name: np.pad(x, [(0, len(used)), (0, 0)]) for name, x in vars(graph).items()}
    return Graph(**longer | {"used": np.vstack([graph.used, used]), "correlated": graph.correlated})


def world_model_of(
    manifest: WorldManifest, arrays: Arrays, report: str | None = None
) -> WorldModel:
    return (KeypointModel if manifest.keypoints else WorldModel)(manifest, arrays, report)
