"""A fitted model. It holds the parts and answers questions, and never trains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import polars as pl

from elsewise.core.channels import Series
from elsewise.core.episodes import Column, Episodes
from elsewise.core.errors import ElsewiseError, counted, listing, warn
from elsewise.core.hidden import HiddenSummary
from elsewise.core.inputs import Inputs
from elsewise.core.intervention import Intervention
from elsewise.core.limits import MAX_RESTAGED_FRAMES
from elsewise.core.storage import PathLike
from elsewise.fitted.identified import doubts, unfamiliar
from elsewise.fitted.manifest import NO_DYNAMICS, DynamicsSummary, WorldManifest
from elsewise.fitted.summary import summarise
from elsewise.model.causes import context_table, parameter_table, vague_parameters, without_spread
from elsewise.model.perceiver import Perceiver
from elsewise.model.results import Answer, Causes, Check, Edges, LocalEdges, Outcome, Result
from elsewise.model.stored import StoredModel
from elsewise.model.tables import check_table, edge_table, state_table
from elsewise.model.video import VideoAnswer, decoded_size
from elsewise.queries.request import Request, require_steps
from elsewise.storage.codecs import unpack_answerer, unpack_encoder, unpack_graph
from elsewise.storage.folder import Arrays

if TYPE_CHECKING:
    from elsewise.inference.variational.estimator import (
        Posterior,
        VariationalEstimator,
        VariationalPosterior,
    )
    from elsewise.model.restager import Restager
    from elsewise.queries.answering import Answerer

AnyResult = TypeVar("AnyResult", bound=Result)


class WorldModel(StoredModel):
    """What `elsewise.fit` and `elsewise.load` return.

    `data` is whatever `elsewise.read` takes, and is read the way the fitted data were.
    `out` also saves a result, in the format that its suffix names.
    """

    _manifest: WorldManifest
    # Where a backbone runs.
    _device = "auto"

    def __init__(
        self, manifest: WorldManifest, arrays: Arrays, report: str | Callable[[], str] | None = None
    ) -> None:
        self._manifest, self._arrays, self._page = manifest, arrays, report

    @cached_property
    def _report(self) -> str | None:
        return self._page() if callable(self._page) else self._page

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

    @overload
    def graph(self, *, all: bool = False, out: PathLike | None = None) -> Edges: ...

    @overload
    def graph(
        self,
        data: Any,
        *,
        all: bool = False,
        episode: str | int | None = None,
        step: int | None = None,
        out: PathLike | None = None,
    ) -> Edges | LocalEdges: ...

    def graph(
        self,
        data: Any = None,
        *,
        all: bool = False,
        episode: str | int | None = None,
        step: int | None = None,
        out: PathLike | None = None,
    ) -> Edges | LocalEdges:
        """Return the selected edges, or with `all` every cause against every state.

        With `data`, return the local graphs: the edges that are open as each step moves the next.
        """
        if data is not None:
            if all:
                raise ElsewiseError("A local graph lists only the open edges. Drop --all or DATA.")
            return self._local_graph(data, episode, step, out)
        if episode is not None or step is not None:
            raise ElsewiseError("--episode and --step need recordings: graph MODEL DATA.")
        causes = self._manifest.causes
        table = edge_table(unpack_graph(self._arrays), causes)
        notes: tuple[str, ...] = ()
        if not all:
            if extra := table.filter(pl.col("used") & ~pl.col("selected")).height:
                notes = (f"Answers also use {counted(extra, 'unselected edge')}; see --all.",)
            table = table.filter("selected")
        roles = self.states, self.controls, causes[len(self._manifest.layout.variables) :]
        return _deliver(Edges(table, (), notes, *map(tuple, roles)), self._inputs(), out)

    def parameters(self, data: Any, *, spread: bool = False, out: PathLike | None = None) -> Causes:
        """Return each episode's hidden parameters. `spread` adds their standard deviations."""
        Causes._check(out, inputs := self._inputs(data))
        hidden, episodes = self._asked_for("parameters", spread), self._read(data)
        table = parameter_table(self._inferred(episodes), hidden, episodes)
        warnings = episodes.warnings + _all_dropped("parameters", hidden.parameters)
        warnings += vague_parameters(table, hidden)
        return _deliver(Causes(table if spread else without_spread(table), warnings), inputs, out)

    def context(
        self, data: Any, *, online: bool = False, spread: bool = False, out: PathLike | None = None
    ) -> Causes:
        """Return each row's hidden context, which moves the next row.

        It is read from the rows on both sides, or with `online` from that row and earlier ones.
        """
        Causes._check(out, inputs := self._inputs(data))
        hidden, episodes = self._asked_for("context", spread), self._read(data)
        table = context_table(self._infer(episodes), hidden, episodes, online)
        warnings = episodes.warnings + _all_dropped("context", hidden.context)
        return _deliver(Causes(table if spread else without_spread(table), warnings), inputs, out)

    def encode(self, data: Any, *, out: PathLike | None = None) -> Result:
        """Return the states of every row or frame, each from that one and the one before."""
        from elsewise.recordings import read_like

        Result._check(out, inputs := self._inputs(data))
        perceiver = self._perceiver
        layout = perceiver.source if perceiver else self._manifest.layout
        episodes = read_like(layout, data, need_controls=False)
        states = perceiver.encode(episodes) if perceiver else episodes.values[:, : len(self.states)]
        warnings = episodes.warnings + (unfamiliar(states, self._manifest) if perceiver else ())
        return _deliver(Result(state_table(states, self.states, episodes), warnings), inputs, out)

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

    @overload
    def whatif(
        self,
        data: Any,
        from_: int,
        *,
        do: str | Sequence[str] = (),
        steps: int | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Answer: ...

    @overload
    def whatif(
        self,
        data: Any,
        *,
        start: Any,
        do: str | Sequence[str] = (),
        steps: int | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Outcome: ...

    def whatif(
        self,
        data: Any,
        from_: int | None = None,
        *,
        start: Any = None,
        do: str | Sequence[str] = (),
        steps: int | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Answer | Outcome:
        """Replay the recordings from step `from_` on, with their own noise and the changes `do`.

        Or, for a model of keypoints, predict the video that would have followed another first
        frame. `start` is a picture, an array of RGB bytes, or a video that begins with it.
        """
        if from_ is not None and start is None:
            return self._answer(data, from_, steps, do, episode, out, forecast=False)
        if start is None or from_ is not None:
            raise ElsewiseError(
                "A what-if needs either --from STEP, or for video --start PICTURE, but not both."
            )
        require_steps(steps, MAX_RESTAGED_FRAMES, " with --start")
        Outcome._check(out, inputs := self._inputs(data, start))
        label = None if episode is None else str(episode)
        return _deliver(self._restage(data, start, steps, do, label), inputs, out)

    def check(self, data: Any, *, out: PathLike | None = None) -> Check:
        """Measure forecasts on new recordings, and flag states whose mechanism has changed."""
        Check._check(out, inputs := self._inputs(data))
        reference = self._dynamics.held_out
        episodes = self._read(data)
        from elsewise.queries.assessment import assess_recordings

        found = assess_recordings(
            self._answerer, episodes, reference.horizon, self._dynamics.slots - 1
        )
        table = check_table(found, reference, self._manifest.layout)
        warnings = episodes.warnings
        if changed := table.filter("changed")["variable"].to_list():
            warnings += (
                f"The mechanism of {listing(changed)} has changed: it fits these recordings "
                "clearly worse than the held-out ones. Fit again, or fine-tune with --init.",
            )
        return _deliver(Check(table, warnings), inputs, out)

    @property
    def _dynamics(self) -> DynamicsSummary:
        if self._manifest.dynamics is None:
            raise ElsewiseError(NO_DYNAMICS)
        return self._manifest.dynamics

    @cached_property
    def _answerer(self) -> "Answerer":
        self._dynamics  # noqa: B018 - refuses a model without dynamics
        return unpack_answerer(self._manifest, self._arrays)

    @cached_property
    def _attending(self) -> "Answerer":
        return unpack_answerer(self._manifest, self._arrays, attending=True)

    @property
    def _hidden(self) -> HiddenSummary:
        assert self._manifest.hidden is not None
        return self._manifest.hidden

    @cached_property
    def _encoder(self) -> "VariationalEstimator":
        return unpack_encoder(self._manifest, self._arrays)

    def _infer(self, episodes: Episodes) -> "VariationalPosterior":
        return self._encoder.infer(Series.of(episodes, self._manifest.scaling), episodes.bounds)

    def _inferred(self, episodes: Episodes) -> "Posterior":
        return self._infer(episodes)

    @property
    def _changeable(self) -> tuple[Column, ...]:
        """The hidden causes that --do may name."""
        return self._manifest.hidden.columns if self._manifest.hidden else ()

    def _changes(self, do: str | Sequence[str]) -> list[Intervention]:
        texts = [do] if isinstance(do, str) else do
        if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
            raise ElsewiseError(f"do takes text such as 'fan=0.8', or a list of such, not {do!r}.")
        layout = self._manifest.layout
        variables = layout.columns[: len(layout.variables)] + self._changeable
        return [Intervention.parse(text, variables) for text in texts]

    def _restage(
        self, data: Any, start: Any, steps: int | None, do: str | Sequence[str], episode: str | None
    ) -> Outcome:
        raise ElsewiseError(
            "--start needs a model that follows objects in video. Fit one with --perception "
            "keypoints, or change this one's variables with --from and --do."
        )

    def _asked_for(self, kind: str, spread: bool) -> HiddenSummary:
        if not getattr(self._manifest.settings, kind):
            raise ElsewiseError(f"This model has no hidden {kind}. Fit it with --{kind} K.")
        return self._hidden

    def _local_graph(
        self, data: Any, episode: str | int | None, step: int | None, out: PathLike | None
    ) -> LocalEdges:
        LocalEdges._check(out, inputs := self._inputs(data))
        episodes = self._read(data, only=None if episode is None else [str(episode)])
        gated = self._manifest.hidden or self._manifest.keypoints
        notes = () if gated else ("Without hidden causes, no edge ever closes.",)
        return _deliver(
            LocalEdges(self._open_edges(episodes, step), episodes.warnings, notes), inputs, out
        )

    def _open_edges(self, episodes: Episodes, step: int | None = None) -> pl.DataFrame:
        from elsewise.dynamics.attention.model import SparseAttention
        from elsewise.queries.local import local_edges

        manifest = self._manifest
        where = manifest.causes, episodes, Series.of(episodes, manifest.scaling), step
        if manifest.hidden is None:
            return local_edges(self._answerer.causal, None, self._answerer.graph.used, *where)
        dynamics = SparseAttention(self._encoder.base, self._encoder.heads)
        return local_edges(dynamics, self._infer(episodes), dynamics.reads(), *where)

    @cached_property
    def _perceiver(self) -> "Perceiver | Restager | None":
        perception = self._manifest.perception
        return (
            Perceiver(perception, self._manifest.layout, self._arrays, self._device)
            if perception
            else None
        )

    def _on(self, device: str) -> Self:
        """Return the same model, with any backbone on this device."""
        model = type(self)(self._manifest, self._arrays, self._page)
        model._home, model._device = self._home, device
        return model

    @cached_property
    def _film(self) -> VideoAnswer | None:
        perceiver, layout = self._perceiver, self._manifest.layout
        if not isinstance(perceiver, Perceiver) or not (decoder := perceiver.decoder):
            return None
        assert perceiver.perception.frame_size is not None
        return VideoAnswer(
            lambda states: (decoder.decode(row[None, : len(decoder.centre)])[0] for row in states),
            decoded_size(perceiver.perception.frame_size),
            layout.period,
        )

    def _read(self, *data: Any, only: Sequence[str] | None = None) -> Episodes:
        """Return recordings as states and controls. `only` picks an episode and lenders."""
        from elsewise.recordings import read_like

        perceiver = self._perceiver
        recordings = read_like(perceiver.source if perceiver else self._manifest.layout, *data)
        if only is not None:
            askers = zip(only, ["--episode", *["--do"] * len(only)], strict=False)
            recordings = recordings.select(sorted({recordings.position_of(*ask) for ask in askers}))
        if perceiver is None:
            return recordings
        states = perceiver.encode(recordings)
        episodes = perceiver.as_states(recordings, states)
        return replace(episodes, warnings=episodes.warnings + unfamiliar(states, self._manifest))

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
        label = None if episode is None else str(episode)
        request = Request(from_, steps, label, (), forecast)
        variables = self._manifest.layout.variables
        request.require_room(1, len(variables))
        Answer._check(out, inputs := self._inputs(data))
        self._dynamics  # noqa: B018 - refuses a model without dynamics
        filmed = out is not None and Answer._is_video(out, self._film)
        request = replace(request, do=(changes := self._changes(do)))
        lenders = [change.lender for change in changes if change.lender is not None]
        episodes = self._read(data, only=None if label is None else [label, *lenders])
        request.require_room(len(episodes), len(variables))
        hidden = any(change.variable not in variables for change in changes)
        answerer = self._attending if hidden else self._answerer
        reply = (answerer.forecast if forecast else answerer.whatif)(episodes, request)
        warnings = reply.warnings
        if perception := self._manifest.perception:
            warnings += tuple(doubts(perception, self.states, [c.variable for c in changes]))
        decoder = (
            self._perceiver.decoder if filmed and isinstance(self._perceiver, Perceiver) else None
        )
        if decoder and not decoder.follows_states:
            warnings += ("These states say little about the picture, so the video hardly moves.",)
        answer = Answer(reply.table, warnings, reply.notes, reply.confounded, self._film)
        return _deliver(answer, inputs, out)


def _all_dropped(kind: str, kept: Sequence[str]) -> tuple[str, ...]:
    return () if kept else (f"The fitted recordings showed no hidden {kind}, so none is listed.",)


def _deliver(result: AnyResult, inputs: Inputs, out: PathLike | None) -> AnyResult:
    result = result._delivered(inputs, out)
    warn(result.warnings)
    return result
