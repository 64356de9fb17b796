"""What a user asks about, checked before anything heavy is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from elsewise.core.errors import ElsewiseError
from elsewise.core.intervention import Intervention
from elsewise.core.limits import MAX_CELLS, MAX_STEPS


@dataclass(frozen=True)
class Request:
    """The steps, episodes and changes that a user asks about."""

    start: int
    steps: int | None
    episode: str | None
    do: Sequence[Intervention]
    # A forecast may pass the last row; a what-if ends with the recording.
    open_ended: bool
    # The variables that keep following their mechanisms, and factors on controllers' feedback.
    react: Sequence[str] = ()
    gains: Sequence[Intervention] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.start, Integral) or self.start < 0:
            raise ElsewiseError(f"`from_` must be a row number, 0 or more, not {self.start!r}.")
        require_steps(self.steps, MAX_STEPS)

    def require_room(self, episodes: int, variables: int) -> None:
        """Refuse a forecast that is too large to hold."""
        count = episodes if self.episode is None else 1
        if self.open_ended and count * (self.steps or 0) * variables > MAX_CELLS:
            raise ElsewiseError(
                f"The answer needs over {MAX_CELLS:,} values. Lower `steps`, or pick an episode."
            )


def require_steps(steps: int | None, most: int, when: str = "") -> None:
    if steps is not None and not (isinstance(steps, Integral) and 1 <= steps <= most):
        raise ElsewiseError(f"`steps` must be from 1 to {most:,}{when}, not {steps!r}.")
