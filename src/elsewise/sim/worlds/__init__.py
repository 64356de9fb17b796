"""Simulators that know their true graph and their true counterfactuals."""

from elsewise.sim.worlds.arm import Arm
from elsewise.sim.worlds.bounce import Bounce
from elsewise.sim.worlds.dual_particle import DualParticle
from elsewise.sim.worlds.fall import Fall
from elsewise.sim.worlds.files import read_truth, write_world
from elsewise.sim.worlds.greenhouse import Greenhouse, Thermostat
from elsewise.sim.worlds.hidden import HiddenWorld
from elsewise.sim.worlds.hidden_files import write_hidden_world
from elsewise.sim.worlds.household.world import HOUSEHOLDS
from elsewise.sim.worlds.household.writing import write_pairs
from elsewise.sim.worlds.local_particle import LocalParticle
from elsewise.sim.worlds.manifest import to_frame
from elsewise.sim.worlds.mixture import Mixture
from elsewise.sim.worlds.network import Network
from elsewise.sim.worlds.paired.balls import Balls
from elsewise.sim.worlds.paired.blocktower import Blocktower
from elsewise.sim.worlds.paired.collision import Collision
from elsewise.sim.worlds.paired.destination import remove_experiments
from elsewise.sim.worlds.paired.reading import Experiment, holds_experiments, read_experiments
from elsewise.sim.worlds.paired.world import PairedWorld
from elsewise.sim.worlds.paired.writing import write_experiments
from elsewise.sim.worlds.particles import ParticleWorld, hidden_causes
from elsewise.sim.worlds.springs import Springs
from elsewise.sim.worlds.tasks.catalogue import TASKS, make_environment
from elsewise.sim.worlds.tasks.logs import write_logs
from elsewise.sim.worlds.truth import Counterfactual, HiddenCauses, Response, Truth, counterfactuals
from elsewise.sim.worlds.unrelated import Unrelated
from elsewise.sim.worlds.walker import Walker
from elsewise.sim.worlds.wind import Wind
from elsewise.sim.worlds.world import Edge, Question, Simulation, World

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
