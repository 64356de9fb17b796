"""Opens a model folder as whatever it holds."""

from pathlib import Path
from typing import Any, TypeVar

from elsewise.core.errors import ElsewiseError
from elsewise.core.inputs import inputs_of
from elsewise.core.storage import PathLike
from elsewise.model.actions import ActionModel
from elsewise.model.planner import Planner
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
    """Open a saved `WorldModel`, `Planner` or `ActionModel`. Nothing in it is run as code.

    Args:
        folder: What a fit wrote as `out`, with this release or any earlier one.
    """
    fitted, report = read_model(Path(folder))
    kind: Any = {"planner": Planner, "actions": ActionModel}.get(fitted.manifest.kind, WorldModel)
    return kind(fitted, report, home=inputs_of(folder))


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
