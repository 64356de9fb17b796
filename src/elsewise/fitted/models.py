"""What a fit returns, and what a model folder is read as: a manifest and live parts.

Parts are built on first use, so that a saved model's graph and summary need no torch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError
from elsewise.core.graph import Graph
from elsewise.core.observation import Observation
from elsewise.core.split import FittedRows
from elsewise.core.system import NO_DYNAMICS, System
from elsewise.fitted.identified import unfamiliar
from elsewise.fitted.manifest import ActionManifest, DynamicsSummary, PlannerManifest, WorldManifest

if TYPE_CHECKING:
    from elsewise.control.diffusion.policy import DiffusionPolicy  # noqa: F401
    from elsewise.deltas.classifier import DeltaClassifier  # noqa: F401

Manifest = TypeVar("Manifest")
Parts = TypeVar("Parts")


@dataclass(frozen=True, eq=False)
class Fitted(Generic[Manifest, Parts]):
    manifest: Manifest
    build: Callable[[], Parts]

    @cached_property
    def parts(self) -> Parts:
        return self.build()


class WorldParts(NamedTuple):
    observation: Observation
    # The system without hidden causes, if it answers, and the one with them.
    plain: System | None
    latent: System | None


@dataclass(frozen=True, eq=False)
class FittedWorld(Fitted[WorldManifest, WorldParts]):
    graph: Graph
    # Empty in a model from before format 7.
    seen: FittedRows

    @property
    def dynamics(self) -> DynamicsSummary:
        if self.manifest.dynamics is None:
            raise ElsewiseError(NO_DYNAMICS)
        return self.manifest.dynamics

    def system(self, hidden: bool = False) -> System:
        """Return the system that answers. A question about `hidden` causes needs the latent one."""
        _, plain, latent = self.parts
        if (chosen := (latent or plain) if hidden else (plain or latent)) is None:
            raise ElsewiseError(NO_DYNAMICS)
        return chosen

    def encode(self, recordings: Episodes, device: str = "auto") -> Episodes:
        """Return the states of new recordings, with a warning if they were not learned for such."""
        episodes = self.parts.observation.encode(recordings, device)
        strange = unfamiliar(episodes.values[:, : len(episodes.layout.states)], self.manifest)
        return replace(episodes, warnings=episodes.warnings + strange)


@dataclass(frozen=True, eq=False)
class FittedPlanner(Fitted[PlannerManifest, "DiffusionPolicy"]):
    world: FittedWorld | None


class FittedActions(Fitted[ActionManifest, "DeltaClassifier"]):
    pass


AnyFitted = FittedWorld | FittedPlanner | FittedActions
