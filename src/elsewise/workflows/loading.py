"""Opens a model folder as whatever it holds."""

from pathlib import Path
from typing import Any

from elsewise.core.errors import ElsewiseError
from elsewise.core.storage import PathLike
from elsewise.model.folder import read_model
from elsewise.model.keypoint_model import world_model_of
from elsewise.model.manifest import PlannerManifest
from elsewise.model.world_model import WorldModel
from elsewise.planning.planner import Planner


def load(folder: PathLike) -> Any:
    """Open a saved `WorldModel` or `Planner`. Nothing in the folder is run as code."""
    manifest, arrays, report = read_model(Path(folder))
    if isinstance(manifest, PlannerManifest):
        return Planner(manifest, arrays)
    return world_model_of(manifest, arrays, report)


def load_world(model: PathLike | WorldModel) -> WorldModel:
    found = model if isinstance(model, WorldModel | Planner) else load(model)
    if not isinstance(found, WorldModel):
        raise ElsewiseError(
            f"{'This' if found is model else model} is a planner, which only acts. Give a model "
            "that `elsewise fit` wrote."
        )
    return found


def load_planner(model: PathLike | Planner) -> Planner:
    found = model if isinstance(model, WorldModel | Planner) else load(model)
    if not isinstance(found, Planner):
        raise ElsewiseError(
            f"{'This' if found is model else model} is a world model, which does not act. Give "
            "one that `elsewise planner fit` wrote."
        )
    return found
