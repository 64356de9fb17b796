"""What `model.json` holds."""

from typing import Literal

from pydantic import Field

from elsewise.control.settings import Interface, PlannerSettings, PlannerTraining
from elsewise.core.actions import ActionSettings, ActionTraining
from elsewise.core.assessment import Assessment, StateFit
from elsewise.core.channels import Scaling
from elsewise.core.episodes import Layout, Record
from elsewise.core.graph import ControlUse
from elsewise.core.hidden import HiddenSummary
from elsewise.core.keypoints import PRESENCE, Keypoints
from elsewise.core.settings import Settings
from elsewise.observation.backbones.spec import BackboneSpec
from elsewise.observation.learned.identification import Identification, Objective

# Format 2 adds `perception`, 3 `hidden`, 4 `keypoints`, 5 planners, and 6 models of actions.
# A model is written in the earliest that holds it.
FORMAT_VERSION = 6
NO_DYNAMICS = (
    "This model was fitted with --graph-only, so it has no dynamics. "
    "Fit it again without that flag."
)


class DynamicsSummary(Record):
    """What the arrays of the dynamics do not say themselves."""

    kind: Literal["mechanisms", "attention", "objects"] = "mechanisms"
    slots: int
    warmup: int
    # What held-out free runs kept on top of linear equations.
    parts: tuple[str, ...]
    held_out: Assessment
    # Training stopped at the --minutes cap.
    cut_short: bool = False

    @property
    def description(self) -> str:
        return ", ".join([*["linear equations"] * (self.kind != "objects"), *self.parts])


class Perception(Record):
    """How learned states come from frames or channels."""

    # How recordings are read. Its states are the channels, if any.
    source: Layout
    backbone: BackboneSpec | None
    frame_size: tuple[int, int] | None
    objective: Objective
    plain: bool
    identification: Identification

    @property
    def need_two_rows(self) -> list[int]:
        """The positions of the states that an episode's first frame cannot show."""
        if self.backbone and (self.plain or self.backbone.kind == "flow"):
            return list(range(len(self.identification.states)))
        return list(self.identification.rates.values())


class WorldManifest(Record):
    format_version: Literal[1, 2, 3, 4] = 1
    kind: Literal["world-model"] = "world-model"
    settings: Settings
    layout: Layout
    scaling: Scaling
    episodes: int
    rows: int
    controls: tuple[ControlUse, ...]
    warnings: tuple[str, ...]
    # None after --graph-only.
    dynamics: DynamicsSummary | None = None
    # None where the columns are the states.
    perception: Perception | None = Field(default=None, exclude_if=lambda value: value is None)
    # None without --parameters and --context.
    hidden: HiddenSummary | None = Field(default=None, exclude_if=lambda value: value is None)
    # None without --perception keypoints, which leaves the last two None.
    keypoints: Keypoints | None = Field(default=None, exclude_if=lambda value: value is None)
    # Names the file of arrays, and shows whether that is whole.
    weights_sha256: str = Field(default="", pattern="^[0-9a-f]*$")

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
    def causes(self) -> list[str]:
        """The names of a graph's rows: the variables, then any hidden causes."""
        return [*self.layout.variables, *(self.hidden.names if self.hidden else ())]


class PlannerManifest(Record):
    format_version: Literal[5] = 5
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
    weights_sha256: str = Field(default="", pattern="^[0-9a-f]*$")


class ActionManifest(Record):
    format_version: Literal[6] = 6
    kind: Literal["actions"] = "actions"
    settings: ActionSettings
    backbone: BackboneSpec
    # The last is none.
    actions: tuple[str, ...] = Field(min_length=2)
    training: ActionTraining
    warnings: tuple[str, ...]
    weights_sha256: str = Field(default="", pattern="^[0-9a-f]*$")


AnyManifest = WorldManifest | PlannerManifest | ActionManifest
KINDS: dict[str, type[AnyManifest]] = {"planner": PlannerManifest, "actions": ActionManifest}
