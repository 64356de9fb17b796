"""What is known, without ground truth, about how well learned states are pinned down."""

from typing import Literal

from elsewise.core.episodes import Layout
from elsewise.core.record import Record
from elsewise.core.settings import Objective
from elsewise.observation.backbones.spec import BackboneSpec

Standing = Literal["single", "block", "unsteady", "filler"]

_AGREED = 0.9


class StateCheck(Record):
    # The correlation with the same state as another seed learned it, on held-out rows.
    agreement: float | None = None
    # States that share this number get mixed with one another when the fit is repeated.
    block: int | None = None
    # The position of the state whose change per row this is.
    rate_of: int | None = None
    # One of the features, in a place that nothing was found for. If it is a function of the
    # other states it is redundant, and causes nothing.
    filler: bool = False
    redundant: bool = False
    # Given with the state's name.
    unit: str = ""


class Identification(Record):
    states: tuple[StateCheck, ...]
    # How many states the data suggest.
    suggested: int
    auxiliaries: tuple[str, ...]
    # In how many independent ways those change the size of the innovations.
    modulated: int

    @property
    def coordinates(self) -> int:
        """The number of states that are neither a rate nor a filler."""
        return sum(state.rate_of is None and not state.filler for state in self.states)

    @property
    def rates(self) -> dict[int, int]:
        """The position of each state that has a rate, and of that rate."""
        return {s.rate_of: k for k, s in enumerate(self.states) if s.rate_of is not None}

    def mixed_with(self, position: int) -> list[int]:
        """Return the other states of this one's block. Rates mix only with rates."""
        kinds = [(state.block, state.rate_of is None) for state in self.states]
        alike = [k for k, kind in enumerate(kinds) if kind == kinds[position] and k != position]
        return [] if self.states[position].filler else alike

    def standing(self, position: int) -> Standing:
        agreement = self.states[position].agreement
        if agreement is None:
            return "filler"
        if self.mixed_with(position):
            return "block"
        return "single" if agreement >= _AGREED else "unsteady"


class Perception(Record):
    """How learned states come from frames or channels."""

    kind: Literal["learned"] = "learned"
    # How recordings are read. Its states are the channels, if any.
    source: Layout
    backbone: BackboneSpec | None
    frame_size: tuple[int, int] | None
    # The share of what moves before a still camera, in held-out frames, that the states redraw.
    explained: float | None = None
    objective: Objective
    plain: bool
    # Whether an episode's first frame gets the rates of its second, and not zeros.
    first_rates: bool = False
    identification: Identification

    @property
    def need_two_rows(self) -> list[int]:
        """The positions of the states that an episode's first frame cannot show."""
        if self.backbone and (self.plain or self.backbone.kind == "flow"):
            return list(range(len(self.identification.states)))
        return list(self.identification.rates.values())
