"""A state-space model: how states are seen, how they move, and what else moves them."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Bool, Float

from elsewise.core.channels import Scaling, Series
from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import ElsewiseError
from elsewise.core.estimator import Estimator, FullyObserved, Posterior
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.hidden import HiddenSummary
from elsewise.core.norm import Norm
from elsewise.core.observation import Observation

NO_DYNAMICS = (
    "This model was fitted with `graph_only=True`, so it has no dynamics. Fit it again without."
)


@dataclass(frozen=True)
class NoiseModel:
    """Recorded noise to draw from, and what held-out forecasts showed about using it."""

    # Whole stretches keep the noise's shape, and its dependence across states and steps.
    stretches: Float[np.ndarray, "stretch step state"]
    # Factors on the band's width; the last row serves all later steps.
    widening: Float[np.ndarray, "step state"]
    # Whether the mean of the noisy runs forecasts a state better than the run without noise.
    averaged: Bool[np.ndarray, " state"]
    # Where errors grow with the motion, the band follows this power of a run's pace over the usual.
    power: Float[np.ndarray, " state"] | None = None
    usual_pace: Float[np.ndarray, "1"] | None = None


@dataclass(frozen=True, eq=False)
class System:
    """All that a forecast or a what-if needs."""

    observation: Observation
    graph: Graph
    controls: tuple[ControlUse, ...]
    dynamics: Dynamics
    # The dynamics before their last stage of fitting. How far an answer moved since then shows
    # the luck of the search for them, which variants of the weights do not.
    rival: Dynamics
    # That last stage added the held-out rows.
    refitted: bool = False
    # Under feedback, training on free runs learns to read the states off the recorded controls,
    # which helps forecasts and bends effects. What-ifs then follow this fit to single steps, and
    # their band spans the answers of both.
    single_step: Dynamics | None = None
    estimator: Estimator = field(default_factory=FullyObserved)
    # The one that goes with the rival, if that is another.
    rival_estimator: Estimator | None = None
    hidden: HiddenSummary | None = None
    # None until it is calibrated.
    calibration: NoiseModel | None = None
    # Only the system that answers has one.
    norm: Norm | None = None

    @property
    def layout(self) -> Layout:
        return self.observation.layout

    @property
    def scaling(self) -> Scaling:
        return self.dynamics.scaling

    @property
    def noise(self) -> NoiseModel:
        if self.calibration is None:
            raise ElsewiseError(NO_DYNAMICS)
        return self.calibration

    @property
    def causes(self) -> list[str]:
        """The names of the graph's rows: the variables, then any hidden causes."""
        return [*self.layout.variables, *(self.hidden.names if self.hidden else ())]

    @property
    def causal(self) -> Dynamics:
        """The dynamics that changes are followed through."""
        return self.single_step or self.dynamics

    @property
    def blind(self) -> "System":
        """The system that never trained on the held-out rows. Figures on them are its own."""
        if not self.refitted:
            return self
        return replace(self, dynamics=self.rival, estimator=self.rival_estimator or self.estimator)

    def infer(self, episodes: Episodes) -> Posterior:
        return self.estimator.infer(Series.of(episodes, self.scaling), episodes.bounds)
