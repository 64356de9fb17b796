"""Answers a request in the user's own names and units, with the reasons to doubt it."""

import numpy as np
import polars as pl
import torch
from jaxtyping import Float
from torch import Tensor

from elsewise.core.dynamics import Dynamics
from elsewise.core.episodes import Episodes
from elsewise.core.errors import listing
from elsewise.core.system import System
from elsewise.inference.smoothing import Smoother
from elsewise.queries.cases import Case, batches, cut_cases
from elsewise.queries.caveats import change_caveats, control_caveats, outside_range
from elsewise.queries.changes import Changes
from elsewise.queries.forecast import BATCH_CELLS, NORMAL_90, SAMPLES, sample_runs
from elsewise.queries.hidden_changes import HiddenChanges
from elsewise.queries.request import Request
from elsewise.queries.whatif import replay
from elsewise.results.results import Answer
from elsewise.results.video import VideoAnswer
from elsewise.training.devices import one_thread

# Answers that pass the recorded range by this share of it get a warning.
_SLACK = 0.25


def forecast(system: System, episodes: Episodes, request: Request) -> Answer:
    scaling, noise, bands = system.scaling, system.noise, dict[str, np.ndarray]()
    with one_thread():
        cases, changes, hidden, warnings = _prepare(system, episodes, request)
        for batch, history, future in batches(cases, _batch_size(system, SAMPLES)):
            last, controls = (
                np.array([case.last for case in batch]),
                future[..., scaling.n_states :],
            )
            paths = hidden.apply(hidden.posterior.predicted(last, SAMPLES + 1), last, SAMPLES + 1)
            filtered, misread = (
                hidden.posterior.history(last, history),
                hidden.posterior.sensor_noise,
            )
            spread = sample_runs(
                system.dynamics,
                noise.stretches,
                filtered,
                controls,
                paths,
                changes,
                sensor_noise=misread,
            )
            band = scaling.restore(spread.band(noise))
            bands |= {case.id: band[:, k, : len(case.future)] for k, case in enumerate(batch)}
    return _answer(system, episodes, cases, bands, changes, request, warnings)


def whatif(system: System, episodes: Episodes, request: Request) -> Answer:
    scaling, n_states, bands = system.scaling, system.scaling.n_states, dict[str, np.ndarray]()
    with one_thread():
        cases, changes, hidden, warnings = _prepare(system, episodes, request)
        for batch, *rows in batches(cases, _batch_size(system, system.dynamics.variants)):
            last = np.array([case.last for case in batch])
            filled, effect = _effect(system, rows, last, changes, hidden)
            for k, case in enumerate(batch):
                steps, recorded = len(case.future), case.recorded[:, :n_states]
                guessed = scaling.restore(filled[k, :steps].numpy())
                factual = np.where(np.isnan(recorded), guessed, recorded)
                bands[case.id] = factual + effect[:, k, :steps].numpy() * scaling.scale[:n_states]
    blank = [c.id for c in cases if np.isnan(c.recorded[:, :n_states]).any()]
    if blank and not _filters(system):
        warnings.append(f"Empty states are replayed without noise in: {listing(blank)}.")
    return _answer(system, episodes, cases, bands, changes, request, warnings)


def _effect(
    system: System, rows: list[Tensor], last: np.ndarray, changes: Changes, hidden: HiddenChanges
) -> tuple[Tensor, Tensor]:
    """Return the recording, and the effect with a band for all that is unsure of the model."""
    history, future = hidden.posterior.replayed(last, rows[0], rows[1])
    # A control that is empty or rejected is estimated, like a state.
    controls = future[:, 0, :, system.scaling.n_states :]

    def run(dynamics: Dynamics, variants: int) -> tuple[Tensor, Tensor]:
        paths = hidden.apply(hidden.posterior.smoothed(last, variants), last, variants)
        return replay(dynamics, history, future, controls, changes, paths, variants)

    filled, effect = run(system.dynamics, system.dynamics.variants)
    moved = NORMAL_90 * (run(system.rival, 1)[1][0] - effect[0])
    effect[1] = effect[0] - torch.hypot(effect[0] - effect[1], moved)
    effect[2] = effect[0] + torch.hypot(effect[2] - effect[0], moved)
    if system.single_step is None:
        return filled, effect
    filled, causal = run(system.single_step, system.single_step.variants)
    both = torch.cat([causal, effect])
    return filled, torch.stack([causal[0], both.amin(dim=0), both.amax(dim=0)])


