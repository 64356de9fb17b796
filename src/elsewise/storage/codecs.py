"""Fitted models as named arrays, and back. No other package knows these names."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from elsewise.core.graph import Graph
from elsewise.core.split import FittedRows
from elsewise.core.storage import under
from elsewise.fitted.manifest import ActionManifest, AnyManifest, PlannerManifest, WorldManifest
from elsewise.fitted.models import AnyFitted, FittedActions, FittedPlanner, FittedWorld
from elsewise.storage.arrays import Arrays, pack


@dataclass(frozen=True, eq=False)
class _Stored:
    """Builds the parts of a model that was read. Saving it again needs none of them."""

    manifest: AnyManifest
    arrays: Arrays

    def __call__(self) -> Any:
        return _codec(self.manifest).decode(self.manifest, self.arrays)


def encode(fitted: AnyFitted) -> Arrays:
    build: Callable[[], Any] = fitted.build
    if isinstance(build, _Stored):
        return build.arrays
    own = _codec(fitted.manifest).encode(fitted.manifest, fitted.parts)
    if isinstance(fitted, FittedWorld):
        return own | pack(graph=fitted.graph, seen=fitted.seen)
    if isinstance(fitted, FittedPlanner) and fitted.world:
        return own | pack(world=encode(fitted.world))
    return own


def decode(manifest: AnyManifest, arrays: Arrays) -> AnyFitted:
    if isinstance(manifest, ActionManifest):
        return FittedActions(manifest, _Stored(manifest, arrays))
    if isinstance(manifest, PlannerManifest):
        world = _world(manifest.world, under("world.", arrays)) if manifest.world else None
        return FittedPlanner(manifest, _Stored(manifest, arrays), world)
    return _world(manifest, arrays)


def _world(manifest: WorldManifest, arrays: Arrays) -> FittedWorld:
    graph, seen = Graph(**under("graph.", arrays)), FittedRows(**under("seen.", arrays))
    return FittedWorld(manifest, _Stored(manifest, arrays), graph, seen)


def _codec(manifest: AnyManifest) -> Any:
    """Each kind has a module with `encode` and `decode`, which may import torch."""
    return import_module(f"elsewise.storage.{manifest.kind.removesuffix('-model')}")
