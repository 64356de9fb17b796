"""The choices behind a fit, validated once."""

from operator import not_
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from elsewise.core.episodes import Record
from elsewise.core.errors import ElsewiseError
from elsewise.core.limits import (
    MAX_CONTEXT,
    MAX_KEYPOINTS,
    MAX_LAGS,
    MAX_LEARNED_STATES,
    MAX_PARAMETERS,
)
from elsewise.observation.learned.identification import Objective


class Flags(Record):
    """Each field is the flag of the same name."""

    @property
    def identity(self) -> str:
        """Text for a fingerprint. Later flags show only if set, so older checkpoints resume."""
        later = [name for name, field in type(self).model_fields.items() if not field.repr]
        return repr(self) + "".join(f" {n}={getattr(self, n)}" for n in later if getattr(self, n))

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Create settings, or name the flag that is wrong."""
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = "--" + str(problem["loc"][0]).replace("_", "-")
            rule = problem["msg"].removeprefix("Input ")
            raise ElsewiseError(f"{flag} {rule}, not {problem['input']!r}.") from None


class Settings(Flags):
    lags: int | None = Field(None, ge=1, le=MAX_LAGS)
    false_discovery_rate: float = Field(0.05, gt=0, le=0.5)
    forbid: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    graph_only: bool = False
    seed: int = Field(0, ge=0, lt=2**63)
    # Format 3. Left out where unused, so that earlier releases can open the model.
    parameters: int = Field(0, ge=0, le=MAX_PARAMETERS, exclude_if=not_, repr=False)
    context: int = Field(0, ge=0, le=MAX_CONTEXT, exclude_if=not_, repr=False)
    objects: tuple[str, ...] = Field((), exclude_if=not_, repr=False)

    @property
    def hidden(self) -> bool:
        return bool(self.parameters or self.context)


class StateSettings(Flags):
    """Where the states come from, and how they are learned."""

    perception: Literal["auto", "none", "channels", "video", "keypoints"] = "auto"
    states: int | None = Field(None, ge=1, le=MAX_LEARNED_STATES)
    backbone: str | None = None
    objective: Objective = "gcl"
    plain: bool = False
    keypoints: int | None = Field(None, ge=1, le=MAX_KEYPOINTS, repr=False)
    large: bool = Field(False, repr=False)
