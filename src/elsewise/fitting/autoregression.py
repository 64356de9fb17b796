"""The family of long autoregressions, which finding the structure has already fitted."""

from dataclasses import replace

import torch

from elsewise.core.estimator import FullyObserved
from elsewise.core.system import System
from elsewise.dynamics.autoregression import Autoregression
from elsewise.fitting.problem import FamilyFit, Problem
from elsewise.inference.smoothing import Smoother
from elsewise.training.loop import Trainer


def fit(problem: Problem, trainer: Trainer) -> FamilyFit:
    regression, examined = problem.regression, problem.examined
    assert regression is not None
    dynamics, rival = (
        Autoregression(problem.series.scaling, torch.as_tensor(own.variants(trainer.seed)))
        for own in (regression, regression.rival(~problem.held))
    )
    system = System(
        problem.observation,
        problem.graph if problem.init else replace(problem.graph, used=regression.evidence().used),
        problem.controls,
        dynamics,
        rival,
        refitted=True,
        estimator=Smoother(examined.sensors, trusting=True) if examined else FullyObserved(),
    )
    return FamilyFit("autoregression", system, regression.max_lag, ("a long past",))
