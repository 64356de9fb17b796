"""What a model says of its hidden causes."""

from typing import Literal

from elsewise.core.episodes import Column
from elsewise.core.errors import ElsewiseError, counted, listing
from elsewise.core.limits import MAX_ATTENDED_VARIABLES, MAX_OBJECTS
from elsewise.core.record import Record
from elsewise.core.settings import Settings

# With fewer episodes for each parameter, they may only tell the runs apart.
ENOUGH_EPISODES_EACH = 20


class Cause(Record):
    """A parameter or a context. Over the recordings it has mean 0 and variance about 1."""

    name: str
    low: float
    high: float
    # The usual standard deviation of its posterior.
    std: float
    # The states that it drives, and the share of rows in which it drives any.
    children: tuple[int, ...]
    active_share: float
    # The hidden causes that the graphical criterion cannot tell it from, by position.
    entangled_globally: tuple[int, ...]
    entangled_locally: tuple[int, ...]


class HiddenSummary(Record):
    """Parameters come first, then context. Those that were dropped are not listed."""

    estimator: Literal["variational", "coefficients", "autoregression", "confounders"]
    causes: tuple[Cause, ...]
    n_parameters: int
    # The context's correlation between rows, and the rows in one step of its prior.
    persistence: float
    stride: int
    # The variables of each object token, by position.
    objects: tuple[tuple[int, ...], ...]
    # Whether parameters are read from rows that are filtered against sensor noise.
    prefiltered: bool = False
    # Held-out forecast error as a share of that without hidden causes. None after --graph-only.
    error_ratio: float | None = None

    @property
    def in_plant(self) -> bool:
        """Whether they are part of the plant of a loop."""
        return self.estimator in ("coefficients", "autoregression")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(cause.name for cause in self.causes)

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.names[: self.n_parameters]

    @property
    def context(self) -> tuple[str, ...]:
        return self.names[self.n_parameters :]

    def standing(self, cause: Cause) -> str:
        """Word the graphical criterion's verdict."""
        if cause.entangled_locally:
            return f"entangled with {listing(self.names[k] for k in cause.entangled_locally)}"
        if not cause.children:
            return "not identifiable"
        return "identifiable" + " by when it acts" * bool(cause.entangled_globally)

    @property
    def columns(self) -> tuple[Column, ...]:
        """To a change, a hidden cause is a control that nobody logged."""
        return tuple(Column(name=name, role="control") for name in self.names)


def hidden_names(parameters: int, context: int) -> list[str]:
    kinds = {"parameter": parameters, "context": context}
    return [f"{kind}_{number}" for kind, count in kinds.items() for number in range(count)]


def hidden_flag(settings: Settings) -> str:
    """Return the option that asked for hidden causes, for a message."""
    kind = "parameters" if settings.parameters else "context"
    return f"`{kind}={'auto' if kind in settings.auto else getattr(settings, kind)}`"


def require_attendable(settings: Settings, variables: int) -> None:
    if variables > MAX_ATTENDED_VARIABLES:
        raise ElsewiseError(
            f"{hidden_flag(settings)} takes at most {MAX_ATTENDED_VARIABLES} variables, and these "
            f"recordings have {variables}. Leave some out with `ignore`, or learn fewer "
            "with `states`."
        )


def require_objects(count: int) -> None:
    if count == 1 or count > MAX_OBJECTS:
        raise ElsewiseError(
            f"`objects` names {counted(count, 'object')}. Give it once for each of 2 to "
            f"{MAX_OBJECTS} objects, as in `objects` x1,vx1 `objects` x2,vx2."
        )
