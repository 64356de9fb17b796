"""The suites, by the names that the command line and docs/results.md use."""

from typing import Any

from benchmarks.suites.actions import ACTIONS
from benchmarks.suites.counterfactual import COUNTERFACTUAL
from benchmarks.suites.graphs import GRAPHS, NULL, SPEED
from benchmarks.suites.hidden import HIDDEN
from benchmarks.suites.planning import PLANNING
from benchmarks.suites.real import REAL
from benchmarks.suites.states import CHOICES, STATES
from benchmarks.suites.suite import Suite
from benchmarks.suites.systems import SYSTEMS
from benchmarks.suites.video_speed import VIDEO_SPEED
from benchmarks.suites.whatif import WHATIF

SUITES: dict[str, Suite[Any]] = {
    "graphs": GRAPHS,
    "null": NULL,
    "systems": SYSTEMS,
    "whatif": WHATIF,
    "speed": SPEED,
    "states": STATES,
    "choices": CHOICES,
    "real": REAL,
    "video_speed": VIDEO_SPEED,
    "hidden": HIDDEN,
    "counterfactual": COUNTERFACTUAL,
    "planning": PLANNING,
    "actions": ACTIONS,
}
