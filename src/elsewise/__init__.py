"""Causal world models from recordings. These names are public; all else is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elsewise import actions, planner
    from elsewise.core.episodes import Episodes
    from elsewise.core.errors import ElsewiseError, ElsewiseWarning
    from elsewise.fitting.naming import name
    from elsewise.fitting.world import fit
    from elsewise.model.actions import ActionModel
    from elsewise.model.loading import load
    from elsewise.model.planner import Planner
    from elsewise.model.world import WorldModel
    from elsewise.recordings import read
    from elsewise.results.results import (
        Answer,
        Causes,
        Check,
        Edges,
        Evaluation,
        LocalEdges,
        Outcome,
        Report,
        Result,
        Scan,
    )
    from elsewise.sim.scoring.score import score
    from elsewise.sim.simulation import demo, simulate

__all__ = [
    "ActionModel",
    "Answer",
    "Causes",
    "Check",
    "Edges",
    "ElsewiseError",
    "ElsewiseWarning",
    "Episodes",
    "Evaluation",
    "LocalEdges",
    "Outcome",
    "Planner",
    "Report",
    "Result",
    "Scan",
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
    "model.actions": ["ActionModel"],
    "model.world": ["WorldModel"],
    "recordings": ["read"],
    "results.results": [
        "Answer",
        "Causes",
        "Check",
        "Edges",
        "Evaluation",
        "LocalEdges",
        "Outcome",
        "Report",
        "Result",
        "Scan",
    ],
    "model.planner": ["Planner"],
    "fitting.world": ["fit"],
    "model.loading": ["load"],
    "fitting.naming": ["name"],
    "sim.scoring.score": ["score"],
    "sim.simulation": ["demo", "simulate"],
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
