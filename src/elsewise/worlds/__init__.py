"""Simulators that know their true graph and their true counterfactuals."""

from elsewise.worlds.arm import Arm
from elsewise.worlds.fall import Fall
from elsewise.worlds.files import read_truth, to_frame, write_world
from elsewise.worlds.greenhouse import Greenhouse, Thermostat
from elsewise.worlds.hidden import HiddenWorld
from elsewise.worlds.hidden_files import write_hidden_world
from elsewise.worlds.mixture import Mixture
from elsewise.worlds.network import Network
from elsewise.worlds.truth import Counterfactual, Response, Truth, counterfactuals
from elsewise.worlds.unrelated import Unrelated
from elsewise.worlds.walker import Walker
from elsewise.worlds.world import Edge, Question, Run, World

WORLDS: dict[str, type[World]] = {
    world.name: world for world in (Network, Greenhouse, Thermostat, Unrelated)
}
HIDDEN_WORLDS: dict[str, type[HiddenWorld]] = {
    world.name: world for world in (Mixture, Fall, Arm, Walker)
}

__all__ = [
    "HIDDEN_WORLDS",
    "WORLDS",
    "Arm",
    "Counterfactual",
    "Edge",
    "Fall",
    "Greenhouse",
    "HiddenWorld",
    "Mixture",
    "Network",
    "Question",
    "Response",
    "Run",
    "Thermostat",
    "Truth",
    "Unrelated",
    "Walker",
    "World",
    "counterfactuals",
    "read_truth",
    "to_frame",
    "write_hidden_world",
    "write_world",
]
