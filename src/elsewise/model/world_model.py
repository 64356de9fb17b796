"""A fitted model. It holds the parts and answers questions, and never trains."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from elsewise.core.episodes import Episodes
from elsewise.core.errors import ElsewiseError, counted, listing, warn
from elsewise.core.intervention import Intervention
from elsewise.core.storage import PathLike
from elsewise.model.folder import Arrays, check_destination, write_model
from elsewise.model.manifest import DynamicsSummary, Manifest
from elsewise.model.parts import unpack_answerer, unpack_graph
from elsewise.model.results import Answer, Check, Edges, Result
from elsewise.model.summary import summarise
from elsewise.model.tables import check_table, edge_table

if TYPE_CHECKING:
    from elsewise.queries.answering import Answerer

AnyResult = TypeVar("AnyResult", bound=Result)


class WorldModel:
    """What `elsewise.fit` and `elsewise.load` return.

    `data` is whatever `elsewise.read` takes, and is read the way the fitted data were.
    `out` also saves a result, in the format that its suffix names.
    """

    def __init__(self, manifest: Manifest, arrays: Arrays, report: str | None = None) -> None:
        self._manifest, self._arrays, self._report = manifest, arrays, report

    def __repr__(self) -> str:
        return summarise(self._manifest, unpack_graph(self._arrays))

    @property
    def states(self) -> list[str]:
        """The names of the variables that the model explains."""
        return self._manifest.layout.states

    @property
    def controls(self) -> list[str]:
        """The names of the variables that are set from outside."""
        return self._manifest.layout.controls

    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the model and its report. An earlier model there survives any failure."""
        check_destination(Path(folder), overwrite)
        write_model(Path(folder), self._manifest, self._arrays, self._report)

    def graph(self, *, all: bool = False, out: PathLike | None = None) -> Edges:
        """Return the selected edges, or with `all` every variable against every state."""
        table = edge_table(unpack_graph(self._arrays), self._manifest.layout)
        notes: tuple[str, ...] = ()
        if not all:
            if extra := table.filter(pl.col("used") & ~pl.col("selected")).height:
                notes = (f"Answers also use {counted(extra, 'unselected edge')}; see --all.",)
            table = table.filter("selected")
        return _deliver(Edges(table, (), notes, tuple(self.states), tuple(self.controls)), out)

    def forecast(
        self,
        data: Any,
        from_: int,
        *,
        steps: int | None = None,
        do: str | Sequence[str] = (),
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Answer:
        """Predict the states from step `from_` on, from earlier states and the controls."""
        return self._answer(data, from_, steps, do, episode, out, forecast=True)

    def whatif(
        self,
        data: Any,
        from_: int,
        *,
        do: str | Sequence[str] = (),
        steps: int | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Answer:
        """Replay the recordings from step `from_` on, with their own noise and the changes `do`."""
        return self._answer(data, from_, steps, do, episode, out, forecast=False)

    def check(self, data: Any, *, out: PathLike | None = None) -> Check:
        """Measure forecasts on new recordings, and flag states whose mechanism has changed."""
        reference = self._dynamics.held_out
        episodes = self._read(data)
        from elsewise.queries.assessment import assess_recordings

        found = assess_recordings(self._answerer, episodes, reference.horizon)
        table = check_table(found, reference, self._manifest.layout)
        warnings = episodes.warnings
        if changed := table.filter("changed")["variable"].to_list():
            warnings += (
                f"The mechanism of {listing(changed)} has changed: it fits these recordings "
                "clearly worse than the held-out ones. Fit again, or fine-tune with --init.",
            )
        return _deliver(Check(table, warnings), out)

    @property
    def _dynamics(self) -> DynamicsSummary:
        if self._manifest.dynamics is None:
            raise ElsewiseError(
                "This model was fitted with --graph-only, so it has no dynamics. "
                "Fit it again without that flag."
            )
        return self._manifest.dynamics

    @cached_property
    def _answerer(self) -> "Answerer":
        self._dynamics  # noqa: B018 - refuses a model without dynamics
        return unpack_answerer(self._manifest, self._arrays)

    def _read(self, data: Any) -> Episodes:
        from elsewise.recordings import read_like

        return read_like(self._manifest.layout, data)

    def _answer(
        self,
        data: Any,
        from_: int,
        steps: int | None,
        do: str | Sequence[str],
        episode: str | int | None,
        out: PathLike | None,
        forecast: bool,
    ) -> Answer:
        if out is not None:
            Answer._suffix_of(out)
        texts = [do] if isinstance(do, str) else do
        if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
            raise ElsewiseError(f"do takes text such as 'fan=0.8', or a list of such, not {do!r}.")
        layout = self._manifest.layout
        variables = layout.columns[: len(layout.variables)]
        changes = [Intervention.parse(text, variables) for text in texts]
        episodes, answerer = self._read(data), self._answerer
        from elsewise.queries.cases import Request

        request = Request(
            from_, steps, None if episode is None else str(episode), changes, forecast
        )
        reply = (answerer.forecast if forecast else answerer.whatif)(episodes, request)
        return _deliver(Answer(reply.table, reply.warnings, reply.notes, reply.confounded), out)


def _deliver(result: AnyResult, out: PathLike | None) -> AnyResult:
    if out is not None:
        result.save(out)
    warn(result.warnings)
    return result
