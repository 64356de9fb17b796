"""The family of random coefficients: hidden causes inside the equations of a loop's plant.

Parameters move the weights, and the context is the drifting loads that the plant already has.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from elsewise.core.graph import Graph
from elsewise.core.hidden import ENOUGH_EPISODES_EACH, HiddenSummary
from elsewise.core.system import System
from elsewise.dynamics.equations import Equations
from elsewise.fitting import equations
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.graph.criterion import judge_causes
from elsewise.inference.coefficients import CoefficientEstimator
from elsewise.statespace.coefficients import (
    HiddenTerms,
    Numbers,
    Variation,
    averaged,
    find_variation,
    free_drives,
    shifted,
    varying,
)
from elsewise.statespace.edges import Evidence
from elsewise.statespace.identification import memory_of, tuned
from elsewise.statespace.outliers import tolerances
from elsewise.statespace.polishing import variants_of, widened
from elsewise.statespace.sensors import as_log
from elsewise.training.loop import Trainer

# The rows times the latent signals that are fitted, and the rows of one episode among them.
_CELLS, _MOST_EACH = 80_000, 2000
# The shape of the parameters' spread takes more episodes to show than their loadings do.
_MORE_FOR_AXES = 3


def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    assert problem.examined is not None
    episodes, sensors = problem.episodes, problem.examined.sensors
    lengths = np.diff(episodes.bounds).clip(max=_MOST_EACH)
    order = np.random.default_rng(trainer.seed).permutation(len(episodes))
    afforded = max(_CELLS // len(sensors.model.latent), 5 * _MOST_EACH)

    def sample(most: int) -> tuple[np.ndarray, np.ndarray, Numbers]:
        chosen = np.sort(order[lengths[order].cumsum() <= most])
        rows = np.concatenate([episodes.bounds[k] + np.arange(lengths[k]) for k in chosen])
        return chosen, rows, np.arange(len(chosen)).repeat(lengths[chosen])

    (chosen, rows, numbers), raw, variation = sample(afforded), problem.examined.raw, None
    trainer.progress("parameters", 0, 1)
    if problem.settings.parameters:
        log = sensors.sound(raw.take(rows))
        variation = find_variation(sensors.model, log, numbers, problem.settings.parameters)
    if variation and 1 < len(variation.loadings) <= len(episodes) / ENOUGH_EPISODES_EACH:
        _, more, own_numbers = sample(_MORE_FOR_AXES * afforded)
        variation = variation.untangled(sensors.sound(raw.take(more)), own_numbers)
    if variation is None:
        system = equations.fit(problem, trainer).system
        assert isinstance(system.dynamics, Equations) and isinstance(system.rival, Equations)
        pair = [system.dynamics, system.rival]
    else:
        training = ~problem.held[rows]
        blind = variation.on(np.unique(numbers[training]))
        pair = [
            _equations(
                problem,
                own,
                variation.factors.posterior[0][numbers[kept]],
                rows[kept],
                trainer.seed,
            )
            for own, kept in ((variation, training | True), (blind, training))
        ]
    return _with_context(problem, pair, variation, chosen.tolist())


def _equations(
    problem: Problem,
    variation: Variation,
    parameters: Float[np.ndarray, "row parameter"],
    rows: np.ndarray,
    seed: int,
) -> Equations:
    """Fit the average weights and the noise to some rows, with their episodes' parameters."""
    examined, offsets = problem.examined, parameters @ variation.loadings
    assert examined is not None
    sensors, earlier = examined.sensors, examined.identified
    log = as_log(
        examined.raw.take(rows), examined.faults[rows] > 0, sensors.scaling, sensors.habits
    )
    model, none = shifted(variation.model, offsets), np.zeros_like(log.seen)
    found = tuned(model, earlier.switches, earlier.vocabulary, log, none, sensors.tolerance)
    assert found.optimum is not None
    # The filter's memory is measured on other rows than the weights were laid out for.
    model = averaged(found.model, offsets)
    usual = found.optimum._replace(smoothing=found.optimum.smoothing.under(model))
    sensors = replace(
        sensors,
        model=model,
        tolerance=tolerances(found.optimum.smoothing),
        memory=memory_of(usual),
        hidden=HiddenTerms(variation.loadings, np.zeros(0, int), np.zeros(0), np.zeros(0)),
    )
    terms = variants_of(model, found, 1, seed, doubting=False)
    return Equations(sensors, widened(terms, variation.doubt, seed))


