"""Simulators that know their true graph and their true counterfactuals."""

from elsewise.worlds.arm import Arm
from elsewise.worlds.bounce import Bounce
from elsewise.worlds.causes import hidden_causes
from elsewise.worlds.dual_particle import DualParticle
from elsewise.worlds.fall import Fall
from elsewise.worlds.files import read_truth, to_frame, write_world
from elsewise.worlds.greenhouse import Greenhouse, Thermostat
from elsewise.worlds.hidden import HiddenWorld
from elsewise.worlds.hidden_files import write_hidden_world
from elsewise.worlds.local_particle import LocalParticle
from elsewise.worlds.mixture import Mixture
from elsewise.worlds.network import Network
from elsewise.worlds.particles import ParticleWorld
from elsewise.worlds.springs import Springs
from elsewise.worlds.truth import Counterfactual, HiddenCauses, Response, Truth, counterfactuals
from elsewise.worlds.unrelated import Unrelated
from elsewise.worlds.walker import Walker
from elsewise.worlds.wind import Wind
from elsewise.worlds.world import Contact, Edge, Question, Run, World

PARTICLE_WORLDS: dict[str, type[ParticleWorld]] = {
    world.name: world for world in (DualParticle, LocalParticle, Springs, Bounce, Wind)
}
WORLDS: dict[str, type[World]] = {
    **{world.name: world for world in (Network, Greenhouse, Thermostat, Unrelated)},
    **PARTICLE_WORLDS,
}
HIDDEN_WORLDS: dict[str, type[HiddenWorld]] = {
    world.name: world for world in (Mixture, Fall, Arm, Walker)
}

__all__ = [
    "HIDDEN_WORLDS",
    "PARTICLE_WORLDS",
    "WORLDS",
    "Arm",
    "Bounce",
    "Contact",
    "Counterfactual",
    "DualParticle",
    "Edge",
    "Fall",
    "Greenhouse",
    "HiddenCauses",
    "HiddenWorld",
    "LocalParticle",
    "Mixture",
    "Network",
    "ParticleWorld",
    "Question",
    "Response",
    "Run",
    "Springs",
    "Thermostat",
    "Truth",
    "Unrelated",
    "Walker",
    "Wind",
    "World",
    "counterfactuals",
    "hidden_causes",
    "read_truth",
    "to_frame",
    "write_hidden_world",
    "write_world",
]
