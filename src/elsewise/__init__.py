"""Causal world models from recordings. These names are public; all else is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elsewise import actions, planner
    from elsewise.core.episodes import Episodes
    from elsewise.core.errors import ElsewiseError, ElsewiseWarning
    from elsewise.deltas.model import ActionModel
    from elsewise.model.world_model import WorldModel
    from elsewise.planning.planner import Planner
    from elsewise.recordings import read
    from elsewise.workflows.fitting import fit
    from elsewise.workflows.loading import load
    from elsewise.workflows.naming import name
    from elsewise.workflows.scoring import score
    from elsewise.workflows.simulation import demo, simulate

__all__ = [
    "ActionModel",
    "ElsewiseError",
    "ElsewiseWarning",
    "Episodes",
    "Planner",
    "WorldModel",
    "actions",
    "demo",
    "fit",
    "load",
    "name",
    "planner",
    "read",
    "score",
    "simulate",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "core.episodes": ["Episodes"],
    "core.errors": ["ElsewiseError", "ElsewiseWarning"],
    "deltas.model": ["ActionModel"],
    "model.world_model": ["WorldModel"],
    "recordings": ["read"],
    "planning.planner": ["Planner"],
    "workflows.fitting": ["fit"],
    "workflows.loading": ["load"],
    "workflows.naming": ["name"],
    "workflows.scoring": ["score"],
    "workflows.simulation": ["demo", "simulate"],
}


def __getattr__(wanted: str) -> Any:
    if wanted in ("actions", "planner"):
        return import_module(f"elsewise.{wanted}")
    for home, names in _HOMES.items():
        if wanted in names:
            return getattr(import_module(f"elsewise.{home}"), wanted)
    raise AttributeError(f"module 'elsewise' has no attribute '{wanted}'")


def __dir__() -> list[str]:
    return __all__
