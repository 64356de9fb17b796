"""Simulators that know their true graph and their true counterfactuals."""

from elsewise.worlds.files import read_truth, to_frame, write_world
from elsewise.worlds.greenhouse import Greenhouse, Thermostat
from elsewise.worlds.network import Network
from elsewise.worlds.truth import Counterfactual, Response, Truth, counterfactuals
from elsewise.worlds.unrelated import Unrelated
from elsewise.worlds.world import Edge, Question, Run, World

WORLDS: dict[str, type[World]] = {
    world.name: world for world in (Network, Greenhouse, Thermostat, Unrelated)
}

__all__ = [
    "WORLDS",
    "Counterfactual",
    "Edge",
    "Greenhouse",
    "Network",
    "Question",
    "Response",
    "Run",
    "Thermostat",
    "Truth",
    "Unrelated",
    "World",
    "counterfactuals",
    "read_truth",
    "to_frame",
    "write_world",
]
