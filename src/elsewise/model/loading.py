"""Opens a model folder as whatever it holds."""

from pathlib import Path
from typing import Any, TypeVar

from elsewise.core.errors import ElsewiseError
from elsewise.core.inputs import inputs_of
from elsewise.core.storage import PathLike
from elsewise.fitted.manifest import ActionManifest, PlannerManifest
from elsewise.model.actions import ActionModel
from elsewise.model.keypoint_model import world_model_of
from elsewise.model.planner import Planner
from elsewise.model.stored import StoredModel
from elsewise.model.world import WorldModel
from elsewise.storage.folder import read_model

Kind = TypeVar("Kind")
# What each is called, and the command that writes it.
_KINDS = {
    WorldModel: ("a world model, which does not act or name actions", "fit"),
    Planner: ("a planner, which only acts", "planner fit"),
    ActionModel: ("a model of actions, which only names them", "actions fit"),
}


def load(folder: PathLike) -> Any:
    """Open a saved `WorldModel`, `Planner` or `ActionModel`. Nothing in it is run as code."""
    manifest, arrays, report = read_model(Path(folder))
    model: StoredModel
    if isinstance(manifest, PlannerManifest):
        model = Planner(manifest, arrays)
    elif isinstance(manifest, ActionManifest):
        model = ActionModel(manifest, arrays, report)
    else:
        model = world_model_of(manifest, arrays, report)
    model._home = inputs_of(folder)
    return model


def opened(model: Any) -> Any:
    """Return a model of any kind, given itself or its folder."""
    return model if isinstance(model, tuple(_KINDS)) else load(model)


def load_as(kind: type[Kind], model: Any) -> Kind:
    if not isinstance(found := opened(model), kind):
        called = next(called for other, (called, _) in _KINDS.items() if isinstance(found, other))
        raise ElsewiseError(
            f"{'This' if found is model else model} is {called}. Give a model that "
            f"`elsewise {_KINDS[kind][1]}` wrote."
        )
    return found


def load_world(model: Any) -> WorldModel:
    return load_as(WorldModel, model)