def _filters(system: System) -> bool:
    return isinstance(system.estimator, Smoother)


def _batch_size(system: System, runs: int) -> int:
    # Dynamics that read hidden causes have dozens of units for each state.
    return max(1, BATCH_CELLS // (runs * system.scaling.n_states * (4 if system.hidden else 1)))


def _prepare(
    system: System, episodes: Episodes, request: Request
) -> tuple[list[Case], Changes, HiddenChanges, list[str]]:
    cases, warnings = cut_cases(
        request, episodes, system.scaling, system.dynamics, _filters(system)
    )
    steps = range(request.start, request.start + max(len(case.future) for case in cases))
    names = system.layout.variables
    lenders = {
        label: episodes.position_of(label, "`do`")
        for change in request.do
        if (label := change.lender) is not None
    }
    lent = {label: episodes.variables[episodes.rows(k)] for label, k in lenders.items()}
    seen = [change for change in request.do if change.variable in names]
    changes = Changes.of(seen, names, system.scaling, steps, lent)
    unseen = [change for change in request.do if change.variable not in names]
    hidden = HiddenChanges(system.infer(episodes), system.hidden, unseen, steps, lenders)
    return cases, changes, hidden, [*episodes.warnings, *warnings, *hidden.caveats(cases)]


def _answer(
    system: System,
    episodes: Episodes,
    cases: list[Case],
    bands: dict[str, Float[np.ndarray, "3 step state"]],
    changes: Changes,
    request: Request,
    warnings: list[str],
) -> Answer:
    names, n_states = system.layout.variables, system.scaling.n_states
    band = np.concatenate([bands[case.id] for case in cases], axis=1)
    lengths = [len(case.future) for case in cases]
    step = np.concatenate([np.arange(length) for length in lengths])
    controls = np.concatenate(
        [changes.controls(torch.as_tensor(c.future[None, :, n_states:]))[0] for c in cases]
    )
    controls = system.scaling.restore(controls, n_states)
    values, active = np.hstack([band[0], controls]), changes.active.numpy()[step]
    causes = system.hidden.names if system.hidden else ()
    asked = [change.variable for change in request.do]
    changed, notes = np.append(active.any(axis=0), np.isin(causes, asked)), []
    for kind, slack, cells in (("change", 0.0, active), ("answer", _SLACK, ~active)):
        if outside := outside_range(np.where(cells, values, np.nan), names, system.scaling, slack):
            more = f"; and {len(outside) - 4} more" * (len(outside) > 4)
            warnings.append(
                f"The {kind} goes outside the recorded range, where the model is untested: "
                f"{'; '.join(outside[:4])}{more}."
            )
    doubtful = [
        control
        for index, control in enumerate(system.controls, n_states)
        if changed.any() and (control.reacts or changed[index])
        if not system.scaling.variables[index].constant
    ]
    warnings += control_caveats(doubtful)
    warnings += change_caveats(changed, system.causes, system.graph, system.scaling)
    held = [names[index] for index in range(n_states, len(names)) if not changed[index]]
    if held and changed.any():
        notes.append(f"The other controls are held as recorded: {listing(held)}.")

    if isinstance(system.estimator, Smoother) and system.estimator.sensors.lacks_clock(episodes):
        warnings.append(
            f"The model follows the clock, and these recordings lack '{system.layout.time_column}'."
            " They are taken to begin when the fitted ones did."
        )

    for state, column in enumerate(system.layout.columns[:n_states]):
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
    if units := system.layout.units:
        table = table.with_columns(unit=pl.col("variable").replace_strict(units, default=None))
    video = VideoAnswer(system.observation) if system.observation.draws else None
    return Answer(
        table, tuple(warnings), tuple(notes), any(c.reacts for c in doubtful), _video=video
    )
