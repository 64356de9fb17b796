"""The family of long autoregressions whose weights follow hidden causes."""

from dataclasses import replace

import numpy as np
import torch

from elsewise.core.graph import Graph
from elsewise.core.hidden import HiddenSummary
from elsewise.dynamics.autoregression import Autoregression
from elsewise.feedback.autoregression import opposite_draws
from elsewise.feedback.variation import Variation, find_variation
from elsewise.fitting import autoregression
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.graph.criterion import judge_causes
from elsewise.inference.autoregression import STRIDE, WeightEstimator
from elsewise.inference.smoothing import with_causes
from elsewise.statespace.edges import Evidence
from elsewise.training.loop import Trainer


def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    assert problem.regression is not None
    settings, bounds = problem.settings, problem.episodes.bounds
    trainer.progress("parameters", 0, 1)
    found = find_variation(problem.regression, problem.graph.score, bounds, settings)
    average = autoregression.fit(replace(problem, regression=found.regression), trainer)
    plain, fixed = average.system, found.factors[0][0]
    assert isinstance(plain.dynamics, Autoregression) and isinstance(plain.rival, Autoregression)
    dynamics, rival = (
        replace(own, loadings=torch.as_tensor(found.loadings(within)))
        for own, within in ((plain.dynamics, problem.held | True), (plain.rival, ~problem.held))
    )
    if len(fixed.loadings):
        # For all that the parameters may miss of an episode.
        draws = opposite_draws(fixed.doubt(), np.random.default_rng([trainer.seed, 1]))
        added = torch.as_tensor(found.directions.laid_out(draws))
        dynamics = replace(dynamics, weights=dynamics.weights + added)
    keep = np.r_[np.ones(len(fixed.loadings)), found.keep]
    estimator, other = (WeightEstimator(own, found.precision, keep) for own in (dynamics, rival))
    posterior, graph = estimator.infer(problem.series, bounds), _graph(found, plain.graph, problem)
    causes = graph.used[None, len(plain.graph.used) :]
    hidden = HiddenSummary(
        estimator="autoregression",
        causes=judge_causes(causes, posterior.parameters, posterior.context),
        n_parameters=len(fixed.loadings),
        persistence=found.keep.max(initial=0),
        stride=STRIDE,
        objects=(),
    )
    system = replace(
        plain,
        graph=graph,
        dynamics=dynamics,
        rival=rival,
        estimator=with_causes(plain.estimator, estimator),
        rival_estimator=with_causes(plain.estimator, other),
        hidden=hidden,
    )
    return replace(average, family="varying_autoregression", system=system)


def _graph(found: Variation, plant: Graph, problem: Problem) -> Graph:
    """Add a row for each hidden cause to the plant's graph."""
    row = len(plant.used)
    evidence = Evidence(
        row + sum(len(own.loadings) for own, _ in found.factors), plant.used.shape[1]
    )
    for factors, _ in found.factors:
        evidence.of_factors(factors, row, found.directions.state)
        row += len(factors.loadings)
    return evidence.below(plant, problem.settings.false_discovery_rate)
