"""The choices behind a world model."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from elsewise.core.limits import (
    MAX_CONTEXT,
    MAX_KEYPOINTS,
    MAX_LAGS,
    MAX_LEARNED_STATES,
    MAX_PARAMETERS,
)
from elsewise.core.options import Options, Seeded

Objective = Literal["tcl", "gcl", "infonce"]
_AUTO_PARAMETERS, _AUTO_CONTEXT, _EPISODES_EACH = 6, 3, 5


class FitOptions(Seeded):
    """Of the graph and the dynamics."""

    parameters: Annotated[int, Field(ge=0, le=MAX_PARAMETERS)] | Literal["auto"] = 0
    """Learn up to this many hidden quantities that differ between episodes, or auto."""
    context: Annotated[int, Field(ge=0, le=MAX_CONTEXT)] | Literal["auto"] = 0
    """Learn up to this many hidden quantities that drift within an episode, or auto."""
    objects: tuple[str, ...] = ()
    """The columns of one of several like objects, as x1,vx1. Give each object's."""
    lags: int | None = Field(default=None, ge=1, le=MAX_LAGS)
    """The longest delay to consider, in rows. By default the data choose, up to 19."""
    false_discovery_rate: float = Field(default=0.05, gt=0, le=0.5)
    """The share of selected edges that may be chance."""
    forbid: tuple[str, ...] = ()
    """An edge to rule out, as 'cause->effect'. A star stands for all other columns."""
    require: tuple[str, ...] = ()
    """An edge to keep whatever the test says, as 'cause->effect'."""
    graph_only: bool = False
    """Find the graph, and skip the dynamics."""

    @field_validator("parameters", "context", mode="before")
    @classmethod
    def _count(cls, given: Any) -> Any:
        return given.strip().casefold() if isinstance(given, str) else given or 0

    @field_validator("objects", "forbid", "require", mode="before")
    @classmethod
    def _texts(cls, given: Any) -> Any:
        """One may be given alone, and an object's columns as a list."""
        if not isinstance(given, list | tuple):
            return [given] if isinstance(given, str) else given
        return [",".join(own) if isinstance(own, list | tuple) else own for own in given]

    @property
    def hidden(self) -> bool:
        return bool(self.parameters or self.context)


class Settings(FitOptions):
    parameters: int = Field(default=0, ge=0, le=MAX_PARAMETERS)
    context: int = Field(default=0, ge=0, le=MAX_CONTEXT)
    # The kinds of hidden cause whose number the user left open.
    auto: tuple[str, ...] = ()

    @classmethod
    def of(cls, asked: FitOptions, episodes: int) -> "Settings":
        """An open number becomes the most that are looked for."""
        most = {
            "parameters": min(max(1, episodes // _EPISODES_EACH), _AUTO_PARAMETERS),
            "context": _AUTO_CONTEXT,
        }
        most = {kind: own for kind, own in most.items() if getattr(asked, kind) == "auto"}
        return cls.model_validate(dict(asked) | most | {"auto": tuple(most)})


class TrackSettings(Options):
    """What to follow in a video."""

    point: tuple[str, ...] = ()
    """A thing to follow, by its pixel: ball=320,240, or in step 12, ball=320,240@12."""
    scale: str | None = None
    """Two pixels and the metres between them: 100,400,500,400=0.5. Then y points up."""
    stabilize: bool = True
    """Remove the camera's own motion."""

    @field_validator("point", mode="before")
    @classmethod
    def _several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or ()


class StateSettings(TrackSettings):
    """Where the states come from, and how they are learned."""

    states: int | None = Field(default=None, ge=1, le=MAX_LEARNED_STATES)
    """Learn this many states from the frames, or else from the columns."""
    perception: Literal["auto", "none", "channels", "video", "tracks", "keypoints"] = "auto"
    """The states' source: auto, tracks, video, keypoints, channels or none (the columns)."""
    backbone: str | None = None
    """For frames: colours, flow, textures, pixels, diffusion, dinov2, a hub name or a folder."""
    objective: Objective = "gcl"
    """The contrast that aligns learned states: gcl, tcl or infonce."""
    plain: bool = False
    """Learn states by contrast alone, without the help of their dynamics."""
    keypoints: int | None = Field(default=None, ge=1, le=MAX_KEYPOINTS)
    """How many keypoints follow objects. By default there is one for each."""
    large: bool = False
    """With keypoints, train at the paper's scale. That takes a GPU, or days."""