def _with_context(
    problem: Problem, pair: list[Equations], variation: Variation | None, chosen: list[int]
) -> FamilyFit:
    """Name the largest free drives as the context, and describe all causes."""
    sensors, sample = pair[0].sensors, problem.episodes.select(chosen)
    model, drives = sensors.model, np.array(free_drives(sensors.model), int)
    if variation is None:
        terms = HiddenTerms(np.zeros((0, len(model.weights))), drives[:0], np.zeros(0), np.zeros(0))
        pair = [replace(own, sensors=replace(own.sensors, hidden=terms)) for own in pair]
    series = replace(
        problem.series, values=sensors.scaling.standardise(sample.variables), episodes=sample
    )
    loads = (
        CoefficientEstimator(pair[0].sensors).infer(series, sample.bounds).whole.signals[:, drives]
    )
    # A drive counts by its size beside its state's own noise.
    owners = [model.place[model.owner(drive)] for drive in drives.tolist()]
    sizes = loads.std(axis=0) / (model.process[owners] + model.sensor[owners]) ** 0.5
    kept = np.argsort(-sizes)[: min(problem.settings.context, np.count_nonzero(sizes))]
    context = {
        "drives": drives[kept],
        "centre": loads.mean(axis=0)[kept],
        "scale": loads.std(axis=0)[kept],
    }
    dynamics, rival = (
        replace(own, sensors=replace(own.sensors, hidden=own.sensors.hidden._replace(**context)))
        for own in pair
        if own.sensors.hidden
    )
    estimator = CoefficientEstimator(dynamics.sensors)
    posterior = estimator.infer(series, sample.bounds)
    graph, first = _graph(problem, dynamics, variation, posterior.context.std.numpy()), model.clock
    hidden = HiddenSummary(
        estimator="coefficients",
        causes=judge_causes(graph.used[None, first:], posterior.parameters, posterior.context),
        n_parameters=posterior.parameters.mean.shape[1],
        persistence=posterior.keep.max(initial=0),
        stride=1,
        objects=(),
    )
    system = System(
        problem.observation,
        graph,
        problem.controls,
        dynamics,
        rival,
        refitted=True,
        estimator=estimator,
        rival_estimator=CoefficientEstimator(rival.sensors),
        hidden=hidden,
    )
    parts = tuple(dynamics.parts())
    return FamilyFit("coefficients", system, dynamics.history, parts, equations.HORIZON)


def _graph(
    problem: Problem,
    dynamics: Equations,
    variation: Variation | None,
    doubt: Float[np.ndarray, "row context"],
) -> Graph:
    """Add a row for each hidden cause to the plant's graph."""
    model, terms = dynamics.sensors.model, dynamics.sensors.hidden
    assert terms is not None
    first, count = model.clock, len(terms.loadings)
    evidence = Evidence(first + count + len(terms.drives), dynamics.scaling.n_states)
    effects = np.array([model.owner(own.effect) for own in model.weights])[varying(model)]
    if variation:
        evidence.of_factors(variation.factors, first, effects)
    for k, drive in enumerate(terms.drives.tolist()):
        # Each stretch as long as its memory shows it once.
        shown = len(doubt) * model.process[model.place[drive]] / (2 * terms.scale[k] ** 2)
        gain = max(shown, 1) / np.mean(doubt[:, k] ** 2)
        evidence.present((first + count + k, model.owner(drive)), gain, 1, 1, terms.scale[k])
    plant = equations.graph_of(problem).with_causes(first)
    return evidence.below(plant, problem.settings.false_discovery_rate)
