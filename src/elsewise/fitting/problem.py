"""What every family of dynamics is given, and what it returns."""

from dataclasses import dataclass

from elsewise.core.assessment import Assessment
from elsewise.core.channels import Series
from elsewise.core.episodes import Episodes
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.keypoints import OutcomeErrors
from elsewise.core.observation import Observation
from elsewise.core.settings import Settings
from elsewise.core.split import Mask
from elsewise.core.system import System
from elsewise.feedback.autoregression import Regression
from elsewise.fitted.manifest import Family
from elsewise.fitted.models import FittedWorld
from elsewise.fitting.sensors import Examination
from elsewise.graph.discovery import EdgeTests
from elsewise.graph.knowledge import Knowledge
from elsewise.graph.selection import Selection, select_edges, with_rates, with_readouts
from elsewise.statespace.stability import growth

_LOOSE = 1.001


@dataclass(frozen=True, eq=False)
class Problem:
    observation: Observation
    # Their columns are the states.
    episodes: Episodes
    series: Series
    held: Mask
    settings: Settings
    # The model that is fine-tuned.
    init: FittedWorld | None
    max_lag: int
    graph: Graph
    controls: tuple[ControlUse, ...]
    warnings: tuple[str, ...]
    # None where the graph is kept from `init`, or too few rows are complete.
    tests: EdgeTests | None
    # None where the readings are taken for the states. Otherwise `series` lacks the bad ones.
    examined: Examination | None = None
    # The plant of a log with many loops, or a rival to the equations of one with few.
    regression: Regression | None = None

    @property
    def families(self) -> list[Family]:
        """Those to fit, in order. Each is a module of this package, with a function `fit`."""
        if self.observation.spec.kind == "keypoints":
            return [] if self.settings.graph_only else ["objects"]
        latent: list[Family] = ["attention"] if self.settings.hidden else []
        if latent and self._in_loop:
            regressed = self._plain == ["autoregression"]
            return ["varying_autoregression" if regressed else "coefficients", *self._plain]
        if self.settings.graph_only or (self.init and self.init.dynamics.kind == "attention"):
            return latent
        return latent + self._plain

    @property
    def _in_loop(self) -> bool:
        """Whether hidden causes belong in the plant's own equations."""
        if self.init:
            hidden = self.init.manifest.hidden
            return hidden is not None and hidden.in_plant
        found = self.examined is not None and self.examined.identified.optimum is not None
        found |= self.regression is not None
        looped = any(own.regulated for own in self.controls)
        return found and looped and not (self.settings.graph_only or self.settings.objects)

    @property
    def _plain(self) -> list[Family]:
        if self.regression:
            searched = self.examined and self.examined.searched
            return ["equations", "autoregression"] if searched else ["autoregression"]
        if self.examined is None or not self.examined.searched:
            return ["mechanisms"]
        # Free runs under feedback would learn to read the states off the controller's output.
        if any(own.regulated and own.excited for own in self.controls):
            # A loop without excitation may have given a plant that only its controller holds.
            doubted = any(own.regulated and not own.excited for own in self.controls)
            loose = doubted and self.tests and growth(self.examined.identified.model) > _LOOSE
            return ["equations", "mechanisms"] if loose else ["equations"]
        # Networks train only where the equations leave something to learn.
        # Mechanisms know nothing of where a run began.
        if not self.examined.incomplete or self.tests is None or self.examined.baseline.rest:
            return ["equations"]
        return ["mechanisms"] if self.examined.explosive else ["equations", "mechanisms"]

    @property
    def trains(self) -> bool:
        """Networks are for what closed forms leave, which feedback can hide from one step."""
        reacts = any(control.reacts for control in self.controls)
        wanted = self.examined is None or self.examined.incomplete or reacts
        return wanted and bool({*self.families} & {"mechanisms", "attention", "objects"})

    def select(self, tests: EdgeTests) -> Selection:
        return select(tests, self.observation, self.settings)


@dataclass(frozen=True, eq=False)
class FamilyFit:
    family: Family
    system: System
    # The rows that it reads before the latest.
    max_lag: int
    # The rest is for `DynamicsSummary`.
    parts: tuple[str, ...]
    # The steps that its choices were judged over.
    horizon: int = 1
    on_free_runs: bool = False
    outcomes: OutcomeErrors | None = None
    # None until it is calibrated.
    held_out: Assessment | None = None


def select(tests: EdgeTests, observation: Observation, settings: Settings) -> Selection:
    knowledge = Knowledge.parse(observation.layout, settings.forbid, settings.require)
    filmed = observation.spec.kind == "learned" and observation.spec.backbone is not None
    selection = select_edges(tests, knowledge, settings.false_discovery_rate, filmed)
    if observation.spec.kind != "learned":
        return selection
    found = observation.spec.identification
    selection = with_readouts(selection, [own.redundant for own in found.states])
    return with_rates(selection, tests, found.rates) if found.rates else selection
