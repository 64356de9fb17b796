"""What is known of a fitted model besides its arrays. `model.json` holds just this."""

from typing import Literal

from pydantic import Field

from elsewise.control.settings import Interface, PlannerSettings, PlannerTraining
from elsewise.core.actions import ActionSettings, ActionTraining
from elsewise.core.assessment import Assessment, StateFit
from elsewise.core.channels import Scaling
from elsewise.core.episodes import Layout
from elsewise.core.formulas import Formula
from elsewise.core.graph import ControlUse
from elsewise.core.hidden import HiddenSummary
from elsewise.core.keypoints import PRESENCE, Keypoints, OutcomeErrors
from elsewise.core.observation import ColumnsSpec
from elsewise.core.record import Record
from elsewise.core.sensors import SensorSummary
from elsewise.core.settings import Settings
from elsewise.core.tracks import Tracks
from elsewise.observation.backbones.spec import BackboneSpec
from elsewise.observation.learned.identification import Perception

Family = Literal[
    "equations",
    "autoregression",
    "varying_autoregression",
    "mechanisms",
    "attention",
    "coefficients",
    "objects",
]


class DynamicsSummary(Record):
    """Of the dynamics that answer."""

    kind: Family
    # The rows that they were given before a held-out window, and the fewest that they need.
    slots: int
    warmup: int
    # In words: what held-out free runs kept on top of linear equations.
    parts: tuple[str, ...]
    on_free_runs: bool = False
    held_out: Assessment
    # Of what-ifs from another first frame, where the states are keypoints.
    outcomes: OutcomeErrors | None = None
    # Training stopped at the --minutes cap.
    cut_short: bool = False

    @property
    def reads_hidden(self) -> bool:
        return self.kind in ("attention", "coefficients", "varying_autoregression", "objects")

    @property
    def regressed(self) -> bool:
        return self.kind in ("autoregression", "varying_autoregression")

    @property
    def models_disturbances(self) -> bool:
        return self.regressed or self.kind in ("equations", "coefficients")

    @property
    def description(self) -> str:
        first = ["linear equations"] * (self.kind != "objects")
        return ", ".join([*first, *self.parts, *["training on free runs"] * self.on_free_runs])


class WorldManifest(Record):
    kind: Literal["world-model"] = "world-model"
    settings: Settings
    # Of the states, the controls and the auxiliaries.
    layout: Layout
    scaling: Scaling
    episodes: int
    rows: int
    controls: tuple[ControlUse, ...]
    warnings: tuple[str, ...]
    observation: ColumnsSpec | Perception | Tracks | Keypoints = Field(discriminator="kind")
    # None after --graph-only.
    dynamics: DynamicsSummary | None
    hidden: HiddenSummary | None
    # None where the readings are taken for the states.
    sensors: SensorSummary | None = None
    # Empty without dynamics, for keypoints, and in a model from before format 7.
    formulas: tuple[Formula, ...] = ()

    @property
    def source(self) -> Layout:
        """How recordings are read."""
        return self.layout if isinstance(self.observation, ColumnsSpec) else self.observation.source

    @property
    def perception(self) -> Perception | None:
        return self.observation if isinstance(self.observation, Perception) else None

    @property
    def tracks(self) -> Tracks | None:
        return self.observation if isinstance(self.observation, Tracks) else None

    @property
    def keypoints(self) -> Keypoints | None:
        return self.observation if isinstance(self.observation, Keypoints) else None

    @property
    def tested_hidden(self) -> HiddenSummary | None:
        """The hidden causes, unless they are confounders, which have no spread and no tests."""
        return self.hidden if self.hidden and self.hidden.estimator != "confounders" else None

    @property
    def forecast_fits(self) -> dict[str, StateFit]:
        """The held-out errors by which forecasts are judged. Of keypoints, only places count."""
        assert self.dynamics is not None
        fits = zip(self.layout.states, self.dynamics.held_out.states, strict=True)
        numbers = self.keypoints.numbers if self.keypoints else 1
        return {
            name: fit
            for k, (name, fit) in enumerate(fits)
            if fit.baseline_error and k % numbers < PRESENCE
        }

    @property
    def drawn_states(self) -> list[str]:
        """With the coordinates that follow from them."""
        return [*self.layout.states, *dict(self.tracks.settled if self.tracks else ())]

    @property
    def causes(self) -> list[str]:
        """The names of the graph's rows: the variables, then any hidden causes that were tested."""
        return [*self.layout.variables, *(self.tested_hidden.names if self.tested_hidden else ())]


class PlannerManifest(Record):
    kind: Literal["planner"] = "planner"
    settings: PlannerSettings
    # Its states and controls, and as its one auxiliary any reward.
    layout: Layout
    interface: Interface
    training: PlannerTraining
    warnings: tuple[str, ...]
    # With --world: the model whose states it plans on, and the size of any frames that it sees.
    world: WorldManifest | None = None
    frame_size: tuple[int, int] | None = None

    @property
    def observed(self) -> list[str]:
        """The columns of an observation. There are none if it is a frame."""
        return [] if self.frame_size else (self.world.source if self.world else self.layout).states


class ActionManifest(Record):
    kind: Literal["actions"] = "actions"
    settings: ActionSettings
    backbone: BackboneSpec
    # The last is none.
    actions: tuple[str, ...] = Field(min_length=2)
    training: ActionTraining
    warnings: tuple[str, ...]


AnyManifest = WorldManifest | PlannerManifest | ActionManifest
