"""The suites, by the names that the command line and the docs use."""

from typing import Any

from benchmarks.suites.actions import ACTIONS
from benchmarks.suites.causes import CAUSES
from benchmarks.suites.constants import CONSTANTS
from benchmarks.suites.counterfactual import COUNTERFACTUAL
from benchmarks.suites.dirty import DIRTY
from benchmarks.suites.equations import EQUATIONS
from benchmarks.suites.feedback import FEEDBACK
from benchmarks.suites.graphs import GRAPHS, NULL
from benchmarks.suites.hidden import HIDDEN
from benchmarks.suites.historian import HISTORIAN
from benchmarks.suites.machines import MACHINES_SUITE
from benchmarks.suites.offline import OFFLINE
from benchmarks.suites.optimism import OPTIMISM
from benchmarks.suites.overheads import OVERHEADS
from benchmarks.suites.planning import PLANNING
from benchmarks.suites.races import RACES
from benchmarks.suites.real import REAL
from benchmarks.suites.recovery import RECOVERY
from benchmarks.suites.refusals import REFUSALS
from benchmarks.suites.scale import SCALE
from benchmarks.suites.states import CHOICES, STATES
from benchmarks.suites.steering import STEERING
from benchmarks.suites.suite import Suite
from benchmarks.suites.surfaces import SURFACES_SUITE
from benchmarks.suites.systems import SYSTEMS
from benchmarks.suites.teams import TEAMS
from benchmarks.suites.tracks import POINTS, TRACKS
from benchmarks.suites.varied import VARIED
from benchmarks.suites.whatif import WHATIF

SUITES: dict[str, Suite[Any]] = {
    "graphs": GRAPHS,
    "null": NULL,
    "systems": SYSTEMS,
    "whatif": WHATIF,
    "dirty": DIRTY,
    "feedback": FEEDBACK,
    "varied": VARIED,
    "historian": HISTORIAN,
    "machines": MACHINES_SUITE,
    "optimism": OPTIMISM,
    "causes": CAUSES,
    "steering": STEERING,
    "equations": EQUATIONS,
    "states": STATES,
    "choices": CHOICES,
    "recovery": RECOVERY,
    "constants": CONSTANTS,
    "offline": OFFLINE,
    "surfaces": SURFACES_SUITE,
    "points": POINTS,
    "tracks": TRACKS,
    "real": REAL,
    "hidden": HIDDEN,
    "counterfactual": COUNTERFACTUAL,
    "planning": PLANNING,
    "actions": ACTIONS,
    "races": RACES,
    "overheads": OVERHEADS,
    "scale": SCALE,
    "refusals": REFUSALS,
    "teams": TEAMS,
}
