"""The public face of a fitted world model. It answers questions, and never trains."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
import polars as pl

from elsewise.core.errors import ElsewiseError, counted
from elsewise.core.goals import texts_of
from elsewise.core.graph import controllers_of
from elsewise.core.hidden import HiddenSummary
from elsewise.core.limits import MAX_RESTAGED_FRAMES, MAX_SMOOTHED_STATES
from elsewise.core.storage import PathLike
from elsewise.core.system import NO_DYNAMICS
from elsewise.fitted.identified import unfamiliar
from elsewise.fitted.summary import summarise
from elsewise.model.asking import (
    asking,
    changes_of,
    finished,
    label_of,
    read_recordings,
    read_states,
    tracks_of,
)
from elsewise.model.designing import Designing
from elsewise.model.diagnosing import Diagnosing
from elsewise.model.stored import inputs_for
from elsewise.queries.request import Request, require_steps
from elsewise.results.results import (
    Answer,
    Causes,
    Edges,
    LocalEdges,
    Outcome,
    Report,
    Result,
    Smoothed,
    check_out,
    deliver,
    require_frames,
)
from elsewise.results.tables import (
    context_table,
    edge_table,
    online_parameter_table,
    parameter_table,
    state_table,
    vague_parameters,
    without_spread,
)


class WorldModel(Diagnosing, Designing):
    """What `elsewise.fit` and `elsewise.load` return.

    `data` is whatever `elsewise.read` takes, and is read the way the fitted data were.
    """

    def __repr__(self) -> str:
        return summarise(self.fitted.manifest, self.fitted.graph)

    @property
    def states(self) -> list[str]:
        """The names of the variables that the model explains."""
        return self.fitted.manifest.layout.states

    @property
    def controls(self) -> list[str]:
        """The names of the variables that are set from outside."""
        return self.fitted.manifest.layout.controls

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
        """List the selected edges, or the edges that are open at each step of recordings.

        Args:
            data: Recordings whose local graphs to list.
            all: List every cause against every state.
            episode: With recordings, this episode only.
            step: With recordings, only the edges by which this step moves the next.
            out: Write csv, tsv, parquet, json, png, svg, dot or graphml.
        """
        if data is not None:
            if all:
                raise ElsewiseError(
                    "A local graph lists only the open edges. Drop `all=True` or the data."
                )
            return self._local_graph(data, episode, step, out)
        if episode is not None or step is not None:
            raise ElsewiseError("`episode` and `step` need recordings. Give the data too.")
        manifest = self.fitted.manifest
        table = edge_table(
            self.fitted.graph, manifest.causes, controllers_of(manifest.controls), manifest.tracks
        )
        notes: tuple[str, ...] = ()
        if not all:
            if extra := table.filter(pl.col("used") & ~pl.col("selected")).height:
                notes = (f"Answers also use {counted(extra, 'unselected edge')}; see `all=True`.",)
            table = table.filter("selected")
        if manifest.sensors and (timed := manifest.sensors.of_the_clock(manifest.layout)):
            notes += (f"The clock is a cause too: {'; '.join(timed)}.",)
        roles = (
            manifest.drawn_states,
            self.controls,
            manifest.causes[len(manifest.layout.variables) :],
        )
        return deliver(Edges(table, (), notes, *map(tuple, roles)), inputs_for(self), out)

    def parameters(
        self, data: Any, *, online: bool = False, spread: bool = False, out: PathLike | None = None
    ) -> Causes:
        """List the hidden parameters of every episode.

        Args:
            data: Recordings like those that were fitted.
            online: List them for every row, from that row and earlier ones.
            spread: Add their standard deviations.
            out: Write csv, tsv, parquet, json, png or svg.
        """
        check_out(Causes, out, inputs := inputs_for(self, data))
        hidden, episodes = self._hidden("parameters", spread), read_states(self.fitted, data)
        if online and self.fitted.manifest.keypoints:
            raise ElsewiseError("A model of keypoints reads whole episodes. Drop `online=True`.")
        tabulate = online_parameter_table if online else parameter_table
        table = tabulate(self.fitted.system(hidden=True).infer(episodes), hidden, episodes)
        warnings = episodes.warnings + _all_dropped("parameters", hidden.parameters)
        warnings += () if online else vague_parameters(table, hidden)
        return deliver(Causes(table if spread else without_spread(table), warnings), inputs, out)

    def context(
        self, data: Any, *, online: bool = False, spread: bool = False, out: PathLike | None = None
    ) -> Causes:
        """List the hidden context of every row, which moves the next row.

        Args:
            data: Recordings like those that were fitted.
            online: Read no later rows, as a forecast would.
            spread: Add its standard deviations.
            out: Write csv, tsv, parquet, json, png or svg.
        """
        check_out(Causes, out, inputs := inputs_for(self, data))
        hidden, episodes = self._hidden("context", spread), read_states(self.fitted, data)
        posterior = self.fitted.system(hidden=True).infer(episodes)
        table = context_table(posterior, hidden, episodes, online)
        warnings = episodes.warnings + _all_dropped("context", hidden.context)
        return deliver(Causes(table if spread else without_spread(table), warnings), inputs, out)

    def encode(self, data: Any, *, out: PathLike | None = None) -> Result:
        """List the states of every row or frame, each from that one and earlier ones.

        Args:
            data: Recordings like those that were fitted. They need no controls.
            out: Write csv, tsv, parquet or json.
        """
        from elsewise.recordings import read_like

        check_out(Result, out, inputs := inputs_for(self, data))
        episodes = read_like(self.fitted.manifest.source, data, need_controls=False)
        states = self.fitted.parts.observation.states(episodes)
        warnings = episodes.warnings + unfamiliar(states, self.fitted.manifest)
        if tracks := tracks_of(self.fitted):
            states = np.hstack([states, tracks.settled_readings(episodes)])
        table = state_table(states, self.fitted.manifest.drawn_states, episodes)
        return deliver(Result(table, warnings), inputs, out)

    def smooth(self, data: Any, *, out: PathLike | None = None) -> Smoothed:
        """Give every state in every row without sensor noise, gaps included, with a 90% band.

        Args:
            data: Recordings like those that were fitted.
            out: Write csv, tsv, parquet, json, png or svg.
        """
        check_out(Smoothed, out, inputs := inputs_for(self, data))
        from elsewise.inference.smoothing import Smoother
        from elsewise.queries.smoothing import smooth

        if not isinstance(estimator := self.fitted.system().estimator, Smoother):
            raise ElsewiseError(
                "This model takes its readings for the states. Sensors are modelled by a new fit "
                f"of up to {MAX_SMOOTHED_STATES} columns of states, without hidden causes."
            )
        laws = controllers_of(self.fitted.manifest.controls)
        found = smooth(
            estimator, read_states(self.fitted, data), [c.output for c in laws if not c.listed]
        )
        return deliver(Smoothed(*found), inputs, out)

    def forecast(
        self,
        data: Any,
        from_: int,
        *,
        steps: int | None = None,
        do: str | Sequence[str] = (),
        react: str | Sequence[str] = (),
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Answer:
        """Predict the states from a step on, with a 90% band.

        Args:
            data: Recordings like those that were fitted. Earlier states and the controls are read.
            from_: The first step to answer for. Each episode's rows count from 0.
            steps: How many steps. By default, up to the episode's end.
            do: Changes, as for a what-if.
            react: Controls or states that keep following their mechanisms, as for a what-if.
            episode: Answer for this episode only.
            out: Write csv, tsv, parquet, json, png, svg, html, mp4 or gif.
        """
        return self._answer(data, from_, steps, do, react, episode, out, forecast=True)

    @overload
    def whatif(
        self,
        data: Any,
        from_: int,
        *,
        do: str | Sequence[str] = (),
        react: str | Sequence[str] = (),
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
        react: str | Sequence[str] = (),
        steps: int | None = None,
        episode: str | int | None = None,
        out: PathLike | None = None,
    ) -> Answer | Outcome:
        """Replay recordings with their own noise and something changed.

        Args:
            data: Recordings like those that were fitted.
            from_: The first step to answer for. Each episode's rows count from 0.
            start: Or, for a model of keypoints, another first frame: a picture, or a video that
                begins with it. In Python, also an array of RGB bytes.
            do: One change or several: `fan=0.8`, `fan+=0.1`, `fan*=2`, or for steps 10 to 19 only,
                `fan=0.8@10:20`. `parameter_0=episode:7` borrows another episode's value.
                `fan.gain*=2` scales the feedback of the controller that sets `fan`.
            react: Controls or states that keep following their mechanisms. `do` then adds to what
                the mechanism gives. Other controls stay as recorded.
            steps: How many steps. By default, up to the episode's end.
            episode: Answer for this episode only.
            out: Write csv, tsv, parquet, json, png, svg, html, mp4 or gif.
        """
        if from_ is not None and start is None:
            return self._answer(data, from_, steps, do, react, episode, out, forecast=False)
        if start is None or from_ is not None:
            raise ElsewiseError(
                "A what-if needs either `from_=STEP`, or for video `start=PICTURE`, but not both."
            )
        if react:
            raise ElsewiseError("From another first frame, every state reacts. Drop `react`.")
        require_steps(steps, MAX_RESTAGED_FRAMES, " with `start`")
        check_out(Outcome, out, inputs := inputs_for(self, data, start))
        if self.fitted.manifest.keypoints is None:
            raise ElsewiseError(
                "`start` needs a model that follows objects in video. Fit one with "
                "`perception='keypoints'`, or change this one's variables with `from_` and `do`."
            )
        from elsewise.queries.from_frame import FrameWhatIf
        from elsewise.recordings import read_like

        outcomes, changes = self.fitted.dynamics.outcomes, changes_of(self.fitted.manifest, do)
        assert outcomes is not None
        recordings = read_like(self.fitted.manifest.source, data)
        asked = FrameWhatIf(self.fitted.system(), recordings, label_of(episode))
        return deliver(asked.answer(start, steps, changes, outcomes.steps + 1), inputs, out)

    def report(self, data: Any, *, out: PathLike | None = None) -> Report:
        """Make the model's report on recordings. Rows that it was trained on count in no figure.

        Args:
            data: Recordings like those that were fitted.
            out: The html page to write.
        """
        from elsewise.recordings import read_like

        check_out(Report, out, inputs := inputs_for(self, data))
        recordings = read_like(self.fitted.manifest.source, data)
        from elsewise.report.page import report_on

        return deliver(report_on(self.fitted, recordings), inputs, out)

    def _hidden(self, kind: str, spread: bool) -> HiddenSummary:
        manifest = self.fitted.manifest
        if manifest.keypoints is None:
            if not getattr(manifest.settings, kind):
                raise ElsewiseError(f"This model has no hidden {kind}. Fit it with `{kind}=K`.")
        elif kind != "parameters":
            raise ElsewiseError("A model of keypoints has hidden parameters, but no context.")
        elif spread:
            raise ElsewiseError(
                "A model of keypoints gives its parameters no spread. Drop `spread=True`."
            )
        if manifest.hidden is None:
            raise ElsewiseError(NO_DYNAMICS)
        return manifest.hidden

    def _local_graph(
        self, data: Any, episode: str | int | None, step: int | None, out: PathLike | None
    ) -> LocalEdges:
        check_out(LocalEdges, out, inputs := inputs_for(self, data))
        episodes = read_states(self.fitted, data, label_of(episode))
        from elsewise.queries.local import local_edges

        system = self.fitted.system(hidden=True)
        notes = () if system.hidden else ("Without hidden causes, no edge ever closes.",)
        found = LocalEdges(local_edges(system, episodes, step), episodes.warnings, notes)
        return deliver(found, inputs, out)

    def _answer(
        self,
        data: Any,
        from_: int,
        steps: int | None,
        do: str | Sequence[str],
        react: str | Sequence[str],
        episode: str | int | None,
        out: PathLike | None,
        forecast: bool,
    ) -> Answer:
        request = Request(from_, steps, label_of(episode), (), forecast)
        manifest, variables = self.fitted.manifest, self.fitted.manifest.layout.variables
        request.require_room(1, len(variables))
        check_out(Answer, out, inputs := inputs_for(self, data))
        self.fitted.dynamics  # noqa: B018 - refuses a model without dynamics
        require_frames(out, bool(getattr(manifest.observation, "frame_size", None)))
        request = asking(manifest, request, do, react)
        lenders = [change.lender for change in request.do if change.lender is not None]
        recordings = read_recordings(self.fitted, data, request.episode, lenders)
        request.require_room(len(recordings), len(variables))
        from elsewise.queries import answering

        changed = [change.variable for change in request.do]
        system = self.fitted.system(hidden=not {*changed} <= {*variables})
        ask = answering.forecast if forecast else answering.whatif
        answer = ask(system, self.fitted.encode(recordings), request)
        said = f"{', '.join(texts_of(do, 'do', '')) or 'Nothing changed'}, from step {from_}"
        answer = finished(self.fitted, system, answer, recordings, changed, said, out)
        return deliver(answer, inputs, out)


def _all_dropped(kind: str, kept: Sequence[str]) -> tuple[str, ...]:
    return () if kept else (f"The fitted recordings showed no hidden {kind}, so none is listed.",)
