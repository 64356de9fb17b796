"""Simulators that know their true graph and their true counterfactuals."""

from elsewise.worlds.arm import Arm
from elsewise.worlds.bounce import Bounce
from elsewise.worlds.causes import hidden_causes
from elsewise.worlds.dual_particle import DualParticle
from elsewise.worlds.fall import Fall
from elsewise.worlds.files import read_truth, write_world
from elsewise.worlds.greenhouse import Greenhouse, Thermostat
from elsewise.worlds.hidden import HiddenWorld
from elsewise.worlds.hidden_files import write_hidden_world
from elsewise.worlds.household.world import HOUSEHOLDS
from elsewise.worlds.household.writing import write_pairs
from elsewise.worlds.local_particle import LocalParticle
from elsewise.worlds.mixture import Mixture
from elsewise.worlds.network import Network
from elsewise.worlds.paired.balls import Balls
from elsewise.worlds.paired.blocktower import Blocktower
from elsewise.worlds.paired.collision import Collision
from elsewise.worlds.paired.destination import remove_experiments
from elsewise.worlds.paired.reading import Experiment, holds_experiments, read_experiments
from elsewise.worlds.paired.world import PairedWorld
from elsewise.worlds.paired.writing import write_experiments
from elsewise.worlds.particles import ParticleWorld
from elsewise.worlds.springs import Springs
from elsewise.worlds.tables import to_frame
from elsewise.worlds.tasks.catalogue import TASKS, make_environment
from elsewise.worlds.tasks.logs import write_logs
from elsewise.worlds.truth import Counterfactual, HiddenCauses, Response, Truth, counterfactuals
from elsewise.worlds.unrelated import Unrelated
from elsewise.worlds.walker import Walker
from elsewise.worlds.wind import Wind
from elsewise.worlds.world import Edge, Question, Run, World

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
PAIRED_WORLDS: dict[str, type[PairedWorld]] = {
    world.name: world for world in (Blocktower, Balls, Collision)
}

__all__ = [
    "HIDDEN_WORLDS",
    "HOUSEHOLDS",
    "PAIRED_WORLDS",
    "PARTICLE_WORLDS",
    "TASKS",
    "WORLDS",
    "Arm",
    "Balls",
    "Blocktower",
    "Bounce",
    "Collision",
    "Counterfactual",
    "DualParticle",
    "Edge",
    "Experiment",
    "Fall",
    "Greenhouse",
    "HiddenCauses",
    "HiddenWorld",
    "LocalParticle",
    "Mixture",
    "Network",
    "PairedWorld",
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
    "holds_experiments",
    "make_environment",
    "read_experiments",
    "read_truth",
    "remove_experiments",
    "to_frame",
    "write_experiments",
    "write_hidden_world",
    "write_logs",
    "write_pairs",
    "write_world",
]
