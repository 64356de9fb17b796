"""Answers a request in the user's own names and units, with the reasons to doubt it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.channels import Scaling, Series
from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes, Layout
from elsewise.core.errors import listing
from elsewise.core.graph import ControlUse, Graph
from elsewise.core.hidden import HiddenSummary
from elsewise.inference.variational.estimator import Estimator, Posterior
from elsewise.queries.cases import Case, batches, cut_cases
from elsewise.queries.caveats import change_caveats, control_caveats, outside_range
from elsewise.queries.changes import Changes
from elsewise.queries.forecast import BATCH_CELLS, NORMAL_90, SAMPLES, NoiseModel, sample_runs
from elsewise.queries.hidden_changes import NOTHING, HiddenChanges, HiddenPaths
from elsewise.queries.request import Request
from elsewise.queries.whatif import replay
from elsewise.training.threads import one_thread

# Answers that pass the recorded range by this share of it get a warning.
_SLACK = 0.25


@dataclass(frozen=True)
class Reply:
    table: pl.DataFrame
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    confounded: bool


@dataclass(frozen=True)
class Answerer:
    """The fitted parts that a query needs."""

    layout: Layout
    scaling: Scaling
    graph: Graph
    controls: Sequence[ControlUse]
    dynamics: Dynamics
    noise: NoiseModel
    # The dynamics before the held-out rows were fitted too. How far an answer moved since then
    # shows the luck of the search for them, which variants of the weights do not.
    earlier: Dynamics
    # Under feedback, training on free runs learns to read the states off the recorded controls,
    # which helps forecasts and bends effects. What-ifs then follow this fit to single steps, and
    # their band spans the answers of both.
    single_step: Dynamics | None = None
    # Where the dynamics read hidden causes.
    hidden: HiddenSummary | None = None
    encoder: Estimator | None = None

    @property
    def causal(self) -> Dynamics:
        return self.single_step or self.dynamics

    def infer(self, episodes: Episodes) -> Posterior | None:
        if self.encoder is None:
            return None
        return self.encoder.infer(Series.of(episodes, self.scaling), episodes.bounds)

    def forecast(self, episodes: Episodes, request: Request) -> Reply:
        n_states = self.scaling.n_states
        bands: dict[str, np.ndarray] = {}
        with one_thread():
            cases, changes, hidden, warnings = self._prepare(episodes, request)
            for batch, history, future in batches(cases, self._batch_size(SAMPLES)):
                unseen = _unseen(hidden, batch, SAMPLES + 1, predicted=True)
                controls, stretches = future[..., n_states:], self.noise.stretches
                spread = sample_runs(
                    self.dynamics, stretches, history, controls, changes, unseen=unseen
                )
                band = spread.band(self.noise) * self.scaling.scale[:n_states]
                band += self.scaling.centre[:n_states]
                bands |= {case.id: band[:, k, : len(case.future)] for k, case in enumerate(batch)}
        return self._reply(cases, bands, changes, request, warnings)

    def whatif(self, episodes: Episodes, request: Request) -> Reply:
        n_states = self.scaling.n_states
        bands: dict[str, np.ndarray] = {}
        scale, centre = self.scaling.scale[:n_states], self.scaling.centre[:n_states]
        with one_thread():
            cases, changes, hidden, warnings = self._prepare(episodes, request)
            for batch, history, future in batches(cases, self._batch_size(self.dynamics.variants)):
                filled, effect = self._effect(batch, history, future, changes, hidden)
                for k, case in enumerate(batch):
                    steps, recorded = len(case.future), case.recorded[:, :n_states]
                    guessed = filled[k, :steps].numpy() * scale + centre
                    factual = np.where(np.isnan(recorded), guessed, recorded)
                    bands[case.id] = factual + effect[:, k, :steps].numpy() * scale
        if blank := [c.id for c in cases if np.isnan(c.recorded[:, :n_states]).any()]:
            warnings.append(f"Empty states are replayed without noise in: {listing(blank)}.")
        return self._reply(cases, bands, changes, request, warnings)

    def _effect(
        self,
        batch: list[Case],
        history: Tensor,
        future: Tensor,
        changes: Changes,
        hidden: HiddenChanges | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the recording, and the effect with a band for every doubt about the model."""

        def run(dynamics: Dynamics) -> tuple[Tensor, Tensor]:
            unseen = _unseen(hidden, batch, dynamics.variants, predicted=False)
            return replay(dynamics, history, future, changes, self.scaling.n_states, unseen)

        filled, effect = run(self.dynamics)
        doubt = NORMAL_90 * (run(self.earlier)[1][0] - effect[0])
        effect[1] = effect[0] - torch.hypot(effect[0] - effect[1], doubt)
        effect[2] = effect[0] + torch.hypot(effect[2] - effect[0], doubt)
        if self.single_step is None:
            return filled, effect
        filled, causal = run(self.single_step)
        both = torch.cat([causal, effect])
        return filled, torch.stack([causal[0], both.amin(dim=0), both.amax(dim=0)])

    def _batch_size(self, runs: int) -> int:
        # Attention has dozens of units for each state.
        return max(1, BATCH_CELLS // (runs * self.scaling.n_states * (4 if self.encoder else 1)))

    def _prepare(
        self, episodes: Episodes, request: Request
    ) -> tuple[list[Case], Changes, HiddenChanges | None, list[str]]:
        cases, warnings = cut_cases(request, episodes, self.scaling, self.dynamics)
        steps = range(request.start, request.start + max(len(case.future) for case in cases))
        names, hidden = self.layout.variables, None
        lenders = {
            label: episodes.position_of(label, "--do")
            for change in request.do
            if (label := change.lender) is not None
        }
        lent = {label: episodes.variables[episodes.rows(k)] for label, k in lenders.items()}
        seen = [change for change in request.do if change.variable in names]
        changes = Changes.of(seen, names, self.scaling, steps, lent)
        if self.hidden and (inference := self.infer(episodes)):
            do = [change for change in request.do if change.variable not in names]
            hidden = HiddenChanges(inference, self.hidden, do, steps, lenders)
            warnings += hidden.caveats(cases)
        return cases, changes, hidden, [*episodes.warnings, *warnings]

    def _reply(
        self,
        cases: list[Case],
        bands: dict[str, Float[np.ndarray, "3 step state"]],
        changes: Changes,
        request: Request,
        warnings: list[str],
    ) -> Reply:
        names, n_states = self.layout.variables, self.scaling.n_states
        band = np.concatenate([bands[case.id] for case in cases], axis=1)
        lengths = [len(case.future) for case in cases]
        step = np.concatenate([np.arange(length) for length in lengths])
        controls = np.concatenate(
            [changes.controls(torch.as_tensor(c.future[None, :, n_states:]))[0] for c in cases]
        )
        controls = controls * self.scaling.scale[n_states:] + self.scaling.centre[n_states:]
        values, active = np.hstack([band[0], controls]), changes.active.numpy()[step]
        causes = self.hidden.names if self.hidden else ()
        asked = [change.variable for change in request.do]
        changed, notes = np.append(active.any(axis=0), np.isin(causes, asked)), []
        for kind, slack, cells in (("change", 0.0, active), ("answer", _SLACK, ~active)):
            if outside := outside_range(
                np.where(cells, values, np.nan), names, self.scaling, slack
            ):
                more = f"; and {len(outside) - 4} more" * (len(outside) > 4)
                warnings.append(
                    f"The {kind} goes outside the recorded range, where the model is untested: "
                    f"{'; '.join(outside[:4])}{more}."
                )
        doubtful = [
            control
            for index, control in enumerate(self.controls, n_states)
            if changed.any() and (control.reacts or changed[index])
            if not self.scaling.variables[index].constant
        ]
        warnings += control_caveats(doubtful)
        warnings += change_caveats(changed, [*names, *causes], self.graph, self.scaling)
        held = [names[index] for index in range(n_states, len(names)) if not changed[index]]
        if held and changed.any():
            notes.append(f"The other controls are held as recorded: {listing(held)}.")

        for state, column in enumerate(self.layout.columns[:n_states]):
            # The band turns with its centre, so it may reach past the point where an angle wraps.
            band[..., state] += column.wrap(band[0, :, state]) - band[0, :, state]
        ids = pl.Series([case.id for case in cases], dtype=pl.String)
        columns = {
            "episode": ids.gather(np.repeat(np.arange(len(cases)), np.multiply(lengths, n_states))),
            "step": np.repeat(step + request.start, n_states),
            "variable": pl.Series(names).gather(np.tile(np.arange(n_states), len(step))),
            **dict(zip(("mean", "low", "high"), band.reshape(3, -1), strict=True)),
        }
        if not request.open_ended:
            columns["recorded"] = np.concatenate([c.recorded[:, :n_states] for c in cases]).ravel()
        table = pl.DataFrame(columns, nan_to_null=True)
        if units := self.layout.units:
            table = table.with_columns(unit=pl.col("variable").replace_strict(units, default=None))
        return Reply(table, tuple(warnings), tuple(notes), any(c.reacts for c in doubtful))


def _unseen(
    hidden: HiddenChanges | None, batch: list[Case], runs: int, *, predicted: bool
) -> HiddenPaths:
    if hidden is None:
        return NOTHING
    last = np.array([case.last for case in batch])
    paths = hidden.inference.predicted if predicted else hidden.inference.smoothed
    return hidden.apply(paths(last, runs), last, runs)
