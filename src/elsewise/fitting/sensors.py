"""Finds what lies behind a table's readings, where regressions on the readings would mislead."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from elsewise.core.episodes import Episodes
from elsewise.core.graph import Graph
from elsewise.core.limits import MAX_SMOOTHED_STATES, MAX_SMOOTHED_VARIABLES
from elsewise.core.settings import Settings
from elsewise.feedback.plants import with_plants
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.readings import Readings
from elsewise.graph.discovery import EdgeTests
from elsewise.statespace.baselines import Baseline, Rest, clock_baseline
from elsewise.statespace.faults import Faults
from elsewise.statespace.identification import Identified, following, identify, memory_of, tuned
from elsewise.statespace.outliers import tolerances
from elsewise.statespace.sensors import Raw, Sensors
from elsewise.statespace.signs import find_signs
from elsewise.statespace.stability import growth
from elsewise.statespace.switches import Switch
from elsewise.training.progress import Progress

# Sensor noise below this share of the process noise's variance bends no regression.
_HARMLESS = 0.02
_LATE = 10
# An equation whose surprises are this many times a regression's lacks something.
_WORSE = 1.05
_SHORT_MEMORY = 16
_EXPLOSIVE, _UNSTABLE, _RUNAWAY, _LINKS = 0.02, 1.0001, 1.2, 3
# Among many states, this much dependence within the step is more than a search can follow.
_ENTANGLED = 0.35
# Up to this many states, a search is cheap. From this many rows, it can tell curves.
_FEW, _ENOUGH = 5, 200


@dataclass(frozen=True, eq=False)
class Examination:
    readings: Readings
    identified: Identified
    baseline: Baseline
    # Whether the model's form was searched for. Otherwise it only serves smoothing.
    searched: bool
    # Whether networks might learn more than closed forms have.
    incomplete: bool

    @cached_property
    def sensors(self) -> Sensors:
        own, best = self.readings, self.identified.optimum
        model, memory = self.identified.model, memory_of(best) if best else _SHORT_MEMORY
        tolerance = tolerances(best.smoothing) if best else np.ones(len(model.states))
        return Sensors(own.scaling, own.clock, own.habits, model, tolerance, memory, self.baseline)

    @cached_property
    def raw(self) -> Raw:
        return self.sensors.read(self.readings.episodes)

    @cached_property
    def faults(self) -> Faults:
        return self.sensors.checked(self.raw, self.readings.faults)

    @property
    def misleading(self) -> bool:
        """Whether regressions on the readings themselves would give a wrong graph."""
        model = self.identified.model
        noisy = model.noisy & (model.sensor > _HARMLESS * model.process[: len(model.states)])
        late = any(basis.lag > _LATE for own in model.weights for basis in own.bases)
        parts = model.timed, self.baseline, model.owners, model.catches, self.identified.switches
        misread = noisy.any() or late or self.readings.gappy or self.readings.controllers
        return self.searched and bool(misread or any(parts))

    @cached_property
    def explosive(self) -> bool:
        """Whether holding one state blows the others up, as when it is computed from them."""
        model = self.identified.model
        free = max(growth(model), 1)
        return any(growth(model, state) > free + _EXPLOSIVE for state in model.states)

    def graph(self, tests: EdgeTests, plain: Graph) -> Graph:
        """Return the search's graph, with the regressions' causes where those explain more."""
        found, theirs = self.identified.graph, _outdone(self.identified, tests)
        # Where most edges act within the step, the regressions read them better.
        prompt = (plain.selected & (plain.lag == 0))[: len(theirs)]
        model, linked = self.identified.model, (prompt | prompt.T).sum() >= 2 * _LINKS
        # Noisy sensors and the clock fake such edges, which a model that has both is then without.
        suspect = self.sensors.timed or 2 * model.noisy.sum() > len(model.states)
        real = (linked and not suspect) or found.correlated.sum() >= 2 * _LINKS
        # Gaps and feedback mislead the regressions about more than those edges are worth.
        if not self.misleading or (real and not (self.readings.gappy or self.readings.controllers)):
            return plain
        return found.with_pairs(theirs, plain)


def has_sensors(episodes: Episodes, settings: Settings, init: FittedWorld | None) -> bool:
    """Say whether a fit of these columns tells the readings from the states."""
    if init is not None:
        return init.manifest.sensors is not None and init.manifest.dynamics is not None
    layout = episodes.layout
    narrow = len(layout.states) <= MAX_SMOOTHED_STATES
    # In a loop, hidden causes are learned in a plant that has its sensors and disturbances.
    wanted = not settings.hidden or any(own.regulated for own in layout.columns)
    return narrow and len(layout.variables) <= MAX_SMOOTHED_VARIABLES and wanted


def earlier_sensors(init: FittedWorld) -> tuple[Sensors, tuple[Switch, ...]]:
    from elsewise.dynamics.equations import Equations
    from elsewise.inference.smoothing import Smoother

    system = init.system()
    assert isinstance(system.estimator, Smoother)
    switches = system.dynamics.terms.switches() if isinstance(system.dynamics, Equations) else ()
    return system.estimator.sensors, switches


def examine(
    readings: Readings, tests: EdgeTests | None, plain: Graph | None, progress: Progress
) -> Examination:
    """Search for a state-space model, unless the regressions behind `tests` have told all."""
    if tests and plain:
        hidden, curved, _ = find_signs(readings.vocabulary, tests, plain)
        hidden |= readings.gappy or _special(readings)
        # Only equations can take in the rows that were not kept.
        hidden |= bool(readings.episodes.sampled) and not curved
        if (few := len(tests.noise_level) <= _FEW) and not readings.settings.graph_only:
            # Of a few noisy states, a search costs less than networks, and finds friction.
            hidden |= curved and len(tests.rows) >= _ENOUGH and bool((tests.noise_level > 1).all())
        searchable = hidden and (few or np.median(tests.same_step.explained) < _ENTANGLED)
        # Under feedback, only a model of the disturbances keeps them out of the plant.
        if not (searchable or readings.controllers):
            found = following(readings.vocabulary, plain)
            return Examination(readings, found, Baseline(), False, curved or hidden)
    found, baseline = _search(readings, tests.curved if tests else (), progress)
    own = Examination(readings, found, baseline, True, found.incomplete)
    outdone = tests is not None and _outdone(found, tests).any()
    # The regressions can read the direction of a same-step link from the shape of its noise.
    return replace(
        own,
        incomplete=bool(
            own.incomplete or outdone or own.explosive or (found.model.links and not own.misleading)
        ),
    )


def retuned(readings: Readings, init: FittedWorld) -> Examination:
    kept, switches = earlier_sensors(init)
    vocabulary, log = readings.measured_from(kept.baseline), readings.log(kept.baseline)
    found = tuned(kept.model, switches, vocabulary, log, readings.suspects, kept.tolerance)
    searched = init.dynamics.kind in ("equations", "coefficients")
    return Examination(readings, found, kept.baseline, searched, True)


def _search(
    readings: Readings, leads: Sequence[Sequence[tuple[int, int]]], progress: Progress
) -> tuple[Identified, Baseline]:
    def under(
        baseline: Baseline, measured: Mapping[int, Sequence[int]]
    ) -> tuple[Identified, Baseline]:
        logs = (
            replace(readings.measured_from(baseline), leads=leads),
            readings.log(baseline),
            readings.suspects,
        )
        improved = partial(with_plants, measured=measured) if measured else None
        return identify(*logs, readings.warmup, partial(progress, "sensors"), improved), baseline

    episodes, scaling = readings.episodes, readings.scaling
    place, measured = episodes.layout.variables.index, defaultdict(list)
    for controller in readings.controllers:
        for name in controller.measured:
            measured[place(name)].append(place(controller.output))
    sound = scaling.standardise(np.where(readings.faults > 0, np.nan, episodes.variables))
    found, baseline = under(Baseline(Rest.of(scaling, sound, episodes.bounds)), measured)
    few = 0 < len(found.model.states) <= _FEW
    unstable = few and not found.model.curved and _UNSTABLE < growth(found.model) < _RUNAWAY
    if few and not measured and (baseline.rest or unstable):
        # In a slow system, a search may difference an equation where it should have added a drift.
        controls = range(scaling.n_states, len(scaling.variables))
        drifting = under(baseline, dict.fromkeys(found.model.states, controls))[0]
        found = min(found, drifting, key=lambda own: own.cost)
    # Linear equations carry what adds to a reading just as well themselves.
    linear, crowded = not (found.model.curved or found.switches), len(found.model.states) > _FEW
    if found.optimum and found.model.timed and not (linear or (found.spent and crowded)):
        added = clock_baseline(found.optimum.smoothing)
        price = np.log(len(readings.rows)) * len(added.weights)
        if added and (other := under(added, measured))[0].cost + price < found.cost:
            return other
    return found, baseline


def _special(readings: Readings) -> bool:
    """Whether there are switches, coarse sensors, or states that come to rest."""
    habits, states = readings.habits, readings.scaling.variables[: readings.scaling.n_states]
    odd = habits.rests | np.isfinite(habits.stops).any(axis=0) | (habits.rounding > 0)
    return any(odd[k] and not own.constant for k, own in enumerate(states))


def _outdone(found: Identified, tests: EdgeTests) -> np.ndarray:
    """Mark the states that the regressions foresee clearly better than their equations do."""
    surprise = [found.surprise.get(state, 0) for state in range(len(tests.innovations))]
    # A coarse sensor's equation is held to less than its readings show.
    exact = found.vocabulary.floors[: len(surprise)] == 0
    return exact & (surprise > _WORSE * tests.innovation_size)
