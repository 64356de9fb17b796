"""The interface between recordings and states, and its plainest case."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from elsewise.core.episodes import Column, Episodes, Layout
from elsewise.core.errors import ElsewiseError, listing
from elsewise.core.footage import Footage, Frame
from elsewise.core.record import Record

States = Float[np.ndarray, "row state"]
# Takes one episode's frames or rows of channels in turn, and gives the states of each.
Stream = Callable[[np.ndarray], Float[np.ndarray, " state"]]


class Observation(ABC):
    # What `model.json` says of it. Its `source` is the layout of the recordings that are read.
    spec: Any
    # The states, controls and auxiliaries that result.
    layout: Layout

    @abstractmethod
    def states(self, recordings: Episodes, device: str = "auto") -> States:
        """Return every row's states, from that row and earlier ones."""

    @abstractmethod
    def stream(self) -> Stream:
        """Begin an episode whose rows come one at a time. They get the values of `states`."""

    def encode(self, recordings: Episodes, device: str = "auto") -> Episodes:
        """Return the recordings with states in place of frames or channels. NaN is unseen."""
        return self.with_states(recordings, self.states(recordings, device))

    def with_states(self, recordings: Episodes, states: States) -> Episodes:
        values = np.hstack([states, recordings.values[:, len(recordings.layout.states) :]])
        return replace(recordings, layout=self.layout, values=values, footage=())

    def fitted_to(self, episodes: Episodes) -> "Observation":
        """Return the same model, as part of a fit on these states."""
        return self

    @property
    def draws(self) -> bool:
        """Whether `render` can show states as frames."""
        return False

    @property
    def draws_clearly(self) -> bool:
        """Whether the frames that it draws follow the states."""
        return self.draws

    def render(self, states: States, scene: Frame | None = None) -> Iterator[Frame]:
        """Draw each row; in the given `scene`, if the objects can be told from it."""
        raise ElsewiseError("This model was not fitted on frames, so it draws none.")

    def over(self, footage: Footage, first: int, states: States) -> Iterator[Frame]:
        """Draw each row on a clip's frames from step `first` on, or else by itself."""
        return self.render(states)


class ColumnsSpec(Record):
    kind: Literal["columns"] = "columns"


@dataclass(frozen=True, eq=False)
class Columns(Observation):
    """The recorded columns are the states."""

    layout: Layout
    spec = ColumnsSpec()

    def states(self, recordings: Episodes, device: str = "auto") -> States:
        return recordings.values[:, : len(self.layout.states)]

    def stream(self) -> Stream:
        return lambda row: row

    def encode(self, recordings: Episodes, device: str = "auto") -> Episodes:
        return recordings


def learned_layout(source: Layout, count: int) -> Layout:
    """Put `count` learned states in place of the frames or channels."""
    others = source.columns[len(source.states) :]
    names = [f"state_{k}" for k in range(count)]
    if taken := [column.name for column in others if column.name.casefold() in names]:
        raise ElsewiseError(
            f"Learned states need the names {listing(taken)}. Rename those columns."
        )
    columns = (*(Column(name=name, role="state") for name in names), *others)
    return source.model_copy(update={"columns": columns, "cameras": ()})
